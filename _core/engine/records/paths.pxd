# One source, compiled four times, so that a pool pays only for the features that it uses.
#
#   FLAT     each request's path is one group and the pool, and each group has one queue
#   METERED  it may also have reserves, one level of tenants, `fair_by`, and rates that follow no guest
#   PLACED   in the place of those meters, it may have nodes, replicas, and the orders fit and backfill
#   ANY      it may have everything. This is always right, and only slower
#
# forebay/_compile/paths.py lists the keys of the first three. Functions on the busiest way through the engine take one
# of these as their last argument. Cython makes a copy of the function for each, in which the C compiler drops whatever
# the tests below rule out, such as `is_flat(path)`. The argument has no value at run time.

from base cimport rarely
from engine.records.state cimport IS_METERED, Account, Request

cdef enum:  # a pool's `path`
    FLAT_PATH
    METERED_PATH
    PLACED_PATH
    ANY_PATH

cdef struct FlatPath:
    char unused

cdef struct MeteredPath:
    char unused

cdef struct PlacedPath:
    char unused

cdef struct AnyPath:
    char unused

ctypedef FlatPath* Flat
ctypedef MeteredPath* Metered
ctypedef PlacedPath* Placed
ctypedef AnyPath* Any

ctypedef fused Path:
    Flat
    Metered
    Placed
    Any

cdef extern from *:
    Flat FLAT "NULL"
    Metered METERED "NULL"
    Placed PLACED "NULL"
    Any ANY "NULL"


cdef inline bint is_flat(Path _path) noexcept nogil:
    return Path is Flat


cdef inline bint has_meters(Path _path) noexcept nogil:
    return Path is Metered or Path is Any


cdef inline bint has_places(Path _path) noexcept nogil:
    return Path is Placed or Path is Any


cdef inline bint is_any(Path _path) noexcept nogil:
    return Path is Any


cdef inline bint rarely_if_simple(bint condition, Path path) noexcept nogil:
    # For reserves, timeouts and pools that come and go: rare in FLAT and METERED pools, and usual in the others.
    return condition if has_places(path) else rarely(condition)


cdef inline int path_length(const Account* account, Path path) noexcept nogil:
    # How many accounts there are from this one up.
    return 2 if is_flat(path) else account.depth


cdef inline bint is_metered(const Request* request, Path path) noexcept nogil:
    return has_meters(path) and rarely(request.flags & IS_METERED != 0)
