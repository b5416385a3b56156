# Preemption: which waiter searches for victims, and what becomes of it. docs/hierarchy.md has the rules.
#
#     queued --> ripe --> preempting --> running
#                 ^           |
#                 +-----------+   if it cannot start after all
#
# A waiter is ripe once its `preempt_after` has passed. If it is also first in its leaf, it may search for victims
# (queues/victims.pxd). A search that succeeds tells them to stop, and the waiter is then preempting: it is in no queue,
# and its needs are kept free on its path, so that nobody else takes what the victims give up.
#
#   plan_search               after each change: tries the searches, and sets the pool's timer if one would succeed
#   preempt                   on that timer, or for a new waiter: makes the searches, and stops the victims
#   start_preempting_waiters  as the victims end: starts those waiters, ahead of all others

from base cimport NEVER, NONE, SECOND_US, add_capped, i32, i64
from codes cimport PREEMPTED
from containers.ring cimport Link
from containers.tree cimport Branch, Rank, outranks, plain_rank, tree_next
from engine.accounts.charges cimport keep_for_waiter
from engine.accounts.lending cimport is_covered_by
from engine.accounts.limits cimport account_stops, what_stops
from engine.accounts.rates cimport rate_stops, time_for_rates
from engine.lifecycle.grants cimport start_waiter, tell_to_stop
from engine.queues.joining cimport begin_preempting, count_ripe, link_waiter, unlink_waiter
from engine.queues.offers cimport offer_for
from engine.queues.order cimport Choice
from engine.queues.rosters cimport begin_rosters
from engine.queues.victims cimport FAILED_SEARCH, find_victims, project_stopping
from engine.queues.waiters cimport head_of, rank_of
from engine.records.access cimport request_at, set_account_timer, set_timer
from engine.records.memory cimport make_room, reserve_events
from engine.records.paths cimport ANY, ANY_PATH
from engine.records.state cimport AFTER_POOLS, OWED, Account, Engine, Pool, Queue, Request


cdef inline bint has_ripe_waiters(const Pool* pool) noexcept nogil:
    return pool.ripe_groups.next.owner != NULL


cdef inline void ripen(Engine* e, i32 index) noexcept nogil:
    cdef const Request* request = request_at(e, index)
    request.extra.is_ripe = True
    count_ripe(request, 1)
    set_timer(e, index, request.extra.deadline_us)


cdef inline void await_ripening(Engine* e, i32 index, i64 deadline_us) noexcept nogil:
    # For a waiter in its queue that has `preempt_after`. A request has only one timer, so that fires first when it
    # ripens, and is then set to `deadline_us`, the end of its queue timeout. Only the `ANY` copy of the engine can
    # preempt, and a request may bring the setting to a simpler pool, so the pool changes to that copy.
    cdef const Request* request = request_at(e, index)
    request.account.pool.spec.path, request.extra.deadline_us = ANY_PATH, deadline_us
    if request.extra.ripens_us <= e.now_us:
        ripen(e, index)
    else:
        set_timer(e, index, min(request.extra.ripens_us, deadline_us))


cdef inline bint may_ripen(const Request* request) noexcept nogil:
    return request.extra != NULL and request.extra.ripens_us != NEVER and not request.scheduled_end


cdef inline i32 first_of_leaf(const Engine* e, const Account* leaf) noexcept nogil:
    # A leaf's first waiter that no tenant's limit stops, or NONE.
    cdef const Queue* queue = leaf.queues
    cdef Rank rank, first_rank = plain_rank(0, 0, 0)
    cdef i32 first = NONE, head
    while queue != NULL:
        head = head_of(e, queue, &rank, ANY) if queue.pool == leaf.pool else NONE
        if head != NONE and (first == NONE or outranks(&rank, &first_rank)):
            first, first_rank = head, rank
        queue = queue.next
    return first


cdef inline i32 next_to_preempt(const Engine* e, const Pool* pool, i64* retry_us) noexcept nogil:
    # The first ripe waiter whose search succeeds, or NONE. One that a rate stops does not search, and lowers `retry_us`
    # to when it may. The caller must have taken stopping work off the accounts, with `project_stopping`.
    cdef const Link* link = pool.ripe_groups.next
    cdef const Request* waiter
    cdef i32 best = NONE, head, victims
    cdef Rank rank, best_rank = plain_rank(0, 0, 0)
    cdef i64 wait_us
    while link.owner != NULL and pool.preempting.size < pool.spec.lookahead:
        head, link = first_of_leaf(e, <Account*>link.owner), link.next
        waiter = NULL if head == NONE else request_at(e, head)
        if waiter == NULL or not may_ripen(waiter) or not waiter.extra.is_ripe:
            continue
        wait_us, rank = time_for_rates(e, waiter), rank_of(waiter)
        rank.priority += OWED * is_covered_by(&waiter.account.group.account, waiter)
        if wait_us:
            retry_us[0] = min(retry_us[0], add_capped(e.now_us, wait_us))
        elif best == NONE or outranks(&rank, &best_rank):
            victims = find_victims(e, waiter)
            if victims != FAILED_SEARCH and (victims != NONE or rank.priority >= OWED):
                best, best_rank = head, rank
    return best


