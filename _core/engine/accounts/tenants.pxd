# The tenants of groups with `per`. A tenant is made when its first request comes.
#
# An idle tenant has to be remembered until its buckets are full, and while it is ahead in service. After that,
# forgetting it changes no decision. But most come back soon, and making one costs more than a request does. So idle
# tenants are kept while there are few. When there are many, each new one has a few others looked at, in rotation.

from base cimport NEVER, NONE, i32, i64, prefetch, rarely, usually
from containers.ring cimport ring_append, ring_remove
from containers.stock cimport stock_give, stock_take_zeros
from containers.timeline cimport Room
from engine.accounts.dominance cimport count_live
from engine.accounts.fairness cimport is_ahead_of_clock, reset_fairness
from engine.accounts.limits cimport limited_from
from engine.accounts.rates cimport are_full, free_buckets, install_buckets
from engine.accounts.resources cimport install_holdings
from engine.records.access cimport entry_of, home_of, is_guest
from engine.records.memory cimport chain_for
from engine.records.paths cimport Path, has_meters, is_any
from engine.records.policy cimport AccountSpec, TenantSpec, length
from engine.records.settings cimport TENANT_KEY, Settings, given_or
from engine.records.state cimport GROUP_ACCOUNT, IS_METERED, TENANT, Account, Engine, Group, Queue, Request, Tenant

cdef enum:
    FEW_TENANTS = 256
    MANY_TENANTS = 100000  # with more, a counter of service is no reason to remember one
    LOOKS_FOR_EACH = 3     # tenants that are looked at for each new one


cdef inline void configure(Engine* e, Account* account, const AccountSpec* spec) noexcept nogil:
    # Gives an account what its own spec says, under a new policy or for the first time.
    account.spec, account.limit = spec, spec.limits
    account.adapting = account if spec.target_us != NEVER else NULL
    account.is_metered = length(spec.rates) != 0 or spec.everywhere or spec.evicts or account.adapting != NULL
    if account.buckets != NULL or length(spec.rates):
        install_buckets(e, account, spec.rates)
    account.kept = Room(0, 0)
    install_holdings(e, account, spec.holdings)


cdef inline void attach(Engine* e, Account* account, const AccountSpec* spec, Account* parent) noexcept nogil:
    # The same for a group or tenant, which also gets its place in the tree.
    if account.parent != parent or account.pool != parent.pool:
        account.fair.waited_in_reload = 0
    if account.parent != parent or account.pool != parent.pool or account.fair.since_policy < parent.fair.since_policy:
        reset_fairness(account, e.policy.number if account.kind == GROUP_ACCOUNT else parent.fair.since_policy)
    configure(e, account, spec)
    account.adapting = parent.adapting if account.adapting == NULL else account.adapting
    account.is_metered |= parent.is_metered
    account.parent, account.pool = parent, parent.pool
    account.depth, account.limited_above = parent.depth + 1, limited_from(parent)
    account.has_reserves = parent.has_reserves or spec.has_firm
    account.offers_follow_use = parent.offers_follow_use or account.has_reserves or account.is_limited


cdef inline Tenant* new_tenant(Engine* e, Account* parent, const TenantSpec* spec, i64 key) noexcept nogil:
    cdef Tenant** chain = chain_for(&e.tenants, parent, key)
    cdef Tenant* tenant
    if parent.kind == TENANT:
        (<Tenant*>parent).children += 1
    if e.tenants.records.used > FEW_TENANTS:
        forget_some(e)
    tenant = <Tenant*>stock_take_zeros(&e.tenants.records)
    tenant.key, tenant.identity, tenant.level = key, spec.identity, parent.depth - parent.group.account.depth
    tenant.account.kind, tenant.account.is_limited, tenant.account.group = TENANT, True, parent.group
    attach(e, &tenant.account, &spec.account, parent)
    tenant.next_in_table, chain[0] = chain[0], tenant
    ring_append(&e.tenants.all, &tenant.link, tenant)
    return tenant


cdef inline void free_queue(Engine* e, Queue* queue) noexcept nogil:
    # For a queue that is empty and offers nothing. Its parent goes too, if that is left empty and does not linger.
    cdef Queue** link = &queue.account.queues
    cdef Queue* parent = queue.parent
    while link[0] != queue:
        link = &link[0].next
    link[0] = queue.next
    ring_remove(&queue.in_pool)
    if queue.reserve_parent != NULL:
        queue.reserve_parent.members -= 1
    stock_give(&e.queue_records, queue)
    if parent != NULL:
        parent.members -= 1
        if not parent.members and not parent.lingers:
            free_queue(e, parent)


