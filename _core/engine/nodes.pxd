# Which nodes a request needs, and which it gets.

from base cimport NONE, UNLIMITED, compare_ratios, i32, i64
from engine.state cimport ANY_NODE, EVERY_NODE, Engine, Node, Request, extra_of, node_at, pool_of, target_of
from engine.tables cimport (
    COST, NODE, ROAM, ROWS, SPREAD, SPREAD_ABOVE_COST, SPREAD_ABOVE_ROWS, Ask, GroupSpec, PoolSpec, Span, given_or, has,
    setting,
)


cdef inline Node* member(const Engine* e, i32 position) noexcept nogil:
    return node_at(e, e.tables.members[position])


cdef inline bint large_enough(const Node* node, i64 need) noexcept nogil:
    return node.spec.slots > 0 and need <= node.spec.capacity


cdef inline bint node_has_room(const Node* node, i64 need) noexcept nogil:
    return node.use.running < node.spec.slots and need <= node.spec.capacity - node.use.units


cdef inline i32 named_target(
    const Engine* e, const Ask* ask, const GroupSpec* group, const PoolSpec* pool
) noexcept nogil:
    # EVERY_NODE, the request's own node, or NONE if any will do.
    cdef i32 position
    if (
        setting(ask, group, SPREAD)
        or given_or(ask, COST, 0) > setting(ask, group, SPREAD_ABOVE_COST)
        or given_or(ask, ROWS, 0) > setting(ask, group, SPREAD_ABOVE_ROWS)
    ):
        return EVERY_NODE
    if has(ask, NODE) and not setting(ask, group, ROAM):
        for position in range(pool.nodes.start, pool.nodes.stop):
            if member(e, position).spec.name == ask.value[NODE]:
                return e.tables.members[position]
    return NONE


cdef inline i32 target_in(
    const Engine* e, const Ask* ask, const GroupSpec* group, const PoolSpec* pool, i64 need
) noexcept nogil:
    # The target of a request in a pool with nodes, or NONE if it is too large for them.
    cdef i32 target = named_target(e, ask, group, pool), enough = 0, position
    if target >= 0:
        return target if large_enough(node_at(e, target), need) else NONE
    for position in range(pool.nodes.start, pool.nodes.stop):
        enough += large_enough(member(e, position), need)
    if target == EVERY_NODE:
        return target if enough == pool.nodes.stop - pool.nodes.start and need <= group.largest // enough else NONE
    return ANY_NODE - enough if enough else NONE


cdef inline bint needs(const Engine* e, const Request* request, i32 code) noexcept nogil:
    cdef i32 target = target_of(e, request)
    cdef const Node* node = node_at(e, code)
    return node.is_open and (code == target if target >= 0 else large_enough(node, request.need))


cdef inline i32 count_needed(const Engine* e, const Request* request) noexcept nogil:
    cdef Span nodes = pool_of(e, request).spec.nodes
    cdef i32 count = 0, position
    if target_of(e, request) >= 0:
        return node_at(e, target_of(e, request)).is_open
    for position in range(nodes.start, nodes.stop):
        count += needs(e, request, e.tables.members[position])
    return count


cdef inline bint less_loaded(const Node* a, const Node* b) noexcept nogil:
    cdef i64 a_over = 1 if a.spec.capacity == UNLIMITED else max(a.spec.capacity, 1)
    cdef i64 b_over = 1 if b.spec.capacity == UNLIMITED else max(b.spec.capacity, 1)
    return compare_ratios(a.use.units, a_over, b.use.units, b_over) < 0


cdef inline bint available(const Engine* e, const Node* node, i64 need, bint heeds_holds) noexcept nogil:
    return node.is_open and node_has_room(node, need) and not (heeds_holds and node.held == e.walk)


cdef inline i32 choose_node(const Engine* e, const Request* request, bint heeds_holds) noexcept nogil:
    # The node on which a request can start now, or EVERY_NODE, or NONE.
    cdef Span nodes = pool_of(e, request).spec.nodes
    cdef i32 target = target_of(e, request), best = NONE, position
    cdef i64 preferred = NONE if target == EVERY_NODE else given_or(&extra_of(e, request).ask, NODE, NONE)
    cdef const Node* node
    if target >= 0:
        return target if available(e, node_at(e, target), request.need, heeds_holds) else NONE
    for position in range(nodes.start, nodes.stop):
        node = member(e, position)
        if available(e, node, request.need, heeds_holds):
            if node.spec.name == preferred:
                return e.tables.members[position]
            if best == NONE or less_loaded(node, node_at(e, best)):
                best = e.tables.members[position]
        elif target == EVERY_NODE and node.is_open:
            return NONE
    return EVERY_NODE if target == EVERY_NODE and best != NONE else best


cdef inline bint hold(Engine* e, i32 code) noexcept nogil:
    cdef bint is_new = node_at(e, code).held != e.walk
    node_at(e, code).held = e.walk
    return is_new


cdef inline i32 hold_needed(Engine* e, const Request* request) noexcept nogil:
    # Holds back the nodes that a request needs, for the rest of this walk. Returns how many were not held before.
    cdef Span nodes = pool_of(e, request).spec.nodes
    cdef i32 count = 0, position
    if target_of(e, request) >= 0:
        return hold(e, target_of(e, request))
    for position in range(nodes.start, nodes.stop):
        if needs(e, request, e.tables.members[position]):
            count += hold(e, e.tables.members[position])
    return count
