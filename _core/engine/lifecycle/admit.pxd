# Starting the waiters that can start.

from base cimport NONE, i32, rarely, usually
from codes cimport BY_SPILL, POOL_BUSY
from containers.tree cimport first_item, is_linked
from engine.accounts.meters cimport has_spent
from engine.accounts.rates cimport debit
from engine.accounts.tenants cimport join_account
from engine.lifecycle.grants cimport start, start_waiter, withdraw
from engine.lifecycle.preempting cimport has_ripe_waiters, plan_search, start_preempting_waiters
from engine.pools.replicas cimport replica_for_next, scale_out
from engine.pools.service cimport is_timer_right, update_pool_state, update_pool_timer
from engine.queues.offers cimport mark_pending, offer_after_charge
from engine.queues.order cimport Choice, pick
from engine.records.access cimport primary_of, request_at, seniority, set_account_timer
from engine.records.memory cimport make_room
from engine.records.paths cimport (
    ANY, ANY_PATH, FLAT, FLAT_PATH, METERED, METERED_PATH, PLACED, PLACED_PATH, Path, has_places,
)
from engine.records.settings cimport Settings, copy_given
from engine.records.state cimport AFTER_POOLS, ANY_REPLICA, IS_METERED, Engine, Pool, Request
from engine.routing.resolve cimport resolve_in_pool


cdef inline bint spill(Engine* e, const Pool* pool) noexcept nogil:
    # Starts one waiter on a replica, if one can.
    cdef Pool* replica = replica_for_next(e, pool)
    cdef i32 index = first_item(&pool.spill_candidates)
    cdef Request* request
    cdef Settings asked
    if replica == NULL:
        return False
    request = request_at(e, index)
    copy_given(&asked, &request.extra.asked)
    if request.flags & IS_METERED:
        debit(e, request)
    withdraw(e, index)
    request.outcome.pool, request.outcome.route, request.outcome.moved_because = replica.spec.code, BY_SPILL, POOL_BUSY
    resolve_in_pool(e, index, replica, &asked, ANY)
    join_account(e, request, &asked, ANY)
    start(e, index, NONE, True, ANY)
    offer_after_charge(e, request, ANY)
    update_pool_timer(e, replica)
    return True


cdef inline void resume_later(Engine* e, Pool* pool) noexcept nogil:
    # A timer goes on from here, once there is memory.
    pool.resume_at_us = e.now_us
    update_pool_timer(e, pool)


cdef inline void start_waiters(Engine* e, Pool* pool, Path path) noexcept nogil:
    cdef Choice choice
    while pool.account.use.queued and pool.serving:
        choice = pick(e, pool, path)
        if choice.request == NONE and not (has_places(path) and pool.may_spill):
            return
        if rarely(not make_room(e)):
            resume_later(e, pool)
            return
        if usually(choice.request != NONE):
            start_waiter(e, choice, path)
        elif not spill(e, pool):
            scale_out(e, pool)
            return


cdef inline Pool* before_admitting(Engine* e, Pool* pool) noexcept nogil:
    # Returns the pool whose waiters are concerned: a replica has none of its own.
    if pool.spec.primary != NONE:
        update_pool_timer(e, pool)
        pool = primary_of(e, pool)
    if not pool.budget.is_spent and has_spent(e, pool, pool.spec.budget_unit_us):
        update_pool_state(e, pool)
    return pool


cdef inline Choice next_start(Engine* e, const Pool* pool) noexcept nogil:
    # Who would start next, in the pool or on a replica. For a replica, `node` is ANY_REPLICA.
    cdef Choice choice = Choice(NONE, NONE, False)
    if pool.serving:
        choice = pick(e, pool, ANY)
        if choice.request == NONE and replica_for_next(e, pool) != NULL:
            choice = Choice(first_item(&pool.spill_candidates), ANY_REPLICA, False)
    return choice


cdef inline bint is_more_urgent(const Engine* e, i32 a, i32 b) noexcept nogil:
    # An order for waiters of different pools. NONE comes last.
    if a == NONE or b == NONE:
        return a != NONE
    if request_at(e, a).outcome.priority != request_at(e, b).outcome.priority:
        return request_at(e, a).outcome.priority > request_at(e, b).outcome.priority
    return seniority(request_at(e, a)) < seniority(request_at(e, b))


cdef inline Choice next_of_pending(Engine* e) noexcept nogil:
    cdef Choice best = Choice(NONE, NONE, False), choice
    cdef Pool* pool = e.pending_pools
    while pool != NULL:
        before_admitting(e, pool)
        choice = next_start(e, pool)
        if is_more_urgent(e, choice.request, best.request):
            best = choice
        pool = pool.next_pending
    return best


cdef inline void resume_now(Engine* e) noexcept nogil:
    # Has the pending pools considered in this instant, after every pool's own timer.
    set_account_timer(e, NULL, &e.resume_timer, e.now_us, AFTER_POOLS)


cdef inline void admit_pending(Engine* e) noexcept nogil:
    # Waiters of several pools may compete for one bucket. They start in one order, so that no pool starves another.
    cdef Choice choice = next_of_pending(e)
    cdef Pool* pool
    while choice.request != NONE:
        if not make_room(e):
            resume_now(e)
            return
        if choice.node == ANY_REPLICA:
            spill(e, request_at(e, choice.request).account.pool)
        else:
            start_waiter(e, choice, ANY)
        choice = next_of_pending(e)
    while e.pending_pools != NULL:
        pool = e.pending_pools
        pool.is_pending, e.pending_pools = False, pool.next_pending
        if pool.serving:
            scale_out(e, pool)
        update_pool_timer(e, pool)
        plan_search(e, pool)


cdef inline bint needs_attention(const Pool* pool) noexcept nogil:
    # False if `attend_to` is sure to do nothing. A replica's waiters and budget are those of its pool.
    return rarely(pool.account.use.queued != 0 or pool.spec.path == ANY_PATH) or rarely(pool.is_watched) and (
        pool.spec.primary != NONE or not is_timer_right(pool)
    )


cdef inline void attend_to(Engine* e, Pool* pool) noexcept nogil:
    cdef bint is_watched = pool.is_watched
    if rarely(is_watched):
        pool = before_admitting(e, pool)
    if pool.spec.path == FLAT_PATH:
        start_waiters(e, pool, FLAT)
    elif pool.spec.path == METERED_PATH:
        start_waiters(e, pool, METERED)
    elif pool.spec.path == PLACED_PATH:
        start_waiters(e, pool, PLACED)
    elif rarely(pool.preempting.size) and pool.serving and not start_preempting_waiters(e, pool):
        resume_later(e, pool)
    elif rarely(e.policy.uses.limits_follow) and e.metered_waiters | (e.pending_pools != NULL):
        mark_pending(e, pool)
        admit_pending(e)
    else:
        start_waiters(e, pool, ANY)
        if rarely(has_ripe_waiters(pool) or is_linked(&pool.search_timer)):
            plan_search(e, pool)
    if rarely(is_watched) and not is_timer_right(pool):
        update_pool_timer(e, pool)


cdef inline void admit(Engine* e, Pool* pool) noexcept nogil:
    # Starts every waiter that can start. It must follow each change to a pool's requests or limits.
    if needs_attention(pool):
        attend_to(e, pool)
