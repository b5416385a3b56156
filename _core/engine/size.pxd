# How much a request gets.

from base cimport NONE, UNLIMITED, add_capped, i64, rarely, times_capped
from engine.limits cimport free_shared
from engine.state cimport Engine, Group, Pool, Request, extra_of, group_at, pool_of, tenant_at
from engine.tables cimport (
    COST, GRANT_FACTOR, MAX_GRANT, MIN_GRANT, SIZE_BY_COST, UNITS, Ask, GroupSpec, PoolSpec, Tables, given_or, has,
    setting,
)

cdef enum:
    MILLION = 1000000
    SIZING = 1 << MIN_GRANT | 1 << MAX_GRANT | 1 << SIZE_BY_COST | 1 << GRANT_FACTOR


cdef inline i64 asked_units(const Tables* tables, const Ask* ask, const GroupSpec* group) noexcept nogil:
    cdef i64 units = 1, entry
    if has(ask, UNITS):
        return ask.value[UNITS]
    entry = setting(ask, group, SIZE_BY_COST)
    while rarely(entry != NONE) and tables.sizes[entry].units != NONE:
        if tables.sizes[entry].from_cost > given_or(ask, COST, 0):
            break
        units = tables.sizes[entry].units
        entry += 1
    return units


cdef inline i64 max_grant_in(const Ask* ask, const GroupSpec* group, const PoolSpec* pool) noexcept nogil:
    return min(setting(ask, group, MAX_GRANT), pool.max_grant)


cdef inline i64 max_grant_of(const Engine* e, const Request* request) noexcept nogil:
    cdef const GroupSpec* group = group_at(e, request.group).spec
    if request.extra == NONE:
        return min(group.settings.value[MAX_GRANT], pool_of(e, request).spec.max_grant)
    return max_grant_in(&extra_of(e, request).ask, group, pool_of(e, request).spec)


cdef inline i64 rounded(const PoolSpec* pool, i64 units, i64 least, i64 most) noexcept nogil:
    # For `units` from `least` to `most`.
    cdef i64 step = pool.increment, down = units if step == 1 else units - units % step
    if most < step:
        return most
    if down == 0:
        return step
    if down == units or (pool.rounds_down and down >= least) or step > most - down:
        return down
    return down + step


cdef inline i64 sized(
    const Tables* tables, const Ask* ask, const GroupSpec* group, const PoolSpec* pool
) noexcept nogil:
    cdef i64 most = max_grant_in(ask, group, pool), least = min(setting(ask, group, MIN_GRANT), most)
    cdef i64 units = asked_units(tables, ask, group), factor = setting(ask, group, GRANT_FACTOR)
    if rarely(factor != MILLION):
        units = add_capped(times_capped(units // MILLION, factor), units % MILLION * factor // MILLION)
    return rounded(pool, min(max(units, least), most), least, most)


cdef inline i64 need_in(
    const Tables* tables, const Ask* ask, const GroupSpec* group, const PoolSpec* pool
) noexcept nogil:
    if rarely((ask.given | group.settings.given) & SIZING):
        return sized(tables, ask, group, pool)
    return rounded(pool, given_or(ask, UNITS, 1), 0, UNLIMITED)


cdef inline i64 top_up(const Engine* e, const Request* request) noexcept nogil:
    # What may be added to a request whose need has just been counted.
    cdef const Pool* pool = pool_of(e, request)
    cdef const Group* group = group_at(e, request.group)
    cdef i64 capacity = group.spec.limits.capacity
    cdef i64 key_capacity = UNLIMITED if request.tenant == NONE else group.spec.key_limits.capacity
    cdef i64 shared_use = group.use.units - min(group.needs, group.spec.reserve)
    cdef i64 most = max_grant_of(e, request), more = min(most - request.need, free_shared(pool))
    if min(most, pool.spec.limits.capacity, capacity, key_capacity) == UNLIMITED:
        return 0
    more = min(more, capacity - add_capped(group.spec.reserve, shared_use))
    if request.tenant != NONE:
        more = min(more, key_capacity - tenant_at(e, request.tenant).use.units)
    return more - more % pool.spec.increment if more > 0 else 0
