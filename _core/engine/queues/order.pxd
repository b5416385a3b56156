# Who starts next in a pool: the first waiter in queue order that fits, and that no earlier waiter holds back.
# docs/decisions.md has the rules.

from base cimport NONE, i32, i64, rarely
from codes cimport FIT
from containers.tree cimport Branch, first_item, tree_next
from engine.accounts.limits cimport account_stops, has_room, passes_all_nodes
from engine.queues.holds cimport Aside, clear_aside, passes_and_sets_aside
from engine.queues.overtaking cimport first_that_fits, first_to_backfill
from engine.queues.waiters cimport is_earlier
from engine.records.access cimport request_at
from engine.records.paths cimport ANY, Path, has_places, is_any, rarely_if_simple
from engine.records.policy cimport has_nodes
from engine.records.state cimport Account, Engine, Pool, Request
from engine.routing.nodes cimport choose_node, hold_wanted, wants_any

cdef struct Choice:  # With 16 bytes it is returned in registers, and with 12 it would not be
    i32 request      # or NONE
    i32 node         # or EVERY_NODE; NONE in a pool without nodes
    i64 may_top_up   # True if no earlier waiter is blocked on the pool's capacity. Only then may it take spare units


cdef inline i32 first_within_reserve(const Engine* e, const Pool* pool, Path path) noexcept nogil:
    # The first of them has room, unless a reload or a restart has left the pool above its limits.
    cdef const Branch* branch = pool.within_reserve.first
    if pool.account.use.running >= pool.account.limit.slots:
        return NONE
    while branch != NULL and account_stops(&pool.account, request_at(e, branch.item), path):
        branch = tree_next(branch)
    return NONE if branch == NULL else branch.item


cdef inline i32 first_beside_the_rest(const Engine* e, const Pool* pool) noexcept nogil:
    # The first candidate that fits in what the earlier ones have not set aside, or NONE.
    cdef const Branch* branch = pool.candidates.first
    cdef Aside aside
    if not has_room(&pool.account.limit, &pool.account.use, request_at(e, branch.item).need):
        return NONE  # nobody passes for a slot or for units
    clear_aside(&aside, pool)
    while branch != NULL and not passes_and_sets_aside(&aside, &pool.account, request_at(e, branch.item)):
        branch = tree_next(branch)
    return NONE if branch == NULL else branch.item


cdef inline Choice pick_strictly(const Engine* e, const Pool* pool, Path path) noexcept nogil:
    cdef i32 head = first_item(&pool.candidates)
    if head != NONE and not account_stops(&pool.account, request_at(e, head), path):
        return Choice(head, NONE, True)
    if is_any(path) and pool.spec.resources and pool.candidates.size > 1:
        head = first_beside_the_rest(e, pool)
        if head != NONE:
            return Choice(head, NONE, False)
    head = first_within_reserve(e, pool, path) if rarely_if_simple(pool.within_reserve.first != NULL, path) else NONE
    return Choice(head, NONE, False)


cdef inline Choice pick_overtaking(const Engine* e, const Pool* pool) noexcept nogil:
    # Under fit, even a candidate that fits may come after a waiter that overtakes within its own group.
    cdef i32 head = first_item(&pool.candidates), other = NONE
    if pool.spec.order == FIT:
        other = first_that_fits(e, pool)
    elif head != NONE and account_stops(&pool.account, request_at(e, head), ANY):
        other = first_to_backfill(e, pool, request_at(e, head))
    if other == NONE:
        return pick_strictly(e, pool, ANY)
    return Choice(other, NONE, head == NONE or not is_earlier(request_at(e, head), request_at(e, other)))


cdef inline bint is_beside(const Aside* aside, const Account* account, const Request* head) noexcept nogil:
    # Whether a head fits in what is not set aside. It sets nothing aside itself.
    cdef Aside copy
    if not aside.lacking:
        return True
    copy = aside[0]
    return passes_and_sets_aside(&copy, account, head)


cdef inline i32 first_with_node(Engine* e, const Pool* pool, i32* node, Path path) noexcept nogil:
    # The first candidate that can start in a pool with nodes, or NONE. Writes where to `node`.
    # There is a candidate for each target. One whose nodes are full holds those nodes, and lets the next try the rest.
    cdef const Branch* branch = pool.candidates.first
    cdef const Request* request
    cdef Aside aside
    e.walk += 1
    clear_aside(&aside, pool)
    while branch != NULL and pool.free_nodes.size:
        request = request_at(e, branch.item)
        if not account_stops(&pool.account, request, path) and is_beside(&aside, &pool.account, request):
            node[0] = choose_node(e, request, True)
            if node[0] != NONE:
                return branch.item
            if pool.candidates.size == 1:
                break
            hold_wanted(e, request)
        elif not wants_any(e, request):
            pass
        elif not pool.spec.resources or pool.running_without_node and passes_all_nodes(pool, request):
            break
        else:
            passes_and_sets_aside(&aside, &pool.account, request)
        branch = tree_next(branch)
    return NONE


cdef inline Choice pick(Engine* e, const Pool* pool, Path path) noexcept nogil:
    cdef i32 node = NONE, request
    if has_places(path) and has_nodes(&pool.spec):
        request = first_with_node(e, pool, &node, path)
        return Choice(request, node, False)
    if has_places(path) and rarely(pool.spec.order >= FIT) and pool.account.use.running < pool.account.limit.slots:
        return pick_overtaking(e, pool)
    return pick_strictly(e, pool, path)
