# The engine works in steps, such as one start or one timer, and a step never fails: `make_room` has reserved the most
# memory that it can take. So when memory runs out, no request is ever half admitted.

from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.string cimport memset

from base cimport NEVER, NONE, highest_bit, i64, rarely, u64, usually
from containers.agenda cimport agenda_destroy, agenda_init, agenda_reserve
from containers.arena cimport arena_destroy, arena_init, arena_reserve
from containers.ring cimport Link, ring_init
from containers.stock cimport stock_destroy, stock_init, stock_reserve
from containers.timeline cimport Moment
from engine.records.policy cimport Policy
from engine.records.settings cimport MAX_AMOUNTS
from engine.records.state cimport (
    Account, Bucket, Engine, Event, Extra, Gauge, Group, Holding, Ledger, Listing, Node, NodeGrant, OffloadCursor, Pool,
    Queue, Request, Roster, Tenant, Tenants,
)

cdef enum:
    STEPS = 64           # memory is reserved for this many steps at a time
    ENTRIES_IN_STEP = 3  # a request may be refused by a pool, enter its fallback, and evict one that falls back
    EVENTS_IN_STEP = 12  # and two for each replica
    EVENTS_OF_POOL = 8   # when its state is brought up to date


cdef inline Tenant** chain_for(const Tenants* tenants, const Account* parent, i64 key) noexcept nogil:
    # Where a tenant is in the hash table.
    return &tenants.heads[((<u64>key + <size_t>parent) * 0x9E3779B97F4A7C15ULL) >> (64 - tenants.bits)]


cdef inline bint reserve_tenants(Tenants* tenants, i64 more) noexcept nogil:
    cdef i64 count = tenants.records.used + more
    cdef const Link* link = tenants.all.next
    cdef Tenant** heads
    cdef Tenant* tenant
    if more and 2 * count > (<i64>1) << tenants.bits:
        heads = <Tenant**>PyMem_RawCalloc((<size_t>4) << highest_bit(count), sizeof(Tenant*))
        if heads == NULL:
            return False
        PyMem_RawFree(tenants.heads)
        tenants.heads, tenants.bits = heads, highest_bit(count) + 2
        while link.owner != NULL:
            tenant, link = <Tenant*>link.owner, link.next
            heads = chain_for(tenants, tenant.account.parent, tenant.key)
            tenant.next_in_table, heads[0] = heads[0], tenant
    return stock_reserve(&tenants.records, more)


cdef inline i64 most_queues(const Policy* policy, i64 entries) noexcept nogil:
    # A waiter needs a queue in each account on its path, and as many spill queues.
    cdef i64 chains = 1 + (policy.uses.most_replicas > 0)
    cdef i64 shared = entries * (policy.uses.group_levels + 1)
    if policy.uses.has_rates or policy.uses.resources or policy.uses.group_levels > 1:
        shared = 2 * shared + entries  # with second lines, and a guest also passes its pool's own group
    elif not policy.uses.most_nodes:
        shared = min(shared, <i64>policy.group_count)
    return chains * (shared + entries * policy.uses.tenant_levels)


cdef inline bint reserve_events(Engine* e, const Policy* policy, i64 more) noexcept nogil:
    cdef i64 in_step = EVENTS_IN_STEP + 2 * policy.uses.most_replicas
    return arena_reserve(&e.events, STEPS * in_step + EVENTS_OF_POOL * <i64>policy.pool_count + more)


