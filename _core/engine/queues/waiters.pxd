# A queue's own waiters, by priority and then by submission. A new request joins the end of its priority's list, in
# constant time. One that comes out of turn, such as an old request after a fallback, goes into a tree.

from base cimport NONE, either, highest_bit, i32, i64, lowest_bit, rarely, u64, u8
from containers.ring cimport Link
from containers.tree cimport (
    Branch, Rank, copy_rank, first_item, is_linked, outranks, plain_rank, tree_add, tree_next, tree_remove,
)
from engine.records.access cimport (
    entry_of, extra_for, is_preempting, list_append, list_next, list_remove, named_needs, request_at, seniority,
)
from engine.records.paths cimport ANY, Path, has_meters, is_any, is_flat
from engine.records.state cimport ANY_REPLICA, Account, Engine, Pool, Queue, Request


cdef inline Rank rank_in(const Pool* pool, const Request* request) noexcept nogil:
    # A waiter's place by a pool's rules, before fairness. With ageing, a priority is a head start in time.
    cdef i64 priority = request.outcome.priority & pool.spec.priority_mask
    if rarely(pool.spec.ageing_us):
        return plain_rank(0, request.outcome.submitted_us - priority * pool.spec.ageing_us, seniority(request))
    return plain_rank(priority, 0, seniority(request))


cdef inline Rank rank_of(const Request* request) noexcept nogil:
    # A waiter's place among the waiters of its own account.
    return rank_in(request.account.pool, request)


cdef inline bint is_earlier(const Request* a, const Request* b) noexcept nogil:
    cdef Rank a_rank = rank_of(a), b_rank = rank_of(b)
    return outranks(&a_rank, &b_rank)


cdef inline bint is_for(const Queue* queue, const Pool* pool, i32 target, u8 draws) noexcept nogil:
    return queue.target == target and queue.pool == pool and queue.draws == draws


cdef inline bint is_empty(const Queue* queue) noexcept nogil:
    # Whether it has no head.
    return not (queue.occupied | <size_t>queue.late.first | <size_t>queue.offers.first)


cdef inline Queue* queue_for(const Account* account, const Pool* pool, i32 target, u8 draws, u8 holds) noexcept nogil:
    # NULL if there is none.
    cdef Queue* queue = account.queues
    while queue != NULL and (queue.holds != holds or not is_for(queue, pool, target, draws)):
        queue = queue.next
    return queue


cdef inline Queue* queue_of(const Request* request, Path path) noexcept nogil:
    if is_flat(path):
        return request.account.queues
    if not is_any(path):
        return queue_for(request.account, request.account.pool, request.node, request.draws * has_meters(path), 0)
    return queue_for(entry_of(request), request.account.pool, request.node, request.draws, named_needs(request))


cdef inline i32 earlier_head(const Branch* other, i32 head, Rank* rank) noexcept nogil:
    if other == NULL or head != NONE and outranks(rank, &other.rank):
        return head
    copy_rank(rank, &other.rank)
    return other.item


cdef inline i32 aged_head(const Engine* e, const Queue* queue) noexcept nogil:
    # With ageing, the first of any priority's list may be the first of all.
    cdef u64 left = queue.occupied
    cdef i32 head = queue.first[lowest_bit(left)], other
    while left:
        other, left = queue.first[lowest_bit(left)], left & (left - 1)
        head = other if is_earlier(request_at(e, other), request_at(e, head)) else head
    return head


cdef inline i32 first_by_priority(const Engine* e, const Queue* queue, Rank* rank) noexcept nogil:
    cdef i32 head = queue.first[highest_bit(queue.occupied)]
    rank[0] = plain_rank(request_at(e, head).rank, 0, request_at(e, head).outcome.id)
    return head


cdef inline i32 first_of_own(const Engine* e, const Queue* queue, Rank* rank) noexcept nogil:
    cdef i32 head = NONE
    if queue.occupied and queue.pool.spec.ageing_us:
        head = aged_head(e, queue)
        rank[0] = rank_of(request_at(e, head))
    elif queue.occupied:
        head = first_by_priority(e, queue, rank)
    return earlier_head(queue.late.first, head, rank)


