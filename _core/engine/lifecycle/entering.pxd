# A request's way into a pool, where it starts, waits, falls back or is refused.
#
#     arrive --> enter --> start_at_once    it fits, and nobody is ahead of it
#                  |   +-> join_queue       it waits, perhaps in the place of a waiter that it evicts
#                  +--> refuse              it tries `enter` once more in its fallback pool, or else ends
#
# `turn_away` is the way out for a waiter that times out, is evicted, or whose pool closes. Throughout, `asked` has the
# settings that the request and its rules gave, without the defaults of a group or pool.

from base cimport NEVER, NONE, add_capped, i32, i64, rarely
from codes cimport (
    BY_FALLBACK, BY_HOME, ENDED, FAIR, MOVED, NO_REASON, OVER_BUDGET, POOL_IS_CLOSED, QUEUE_FULL, RATE_LIMITED,
    REJECTED, TIMED_OUT, TOO_LARGE, WAITED_TOO_LONG, Reason, Route,
)
from containers.tree cimport Branch, outermost
from engine.accounts.adapting cimport note_demand
from engine.accounts.charges cimport count_waiter
from engine.accounts.fairness cimport begin_waiting
from engine.accounts.limits cimport full_account, full_queue, what_stops
from engine.accounts.rates cimport rate_stops
from engine.accounts.tenants cimport join_account, note_busy_tenants
from engine.lifecycle.admit cimport admit, next_start
from engine.lifecycle.grants cimport leave_account, start, withdraw
from engine.lifecycle.preempting cimport await_ripening, may_ripen
from engine.lifecycle.refusals cimport note_refusal, note_spent_budget
from engine.pools.service cimport update_pool_timer, wake
from engine.queues.joining cimport link_waiter, unlink_waiter
from engine.queues.offers cimport offer_for
from engine.queues.waiters cimport is_empty
from engine.records.access cimport emit, entry_of, home_of, next_on_way, pool_of, request_at, set_timer
from engine.records.paths cimport (
    ANY, FLAT, FLAT_PATH, METERED, METERED_PATH, PLACED, PLACED_PATH, Path, has_meters, has_places, is_any, is_flat,
    is_metered, rarely_if_simple,
)
from engine.records.policy cimport setting
from engine.records.settings cimport FALLBACK, PREEMPT_AFTER, QUEUE_TIMEOUT, Settings, copy_given, has
from engine.records.state cimport DOWN, FELL_BACK, IN_QUEUE, REFUSED_WHEN_SPENT, Account, Engine, Pool, Queue, Request
from engine.routing.nodes cimport choose_node
from engine.routing.place cimport is_open_to, is_spent_for
from engine.routing.resolve cimport is_pinned, prepare_to_wait, resolve_in_pool, timeout


cdef inline bint budget_refuses(const Engine* e, const Request* request, const Settings* asked) noexcept nogil:
    # A request may wait for a budget that is spent for all, unless its `when_spent` is "refuse". It is refused if only
    # its own `budget_limit` is reached, since it would block those who may still use the pool.
    cdef const Pool* pool = request.account.pool
    return is_spent_for(e, pool, asked, &request.account.group.spec) and (
        request.flags & REFUSED_WHEN_SPENT or not pool.budget.is_spent
    )


cdef inline bint has_waiters_on_way(const Engine* e, const Request* request) noexcept nogil:
    # Whether a waiter, in any pool, may be waiting for one of the request's limits. One that only a limit off the
    # request's way stops, such as another tenant's, is not offered that far.
    cdef const Account* account = entry_of(request)
    cdef const Queue* queue
    while account != NULL:
        queue = account.queues
        while queue != NULL:
            if not is_empty(queue):
                return True
            queue = queue.next
        account = next_on_way(e, account, request.account.pool)
    return False


