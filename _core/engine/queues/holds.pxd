# Who holds back whom, among the heads of one account's queues.
#
# An account has several queues when its waiters differ in where they can run or in what they need. A head that one of
# the account's limits stops holds back the later heads that the same limit applies to, and no others:
#
#   slots or capacity         the later heads in the account's own pool, in the same `Line`
#   those, with `everywhere`  all later heads
#   a bucket                  the later heads that draw on it, in any pool. The stopped head is the bucket's holder
#   a named resource          in a pool or a group with children: the later heads that need it
#
# In the last case, each head also sets aside what it needs, so that later ones cannot starve it. For example, 8 units
# and no GPU are free, and the first head needs 6 units and a GPU. A later head that needs only units may pass it, but
# with at most 2. `is_held` gives the verdict, once the `find_` functions have run for the account.

from base cimport NEVER, NONE, add_capped, i32, i64, lowest_bit, rarely, u32
from containers.timeline cimport Room, plus
from containers.tree cimport Branch, Rank, Tree, is_linked, outranks, plain_rank, tree_add, tree_next
from engine.accounts.limits cimport account_stops, free_shared, lacking_at, shared_need, stops_guest
from engine.accounts.rates cimport amount_of, lacks, set_refill_timer, time_to_fill
from engine.accounts.resources cimport named_added, named_free
from engine.queues.waiters cimport first_in, head_of, is_for, rank_in
from engine.records.access cimport named_needs, request_at
from engine.records.paths cimport ANY, Path, has_places, is_any, is_flat
from engine.records.policy cimport SLOTS_BIT, UNITS_BIT
from engine.records.settings cimport MAX_AMOUNTS
from engine.records.state cimport (
    ANY_REPLICA, GROUP_ACCOUNT, POOL_ACCOUNT, WITHIN_RESERVE, Account, Bucket, Engine, Pool, Queue, Request,
)

cdef enum Line:  # the kinds of queue. Slots and capacity hold heads back only within one kind
    FIRST_LINE   # ordinary queues
    SPILL_LINE   # waiters that may go to a replica
    SECOND_LINE  # waiters within a firm reserve

cdef struct Aside:          # what the earlier heads at one account have set aside, for those that are tested after them
    u32 lacking             # the resources that any of them lacks
    Room room               # slots and units
    i64 named[MAX_AMOUNTS]  # named resources, by amount

cdef struct Stop:  # the earliest head that an account's slots or capacity stop
    i32 head       # or NONE
    Rank rank


cdef inline Line line_of(const Queue* queue) noexcept nogil:
    return SPILL_LINE if queue.target == ANY_REPLICA else SECOND_LINE if queue.target == WITHIN_RESERVE else FIRST_LINE


cdef inline bint sets_aside(const Account* account) noexcept nogil:
    # Whether a group's heads set aside what they need. A pool's heads do so too, in order.pxd.
    return account.pool.spec.resources != 0 and account.kind == GROUP_ACCOUNT and account.group.spec.has_children != 0


cdef inline bint stops_in_queue(const Queue* queue, const Request* request, Path path) noexcept nogil:
    # Whether the slots or capacity of a queue's account stop a waiter there. The pool's are tested later, by `pick`.
    cdef const Account* account = queue.account
    if is_flat(path):
        return account_stops(account, request, path)
    if not account.is_limited or account.kind == POOL_ACCOUNT:
        return False
    if is_any(path) and rarely(queue.pool != account.pool):
        return account.spec.everywhere and stops_guest(account, request)
    if has_places(path) and rarely(queue.target == ANY_REPLICA) and account.kind == GROUP_ACCOUNT:
        return request.need > account.limit.capacity - account.use.units  # a group's slots do not bind replicas
    return account_stops(account, request, path)


cdef inline bint is_before(const Engine* e, const Account* account, i32 a, i32 b) noexcept nogil:
    # Compares two waiters, which may be in different pools, as the account's own pool would without fairness.
    # NONE comes after every waiter.
    cdef Rank a_rank, b_rank
    if a == NONE or b == NONE:
        return a != NONE
    a_rank, b_rank = rank_in(account.pool, request_at(e, a)), rank_in(account.pool, request_at(e, b))
    return outranks(&a_rank, &b_rank)


