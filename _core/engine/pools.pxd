# A pool's life: in service or not, open or closed, and down, starting or up. docs/elastic.md has the rules.
#
# `review` follows a change to what a pool is told: its plan, hand, gauges or budget. `tend` follows a change to its
# requests. Neither starts a waiter; the caller admits afterwards.

from base cimport ABSENT, DAY_US, NEVER, NONE, add_capped, i32, i64
from codes cimport (
    DRAINED, OPENED, OVER_BUDGET, PAUSED, POOL_CLOSED, POOL_IS_CLOSED, POOL_OPENED, POOL_READY, POOL_STARTING,
    POOL_STOPPED, RESUMED, RUNNING,
)
from containers.heap cimport heap_set
from containers.tree cimport item_at, tree_first, tree_next
from engine.calendar cimport Outlook, next_midnight, plan_outlook
from engine.lanes cimport refresh_group, refresh_key
from engine.meter cimport budget_runs_out, has_spent, minimum_owed, read_budget, read_meter
from engine.nodes cimport member
from engine.place cimport is_guest
from engine.state cimport (
    DOWN, STARTING, UP, Engine, Node, Phase, Pool, Queue, Request, doom, emit, extra_of, group_at, lane_at, node_at,
    pool_at, pool_of, request_at, target_of, tenant_at,
)
from engine.tables cimport WHEN_SPENT, has_nodes, setting


cdef inline i64 wall_time(const Engine* e) noexcept nogil:
    return e.now_us + e.wall_offset_us


cdef inline void set_phase(Engine* e, i32 code, Phase phase) noexcept nogil:
    cdef Pool* pool = pool_at(e, code)
    read_meter(e, pool)
    pool.meter.spend += minimum_owed(e, pool)
    pool.phase, pool.was_started = phase, True
    pool.serving = pool.is_open and phase == UP
    pool.ready_at_us = pool.idle_at_us = NEVER
    if phase == UP:
        pool.meter.up_since_us = e.now_us
        pool.meter.starts += 1
    emit(e, POOL_READY if phase == UP else POOL_STARTING if phase == STARTING else POOL_STOPPED, NONE, code)


cdef inline void wake(Engine* e, i32 code) noexcept nogil:
    cdef Pool* pool = pool_at(e, code)
    set_phase(e, code, STARTING if pool.spec.start_us else UP)
    if pool.phase == STARTING:
        pool.ready_at_us = e.now_us + pool.spec.start_us


cdef inline bint is_wanted(const Engine* e, const Pool* pool) noexcept nogil:
    # Whether it has a reason to be up, other than running work.
    if pool.spec.parent != NONE:
        return not pool.spec.dropped and pool_at(e, pool.spec.parent).in_service
    return pool.in_service or (pool.leading and pool.hand == RESUMED)


cdef inline void tend(Engine* e, i32 code) noexcept nogil:
    cdef Pool* pool = pool_at(e, code)
    cdef bint is_idle = pool.phase == UP and pool.use.running == 0 and not (pool.is_open and pool.use.queued)
    cdef i64 time_us
    if pool.phase != DOWN and pool.use.running == 0 and not is_wanted(e, pool):
        set_phase(e, code, DOWN)
    elif not is_idle or pool.spec.idle_us == NEVER or not (pool.in_service or pool.spec.parent != NONE):
        pool.idle_at_us = NEVER
    elif pool.idle_at_us == NEVER:
        pool.idle_at_us = add_capped(e.now_us, pool.spec.idle_us)
    time_us = min(pool.plan_at_us, pool.ready_at_us, pool.idle_at_us, pool.retry_at_us, pool.resume_at_us)
    if pool.spec.budget_pool == code:
        time_us = min(time_us, budget_runs_out(e, pool), pool.budget.day_ends_us - e.wall_offset_us)
    heap_set(&e.pool_timers, code, time_us, pool.spec.timer_order)


cdef inline void stop_work(Engine* e, i32 code) noexcept nogil:
    # Of a pool and its replicas.
    cdef const Request* request
    cdef i32 index = code
    while index != NONE and not pool_at(e, index).use.running:
        index = e.tables.pools[index].next_replica
    for index in range(0 if index == NONE else e.requests.size):
        request = request_at(e, index)
        if request.outcome.id and request.outcome.state == RUNNING:
            if request.outcome.pool == code or pool_of(e, request).spec.parent == code:
                doom(e, index, POOL_IS_CLOSED)


cdef inline void turn_one_away(Engine* e, i32 index) noexcept nogil:
    cdef const Request* request = request_at(e, index)
    cdef const Pool* pool = pool_of(e, request)
    cdef i32 target = target_of(e, request)
    if request.doom:
        return
    if pool.budget.is_spent and setting(&extra_of(e, request).ask, &e.tables.groups[request.group], WHEN_SPENT):
        doom(e, index, OVER_BUDGET)
    elif is_guest(e, request) and (not pool.is_open or target >= 0 and not node_at(e, target).is_open):
        doom(e, index, POOL_IS_CLOSED)


cdef inline void turn_lanes_away(Engine* e, i32 lane) noexcept nogil:
    cdef const Queue* queue
    cdef i32 index, branch
    cdef int priority
    while lane != NONE:
        queue = &lane_at(e, lane).queue
        for priority in range(64):
            index = queue.first[priority] if (queue.occupied >> priority) & 1U else NONE
            while index != NONE:
                turn_one_away(e, index)
                index = NONE if request_at(e, index).next == queue.first[priority] else request_at(e, index).next
        branch = tree_first(&e.forest, queue.sorted)
        while branch != NONE:
            turn_one_away(e, item_at(&e.forest, branch))
            branch = tree_next(&e.forest, branch)
        lane = lane_at(e, lane).next


