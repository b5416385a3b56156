# Whole numbers of 128 bits, from 0 up, for the products that token buckets and fair shares need exactly.

from base cimport UNLIMITED, i64, product_high, u64

cdef struct Wide:
    u64 high
    u64 low


cdef inline Wide wide_product(u64 a, u64 b) noexcept nogil:
    return Wide(product_high(a, b) if (a | b) >> 32 else 0, a * b)


cdef inline bint wide_exceeds(Wide a, Wide b) noexcept nogil:
    return a.high + (a.low > b.low) > b.high


cdef inline Wide wide_sum(Wide a, Wide b) noexcept nogil:
    # Stops growing at about 2 ** 126, so that it never wraps.
    return Wide(min(a.high + b.high + (a.low + b.low < a.low), (<u64>1) << 62), a.low + b.low)


cdef inline Wide wide_left_after(Wide a, Wide b) noexcept nogil:
    # a - b, or 0 if b is larger.
    return Wide(a.high - b.high - (a.low < b.low), a.low - b.low) if wide_exceeds(a, b) else Wide(0, 0)


cdef inline i64 wide_quotient(Wide a, i64 divisor) noexcept nogil:
    # Rounded down, and at most UNLIMITED.
    cdef u64 rest = a.high, quotient = 0
    cdef int place
    if a.high >= <u64>divisor:
        return UNLIMITED
    if a.high == 0:
        quotient = a.low // <u64>divisor
    else:  # long division, a bit at a time
        for place in range(63, -1, -1):
            rest = rest << 1 | (a.low >> place) & 1U
            quotient = quotient << 1 | (rest >= <u64>divisor)
            rest -= <u64>divisor * (quotient & 1U)
    return <i64>min(quotient, <u64>UNLIMITED)


cdef inline i64 wide_quotient_up(Wide a, i64 divisor) noexcept nogil:
    return wide_quotient(wide_sum(a, Wide(0, divisor - 1)), divisor)
