# Putting a waiter into its queues and taking it out again. Queues are made when they are first needed.

from libc.string cimport memset

from base cimport NONE, i32, rarely, u8
from codes cimport FIT
from containers.ring cimport ring_append, ring_remove
from containers.stock cimport stock_give, stock_take
from containers.tree cimport plain_rank, tree_add, tree_remove
from engine.accounts.charges cimport keep_for_waiter
from engine.accounts.tenants cimport free_queue
from engine.queues.offers cimport offer_upward
from engine.queues.rosters cimport offer_victims
from engine.queues.waiters cimport add_waiter, is_for, queue_for, queue_of, rank_of, remove_waiter
from engine.records.access cimport entry_of, is_guest, named_needs, next_on_way, node_at, request_at, seniority
from engine.records.paths cimport ANY, Path
from engine.records.policy cimport has_nodes
from engine.records.state cimport (
    ANY_NODE, ANY_REPLICA, EVERY_NODE, GROUP_ACCOUNT, IN_QUEUE, IS_METERED, POOL_ACCOUNT, WITHIN_RESERVE, Account,
    Engine, Extra, Group, Listing, Pool, Queue, Request,
)


cdef inline bint has_own_queues(const Pool* pool, i32 target) noexcept nogil:
    # A pool does only if it must find the first waiter for each bucket, target or set of named resources.
    return pool.account.buckets != NULL or target != WITHIN_RESERVE and (has_nodes(&pool.spec) or pool.spec.resources)


cdef inline void insert_queue(Account* account, Queue* queue) noexcept nogil:
    # Queues that differ only in `holds` are neighbours in the account's list.
    cdef Queue** link = &account.queues
    while queue.pool.spec.resources and link[0] != NULL and not is_for(link[0], queue.pool, queue.target, queue.draws):
        link = &link[0].next
    queue.next, link[0] = link[0], queue


cdef inline Queue* new_queue(Engine* e, Account* account, Pool* pool, i32 target, u8 draws, u8 holds) noexcept nogil:
    cdef Queue* queue = <Queue*>stock_take(&e.queue_records)
    cdef Account* parent = next_on_way(e, account, pool)
    memset(queue, 0, sizeof(Queue) - sizeof(queue.first))
    queue.account, queue.pool, queue.target, queue.draws, queue.holds = account, pool, target, draws, holds
    queue.offer.owner = queue
    queue.lingers = pool == account.pool and (target == NONE or ANY_NODE <= target <= ANY_REPLICA)
    insert_queue(account, queue)
    ring_append(&pool.queues, &queue.in_pool, queue)
    if parent == NULL or parent.kind == POOL_ACCOUNT and not has_own_queues(pool, target):
        queue.above = &pool.spill_candidates if target == ANY_REPLICA else &pool.candidates
        queue.above = &pool.within_reserve if target == WITHIN_RESERVE else queue.above
    else:
        queue.parent = join_queue_of(e, parent, pool, target, draws, holds)
        queue.above = &queue.parent.offers
    if account.kind == GROUP_ACCOUNT and account.pool == pool and target == NONE:
        queue.above_reserve = &pool.within_reserve
        if parent.kind != POOL_ACCOUNT or has_own_queues(pool, WITHIN_RESERVE):
            queue.reserve_parent = join_queue_of(e, parent, pool, WITHIN_RESERVE, draws, 0)
            queue.above_reserve = &queue.reserve_parent.offers
    return queue


cdef inline Queue* join_queue_of(
    Engine* e, Account* account, Pool* pool, i32 target, u8 draws, u8 holds
) noexcept nogil:
    # Counts a member into one of an account's queues, which is made if need be.
    cdef Queue* queue = queue_for(account, pool, target, draws, holds)
    if rarely(queue == NULL):
        queue = new_queue(e, account, pool, target, draws, holds)
    queue.members += 1
    return queue


cdef inline void drop_member(Engine* e, Queue* queue) noexcept nogil:
    queue.members -= 1
    if rarely(not queue.lingers) and not queue.members:
        offer_upward(e, queue.account, ANY)
        free_queue(e, queue)


cdef inline void list_for_eviction(Engine* e, i32 index) noexcept nogil:
    cdef const Request* request = request_at(e, index)
    cdef Account* account = request.account
    cdef Listing* listing
    while account != NULL:
        if account.spec.evicts:
            listing = <Listing*>stock_take(&e.listings)
            listing.next, listing.account, request.extra.listings = request.extra.listings, account, listing
            tree_add(&account.evictable, &listing.entry, index, plain_rank(request.rank, 0, seniority(request)))
        account = account.parent


