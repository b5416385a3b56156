# Counting requests in and out of the accounts on their path. An account's `use` changes only here.

from base cimport NEVER, NONE, UNLIMITED, add_capped, i64, lowest_bit, rarely, u32
from codes cimport BACKFILL
from containers.timeline cimport Room, plus, timeline_add
from engine.accounts.limits cimport everywhere_from, kept_for, tenant_everywhere
from engine.accounts.meters cimport read_budget
from engine.accounts.node_order cimport order_node
from engine.accounts.resources cimport charge_needs, named_amount
from engine.records.access cimport named_needs, node_at, node_count, nodes_of, pool_at
from engine.records.paths cimport ANY, Path, has_places, is_any, is_flat, path_length
from engine.records.policy cimport has_nodes
from engine.records.settings cimport ESTIMATE, given_or
from engine.records.state cimport Account, Engine, Node, NodeGrant, Pool, Request


cdef inline void add_use(Account* account, i64 units, i64 topped_up, i64 running, Room change) noexcept nogil:
    account.kept = plus(account.kept, change)
    account.use.units += units
    account.use.running += running
    account.topped_up += topped_up


cdef inline void charge_with_reserves(
    Account* account, i64 units, i64 topped_up, i64 running, Room change
) noexcept nogil:
    # `change` is added to what the first account keeps. As a group uses more of its reserve, its parent keeps less.
    cdef Room before, after
    while account.parent != NULL:
        before = kept_for(account)
        add_use(account, units, topped_up, running, change)
        after = kept_for(account)
        change, account = Room(after.units - before.units, after.slots - before.slots), account.parent
    add_use(account, units, topped_up, running, change)


cdef inline void charge(Account* account, i64 units, i64 topped_up, i64 running, Path path) noexcept nogil:
    # Adds to the use of an account and of all above it. `topped_up` is the part of `units` that is a top-up.
    cdef int _
    if rarely(topped_up != 0) or not is_flat(path) and rarely(account.has_reserves):
        charge_with_reserves(account, units, topped_up, running, Room(0, 0))
        return
    for _ in range(path_length(account, path)):
        account.use.units += units
        account.use.running += running
        account = account.parent


cdef inline void keep(Account* account, Room room) noexcept nogil:
    # Adds to the load of an account, and not to its use.
    charge_with_reserves(account, 0, 0, 0, room)


cdef inline void keep_for_waiter(const Request* request, int sign) noexcept nogil:
    keep(request.account, Room(sign * request.need, sign))
    charge_needs(request.account, request, named_needs(request), 0, sign)


cdef inline i64 expected_end(const Request* request, i64 start_us) noexcept nogil:
    # For a request in a pool that backfills. NEVER if it has no estimate.
    return add_capped(start_us, given_or(&request.extra.asked, ESTIMATE, NEVER))


cdef inline void expect_end(Engine* e, const Request* request, Room change) noexcept nogil:
    cdef i64 end_us = expected_end(request, request.outcome.started_us)
    cdef Account* account = request.account
    while account != NULL and end_us != NEVER:
        account.ending = timeline_add(&e.moments, account.ending, end_us, change)
        account = account.parent


cdef inline void charge_node(Node* node, const Request* request, i64 units, int running, Path path) noexcept nogil:
    node.account.use.units += units
    node.account.use.running += running
    if is_any(path):
        charge_needs(&node.account, request, named_needs(request) & node.account.spec.named_limits, running, 0)
    order_node(request.account.pool, node)


cdef inline void charge_nodes(Engine* e, const Request* request, i64 units, int running) noexcept nogil:
    cdef NodeGrant single
    cdef const NodeGrant* grant = nodes_of(request, &single)
    if grant == NULL:
        request.account.pool.running_without_node += running
    elif grant.next != NULL:
        units //= node_count(request)
    while grant != NULL:
        charge_node(node_at(e, grant.node), request, units, running, ANY)
        grant = grant.next


cdef inline void count_elsewhere(Engine* e, const Request* request, i64 units, int running) noexcept nogil:
    cdef const Pool* pool = request.account.pool
    if pool.spec.budget_pool != NONE:
        read_budget(e, pool_at(e, pool.spec.budget_pool))
    if pool.spec.order == BACKFILL:
        expect_end(e, request, Room(units, running))


cdef inline void charge_home(const Request* guest, Room change) noexcept nogil:
    # What a tenant with `everywhere` holds in other pools comes off its limits at home.
    cdef Account* tenant = tenant_everywhere(guest)
    cdef u32 resources
    cdef int at
    while tenant != NULL:
        tenant.elsewhere = plus(tenant.elsewhere, change)
        tenant.limit.capacity -= change.units * (tenant.spec.limits.capacity != UNLIMITED)
        tenant.limit.slots -= change.slots * (tenant.spec.limits.slots != UNLIMITED)
        resources = guest.extra.holds & tenant.spec.named_limits
        while resources:
            at, resources = lowest_bit(resources), resources & (resources - 1)
            tenant.holdings[at].elsewhere += change.slots * guest.extra.copies * named_amount(guest, at)
        tenant = everywhere_from(tenant.parent)


cdef inline void count_grant(
    Engine* e, const Request* request, i64 units, i64 topped_up, int running, Path path
) noexcept nogil:
    # Adds to a request's grant. `running` is 1 at its start, -1 at its end, and 0 for a change of size.
    if rarely(request.account.pool.counts_elsewhere):
        count_elsewhere(e, request, units, running)
    if has_places(path) and request.node >= 0:
        charge_node(node_at(e, request.node), request, units, running, path)
    elif rarely(request.node != NONE or has_places(path) and has_nodes(&request.account.pool.spec)):
        charge_nodes(e, request, units, running)
    if is_any(path) and running and named_needs(request):
        charge_needs(request.account, request, named_needs(request), running * request.extra.copies, 0)
    if is_any(path) and tenant_everywhere(request) != NULL:
        charge_home(request, Room(units, running))
    charge(request.account, units, topped_up, running, path)


cdef inline void count_queued(Account* account, i64 need, int sign, Path path) noexcept nogil:
    cdef int _
    for _ in range(path_length(account, path)):
        account.use.queued += sign
        account.use.queued_units += sign * need
        account = account.parent


cdef inline void count_waiter(Engine* e, const Request* request, int sign, Path path) noexcept nogil:
    # `sign` is 1 as the request joins the queue, and -1 as it leaves.
    count_queued(request.account, request.need, sign, path)
    if has_places(path) and rarely(request.node >= 0):
        count_queued(&node_at(e, request.node).account, request.need, sign, ANY)