cdef inline void forget_tenant(Engine* e, Tenant* tenant) noexcept nogil:
    cdef Tenant** link = chain_for(&e.tenants, tenant.account.parent, tenant.key)
    while tenant.account.queues != NULL:
        free_queue(e, tenant.account.queues)
    while link[0] != tenant:
        link = &link[0].next_in_table
    link[0] = tenant.next_in_table
    ring_remove(&tenant.link)
    free_buckets(e, tenant.account.buckets)
    if tenant.account.holdings != NULL:
        stock_give(&e.holdings, tenant.account.holdings)
    if tenant.account.parent.kind == TENANT:
        (<Tenant*>tenant.account.parent).children -= 1
    stock_give(&e.tenants.records, tenant)


cdef inline bint may_forget(const Engine* e, const Tenant* tenant) noexcept nogil:
    # A reload has taken all requests out for a moment, so that every tenant looks idle.
    return not (
        tenant.requests | tenant.children != 0
        or e.reloads % 2 == 1
        or not are_full(e, tenant.account.buckets)
        or is_ahead_of_clock(&tenant.account) and e.tenants.records.used <= MANY_TENANTS
    )


cdef inline void forget_some(Engine* e) noexcept nogil:
    cdef Tenant* tenant
    cdef int _
    for _ in range(LOOKS_FOR_EACH):
        tenant = <Tenant*>e.tenants.all.next.owner
        if may_forget(e, tenant):
            forget_tenant(e, tenant)
        else:
            ring_remove(&tenant.link)
            ring_append(&e.tenants.all, &tenant.link, tenant)


cdef inline Tenant* tenant_under(Engine* e, Account* parent, const TenantSpec* spec, i64 key) noexcept nogil:
    # Finds it, or makes it.
    cdef Tenant* tenant = chain_for(&e.tenants, parent, key)[0]
    if usually(tenant != NULL):  # with many tenants its record is seldom in the cache, so fetch it all at once
        prefetch(&tenant.account.queues)
        prefetch(&tenant.account.buckets)
        prefetch(&tenant.account.fair.last_run_us)
    while usually(tenant != NULL) and rarely(tenant.key != key or tenant.account.parent != parent):
        tenant = tenant.next_in_table
    return new_tenant(e, parent, spec, key) if rarely(tenant == NULL) else tenant


cdef inline Account* join_tenant(Engine* e, Group* group, const Settings* asked, Path path) noexcept nogil:
    # Returns the innermost.
    cdef const TenantSpec* specs = &e.policy.tenants[group.spec.tenants.start]
    cdef Account* account = &group.account
    cdef i32 level
    for level in range(length(group.spec.tenants) if is_any(path) else 1):
        account = &tenant_under(e, account, &specs[level], given_or(asked, TENANT_KEY + level, 0)).account
        (<Tenant*>account).requests += 1
    group.busy_tenants += (<Tenant*>account).requests == 1
    return account


cdef inline void join_account(Engine* e, Request* request, const Settings* asked, Path path) noexcept nogil:
    # For a request whose account is its group. In a group with `per`, it moves on to its tenant.
    cdef Group* group = request.account.group
    if is_any(path) and group.account.pool.spec.shared_out:
        count_live(&group.account, 1)
    if length(group.spec.tenants):
        request.account = join_tenant(e, group, asked, path)
    elif is_any(path) and request.flags & IS_METERED and is_guest(e, request):
        group = home_of(e, request)
        if group.spec.limits_follow:
            request.extra.home = join_tenant(e, group, asked, path) if length(group.spec.tenants) else &group.account


cdef inline void note_busy_tenants(const Request* request) noexcept nogil:
    # For a request that its account has taken.
    cdef Group* group = request.account.group
    if request.account.kind == TENANT:
        group.most_busy_tenants = max(group.most_busy_tenants, group.busy_tenants)


cdef inline void leave_tenants(Engine* e, Request* request, Path path) noexcept nogil:
    # For a request that is no longer counted. Its account becomes its group again.
    cdef Account* account = entry_of(request) if is_any(path) else request.account
    cdef Tenant* tenant
    request.account = &request.account.group.account
    if is_any(path) and request.flags & IS_METERED:
        request.extra.home = NULL
    if account.kind == TENANT:
        account.group.busy_tenants -= (<Tenant*>account).requests == 1
    while account.kind == TENANT:
        tenant, account = <Tenant*>account, account.parent
        tenant.requests -= 1
        if has_meters(path) and rarely(tenant.account.is_metered) and tenant.requests == 0 and e.reloads % 2 == 0:
            tenant.account.fair.last_run_us, tenant.account.fair.was_at_limit = NONE, False
        if rarely(e.tenants.records.used > FEW_TENANTS) and may_forget(e, tenant):
            forget_tenant(e, tenant)