cdef inline Stop first_stopped(const Engine* e, const Account* account, Line line) noexcept nogil:
    # The earliest head in one line that the account's slots or capacity stop. With `everywhere`, in any line.
    cdef const Queue* queue = account.queues if account.is_limited else NULL
    cdef Stop stop = Stop(NONE, plain_rank(0, 0, 0))
    cdef Rank rank = stop.rank
    cdef i32 head
    while queue != NULL:
        if account.spec.everywhere or line_of(queue) == line:
            head = head_of(e, queue, &rank, ANY)
            if head != NONE and stops_in_queue(queue, request_at(e, head), ANY):
                if account.spec.everywhere:
                    rank = rank_in(account.pool, request_at(e, head))
                if stop.head == NONE or outranks(&rank, &stop.rank):
                    stop = Stop(head, rank)
        queue = queue.next
    return stop


cdef inline i32 first_lacking(const Engine* e, const Account* account, const Bucket* bucket) noexcept nogil:
    # The earliest head whose need a bucket lacks, or NONE.
    cdef const Queue* queue = account.queues
    cdef i32 first = NONE, head
    while queue != NULL:
        head = first_in(e, queue)
        if is_before(e, account, head, first) and lacks(e, bucket, request_at(e, head)):
            first = head
        queue = queue.next
    return first


cdef inline void set_holder(Engine* e, Account* account, Bucket* bucket, i32 holder) noexcept nogil:
    # The bucket's timer is set to when it will have refilled enough for that waiter.
    bucket.holder = holder
    if holder != NONE:
        set_refill_timer(e, account, bucket, add_capped(e.now_us, time_to_fill(e, bucket, request_at(e, holder))))
    elif is_linked(&bucket.timer):
        set_refill_timer(e, account, bucket, NEVER)


cdef inline void find_bucket_holders(Engine* e, Account* account) noexcept nogil:
    cdef Bucket* bucket = account.buckets
    while bucket != NULL:
        set_holder(e, account, bucket, first_lacking(e, account, bucket))
        bucket = bucket.next


cdef inline bint has_bucket_holder(const Account* account) noexcept nogil:
    cdef const Bucket* bucket = account.buckets
    while bucket != NULL and bucket.holder == NONE:
        bucket = bucket.next
    return bucket != NULL


cdef inline bint waits_for_tokens(Engine* e, Account* account, i32 head) noexcept nogil:
    # `find_bucket_holders` for an account that has at most this one head. True if that is a holder.
    cdef Bucket* bucket = account.buckets
    cdef bint waits = False
    while bucket != NULL:
        set_holder(e, account, bucket, head if head != NONE and lacks(e, bucket, request_at(e, head)) else NONE)
        waits, bucket = waits or bucket.holder != NONE, bucket.next
    return waits


cdef inline i32 bucket_holder_of(const Engine* e, const Account* account, i32 index) noexcept nogil:
    # The holder of a bucket that a waiter draws on, if that is the waiter itself or an earlier one. Else NONE.
    cdef const Bucket* bucket = account.buckets
    while bucket != NULL:
        if bucket.holder != NONE and amount_of(request_at(e, index), bucket.spec.field):
            if not is_before(e, account, index, bucket.holder):
                return bucket.holder
        bucket = bucket.next
    return NONE


cdef inline void clear_aside(Aside* aside, const Pool* pool) noexcept nogil:
    cdef u32 resources = pool.spec.resources
    aside.lacking, aside.room = 0, Room(0, 0)
    while resources:
        aside.named[lowest_bit(resources)], resources = 0, resources & (resources - 1)


