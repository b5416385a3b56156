# Replicas: spilling to them, and starting more.

from base cimport NEVER, NONE, add_capped, i32, i64, times_capped
from codes cimport BY_SPILL, POOL_BUSY, POOL_FAILED
from containers.tree cimport item_at, tree_first, tree_next
from engine.grants cimport start, withdraw
from engine.limits cimport key_stops, over_group_capacity
from engine.order cimport Choice
from engine.place cimport seat
from engine.pools cimport set_phase, tend
from engine.state cimport (
    DOWN, STARTING, UP, Engine, Pool, Request, emit, extra_of, group_at, lane_at, pool_at, request_at,
)


cdef inline i32 first_spiller(const Engine* e, const Pool* pool) noexcept nogil:
    return item_at(&e.forest, tree_first(&e.forest, pool.spillers))


cdef inline i32 replica_for(const Engine* e, const Pool* pool, i32 index) noexcept nogil:
    # The oldest that is up and has room for a waiter, or NONE.
    cdef i64 need = extra_of(e, request_at(e, index)).replica_need
    cdef i32 code = pool.spec.next_replica, oldest = NONE
    cdef const Pool* replica
    while code != NONE:
        replica = pool_at(e, code)
        if (
            replica.phase == UP
            and not replica.spec.dropped
            and replica.use.running < replica.spec.limits.slots
            and need <= replica.spec.limits.capacity - replica.use.units
            and (oldest == NONE or replica.meter.up_since_us < pool_at(e, oldest).meter.up_since_us)
        ):
            oldest = code
        code = replica.spec.next_replica
    return oldest


cdef inline bint spill(Engine* e, const Pool* pool) noexcept nogil:
    # Starts one waiter on a replica, if one can.
    cdef i32 index = first_spiller(e, pool)
    cdef i32 replica = NONE if index == NONE else replica_for(e, pool, index)
    cdef Request* request
    if replica == NONE:
        return False
    request = request_at(e, index)
    withdraw(e, index)
    request.outcome.pool, request.outcome.route, request.outcome.moved_because = replica, BY_SPILL, POOL_BUSY
    seat(e, request, &extra_of(e, request).ask)
    start(e, Choice(index, NONE, True))
    tend(e, replica)
    return True


cdef inline i32 count_line(const Engine* e, i32 line, i32 enough) noexcept nogil:
    cdef i32 branch = tree_first(&e.forest, lane_at(e, line).queue.sorted), count = 0
    cdef const Request* request
    while branch != NONE and count < enough:
        request = request_at(e, item_at(&e.forest, branch))
        if key_stops(e, request) or over_group_capacity(e, request):
            break
        branch, count = tree_next(&e.forest, branch), count + 1
    return count


cdef inline i32 count_group(const Engine* e, const Request* first, i32 enough) noexcept nogil:
    cdef i32 line = group_at(e, first.group).line, count = 0, branch
    if first.tenant == NONE:
        return count_line(e, line, enough)
    branch = tree_first(&e.forest, lane_at(e, line).queue.sorted)
    while branch != NONE and count < enough:
        first = request_at(e, item_at(&e.forest, branch))
        if over_group_capacity(e, first):
            break
        count += count_line(e, extra_of(e, first).line, enough - count)
        branch = tree_next(&e.forest, branch)
    return count


cdef inline bint is_crowded(const Engine* e, const Pool* pool) noexcept nogil:
    cdef i32 branch = tree_first(&e.forest, pool.spillers), missing = pool.spec.scale.above_queued + 1
    while branch != NONE and missing > 0:
        missing -= count_group(e, request_at(e, item_at(&e.forest, branch)), missing)
        branch = tree_next(&e.forest, branch)
    return missing == 0


cdef inline void scale_out(Engine* e, const Pool* pool) noexcept nogil:
    cdef i32 code = pool.spec.next_replica, spare = NONE, alive = 0
    cdef Pool* replica
    if pool.may_spill <= pool.spec.scale.above_queued or pool.retry_at_us != NEVER:
        return
    while code != NONE:
        replica = pool_at(e, code)
        if replica.phase == STARTING:
            return
        alive += replica.phase != DOWN
        if spare == NONE and replica.phase == DOWN:
            spare = code
        code = replica.spec.next_replica
    if alive < pool.spec.scale.max_replicas and is_crowded(e, pool):
        set_phase(e, spare, STARTING)
        replica = pool_at(e, spare)
        replica.hosted = e.has_host and pool.spec.scale.deadline_us != NEVER
        replica.ready_at_us = e.now_us + (pool.spec.scale.deadline_us if replica.hosted else replica.spec.start_us)
        tend(e, spare)


cdef inline void end_start(Engine* e, i32 code, bint succeeded) noexcept nogil:
    # For a replica that is starting.
    cdef Pool* pool = pool_at(e, pool_at(e, code).spec.parent)
    cdef i64 backoff_us = times_capped(pool.spec.scale.backoff_us, (<i64>1) << pool.failures)
    if succeeded:
        pool.failures = 0
    else:
        pool.failures = min(pool.failures + 1, 62)
        pool.retry_at_us = add_capped(e.now_us, min(backoff_us, pool.spec.scale.max_backoff_us))
        emit(e, POOL_FAILED, NONE, code)
    set_phase(e, code, UP if succeeded else DOWN)
    tend(e, code)
