# After the last row, some waiters may be left that can never start, for example in a pool that was drained by hand.
# Plans and daily budgets set new timers for ever, so the replay cannot just run until no timer is left.
#
# The replay is idle while nothing runs, and nothing is due but the timers of pools. `Replay.idle_epoch` numbers these
# idle spells. If a pool has been serving during the present spell and still has waiters, then its serving again later
# will not help them. The replay is stuck once each pool with waiters has had that chance, or will never get it.
# But a pool that is going to close will send its guests home, where they may start.

from base cimport NEVER, i32, i64
from codes cimport DRAINED, RESUMED
from drivers.replay.records cimport Replay
from engine.pools.calendar cimport plan_outlook
from engine.records.access cimport pool_at
from engine.records.policy cimport has_nodes
from engine.records.state cimport Engine, Pool

cdef enum:
    MOST_WINDOWS = 2000  # a plan that stays open through so many windows in a row is taken never to close


cdef inline bint may_serve_again(const Pool* pool) noexcept nogil:
    # Whether time alone could get a pool that is not serving to start its waiters, while nothing runs.
    return pool.is_open or (
        pool.override < DRAINED
        and not pool.spec.dropped
        and not pool.gauges_over
        and (pool.open_nodes > 0 or not has_nodes(&pool.spec))
        and (pool.in_service or pool.will_open)
        and pool.spec.budget_unit_us > 0
    )


cdef inline bint will_send_guests_home(const Engine* e, const Pool* pool) noexcept nogil:
    cdef i64 wall_us = e.now_us + e.wall_offset_us, until_us
    cdef int _
    if pool.guests.next.owner == NULL or pool.override != RESUMED or not pool.spec.plan.present:
        return False
    for _ in range(MOST_WINDOWS):
        until_us = plan_outlook(e.policy, &pool.spec, wall_us).inside_until_us
        if until_us <= wall_us:
            return True
        wall_us = until_us
    return False


cdef inline bint is_stuck(Replay* replay) noexcept nogil:
    cdef const Engine* e = replay.engine
    cdef bint stuck = True
    cdef Pool* pool
    cdef i32 code
    if replay.running.orders.used or e.request_timers.size or e.refill_timers or replay.next_change_us != NEVER:
        replay.idle_epoch += 1
        return False
    if e.account_timer_us <= e.now_us:
        return False
    for code in range(e.pools.size):
        pool = pool_at(e, code)
        if will_send_guests_home(e, pool):
            return False
        if pool.serving:
            pool.stuck_in = replay.idle_epoch + 1  # plus one, since a new pool has 0
        stuck &= not pool.account.use.queued or pool.stuck_in == replay.idle_epoch + 1 or not may_serve_again(pool)
    return stuck
