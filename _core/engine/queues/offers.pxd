# Keeps each queue's offer to its parent up to date. __init__.pxd has the picture.
#
# `offer_upward` renews the offers of one account and of those above it. A tenant or group takes one of two ways:
#
#   offer_alone    for each queue by itself, when no head of the account can hold back another. This is the usual case
#   offer_rivals   for all its queues together, when one can. Such heads are rivals, and holds.pxd has their rules
#
# Callers that have a request use `offer_for` when it joins or leaves a queue, and `offer_after_charge` for its grant.

from base cimport NONE, UNLIMITED, i32, i64, rarely
from codes cimport FAIR
from containers.ring cimport Link
from containers.tree cimport Rank, is_linked, outranks, tree_remove, tree_set
from engine.accounts.dominance cimport dominant_share
from engine.accounts.lending cimport is_covered_by
from engine.accounts.limits cimport adds_to_load
from engine.queues.holds cimport (
    FIRST_LINE, SECOND_LINE, SPILL_LINE, Stop, find_bucket_holders, find_resource_holders, first_stopped,
    has_bucket_holder, is_held, line_of, sets_aside, stops_in_queue, waits_for_tokens,
)
from engine.queues.waiters cimport head_of, is_empty
from engine.records.access cimport primary_of, request_at
from engine.records.paths cimport ANY, Path, has_meters, is_any, is_flat, is_metered, rarely_if_simple
from engine.records.policy cimport BY_UNITS_HELD, Limits, PoolSpec, has_nodes
from engine.records.state cimport (
    EVERY_NODE, GROUP_ACCOUNT, IS_METERED, OWED, POOL_ACCOUNT, TENANT, Account, Engine, Pool, Queue, Request,
)


cdef inline void rank_fairly(const Account* account, const Request* head, Rank* rank, Path path) noexcept nogil:
    # The account that has had less goes first, and then the one whose turn it is. A tenant's figures stay in the rank,
    # to break ties between groups.
    cdef i64 had = account.use.units if account.pool.spec.fair_by == BY_UNITS_HELD else account.fair.service
    if is_any(path) and account.pool.spec.shared_out:
        had = dominant_share(account, head, rank)
    # Where waiters pass each other for a named resource, the turn stays the leaf's. Otherwise those that pass would use
    # up their parent's turns, and the one that they pass could wait for ever.
    if not is_any(path) or not sets_aside(account):
        rank.inner_turn, rank.turn = rank.turn, account.fair.turn
    if account.kind == TENANT:
        rank.amount = had
    else:
        rank.share, rank.weight = had, account.spec.weight


cdef inline void rank_among_siblings(const Account* account, const Request* head, Rank* rank, Path path) noexcept nogil:
    # Turns a head's place within an account into its place within the parent. Before all else comes a head that is
    # owed: it is within its group's reserve, in a pool that lends.
    if is_any(path) and account.pool.spec.lends and account.kind == GROUP_ACCOUNT and rank.priority < OWED:
        rank.priority += OWED * is_covered_by(account, head)
    if account.pool.spec.order == FAIR and account.kind != POOL_ACCOUNT:
        rank_fairly(account, head, rank, path)


cdef inline void offer_head(const Engine* e, Queue* queue, i32 head, Rank* rank, Path path) noexcept nogil:
    # Offers a queue's head to the parent or, given NONE, withdraws the offer.
    if head == NONE:
        tree_remove(queue.above, &queue.offer)
        return
    if not is_any(path) or queue.pool == queue.account.pool:  # a guest's home has no say in the order of another pool
        rank_among_siblings(queue.account, request_at(e, head), rank, path)
    tree_set(queue.above, &queue.offer, head, rank)


cdef inline void offer_within_reserve(const Engine* e, Queue* queue, bint is_first) noexcept nogil:
    # Offers a group's first waiter a second time, if it would add nothing to the load of the group's parent.
    # `is_first` says that this queue has the earliest of the group's offers. Any other withdraws its second offer.
    if queue.above_reserve == NULL:
        return
    if is_first and is_linked(&queue.offer) and not adds_to_load(request_at(e, queue.offer.item), queue.account.parent):
        tree_set(queue.above_reserve, &queue.reserve_offer, queue.offer.item, &queue.offer.rank)
    else:
        tree_remove(queue.above_reserve, &queue.reserve_offer)