cdef inline bint passes_and_sets_aside(Aside* aside, const Account* account, const Request* head) noexcept nogil:
    # True if a head fits beside what the earlier ones have set aside. Unless it is held back, it sets aside its own
    # share of what is free. Call this for each head in order, after `clear_aside`.
    cdef u32 resources = named_needs(head), lacking
    cdef Room added, free
    cdef i64 more, left
    cdef int at
    if aside.lacking & (resources | UNITS_BIT | SLOTS_BIT):
        return False
    lacking, added, free = lacking_at(account, head), shared_need(head, account), free_shared(account)
    lacking |= UNITS_BIT * (added.units > free.units - aside.room.units)
    lacking |= SLOTS_BIT * (added.slots > free.slots - aside.room.slots)
    if not lacking & (UNITS_BIT | SLOTS_BIT):
        aside.room = plus(aside.room, added)
    while resources:
        at, resources = lowest_bit(resources), resources & (resources - 1)
        more, left = named_added(head, account, at), named_free(&account.holdings[at]) - aside.named[at]
        lacking |= <u32>(more > left) << at
        aside.named[at] += min(more, left)
    aside.lacking |= lacking
    return not lacking


cdef inline Tree heads_in_order(const Engine* e, const Account* account) noexcept nogil:
    # The heads of a group with children, except those that its buckets hold back. The tree is built from the queues'
    # `in_order`, so the next call for this account overwrites it.
    cdef Queue* queue = account.queues
    cdef Tree heads = Tree(NULL, NULL, 0)
    cdef Rank rank
    cdef i32 head
    while queue != NULL:
        head, queue.is_behind = NONE, False
        if account.is_limited and queue.pool == account.pool and line_of(queue) == FIRST_LINE:
            head = head_of(e, queue, &rank, ANY)
        if head != NONE and bucket_holder_of(e, account, head) == NONE:
            queue.in_order.owner = queue
            tree_add(&heads, &queue.in_order, head, rank)
        queue = queue.next
    return heads


cdef inline void find_heads_behind(const Engine* e, Account* account) noexcept nogil:
    # Sets `is_behind` on each queue of a group with children whose head does not fit beside the earlier heads.
    cdef const Branch* branch = heads_in_order(e, account).first
    cdef Aside aside
    clear_aside(&aside, account.pool)
    while branch != NULL:
        (<Queue*>branch.owner).is_behind = not passes_and_sets_aside(&aside, account, request_at(e, branch.item))
        branch = tree_next(branch)


cdef inline void find_later_heads(const Engine* e, Account* leaf) noexcept nogil:
    # Within a leaf, nobody passes a waiter for needing other resources. So of its queues that differ only in `holds`,
    # all but the one with the earliest head get `is_behind`. Such queues are neighbours in the account's list.
    cdef Queue* queue = leaf.queues
    cdef Queue* first = NULL
    cdef Rank rank, first_rank = plain_rank(0, 0, 0)
    while queue != NULL:
        if head_of(e, queue, &rank, ANY) != NONE:
            if first == NULL or not is_for(queue, first.pool, first.target, first.draws):
                first, first_rank = queue, rank
            elif outranks(&rank, &first_rank):
                first.is_behind, first, first_rank = True, queue, rank
            queue.is_behind = queue != first
        queue = queue.next


cdef inline void find_resource_holders(const Engine* e, Account* account) noexcept nogil:
    # Brings the queues' `is_behind` up to date. `find_bucket_holders` must come first.
    if sets_aside(account):
        find_heads_behind(e, account)
    elif account.pool.spec.resources and account.kind == GROUP_ACCOUNT:
        find_later_heads(e, account)


cdef inline bint is_held(
    const Engine* e, const Queue* queue, i32 head, const Rank* rank, const Stop* stop
) noexcept nogil:
    # Whether a head is stopped at its queue's account, or is behind one that is. `stop` is that of its line.
    cdef const Account* account = queue.account
    if queue.is_behind:
        return True
    if stop.head != NONE and not (sets_aside(account) and line_of(queue) == FIRST_LINE):
        if account.spec.everywhere:
            if not is_before(e, account, head, stop.head):
                return True
        elif queue.pool == account.pool and not outranks(rank, &stop.rank):
            return True
    return bucket_holder_of(e, account, head) != NONE
