# Named resources, such as GPUs. They follow the same rules as units (limits.pxd and charges.pxd), but in a side record
# of each account, so that a policy without them pays nothing. `at` is the position of an amount, and its bit in a set.

from base cimport i32, i64, left_after, lowest_bit, rarely, times_capped, u32
from containers.stock cimport stock_take_zeros
from engine.records.policy cimport Span, length
from engine.records.settings cimport FIRST_AMOUNT
from engine.records.state cimport EVERY_NODE, Account, Engine, Holding, Request


cdef inline i64 named_amount(const Request* request, int at) noexcept nogil:
    # On one node, for a resource that the request needs.
    return request.extra.asked.value[FIRST_AMOUNT + at]


cdef inline i64 named_total(const Request* request, int at) noexcept nogil:
    # What a waiter would hold in all if it started now.
    if rarely(request.node == EVERY_NODE):
        return times_capped(named_amount(request, at), request.account.pool.open_nodes)
    return named_amount(request, at)


cdef inline i64 unused_firm(const Holding* holding) noexcept nogil:
    return left_after(left_after(holding.spec.firm, holding.kept), holding.use)


cdef inline i64 named_room(const Holding* holding) noexcept nogil:
    # What is not in use. It is negative if a reload has left the account above its limit.
    return holding.spec.limit - holding.elsewhere - holding.use


cdef inline i64 named_free(const Holding* holding) noexcept nogil:
    # What is neither in use nor kept.
    return left_after(named_room(holding), holding.kept)


cdef inline i64 named_added(const Request* request, const Account* level, int at) noexcept nogil:
    # What a waiter would add to the load of an account on its path.
    cdef const Account* account = request.account
    cdef i64 need = named_total(request, at)
    while account != level and account.has_reserves:
        need, account = left_after(need, unused_firm(&account.holdings[at])), account.parent
    return need


cdef inline u32 named_above_use(const Account* account, const Request* request, u32 resources) noexcept nogil:
    # Those of `resources` of which a waiter needs more than is not in use.
    cdef u32 found = 0
    cdef int at
    while resources:
        at, resources = lowest_bit(resources), resources & (resources - 1)
        found |= <u32>(named_total(request, at) > named_room(&account.holdings[at])) << at
    return found


cdef inline u32 named_above_load(const Account* account, const Request* request, u32 resources) noexcept nogil:
    # Those of `resources` of which a waiter would add more to the load than is free.
    cdef u32 found = 0
    cdef int at
    while resources:
        at, resources = lowest_bit(resources), resources & (resources - 1)
        if account.holdings[at].kept:
            found |= <u32>(named_added(request, account, at) > named_free(&account.holdings[at])) << at
    return found


cdef inline void charge_named(Account* account, int at, i64 use, i64 kept) noexcept nogil:
    # Adds to the use of an account and of all above it, and to what it keeps.
    cdef Holding* holding
    cdef i64 unused
    while account != NULL and (kept or account.has_reserves):
        holding, account = &account.holdings[at], account.parent
        unused = unused_firm(holding)
        holding.use += use
        holding.kept += kept
        kept += unused_firm(holding) - unused
    while account != NULL:
        account.holdings[at].use += use
        account = account.parent


cdef inline void charge_needs(
    Account* account, const Request* request, u32 resources, i64 use, i64 kept
) noexcept nogil:
    # `charge_named`, with multiples of a request's need of each of `resources`.
    cdef int at
    while resources:
        at, resources = lowest_bit(resources), resources & (resources - 1)
        charge_named(account, at, use * named_amount(request, at), kept * named_amount(request, at))


cdef inline void install_holdings(Engine* e, Account* account, Span specs) noexcept nogil:
    # For an account that holds nothing. It keeps its record even if a later policy needs none.
    cdef i32 at
    if account.holdings == NULL and length(specs):
        account.holdings = <Holding*>stock_take_zeros(&e.holdings)
    for at in range(length(specs)):
        account.holdings[at] = Holding(use=0, kept=0, elsewhere=0, spec=e.policy.holdings[specs.start + at])
