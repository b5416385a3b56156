# Short cuts for the commonest request. It is plain: it needs some units, has no side record and no top-up, and its
# group is simple. A simple group has no keys, and its pool is strict and has no nodes or budget.
# A pool is bare if it also has no reservations, replicas or suspension. There, four limits and the order of the groups'
# first waiters decide everything, so plain requests take the short cuts through its queue too.
#
# These work on the same records as admit.pxd and grants.pxd, must leave them as those would, and hand over to those
# as soon as anything else is involved.

from base cimport NEVER, NONE, UNLIMITED, i32, i64, rarely
from codes cimport BY_HOME, FINISHED, HOST_FINISHED, NO_REASON, RUNNING, STARTED
from containers.tree cimport Rank, item_at, plain_rank, tree_first, tree_set
from engine.admit cimport admit
from engine.grants cimport add_use, count_reserve, run_ends
from engine.lanes cimport add_queued, join_lane, leave_lane, refresh
from engine.limits cimport any_limit_stops, overflows, takes_shared
from engine.meter cimport add_run, ledger_of
from engine.place cimport looks_ahead
from engine.queue cimport queue_add, queue_first, queue_remove
from engine.size cimport need_in
from engine.state cimport (
    Engine, Group, Lane, Pool, Request, Use, emit, group_at, lane_at, make_room, pool_at, request_at, set_timer,
)
from engine.tables cimport QUEUE_TIMEOUT, RUN_TIMEOUT, TOP_UP, Ask, Limits, setting


cdef inline bint has_room(const Limits* limits, const Use* use, i64 need) noexcept nogil:
    return (use.running < limits.slots) & (need <= limits.capacity - use.units)


cdef inline bint group_has_room(const Group* group, i64 need) noexcept nogil:
    return not group.spec.is_limited or has_room(&group.spec.limits, &group.use, need)


cdef inline void start_plain(Engine* e, i32 index, Request* request, Group* group, Pool* pool) noexcept nogil:
    cdef i64 need = request.need
    request.outcome.state, request.outcome.started_us, request.outcome.granted = RUNNING, e.now_us, need
    request.doom = NO_REASON
    add_use(&pool.use, need, 1)
    add_use(&group.use, need, 1)
    group.needs += need
    set_timer(e, index, run_ends(request))


cdef inline void post_first(Engine* e, Lane* lane, const Group* group, Pool* pool) noexcept nogil:
    cdef i32 index = queue_first(e, &lane.queue)
    cdef const Request* first = request_at(e, index)
    cdef Rank rank = plain_rank(index, first.rank, 0, first.outcome.id)
    if rarely(not first.is_plain or pool.entitled != NONE or not group_has_room(group, first.need)):
        refresh(e, first)
    else:
        tree_set(&e.forest, &pool.heads, &lane.entry, &rank)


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
        if has_room(&pool.spec.limits, &pool.use, request.need) or pool.entitled != NONE:
            admit_plain(e, request.outcome.pool, pool)


cdef inline bint enter_bare(Engine* e, i32 index, Request* request, Group* group, const Ask* ask) noexcept nogil:
    cdef Pool* pool = pool_at(e, request.outcome.pool)
    cdef i64 need = request.need, timeout_us = setting(ask, group.spec, QUEUE_TIMEOUT)
    if ((pool.heads & group.lanes) == NONE) & has_room(&pool.spec.limits, &pool.use, need) & group_has_room(group, need):
        start_plain(e, index, request, group, pool)
        return True
    if rarely(
        timeout_us == 0
        or overflows(&pool.use, &pool.spec.limits, need)
        or overflows(&group.use, &group.spec.limits, need)
    ):
        return False
    if timeout_us != NEVER:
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
    # Starts or queues a new request that is at home. False, with nothing counted, if that takes more.
    cdef Pool* pool = pool_at(e, request.outcome.pool)
    if request.outcome.route != BY_HOME or not group.spec.is_simple or not pool.serving:
        return False
    if rarely(looks_ahead(ask, group.spec) or setting(ask, group.spec, TOP_UP)):
        return False
    request.need = need_in(e.tables, ask, group.spec, pool.spec)
    if rarely(request.need == 0 or request.need > group.spec.largest):
        return False
    request.group, request.run_timeout_us = request.outcome.home, setting(ask, group.spec, RUN_TIMEOUT)
    request.is_plain, request.rank = True, request.outcome.priority & pool.spec.priority_mask
    if pool.spec.is_bare:
        return enter_bare(e, index, request, group, ask)
    return start_at_once(e, index, request, group, pool)


cdef inline bint finish_plain(Engine* e, i32 index, Request* request) noexcept nogil:
    # False, with nothing done, unless the request is plain and running and its pool is serving.
    cdef Pool* pool = pool_at(e, request.outcome.pool)
    cdef Group* group = group_at(e, request.group)
    cdef i64 need = request.need
    cdef bint may_have_stopped  # the group's limits, its first waiter
    if not request.is_plain or request.outcome.state != RUNNING or not pool.serving:
        return False
    may_have_stopped = group.spec.is_limited and (
        group.use.running >= group.spec.limits.slots or group.spec.limits.capacity != UNLIMITED
    )
    add_run(e, request, ledger_of(e, request))
    if group.spec.reserves:
        count_reserve(pool, group, -need, -1)
    add_use(&pool.use, -need, -1)
    add_use(&group.use, -need, -1)
    group.needs -= need
    request.outcome.state, request.outcome.reason = FINISHED, HOST_FINISHED
    set_timer(e, index, NEVER)
    if may_have_stopped or group.spec.reserves:
        refresh(e, request)
    if not pool.spec.is_bare:
        if pool.use.queued or not pool.use.running:
            admit(e, request.outcome.pool)
    elif pool.heads != NONE:
        admit_plain(e, request.outcome.pool, pool)
    return True
