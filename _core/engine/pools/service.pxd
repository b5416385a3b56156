# A pool's life: in service or not, open or closed, and down, starting or up. docs/pools.md has the rules.

from base cimport ABSENT, DAY_US, NEVER, NONE, add_capped, i32, i64
from codes cimport (
    DRAINED, OPENED, OVER_BUDGET, PAUSED, POOL_CLOSED, POOL_IS_CLOSED, POOL_OPENED, POOL_READY, POOL_STARTING,
    POOL_STOPPED, RESUMED, RUNNING,
)
from containers.ring cimport Link
from engine.accounts.meters cimport budget_runs_out, has_spent, minimum_owed, read_budget, read_meter
from engine.accounts.node_order cimport order_node
from engine.pools.calendar cimport Outlook, next_midnight, plan_outlook
from engine.queues.offers cimport offer_spread_waiters
from engine.queues.waiters cimport first_waiter, next_waiter
from engine.records.access cimport emit, pool_at, request_at, schedule_end, set_account_timer, timer_time
from engine.records.policy cimport has_nodes
from engine.records.state cimport DOWN, REFUSED_WHEN_SPENT, STARTING, UP, Engine, Extra, Node, Phase, Pool
from engine.routing.nodes cimport member


cdef inline Pool* next_replica(const Engine* e, const Pool* pool) noexcept nogil:
    # A pool's first replica, or a replica's next. NULL after the last.
    return NULL if pool.spec.next_replica == NONE else pool_at(e, pool.spec.next_replica)


cdef inline void set_phase(Engine* e, Pool* pool, Phase phase) noexcept nogil:
    read_meter(e, pool)
    pool.meter.spend += minimum_owed(e, pool)
    pool.phase, pool.was_started = phase, True
    pool.serving = pool.is_open and phase == UP
    pool.ready_at_us = pool.idle_at_us = NEVER
    if phase == UP:
        pool.meter.up_since_us = e.now_us
        pool.meter.starts += 1
    emit(e, POOL_READY if phase == UP else POOL_STARTING if phase == STARTING else POOL_STOPPED, NONE, pool.spec.code)


cdef inline void wake(Engine* e, Pool* pool) noexcept nogil:
    set_phase(e, pool, STARTING if pool.spec.start_us else UP)
    if pool.phase == STARTING:
        pool.ready_at_us = e.now_us + pool.spec.start_us


cdef inline bint is_wanted(const Engine* e, const Pool* pool) noexcept nogil:
    # Whether a pool has a reason to be up, other than running work.
    if pool.spec.primary != NONE:
        return not pool.spec.dropped and pool_at(e, pool.spec.primary).in_service
    return pool.in_service or (pool.is_leading and pool.override == RESUMED)


cdef inline void watch_idleness(Engine* e, Pool* pool) noexcept nogil:
    # For a pool that runs nothing. It goes down if it is not wanted, and else starts to count its idle time.
    cdef bint is_idle = pool.phase == UP and not (pool.is_open and pool.account.use.queued)
    if pool.phase != DOWN and not is_wanted(e, pool):
        set_phase(e, pool, DOWN)
    elif not is_idle or pool.spec.idle_us == NEVER or not (pool.in_service or pool.spec.primary != NONE):
        pool.idle_at_us = NEVER
    elif pool.idle_at_us == NEVER:
        pool.idle_at_us = add_capped(e.now_us, pool.spec.idle_us)


cdef inline i64 next_planned(const Pool* pool) noexcept nogil:
    return min(pool.plan_at_us, pool.ready_at_us, pool.idle_at_us, pool.retry_at_us, pool.resume_at_us)


cdef inline bint is_timer_right(const Pool* pool) noexcept nogil:
    # A quick test that spares a busy pool most calls of `update_pool_timer`.
    if not pool.account.use.running or pool.idle_at_us != NEVER or pool.spec.budget_pool != NONE:
        return False
    return next_planned(pool) == timer_time(&pool.timer)


cdef inline void update_pool_timer(Engine* e, Pool* pool) noexcept nogil:
    cdef i64 time_us
    if pool.account.use.running:
        pool.idle_at_us = NEVER
    else:
        watch_idleness(e, pool)
    time_us = next_planned(pool)
    if pool.spec.budget_pool == pool.spec.code:
        time_us = min(time_us, budget_runs_out(e, pool), pool.budget.day_ends_us - e.wall_offset_us)
    set_account_timer(e, &pool.account, &pool.timer, time_us, pool.spec.timer_order)


cdef inline void stop_work(Engine* e, const Pool* pool) noexcept nogil:
    # Tells the running work of a pool and of its replicas to stop.
    cdef i32 index
    while pool != NULL:
        index = pool.running
        while index != NONE:
            if request_at(e, index).outcome.state == RUNNING:
                schedule_end(e, index, POOL_IS_CLOSED)
            index = request_at(e, index).next
        pool = next_replica(e, pool)


cdef inline void refuse_over_budget(Engine* e, const Pool* pool) noexcept nogil:
    # For a pool whose budget is spent.
    cdef i32 index = first_waiter(pool)
    while index != NONE:
        if request_at(e, index).flags & REFUSED_WHEN_SPENT and not request_at(e, index).scheduled_end:
            schedule_end(e, index, OVER_BUDGET)
        index = next_waiter(e, index)


cdef inline void send_home(Engine* e, const Link* guests) noexcept nogil:
    cdef const Link* link = guests.next
    while link.owner != NULL:
        if not request_at(e, (<Extra*>link.owner).request).scheduled_end:
            schedule_end(e, (<Extra*>link.owner).request, POOL_IS_CLOSED)
        link = link.next


