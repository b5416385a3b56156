# What a request is in the pool that it has come to: its group, need, timeouts and target.
#
# Its settings are at hand only while it arrives. What is needed of them later is copied to the request or, for rarer
# features, to its side record.

from base cimport NEVER, NONE, UNLIMITED, add_capped, i32, i64, lowest_bit, rarely, times_capped, u32, u64
from codes cimport FIT
from engine.accounts.rates cimport amount_of
from engine.accounts.resources cimport named_amount
from engine.records.access cimport extra_for, group_at, home_of, is_guest, named_needs, pool_at, primary_of, request_at
from engine.records.paths cimport Path, has_meters, has_places, is_any
from engine.records.policy cimport AccountSpec, GroupSpec, PoolSpec, RateSpec, Span, has_nodes, length, setting
from engine.records.settings cimport (
    FALLBACK, FIRST_AMOUNT, LEASE, MAX_GRANT, NODE, PINNED, PREEMPTIBLE, PREEMPT_AFTER, REQUEUE, RERUN, RUN_TIMEOUT,
    SPILL, TOP_UP, UNITS, WHEN_SPENT, Settings, copy_given, given_or, has, put,
)
from engine.records.state cimport (
    ANY_NODE, EVERY_NODE, FELL_BACK, GROUP_ACCOUNT, IS_METERED, REFUSED_WHEN_SPENT, TOPS_UP, Account, Engine, Extra,
    Group, Pool, Request,
)
from engine.routing.nodes cimport named_target, size_class, target_of
from engine.routing.place cimport group_in
from engine.routing.size cimport SIZING, need_in, rounded

cdef enum:
    OF_VICTIMS = 1 << PREEMPTIBLE | 1 << REQUEUE
    ACT_LATER = 1 << FALLBACK | 1 << RERUN | 1 << LEASE | 1 << PREEMPT_AFTER | OF_VICTIMS
    SHAPING = ACT_LATER | SIZING | 1 << TOP_UP | 1 << RUN_TIMEOUT | 1 << WHEN_SPENT  # all that `apply_settings` reads


cdef inline bint is_pinned(const Engine* e, const Request* request, const Settings* asked) noexcept nogil:
    return setting(asked, &home_of(e, request).spec, PINNED) or setting(asked, &request.account.group.spec, PINNED)


cdef inline i64 timeout(const Engine* e, const Request* request, const Settings* asked, int field) noexcept nogil:
    # A guest brings its home's, where nothing else sets one.
    cdef const GroupSpec* group = &request.account.group.spec
    return setting(asked, group if has(group.settings, field) else &home_of(e, request).spec, field)


cdef inline bint has_capacity_everywhere(const Engine* e, const GroupSpec* home) noexcept nogil:
    cdef i32 at
    for at in range(home.tenants.start, home.tenants.stop):
        if e.policy.tenants[at].account.everywhere and e.policy.tenants[at].account.limits.capacity != UNLIMITED:
            return True
    return False


cdef inline i64 need_on_replica(const Engine* e, const Request* request, const Settings* asked) noexcept nogil:
    # NONE if it may not spill.
    cdef const PoolSpec* pool = &request.account.pool.spec
    cdef const GroupSpec* group = &request.account.group.spec
    cdef i64 need
    if not pool.scale.max_replicas or not setting(asked, group, SPILL) or is_pinned(e, request, asked):
        return NONE
    pool = &pool_at(e, pool.next_replica).spec
    group = &group_at(e, pool.group).spec
    need = need_in(e.policy, asked, group, pool)
    if need > request.need and has_capacity_everywhere(e, &home_of(e, request).spec):
        return NONE  # only the need at home is tested against that capacity
    return need if need <= group.largest else NONE


cdef inline u32 resources_needed(const Engine* e, const Pool* pool, const Settings* asked) noexcept nogil:
    # The named ones that count in a pool.
    cdef u32 given = <u32>(asked.given >> FIRST_AMOUNT) & (pool.spec.resources | e.policy.uses.held_everywhere)
    cdef u32 found = 0
    while given:
        found |= <u32>(asked.value[FIRST_AMOUNT + lowest_bit(given)] != 0) << lowest_bit(given)
        given &= given - 1
    return found


