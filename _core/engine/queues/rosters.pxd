# Running work in the order in which it may be preempted: lowest priority first, then latest start.
#
# Rosters mirror the queues. Each group lists its own preemptible work, and offers the first to its parent, but only
# while the group has borrowed. So a search for victims never looks at work that is within its reserve. Work that is
# stopping is in no roster, and is summed for each group instead. A pool keeps none of this until its first search.

from base cimport NONE, i32, i64, lowest_bit, u32
from codes cimport STOPPING
from containers.ring cimport ring_append, ring_remove
from containers.stock cimport stock_give, stock_reserve, stock_take_zeros
from containers.timeline cimport Room, plus
from containers.tree cimport plain_rank, tree_add, tree_remove, tree_set
from engine.accounts.lending cimport borrowed_by
from engine.accounts.resources cimport named_amount
from engine.records.access cimport extra_for, named_needs, request_at
from engine.records.memory cimport ENTRIES_IN_STEP, STEPS
from engine.records.paths cimport ANY_PATH
from engine.records.policy cimport SLOTS_BIT, UNITS_BIT
from engine.records.state cimport Account, Engine, Extra, Group, Pool, Request, Roster


cdef inline u32 held_by(const Request* request) noexcept nogil:
    # The resources that running work holds.
    return named_needs(request) | UNITS_BIT * (request.outcome.granted != 0) | SLOTS_BIT


cdef inline Roster* roster_for(Engine* e, Account* account, u32 holds) noexcept nogil:
    # It is made if need be, and lasts until the next reload.
    cdef Roster* roster = account.rosters
    while roster != NULL and roster.holds != holds:
        roster = roster.next
    if roster == NULL:
        roster = <Roster*>stock_take_zeros(&e.rosters)
        roster.account, roster.holds, roster.offer.owner = account, holds, roster
        roster.parent = NULL if account.parent == NULL else roster_for(e, account.parent, holds)
        roster.next, account.rosters = account.rosters, roster
    return roster


cdef inline void drop_rosters(Engine* e, Account* account) noexcept nogil:
    # They are all empty.
    cdef Roster* roster
    while account.rosters != NULL:
        roster = account.rosters
        account.rosters = roster.next
        stock_give(&e.rosters, roster)


cdef inline bint offers_victim(const Roster* roster) noexcept nogil:
    return roster.members.first != NULL and not roster.is_hidden and (borrowed_by(roster.account) & roster.holds) != 0


cdef inline void offer_victims(const Account* group) noexcept nogil:
    # Must follow a change to a group's rosters or load.
    cdef Roster* roster
    while group.parent != NULL:
        roster, group = group.rosters, group.parent
        while roster != NULL:
            if offers_victim(roster):
                tree_set(&roster.parent.members, &roster.offer, roster.members.first.item, &roster.members.first.rank)
            else:
                tree_remove(&roster.parent.members, &roster.offer)
            roster = roster.next


cdef inline void count_stopping(const Request* request, int sign) noexcept nogil:
    cdef Group* group = request.account.group
    cdef u32 resources = named_needs(request)
    cdef int at
    ring_remove(&group.stopping.in_pool)
    group.stopping.held = plus(group.stopping.held, Room(sign * request.outcome.granted, sign))
    group.stopping.topped_up += sign * (request.outcome.granted - request.need)
    while resources:
        at, resources = lowest_bit(resources), resources & (resources - 1)
        group.stopping.named[at] += sign * named_amount(request, at)
    if group.stopping.held.slots:
        ring_append(&request.account.pool.stopping_groups, &group.stopping.in_pool, group)


cdef inline void enrol(Engine* e, i32 index) noexcept nogil:
    # For work whose grant is counted, in a pool that `has_rosters`.
    cdef const Request* request = request_at(e, index)
    cdef Extra* extra = extra_for(e, index)
    if request.outcome.state == STOPPING:
        count_stopping(request, 1)
    elif extra.is_preemptible:
        extra.roster, extra.late_entry.owner = roster_for(e, &request.account.group.account, held_by(request)), NULL
        tree_add(
            &extra.roster.members,
            &extra.late_entry,
            index,
            plain_rank(-<i64>request.rank, -request.outcome.started_us, -request.outcome.id),
        )
    offer_victims(&request.account.group.account)


cdef inline void disenrol(const Request* request) noexcept nogil:
    # Undoes `enrol`. It must come before a change to the request's state or grant.
    if request.outcome.state == STOPPING:
        count_stopping(request, -1)
    elif request.extra.roster != NULL:
        tree_remove(&request.extra.roster.members, &request.extra.late_entry)
        request.extra.roster = NULL
    offer_victims(&request.account.group.account)


cdef inline bint begin_rosters(Engine* e, Pool* pool) noexcept nogil:
    # False, with nothing changed, if there is no memory.
    cdef i64 running = pool.account.use.running, margin = STEPS * ENTRIES_IN_STEP
    cdef i64 kinds = running if pool.spec.resources else min(running, 2 * <i64>e.policy.group_count)
    cdef i32 index = pool.running
    if not stock_reserve(&e.rosters, (kinds + margin) * (e.policy.uses.group_levels + 1)):
        return False
    if not stock_reserve(&e.extras, running + margin):
        return False
    pool.has_rosters, pool.spec.path = True, ANY_PATH
    while index != NONE:
        enrol(e, index)
        index = request_at(e, index).next
    return True
