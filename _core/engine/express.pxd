# Short cuts for the commonest request. It is plain: it needs some units, has no side record and no top-up, and its
# group is simple. A simple group has no keys, and its pool is strict and has no nodes or budget.
# A pool is bare if it also has a limit, and no reservations, replicas or suspension. There, four limits and the order
# of the groups' first waiters decide everything, so plain requests take the short cuts through its queue too.
#
# These work on the same records as admit.pxd and grants.pxd, must leave them as those would, and hand over to those
# as soon as anything else is involved.

from base cimport NEVER, NONE, UNLIMITED, i32, i64, rarely
from codes cimport FINISHED, HOST_FINISHED, NO_REASON, RUNNING, STARTED
from containers.tree cimport Rank, item_at, plain_rank, tree_first
from engine.admit cimport admit
from engine.grants cimport add_use, count_reserve, run_ends
from engine.lanes cimport add_queued, join_lane, leave_lane, refresh, set_post
from engine.limits cimport any_limit_stops, idle_reserve, idle_reserve_slots, overflows, takes_shared
from engine.meter cimport add_time, ledger_of
from engine.place cimport LASTING, looks_ahead
from engine.queue cimport queue_add, queue_first, queue_remove
from engine.size cimport SIZING, need_in, rounded
from engine.state cimport (
    Engine, Group, Lane, Pool, Request, Use, emit, group_at, lane_at, make_room, pool_at, request_at, set_timer,
)
from engine.tables cimport QUEUE_TIMEOUT, RUN_TIMEOUT, TOP_UP, UNITS, Ask, Limits, given_or, setting

cdef enum:
    SHAPING = SIZING | LASTING | 1 << TOP_UP | 1 << RUN_TIMEOUT | 1 << QUEUE_TIMEOUT


cdef inline bint has_room(const Limits* limits, const Use* use, i64 need) noexcept nogil:
    return (use.running < limits.slots) & (need <= limits.capacity - use.units)


cdef inline bint stops_its_first(const Engine* e, const Group* group) noexcept nogil:
    # Whether it has a waiter is hard to foresee, so that is no branch of its own.
    return (group.lanes != NONE) & (lane_at(e, max(group.lanes, 0)).entry == NONE)


cdef inline void start_plain(Engine* e, i32 index, Request* request, Group* group, Pool* pool) noexcept nogil:
    cdef i64 need = request.need
    request.outcome.state, request.outcome.started_us, request.outcome.granted = RUNNING, e.now_us, need
    add_use(&pool.use, need, 1)
    add_use(&group.use, need, 1)
    group.needs += need
    if request.run_timeout_us != NEVER or e.request_timers.size:
        request.doom = NO_REASON
        set_timer(e, index, run_ends(request))


cdef inline void post_first(Engine* e, Lane* lane, const Group* group, Pool* pool) noexcept nogil:
    cdef i32 index = queue_first(e, &lane.queue)
    cdef const Request* first = request_at(e, index)
    cdef Rank rank = plain_rank(index, first.rank, 0, first.outcome.id)
    cdef bint is_stopped = group.spec.is_limited and not has_room(&group.spec.limits, &group.use, first.need)
    if rarely(not first.is_plain or pool.entitled != NONE or is_stopped):
        refresh(e, first)
    else:
        set_post(e, &pool.heads, &lane.entry, &rank)


cdef inline void admit_plain(Engine* e, i32 code, Pool* pool) noexcept nogil:
    cdef Request* request
    cdef Group* group
    cdef Lane* lane
    cdef i32 index
    while pool.heads != NONE:
        index = item_at(&e.forest, tree_first(&e.forest, pool.heads))
        request = request_at(e, index)
        if rarely(not request.is_plain or pool.entitled != NONE):
            admit(e, code)
            return
        if not has_room(&pool.spec.limits, &pool.use, request.need):
            return
        if rarely(not make_room(e)):
            admit(e, code)
            return
        group, lane = group_at(e, request.group), lane_at(e, request.lane)
        queue_remove(e, &lane.queue, index)
        add_queued(&pool.use, request.need, -1)
        add_queued(&group.use, request.need, -1)
        start_plain(e, index, request, group, pool)
        emit(e, STARTED, index, code)
        if lane.members == 1:
            leave_lane(e, request, request.lane)
        else:
            lane.members -= 1
            post_first(e, lane, group, pool)
        request.lane = NONE


