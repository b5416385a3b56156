# One source, compiled four times, so that a pool pays only for the features that it uses.
#
#   FLAT     each request's path is one group and the pool, and each group has one queue
#   BASIC    it may also have reserves, one level of tenants, nodes, replicas and any order
#   METERED  in the place of replicas, it may have `fair_by`, and rates that follow no guest
#   ANY      it may have everything. This is always right, and only slower
#
# forebay/_compile/paths.py lists the keys of the first three. Functions on the busiest way through the engine take one
# of these as their last argument. Cython makes a copy of the function for each, in which the C compiler drops whatever
# `is_flat(path)`, `has_meters(path)` or `is_any(path)` rules out. The argument has no value at run time.

from base cimport rarely
from engine.records.state cimport IS_METERED, Account, Request

cdef enum:  # a pool's `path`
    FLAT_PATH
    BASIC_PATH
    METERED_PATH
    ANY_PATH

cdef struct FlatPath:
    char unused

cdef struct BasicPath:
    char unused

cdef struct MeteredPath:
    char unused

cdef struct AnyPath:
    char unused

ctypedef FlatPath* Flat
ctypedef BasicPath* Basic
ctypedef MeteredPath* Metered
ctypedef AnyPath* Any

ctypedef fused Path:
    Flat
    Basic
    Metered
    Any

cdef extern from *:
    Flat FLAT "NULL"
    Basic BASIC "NULL"
    Metered METERED "NULL"
    Any ANY "NULL"


cdef inline bint is_flat(Path _path) noexcept nogil:
    return Path is Flat


cdef inline bint has_meters(Path _path) noexcept nogil:
    return Path is Metered or Path is Any


cdef inline bint is_any(Path _path) noexcept nogil:
    return Path is Any


cdef inline int path_length(const Account* account, Path path) noexcept nogil:
    # How many accounts there are from this one up.
    return 2 if is_flat(path) else account.depth


cdef inline bint has_extra(const Request* request, Path path) noexcept nogil:
    # Side records are rare, except in pools that may have meters.
    return request.extra != NULL if has_meters(path) else rarely(request.extra != NULL)


cdef inline bint is_metered(const Request* request, Path path) noexcept nogil:
    return has_meters(path) and request.flags & IS_METERED != 0
