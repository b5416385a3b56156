# Checks all that the engine keeps up to date step by step against counts.pxd. Tests and imports call it.

from base cimport ABSENT, NEVER, NONE, SECOND_US, UNLIMITED, add_capped, i32, i64, lowest_bit, u32, u64
from codes cimport QUEUED
from containers.ring cimport Link
from containers.timeline cimport plus, total_of
from containers.tree cimport Rank, first_item, is_linked, is_same_rank
from engine.accounts.limits cimport adds_to_load, kept_for
from engine.accounts.node_order cimport rank_of_node
from engine.accounts.rates cimport time_to_fill
from engine.accounts.resources cimport unused_firm
from engine.inspect.counts cimport Audit, Count, audit_request, count_of, is_same_room
from engine.inspect.live cimport first_live, next_live
from engine.inspect.shapes cimport Fault, audit_agenda, audit_arena, audit_stock, audit_timeline, audit_tree, expect
from engine.lifecycle.preempting cimport next_to_preempt, next_to_stop_preempting
from engine.pools.replicas cimport replica_for_next
from engine.queues.holds cimport Stop, find_resource_holders, first_lacking, first_stopped, is_held, line_of
from engine.queues.offers cimport has_two_heads, rank_among_siblings
from engine.queues.order cimport pick
from engine.queues.rosters cimport offers_victim
from engine.queues.victims cimport MAX_LEVELS, project_stopping
from engine.queues.waiters cimport head_of, queue_of
from engine.records.access cimport group_at, list_next, node_at, pool_at, request_at
from engine.records.memory cimport chain_for
from engine.records.paths cimport ANY
from engine.records.policy cimport Limits
from engine.records.settings cimport MAX_AMOUNTS
from engine.records.state cimport (
    NODE_ACCOUNT, TENANT, UP, Account, Bucket, Engine, Group, Holding, Node, Pool, Queue, Request, Roster, Tenant, Use,
)
from engine.routing.nodes cimport member


cdef inline void add_excess(Audit* audit, i64 used, i64 limit) noexcept nogil:
    if used > limit:
        audit.excess = add_capped(audit.excess, used - limit)


cdef inline void audit_buckets(Audit* audit, const Account* account) noexcept nogil:
    cdef const Engine* e = audit.engine
    cdef const Bucket* bucket = account.buckets
    cdef i64 due_us
    while bucket != NULL and expect(&audit.fault, bucket.holder == first_lacking(e, account, bucket), "a holder"):
        due_us = NEVER
        if bucket.holder != NONE:
            due_us = add_capped(e.now_us, time_to_fill(e, bucket, request_at(e, bucket.holder)))
        expect(&audit.fault, due_us == (bucket.timer.rank.amount if is_linked(&bucket.timer) else NEVER), "a refill")
        audit.buckets, audit.refill_timers = audit.buckets + 1, audit.refill_timers + is_linked(&bucket.timer)
        bucket = bucket.next


cdef inline u32 resources_of(const Account* account) noexcept nogil:
    # Those that it keeps books of.
    return 0 if account.group != NULL and account.group.spec.pool == NONE else account.pool.spec.resources


cdef inline void audit_holdings(Audit* audit, const Account* account, u32 resources) noexcept nogil:
    cdef const Holding* found
    cdef const Holding* holding
    cdef i64 reserved
    cdef int at
    audit.holdings += account.holdings != NULL
    while resources:
        at, resources = lowest_bit(resources), resources & (resources - 1)
        holding, found = &account.holdings[at], &count_of(audit, account).holdings[at]
        expect(&audit.fault, holding.use == found.use and holding.elsewhere == found.elsewhere, "a named resource")
        expect(&audit.fault, holding.kept == found.kept, "what is kept of a named resource")
        reserved = count_of(audit, account).named_reserved[at]
        add_excess(audit, found.use, holding.spec.limit - found.elsewhere - reserved)
        if account.parent != NULL:
            count_of(audit, account.parent).holdings[at].kept += holding.kept + unused_firm(holding)
            count_of(audit, account.parent).named_reserved[at] += max(reserved, holding.spec.firm - found.use)


cdef inline void audit_rosters(Audit* audit, const Account* account) noexcept nogil:
    cdef const Roster* roster = account.rosters
    while roster != NULL:
        audit.rosters += 1
        expect(&audit.fault, audit_tree(&audit.fault, &roster.members) == count_of(audit, roster).enrolled, "a roster")
        expect(&audit.fault, is_linked(&roster.offer) == offers_victim(roster) and not roster.is_hidden, "an offer")
        if is_linked(&roster.offer):
            count_of(audit, roster.parent).enrolled += 1
            expect(&audit.fault, roster.offer.item == first_item(&roster.members), "an old offer of a victim")
        roster = roster.next


