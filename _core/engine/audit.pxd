# Checks all that the engine keeps up to date step by step against a count from scratch. Only tests call it.
#
# A check that fails notes its name and goes on, so every walk is bounded by the size of its arena.

from base cimport NEVER, NONE, UNLIMITED, add_capped, i32, i64, u64
from codes cimport BACKFILL, QUEUED, RUNNING, STOPPING
from containers.agenda cimport RUNS, Agenda, Link, agenda_time, comes_before, links_of
from containers.arena cimport Arena
from containers.heap cimport Due, Heap, Slot, sooner
from containers.tree cimport Branch, Rank, branch_at, item_at, outranks, tree_first, tree_next
from engine.lanes cimport OF_GROUP, OF_KEY, OF_POOL, Level, first_in, first_stopped, owner_stops, precedes, rank_of
from engine.order cimport first_head, pick
from engine.scale cimport first_spiller, replica_for
from engine.state cimport (
    UP, Engine, Group, Lane, Pool, Request, Tenant, Use, cell_at, cells_of, extra_of, group_at, lane_at, node_at,
    node_count, pool_at, request_at, target_of, tenant_at,
)
from engine.tables cimport Limits, has_nodes

cdef struct Count:  # of one pool, group, node or key
    Use use
    i64 needs
    i64 requests
    i64 strays
    i64 may_spill

cdef struct Audit:  # starts as zeros
    Engine* engine
    Count* pools
    Count* groups
    Count* nodes
    Count* tenants
    bint is_settled  # no timer is due
    # The records that were found in use.
    i64 requests
    i64 extras
    i64 cells
    i64 lanes
    i64 keys
    i64 branches
    i64 timers
    i64 unlisted       # waiters, less those found in their lanes
    i64 excess         # use above its limits, in all
    const char* fault  # the first


cdef inline bint expect(Audit* audit, bint holds, const char* fault) noexcept nogil:
    if not holds and audit.fault == NULL:
        audit.fault = fault
    return holds


cdef inline void audit_arena(Audit* audit, const Arena* arena, i64 found, const char* fault) noexcept nogil:
    cdef i32 index = arena.free, free = 0
    while 0 <= index < arena.size and free < arena.size:
        index, free = (<i32*>(arena.data + <i64>index * arena.width))[0], free + 1
    expect(audit, index == NONE and found == arena.used == arena.size - free and arena.size <= arena.capacity, fault)


cdef inline i64 audit_branch(Audit* audit, i32 index, i32 parent) noexcept nogil:
    cdef const Branch* branch
    if index == NONE:
        return 0
    branch = branch_at(&audit.engine.forest, index)
    audit.branches += 1
    if not expect(audit, branch.parent == parent, "a tree's links"):
        return 0
    expect(audit, parent == NONE or branch.heat <= branch_at(&audit.engine.forest, parent).heat, "a tree's balance")
    return 1 + audit_branch(audit, branch.child[0], index) + audit_branch(audit, branch.child[1], index)


cdef inline i64 audit_tree(Audit* audit, i32 root) noexcept nogil:
    # Returns its size.
    cdef const Engine* e = audit.engine
    cdef i64 size = audit_branch(audit, root, NONE)
    cdef i32 branch = NONE if audit.fault else tree_first(&e.forest, root), after
    while branch != NONE:
        after = tree_next(&e.forest, branch)
        if after != NONE:
            expect(audit, outranks(&branch_at(&e.forest, branch).rank, &branch_at(&e.forest, after).rank), "tree order")
        branch = after
    return size


cdef inline void audit_heap(Audit* audit, const Heap* heap) noexcept nogil:
    cdef const Due* entries = <Due*>heap.entries.data
    cdef const Slot* slots = <Slot*>heap.slots.data
    cdef i64 at
    expect(audit, heap.first_us == (entries[0].time_us if heap.size else NEVER), "the first timer")
    for at in range(heap.size):
        expect(audit, slots[entries[at].item].position == at, "a timer's position")
        expect(audit, at == 0 or sooner(slots, entries[(at - 1) >> 1], entries[at]), "the order of timers")