cdef inline void unlist(Engine* e, Extra* extra) noexcept nogil:
    cdef Listing* listing
    while extra.listings != NULL:
        listing = extra.listings
        extra.listings = listing.next
        tree_remove(&listing.account.evictable, &listing.entry)
        stock_give(&e.listings, listing)


cdef inline void count_ripe(const Request* request, int sign) noexcept nogil:
    cdef Group* group = request.account.group
    ring_remove(&group.as_ripe)
    group.ripe_waiters += sign
    if group.ripe_waiters:
        ring_append(&request.account.pool.ripe_groups, &group.as_ripe, group)


cdef inline void link_extra(Engine* e, i32 index) noexcept nogil:
    cdef const Request* request = request_at(e, index)
    cdef Pool* pool = request.account.pool
    cdef Extra* extra = request.extra
    pool.spread_waiters += request.node == EVERY_NODE
    if pool.spec.order >= FIT:
        tree_add(&pool.waiters, &extra.pool_entry, index, rank_of(request))
    if is_guest(e, request):
        ring_append(&node_at(e, request.node).guests if request.node >= 0 else &pool.guests, &extra.as_guest, extra)
    if request.flags & IS_METERED:
        e.metered_waiters += 1
        if e.policy.uses.has_eviction:
            list_for_eviction(e, index)
    if extra.is_ripe:
        count_ripe(request, 1)
    if extra.replica_need != NONE:
        extra.spill_queue = join_queue_of(e, entry_of(request), pool, ANY_REPLICA, request.draws, 0)
        tree_add(&extra.spill_queue.late, &extra.spill_entry, index, rank_of(request))
        pool.may_spill += 1


cdef inline void unlink_extra(Engine* e, const Request* request) noexcept nogil:
    cdef Pool* pool = request.account.pool
    cdef Extra* extra = request.extra
    pool.spread_waiters -= request.node == EVERY_NODE
    e.metered_waiters -= request.flags & IS_METERED != 0
    tree_remove(&pool.waiters, &extra.pool_entry)
    ring_remove(&extra.as_guest)
    unlist(e, extra)
    if extra.is_ripe and not extra.is_preempting:
        count_ripe(request, -1)
    if extra.spill_queue != NULL:
        tree_remove(&extra.spill_queue.late, &extra.spill_entry)
        drop_member(e, extra.spill_queue)
        extra.spill_queue = NULL
        pool.may_spill -= 1


cdef inline bint link_waiter(Engine* e, i32 index, Path path) noexcept nogil:
    # Puts a request in its queue. False if it is behind another, so that no offer changes and nobody can start.
    cdef Request* request = request_at(e, index)
    cdef Queue* queue = queue_of(request, path)
    cdef bint may_be_head
    if rarely(queue == NULL):
        queue = new_queue(e, entry_of(request), request.account.pool, request.node, request.draws, named_needs(request))
    queue.members += 1
    may_be_head = add_waiter(e, queue, index, path)
    request.flags |= IN_QUEUE
    if rarely(request.extra != NULL):
        link_extra(e, index)
        return True
    return may_be_head


cdef inline void begin_preempting(Engine* e, i32 index) noexcept nogil:
    # Moves a ripe waiter from its queue to its pool's `preempting`. It still counts as IN_QUEUE.
    cdef const Request* request = request_at(e, index)
    cdef Queue* queue = queue_of(request, ANY)
    remove_waiter(e, queue, index)
    drop_member(e, queue)
    unlist(e, request.extra)
    count_ripe(request, -1)
    request.extra.is_preempting, e.last_preemption = True, e.last_preemption + 1
    tree_add(&request.account.pool.preempting, &request.extra.late_entry, index, plain_rank(0, 0, e.last_preemption))
    keep_for_waiter(request, 1)
    offer_victims(&request.account.group.account)


cdef inline void stop_preempting(const Request* request) noexcept nogil:
    request.extra.is_preempting = False
    tree_remove(&request.account.pool.preempting, &request.extra.late_entry)
    keep_for_waiter(request, -1)
    offer_victims(&request.account.group.account)


cdef inline void unlink_waiter(Engine* e, i32 index, Path path) noexcept nogil:
    cdef Request* request = request_at(e, index)
    cdef Queue* queue = queue_of(request, path)
    request.flags &= ~IN_QUEUE
    if rarely(request.extra != NULL):
        unlink_extra(e, request)
        if request.extra.is_preempting:
            stop_preempting(request)
            return
    remove_waiter(e, queue, index)
    drop_member(e, queue)
