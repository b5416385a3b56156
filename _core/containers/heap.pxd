# A binary heap with at most one time for each item. Items are small whole numbers, and ties go by `order`.

from base cimport NEVER, NONE, i32, i64
from containers.arena cimport Arena, arena_destroy, arena_init, arena_reserve

cdef struct Due:
    i64 time_us
    i64 order
    i32 item

cdef struct Heap:
    Arena entries    # of Due, in heap order
    Arena positions  # of i32: where each item is in `entries`, or NONE
    i32 size
    i64 first_us     # the earliest time, or NEVER


cdef inline void heap_init(Heap* heap) noexcept nogil:
    arena_init(&heap.entries, sizeof(Due))
    arena_init(&heap.positions, sizeof(i32))
    heap.size = 0
    heap.first_us = NEVER


cdef inline void heap_destroy(Heap* heap) noexcept nogil:
    arena_destroy(&heap.entries)
    arena_destroy(&heap.positions)


cdef inline bint heap_reserve(Heap* heap, i64 items) noexcept nogil:
    # Makes room for every item below `items`.
    if not (arena_reserve(&heap.entries, items) and arena_reserve(&heap.positions, items)):
        return False
    while heap.positions.size < items:
        (<i32*>heap.positions.data)[heap.positions.size] = NONE
        heap.positions.size += 1
    return True


cdef inline i32 heap_first(const Heap* heap) noexcept nogil:
    return (<Due*>heap.entries.data).item


cdef inline bint sooner(const Due* a, const Due* b) noexcept nogil:
    return a.order < b.order if a.time_us == b.time_us else a.time_us < b.time_us


cdef inline void heap_place(Heap* heap, i64 hole, Due due) noexcept nogil:
    # Sinks the hole to a leaf, then raises it to where `due` belongs: fewer unpredictable branches than stopping early.
    cdef Due* entries = <Due*>heap.entries.data
    cdef i32* positions = <i32*>heap.positions.data
    cdef i64 size = heap.size, other = 2 * hole + 1
    while other < size:
        if other + 1 < size:
            other += sooner(&entries[other + 1], &entries[other])
        entries[hole] = entries[other]
        positions[entries[hole].item] = <i32>hole
        hole, other = other, 2 * other + 1
    while hole > 0 and sooner(&due, &entries[(hole - 1) >> 1]):
        entries[hole] = entries[(hole - 1) >> 1]
        positions[entries[hole].item] = <i32>hole
        hole = (hole - 1) >> 1
    entries[hole] = due
    positions[due.item] = <i32>hole
    heap.first_us = entries[0].time_us


cdef inline void heap_remove(Heap* heap, i32 item) noexcept nogil:
    cdef i32* position = <i32*>heap.positions.data + item
    cdef i32 hole = position[0]
    if hole == NONE:
        return
    position[0] = NONE
    heap.size -= 1
    if hole < heap.size:
        heap_place(heap, hole, (<Due*>heap.entries.data)[heap.size])
    elif heap.size == 0:
        heap.first_us = NEVER


cdef inline void heap_set(Heap* heap, i32 item, i64 time_us, i64 order) noexcept nogil:
    # A time of NEVER removes the item.
    cdef i32 hole = (<i32*>heap.positions.data)[item]
    if time_us == NEVER:
        heap_remove(heap, item)
    elif hole == NONE:
        heap.size += 1
        heap_place(heap, heap.size - 1, Due(time_us, order, item))
    elif (<Due*>heap.entries.data)[hole].time_us != time_us:
        heap_place(heap, hole, Due(time_us, order, item))