cdef inline void audit_account(Audit* audit, const Account* account, const char* name) noexcept nogil:
    # Its children come first, since they add to what it must keep.
    cdef const Count* count = count_of(audit, account)
    cdef const Limits* limit = &account.limit
    cdef Use use = account.use, found = count.use
    cdef Fault* fault = &audit.fault
    cdef bint is_node = account.kind == NODE_ACCOUNT
    cdef Count* above
    expect(
        fault, use.units == found.units and use.running == found.running and account.topped_up == count.topped_up, name
    )
    expect(fault, use.queued == found.queued and use.queued_units == found.queued_units, name)
    expect(fault, is_same_room(account.kept, count.kept), "the reservations that an account keeps")
    expect(fault, is_same_room(total_of(account.ending), count.ending), "the expected ends of running work")
    expect(fault, is_same_room(account.elsewhere, count.elsewhere), "what a tenant holds in other pools")
    expect(fault, audit_tree(fault, &account.evictable) == count.evictable, "the waiters that may be evicted")
    audit.listings += count.evictable
    audit_buckets(audit, account)
    audit_rosters(audit, account)
    audit_holdings(audit, account, account.spec.named_limits if is_node else resources_of(account))
    if account.parent != NULL and account.group.spec.pool != NONE:
        above = count_of(audit, account.parent)
        above.kept = plus(above.kept, kept_for(account))
        above.reserved.units += max(count.reserved.units, account.spec.firm.units - (found.units - count.topped_up))
        above.reserved.slots += max(count.reserved.slots, account.spec.firm.slots - found.running)
    audit.moments += audit_timeline(fault, account.ending, ABSENT, NEVER)
    if account.kind != TENANT:
        limit = &account.spec.limits  # a limit may dip below the use, but its ceiling may not
    add_excess(audit, found.units, limit.capacity)
    add_excess(audit, found.running, limit.slots)
    add_excess(audit, found.units, limit.capacity - count.reserved.units)
    add_excess(audit, found.running, limit.slots - count.reserved.slots)
    if audit.is_settled:
        expect(fault, found.queued <= account.limit.max_queued, "a queue above its limit")
        expect(fault, found.queued_units <= <u64>account.limit.max_queued_units, "a queue above its limit")


cdef inline i64 audit_lists(Audit* audit, const Queue* queue) noexcept nogil:
    # Returns how many waiters a queue's lists hold.
    cdef const Engine* e = audit.engine
    cdef Fault* fault = &audit.fault
    cdef const Request* request
    cdef i64 count = 0
    cdef i32 index
    cdef int priority
    for priority in range(64):
        index = queue.first[priority] if (queue.occupied >> priority) & 1U else NONE
        while index != NONE and audit.fault == NULL:
            request, count = request_at(e, index), count + 1
            expect(fault, request.outcome.id and request.outcome.state == QUEUED, "a queue holds what does not wait")
            expect(fault, queue_of(request, ANY) == queue and request.rank == priority, "a waiter in the wrong queue")
            expect(fault, request_at(e, request.next).previous == index, "a queue's links")
            index = list_next(e, queue.first[priority], index)
            expect(fault, index == NONE or request_at(e, index).outcome.id > request.outcome.id, "a queue's order")
    return count


cdef inline void audit_offer(Audit* audit, const Queue* queue) noexcept nogil:
    # A queue offers its head, at the rank that it has now, unless its account's limits hold the head back.
    cdef const Engine* e = audit.engine
    cdef Stop stop = first_stopped(e, queue.account, line_of(queue))
    cdef Rank rank = stop.rank
    cdef i32 head = head_of(e, queue, &rank, ANY)
    cdef bint is_offered, is_within_reserve
    find_resource_holders(e, queue.account)
    is_offered = head != NONE and not is_held(e, queue, head, &rank, &stop)
    is_within_reserve = (
        is_offered and queue.above_reserve != NULL and not adds_to_load(request_at(e, head), queue.account.parent)
    )
    if is_linked(&queue.reserve_offer):
        expect(&audit.fault, is_within_reserve and queue.reserve_offer.item == head, "an offer within a reservation")
    else:  # of several queues, only the first may make one
        expect(&audit.fault, not is_within_reserve or has_two_heads(queue.account), "an offer within a reservation")
    if expect(&audit.fault, is_linked(&queue.offer) == is_offered, "a queue's offer") and is_offered:
        if queue.pool == queue.account.pool:
            rank_among_siblings(queue.account, request_at(e, head), &rank, ANY)
        expect(&audit.fault, queue.offer.item == head and is_same_rank(&queue.offer.rank, &rank), "an old offer")


