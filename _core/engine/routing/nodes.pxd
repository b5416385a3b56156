# Which nodes a request can run on, and which it gets. A node's limits come on top of those of the request's path.

from base cimport NONE, i32, i64, lowest_bit, rarely, u32, u64
from containers.tree cimport Branch, plain_rank, tree_next, tree_seek
from engine.accounts.limits cimport has_room
from engine.accounts.resources cimport named_amount, named_room
from engine.records.access cimport named_needs, node_at
from engine.records.policy cimport UNITS_AT, UNITS_BIT, GroupSpec, PoolSpec, Span, length, setting
from engine.records.settings cimport (
    COST, NODE, ROAM, ROWS, SPREAD, SPREAD_ABOVE_COST, SPREAD_ABOVE_ROWS, Settings, given_or, has,
)
from engine.records.state cimport ANY_NODE, EVERY_NODE, Engine, Node, Pool, Request

cdef enum:
    SPREADING = 1 << SPREAD | 1 << SPREAD_ABOVE_COST | 1 << SPREAD_ABOVE_ROWS


cdef inline Node* member(const Engine* e, i32 position) noexcept nogil:
    # For a position in a pool's span of nodes.
    return node_at(e, e.policy.members[position])


cdef inline Node* node_named(const Engine* e, const PoolSpec* pool, i64 name) noexcept nogil:
    # NULL if the pool has none of that name.
    cdef i32 low = pool.nodes_by_name.start, high = pool.nodes_by_name.stop, middle
    while low < high:
        middle = low + (high - low) // 2
        if member(e, middle).spec.name < name:
            low = middle + 1
        else:
            high = middle
    return member(e, low) if low < pool.nodes_by_name.stop and member(e, low).spec.name == name else NULL


cdef inline u32 needs_on(const Node* node, const Request* request) noexcept nogil:
    # The named resources that a request needs and a node limits.
    return 0 if request.extra == NULL else request.extra.holds & node.account.spec.named_limits


cdef inline bint is_large_enough(const Node* node, const Request* request) noexcept nogil:
    cdef u32 resources = needs_on(node, request)
    while resources:
        if named_amount(request, lowest_bit(resources)) > node.account.holdings[lowest_bit(resources)].spec.limit:
            return False
        resources &= resources - 1
    return node.account.limit.slots > 0 and request.need <= node.account.limit.capacity


cdef inline bint node_has_room(const Node* node, const Request* request) noexcept nogil:
    cdef u32 resources = needs_on(node, request)
    while resources:
        if named_amount(request, lowest_bit(resources)) > named_room(&node.account.holdings[lowest_bit(resources)]):
            return False
        resources &= resources - 1
    return has_room(&node.account.limit, &node.account.use, request.need)


cdef inline i32 named_target(
    const Engine* e, const Settings* asked, const GroupSpec* group, const PoolSpec* pool
) noexcept nogil:
    # EVERY_NODE, the request's own node, or NONE if any will do.
    cdef const Node* node = NULL
    if rarely((asked.given | group.settings.given) & SPREADING) and (
        setting(asked, group, SPREAD)
        or given_or(asked, COST, 0) > setting(asked, group, SPREAD_ABOVE_COST)
        or given_or(asked, ROWS, 0) > setting(asked, group, SPREAD_ABOVE_ROWS)
    ):
        return EVERY_NODE
    if has(asked, NODE) and not setting(asked, group, ROAM):
        node = node_named(e, pool, asked.value[NODE])
    return NONE if node == NULL else node.spec.code


cdef inline i32 count_below(const i64* sizes, i32 count, i64 need) noexcept nogil:
    # How many of the ascending `sizes` are less than `need`.
    cdef i32 below = 0, half
    while count:
        half = count // 2
        if sizes[below + half] < need:
            below, count = below + half + 1, count - half - 1
        else:
            count = half
    return below


cdef inline i32 size_class(const Engine* e, const Request* request) noexcept nogil:
    # For a request that some node is large enough for. It is the same number for requests for which, in each resource,
    # the same nodes are too small, and 0 if none is.
    cdef const PoolSpec* pool = &request.account.pool.spec
    cdef u32 resources = pool.resources | UNITS_BIT if length(pool.shapes) > 1 else 0
    cdef i32 number = 0, count
    cdef i64 need
    cdef int at
    while resources:
        at, resources = lowest_bit(resources), resources & (resources - 1)
        need = request.need if at == UNITS_AT else named_amount(request, at) if named_needs(request) >> at & 1U else 0
        count = length(pool.node_sizes[at])
        number = number * (count + 1) + count_below(&e.policy.node_sizes[pool.node_sizes[at].start], count, need)
    return number


