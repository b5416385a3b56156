# Changing a running grant. It happens at once or not at all.

from base cimport NONE, UNLIMITED, i32, i64
from codes cimport RUNNING
from containers.tree cimport item_at, tree_first, tree_next
from engine.admit cimport admit
from engine.grants cimport count_grant
from engine.lanes cimport first_in, refresh
from engine.limits cimport free_shared, idle_reserve
from engine.place cimport give_extra
from engine.size cimport max_grant_of, rounded
from engine.state cimport (
    Engine, Group, Node, Pool, Request, cell_at, cells_of, group_at, lane_at, node_at, node_count, pool_at, pool_of,
    request_at, target_of, tenant_at,
)
from engine.tables cimport has_nodes


cdef inline bint competes(const Engine* e, const Request* request, i32 waiter) noexcept nogil:
    # A waiter does, unless it names a node on which the request does not run.
    cdef i32 cell = cells_of(e, request), target
    if waiter == NONE:
        return False
    target = target_of(e, request_at(e, waiter))
    while cell != NONE and cell_at(e, cell).node != target:
        cell = cell_at(e, cell).next
    return target < 0 or cell != NONE


cdef inline bint any_lane_competes(const Engine* e, const Request* request, i32 lane) noexcept nogil:
    while lane != NONE and not competes(e, request, first_in(e, lane)):
        lane = lane_at(e, lane).next
    return lane != NONE


cdef inline bint overtakes(const Engine* e, const Request* request, bint takes_shared) noexcept nogil:
    cdef i32 branch = tree_first(&e.forest, pool_of(e, request).heads) if takes_shared else NONE
    while branch != NONE and not competes(e, request, item_at(&e.forest, branch)):
        branch = tree_next(&e.forest, branch)
    return (
        branch != NONE
        or any_lane_competes(e, request, group_at(e, request.group).lanes)
        or request.tenant != NONE and any_lane_competes(e, request, tenant_at(e, request.tenant).lanes)
    )


cdef inline bint nodes_can_add(const Engine* e, i32 cell, i64 units) noexcept nogil:
    cdef const Node* node
    while cell != NONE:
        node = node_at(e, cell_at(e, cell).node)
        if not node.is_open or units > node.spec.capacity - node.use.units:
            return False
        cell = cell_at(e, cell).next
    return True


cdef inline bint can_grow(const Engine* e, const Request* request, i64 size, i32 nodes) noexcept nogil:
    cdef const Pool* pool = pool_of(e, request)
    cdef const Group* group = group_at(e, request.group)
    cdef bint is_open = pool_at(e, request.outcome.pool if pool.spec.parent == NONE else pool.spec.parent).is_open
    cdef i64 added, shared
    if not is_open or pool.spec.dropped or size > max_grant_of(e, request) or size > UNLIMITED // nodes:
        return False
    added = size * nodes - request.outcome.granted
    shared = added - min(idle_reserve(group), size * nodes - request.need)
    return (
        added <= pool.spec.limits.capacity - pool.use.units
        and not (pool.strays and (cells_of(e, request) == NONE or added > pool.spec.of_nodes.capacity - pool.use.units))
        and shared <= free_shared(pool)
        and added <= group.spec.limits.capacity - group.use.units
        and (request.tenant == NONE or added <= group.spec.key_limits.capacity - tenant_at(e, request.tenant).use.units)
        and nodes_can_add(e, cells_of(e, request), added // nodes)
        and not overtakes(e, request, has_nodes(pool.spec) or shared > 0 and pool.spec.limits.capacity != UNLIMITED)
    )


cdef inline bint resize(Engine* e, i32 index, i64 units) noexcept nogil:
    cdef Request* request = request_at(e, index)
    cdef i64 size = rounded(pool_of(e, request).spec, units, 0, UNLIMITED), granted = request.outcome.granted
    cdef i32 nodes = max(node_count(e, request), 1)
    if units <= granted // nodes:
        size = min(size, granted // nodes)
    if request.outcome.state != RUNNING or size > granted // nodes and not can_grow(e, request, size, nodes):
        return False
    size *= nodes
    give_extra(e, request).resized_unit_us += <double>(granted - size) * (e.now_us - request.outcome.started_us)
    count_grant(e, request, size - request.need, size - granted, 0)
    request.need = request.outcome.granted = size
    refresh(e, request)
    admit(e, request.outcome.pool)
    return True