cdef inline void audit_queues(Audit* audit, const Pool* pool) noexcept nogil:
    cdef const Link* link = pool.queues.next
    cdef const Queue* queue
    cdef i64 waiters
    while link.owner != NULL and audit.fault == NULL:
        queue, link = <Queue*>link.owner, link.next
        waiters = audit_lists(audit, queue) + audit_tree(&audit.fault, &queue.late)
        expect(&audit.fault, waiters == count_of(audit, queue).members, "a waiter that its queue has lost")
        audit_tree(&audit.fault, &queue.offers)
        audit.queues += 1
    link = pool.queues.next
    while link.owner != NULL and audit.fault == NULL:
        queue, link = <Queue*>link.owner, link.next
        if queue.parent != NULL:
            count_of(audit, queue.parent).members += 1
        if queue.reserve_parent != NULL:
            count_of(audit, queue.reserve_parent).members += 1
        audit_offer(audit, queue)
    link = pool.queues.next
    while link.owner != NULL and audit.fault == NULL:
        queue, link = <Queue*>link.owner, link.next
        expect(&audit.fault, queue.members == count_of(audit, queue).members, "a queue's members")
        expect(&audit.fault, queue.members or queue.lingers, "an empty queue that is kept")


cdef inline i64 audit_tenants(Audit* audit, i32 level) noexcept nogil:
    # Returns how many there are at one level.
    cdef const Link* link = audit.engine.tenants.all.next
    cdef const Tenant* tenant
    cdef const Tenant* found
    cdef i64 count = 0
    while link.owner != NULL and audit.fault == NULL:
        tenant, link = <Tenant*>link.owner, link.next
        if tenant.level != level:
            continue
        count += 1
        found = chain_for(&audit.engine.tenants, tenant.account.parent, tenant.key)[0]
        while found != NULL and (found.key != tenant.key or found.account.parent != tenant.account.parent):
            found = found.next_in_table
        expect(&audit.fault, found == tenant, "a tenant that its table has lost")
        audit_account(audit, &tenant.account, "a tenant's use")
        expect(&audit.fault, tenant.requests == count_of(audit, tenant).requests, "a tenant's count")
        expect(&audit.fault, tenant.children == count_of(audit, tenant).children, "a tenant's children")
        count_of(audit, tenant.account.parent).children += 1
    return count


cdef inline void audit_group(Audit* audit, const Group* group) noexcept nogil:
    cdef const Count* count = count_of(audit, group)
    cdef int at
    audit_account(audit, &group.account, "a group's use")
    audit_tree(&audit.fault, &group.ledgers)
    expect(&audit.fault, group.busy_tenants == count_of(audit, group).busy_tenants, "a group's tenants")
    expect(&audit.fault, group.ripe_waiters == count.ripe and (group.as_ripe.next != NULL) == (count.ripe > 0), "ripe")
    expect(&audit.fault, is_same_room(group.stopping.held, count.stopping.held), "the work that is stopping")
    for at in range(MAX_AMOUNTS):
        expect(&audit.fault, group.stopping.named[at] == count.stopping.named[at], "the work that is stopping")
    if group.spec.pool != NONE and group.account.pool.spec.shared_out:
        expect(&audit.fault, group.live_weight == count.live_weight, "the weights of a group's live children")
        if count.use.running | count.use.queued and group.spec.parent != NONE:
            count_of(audit, group.account.parent).live_weight += group.account.spec.weight


cdef inline void audit_nodes(Audit* audit, const Pool* pool) noexcept nogil:
    cdef i64 free = 0
    cdef const Node* node
    cdef i32 position
    cdef Rank rank
    for position in range(pool.spec.nodes.start, pool.spec.nodes.stop):
        node = member(audit.engine, position)
        if node.is_open and node.account.use.running < node.account.limit.slots:
            free, rank = free + 1, rank_of_node(pool, node)
            expect(&audit.fault, is_linked(&node.entry) and is_same_rank(&node.entry.rank, &rank), "a node's place")
    expect(&audit.fault, audit_tree(&audit.fault, &pool.free_nodes) == free, "a pool's free nodes")


cdef inline void audit_pool(Audit* audit, const Pool* pool) noexcept nogil:
    cdef const Count* count = count_of(audit, pool)
    cdef Fault* fault = &audit.fault
    cdef i64 due_us = min(pool.plan_at_us, pool.ready_at_us, pool.idle_at_us, pool.retry_at_us, pool.resume_at_us)
    audit_account(audit, &pool.account, "a pool's use")
    expect(fault, pool.running_without_node == count.without_node, "a pool's work without a node")
    expect(fault, pool.may_spill == count.may_spill, "a pool's waiters that may spill")
    expect(fault, pool.serving == (pool.is_open and pool.phase == UP), "whether a pool serves")
    expect(fault, pool.phase == UP or not pool.account.use.running, "work in a pool that is not up")
    expect(fault, (pool.timer.rank.amount if is_linked(&pool.timer) else NEVER) <= due_us, "a pool's timer")
    audit_tree(fault, &pool.candidates)
    audit_tree(fault, &pool.within_reserve)
    audit_tree(fault, &pool.spill_candidates)
    audit_tree(fault, &pool.waiters)
    expect(fault, audit_tree(fault, &pool.preempting) == count.preempting, "the waiters that are preempting")
    audit_nodes(audit, pool)
    audit_queues(audit, pool)