cdef inline bint may_be_within_reserve(const Engine* e, const Queue* queue, i32 head, Path path) noexcept nogil:
    # A quick test that spares most calls of `offer_within_reserve`.
    # Without a firm reserve, a waiter adds to no load only if the pool limits nothing that it needs.
    cdef const Limits* limit = &queue.pool.account.limit
    return head != NONE and (
        (request_at(e, head).account if is_any(path) else queue.account).has_reserves != 0
        or limit.slots == UNLIMITED and (request_at(e, head).need == 0 or limit.capacity == UNLIMITED)
    )


cdef inline bint offer_alone(Engine* e, Queue* queue, Path path) noexcept nogil:
    # For a queue whose head no other head can hold back. True if it is offered a second time.
    cdef Rank rank
    cdef i32 head = head_of(e, queue, &rank, path)
    if has_meters(path) and queue.account.buckets != NULL and waits_for_tokens(e, queue.account, head):
        head = NONE
    if head != NONE and stops_in_queue(queue, request_at(e, head), path):
        head = NONE
    offer_head(e, queue, head, &rank, path)
    if not is_flat(path) and queue.account.kind != GROUP_ACCOUNT:
        return False
    if rarely_if_simple(is_linked(&queue.reserve_offer) or may_be_within_reserve(e, queue, head, path), path):
        offer_within_reserve(e, queue, True)
        return is_linked(&queue.reserve_offer)
    return False


cdef inline void mark_pending(Engine* e, Pool* pool) noexcept nogil:
    # A limit that several pools share may have freed a waiter in this one. `admit_pending` goes through the list,
    # which is in order of the pools' codes.
    cdef Pool** link = &e.pending_pools
    if not pool.is_pending:
        while link[0] != NULL and link[0].spec.code < pool.spec.code:
            link = &link[0].next_pending
        pool.is_pending, pool.next_pending, link[0] = True, link[0], pool


cdef inline void offer_rivals(Engine* e, Account* account) noexcept nogil:
    # First finds the heads that a limit, a bucket or a named resource stops (holds.pxd). Then offers each head that is
    # not behind one of those. Last, offers the earliest of them again if it is within a firm reserve.
    cdef Queue* queue = account.queues
    cdef const Queue* first = NULL
    cdef Stop[3] stops
    cdef Rank rank
    cdef i32 head
    stops[<int>FIRST_LINE] = stops[<int>SPILL_LINE] = stops[<int>SECOND_LINE] = first_stopped(e, account, FIRST_LINE)
    if e.policy.uses.most_replicas:
        stops[<int>SPILL_LINE] = first_stopped(e, account, SPILL_LINE)
    if e.policy.uses.group_levels > 1:
        stops[<int>SECOND_LINE] = first_stopped(e, account, SECOND_LINE)
    find_bucket_holders(e, account)
    find_resource_holders(e, account)
    while queue != NULL:
        head = head_of(e, queue, &rank, ANY)
        if head != NONE and is_held(e, queue, head, &rank, &stops[<int>line_of(queue)]):
            head = NONE
        offer_head(e, queue, head, &rank, ANY)
        if head != NONE and queue.above_reserve != NULL and (first == NULL or outranks(&rank, &first.offer.rank)):
            first = queue
        if e.policy.uses.limits_follow:
            mark_pending(e, queue.pool)
        queue = queue.next
    queue = account.queues
    while queue != NULL:
        offer_within_reserve(e, queue, queue == first)
        if queue.pool != account.pool and account.parent.kind == POOL_ACCOUNT:  # guests go on to their pool's own group
            offer_upward(e, queue.parent.account, ANY)
        queue = queue.next