cdef inline void send_guests_home(Engine* e, const Pool* pool) noexcept nogil:
    # Those that wait in a closed pool, or for a closed node.
    cdef i32 position
    if not pool.is_open:
        send_home(e, &pool.guests)
    for position in range(pool.spec.nodes.start, pool.spec.nodes.stop):
        if not pool.is_open or not member(e, position).is_open:
            send_home(e, &member(e, position).guests)


cdef inline bint update_nodes(Engine* e, Pool* pool) noexcept nogil:
    # True if any has opened or closed.
    cdef bint changed = False, is_open
    cdef Node* node
    cdef i32 position
    pool.open_nodes = 0
    for position in range(pool.spec.shapes.start, pool.spec.shapes.stop):
        member(e, position).open_alike = 0
    for position in range(pool.spec.nodes.start, pool.spec.nodes.stop):
        node = member(e, position)
        is_open = not (node.is_drained or node.spec.closed or node.gauges_over)
        changed |= is_open != node.is_open
        node.is_open = is_open
        pool.open_nodes += is_open
        node.shape.open_alike += is_open
        order_node(pool, node)
    return changed


cdef inline void read_calendar(Engine* e, Pool* pool) noexcept nogil:
    # Brings a pool's plan and its budget's day up to now. `update_pool_state` must follow.
    cdef i64 wall_us = e.now_us + e.wall_offset_us, next_us = NEVER
    cdef bint was_in_plan = pool.in_plan
    cdef Outlook outlook
    pool.in_plan, pool.is_leading, pool.will_open = True, False, False
    if pool.spec.plan.present:
        outlook = plan_outlook(e.policy, &pool.spec, wall_us)
        pool.in_plan, pool.will_open = outlook.inside_until_us > wall_us, outlook.next_start_us != NEVER
        if pool.in_plan:
            next_us = outlook.inside_until_us
        elif pool.will_open:
            pool.is_leading = outlook.next_start_us - pool.spec.plan.lead_us <= wall_us
            next_us = outlook.next_start_us - (0 if pool.is_leading else pool.spec.plan.lead_us)
    pool.plan_at_us = NEVER if next_us == NEVER else next_us - e.wall_offset_us
    if was_in_plan and not pool.in_plan and pool.spec.plan.stops and pool.override == DRAINED:
        stop_work(e, pool)
    if pool.spec.budget_pool == NONE:
        pool.budget.day_ends_us = ABSENT
    elif pool.budget.day_ends_us <= wall_us:
        pool.budget.spent_unit_us, pool.budget.read_us = 0, e.now_us
        pool.budget.day_ends_us = next_midnight(e.policy, pool.spec.zone, wall_us)
    elif pool.budget.day_ends_us - wall_us > 2 * DAY_US:  # the clock was far ahead, and has been put right
        pool.budget.day_ends_us = next_midnight(e.policy, pool.spec.zone, wall_us)


cdef inline void update_phase(Engine* e, Pool* pool, bint was_in_service) noexcept nogil:
    if pool.in_service:
        if pool.phase != UP and not (was_in_service and pool.spec.suspends):
            set_phase(e, pool, UP)
    else:
        pool.ready_at_us = NEVER
        if pool.phase == DOWN and is_wanted(e, pool):
            set_phase(e, pool, STARTING)


cdef inline bint update_pool_state(Engine* e, Pool* pool) noexcept nogil:
    # For a pool that is no replica. True if it has changed in a way that may let a waiter start.
    cdef bint was_in_service = pool.in_service, was_open = pool.is_open, was_spent = pool.budget.is_spent
    cdef bint was_serving = pool.serving, stopped_work = pool.stops_work, nodes_changed = update_nodes(e, pool)
    cdef bint follows_plan = pool.override == RESUMED
    cdef Pool* each = pool
    read_meter(e, pool)
    read_budget(e, pool)
    pool.budget.is_spent = has_spent(e, pool, pool.spec.budget_unit_us)
    pool.in_service = not pool.spec.dropped and (pool.override == OPENED or follows_plan and pool.in_plan)
    pool.is_usable = pool.in_service and not pool.gauges_over and (pool.open_nodes > 0 or not has_nodes(&pool.spec))
    pool.is_open = pool.is_usable and not pool.budget.is_spent
    pool.is_watched = pool.spec.is_elastic or not pool.in_service
    pool.stops_work = pool.override == PAUSED or follows_plan and pool.spec.plan.stops and not pool.in_plan
    if was_open and not pool.is_open:
        emit(e, POOL_CLOSED, NONE, pool.spec.code)
    update_phase(e, pool, was_in_service)
    if pool.is_open and not was_open:
        emit(e, POOL_OPENED, NONE, pool.spec.code)
    if pool.is_open and pool.phase == DOWN and pool.account.use.queued:
        wake(e, pool)
    pool.serving = pool.is_open and pool.phase == UP
    if pool.stops_work and not stopped_work:
        stop_work(e, pool)
    if nodes_changed:
        offer_spread_waiters(e, pool)
    if pool.budget.is_spent and not was_spent:
        refuse_over_budget(e, pool)
    if nodes_changed or was_open and not pool.is_open:
        send_guests_home(e, pool)
    while each != NULL:
        update_pool_timer(e, each)
        each = next_replica(e, each)
    return nodes_changed or pool.serving and not was_serving
