# Reserves that may be lent. docs/hierarchy.md has the rules.
#
# An account's load is its use plus what it keeps. Only a firm reserve is kept, so lending needs no books of its own.
# These functions say who is within a reserve, and who is above one and has therefore borrowed.

from base cimport i64, lowest_bit, u32
from containers.timeline cimport Room
from engine.accounts.limits cimport shared_need
from engine.accounts.resources cimport named_added
from engine.records.access cimport named_needs
from engine.records.policy cimport SLOTS_BIT, UNITS_BIT
from engine.records.state cimport Account, Holding, Request


cdef inline Room below_reserve(const Account* group) noexcept nogil:
    # How far a group's load is below its reserve. It is negative above.
    return Room(
        units=group.spec.reserve.units - group.kept.units - group.use.units,
        slots=group.spec.reserve.slots - group.kept.slots - group.use.running,
    )


cdef inline i64 named_below_reserve(const Holding* holding) noexcept nogil:
    return holding.spec.reserve - holding.kept - holding.use


cdef inline bint is_covered_by(const Account* group, const Request* request) noexcept nogil:
    # Whether a group on a waiter's path would be within its reserve, in all that the waiter needs and that is limited.
    cdef Room room = below_reserve(group), added = shared_need(request, group)
    cdef u32 resources
    cdef int at
    if group.limited_above & SLOTS_BIT and added.slots > room.slots:
        return False
    if group.limited_above & UNITS_BIT and request.need and added.units > room.units:
        return False
    resources = named_needs(request) & group.limited_above
    while resources:
        at, resources = lowest_bit(resources), resources & (resources - 1)
        if named_added(request, group, at) > named_below_reserve(&group.holdings[at]):
            return False
    return True


cdef inline u32 borrowed_by(const Account* group) noexcept nogil:
    # The limited resources in which a group's load is above its reserve.
    cdef u32 resources = group.pool.spec.resources
    cdef u32 found = UNITS_BIT * (below_reserve(group).units < 0) | SLOTS_BIT * (below_reserve(group).slots < 0)
    cdef int at
    while resources:
        at, resources = lowest_bit(resources), resources & (resources - 1)
        found |= <u32>(named_below_reserve(&group.holdings[at]) < 0) << at
    return found & group.limited_above


cdef inline bint is_beyond_reserve(const Request* request) noexcept nogil:
    # For a request that has just started: whether its group has more of a resource that it reserves than that.
    cdef const Account* group = &request.account.group.account
    cdef u32 resources = named_needs(request)
    cdef const Holding* holding
    while resources:
        holding, resources = &group.holdings[lowest_bit(resources)], resources & (resources - 1)
        if 0 < holding.spec.reserve < holding.use:
            return True
    return group.spec.reserve.units and (
        (group.use.units - group.topped_up > group.spec.reserve.units) | (request.outcome.granted > request.need)
    )