cdef inline i32 target_of(const Engine* e, const Request* request) noexcept nogil:
    # For a request whose `node` is its named target. NONE if it is too large for the nodes.
    # ANY_NODE becomes more exact if the request has to wait: see `prepare_to_wait`.
    cdef Span shapes = request.account.pool.spec.shapes
    cdef i32 position
    if request.node >= 0:
        return request.node if is_large_enough(node_at(e, request.node), request) else NONE
    for position in range(shapes.start, shapes.stop):
        if is_large_enough(member(e, position), request) == (request.node != EVERY_NODE):
            return NONE if request.node == EVERY_NODE else ANY_NODE
    return request.node


cdef inline bint wants(const Request* request, const Node* node) noexcept nogil:
    # Whether a node is open, and is one that a waiter could run on if it were empty.
    return node.is_open and (node.spec.code == request.node if request.node >= 0 else is_large_enough(node, request))


cdef inline bint wants_any_but(const Engine* e, const Request* request, u64 walk) noexcept nogil:
    # For a waiter that names no node. It leaves out the shapes that were held in that walk.
    cdef Span shapes = request.account.pool.spec.shapes
    cdef const Node* shape
    cdef i32 position
    for position in range(shapes.start, shapes.stop):
        shape = member(e, position)
        if shape.open_alike and shape.alike_held_in_walk != walk and is_large_enough(shape, request):
            return True
    return False


cdef inline bint wants_any(const Engine* e, const Request* request) noexcept nogil:
    return node_at(e, request.node).is_open if request.node >= 0 else wants_any_but(e, request, e.walk + 1)


cdef inline bint is_available(const Node* node, const Request* request, u64 walk) noexcept nogil:
    # It has room, and was not held in that walk.
    if not node.is_open or not node_has_room(node, request):
        return False
    return walk != node.held_in_walk and walk != node.shape.alike_held_in_walk


cdef inline i32 choose_every_node(const Engine* e, const Request* request, u64 walk) noexcept nogil:
    cdef const Pool* pool = request.account.pool
    cdef i32 position
    for position in range(pool.spec.nodes.start, pool.spec.nodes.stop):
        if member(e, position).is_open and not is_available(member(e, position), request, walk):
            return NONE
    return EVERY_NODE if pool.open_nodes else NONE


cdef inline i32 choose_node(const Engine* e, const Request* request, bint heeds_holds) noexcept nogil:
    # The node on which a waiter can start now, or EVERY_NODE, or NONE.
    cdef const Pool* pool = request.account.pool
    cdef const Branch* branch = pool.free_nodes.first
    cdef const Node* preferred = NULL
    cdef u64 walk = e.walk + (not heeds_holds)  # nothing is held in the next walk yet
    cdef int pack = pool.spec.pack
    if request.node >= 0:
        return request.node if is_available(node_at(e, request.node), request, walk) else NONE
    if rarely(request.node == EVERY_NODE):
        return choose_every_node(e, request, walk)
    if request.extra != NULL and rarely(has(&request.extra.asked, NODE)):
        preferred = node_named(e, &pool.spec, request.extra.asked.value[NODE])
    if preferred != NULL and is_available(preferred, request, walk):
        return preferred.spec.code
    if heeds_holds and pool.candidates.size > 1 and not wants_any_but(e, request, walk):
        return NONE
    if pack == UNITS_AT or pack != NONE and named_needs(request) >> pack & 1U:
        branch = tree_seek(
            &pool.free_nodes, plain_rank(0, request.need if pack == UNITS_AT else named_amount(request, pack), NONE)
        )
    while branch != NULL and not is_available(<Node*>branch.owner, request, walk):
        branch = tree_next(branch)
    return NONE if branch == NULL else branch.item


cdef inline void hold_wanted(const Engine* e, const Request* request) noexcept nogil:
    # Keeps later waiters off the nodes that a waiter wants, for the rest of this walk.
    cdef Span shapes = request.account.pool.spec.shapes
    cdef i32 position
    if request.node >= 0:
        node_at(e, request.node).held_in_walk = e.walk
        return
    for position in range(shapes.start, shapes.stop):
        if is_large_enough(member(e, position), request):
            member(e, position).alike_held_in_walk = e.walk