cdef inline void queue_plain(Engine* e, i32 index, Request* request, Group* group, Pool* pool) noexcept nogil:
    cdef Lane* lane
    if group.lanes == NONE:
        join_lane(e, request, NONE)
    else:
        lane_at(e, group.lanes).members += 1
    request.lane = group.lanes
    lane = lane_at(e, request.lane)
    queue_add(e, &lane.queue, index)
    add_queued(&pool.use, request.need, 1)
    add_queued(&group.use, request.need, 1)
    if queue_first(e, &lane.queue) == index:
        post_first(e, lane, group, pool)
        # If its group's limits stop it, the waiter that it has displaced holds other groups back no longer.
        if has_room(&pool.spec.limits, &pool.use, request.need) or pool.entitled != NONE or lane.entry == NONE:
            admit_plain(e, request.outcome.pool, pool)


cdef inline bint enter_bare(
    Engine* e, i32 index, Request* request, Group* group, Pool* pool, i64 timeout_us
) noexcept nogil:
    cdef i64 need = request.need
    if (pool.heads == NONE) & has_room(&pool.spec.limits, &pool.use, need):
        if not group.spec.is_limited or group.lanes == NONE and has_room(&group.spec.limits, &group.use, need):
            start_plain(e, index, request, group, pool)
            return True
    if rarely(
        timeout_us == 0
        or overflows(&pool.use, &pool.spec.limits, need)
        or overflows(&group.use, &group.spec.limits, need)
    ):
        return False
    if rarely(timeout_us != NEVER):
        set_timer(e, index, e.now_us + timeout_us)
    queue_plain(e, index, request, group, pool)
    return True


cdef inline bint start_at_once(Engine* e, i32 index, Request* request, Group* group, Pool* pool) noexcept nogil:
    # For a pool that is not bare.
    if group.lanes != NONE or any_limit_stops(e, request) or pool.heads != NONE and takes_shared(e, request):
        return False
    if rarely(pool.idle_at_us != NEVER):
        return False
    count_reserve(pool, group, request.need, 1)
    start_plain(e, index, request, group, pool)
    request.outcome.borrowed = (group.spec.reserve != 0) & (group.needs > group.spec.reserve)
    return True


cdef inline bint enter_plain(Engine* e, i32 index, Request* request, Group* group, const Ask* ask) noexcept nogil:
    # Starts or queues a new request that stays at home. False, with nothing counted, if that takes more.
    cdef Pool* pool = pool_at(e, group.spec.pool)
    cdef i64 timeout_us = NEVER
    if not group.spec.is_simple or not pool.serving:
        return False
    if (ask.given | group.spec.settings.given) & SHAPING:
        if rarely(looks_ahead(ask, group.spec) or setting(ask, group.spec, TOP_UP)):
            return False
        request.need = need_in(e.tables, ask, group.spec, pool.spec)
        request.run_timeout_us = setting(ask, group.spec, RUN_TIMEOUT)
        timeout_us = setting(ask, group.spec, QUEUE_TIMEOUT)
    else:
        request.need, request.run_timeout_us = rounded(pool.spec, given_or(ask, UNITS, 1), 0, UNLIMITED), NEVER
    if rarely(request.need == 0 or request.need > group.spec.largest):
        return False
    request.group, request.is_plain = request.outcome.home, True
    request.rank = request.outcome.priority & pool.spec.priority_mask
    if pool.spec.is_bare:
        return enter_bare(e, index, request, group, pool, timeout_us)
    return start_at_once(e, index, request, group, pool)


cdef inline void free_plain(Engine* e, i32 index, Request* request, Group* group, Pool* pool) noexcept nogil:
    cdef i64 need = request.need
    add_use(&pool.use, -need, -1)
    add_use(&group.use, -need, -1)
    group.needs -= need
    request.outcome.state, request.outcome.reason = FINISHED, HOST_FINISHED
    if e.request_timers.size:
        set_timer(e, index, NEVER)


cdef inline bint finish_plain(Engine* e, i32 index, Request* request) noexcept nogil:
    # False, with nothing done, unless the request is plain and running and its pool is serving.
    cdef Pool* pool = pool_at(e, request.outcome.pool)
    cdef Group* group = group_at(e, request.group)
    if not request.is_plain or request.outcome.state != RUNNING or not pool.serving:
        return False
    add_time(e, request, &pool.spec.price, ledger_of(e, request), 0)
    if pool.spec.is_bare:
        free_plain(e, index, request, group, pool)
        if group.spec.is_limited and stops_its_first(e, group):
            refresh(e, request)
        if pool.heads != NONE:
            admit_plain(e, request.outcome.pool, pool)
        return True
    count_reserve(pool, group, -request.need, -1)
    free_plain(e, index, request, group, pool)
    if pool.use.queued or not pool.use.running:
        if group.spec.is_limited or idle_reserve(group) | idle_reserve_slots(group):
            refresh(e, request)
        admit(e, request.outcome.pool)
    return True