cdef inline bint offer_each_alone(Engine* e, const Account* account, Path path) noexcept nogil:
    # Returns whether any head is offered a second time.
    cdef Queue* queue = account.queues
    cdef bint is_within_reserve = False
    while queue != NULL:
        if (not is_empty(queue)) | is_linked(&queue.offer) or has_meters(path) and has_bucket_holder(account):
            is_within_reserve |= offer_alone(e, queue, path)
        queue.is_behind, queue = False, queue.next
    if is_any(path) and e.policy.uses.limits_follow:
        mark_pending(e, account.pool)
    return is_within_reserve


cdef inline void pass_offers_on(const Account* pool) noexcept nogil:
    # For a pool, in a policy without rates. Its queues have no waiters of their own, and only `pick` tests its limits.
    cdef Queue* queue = pool.queues
    while queue != NULL:
        if queue.offers.first == NULL:
            tree_remove(queue.above, &queue.offer)
        else:
            tree_set(queue.above, &queue.offer, queue.offers.first.item, &queue.offers.first.rank)
        queue = queue.next


cdef inline bint has_two_heads(const Account* account) noexcept nogil:
    cdef const Queue* queue = account.queues
    cdef int heads = 0
    while queue != NULL and heads < 2:
        heads, queue = heads + (not is_empty(queue)), queue.next
    return heads == 2


cdef inline bint has_rivals(const Engine* e, const Account* account, Path path) noexcept nogil:
    # Whether heads of an account could hold each other back. Under rates, only the usual case is ruled out.
    cdef const PoolSpec* pool = &account.pool.spec
    if account.queues.next == NULL:
        return is_any(path) and e.policy.uses.has_rates and (account.queues.pool != account.pool or pool.resources)
    if has_meters(path) and e.policy.uses.has_rates:
        return True
    if not account.is_limited:
        return is_any(path) and not account.group.spec.has_children and pool.resources and has_two_heads(account)
    return (has_nodes(pool) or pool.resources != 0) and has_two_heads(account)


cdef inline void offer_upward(Engine* e, Account* account, Path path) noexcept nogil:
    # Must follow a change to an account's waiters, before anyone is picked.
    if is_flat(path):
        if account.queues != NULL:
            offer_alone(e, account.queues, path)
        return
    while account != NULL:
        if account.queues == NULL:
            pass
        elif account.kind == POOL_ACCOUNT and not (has_meters(path) and e.policy.uses.has_rates):
            pass_offers_on(account)
        elif has_rivals(e, account, path):
            offer_rivals(e, account)
        elif offer_each_alone(e, account, path) and account.pool.spec.resources and has_two_heads(account):
            offer_rivals(e, account)  # only the earliest of the heads may be offered a second time
        account = account.parent


cdef inline void offer_for(Engine* e, const Request* request, Path path) noexcept nogil:
    # `offer_upward` along a request's whole way: also through a guest's home, if its limits follow the guest.
    if is_any(path) and request.flags & IS_METERED:
        if request.extra.home != NULL:
            offer_upward(e, request.extra.home, ANY)
        if request.account.pool.spec.primary != NONE:  # it draws on the buckets of the replica's pool
            offer_upward(e, &primary_of(e, request.account.pool).account, ANY)
    offer_upward(e, request.account, path)


cdef inline void offer_after_charge(Engine* e, const Request* request, Path path) noexcept nogil:
    # Must follow a change to a request's grant, since more or less use can stop or free an account's head.
    cdef Account* account = request.account
    if is_any(path) and request.flags & IS_METERED and e.metered_waiters:
        offer_for(e, request, path)
    elif rarely((account.offers_follow_use or is_metered(request, path)) and account.pool.account.use.queued):
        while not is_flat(path) and not account.use.queued:
            account = account.parent
        if is_flat(path) or account.kind != POOL_ACCOUNT or account.buckets != NULL:  # `pick` tests the pool's use
            offer_upward(e, account, path)


cdef inline void offer_spread_waiters(Engine* e, const Pool* pool) noexcept nogil:
    # When a node opens or closes, what a waiter for every node would take changes, and with it whether limits stop it.
    cdef const Link* link = pool.queues.next
    while pool.spread_waiters and link.owner != NULL:
        if (<Queue*>link.owner).target == EVERY_NODE:
            offer_upward(e, (<Queue*>link.owner).account, ANY)
        link = link.next
