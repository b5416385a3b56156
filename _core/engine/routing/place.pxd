# Which pool a new request goes to. `send_to`, `divert` and `offload` are tried in turn, and the first that names an
# open pool wins. Otherwise the request stays at home.

from base cimport NONE, i32, i64, rarely, usually
from codes cimport BY_DIVERT, BY_GROUP, BY_HOME, BY_OFFLOAD, BY_REQUEST, BY_RULE, Route
from engine.accounts.meters cimport has_spent
from engine.records.access cimport group_at, home_of, node_at, offload_at, pool_at
from engine.records.policy cimport DivertSpec, GroupSpec, has_nodes, length, setting
from engine.records.settings cimport (
    ABOVE_COST, ABOVE_ROWS, ABOVE_UNITS, BUDGET_LIMIT, COST, DIVERT, NEXT_SEND_TO, OFFLOAD, PINNED, ROWS, SEND_TO,
    WHEN_SPENT, Settings, given_or, has,
)
from engine.records.state cimport Engine, Group, OffloadCursor, Pool, Request
from engine.routing.nodes cimport named_target
from engine.routing.size cimport asked_units

cdef enum:
    SENDING = 1 << SEND_TO | 1 << NEXT_SEND_TO
    DIRECTING = SENDING | 1 << DIVERT | 1 << OFFLOAD


cdef inline Group* group_in(const Engine* e, const Request* request, const Pool* pool) noexcept nogil:
    # The group that a request counts in: its home or, as a guest, the pool's own group.
    cdef Group* home = home_of(e, request)
    return home if usually(home.spec.pool == pool.spec.code) else group_at(e, pool.spec.group)


cdef inline bint is_spent_for(
    const Engine* e, const Pool* pool, const Settings* asked, const GroupSpec* group
) noexcept nogil:
    return pool.budget.is_spent or has_spent(e, pool, setting(asked, group, BUDGET_LIMIT))


cdef inline bint is_open_to(const Engine* e, i64 code, const Request* request, const Settings* asked) noexcept nogil:
    # Whether a request may be sent to a pool, which may be NONE.
    cdef const Pool* pool
    cdef const GroupSpec* group
    cdef i32 node
    if code == NONE or not pool_at(e, <i32>code).is_usable:
        return False
    pool = pool_at(e, <i32>code)
    group = &group_in(e, request, pool).spec
    if has_nodes(&pool.spec):
        node = named_target(e, asked, group, &pool.spec)
        if node >= 0 and not node_at(e, node).is_open:
            return False
    return setting(asked, group, WHEN_SPENT) or not is_spent_for(e, pool, asked, group)


cdef inline bint send(const Engine* e, Request* request, const Settings* asked, i64 pool, Route route) noexcept nogil:
    if not is_open_to(e, pool, request, asked):
        return False
    request.outcome.pool, request.outcome.route = <i32>pool, route
    return True


cdef inline bint send_on(
    const Engine* e, Request* request, const GroupSpec* home, const Settings* asked
) noexcept nogil:
    cdef bint hides_rule = has(asked, SEND_TO) and asked.value[SEND_TO] == NONE
    return (
        send(e, request, asked, given_or(asked, SEND_TO, NONE), BY_REQUEST)
        or not hides_rule and send(e, request, asked, given_or(asked, NEXT_SEND_TO, NONE), BY_RULE)
        or send(e, request, asked, home.settings.value[SEND_TO], BY_GROUP)
        or send(e, request, asked, home.settings.value[NEXT_SEND_TO], BY_GROUP)
    )


cdef inline bint divert(const Engine* e, Request* request, const GroupSpec* home, const Settings* asked) noexcept nogil:
    cdef i64 first = setting(asked, home, DIVERT), units
    cdef const DivertSpec* entry
    if first == NONE:
        return False
    entry, units = &e.policy.diverts[first], asked_units(e.policy, asked, home)
    while entry.pool != NONE:
        if (
            units > given_or(asked, ABOVE_UNITS, entry.above_units)
            or given_or(asked, COST, 0) > given_or(asked, ABOVE_COST, entry.above_cost)
            or given_or(asked, ROWS, 0) > given_or(asked, ABOVE_ROWS, entry.above_rows)
        ) and send(e, request, asked, entry.pool, BY_DIVERT):
            return True
        entry += 1
    return False


cdef inline void offload(Engine* e, Request* request, const GroupSpec* home, const Settings* asked) noexcept nogil:
    cdef i32 code = <i32>setting(asked, home, OFFLOAD), step, position, pool
    cdef OffloadCursor* cursor = offload_at(e, max(code, 0))
    if not e.offloads.size or (code == NONE) | (given_or(asked, COST, 0) < cursor.spec.min_cost):  # `|` saves a branch
        return
    for step in range(length(cursor.spec.pools)):
        position = (cursor.next + step) % length(cursor.spec.pools)
        pool = e.policy.members[cursor.spec.pools.start + position]
        if is_open_to(e, pool, request, asked):
            cursor.counter += cursor.spec.percent
            if cursor.counter >= 100:
                cursor.counter -= 100
                cursor.next = (position + 1) % length(cursor.spec.pools)
                request.outcome.pool, request.outcome.route = pool, BY_OFFLOAD
            return


cdef inline void direct(Engine* e, Request* request, const GroupSpec* home, const Settings* asked) noexcept nogil:
    if rarely((asked.given | home.settings.given) & SENDING) and send_on(e, request, home, asked):
        return
    if not setting(asked, home, PINNED) and not divert(e, request, home, asked):
        offload(e, request, home, asked)


cdef inline void place(Engine* e, Request* request, const GroupSpec* home, const Settings* asked) noexcept nogil:
    # Sets the request's pool and route.
    request.outcome.pool, request.outcome.route = home.pool, BY_HOME
    if (asked.given | home.settings.given) & DIRECTING:
        direct(e, request, home, asked)
