# Unit-hours, spend and budgets. Nothing ticks: a meter is brought up to now just before what it measures changes.

from base cimport NEVER, NONE, UNLIMITED, add_capped, i32, i64, rarely, times_capped
from containers.arena cimport arena_take
from containers.tree cimport plain_rank, tree_find, tree_insert
from engine.state cimport (
    UP, Engine, Ledger, Meter, Pool, Request, extra_of, group_at, ledger_at, node_count, pool_at, pool_of,
)
from engine.tables cimport PoolSpec, PriceSpec


cdef inline void read_meter(const Engine* e, Pool* pool) noexcept nogil:
    cdef Meter* meter = &pool.meter
    cdef i64 elapsed_us = e.now_us - meter.read_us
    meter.read_us = e.now_us
    if not pool.is_open:
        meter.closed_us += elapsed_us
    if pool.phase == UP:
        meter.up_us += elapsed_us
        meter.spend += pool.spec.price.per_us * elapsed_us
        meter.offered_unit_us += pool.spec.offered_units * elapsed_us
        meter.offered_slot_us += pool.spec.offered_slots * elapsed_us


cdef inline double minimum_owed(const Engine* e, const Pool* pool) noexcept nogil:
    # What the pool's hourly minimum would add if it went down now.
    if pool.phase != UP:
        return 0
    return pool.spec.price.per_us * max(pool.spec.price.minimum_us - (e.now_us - pool.meter.up_since_us), 0)


cdef inline void add_time(
    const Engine* e, const Request* request, const PriceSpec* price, Ledger* ledger, double resized_unit_us
) noexcept nogil:
    cdef i64 elapsed_us = e.now_us - request.outcome.started_us
    cdef double granted = request.outcome.granted, unit_us = granted * elapsed_us + resized_unit_us
    ledger.unit_us += unit_us
    ledger.slot_us += elapsed_us
    if rarely(price.per_unit_us != 0):
        ledger.spend += price.per_unit_us * (unit_us + granted * max(price.minimum_us - elapsed_us, 0))


cdef inline void add_run(const Engine* e, const Request* request, Ledger* ledger) noexcept nogil:
    # Adds a request's run, as if it ended now.
    cdef const PoolSpec* pool = pool_of(e, request).spec
    if rarely(pool.slots_are_nodes):
        ledger.slot_us += <double>(e.now_us - request.outcome.started_us) * max(node_count(e, request) - 1, 0)
    add_time(e, request, &pool.price, ledger, 0 if request.extra == NONE else extra_of(e, request).resized_unit_us)


cdef inline i32 find_ledger(Engine* e, i32 group, i32 pool) noexcept nogil:
    cdef i32 index = tree_find(&e.forest, group_at(e, group).ledgers, pool)
    if index == NONE:
        index = arena_take(&e.ledgers)
        ledger_at(e, index)[0] = Ledger(group, pool, 0, 0, 0)
        tree_insert(&e.forest, &group_at(e, group).ledgers, plain_rank(index, 0, 0, pool))
    return index


cdef inline Ledger* ledger_of(Engine* e, const Request* request) noexcept nogil:
    cdef i32* last = &group_at(e, request.outcome.home).last_ledgers[request.group != request.outcome.home]
    if rarely(last[0] == NONE or ledger_at(e, last[0]).pool != request.outcome.pool):
        last[0] = find_ledger(e, request.outcome.home, request.outcome.pool)
    return ledger_at(e, last[0])


cdef inline i64 spending_rate(const Engine* e, const Pool* pool) noexcept nogil:
    # The units that are using up a pool's budget now.
    cdef i64 units = pool.use.units
    if pool.spec.budget_pool == NONE or pool.spec.counts_finished:
        return 0
    while pool.spec.next_replica != NONE:
        pool = pool_at(e, pool.spec.next_replica)
        units = add_capped(units, pool.use.units)
    return units


cdef inline i64 spent_today(const Engine* e, const Pool* pool) noexcept nogil:
    return add_capped(pool.budget.spent_unit_us, times_capped(spending_rate(e, pool), e.now_us - pool.budget.read_us))


cdef inline void read_budget(const Engine* e, Pool* pool) noexcept nogil:
    pool.budget.spent_unit_us = spent_today(e, pool)
    pool.budget.read_us = e.now_us


cdef inline bint has_spent(const Engine* e, const Pool* pool, i64 unit_us) noexcept nogil:
    return pool.spec.budget_pool != NONE and unit_us != UNLIMITED and spent_today(e, pool) >= unit_us


cdef inline i64 budget_runs_out(const Engine* e, const Pool* pool) noexcept nogil:
    # When, if the grants stay as they are.
    cdef i64 left, rate
    if pool.budget.is_spent or pool.spec.budget_unit_us == UNLIMITED:
        return NEVER
    left, rate = pool.spec.budget_unit_us - spent_today(e, pool), spending_rate(e, pool)
    if left <= 0:
        return e.now_us
    return e.now_us + (left - 1) // rate + 1 if rate else NEVER
