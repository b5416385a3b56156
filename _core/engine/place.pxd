# Which pool a request goes to, and what it is there.

from base cimport NEVER, NONE, i32, i64, rarely
from codes cimport BY_DIVERT, BY_GROUP, BY_HOME, BY_OFFLOAD, BY_REQUEST, BY_RULE, Route
from containers.arena cimport arena_take
from engine.meter cimport has_spent
from engine.nodes cimport named_target, target_in
from engine.size cimport asked_units, need_in
from engine.state cimport Engine, Extra, Pool, Request, Turn, extra_of, node_at, pool_at, turn_at
from engine.tables cimport (
    ABOVE_COST, ABOVE_ROWS, ABOVE_UNITS, BUDGET_LIMIT, COST, DIVERT, FALLBACK, LEASE, MAX_GRANT, NEXT_SEND_TO, OFFLOAD,
    PINNED, RERUN, ROWS, RUN_TIMEOUT, SEND_TO, SPILL, TOP_UP, WHEN_SPENT, Ask, DivertSpec, GroupSpec, OffloadSpec,
    PoolSpec, copy_given, given_or, has, has_nodes, setting,
)

cdef enum:
    SENDING = 1 << SEND_TO | 1 << NEXT_SEND_TO
    DIRECTING = SENDING | 1 << DIVERT | 1 << OFFLOAD
    LASTING = 1 << FALLBACK | 1 << RERUN | 1 << LEASE  # settings that act later, and so need a side record


cdef inline const GroupSpec* home_of(const Engine* e, const Request* request) noexcept nogil:
    return &e.tables.groups[request.outcome.home]


cdef inline i32 group_in(const Engine* e, const Request* request, i32 pool) noexcept nogil:
    return request.outcome.home if home_of(e, request).pool == pool else e.tables.pools[pool].group


cdef inline bint is_guest(const Engine* e, const Request* request) noexcept nogil:
    return home_of(e, request).pool != request.outcome.pool


cdef inline bint is_pinned(const Engine* e, const Request* request, const Ask* ask) noexcept nogil:
    return setting(ask, home_of(e, request), PINNED) or setting(ask, &e.tables.groups[request.group], PINNED)


cdef inline i64 timeout(const Engine* e, const Request* request, const Ask* ask, int field) noexcept nogil:
    # A guest brings its home's, where nothing else sets one.
    cdef const GroupSpec* group = &e.tables.groups[request.group]
    return setting(ask, group if has(&group.settings, field) else home_of(e, request), field)


cdef inline bint spent_for(const Engine* e, const Pool* pool, const Ask* ask, const GroupSpec* group) noexcept nogil:
    return pool.budget.is_spent or has_spent(e, pool, setting(ask, group, BUDGET_LIMIT))


cdef inline bint is_open_to(const Engine* e, i64 code, const Request* request, const Ask* ask) noexcept nogil:
    cdef const Pool* pool
    cdef const GroupSpec* group
    cdef i32 node
    if code == NONE or not pool_at(e, <i32>code).usable:
        return False
    pool, group = pool_at(e, <i32>code), &e.tables.groups[group_in(e, request, <i32>code)]
    if has_nodes(pool.spec):
        node = named_target(e, ask, group, pool.spec)
        if node >= 0 and not node_at(e, node).is_open:
            return False
    return setting(ask, group, WHEN_SPENT) or not spent_for(e, pool, ask, group)


cdef inline bint send(const Engine* e, Request* request, const Ask* ask, i64 pool, Route route) noexcept nogil:
    if not is_open_to(e, pool, request, ask):
        return False
    request.outcome.pool, request.outcome.route = <i32>pool, route
    return True


cdef inline bint divert(const Engine* e, Request* request, const Ask* ask) noexcept nogil:
    cdef i64 first = setting(ask, home_of(e, request), DIVERT), units
    cdef const DivertSpec* entry
    if first == NONE:
        return False
    entry, units = &e.tables.diverts[first], asked_units(e.tables, ask, home_of(e, request))
    while entry.pool != NONE:
        if (
            units > given_or(ask, ABOVE_UNITS, entry.above_units)
            or given_or(ask, COST, 0) > given_or(ask, ABOVE_COST, entry.above_cost)
            or given_or(ask, ROWS, 0) > given_or(ask, ABOVE_ROWS, entry.above_rows)
        ) and send(e, request, ask, entry.pool, BY_DIVERT):
            return True
        entry += 1
    return False


cdef inline bint offload(Engine* e, Request* request, const Ask* ask) noexcept nogil:
    cdef i32 code = <i32>setting(ask, home_of(e, request), OFFLOAD), count, step, position, pool
    cdef const OffloadSpec* spec
    cdef Turn* turn
    if not e.tables.offload_count:
        return False
    if (code == NONE) | (given_or(ask, COST, 0) < e.tables.offloads[max(code, 0)].min_cost):  # one branch, not two
        return False
    spec, turn = &e.tables.offloads[code], turn_at(e, code)
    count = spec.pools.stop - spec.pools.start
    for step in range(count):
        position = (turn.cursor + step) % count
        pool = e.tables.members[spec.pools.start + position]
        if is_open_to(e, pool, request, ask):
            turn.counter += spec.percent
            if turn.counter < 100:
                return False
            turn.counter -= 100
            turn.cursor = (position + 1) % count
            request.outcome.pool, request.outcome.route = pool, BY_OFFLOAD
            return True
    return False


