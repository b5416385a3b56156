# How many units a request needs. docs/decisions.md has the steps.

from base cimport NONE, UNLIMITED, add_capped, i64, rarely, times_capped, usually
from engine.records.policy cimport GroupSpec, Policy, PoolSpec, setting
from engine.records.settings cimport (
    COST, GRANT_FACTOR, MAX_GRANT, MIN_GRANT, SIZE_BY_COST, UNITS, Settings, given_or, has,
)
from engine.records.state cimport Request

cdef enum:
    MILLION = 1000000
    SIZING = 1 << MIN_GRANT | 1 << MAX_GRANT | 1 << SIZE_BY_COST | 1 << GRANT_FACTOR


cdef inline i64 asked_units(const Policy* policy, const Settings* asked, const GroupSpec* group) noexcept nogil:
    cdef i64 units = 1, entry
    if has(asked, UNITS):
        return asked.value[UNITS]
    entry = setting(asked, group, SIZE_BY_COST)
    while rarely(entry != NONE) and policy.sizes[entry].units != NONE:
        if policy.sizes[entry].from_cost > given_or(asked, COST, 0):
            break
        units = policy.sizes[entry].units
        entry += 1
    return units


cdef inline i64 max_grant_in(const Settings* asked, const GroupSpec* group, const PoolSpec* pool) noexcept nogil:
    return min(setting(asked, group, MAX_GRANT), pool.max_grant)


cdef inline i64 max_grant_of(const Request* request) noexcept nogil:
    # A request that has a `max_grant` of its own, or from a rule, has a side record.
    cdef const GroupSpec* group = &request.account.group.spec
    if request.extra == NULL:
        return min(group.settings.value[MAX_GRANT], request.account.pool.spec.max_grant)
    return max_grant_in(&request.extra.asked, group, &request.account.pool.spec)


cdef inline i64 rounded(const PoolSpec* pool, i64 units, i64 least, i64 most) noexcept nogil:
    # Rounds `units` to the pool's increment. It is from `least` to `most`, and stays so if it can.
    cdef i64 step = pool.increment, down = units if usually(step == 1) else units - units % step
    if most < step:
        return most
    if down == 0:
        return step
    if down == units or (pool.rounds_down and down >= least) or step > most - down:
        return down
    return down + step


cdef inline i64 sized(
    const Policy* policy, const Settings* asked, const GroupSpec* group, const PoolSpec* pool
) noexcept nogil:
    cdef i64 most = max_grant_in(asked, group, pool), least = min(setting(asked, group, MIN_GRANT), most)
    cdef i64 units = asked_units(policy, asked, group), factor = setting(asked, group, GRANT_FACTOR)
    if rarely(factor != MILLION):
        units = add_capped(times_capped(units // MILLION, factor), units % MILLION * factor // MILLION)
    return rounded(pool, min(max(units, least), most), least, most)


cdef inline i64 need_in(
    const Policy* policy, const Settings* asked, const GroupSpec* group, const PoolSpec* pool
) noexcept nogil:
    if rarely((asked.given | group.settings.given) & SIZING):
        return sized(policy, asked, group, pool)
    return rounded(pool, given_or(asked, UNITS, 1), 0, UNLIMITED)