cdef inline void keep_while_running(Engine* e, i32 index, const Settings* asked) noexcept nogil:
    # Fills in the part of a side record that a reload also renews for running work.
    cdef const Request* request = request_at(e, index)
    cdef Extra* extra = extra_for(e, index)
    copy_given(&extra.asked, asked)
    extra.holds = resources_needed(e, request.account.pool, asked)
    extra.is_preemptible = setting(asked, &request.account.group.spec, PREEMPTIBLE) != 0
    extra.requeues = setting(asked, &request.account.group.spec, REQUEUE) != 0 and not extra.was_stopped


cdef inline void keep_settings(Engine* e, i32 index, const Settings* asked) noexcept nogil:
    # Fills in the request's side record.
    cdef const Request* request = request_at(e, index)
    cdef const GroupSpec* group = &request.account.group.spec
    cdef Extra* extra = extra_for(e, index)
    keep_while_running(e, index, asked)
    extra.is_ripe, extra.ripens_us = False, NEVER
    if request.account.pool.spec.may_preempt:
        extra.ripens_us = add_capped(request.outcome.submitted_us, setting(asked, group, PREEMPT_AFTER))
    extra.lease_us = timeout(e, request, asked, LEASE) if e.has_host else NEVER
    extra.rerun = <i32>setting(asked, group, RERUN)
    if request.outcome.is_rerun or is_pinned(e, request, asked):
        extra.rerun = NONE
    extra.replica_need = need_on_replica(e, request, asked)


cdef inline bint apply_settings(Engine* e, Request* request, const Pool* pool, const Settings* asked) noexcept nogil:
    # Returns whether some of them are needed again later.
    cdef const GroupSpec* group = &request.account.group.spec
    request.need = need_in(e.policy, asked, group, &pool.spec)
    request.run_timeout_us = timeout(e, request, asked, RUN_TIMEOUT)
    request.flags |= TOPS_UP * (setting(asked, group, TOP_UP) != 0 and pool.spec.takes_top_ups)
    request.flags |= REFUSED_WHEN_SPENT * setting(asked, group, WHEN_SPENT)
    return (
        asked.given & (ACT_LATER | 1 << MAX_GRANT)
        or group.settings.given & ACT_LATER
        or has(home_of(e, request).spec.settings, LEASE)
    )


cdef inline bint fits_rates(const Engine* e, Request* request, Span rates) noexcept nogil:
    # Notes which amounts the request draws on. False if it needs more than a bucket can ever hold.
    cdef const RateSpec* rate
    cdef i32 at
    for at in range(rates.start, rates.stop):
        rate = &e.policy.rates[at]
        if rate.field != NONE and amount_of(request, rate.field):
            request.draws |= 1 << (rate.field - FIRST_AMOUNT)
            if amount_of(request, rate.field) > rate.burst:
                return False
    return True


cdef inline i64 most_copies(const Request* request) noexcept nogil:
    # On how many nodes a waiter may come to run.
    return length(request.account.pool.spec.nodes) if request.node == EVERY_NODE else 1


cdef inline i64 for_each_copy(const Request* request, i64 total) noexcept nogil:
    return total // most_copies(request) if rarely(request.node == EVERY_NODE) else total


cdef inline bint could_hold(
    const Engine* e, const AccountSpec* spec, const Request* request, u32 resources
) noexcept nogil:
    # Whether an account could ever give a request these named resources.
    cdef int at
    while resources:
        at, resources = lowest_bit(resources), resources & (resources - 1)
        if named_amount(request, at) > for_each_copy(request, e.policy.holdings[spec.holdings.start + at].largest):
            return False
    return True


