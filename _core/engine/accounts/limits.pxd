# Whether a request fits now, and how much room there is. The tests subtract and never add, because a limit may be the
# largest number there is.

from base cimport UNLIMITED, add_capped, i64, left_after, lowest_bit, rarely, times_capped, u32
from codes cimport KEY_SLOTS, NO_REASON, POOL_CAPACITY, RESERVED, Reason
from containers.timeline cimport Room
from engine.accounts.resources cimport named_above_load, named_above_use, named_added, named_total
from engine.records.access cimport entry_of, named_needs
from engine.records.paths cimport Path, has_places, is_any, is_flat, path_length
from engine.records.policy cimport SLOTS_BIT, UNITS_BIT, Limits
from engine.records.state cimport EVERY_NODE, POOL_ACCOUNT, TENANT, Account, Pool, Request, Use


cdef inline i64 total_need(const Request* request) noexcept nogil:
    # What a waiter would hold in all if it started now.
    if rarely(request.node == EVERY_NODE):
        return times_capped(request.need, request.account.pool.open_nodes)
    return request.need


cdef inline bint has_room(const Limits* limit, const Use* use, i64 need) noexcept nogil:
    # `&`, not `and`: the processor predicts this branch badly.
    return (use.running < limit.slots) & (need <= limit.capacity - use.units)


cdef inline Reason limit_passed(const Account* account, const Limits* limit) noexcept nogil:
    # For a request that lacks room: whether it is for a slot or for units, and of which kind of account.
    return <Reason>(KEY_SLOTS + 2 * account.kind + (account.use.running < limit.slots))


cdef inline Room kept_for(const Account* account) noexcept nogil:
    # What an account's parent keeps for it: what the account keeps itself, or more if its firm reserve is not used up.
    return Room(
        units=max(account.kept.units, account.spec.firm.units - (account.use.units - account.topped_up)),
        slots=max(account.kept.slots, account.spec.firm.slots - account.use.running),
    )


cdef inline Room unused_reserve(const Account* account) noexcept nogil:
    cdef Room kept = kept_for(account)
    return Room(kept.units - account.kept.units, kept.slots - account.kept.slots)


cdef inline Room free_shared(const Account* account) noexcept nogil:
    # What is neither in use nor kept for a child's reservation.
    return Room(
        units=left_after(account.limit.capacity - account.use.units, account.kept.units),
        slots=left_after(account.limit.slots - account.use.running, account.kept.slots),
    )


cdef inline Room shared_need(const Request* request, const Account* level) noexcept nogil:
    # What a waiter would add to the load of an account on its path: the part that no firm reserve beneath it covers.
    cdef const Account* account = request.account
    cdef Room need = Room(total_need(request), 1), unused
    while account != level and account.has_reserves:
        unused, account = unused_reserve(account), account.parent
        need = Room(left_after(need.units, unused.units), left_after(need.slots, unused.slots))
    return need


cdef inline u32 limited_by(const Account* account) noexcept nogil:
    # The resources that an account limits now.
    cdef u32 own = UNITS_BIT * (account.limit.capacity != UNLIMITED) | SLOTS_BIT * (account.limit.slots != UNLIMITED)
    return own | account.spec.named_limits


cdef inline u32 limited_from(const Account* account) noexcept nogil:
    return limited_by(account) | account.limited_above


cdef inline bint adds_to_load(const Request* request, const Account* level) noexcept nogil:
    # Whether a waiter would add to the load of an account on its path, in a resource that is limited there or above.
    cdef u32 limited = limited_from(level), resources = named_needs(request) & limited
    cdef Room need = shared_need(request, level)
    if limited & (UNITS_BIT * (need.units != 0) | SLOTS_BIT * (need.slots != 0)):
        return True
    while resources and not named_added(request, level, lowest_bit(resources)):
        resources &= resources - 1
    return resources != 0


cdef inline bint takes_shared(const Request* request) noexcept nogil:
    return adds_to_load(request, &request.account.pool.account)


cdef inline u32 lacking_at(const Account* account, const Request* request) noexcept nogil:
    # The resources for want of which a waiter does not fit an account on its path.
    cdef Room added = shared_need(request, account), free = free_shared(account)
    cdef bint lacks_slot = account.use.running >= account.limit.slots or added.slots > free.slots
    cdef bint lacks_units = total_need(request) > account.limit.capacity - account.use.units or added.units > free.units
    cdef u32 resources = named_needs(request)
    if not account.is_limited:
        return 0
    resources = named_above_use(account, request, resources) | named_above_load(account, request, resources)
    return resources | SLOTS_BIT * lacks_slot | UNITS_BIT * lacks_units


cdef inline Reason passes_all_nodes(const Pool* pool, const Request* request) noexcept nogil:
    # Work from before the pool had nodes is on none of them, so the sum of their limits has to bound the pool.
    cdef u32 resources = named_needs(request)
    cdef int at
    if not has_room(&pool.spec.of_nodes, &pool.account.use, total_need(request)):
        return limit_passed(&pool.account, &pool.spec.of_nodes)
    while resources:
        at, resources = lowest_bit(resources), resources & (resources - 1)
        if named_total(request, at) > pool.spec.totals[at] - pool.account.holdings[at].use:
            return POOL_CAPACITY
    return NO_REASON


