# One source, compiled three times, so that a pool pays only for the features that it uses.
#
#   FLAT   each request's path is one group and the pool, and each group has one queue
#   BASIC  it may also have reserves, one level of tenants, nodes, replicas and any order
#   ANY    it may have everything. This is always right, and only slower
#
# forebay/_compile/paths.py lists the keys of the first two. Functions on the busiest way through the engine take one of
# these as their last argument. Cython makes a copy of the function for each, in which the C compiler drops whatever
# `is_flat(path)` or `is_any(path)` rules out. The argument has no value at run time.

from base cimport rarely
from engine.records.state cimport Account, Request

cdef enum:  # a pool's `path`
    IS_FLAT
    IS_BASIC
    IS_ANY

cdef struct FlatPath:
    char unused

cdef struct BasicPath:
    char unused

cdef struct AnyPath:
    char unused

ctypedef FlatPath* Flat
ctypedef BasicPath* Basic
ctypedef AnyPath* Any

ctypedef fused Path:
    Flat
    Basic
    Any

cdef extern from *:
    Flat FLAT "NULL"
    Basic BASIC "NULL"
    Any ANY "NULL"


cdef inline bint is_flat(Path _path) noexcept nogil:
    return Path is Flat


cdef inline bint is_any(Path _path) noexcept nogil:
    return Path is Any


cdef inline int path_length(const Account* account, Path path) noexcept nogil:
    # How many accounts there are from this one up.
    return 2 if is_flat(path) else account.depth


cdef inline bint has_extra(const Request* request, Path path) noexcept nogil:
    # Side records are rare, except in the pools that need the general copy.
    return request.extra != NULL if is_any(path) else rarely(request.extra != NULL)