cdef inline void audit_progress(Audit* audit, const Pool* pool) noexcept nogil:
    # One kind of overtaker may wait for the next change: in a pool without limits, one behind a candidate that would
    # take the pool's units past the largest count.
    cdef bint is_unlimited = pool.account.limit.capacity == UNLIMITED and pool.account.limit.slots == UNLIMITED
    cdef i64 retry_us = NEVER
    cdef bint starts
    cdef i32 picked
    if pool.serving and pool.has_rosters:
        expect(&audit.fault, next_to_stop_preempting(audit.engine, pool, &starts) == NONE, "a waiter that preempts on")
        project_stopping(pool, -1)
        if next_to_preempt(audit.engine, pool, &retry_us) != NONE:  # memory ran out, and the search is tried again soon
            retry_us = pool.search_timer.rank.amount if is_linked(&pool.search_timer) else NEVER
            expect(&audit.fault, retry_us <= audit.engine.now_us + <i64>SECOND_US, "a waiter that could preempt")
        project_stopping(pool, 1)
    if pool.serving:
        picked = pick(audit.engine, pool, ANY).request
        if picked == first_item(&pool.candidates) or not is_unlimited:
            expect(&audit.fault, picked == NONE, "a waiter that could start")
        expect(&audit.fault, replica_for_next(audit.engine, pool) == NULL, "a waiter that could spill")


cdef inline void audit_records(Audit* audit, i64 tenants) noexcept nogil:
    # Every record is either reachable or free.
    cdef const Engine* e = audit.engine
    cdef Fault* fault = &audit.fault
    cdef i32 index = first_live(e, 0) if audit.fault == NULL else NONE
    while index != NONE and audit.live >= 0:
        index, audit.live = next_live(e, index), audit.live - 1
    expect(fault, audit.live == 0, "a live request that is in no list")
    expect(fault, audit.timers == e.request_timers.size, "the timer of an ended request")
    audit_arena(fault, &e.requests, audit.requests, "the records of requests")
    audit_arena(fault, &e.events, e.events.size, "the records of events")
    audit_stock(fault, &e.extras, audit.extras, "the side records")
    audit_stock(fault, &e.node_grants, audit.node_grants, "the records of grants on nodes")
    audit_stock(fault, &e.queue_records, audit.queues, "the records of queues")
    audit_stock(fault, &e.moments, audit.moments, "the records of timelines")
    audit_stock(fault, &e.buckets, audit.buckets, "the records of buckets")
    audit_stock(fault, &e.listings, audit.listings, "the records of evictable waiters")
    audit_stock(fault, &e.holdings, audit.holdings, "the records of named resources")
    audit_stock(fault, &e.rosters, audit.rosters, "the records of rosters")
    expect(fault, audit.refill_timers == e.refill_timers and audit.metered_waiters == e.metered_waiters, "a count")
    audit_stock(fault, &e.tenants.records, tenants, "the records of tenants")


cdef inline void audit_engine(Audit* audit) noexcept nogil:
    cdef const Engine* e = audit.engine
    cdef i64 tenants = 0, first_us = NEVER if e.account_timers.first == NULL else e.account_timers.first.rank.amount
    cdef i32 at, level
    audit.is_settled = min(e.account_timer_us, e.request_timers.first_us) > e.now_us
    audit_agenda(&audit.fault, &e.request_timers)
    audit_tree(&audit.fault, &e.account_timers)
    expect(&audit.fault, e.account_timer_us == first_us, "the first timer")
    for at in range(e.requests.size):
        audit_request(audit, at)
    for at in range(e.nodes.size):
        audit_account(audit, &node_at(e, at).account, "a node's use")
    for level in range(e.policy.uses.tenant_levels - 1, -1, -1):
        tenants += audit_tenants(audit, level)
    for level in range(MAX_LEVELS, -1, -1):
        for at in range(e.groups.size):
            if group_at(e, at).account.depth == level:
                audit_group(audit, group_at(e, at))
    for at in range(e.pools.size):
        audit_pool(audit, pool_at(e, at))
    audit_records(audit, tenants)
    for at in range(e.pools.size if audit.is_settled and audit.fault == NULL else 0):
        audit_progress(audit, pool_at(e, at))