cdef inline i32 head_of(const Engine* e, const Queue* queue, Rank* rank, Path path) noexcept nogil:
    # The first of a queue's own waiters and of those offered to it, or NONE. Writes its place to `rank`.
    cdef i32 head = NONE
    if rarely(queue.late.first != NULL or is_any(path) and queue.pool.spec.ageing_us != 0):
        head = first_of_own(e, queue, rank)
    elif queue.occupied:
        head = first_by_priority(e, queue, rank)
    return head if is_flat(path) else earlier_head(queue.offers.first, head, rank)


cdef inline i32 first_in(const Engine* e, const Queue* queue) noexcept nogil:
    cdef Rank rank
    return NONE if queue == NULL else head_of(e, queue, &rank, ANY)


cdef inline bint add_waiter(Engine* e, Queue* queue, i32 index, Path path) noexcept nogil:
    # False if it is sure not to be the head.
    cdef Request* request = request_at(e, index)
    cdef int priority = request.rank
    cdef u64 ahead = queue.occupied >> priority
    cdef i32 first = either(ahead & 1U, queue.first[priority], index)
    cdef bint is_ageing = is_any(path) and queue.pool.spec.ageing_us != 0
    cdef const Request* last
    request.previous = index
    last = request_at(e, request_at(e, first).previous)
    if rarely(
        request.outcome.id < last.outcome.id
        or seniority(request) != request.outcome.id
        or is_ageing and is_earlier(request, last)
    ):
        tree_add(&queue.late, &extra_for(e, index).late_entry, index, rank_of(request))
        return True
    queue.occupied |= (<u64>1) << priority
    queue.first[priority] = list_append(e, first, index)
    return ahead == 0 or is_ageing


cdef inline void remove_waiter(Engine* e, Queue* queue, i32 index) noexcept nogil:
    cdef const Request* request = request_at(e, index)
    cdef int priority = request.rank
    if rarely(request.extra != NULL) and is_linked(&request.extra.late_entry):
        tree_remove(&queue.late, &request.extra.late_entry)
    else:
        queue.occupied ^= (<u64>(request.next == index)) << priority
        queue.first[priority] = list_remove(e, queue.first[priority], index)


cdef inline i32 first_waiter_from(const Link* link) noexcept nogil:
    cdef const Queue* queue = <Queue*>link.owner
    while queue != NULL and (queue.target == ANY_REPLICA or not queue.occupied and queue.late.first == NULL):
        queue = <Queue*>queue.in_pool.next.owner
    if queue == NULL:
        return NONE
    return queue.first[lowest_bit(queue.occupied)] if queue.occupied else first_item(&queue.late)


cdef inline i32 first_waiter(const Pool* pool) noexcept nogil:
    # This and `next_waiter` go through all the waiters of a pool, in no particular order. NONE ends them.
    return first_item(&pool.preempting) if pool.preempting.size else first_waiter_from(pool.queues.next)


cdef inline i32 next_waiter(const Engine* e, i32 index) noexcept nogil:
    cdef const Request* request = request_at(e, index)
    cdef const Queue* queue = queue_of(request, ANY)
    cdef const Branch* late
    cdef u64 higher
    if is_preempting(request):
        late = tree_next(&request.extra.late_entry)
        return first_waiter_from(request.account.pool.queues.next) if late == NULL else late.item
    late, higher = queue.late.first, queue.occupied >> request.rank >> 1
    if request.extra != NULL and is_linked(&request.extra.late_entry):
        late = tree_next(&request.extra.late_entry)
    elif list_next(e, queue.first[request.rank], index) != NONE:
        return request.next
    elif higher:
        return queue.first[request.rank + 1 + lowest_bit(higher)]
    return first_waiter_from(queue.in_pool.next) if late == NULL else late.item