cdef inline bint reserve_for(Engine* e, const Policy* policy, i64 requests, i64 node_grants) noexcept nogil:
    # Reserves for STEPS steps, for one update of every pool, and for `requests` that a reload counts anew. Every
    # margin of the engine is here. False if there is no memory.
    cdef i64 entries = STEPS * ENTRIES_IN_STEP + requests
    cdef i64 depth = policy.uses.tenant_levels + policy.uses.group_levels + 1
    cdef i64 accounts = entries * policy.uses.tenant_levels  # that may need buckets and holdings
    if policy != e.policy:
        accounts += e.tenants.records.used + policy.group_count + policy.pool_count + policy.node_count
    if e.has_failed or not (
        reserve_events(e, policy, requests)
        and stock_reserve(&e.queue_records, most_queues(policy, entries))
        and stock_reserve(&e.extras, entries)
        and stock_reserve(&e.ledger_records, STEPS)
        and stock_reserve(&e.node_grants, STEPS * policy.uses.most_nodes + node_grants)
        and stock_reserve(&e.moments, entries * depth * policy.uses.has_backfill)
        and stock_reserve(&e.buckets, accounts * policy.uses.most_rates)
        and stock_reserve(&e.listings, entries * depth * policy.uses.has_eviction)
        and stock_reserve(&e.holdings, accounts * (policy.uses.resources != 0))
        and stock_reserve(&e.rosters, entries * depth * (e.rosters.capacity != 0))
        and reserve_tenants(&e.tenants, entries * policy.uses.tenant_levels)
    ):
        e.has_failed = not e.has_host
        return False
    e.steps_left = STEPS - 1  # one stays in hand for the rest of the step that is under way
    return True


cdef inline bint reserve_steps(Engine* e) noexcept nogil:
    return reserve_for(e, e.policy, 0, 0)


cdef inline bint make_room(Engine* e) noexcept nogil:
    # Comes before each step. False if there is no memory for it.
    e.steps_left -= 1
    return usually(e.steps_left > 0) or reserve_steps(e)


cdef inline bint reserve_requests(Engine* e, i64 more) noexcept nogil:
    # This moves the requests, so only drivers call it.
    if rarely(e.requests.used + more > e.request_room):
        if not (arena_reserve(&e.requests, more) and agenda_reserve(&e.request_timers, e.requests.capacity)):
            return False
        e.request_room = e.requests.capacity
    return True


cdef inline void engine_init(Engine* e) noexcept nogil:
    # The engine must not move afterwards.
    memset(e, 0, sizeof(Engine))
    e.submitting = e.unqueued = NONE
    e.account_timer_us, e.reloads = NEVER, 2
    ring_init(&e.tenants.all)
    ring_init(&e.ledgers)
    agenda_init(&e.request_timers)
    arena_init(&e.requests, sizeof(Request))
    arena_init(&e.events, sizeof(Event))
    arena_init(&e.pools, sizeof(Pool*))
    arena_init(&e.groups, sizeof(Group*))
    arena_init(&e.nodes, sizeof(Node*))
    arena_init(&e.gauges, sizeof(Gauge))
    arena_init(&e.offloads, sizeof(OffloadCursor))
    stock_init(&e.pool_records, sizeof(Pool))
    stock_init(&e.group_records, sizeof(Group))
    stock_init(&e.node_records, sizeof(Node))
    stock_init(&e.queue_records, sizeof(Queue))
    stock_init(&e.ledger_records, sizeof(Ledger))
    stock_init(&e.extras, sizeof(Extra))
    stock_init(&e.node_grants, sizeof(NodeGrant))
    stock_init(&e.moments, sizeof(Moment))
    stock_init(&e.buckets, sizeof(Bucket))
    stock_init(&e.listings, sizeof(Listing))
    stock_init(&e.holdings, MAX_AMOUNTS * sizeof(Holding))
    stock_init(&e.rosters, sizeof(Roster))
    stock_init(&e.tenants.records, sizeof(Tenant))


cdef inline void engine_destroy(Engine* e) noexcept nogil:
    PyMem_RawFree(e.tenants.heads)
    agenda_destroy(&e.request_timers)
    arena_destroy(&e.requests)
    arena_destroy(&e.events)
    arena_destroy(&e.pools)
    arena_destroy(&e.groups)
    arena_destroy(&e.nodes)
    arena_destroy(&e.gauges)
    arena_destroy(&e.offloads)
    stock_destroy(&e.pool_records)
    stock_destroy(&e.group_records)
    stock_destroy(&e.node_records)
    stock_destroy(&e.queue_records)
    stock_destroy(&e.ledger_records)
    stock_destroy(&e.extras)
    stock_destroy(&e.node_grants)
    stock_destroy(&e.moments)
    stock_destroy(&e.buckets)
    stock_destroy(&e.listings)
    stock_destroy(&e.holdings)
    stock_destroy(&e.rosters)
    stock_destroy(&e.tenants.records)
