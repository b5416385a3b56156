# What a driver asks of the engine. It has moved the clock and made room before, and reads the events afterwards.

from base cimport NEVER, NONE, add_capped, i32, i64, rarely, times_capped, usually
from codes cimport (
    BY_REQUEUE, BY_RERUN, CANCELLED, DRAINED, ENDED, FAILED, FINISHED, HOST_CANCELLED, HOST_FINISHED, NO_REASON,
    OUT_OF_MEMORY, OVERLOADED, PREEMPTED, QUEUED, RUNNING, STOPPED, STOPPING, Override, Reason,
)
from containers.arena cimport arena_take
from containers.tree cimport is_linked
from engine.lifecycle.admit cimport admit
from engine.lifecycle.entering cimport arrive, move
from engine.lifecycle.grants cimport free_grant, tell_to_stop, time_run, withdraw
from engine.lifecycle.preempting cimport after_stopping, preempt
from engine.pools.replicas cimport end_start
from engine.pools.service cimport read_calendar, update_pool_state
from engine.records.access cimport emit, extra_for, gauge_at, group_at, home_of, node_at, pool_at, request_at, seniority
from engine.records.memory cimport reserve_steps
from engine.records.paths cimport ANY, FLAT, FLAT_PATH, METERED, METERED_PATH, PLACED, PLACED_PATH
from engine.records.policy cimport GroupSpec, is_home, setting
from engine.records.settings cimport GROUP, PRIORITY, Settings, given_or
from engine.records.state cimport STARTING, Engine, Gauge, Pool, Request
from engine.routing.place cimport is_open_to, place


cdef inline bint is_live(const Request* request) noexcept nogil:
    return request.outcome.id != 0 and request.outcome.state <= STOPPING


cdef inline i32 new_request(Engine* e, i32 home, int priority) noexcept nogil:
    cdef i32 index = arena_take(&e.requests)
    cdef Request* request = request_at(e, index)
    e.last_id += 1
    request.outcome.id, request.outcome.home, request.outcome.priority = e.last_id, home, priority
    request.outcome.submitted_us, request.outcome.started_us, request.outcome.granted = e.now_us, NEVER, 0
    request.outcome.state = QUEUED
    request.outcome.reason = request.outcome.moved_because = request.scheduled_end = NO_REASON
    request.outcome.borrowed = request.outcome.is_rerun = False
    request.extra, request.flags = NULL, 0
    return index


cdef inline void search_if_due(Engine* e, Pool* pool) noexcept nogil:
    if is_linked(&pool.search_timer) and pool.search_timer.rank.amount <= e.now_us and preempt(e, pool):
        admit(e, pool)


cdef inline i32 submit(Engine* e, i32 home, const Settings* asked) noexcept nogil:
    # Returns the index of the new request, which is running, queued or already refused.
    cdef const GroupSpec* group = &group_at(e, home).spec
    cdef i32 index = new_request(e, home, <int>setting(asked, group, PRIORITY))
    e.submitting = index
    place(e, request_at(e, index), group, asked)
    arrive(e, index, asked)
    if rarely(e.account_timer_us <= e.now_us) and request_at(e, index).outcome.state == QUEUED:
        search_if_due(e, request_at(e, index).account.pool)
    e.submitting = NONE
    return index


cdef inline void spend_finished(Engine* e, const Request* request) noexcept nogil:
    cdef Pool* pool = pool_at(e, request.account.pool.spec.budget_pool)
    cdef i64 unit_us = times_capped(request.outcome.granted, e.now_us - request.outcome.started_us)
    pool.budget.spent_unit_us = add_capped(pool.budget.spent_unit_us, unit_us)


cdef inline i32 wait_again(Engine* e, const Request* victim, i32 home) noexcept nogil:
    cdef i32 index = new_request(e, home, victim.outcome.priority)
    cdef Request* request = request_at(e, index)
    request.outcome.submitted_us, request.outcome.is_rerun = victim.outcome.submitted_us, victim.outcome.is_rerun
    extra_for(e, index).first_id = seniority(victim)
    move(e, index, group_at(e, home).spec.pool, BY_REQUEUE, PREEMPTED)
    arrive(e, index, &victim.extra.asked)
    return index


cdef inline i32 rerun(Engine* e, const Request* first) noexcept nogil:
    # Submits failed work once more: at home if it is requeued, or else in its `rerun` pool. Returns that, or NONE.
    cdef i32 pool = NONE if first.extra == NULL else first.extra.rerun, index
    cdef Request again = first[0]
    if first.extra == NULL:
        return NONE
    if not is_home(&home_of(e, first).spec):  # since a reload
        again.outcome.home = <i32>given_or(&first.extra.asked, GROUP, e.policy.default_group)
    if first.outcome.reason == PREEMPTED and first.extra.requeues:
        return wait_again(e, first, again.outcome.home)
    if not is_open_to(e, pool, &again, &first.extra.asked):
        return NONE
    index = new_request(e, again.outcome.home, first.outcome.priority)
    request_at(e, index).outcome.is_rerun = True
    move(e, index, pool, BY_RERUN, first.outcome.reason)
    arrive(e, index, &first.extra.asked)
    return index


