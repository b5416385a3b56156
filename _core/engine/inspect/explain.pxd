# Why a request waits, and what state a pool is in.

from base cimport NONE, i32, i64
from codes cimport (
    IS_CLOSED, IS_DRAINING, IS_OPEN, IS_OVER_BUDGET, IS_OVER_WATERMARK, IS_PAUSED, IS_STARTING, IS_SUSPENDED,
    NODE_CLOSED, NODE_FULL, NO_REASON, PAUSED, POOL_IS_CLOSED, POOL_IS_STARTING, PREEMPTING, RATE_LIMITED, WAITER_AHEAD,
    PoolState, Reason,
)
from containers.tree cimport Branch, Rank, is_linked, outranks, tree_next
from engine.accounts.limits cimport account_stops, passes_all_nodes, what_stops
from engine.accounts.rates cimport rate_stops
from engine.pools.service cimport is_wanted
from engine.queues.holds cimport (
    FIRST_LINE, Aside, bucket_holder_of, clear_aside, first_stopped, heads_in_order, is_before, passes_and_sets_aside,
    sets_aside,
)
from engine.queues.offers cimport rank_among_siblings
from engine.queues.order cimport is_beside
from engine.queues.overtaking cimport is_on_path
from engine.queues.waiters cimport first_in, first_waiter, is_for, next_waiter, queue_of, rank_of
from engine.records.access cimport entry_of, is_preempting, next_on_way, primary_of, request_at
from engine.records.paths cimport ANY
from engine.records.policy cimport Span, has_nodes
from engine.records.state cimport DOWN, IN_QUEUE, OWED, STARTING, UP, Account, Engine, Node, Pool, Queue, Request
from engine.routing.nodes cimport choose_node, member, node_has_room, wants, wants_any


cdef inline Reason why_waiting(const Engine* e, const Request* request) noexcept nogil:
    cdef const Pool* pool = request.account.pool
    cdef Reason reason = what_stops(request, ANY)
    if not pool.serving:
        return POOL_IS_STARTING if pool.is_open else POOL_IS_CLOSED
    if is_preempting(request):
        return PREEMPTING
    if reason == NO_REASON and rate_stops(e, request):
        return RATE_LIMITED
    if reason == NO_REASON and has_nodes(&pool.spec) and choose_node(e, request, False) == NONE:
        return NODE_FULL if wants_any(e, request) else NODE_CLOSED
    return reason or WAITER_AHEAD


cdef inline Rank rank_within(const Request* request, const Account* level) noexcept nogil:
    # The place that a waiter would have within an account on its path, if it were offered to it.
    cdef const Account* account = request.account
    cdef Rank rank = rank_of(request)
    while account != level:
        rank_among_siblings(account, request, &rank, ANY)
        account = account.parent
    return rank


cdef inline const Account* common_level(const Request* a, const Request* b) noexcept nogil:
    # For two waiters of one pool.
    cdef const Account* level = a.account
    while not is_on_path(level, b):
        level = level.parent
    return level


cdef inline bint is_owed_before(const Request* a, const Request* b) noexcept nogil:
    # Whether `a` is owed at their common level, and `b` is not.
    return rank_within(b, common_level(a, b)).priority < OWED <= rank_within(a, common_level(a, b)).priority


cdef inline bint precedes_at(const Account* level, const Request* a, const Request* b) noexcept nogil:
    # Under dominant-resource fairness, two waiters of one group may be in another order above that group.
    cdef Rank a_rank = rank_within(a, level), b_rank = rank_within(b, level)
    return outranks(&a_rank, &b_rank)


cdef inline bint precedes(const Request* a, const Request* b) noexcept nogil:
    # Queue order, for two waiters of one pool.
    if is_preempting(a) or is_preempting(b):
        return not is_preempting(b) or is_preempting(a) and a.extra.late_entry.rank.id < b.extra.late_entry.rank.id
    return precedes_at(common_level(a, b), a, b)


cdef inline bint holds_back(const Engine* e, const Request* candidate, const Request* request) noexcept nogil:
    # Whether a candidate that cannot start keeps a later waiter from starting.
    cdef const Pool* pool = request.account.pool
    cdef i32 position
    if not has_nodes(&pool.spec) or account_stops(&pool.account, candidate, ANY) and wants_any(e, candidate):
        return True
    for position in range(pool.spec.nodes.start, pool.spec.nodes.stop):
        if wants(candidate, member(e, position)) and wants(request, member(e, position)):
            return True
    return False


cdef inline bint sets_aside_in_pool(const Engine* e, const Aside* aside, const Request* head) noexcept nogil:
    # For a candidate of a pool that names resources. One that only finds no node does not: see `first_with_node`.
    cdef const Pool* pool = head.account.pool
    if not has_nodes(&pool.spec):
        return True
    if not wants_any(e, head) or pool.running_without_node and passes_all_nodes(pool, head):
        return False
    return account_stops(&pool.account, head, ANY) or not is_beside(aside, &pool.account, head)


cdef inline bint takes_room_of(
    Aside* aside, const Account* level, const Request* head, const Request* request
) noexcept nogil:
    # Lets the next head at a level set aside. True if a later waiter does not fit beside it.
    cdef Aside copy
    passes_and_sets_aside(aside, level, head)
    copy = aside[0]
    return not passes_and_sets_aside(&copy, level, request)


cdef inline i32 setter_aside(const Engine* e, const Account* group, const Request* request) noexcept nogil:
    # The head of a group with children that leaves too little for a later waiter, or NONE.
    cdef const Branch* branch = heads_in_order(e, group).first
    cdef Aside aside
    clear_aside(&aside, group.pool)
    while branch != NULL and precedes_at(group, request_at(e, branch.item), request):
        if takes_room_of(&aside, group, request_at(e, branch.item), request):
            return branch.item
        branch = tree_next(branch)
    return NONE