cdef inline bint send_on(const Engine* e, Request* request, const Ask* ask) noexcept nogil:
    cdef const GroupSpec* home = home_of(e, request)
    cdef bint hides_rule = has(ask, SEND_TO) and ask.value[SEND_TO] == NONE
    return (
        send(e, request, ask, given_or(ask, SEND_TO, NONE), BY_REQUEST)
        or not hides_rule and send(e, request, ask, given_or(ask, NEXT_SEND_TO, NONE), BY_RULE)
        or send(e, request, ask, home.settings.value[SEND_TO], BY_GROUP)
        or send(e, request, ask, home.settings.value[NEXT_SEND_TO], BY_GROUP)
    )


cdef inline bint direct(Engine* e, Request* request, const Ask* ask) noexcept nogil:
    cdef const GroupSpec* home = home_of(e, request)
    if rarely((ask.given | home.settings.given) & SENDING) and send_on(e, request, ask):
        return True
    return not setting(ask, home, PINNED) and (divert(e, request, ask) or offload(e, request, ask))


cdef inline bint place(Engine* e, Request* request, const GroupSpec* home, const Ask* ask) noexcept nogil:
    # False if its route is home.
    request.outcome.pool, request.outcome.route = home.pool, BY_HOME
    return (ask.given | home.settings.given) & DIRECTING and direct(e, request, ask)


cdef inline Extra* give_extra(Engine* e, Request* request) noexcept nogil:
    cdef Extra* extra
    if request.extra == NONE:
        request.extra, request.is_plain = arena_take(&e.extras), False
        extra = extra_of(e, request)
        extra.target = extra.cells = extra.rerun = extra.line = NONE
        extra.sorted_entry = extra.pool_entry = extra.line_entry = NONE
        extra.replica_need = NONE
        extra.lease_us = extra.lease_ends_us = NEVER
        extra.resized_unit_us = 0
        extra.ask.given = 0
    return extra_of(e, request)


cdef inline i64 need_on_replica(const Engine* e, const Request* request, const Ask* ask) noexcept nogil:
    # NONE if it may not spill.
    cdef const PoolSpec* pool = &e.tables.pools[request.outcome.pool]
    cdef const GroupSpec* group = &e.tables.groups[request.group]
    cdef i64 need
    if not pool.scale.max_replicas or not setting(ask, group, SPILL) or is_pinned(e, request, ask):
        return NONE
    pool = &e.tables.pools[pool.next_replica]
    group = &e.tables.groups[pool.group]
    need = need_in(e.tables, ask, group, pool)
    return need if need <= group.largest else NONE


cdef inline bint looks_ahead(const Ask* ask, const GroupSpec* group) noexcept nogil:
    # Whether something that it asks for is needed after it has started.
    return ask.given & (LASTING | 1 << MAX_GRANT) or group.settings.given & LASTING


cdef inline bint keep_ask(Engine* e, Request* request, const Ask* ask) noexcept nogil:
    # Fills in its side record. False if it is too large for its pool's nodes.
    cdef const PoolSpec* pool = &e.tables.pools[request.outcome.pool]
    cdef const GroupSpec* group = &e.tables.groups[request.group]
    cdef Extra* extra = give_extra(e, request)
    copy_given(&extra.ask, ask)
    extra.lease_us = timeout(e, request, ask, LEASE) if e.has_host else NEVER
    extra.rerun = NONE if request.is_rerun or is_pinned(e, request, ask) else <i32>setting(ask, group, RERUN)
    extra.replica_need = need_on_replica(e, request, ask)
    extra.target = target_in(e, ask, group, pool, request.need) if has_nodes(pool) else NONE
    return not has_nodes(pool) or extra.target != NONE


cdef inline bint seat(Engine* e, Request* request, const Ask* ask) noexcept nogil:
    # Settles a request's group, need and settings in the pool that it has come to. False if it is too large there.
    cdef const PoolSpec* pool = &e.tables.pools[request.outcome.pool]
    cdef const GroupSpec* group
    request.group = group_in(e, request, request.outcome.pool)
    group = &e.tables.groups[request.group]
    request.rank = request.outcome.priority & pool.priority_mask
    request.need = need_in(e.tables, ask, group, pool)
    request.tops_up = setting(ask, group, TOP_UP) and not has_nodes(pool)
    request.run_timeout_us = timeout(e, request, ask, RUN_TIMEOUT)
    request.is_plain = group.is_simple and request.need != 0 and request.extra == NONE and not request.tops_up
    if pool.special or request.extra != NONE or looks_ahead(ask, group) or has(&home_of(e, request).settings, LEASE):
        if not keep_ask(e, request, ask):
            return False
    return request.need <= group.largest


cdef inline void prepare_to_wait(Engine* e, Request* request, const Ask* ask) noexcept nogil:
    # A waiter that may go home or spill will be seated again.
    if request.extra == NONE and (is_guest(e, request) or e.tables.pools[request.outcome.pool].scale.max_replicas):
        keep_ask(e, request, ask)