cdef inline void audit_agenda(Audit* audit, const Agenda* agenda) noexcept nogil:
    cdef const Link* links = links_of(agenda)
    cdef i64 count = agenda.others.size, first_us = agenda.others.first_us
    cdef i32 run, at, after
    audit_heap(audit, &agenda.others)
    for run in range(RUNS if agenda.links.size else 0):
        at = links[run].next
        while at != run and audit.fault == NULL:
            count, first_us, after = count + 1, min(first_us, links[at].time_us), links[at].next
            expect(audit, links[after].previous == at and count <= agenda.size, "the links of timers")
            expect(audit, after == run or comes_before(&links[at], &links[after]), "the order of timers")
            at = after
    expect(audit, count == agenda.size and first_us == agenda.first_us, "the first timer")


cdef inline i64 timer_of(const Heap* heap, i32 item) noexcept nogil:
    cdef i64 position = (<Slot*>heap.slots.data)[item].position if item < heap.slots.size else NONE
    return NEVER if position == NONE else (<Due*>heap.entries.data)[position].time_us


cdef inline void audit_timer(Audit* audit, i32 index, const Request* request) noexcept nogil:
    cdef const Engine* e = audit.engine
    cdef i64 time_us = agenda_time(&e.request_timers, index)
    cdef i64 due_us = NEVER if request.extra == NONE else extra_of(e, request).lease_ends_us
    audit.timers += time_us != NEVER
    if request.outcome.state == RUNNING:
        due_us = min(due_us, add_capped(request.outcome.started_us, request.run_timeout_us))
    if request.doom:
        expect(audit, time_us <= e.now_us, "the timer of a doomed request")
    elif request.outcome.state != QUEUED:
        expect(audit, time_us == due_us or due_us < time_us <= e.now_us, "the timer of running work")


cdef inline void count_in(Count* count, const Request* request, i64 granted) noexcept nogil:
    count.requests += 1
    if request.outcome.state == QUEUED:
        count.use.queued += 1
        count.use.queued_units += request.need
    else:
        count.use.running += 1
        count.use.units += granted
        count.needs += request.need