cdef inline void forgo_rerun(const Request* request) noexcept nogil:
    if request.extra != NULL:
        request.extra.rerun, request.extra.requeues, request.extra.was_stopped = NONE, False, True


cdef inline i32 end(Engine* e, i32 index, Reason how, const Settings* used) noexcept nogil:
    # Ends a live request, as HOST_FINISHED, HOST_CANCELLED, HOST_FAILED, OUT_OF_MEMORY or OVERLOADED. `used` has the
    # amounts that it consumed, or is NULL. Returns its rerun, or NONE.
    cdef Request* request = request_at(e, index)
    cdef Pool* pool = request.account.pool
    cdef int was = request.outcome.state
    if rarely(was == QUEUED):
        withdraw(e, index)
        how = HOST_CANCELLED if how == HOST_FINISHED else how
    elif pool.spec.path == FLAT_PATH:
        free_grant(e, index, NULL, False, FLAT)
    elif pool.spec.path == METERED_PATH:
        free_grant(e, index, used, False, METERED)
    elif pool.spec.path == PLACED_PATH:
        free_grant(e, index, NULL, False, PLACED)
    else:
        free_grant(e, index, used, how == OVERLOADED, ANY)
    if usually(how == HOST_FINISHED):
        request.outcome.state, request.outcome.reason = FINISHED, how
        if rarely(pool.spec.counts_finished):
            spend_finished(e, request)
    elif was == STOPPING:
        request.outcome.state = STOPPED
    else:
        request.outcome.state, request.outcome.reason = CANCELLED if how == HOST_CANCELLED else FAILED, how
    admit(e, pool)
    if rarely(how > HOST_CANCELLED) and (was == STOPPING or was == RUNNING and how == OUT_OF_MEMORY):
        return rerun(e, request)
    return NONE


cdef inline void stop(Engine* e, i32 index) noexcept nogil:
    # Cancels a live request for someone who does not hold it, so its holder gets an event.
    cdef Request* request = request_at(e, index)
    forgo_rerun(request)
    if request.outcome.state == RUNNING:
        tell_to_stop(e, index, HOST_CANCELLED)
        after_stopping(e, request)
    elif request.outcome.state == QUEUED:
        withdraw(e, index)
        request.outcome.state, request.outcome.reason = CANCELLED, HOST_CANCELLED
        emit(e, ENDED, index, request.outcome.pool)
        admit(e, request.account.pool)


cdef inline void renew(Engine* e, i32 index) noexcept nogil:
    if request_at(e, index).outcome.state != QUEUED:
        time_run(e, index)


cdef inline void reconsider(Engine* e, i32 code) noexcept nogil:
    # Follows a change to a pool's override or gauges.
    if update_pool_state(e, pool_at(e, code)):
        admit(e, pool_at(e, code))


cdef inline void steer(Engine* e, i32 code, i32 node, Override override) noexcept nogil:
    if node == NONE:
        pool_at(e, code).override = override
    else:
        node_at(e, node).is_drained = override == DRAINED
    reconsider(e, code)


cdef inline void count_gauge(Engine* e, const Gauge* gauge, int sign) noexcept nogil:
    if gauge.reading > gauge.spec.limit:
        if gauge.spec.node == NONE:
            pool_at(e, gauge.spec.pool).gauges_over += sign
        else:
            node_at(e, gauge.spec.node).gauges_over += sign


cdef inline void record(Engine* e, i32 code, double reading) noexcept nogil:
    # The driver reconsiders the pool after the last reading of a report.
    cdef Gauge* gauge = gauge_at(e, code)
    count_gauge(e, gauge, -1)
    gauge.reading = reading
    count_gauge(e, gauge, 1)


cdef inline bint complete_start(Engine* e, i32 code, bint succeeded) noexcept nogil:
    # False if the replica was not starting.
    cdef Pool* replica = pool_at(e, code)
    if replica.phase != STARTING:
        return False
    end_start(e, replica, succeeded)
    admit(e, replica)
    return True


cdef inline bint set_wall_offset(Engine* e, i64 offset_us) noexcept nogil:
    # False, with nothing changed, if there is no memory.
    cdef i32 at
    if not reserve_steps(e):
        return False
    e.wall_offset_us = offset_us
    for at in range(e.policy.pool_count if e.has_begun else 0):
        if e.policy.pools[at].primary == NONE:
            read_calendar(e, pool_at(e, e.policy.pools[at].code))
            reconsider(e, e.policy.pools[at].code)
    return True