cdef inline void turn_away(Engine* e, i32 code) noexcept nogil:
    # Refuses the waiters that a spent budget refuses, and sends home the guests to whom the pool is closed.
    cdef i32 group = pool_at(e, code).spec.group, branch
    while group != NONE:
        turn_lanes_away(e, group_at(e, group).lanes)
        branch = tree_first(&e.forest, group_at(e, group).tenants)
        while branch != NONE:
            turn_lanes_away(e, tenant_at(e, item_at(&e.forest, branch)).lanes)
            branch = tree_next(&e.forest, branch)
        group = group_at(e, group).spec.next if pool_at(e, code).budget.is_spent else NONE


cdef inline void refresh_pool(Engine* e, Pool* pool) noexcept nogil:
    # Posts anew every first waiter of a pool.
    cdef i32 group = pool.spec.group, branch
    while group != NONE:
        branch = tree_first(&e.forest, group_at(e, group).tenants)
        while branch != NONE:
            refresh_key(e, item_at(&e.forest, branch), pool)
            branch = tree_next(&e.forest, branch)
        refresh_group(e, group_at(e, group), pool)
        group = group_at(e, group).spec.next


cdef inline bint review_nodes(Engine* e, Pool* pool) noexcept nogil:
    # True if any has opened or closed.
    cdef bint changed = False, is_open
    cdef Node* node
    cdef i32 position
    pool.open_nodes = 0
    for position in range(pool.spec.nodes.start, pool.spec.nodes.stop):
        node = member(e, position)
        is_open = not (node.drained or node.spec.closed or node.gauges_over)
        changed |= is_open != node.is_open
        node.is_open = is_open
        pool.open_nodes += is_open
    return changed


cdef inline void read_calendar(Engine* e, i32 code) noexcept nogil:
    # Brings a pool's plan and its budget's day up to now. A review follows.
    cdef Pool* pool = pool_at(e, code)
    cdef i64 wall_us = wall_time(e), next_us = NEVER
    cdef bint was_in_plan = pool.in_plan
    cdef Outlook outlook
    pool.in_plan, pool.leading, pool.will_open = True, False, False
    if pool.spec.plan.present:
        outlook = plan_outlook(e.tables, pool.spec, wall_us)
        pool.in_plan, pool.will_open = outlook.inside_until_us > wall_us, outlook.next_start_us != NEVER
        if pool.in_plan:
            next_us = outlook.inside_until_us
        elif pool.will_open:
            pool.leading = outlook.next_start_us - pool.spec.plan.lead_us <= wall_us
            next_us = outlook.next_start_us - (0 if pool.leading else pool.spec.plan.lead_us)
    pool.plan_at_us = NEVER if next_us == NEVER else next_us - e.wall_offset_us
    if was_in_plan and not pool.in_plan and pool.spec.plan.stops and pool.hand == DRAINED:
        stop_work(e, code)
    if pool.spec.budget_pool == NONE:
        pool.budget.day_ends_us = ABSENT
    elif pool.budget.day_ends_us <= wall_us:
        pool.budget.spent_unit_us, pool.budget.read_us = 0, e.now_us
        pool.budget.day_ends_us = next_midnight(e.tables, pool.spec.zone, wall_us)
    elif pool.budget.day_ends_us - wall_us > 2 * DAY_US:  # the clock was far ahead, and has been put right
        pool.budget.day_ends_us = next_midnight(e.tables, pool.spec.zone, wall_us)


cdef inline void review_phase(Engine* e, i32 code, bint was_in_service) noexcept nogil:
    cdef Pool* pool = pool_at(e, code)
    if pool.in_service:
        if pool.phase != UP and not (was_in_service and pool.spec.suspends):
            set_phase(e, code, UP)
    else:
        pool.ready_at_us = NEVER
        if pool.phase == DOWN and is_wanted(e, pool):
            set_phase(e, code, STARTING)


cdef inline bint review(Engine* e, i32 code) noexcept nogil:
    # For a pool that is no replica. True if it has changed in a way that may let a waiter start.
    cdef Pool* pool = pool_at(e, code)
    cdef bint was_in_service = pool.in_service, was_open = pool.is_open, was_spent = pool.budget.is_spent
    cdef bint was_serving = pool.serving, nodes_changed = review_nodes(e, pool)
    cdef i32 replica = pool.spec.next_replica
    read_meter(e, pool)
    read_budget(e, pool)
    pool.budget.is_spent = has_spent(e, pool, pool.spec.budget_unit_us)
    pool.in_service = not pool.spec.dropped and (pool.hand == OPENED or pool.hand == RESUMED and pool.in_plan)
    pool.usable = pool.in_service and not pool.gauges_over and (pool.open_nodes > 0 or not has_nodes(pool.spec))
    pool.is_open = pool.usable and not pool.budget.is_spent
    pool.watched = pool.spec.elastic or not pool.in_service
    if was_open and not pool.is_open:
        emit(e, POOL_CLOSED, NONE, code)
    review_phase(e, code, was_in_service)
    if pool.is_open and not was_open:
        emit(e, POOL_OPENED, NONE, code)
    if pool.is_open and pool.phase == DOWN and pool.use.queued:
        wake(e, code)
    pool.serving = pool.is_open and pool.phase == UP
    if pool.hand == PAUSED or pool.hand == RESUMED and pool.spec.plan.stops and not pool.in_plan:
        stop_work(e, code)
    if nodes_changed and pool.use.queued:
        refresh_pool(e, pool)  # what a spread request would take has changed
    if nodes_changed or was_open and not pool.is_open or pool.budget.is_spent and not was_spent:
        turn_away(e, code)
    tend(e, code)
    while replica != NONE:
        tend(e, replica)
        replica = e.tables.pools[replica].next_replica
    return nodes_changed or pool.serving and not was_serving