cdef inline bint fits_home(const Engine* e, Request* request) noexcept nogil:
    # False if a limit of its home that follows it could never let it start.
    cdef const Account* group = &home_of(e, request).account
    cdef const AccountSpec* tenant
    cdef i32 at
    for at in range(group.group.spec.tenants.start, group.group.spec.tenants.stop):
        tenant = &e.policy.tenants[at].account
        if not fits_rates(e, request, tenant.rates) or tenant.everywhere and (
            tenant.limits.slots == 0
            or times_capped(request.need, most_copies(request)) > tenant.limits.capacity
            or not could_hold(e, tenant, request, request.extra.holds & tenant.named_limits)
        ):
            return False
    while group.kind == GROUP_ACCOUNT and fits_rates(e, request, group.spec.rates):
        group = group.parent
    return group.kind != GROUP_ACCOUNT


cdef inline bint fits_way(const Engine* e, Request* request) noexcept nogil:
    # For a metered request. False if a rate on its way, or a limit with `everywhere`, could never let it start.
    if e.policy.uses.units_field != NONE:
        put(&request.extra.asked, e.policy.uses.units_field, request.need)
    if home_of(e, request).spec.limits_follow and not fits_home(e, request):
        return False
    return fits_rates(e, request, request.account.pool.spec.account.rates)


cdef inline bint is_metered_in(const Engine* e, const Request* request) noexcept nogil:
    # For a request whose account is its group. Work on a replica settles with the buckets of the replica's pool.
    return (
        request.account.group.is_metered
        or home_of(e, request).spec.limits_follow != 0
        or primary_of(e, request.account.pool).account.buckets != NULL
    )


cdef inline bint resolve_in_pool(Engine* e, i32 index, Pool* pool, const Settings* asked, Path path) noexcept nogil:
    # False if the request is too large ever to start there.
    cdef Request* request = request_at(e, index)
    cdef Group* group = group_in(e, request, pool)
    cdef u64 given = asked.given | group.spec.settings.given | home_of(e, request).spec.settings.given
    cdef bint keeps_settings = request.extra != NULL or has_places(path) and pool.spec.order >= FIT
    cdef bint is_on_nodes = has_places(path) and has_nodes(&pool.spec)
    cdef i64 largest = group.spec.largest
    request.account, request.node, request.draws = &group.account, NONE, 0
    request.rank, request.flags = request.outcome.priority & pool.spec.priority_mask, request.flags & FELL_BACK
    if given & SHAPING:
        keeps_settings |= apply_settings(e, request, pool, asked)
    else:
        request.need, request.run_timeout_us = rounded(&pool.spec, given_or(asked, UNITS, 1), 0, UNLIMITED), NEVER
    if is_on_nodes:
        request.node = named_target(e, asked, &group.spec, &pool.spec)
        keeps_settings |= request.node == EVERY_NODE or request.node < 0 and has(asked, NODE)
    if is_any(path) and pool.spec.resources:
        keeps_settings |= resources_needed(e, pool, asked) != 0
    if has_meters(path) and rarely(e.policy.uses.has_meters) and is_metered_in(e, request):
        request.flags |= IS_METERED
        if is_any(path) or keeps_settings:
            keep_settings(e, index, asked)
        else:  # the rest of a new side record is right as it is
            copy_given(&extra_for(e, index).asked, asked)
        if e.policy.uses.bounds_needs and not fits_way(e, request):
            return False
    elif rarely(keeps_settings):
        keep_settings(e, index, asked)
    if is_any(path) and named_needs(request):
        if not could_hold(e, group.spec.account, request, named_needs(request)):
            return False
    if is_on_nodes:
        request.node = target_of(e, request)
        if request.node == NONE:
            return False
        largest = min(largest, for_each_copy(request, largest))
    return request.need <= largest


cdef inline void prepare_to_wait(Engine* e, i32 index, const Settings* asked, Path path) noexcept nogil:
    cdef Request* request = request_at(e, index)
    if has_places(path) and rarely(request.node == ANY_NODE):
        request.node -= size_class(e, request)
    # A waiter that may be sent home, or spill to a replica, will be resolved again and needs its settings for that.
    if rarely(is_guest(e, request) or request.account.pool.spec.scale.max_replicas) and request.extra == NULL:
        keep_settings(e, index, asked)