cdef inline bint start_at_once(Engine* e, i32 index, const Pool* pool, Path path) noexcept nogil:
    # The usual case: the request fits, and nobody waits who could come before it. So it need not join a queue.
    cdef const Request* request = request_at(e, index)
    cdef i32 node = NONE
    if pool.candidates.size | (request.account.use.queued if is_flat(path) else 0) or not pool.serving:
        return False
    if what_stops(request, path) or is_metered(request, path) and rate_stops(e, request):
        return False
    if not is_flat(path) and rarely(pool.account.use.queued or is_metered(request, path) and e.metered_waiters):
        if has_waiters_on_way(e, request):
            return False
    if has_places(path) and request.node != NONE:
        node = choose_node(e, request, False)
        if node == NONE:
            return False
    start(e, index, node, True, path)
    if not is_flat(path):
        note_busy_tenants(request)
    return True


cdef inline i32 victim_for(Engine* e, i32 index) noexcept nogil:
    # The waiter whose place a newcomer to a full queue may take, or NONE.
    cdef const Request* request = request_at(e, index)
    cdef const Branch* last = outermost(full_account(request).evictable.root, 1)
    cdef bint makes_room
    if last == NULL or e.is_evicting or last.rank.priority >= request.rank:
        return NONE
    count_waiter(e, request_at(e, last.item), -1, ANY)
    makes_room = not full_queue(request, ANY)
    count_waiter(e, request_at(e, last.item), 1, ANY)
    return last.item if makes_room else NONE


cdef inline void evict(Engine* e, i32 victim, const Request* newcomer) noexcept nogil:
    # The victim is refused for the same full queue as the newcomer. `full_queue` counts steps up a request's own path,
    # so it is corrected for the difference between the two depths.
    cdef Request* request = request_at(e, victim)
    request.outcome.full_queue = newcomer.outcome.full_queue + 2 * (request.account.depth - newcomer.account.depth)
    home_of(e, request).evicted += 1
    request.account.pool.evicted += 1
    e.is_evicting = True
    turn_away(e, victim, QUEUE_FULL)
    e.is_evicting = False


cdef inline Reason refuse_newcomer(Engine* e, i32 index) noexcept nogil:
    # For a request that may not wait and cannot start. Takes it out of the queue again, and returns the reason.
    cdef const Request* request = request_at(e, index)
    note_refusal(e, index)
    if request.flags & IN_QUEUE:
        unlink_waiter(e, index, ANY)
        offer_for(e, request, ANY)
    return QUEUE_FULL if request.outcome.full_queue else RATE_LIMITED if rate_stops(e, request) else WAITED_TOO_LONG


cdef inline Reason join_queue(Engine* e, i32 index, Pool* pool, const Settings* asked, Path path) noexcept nogil:
    # A request that may not wait joins the queue all the same, to see whether it is next. If not, it leaves again.
    cdef Request* request = request_at(e, index)
    cdef i64 timeout_us = timeout(e, request, asked, QUEUE_TIMEOUT)
    cdef i32 victim = NONE
    cdef bint changes_offers
    request.outcome.full_queue = full_queue(request, path)
    if has_meters(path) and rarely(not timeout_us) and rate_stops(e, request):
        return refuse_newcomer(e, index)
    prepare_to_wait(e, index, asked, path)
    changes_offers = link_waiter(e, index, path)
    if changes_offers:
        offer_for(e, request, path)
    if rarely(request.outcome.full_queue or not timeout_us) and next_start(e, pool).request != index:
        victim = victim_for(e, index) if timeout_us else NONE
        if victim == NONE:
            return refuse_newcomer(e, index)
    count_waiter(e, request, 1, path)
    if not is_flat(path):
        note_busy_tenants(request)
    if rarely_if_simple(timeout_us != NEVER, path):
        set_timer(e, index, add_capped(e.now_us, timeout_us))
    if is_any(path) and rarely(may_ripen(request)) and timeout_us:
        await_ripening(e, index, add_capped(e.now_us, timeout_us))
    if rarely(victim != NONE):
        evict(e, victim, request)
    if changes_offers or rarely(pool.is_watched):
        admit(e, pool)
    return NO_REASON


