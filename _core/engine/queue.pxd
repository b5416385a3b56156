# Waiters by priority, then by submission. A new request joins the end of a list, in constant time.
# One that arrives out of turn, by a fallback say, goes into the tree.

from base cimport NONE, either, highest_bit, i32, rarely, u64
from containers.tree cimport item_at, plain_rank, tree_first, tree_insert, tree_remove
from engine.state cimport Engine, Queue, Request, extra_of, request_at


cdef inline bint earlier(const Request* a, const Request* b) noexcept nogil:
    if a.rank != b.rank:
        return a.rank > b.rank
    return a.outcome.id < b.outcome.id


cdef inline i32 first_of_both(const Engine* e, i32 tree, i32 listed) noexcept nogil:
    cdef i32 other = item_at(&e.forest, tree_first(&e.forest, tree))
    return other if listed == NONE or earlier(request_at(e, other), request_at(e, listed)) else listed


cdef inline i32 queue_first(const Engine* e, const Queue* queue) noexcept nogil:
    cdef i32 listed = queue.first[highest_bit(queue.occupied)] if queue.occupied else NONE
    return first_of_both(e, queue.sorted, listed) if rarely(queue.sorted != NONE) else listed


cdef inline i32 insert_sorted(Engine* e, i32* tree, i32 index) noexcept nogil:
    cdef const Request* request = request_at(e, index)
    return tree_insert(&e.forest, tree, plain_rank(index, request.rank, 0, request.outcome.id))


cdef inline void queue_add(Engine* e, Queue* queue, i32 index) noexcept nogil:
    cdef Request* request = request_at(e, index)
    cdef int priority = request.rank
    cdef i32 first = either((queue.occupied >> priority) & 1U, queue.first[priority], index), last
    request.previous = index
    last = request_at(e, first).previous
    if rarely(request.outcome.id < request_at(e, last).outcome.id):
        extra_of(e, request).sorted_entry = insert_sorted(e, &queue.sorted, index)  # it has moved, so it has one
        return
    queue.occupied |= (<u64>1) << priority
    queue.first[priority], request.next, request.previous = first, first, last
    request_at(e, last).next = request_at(e, first).previous = index


cdef inline void queue_remove(Engine* e, Queue* queue, i32 index) noexcept nogil:
    cdef Request* request = request_at(e, index)
    cdef int priority = request.rank
    if rarely(request.extra != NONE) and extra_of(e, request).sorted_entry != NONE:
        tree_remove(&e.forest, &queue.sorted, &extra_of(e, request).sorted_entry)
        return
    queue.occupied ^= (<u64>(request.next == index)) << priority
    queue.first[priority] = either(queue.first[priority] == index, request.next, queue.first[priority])
    request_at(e, request.previous).next = request.next
    request_at(e, request.next).previous = request.previous
