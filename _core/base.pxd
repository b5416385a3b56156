# Whole numbers, the values that stand for "none", and arithmetic that cannot overflow.

from libc.stdint cimport int32_t, int64_t, uint8_t, uint16_t, uint32_t, uint64_t

ctypedef uint8_t u8
ctypedef uint16_t u16
ctypedef int32_t i32
ctypedef uint32_t u32
ctypedef int64_t i64
ctypedef uint64_t u64

cdef extern from "<stdint.h>":
    const i64 UNLIMITED "INT64_MAX"
    const i64 NEVER "INT64_MAX"
    const i64 ABSENT "INT64_MIN"
    const i32 MAX_INDEX "INT32_MAX"

cdef extern from *:
    """
    #define FOREBAY_SECOND_US 1e6
    #define FOREBAY_DAY_US INT64_C(86400000000)
    #define FOREBAY_LAST_US INT64_C(1000000000000000000)
    #ifdef _MSC_VER
    #include <intrin.h>
    static int forebay_highest_bit(uint64_t bits) { unsigned long at; _BitScanReverse64(&at, bits); return (int)at; }
    static int forebay_lowest_bit(uint64_t bits) { unsigned long at; _BitScanForward64(&at, bits); return (int)at; }
    #define forebay_prefetch(address) ((void)(address))
    #else
    #define forebay_highest_bit(bits) (63 - __builtin_clzll(bits))
    #define forebay_lowest_bit(bits) __builtin_ctzll(bits)
    /* Without the empty statement, GCC drops the calls of a function that only prefetches. */
    #define forebay_prefetch(address) do { __builtin_prefetch(address); __asm__ volatile(""); } while (0)
    #endif
    #if (defined(__GNUC__) && __GNUC__ >= 9) || (defined(__clang__) && __clang_major__ >= 13)
    #define forebay_rarely(condition) __builtin_expect_with_probability(!!(condition), 0, 0.9995)
    #else
    #define forebay_rarely(condition) (condition)
    #endif
    #define forebay_usually(condition) (!forebay_rarely(!(condition)))
    #ifdef __SANITIZE_ADDRESS__
    #include <stdlib.h>
    #define forebay_check(condition) ((condition) ? (void)0 : abort())
    #else
    #define forebay_check(condition) ((void)0)
    #endif
    """
    const double SECOND_US "FOREBAY_SECOND_US"
    const i64 DAY_US "FOREBAY_DAY_US"
    const i64 LAST_US "FOREBAY_LAST_US"  # the latest time and the longest duration; a few of these add up safely
    int highest_bit "forebay_highest_bit"(u64 bits) noexcept nogil
    int lowest_bit "forebay_lowest_bit"(u64 bits) noexcept nogil
    void prefetch "forebay_prefetch"(const void* address) noexcept nogil
    # `if rarely(x)` and `if usually(x)` both mean `if x`. They tell the compiler which way a plain request goes if it
    # starts at once, so that its code is inlined and has few jumps. In a host that does much else between its calls,
    # the processor forgets every jump, and pays for each again.
    bint rarely "forebay_rarely"(bint condition) noexcept nogil
    bint usually "forebay_usually"(bint condition) noexcept nogil
    # An assertion in the sanitizer build. Other builds leave it out.
    void check "forebay_check"(bint condition) noexcept nogil

cdef enum:
    NONE = -1        # no index or code
    CACHE_LINE = 64  # bytes


cdef inline void prefetch_all(const void* record, size_t size) noexcept nogil:
    cdef size_t line
    for line in range((size + CACHE_LINE - 1) // CACHE_LINE):
        prefetch(<const char*>record + line * CACHE_LINE)


cdef inline i32 either(bint condition, i32 if_so, i32 if_not) noexcept nogil:
    # `if_so if condition else if_not` without a branch, for a condition (0 or 1) that the processor predicts badly.
    return if_not ^ ((if_so ^ if_not) & -<i32>condition)


cdef inline i64 add_capped(i64 a, i64 b) noexcept nogil:
    # a + b for b >= 0, or UNLIMITED if that would overflow. So a time plus NEVER is NEVER.
    return UNLIMITED if b == UNLIMITED or a > UNLIMITED - b else a + b


cdef inline i64 left_after(i64 a, i64 b) noexcept nogil:
    # a - b for b >= 0, or 0 if b is larger.
    return max(a, b) - b


cdef inline i64 times_capped(i64 a, i64 b) noexcept nogil:
    # a * b for a, b >= 0, or UNLIMITED if that would overflow.
    return UNLIMITED if (a | b) >> 31 and b and a > UNLIMITED // b else a * b


cdef inline i64 floor_divide(i64 a, i64 b) noexcept nogil:
    return a // b - (a % b < 0)


cdef inline u64 product_high(u64 a, u64 b) noexcept nogil:
    # The upper 64 bits of a * b.
    cdef u64 a_low = <u32>a, b_low = <u32>b
    cdef u64 middle = (a >> 32) * b_low + (a_low * b_low >> 32)
    return (a >> 32) * (b >> 32) + (middle >> 32) + ((a_low * (b >> 32) + <u32>middle) >> 32)


cdef inline int compare_ratios(u64 a, u64 a_over, u64 b, u64 b_over) noexcept nogil:
    # The sign of a / a_over - b / b_over, exactly.
    cdef u64 left = 0, right = 0
    if a_over == b_over:
        return (a > b) - (a < b)
    if (a | a_over | b | b_over) >> 32:
        left, right = product_high(a, b_over), product_high(b, a_over)
    if left == right:
        left, right = a * b_over, b * a_over
    return (left > right) - (left < right)
