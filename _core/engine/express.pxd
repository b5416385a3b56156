# Short cuts for the commonest request. It is plain: at home, with no side record and no top-up, in a simple group.
# A simple group has no limits or keys, and its pool is strict, with no reservations, nodes or timers of its own.
# So its pool's two limits and one lane decide everything.
#
# These work on the same records as admit.pxd and grants.pxd, must leave them as those would, and hand over to those
# as soon as anything else is involved.

from base cimport NEVER, NONE, UNLIMITED, i32, i64, rarely
from codes cimport BY_HOME, FINISHED, HOST_FINISHED, NO_REASON, RUNNING, STARTED
from containers.tree cimport Rank, item_at, plain_rank, tree_first, tree_set
from engine.admit cimport admit
from engine.grants cimport add_use, run_ends
from engine.lanes cimport add_queued, join_lane, leave_lane, refresh
from engine.limits cimport overflows
from engine.meter cimport add_run, ledger_of
from engine.place cimport DIRECTING, LASTING
from engine.queue cimport queue_add, queue_first, queue_remove
from engine.size cimport max_grant_in, need_in, rounded
from engine.state cimport (
    Engine, Group, Lane, Pool, Request, emit, group_at, lane_at, make_room, pool_at, request_at, set_timer,
)
from engine.tables cimport (
    GRANT_FACTOR, MAX_GRANT, MIN_GRANT, QUEUE_TIMEOUT, RUN_TIMEOUT, SIZE_BY_COST, TOP_UP, UNITS, Ask, given_or, setting,
)

cdef enum:
    NOT_PLAIN = DIRECTING | LASTING | 1 << TOP_UP
    SIZING = 1 << MIN_GRANT | 1 << MAX_GRANT | 1 << SIZE_BY_COST | 1 << GRANT_FACTOR
    SHAPING = SIZING | 1 << RUN_TIMEOUT | 1 << QUEUE_TIMEOUT


cdef inline bint has_room(const Pool* pool, i64 need) noexcept nogil:
    return (pool.use.running < pool.spec.limits.slots) & (need <= pool.spec.limits.capacity - pool.use.units)


cdef inline void start_plain(Engine* e, i32 index, Request* request, Group* group, Pool* pool) noexcept nogil:
    cdef i64 need = request.need
    request.outcome.state, request.outcome.started_us, request.outcome.granted = RUNNING, e.now_us, need
    add_use(&pool.use, need, 1)
    add_use(&group.use, need, 1)
    group.needs += need
    if rarely(request.run_timeout_us != NEVER or e.request_timers.size):
        request.doom = NO_REASON
        set_timer(e, index, run_ends(request))


cdef inline void post_first(Engine* e, Lane* lane, Pool* pool) noexcept nogil:
    cdef i32 index = queue_first(e, &lane.queue)
    cdef const Request* first = request_at(e, index)
    cdef Rank rank = plain_rank(index, first.rank, 0, first.outcome.id)
    if rarely(not first.is_plain or pool.entitled != NONE):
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
        if not has_room(pool, request.need):
            return
        if not make_room(e):
            admit(e, code)
            return
        group, lane = group_at(e, request.group), lane_at(e, request.lane)
        queue_remove(e, &lane.queue, index)
        if lane.members == 1:
            leave_lane(e, request, request.lane)
        else:
            lane.members -= 1
            post_first(e, lane, pool)
        request.lane = NONE
        add_queued(&pool.use, request.need, -1)
        add_queued(&group.use, request.need, -1)
        start_plain(e, index, request, group, pool)
        emit(e, STARTED, index, code)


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
        post_first(e, lane, pool)
        if has_room(pool, request.need) or pool.entitled != NONE:
            admit_plain(e, request.outcome.pool, pool)


cdef inline bint enter_plain(Engine* e, i32 index, Request* request, Group* group, const Ask* ask) noexcept nogil:
    # Starts or queues a new request. False, with nothing counted, if it is not plain or might be refused.
    cdef Pool* pool = pool_at(e, group.spec.pool)
    cdef i64 timeout_us = NEVER
    if rarely((ask.given | group.spec.settings.given) & NOT_PLAIN or not group.spec.is_simple or not pool.serving):
        return False
    if rarely((ask.given | group.spec.settings.given) & SHAPING):
        request.need = need_in(e.tables, ask, group.spec, pool.spec)
        request.max_grant = max_grant_in(ask, group.spec, pool.spec)
        request.run_timeout_us = setting(ask, group.spec, RUN_TIMEOUT)
        timeout_us = setting(ask, group.spec, QUEUE_TIMEOUT)
    else:
        request.need = rounded(pool.spec, given_or(ask, UNITS, 1), 0, UNLIMITED)
        request.max_grant, request.run_timeout_us = UNLIMITED, NEVER
    if rarely(request.need == 0 or request.need > group.spec.largest):
        return False
    request.outcome.pool, request.outcome.route, request.group = group.spec.pool, BY_HOME, request.outcome.home
    request.is_plain, request.rank = True, request.outcome.priority & pool.spec.priority_mask
    if (pool.heads == NONE) & has_room(pool, request.need):
        start_plain(e, index, request, group, pool)
        return True
    if rarely(timeout_us == 0 or overflows(&pool.use, &pool.spec.limits, request.need)):
        return False
    if rarely(timeout_us != NEVER):
        set_timer(e, index, e.now_us + timeout_us)
    queue_plain(e, index, request, group, pool)
    return True


cdef inline bint finish_plain(Engine* e, i32 index, Request* request) noexcept nogil:
    # False, with nothing done, unless the request is plain and running and its pool is serving.
    cdef Pool* pool = pool_at(e, request.outcome.pool)
    cdef Group* group = group_at(e, request.group)
    cdef i64 need = request.need
    if rarely(not request.is_plain or request.outcome.state != RUNNING or not pool.serving):
        return False
    add_run(e, request, ledger_of(e, request))
    add_use(&pool.use, -need, -1)
    add_use(&group.use, -need, -1)
    group.needs -= need
    request.outcome.state, request.outcome.reason = FINISHED, HOST_FINISHED
    set_timer(e, index, NEVER)
    if pool.heads != NONE:
        admit_plain(e, request.outcome.pool, pool)
    return True