cdef inline Reason enter_pool(Engine* e, i32 index, Pool* pool, const Settings* asked, Path path) noexcept nogil:
    # The body of `enter`, of which there is a copy for each `path`.
    cdef Request* request = request_at(e, index)
    cdef Reason refusal = NO_REASON
    if rarely(not resolve_in_pool(e, index, pool, asked, path)):
        return TOO_LARGE
    if rarely_if_simple(pool.is_watched, path):
        if budget_refuses(e, request, asked):
            return OVER_BUDGET
        if pool.is_open and pool.phase == DOWN:
            wake(e, pool)
    if not is_flat(path):
        join_account(e, request, asked, path)
        if is_any(path) and rarely(request.account.adapting != NULL):
            note_demand(request.account.adapting)
    if pool.spec.order == FAIR:
        begin_waiting(e, request.account)
    if rarely(not start_at_once(e, index, pool, path)):
        refusal = join_queue(e, index, pool, asked, path)
    elif rarely_if_simple(pool.is_watched, path) or is_any(path) and pool.account.use.queued and pool.has_rosters:
        admit(e, pool)
    if rarely(refusal):
        leave_account(e, request, ANY)
        if pool.is_watched:
            update_pool_timer(e, pool)
    return refusal


cdef inline Reason enter(Engine* e, i32 index, const Settings* asked) noexcept nogil:
    # Starts or queues a request in the pool that it has come to, or returns why that pool refuses it.
    cdef Pool* pool = pool_of(e, request_at(e, index))
    if pool.spec.path == FLAT_PATH and not rarely(has(asked, PREEMPT_AFTER)):
        return enter_pool(e, index, pool, asked, FLAT)
    if pool.spec.path == METERED_PATH and not rarely(has(asked, PREEMPT_AFTER)):
        return enter_pool(e, index, pool, asked, METERED)
    if pool.spec.path == PLACED_PATH and not rarely(has(asked, PREEMPT_AFTER)):
        return enter_pool(e, index, pool, asked, PLACED)
    return enter_pool(e, index, pool, asked, ANY)


cdef inline void move(Engine* e, i32 index, i32 pool, Route route, int because) noexcept nogil:
    cdef Request* request = request_at(e, index)
    request.outcome.pool, request.outcome.route, request.outcome.moved_because = pool, route, because
    emit(e, MOVED, index, pool)


cdef inline void refuse(Engine* e, i32 index, const Settings* asked, Reason reason) noexcept nogil:
    # For a request that is in no queue. It falls back if it can.
    cdef Request* request = request_at(e, index)
    cdef i32 pool = <i32>setting(asked, &request.account.group.spec, FALLBACK)
    if (
        not request.flags & FELL_BACK
        and pool != request.outcome.pool
        and not is_pinned(e, request, asked)
        and is_open_to(e, pool, request, asked)
    ):
        request.flags |= FELL_BACK
        move(e, index, pool, BY_FALLBACK, reason)
        reason = enter(e, index, asked)
    if reason == OVER_BUDGET:
        note_spent_budget(e, index)
    if reason:
        request.outcome.state, request.outcome.reason = TIMED_OUT if reason == WAITED_TOO_LONG else REJECTED, reason
        emit(e, ENDED, index, request.outcome.pool)


cdef inline void arrive(Engine* e, i32 index, const Settings* asked) noexcept nogil:
    cdef Reason refusal = enter(e, index, asked)
    if rarely(refusal):
        refuse(e, index, asked, refusal)


cdef inline void turn_away(Engine* e, i32 index, Reason reason) noexcept nogil:
    # Takes a waiter out of its pool, and sends it home if the pool has closed, or else refuses it.
    # The caller must then call `admit`, for those that waited behind it.
    cdef Request* request = request_at(e, index)
    cdef Settings asked
    asked.given = 0  # without a side record it is no guest and has no fallback, so it goes nowhere else
    if request.extra != NULL:
        copy_given(&asked, &request.extra.asked)
    if reason == WAITED_TOO_LONG:
        request.outcome.full_queue = 0
    if reason == WAITED_TOO_LONG or reason == QUEUE_FULL:
        note_refusal(e, index)
    withdraw(e, index)
    if reason == POOL_IS_CLOSED:
        move(e, index, home_of(e, request).spec.pool, BY_HOME, reason)
        arrive(e, index, &asked)
    else:
        refuse(e, index, &asked, reason)