cdef inline bint needs_what_is_kept(const Account* account, const Request* request) noexcept nogil:
    # Whether a waiter needs units or a slot that an account keeps for the reserves of others.
    cdef Room need = Room(total_need(request), 1), free = free_shared(account)
    if (need.units <= free.units) & (need.slots <= free.slots):
        return False
    need = shared_need(request, account)
    return (need.units > free.units) | (need.slots > free.slots)


cdef inline Reason rarer_limit_stops(const Account* account, const Request* request, Path path) noexcept nogil:
    cdef u32 resources = named_needs(request) if is_any(path) else 0
    if named_above_use(account, request, resources):
        return limit_passed(account, &account.limit)
    if account.kind == POOL_ACCOUNT and account.pool.running_without_node and passes_all_nodes(account.pool, request):
        return passes_all_nodes(account.pool, request)
    if account.kept.units | account.kept.slots and needs_what_is_kept(account, request):
        return RESERVED
    return RESERVED if named_above_load(account, request, resources) else NO_REASON


cdef inline Reason account_stops(const Account* account, const Request* request, Path path) noexcept nogil:
    # The limit of one account that stops a waiter, or NO_REASON.
    if not account.is_limited:
        return NO_REASON
    if rarely(not has_room(&account.limit, &account.use, total_need(request) if has_places(path) else request.need)):
        return limit_passed(account, &account.limit)
    if is_any(path) and account.pool.spec.resources or not is_flat(path) and rarely(account.pool.running_without_node):
        return rarer_limit_stops(account, request, path)
    if not is_flat(path) and rarely(account.kept.units | account.kept.slots != 0):
        return RESERVED if needs_what_is_kept(account, request) else NO_REASON
    return NO_REASON


cdef inline Account* everywhere_from(Account* account) noexcept nogil:
    # The first tenant with `everywhere` from this account up, or NULL.
    while account.kind == TENANT and not account.spec.everywhere:
        account = account.parent
    return account if account.kind == TENANT else NULL


cdef inline Account* tenant_everywhere(const Request* request) noexcept nogil:
    # A guest's innermost tenant at home that has `everywhere`, or NULL. `everywhere_from` its parent gives the next.
    return everywhere_from(entry_of(request)) if rarely(entry_of(request) != request.account) else NULL


cdef inline bint stops_guest(const Account* tenant, const Request* request) noexcept nogil:
    # For a tenant with `everywhere`, and a waiter of its own in another pool.
    return not has_room(&tenant.limit, &tenant.use, total_need(request)) or (
        named_above_use(tenant, request, request.extra.holds & tenant.spec.named_limits) != 0
    )


cdef inline Reason what_stops(const Request* request, Path path) noexcept nogil:
    # The innermost limit on a resource that stops a waiter, or NO_REASON. For buckets, see rates.pxd.
    cdef const Account* account = request.account
    cdef Reason reason
    cdef const Account* tenant = tenant_everywhere(request) if is_any(path) else NULL
    cdef int _
    while tenant != NULL:
        if stops_guest(tenant, request):
            return limit_passed(tenant, &tenant.limit)
        tenant = everywhere_from(tenant.parent)
    for _ in range(path_length(account, path)):
        reason, account = account_stops(account, request, path), account.parent
        if reason:
            return reason
    return NO_REASON


cdef inline i64 room_at_home(const Request* request) noexcept nogil:
    # How many more units a guest's tenants let it have.
    cdef const Account* tenant = tenant_everywhere(request)
    cdef i64 room = UNLIMITED
    while tenant != NULL:
        room = room if tenant.spec.limits.capacity == UNLIMITED else min(room, free_shared(tenant).units)
        tenant = everywhere_from(tenant.parent)
    return room


cdef inline i64 room_to_grow(const Account* account, i64 as_needs) noexcept nogil:
    # How many more units running work could have. Up to `as_needs` of them may come out of its reservations.
    cdef i64 room = UNLIMITED, reserved = 0
    while account != NULL:
        room = min(room, account.limit.capacity - account.use.units, add_capped(free_shared(account).units, reserved))
        reserved, account = min(add_capped(reserved, unused_reserve(account).units), as_needs), account.parent
    return room


cdef inline i64 room_to_top_up(const Account* account, i64 wanted) noexcept nogil:
    # How many of the `wanted` units a request may take as a top-up, which leaves every reservation whole.
    cdef bint is_bounded = wanted != UNLIMITED
    while account != NULL:
        is_bounded |= account.limit.capacity != UNLIMITED
        wanted = min(wanted, left_after(free_shared(account).units, unused_reserve(account).units))
        account = account.parent
    return wanted if is_bounded else 0


cdef inline int full_queue(const Request* request, Path path) noexcept nogil:
    # 0 if every queue on a request's path has room for it. Otherwise this names the innermost limit that is reached:
    # twice the number of steps up the path, plus 1 for `max_queued` or 2 for `max_queued_units`.
    cdef const Account* account = request.account
    cdef int level
    for level in range(path_length(account, path)):
        if rarely(account.use.queued >= account.limit.max_queued):
            return 2 * level + 1
        if rarely(request.need > account.limit.max_queued_units - <i64>account.use.queued_units):
            if min(account.limit.max_queued_units, account.limit.max_queued) != UNLIMITED or account.parent == NULL:
                return 2 * level + 2
        account = account.parent
    return 0


cdef inline Account* full_account(const Request* request) noexcept nogil:
    # The account that `outcome.full_queue` names.
    cdef Account* account = request.account
    cdef int _
    for _ in range((request.outcome.full_queue - 1) // 2):
        account = account.parent
    return account
