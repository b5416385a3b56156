# Gives the engine's records the specs of a new policy, while no request is counted in them. Records are found by code,
# and so keep what they remember: spend, gauge readings, overrides and the like.

from libc.string cimport memset

from base cimport ABSENT, NEVER, NONE, UNLIMITED, i32
from codes cimport BACKFILL, FAIR
from containers.arena cimport Arena, arena_append, arena_reserve
from containers.ring cimport Link, ring_append, ring_init, ring_remove
from containers.stock cimport Stock, stock_give, stock_reserve, stock_take_zeros
from containers.timeline cimport Room
from containers.tree cimport Tree
from engine.accounts.adapting cimport apply_limit, begin_round
from engine.accounts.charges cimport keep
from engine.accounts.fairness cimport reset_fairness
from engine.accounts.resources cimport charge_named, install_holdings
from engine.accounts.tenants cimport attach, configure, forget_tenant
from engine.lifecycle.calls cimport count_gauge
from engine.lifecycle.preempting cimport set_search_timer
from engine.queues.rosters cimport drop_rosters
from engine.records.access cimport gauge_at, group_at, node_at, offload_at, pool_at
from engine.records.policy cimport (
    BY_UNITS_HELD, GaugeSpec, GroupSpec, NodeSpec, OffloadSpec, Policy, PoolSpec, Span, TenantSpec, length,
)
from engine.records.state cimport (
    GROUP_ACCOUNT, NODE_ACCOUNT, POOL_ACCOUNT, Account, Engine, Gauge, Group, Node, OffloadCursor, Pool, Queue, Tenant,
)


cdef inline bint reserve_codes(Arena* by_code, Stock* records, i32 count) noexcept nogil:
    # For a policy that lists `count` codes, all of which may be new.
    return arena_reserve(by_code, count) and (records == NULL or stock_reserve(records, count))


cdef inline bint reserve_install(Engine* e, const Policy* policy) noexcept nogil:
    return (
        reserve_codes(&e.pools, &e.pool_records, policy.pool_count)
        and reserve_codes(&e.groups, &e.group_records, policy.group_count)
        and reserve_codes(&e.nodes, &e.node_records, policy.node_count)
        and reserve_codes(&e.gauges, NULL, policy.gauge_count)
        and reserve_codes(&e.offloads, NULL, policy.offload_count)
    )


cdef inline void* add_record(Arena* by_code, Stock* records) noexcept nogil:
    # New codes follow the known ones without a gap, and a policy lists them in order.
    cdef void* record = stock_take_zeros(records)
    (<void**>by_code.data)[arena_append(by_code)] = record
    return record


cdef inline void add_pool(Engine* e) noexcept nogil:
    cdef Pool* pool = <Pool*>add_record(&e.pools, &e.pool_records)
    pool.account.kind, pool.account.is_limited, pool.account.pool, pool.running = POOL_ACCOUNT, True, pool, NONE
    pool.account.depth, pool.account.wanted = 1, Room(UNLIMITED, UNLIMITED)
    ring_init(&pool.queues)
    ring_init(&pool.groups)
    ring_init(&pool.guests)
    ring_init(&pool.ripe_groups)
    ring_init(&pool.stopping_groups)
    pool.plan_at_us = pool.ready_at_us = pool.idle_at_us = pool.retry_at_us = pool.resume_at_us = NEVER
    pool.meter.read_us = pool.budget.read_us = e.now_us
    pool.budget.day_ends_us = ABSENT
    pool.is_watched = True  # a replica always is, and `update_pool_state` decides for any other pool


cdef inline void install_limit(Engine* e, Account* account, bint was_adapting) noexcept nogil:
    # For a pool or group that has its new spec.
    if was_adapting and account.adapting != account:
        account.wanted.slots = UNLIMITED
    begin_round(e, account)
    apply_limit(account)


cdef inline void drop_queues(Engine* e, Pool* pool) noexcept nogil:
    # They are all empty.
    cdef Queue* queue
    while pool.queues.next.owner != NULL:
        queue = <Queue*>pool.queues.next.owner
        queue.account.queues = NULL
        ring_remove(&queue.in_pool)
        stock_give(&e.queue_records, queue)


cdef inline void install_pool(Engine* e, const PoolSpec* spec) noexcept nogil:
    cdef Pool* pool
    cdef bint was_adapting
    if spec.code == e.pools.size:
        add_pool(e)
    pool = pool_at(e, spec.code)
    drop_queues(e, pool)
    drop_rosters(e, &pool.account)
    set_search_timer(e, pool, NEVER)
    pool.spec, pool.has_rosters, was_adapting = spec[0], False, pool.account.adapting != NULL
    pool.free_nodes = Tree(NULL, NULL, 0)
    configure(e, &pool.account, &pool.spec.account)
    if spec.dropped:
        pool.account.wanted = Room(UNLIMITED, UNLIMITED)
    install_limit(e, &pool.account, was_adapting)
    pool.account.is_metered |= spec.fair_by != BY_UNITS_HELD
    if pool.account.fair.since_policy != spec.fair_since_policy:
        reset_fairness(&pool.account, spec.fair_since_policy)
    pool.account.offers_follow_use = spec.order == FAIR or spec.lends
    pool.counts_elsewhere = spec.budget_pool != NONE or spec.order == BACKFILL
    pool.gauges_over = 0
    if not spec.scale.max_replicas:
        pool.failures, pool.retry_at_us = 0, NEVER


