# Gives each distinct string of bytes a code, from 0 in order of first appearance.

from cpython.mem cimport PyMem_RawCalloc, PyMem_RawFree
from libc.string cimport memcpy

from base cimport MAX_INDEX, NONE, i32, i64, rarely, u8, u32, u64

cdef struct Known:  # a string, whose bytes stay the caller's
    const u8* data  # NULL in an empty place
    i64 size
    u64 hash
    i32 code
    i32 form  # strings of different forms differ, whatever their bytes

cdef struct Distinct:  # a table of zeros is empty
    Known* places
    int bits  # it has 2 ** bits places, and uses at most a quarter
    i32 count
    u64 seed  # random, so that no log can be made to collide. Codes do not depend on it


cdef inline u64 word_at(const u8* data, size_t size) noexcept nogil:
    cdef u64 word = 0
    memcpy(&word, data, size)
    return word


cdef inline u64 mixed(u64 hash, u64 word) noexcept nogil:
    hash = (hash ^ word) * 0x9E3779B97F4A7C15ULL
    return hash ^ (hash >> 29)


cdef inline u64 last_word(const u8* data, i64 size) noexcept nogil:
    # It overlaps the one before, so that no byte is read alone or beyond the end. It has all of a shorter string.
    if size >= 8:
        return word_at(data + size - 8, 8)
    if size >= 4:
        return word_at(data, 4) << 32 | <u32>word_at(data + size - 4, 4)
    return data[0] << 16 | data[size // 2] << 8 | data[size - 1] if size else 0


cdef inline u64 hash_of(u64 seed, const u8* data, i64 size) noexcept nogil:
    cdef u64 hash = mixed(seed, size)
    cdef i64 at = 0
    while at + 8 < size:
        hash, at = mixed(hash, word_at(data + at, 8)), at + 8
    return mixed(hash, last_word(data, size)) * (seed | 1U)


cdef inline bint are_equal(const u8* a, const u8* b, i64 size) noexcept nogil:
    # Most texts are short, and a call of `memcmp` takes longer than they do.
    cdef u64 difference = last_word(a, size) ^ last_word(b, size)
    cdef i64 at = 0
    while at + 8 < size:
        difference, at = difference | word_at(a + at, 8) ^ word_at(b + at, 8), at + 8
    return not difference


cdef inline Known* place_of(const Distinct* table, const Known* text) noexcept nogil:
    cdef size_t at = text.hash >> (64 - table.bits)
    cdef Known* known = &table.places[at]
    while known.data != NULL and rarely(
        known.hash != text.hash or known.size != text.size or known.form != text.form
        or not are_equal(known.data, text.data, text.size)
    ):
        at = (at + 1) & ((<size_t>1 << table.bits) - 1)
        known = &table.places[at]
    return known


cdef inline bint distinct_grow(Distinct* table) noexcept nogil:
    # False, with nothing changed, if there is no memory.
    cdef Distinct larger = Distinct(NULL, max(table.bits + 1, 11), table.count, table.seed)
    cdef size_t at
    larger.places = <Known*>PyMem_RawCalloc(<size_t>1 << larger.bits, sizeof(Known))
    if larger.places == NULL:
        return False
    for at in range(0 if table.places == NULL else <size_t>1 << table.bits):
        if table.places[at].data != NULL:
            place_of(&larger, &table.places[at])[0] = table.places[at]
    PyMem_RawFree(table.places)
    table[0] = larger
    return True


cdef inline i32 distinct_code(Distinct* table, const void* data, i64 size, i32 form) noexcept nogil:
    # NONE if there is no memory. The bytes of a new string must stay where they are.
    cdef Known text = Known(<const u8*>data, size, hash_of(table.seed, <const u8*>data, size), table.count, form)
    cdef Known* known
    if rarely(table.count >= (<i64>1 << table.bits) // 4) and (table.count == MAX_INDEX or not distinct_grow(table)):
        return NONE
    known = place_of(table, &text)
    if rarely(known.data == NULL):
        known[0] = text
        table.count += 1
    return known.code