cdef inline i32 holder_in_pool(const Engine* e, const Request* request) noexcept nogil:
    # The pool's candidate that holds back a later waiter, or NONE.
    cdef const Pool* pool = request.account.pool
    cdef const Branch* branch = pool.candidates.first
    cdef const Request* head
    cdef Aside aside
    clear_aside(&aside, pool)
    while branch != NULL and precedes_at(&pool.account, request_at(e, branch.item), request):
        head = request_at(e, branch.item)
        if not pool.spec.resources or not sets_aside_in_pool(e, &aside, head):
            if holds_back(e, head, request):
                return branch.item
        elif takes_room_of(&aside, &pool.account, head, request):
            return branch.item
        branch = tree_next(branch)
    return NONE


cdef inline i32 earliest_beside(const Engine* e, const Queue* own) noexcept nogil:
    # The head that a leaf offers of those queues that differ from this one only in their resources, or NONE.
    cdef const Queue* queue = own.account.queues
    while queue != NULL:
        if not queue.is_behind and first_in(e, queue) != NONE and is_for(queue, own.pool, own.target, own.draws):
            return first_in(e, queue)
        queue = queue.next
    return NONE


cdef inline i32 head_ahead(const Engine* e, i32 index) noexcept nogil:
    # The head of the innermost queue on a waiter's way whose head is another, or NONE.
    cdef const Queue* queue = queue_of(request_at(e, index), ANY) if request_at(e, index).flags & IN_QUEUE else NULL
    while queue != NULL and first_in(e, queue) == index and is_linked(&queue.offer):
        queue = queue.parent
    if queue == NULL or first_in(e, queue) != index:
        return NONE if queue == NULL else first_in(e, queue)
    return earliest_beside(e, queue) if queue.is_behind and not sets_aside(queue.account) else NONE


cdef inline i32 waiter_ahead(const Engine* e, i32 index) noexcept nogil:
    # The earlier waiter that holds back one that fits, or NONE.
    cdef const Request* request = request_at(e, index)
    cdef const Account* account = entry_of(request)
    cdef i32 ahead
    if is_preempting(request):
        return NONE
    if request.account.pool.spec.resources and head_ahead(e, index) != NONE:  # only heads meet what is set aside
        return head_ahead(e, index)
    while account != NULL:
        if sets_aside(account) and account.pool == request.account.pool:
            ahead = setter_aside(e, account, request)
            if ahead != NONE:
                return ahead
        else:
            ahead = first_stopped(e, account, FIRST_LINE).head
        if ahead != NONE and account.spec.everywhere and is_before(e, account, ahead, index):
            return ahead
        if ahead != NONE and request_at(e, ahead).account.pool == request.account.pool:
            if precedes(request_at(e, ahead), request):
                return ahead
        ahead = bucket_holder_of(e, account, index)
        if ahead != NONE and ahead != index:
            return ahead
        account = next_on_way(e, account, request.account.pool)
    ahead = holder_in_pool(e, request)
    return head_ahead(e, index) if ahead == NONE else ahead


cdef inline i32 blocked_waiter(const Engine* e, i32 index) noexcept nogil:
    # The waiter that stops the queue in which one stands, which may be itself. Fair shares depend on who is compared,
    # so waiters could be ahead of each other in a circle.
    cdef i64 steps = e.requests.used
    cdef i32 ahead
    while steps and why_waiting(e, request_at(e, index)) == WAITER_AHEAD and (ahead := waiter_ahead(e, index)) != NONE:
        index, steps = ahead, steps - 1
    return index


cdef inline i64 position_in_queue(const Engine* e, const Request* request) noexcept nogil:
    # Counts from 1, among all the waiters of the request's pool.
    cdef i32 other = first_waiter(request.account.pool) if request.flags & IN_QUEUE else NONE
    cdef i64 position = 1
    while other != NONE:
        position += precedes(request_at(e, other), request)
        other = next_waiter(e, other)
    return position


cdef inline i32 full_node(const Engine* e, const Request* request) noexcept nogil:
    # The first node that a waiter wants and that lacks room, or NONE.
    cdef Span nodes = request.account.pool.spec.nodes
    cdef i32 position
    for position in range(nodes.start, nodes.stop):
        if wants(request, member(e, position)) and not node_has_room(member(e, position), request):
            return e.policy.members[position]
    return NONE


cdef inline PoolState pool_state(const Engine* e, Pool* pool) noexcept nogil:
    cdef const Pool* primary = primary_of(e, pool)
    cdef bint in_service = pool.in_service if pool.spec.primary == NONE else is_wanted(e, pool) and pool.phase != DOWN
    if primary.override == PAUSED:
        return IS_PAUSED
    if not in_service and pool.account.use.running:
        return IS_DRAINING
    if pool.phase == STARTING:
        return IS_STARTING
    if not in_service or has_nodes(&pool.spec) and not pool.open_nodes:
        return IS_CLOSED
    if primary.gauges_over:
        return IS_OVER_WATERMARK
    if primary.budget.is_spent:
        return IS_OVER_BUDGET
    return IS_OPEN if pool.phase == UP else IS_SUSPENDED


cdef inline PoolState node_state(const Node* node) noexcept nogil:
    if node.is_drained or node.spec.closed or node.spec.dropped:
        return IS_DRAINING if node.account.use.running else IS_CLOSED
    return IS_OVER_WATERMARK if node.gauges_over else IS_OPEN