cdef inline void set_search_timer(Engine* e, Pool* pool, i64 time_us) noexcept nogil:
    set_account_timer(e, &pool.account, &pool.search_timer, time_us, AFTER_POOLS + 1 + pool.spec.timer_order)


cdef inline void search_later(Engine* e, Pool* pool) noexcept nogil:
    # When there is no memory for a search, a live scheduler tries again in a second, and a replay fails.
    e.has_failed = not e.has_host
    set_search_timer(e, pool, e.now_us + <i64>SECOND_US)


cdef inline void plan_search(Engine* e, Pool* pool) noexcept nogil:
    # Sets a pool's timer for when a waiter can preempt. It must follow each change to the pool's requests or limits.
    cdef i64 due_us = NEVER
    if has_ripe_waiters(pool) and pool.serving:
        if not pool.has_rosters and not begin_rosters(e, pool):
            search_later(e, pool)
            return
        project_stopping(pool, -1)
        if next_to_preempt(e, pool, &due_us) != NONE:
            due_us = e.now_us
        project_stopping(pool, 1)
    set_search_timer(e, pool, due_us)


cdef inline bint preempt_once(Engine* e, Pool* pool) noexcept nogil:
    # Lets the next waiter that can do so stop its victims. False if none can.
    cdef i64 retry_us = NEVER
    cdef i32 waiter, victim
    project_stopping(pool, -1)
    waiter = next_to_preempt(e, pool, &retry_us)
    victim = NONE if waiter == NONE else find_victims(e, request_at(e, waiter))
    project_stopping(pool, 1)
    if waiter == NONE:
        return False
    while victim != NONE:
        tell_to_stop(e, victim, PREEMPTED)
        request_at(e, victim).extra.preempted_for = request_at(e, waiter).outcome.id
        victim = request_at(e, victim).extra.next_victim
    begin_preempting(e, waiter)
    offer_for(e, request_at(e, waiter), ANY)
    return True


cdef inline bint preempt(Engine* e, Pool* pool) noexcept nogil:
    # Makes every search that succeeds. The caller must then call `admit`, unless memory ran out: that gives False.
    while pool.has_rosters and pool.serving:
        if not reserve_events(e, e.policy, min(pool.account.use.running, <i64>pool.spec.lookahead)):
            search_later(e, pool)
            return False
        if not preempt_once(e, pool):
            break
    return True


cdef inline bint fits_groups(const Request* request) noexcept nogil:
    # Whether a waiter fits its groups and its pool. Its tenants are not tested.
    cdef const Account* account = &request.account.group.account
    while account != NULL and not account_stops(account, request, ANY):
        account = account.parent
    return account == NULL


cdef inline void keep_for_all_from(const Engine* e, const Branch* branch, int sign) noexcept nogil:
    # With 1, keeps the needs of a preempting waiter, and of all later ones, free on their paths. With -1, undoes that.
    while branch != NULL:
        keep_for_waiter(request_at(e, branch.item), sign)
        branch = tree_next(branch)


cdef inline i32 next_to_stop_preempting(const Engine* e, const Pool* pool, bint* starts) noexcept nogil:
    # The first preempting waiter that starts or goes back to its queue, or NONE. `starts` says which.
    # Each is tested against what is kept for the earlier ones only, so nothing is kept for the others meanwhile.
    cdef const Branch* branch = pool.preempting.first
    cdef const Request* waiter
    keep_for_all_from(e, branch, -1)
    while branch != NULL:
        waiter = request_at(e, branch.item)
        if fits_groups(waiter) or pool.stopping_groups.next.owner == NULL:
            starts[0] = not what_stops(waiter, ANY) and not rate_stops(e, waiter)
            break
        keep_for_waiter(waiter, 1)
        branch = tree_next(branch)
    keep_for_all_from(e, branch, 1)
    return NONE if branch == NULL else branch.item


cdef inline bint start_preempting_waiters(Engine* e, const Pool* pool) noexcept nogil:
    # Starts those that fit now, and sends back to their queues those that cannot. False if memory has run out.
    cdef bint starts = False
    cdef i32 index = next_to_stop_preempting(e, pool, &starts)
    while index != NONE and make_room(e):
        if starts:
            start_waiter(e, Choice(index, NONE, False), ANY)
        else:
            unlink_waiter(e, index, ANY)
            link_waiter(e, index, ANY)
            offer_for(e, request_at(e, index), ANY)
        index = next_to_stop_preempting(e, pool, &starts)
    return index == NONE


cdef inline void after_stopping(Engine* e, const Request* request) noexcept nogil:
    # For work that was told to stop for another reason. Searches count it as gone, so one may succeed now.
    if request.account.pool.has_rosters:
        plan_search(e, request.account.pool)
