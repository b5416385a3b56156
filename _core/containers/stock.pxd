# Records of one size that never move, so that they can point at each other. Memory comes in chunks, and is kept until
# the stock is destroyed. A record that is given back is linked to the next free one through its first eight bytes.

from cpython.mem cimport PyMem_RawFree, PyMem_RawMalloc
from libc.string cimport memset

from base cimport CACHE_LINE, check, i64, rarely

cdef enum:
    # A record that fills a line of the cache starts where one does. This is room to get there, after the address of
    # the chunk before.
    CHUNK_HEADER = CACHE_LINE + 8

cdef struct Stock:
    size_t width  # bytes in a record
    i64 used      # records that are taken
    i64 capacity  # records in all chunks
    void* free    # the first record that was given back, or NULL
    char* fresh   # the part of the newest chunk that was never taken runs from here
    char* end     # to here
    void* chunk   # the newest


cdef inline void stock_init(Stock* stock, size_t width) noexcept nogil:
    memset(stock, 0, sizeof(Stock))
    stock.width = width if width < CACHE_LINE else (width + CACHE_LINE - 1) // CACHE_LINE * CACHE_LINE


cdef inline void stock_destroy(Stock* stock) noexcept nogil:
    cdef void* earlier
    while stock.chunk != NULL:
        earlier = (<void**>stock.chunk)[0]
        PyMem_RawFree(stock.chunk)
        stock.chunk = earlier


cdef inline bint stock_grow(Stock* stock, i64 count) noexcept nogil:
    cdef char* chunk = NULL
    if <size_t>count < (<size_t>-1) // 2 // stock.width:
        chunk = <char*>PyMem_RawMalloc(CHUNK_HEADER + <size_t>count * stock.width)
    if chunk == NULL:
        return False
    while stock.fresh != stock.end:
        (<void**>stock.fresh)[0], stock.free = stock.free, stock.fresh
        stock.fresh += stock.width
    (<void**>chunk)[0], stock.chunk = stock.chunk, chunk
    stock.fresh = chunk + CHUNK_HEADER - <size_t>(chunk + CHUNK_HEADER) % CACHE_LINE
    stock.end, stock.capacity = stock.fresh + <size_t>count * stock.width, stock.capacity + count
    return True


cdef inline bint stock_reserve(Stock* stock, i64 more) noexcept nogil:
    # Makes sure that `more` records can be taken. False, with nothing changed, if there is no memory.
    cdef i64 missing = stock.used + more - stock.capacity
    return missing <= 0 or stock_grow(stock, max(missing, stock.capacity // 2))


cdef inline void* stock_take(Stock* stock) noexcept nogil:
    # A record with any contents.
    cdef void* record = stock.free
    stock.used += 1
    check(stock.used <= stock.capacity)
    if rarely(record == NULL):
        stock.fresh += stock.width
        return stock.fresh - stock.width
    stock.free = (<void**>record)[0]
    return record


cdef inline void* stock_take_zeros(Stock* stock) noexcept nogil:
    return memset(stock_take(stock), 0, stock.width)


cdef inline void stock_give(Stock* stock, void* record) noexcept nogil:
    (<void**>record)[0] = stock.free
    stock.free = record
    stock.used -= 1