cdef inline void install_group(Engine* e, const GroupSpec* spec) noexcept nogil:
    cdef Account* parent
    cdef Group* group = group_at(e, spec.code)
    cdef bint was_adapting = group.account.adapting == &group.account
    cdef i32 at
    drop_rosters(e, &group.account)
    group.spec, group.account.kind, group.account.group = spec[0], GROUP_ACCOUNT, group
    group.account.is_limited = False
    ring_remove(&group.in_pool)
    if spec.pool == NONE:
        e.no_account, e.no_settings = spec.account[0], spec.settings[0]  # later policies will not list the group
        group.spec.account, group.spec.settings = &e.no_account, &e.no_settings
        configure(e, &group.account, group.spec.account)
        reset_fairness(&group.account, -1)  # older than any pool's, so it starts afresh if it comes back
        group.is_metered, group.account.wanted = False, Room(UNLIMITED, UNLIMITED)
    else:
        parent = &pool_at(e, spec.pool).account if spec.parent == NONE else &group_at(e, spec.parent).account
        attach(e, &group.account, spec.account, parent)
        install_limit(e, &group.account, was_adapting)
        group.is_metered = (group.account.is_metered | spec.limits_follow | spec.tenants_evict) != 0
        keep(parent, spec.account.firm)
        for at in range(length(spec.account.holdings)):
            charge_named(parent, at, 0, group.account.holdings[at].spec.firm)
        ring_append(&parent.pool.groups, &group.in_pool, group)


cdef inline void install_node(Engine* e, const NodeSpec* spec) noexcept nogil:
    cdef Node* node
    if spec.code == e.nodes.size:
        ring_init(&(<Node*>add_record(&e.nodes, &e.node_records)).guests)
    node = node_at(e, spec.code)
    node.account.depth = 1
    node.spec, node.gauges_over, node.is_open = spec[0], 0, node.is_open and not spec.dropped
    node.account.kind, node.account.spec, node.account.limit = NODE_ACCOUNT, &node.spec.account, spec.account.limits
    node.entry.heat, node.entry.owner = 0, node
    install_holdings(e, &node.account, spec.account.holdings)


cdef inline void install_gauge(Engine* e, const GaugeSpec* spec) noexcept nogil:
    cdef Gauge* gauge = gauge_at(e, spec.code)
    if spec.code == e.gauges.size:
        gauge_at(e, arena_append(&e.gauges)).reading = -1
    gauge.spec, gauge.reading = spec[0], -1 if spec.dropped else gauge.reading
    count_gauge(e, gauge, 1)


cdef inline void install_offload(Engine* e, const OffloadSpec* spec) noexcept nogil:
    cdef bint is_new = spec.code == e.offloads.size
    if is_new:
        arena_append(&e.offloads)
    if is_new or not length(spec.pools):
        memset(offload_at(e, spec.code), 0, sizeof(OffloadCursor))
    offload_at(e, spec.code).spec = spec[0]


cdef inline const TenantSpec* spec_of(const Engine* e, const Tenant* tenant) noexcept nogil:
    # NULL unless its group still tells tenants apart in the same way, down to its level.
    cdef Span specs = tenant.account.group.spec.tenants
    if tenant.level < length(specs) and e.policy.tenants[specs.start + tenant.level].identity == tenant.identity:
        return &e.policy.tenants[specs.start + tenant.level]
    return NULL


cdef inline void install_tenants(Engine* e, i32 level) noexcept nogil:
    # Those of one level and beneath it. Outer ones get their specs first, and inner ones are forgotten first.
    cdef Link* link = e.tenants.all.next
    cdef bint has_inner = False
    cdef Tenant* tenant
    while link.owner != NULL:
        tenant, link = <Tenant*>link.owner, link.next
        has_inner |= tenant.level > level
        if tenant.level == level and spec_of(e, tenant) != NULL:
            attach(e, &tenant.account, &spec_of(e, tenant).account, tenant.account.parent)
    if has_inner:
        install_tenants(e, level + 1)
    link = e.tenants.all.next
    while link.owner != NULL:
        tenant, link = <Tenant*>link.owner, link.next
        if tenant.level == level and spec_of(e, tenant) == NULL:
            forget_tenant(e, tenant)


cdef inline void install(Engine* e, const Policy* policy) noexcept nogil:
    cdef i32 at
    e.policy = policy
    for at in range(policy.pool_count):
        install_pool(e, &policy.pools[at])
    for at in range(policy.group_count):
        if policy.groups[at].code == e.groups.size:
            (<Account*>add_record(&e.groups, &e.group_records)).wanted = Room(UNLIMITED, UNLIMITED)
    for at in range(policy.groups_downward.start, policy.groups_downward.stop):
        install_group(e, &policy.groups[policy.members[at]])
    for at in range(policy.node_count):
        install_node(e, &policy.nodes[at])
    for at in range(policy.node_count):
        node_at(e, policy.nodes[at].code).shape = node_at(e, policy.nodes[at].shape)
    for at in range(policy.gauge_count):
        install_gauge(e, &policy.gauges[at])
    for at in range(policy.offload_count):
        install_offload(e, &policy.offloads[at])
    install_tenants(e, 0)