cdef inline void count_request(Audit* audit, const Request* request) noexcept nogil:
    cdef const Engine* e = audit.engine
    cdef Count* pool = &audit.pools[request.outcome.pool]
    cdef i32 cell = cells_of(e, request), nodes = node_count(e, request)
    count_in(pool, request, request.outcome.granted)
    count_in(&audit.groups[request.group], request, request.outcome.granted)
    if request.tenant != NONE:
        count_in(&audit.tenants[request.tenant], request, request.outcome.granted)
    if request.outcome.state == QUEUED:
        audit.unlisted += 1
        pool.may_spill += request.extra != NONE and extra_of(e, request).line != NONE
        if target_of(e, request) >= 0:
            count_in(&audit.nodes[target_of(e, request)], request, 0)
        return
    expect(audit, 0 <= request.need <= request.outcome.granted, "a grant below its need")
    pool.strays += cell == NONE and has_nodes(pool_at(e, request.outcome.pool).spec)
    while cell != NONE:
        count_in(&audit.nodes[cell_at(e, cell).node], request, request.outcome.granted // nodes)
        cell = cell_at(e, cell).next


cdef inline void audit_request(Audit* audit, i32 index) noexcept nogil:
    cdef const Request* request = request_at(audit.engine, index)
    if request.outcome.id == 0:
        return
    audit.requests += 1
    audit.extras += request.extra != NONE
    audit.cells += node_count(audit.engine, request)
    if request.outcome.state > STOPPING:
        return
    audit_timer(audit, index, request)
    if request.outcome.state != QUEUED or request.lane != NONE:
        count_request(audit, request)
    else:
        expect(audit, request.doom, "a waiter in no queue")


cdef inline void add_excess(Audit* audit, i64 used, i64 limit) noexcept nogil:
    if used > limit:
        audit.excess = add_capped(audit.excess, used - limit)


cdef inline void audit_use(Audit* audit, Use use, Use found, const Limits* limits, const char* fault) noexcept nogil:
    expect(audit, use.units == found.units and use.running == found.running, fault)
    expect(audit, use.queued == found.queued and use.queued_units == found.queued_units, fault)
    add_excess(audit, found.units, limits.capacity)
    add_excess(audit, found.running, limits.slots)
    if audit.is_settled:
        expect(audit, found.queued <= limits.max_queued, "a queue above its limit")
        expect(audit, found.queued_units <= <u64>limits.max_queued_units, "a queue above its limit")


cdef inline i64 audit_lists(Audit* audit, i32 code) noexcept nogil:
    # Returns how many waiters a lane's lists hold.
    cdef const Engine* e = audit.engine
    cdef const Lane* lane = lane_at(e, code)
    cdef const Request* request
    cdef i64 count = 0
    cdef i32 index
    cdef int priority = 0
    while priority < 64 and lane.queue.occupied >> priority:
        index = lane.queue.first[priority] if (lane.queue.occupied >> priority) & 1U else NONE
        while index != NONE and audit.fault == NULL:
            request, count = request_at(e, index), count + 1
            expect(audit, request.outcome.id and request.outcome.state == QUEUED, "a queue holds what does not wait")
            expect(audit, request.lane == code and request.rank == priority, "a waiter in the wrong queue")
            expect(audit, request_at(e, request.next).previous == index, "a queue's links")
            index = NONE if request.next == lane.queue.first[priority] else request.next
            expect(audit, index == NONE or request_at(e, index).outcome.id > request.outcome.id, "a queue's order")
        priority += 1
    return count


cdef inline void audit_post(Audit* audit, const Lane* lane, Level level, i32 stopped) noexcept nogil:
    # A lane shows its first waiter, at the rank that it has now, unless its owner's limits hold it back.
    cdef const Engine* e = audit.engine
    cdef i32 first = first_in(e, <i32>(lane - lane_at(e, 0)))
    cdef const Rank* shown
    cdef Rank rank
    if first != NONE and level != OF_POOL:
        if owner_stops(e, lane, level, first) or stopped != NONE and not precedes(e, first, stopped):
            first = NONE
    if expect(audit, item_at(&e.forest, lane.entry) == first, "a lane shows the wrong waiter") and first != NONE:
        shown, rank = &branch_at(&e.forest, lane.entry).rank, rank_of(e, first, level)
        expect(audit, not outranks(shown, &rank) and not outranks(&rank, shown), "a lane shows an old rank")


cdef inline void audit_lanes(Audit* audit, i32 code, Level level, bint holds_waiters) noexcept nogil:
    # All of one owner's lanes, or its line.
    cdef i32 stopped = NONE if level == OF_POOL or audit.fault else first_stopped(audit.engine, code, level)
    cdef const Lane* lane
    cdef i64 count
    while code != NONE and audit.fault == NULL:
        lane = lane_at(audit.engine, code)
        count = audit_lists(audit, code) + audit_tree(audit, lane.queue.sorted)
        audit.lanes += 1
        expect(audit, audit.lanes <= audit.engine.lanes.size, "lanes in a circle")
        expect(audit, lane.members > 0 and (count == lane.members or not holds_waiters), "a lane's members")
        if holds_waiters and request_at(audit.engine, first_in(audit.engine, code)).lane == code:
            audit.unlisted -= count
        audit_post(audit, lane, level, stopped)
        code = lane.next


cdef inline void audit_group(Audit* audit, const Group* group, const Count* count) noexcept nogil:
    cdef const Engine* e = audit.engine
    cdef const Tenant* tenant
    cdef i32 branch, index
    audit_use(audit, group.use, count.use, &group.spec.limits, "a group's use")
    expect(audit, group.needs == count.needs, "a group's needs")
    expect(audit, group.keys == audit_tree(audit, group.tenants), "a group's keys")
    audit_tree(audit, group.ledgers)
    branch = NONE if audit.fault else tree_first(&e.forest, group.tenants)
    while branch != NONE:
        index, branch = item_at(&e.forest, branch), tree_next(&e.forest, branch)
        tenant = tenant_at(e, index)
        audit.keys += 1
        audit_use(audit, tenant.use, audit.tenants[index].use, &group.spec.key_limits, "a key's use")
        expect(audit, 0 < tenant.requests == audit.tenants[index].requests, "a key's requests")
        audit_lanes(audit, tenant.lanes, OF_KEY, True)
        audit_lanes(audit, tenant.line, OF_KEY, True)
    audit_lanes(audit, group.lanes, OF_GROUP, group.spec.key_source == NONE)
    audit_lanes(audit, group.line, OF_GROUP, group.spec.key_source == NONE)


cdef inline void audit_reserves(Audit* audit, const Pool* pool) noexcept nogil:
    cdef i32 code = pool.spec.group
    cdef i64 units = 0, slots = 0
    while code != NONE:
        units += max(group_at(audit.engine, code).spec.reserve - audit.groups[code].needs, 0)
        slots += max(group_at(audit.engine, code).spec.reserve_slots - audit.groups[code].use.running, 0)
        code = group_at(audit.engine, code).spec.next
    expect(audit, pool.idle_reserve == units and pool.idle_reserve_slots == slots, "a pool's idle reservations")
    add_excess(audit, pool.use.units, pool.spec.limits.capacity - units)
    add_excess(audit, pool.use.running, pool.spec.limits.slots - slots)


cdef inline void audit_pool(Audit* audit, i32 code) noexcept nogil:
    cdef Engine* e = audit.engine
    cdef const Pool* pool = pool_at(e, code)
    cdef const Count* count = &audit.pools[code]
    cdef i64 due_us = min(pool.plan_at_us, pool.ready_at_us, pool.idle_at_us, pool.retry_at_us, pool.resume_at_us)
    audit_use(audit, pool.use, count.use, &pool.spec.limits, "a pool's use")
    audit_reserves(audit, pool)
    expect(audit, pool.strays == count.strays and pool.may_spill == count.may_spill, "a pool's strays or spillers")
    expect(audit, pool.serving == (pool.is_open and pool.phase == UP), "whether a pool serves")
    expect(audit, pool.phase == UP or not pool.use.running, "work in a pool that is not up")
    expect(audit, timer_of(&e.pool_timers, code) <= due_us, "a pool's timer")
    audit_lanes(audit, pool.lanes, OF_POOL, False)
    audit_tree(audit, pool.heads)
    audit_tree(audit, pool.entitled)
    audit_tree(audit, pool.spillers)
    audit_tree(audit, pool.waiters)
    audit_tree(audit, pool.ending)


cdef inline void audit_progress(Audit* audit, const Pool* pool) noexcept nogil:
    # Two kinds of overtaker may wait for the next change: one that time alone has let through under backfill, and one
    # in a pool without limits whose head would take its units past the largest count.
    cdef Engine* e = audit.engine
    cdef i32 spiller = first_spiller(e, pool), picked
    cdef bint is_unlimited = pool.spec.limits.capacity == UNLIMITED and pool.spec.limits.slots == UNLIMITED
    if pool.serving:
        picked = pick(e, pool).request
        if picked == first_head(e, pool) or not (pool.spec.order == BACKFILL or is_unlimited):
            expect(audit, picked == NONE, "a waiter that could start")
        expect(audit, spiller == NONE or replica_for(e, pool, spiller) == NONE, "a waiter that could spill")


cdef inline void audit_engine(Audit* audit) noexcept nogil:
    cdef const Engine* e = audit.engine
    cdef Limits limits = Limits(UNLIMITED, UNLIMITED, UNLIMITED, UNLIMITED)
    cdef i32 at
    audit.is_settled = min(e.pool_timers.first_us, e.request_timers.first_us) > e.now_us
    audit_agenda(audit, &e.request_timers)
    audit_heap(audit, &e.pool_timers)
    for at in range(e.requests.size):
        audit_request(audit, at)
    for at in range(e.nodes.size):
        limits.capacity, limits.slots = node_at(e, at).spec.capacity, node_at(e, at).spec.slots
        audit_use(audit, node_at(e, at).use, audit.nodes[at].use, &limits, "a node's use")
    for at in range(e.groups.size):
        audit_group(audit, group_at(e, at), &audit.groups[at])
    for at in range(e.pools.size):
        audit_pool(audit, at)
    expect(audit, audit.unlisted == 0, "a waiter that its lane has lost")
    expect(audit, audit.timers == e.request_timers.size, "the timer of an ended request")
    audit_arena(audit, &e.requests, audit.requests, "the arena of requests")
    audit_arena(audit, &e.extras, audit.extras, "the arena of side records")
    audit_arena(audit, &e.cells, audit.cells, "the arena of cells")
    audit_arena(audit, &e.lanes, audit.lanes, "the arena of lanes")
    audit_arena(audit, &e.tenants, audit.keys, "the arena of keys")
    audit_arena(audit, &e.forest.branches, audit.branches, "the arena of branches")
    audit_arena(audit, &e.events, e.events.size, "the arena of events")
    audit_arena(audit, &e.ledgers, e.ledgers.size, "the arena of ledgers")
    for at in range(e.pools.size if audit.is_settled and audit.fault == NULL else 0):
        audit_progress(audit, pool_at(e, at))
