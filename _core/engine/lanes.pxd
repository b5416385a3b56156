# Where waiters wait, arranged so that finding the next never means looking at them all.
#
# A lane is a queue that belongs to a key, a group or a pool, and has one target. Only its first waiter can start or
# hold anyone back, so the lane posts that one to its parent, unless its owner's limits stop it:
#
#     key's lane  ->  group's lane  ->  pool's lane  ->  the pool's `heads`
#     (with `per`)                      (with nodes)
#
# A line is a lane whose target is ANY_REPLICA. It holds the waiters that may spill once more, and leads to `spillers`.
# Whoever changes a group's waiters or use calls `refresh` before anything is picked.

from base cimport NONE, i32, i64, rarely
from codes cimport FAIR, FIT
from containers.arena cimport arena_give, arena_take
from containers.tree cimport Rank, branch_at, outranks, plain_rank, tree_first, tree_remove, tree_set
from engine.limits cimport group_stops, key_stops, over_group_capacity, takes_shared
from engine.queue cimport insert_sorted, queue_add, queue_first, queue_remove
from engine.state cimport (
    ANY_REPLICA, Engine, Extra, Group, Lane, Pool, Request, Use, extra_of, group_at, lane_at, node_at, pool_of,
    request_at, target_of, tenant_at,
)

cdef enum:
    FEW = 16  # a tree that can have no more entries than this is kept as a list: see `tree_splice`

cdef enum Level:
    OF_KEY
    OF_GROUP
    OF_POOL


cdef inline Rank rank_of(const Engine* e, i32 index, Level level) noexcept nogil:
    # A waiter's place in queue order, as a lane of this level posts it.
    cdef const Request* request = request_at(e, index)
    cdef Rank rank = plain_rank(index, request.rank, 0, request.outcome.id)
    if pool_of(e, request).spec.order == FAIR:
        if request.tenant != NONE:
            rank.amount = tenant_at(e, request.tenant).use.units
        if level != OF_KEY:
            rank.units, rank.weight = group_at(e, request.group).use.units, group_at(e, request.group).spec.weight
    return rank


cdef inline bint precedes(const Engine* e, i32 a, i32 b) noexcept nogil:
    cdef Rank a_rank = rank_of(e, a, OF_GROUP), b_rank = rank_of(e, b, OF_GROUP)
    return outranks(&a_rank, &b_rank)


cdef inline i32 first_in(const Engine* e, i32 lane) noexcept nogil:
    return NONE if lane == NONE else queue_first(e, &lane_at(e, lane).queue)


cdef inline i32* tree_above(const Engine* e, const Lane* lane, Pool* pool) noexcept nogil:
    if lane.parent != NONE:
        return &lane_at(e, lane.parent).queue.sorted
    return &pool.spillers if lane.target == ANY_REPLICA else &pool.heads


cdef inline void set_post(Engine* e, i32* tree, i32* entry, const Rank* rank) noexcept nogil:
    tree_set(&e.forest, tree, entry, rank, e.lanes.used <= FEW)


cdef inline void post_to_heads(Engine* e, Lane* lane, Pool* pool) noexcept nogil:
    # For a pool's lane.
    cdef Rank rank
    if lane.queue.sorted == NONE:
        tree_remove(&e.forest, &pool.heads, &lane.entry)
    else:
        rank = branch_at(&e.forest, tree_first(&e.forest, lane.queue.sorted)).rank
        set_post(e, &pool.heads, &lane.entry, &rank)


cdef inline void post(Engine* e, Lane* lane, Pool* pool, Level level, i32 first) noexcept nogil:
    # Posts a lane's first waiter or, with NONE, withdraws it.
    cdef Rank rank
    if first == NONE:
        tree_remove(&e.forest, tree_above(e, lane, pool), &lane.entry)
        tree_remove(&e.forest, &pool.entitled, &lane.entitled_entry)
    else:
        rank = rank_of(e, first, level)
        set_post(e, tree_above(e, lane, pool), &lane.entry, &rank)
        if level == OF_GROUP and lane.target == NONE and not takes_shared(e, request_at(e, first)):
            set_post(e, &pool.entitled, &lane.entitled_entry, &rank)
        else:
            tree_remove(&e.forest, &pool.entitled, &lane.entitled_entry)
    if level == OF_GROUP and lane.parent != NONE:
        post_to_heads(e, lane_at(e, lane.parent), pool)


cdef inline bint owner_stops(const Engine* e, const Lane* lane, Level level, i32 index) noexcept nogil:
    if level == OF_KEY:
        return key_stops(e, request_at(e, index))
    if lane.target == ANY_REPLICA:
        return over_group_capacity(e, request_at(e, index))
    return group_stops(e, request_at(e, index))


cdef inline i32 first_stopped(const Engine* e, i32 lane, Level level) noexcept nogil:
    # The earliest first waiter, in an owner's lanes, that the owner's limits stop.
    cdef i32 stopped = NONE, first
    while lane != NONE:
        first = first_in(e, lane)
        if first != NONE and owner_stops(e, lane_at(e, lane), level, first):
            if stopped == NONE or precedes(e, first, stopped):
                stopped = first
        lane = lane_at(e, lane).next
    return stopped


cdef inline void refresh_lanes(Engine* e, i32 lane, Pool* pool, Level level) noexcept nogil:
    # A waiter that its owner's limits stop holds back the later ones in all of that owner's lanes.
    cdef i32 stopped, first
    if lane != NONE and lane_at(e, lane).next == NONE:
        first = first_in(e, lane)
        if first != NONE and owner_stops(e, lane_at(e, lane), level, first):
            first = NONE
        post(e, lane_at(e, lane), pool, level, first)
        return
    stopped = first_stopped(e, lane, level)
    while lane != NONE:
        first = first_in(e, lane)
        if first != NONE and stopped != NONE and not precedes(e, first, stopped):
            first = NONE
        post(e, lane_at(e, lane), pool, level, first)
        lane = lane_at(e, lane).next


cdef inline void refresh_key(Engine* e, i32 tenant, Pool* pool) noexcept nogil:
    refresh_lanes(e, tenant_at(e, tenant).lanes, pool, OF_KEY)
    refresh_lanes(e, tenant_at(e, tenant).line, pool, OF_KEY)


cdef inline void refresh_group(Engine* e, const Group* group, Pool* pool) noexcept nogil:
    refresh_lanes(e, group.lanes, pool, OF_GROUP)
    if group.line != NONE:
        refresh_lanes(e, group.line, pool, OF_GROUP)


cdef inline void refresh(Engine* e, const Request* request) noexcept nogil:
    # Posts anew the first waiters of a request's key and group.
    cdef const Group* group = group_at(e, request.group)
    if group.lanes != NONE:
        if request.tenant != NONE:
            refresh_key(e, request.tenant, pool_of(e, request))
        refresh_group(e, group, pool_of(e, request))


cdef inline i32* lanes_of(const Engine* e, const Request* request, Level level, i32 target) noexcept nogil:
    if level == OF_KEY:
        return &tenant_at(e, request.tenant).line if target == ANY_REPLICA else &tenant_at(e, request.tenant).lanes
    if level == OF_GROUP:
        return &group_at(e, request.group).line if target == ANY_REPLICA else &group_at(e, request.group).lanes
    return &pool_of(e, request).lanes


cdef inline i32 join_lane(Engine* e, const Request* request, i32 target) noexcept nogil:
    # Counts a request into its lane for a target, which is made if need be, as are the lanes above it.
    cdef int level = OF_POOL if target != NONE and target != ANY_REPLICA else OF_GROUP
    cdef int lowest = OF_GROUP if request.tenant == NONE else OF_KEY
    cdef i32 parent = NONE, index
    cdef i32* lanes
    cdef Lane* lane
    while level >= lowest:
        lanes = lanes_of(e, request, <Level>level, target)
        index = lanes[0]
        while index != NONE and lane_at(e, index).target != target:
            index = lane_at(e, index).next
        if index == NONE:
            index = arena_take(&e.lanes)
            lane = lane_at(e, index)
            lane.next, lane.parent, lane.target, lane.members = lanes[0], parent, target, 0
            lane.entry = lane.entitled_entry = lane.queue.sorted = NONE
            lane.queue.occupied = 0
            lanes[0] = index
            if parent != NONE:
                lane_at(e, parent).members += 1
        parent = index
        level -= 1
    lane_at(e, parent).members += 1
    return parent


cdef inline void leave_lane(Engine* e, const Request* request, i32 index) noexcept nogil:
    # Counts a request out of a lane, and frees each lane that this leaves empty.
    cdef int level = OF_GROUP if request.tenant == NONE else OF_KEY
    cdef Lane* lane
    cdef i32* link
    cdef i32 parent
    while index != NONE:
        lane = lane_at(e, index)
        lane.members -= 1
        if lane.members:
            return
        post(e, lane, pool_of(e, request), <Level>level, NONE)
        link = lanes_of(e, request, <Level>level, lane.target)
        while link[0] != index:
            link = &lane_at(e, link[0]).next
        link[0], parent = lane.next, lane.parent
        arena_give(&e.lanes, index)
        index = parent
        level += 1


cdef inline void link_extra(Engine* e, i32 index) noexcept nogil:
    cdef const Request* request = request_at(e, index)
    cdef Pool* pool = pool_of(e, request)
    cdef Extra* extra = extra_of(e, request)
    cdef Rank rank = plain_rank(index, request.rank, 0, request.outcome.id)
    cdef Lane* line
    if pool.spec.order >= FIT:
        extra.pool_entry = insert_sorted(e, &pool.waiters, index)
    if extra.replica_need != NONE:
        extra.line = join_lane(e, request, ANY_REPLICA)
        line = lane_at(e, extra.line)
        tree_set(&e.forest, &line.queue.sorted, &extra.line_entry, &rank, line.members <= FEW)
        pool.may_spill += 1


cdef inline void unlink_extra(Engine* e, const Request* request) noexcept nogil:
    cdef Pool* pool = pool_of(e, request)
    cdef Extra* extra = extra_of(e, request)
    tree_remove(&e.forest, &pool.waiters, &extra.pool_entry)
    if extra.line != NONE:
        tree_remove(&e.forest, &lane_at(e, extra.line).queue.sorted, &extra.line_entry)
        leave_lane(e, request, extra.line)
        extra.line = NONE
        pool.may_spill -= 1


cdef inline void link_waiter(Engine* e, i32 index) noexcept nogil:
    cdef Request* request = request_at(e, index)
    request.lane = join_lane(e, request, target_of(e, request))
    queue_add(e, &lane_at(e, request.lane).queue, index)
    if rarely(request.extra != NONE):
        link_extra(e, index)


cdef inline void unlink_waiter(Engine* e, i32 index) noexcept nogil:
    cdef Request* request = request_at(e, index)
    queue_remove(e, &lane_at(e, request.lane).queue, index)
    leave_lane(e, request, request.lane)
    request.lane = NONE
    if rarely(request.extra != NONE):
        unlink_extra(e, request)


cdef inline void add_queued(Use* use, i64 need, int sign) noexcept nogil:
    use.queued += sign
    use.queued_units += sign * need


cdef inline void count_waiter(Engine* e, const Request* request, int sign) noexcept nogil:
    cdef Group* group = group_at(e, request.group)
    add_queued(&pool_of(e, request).use, request.need, sign)
    add_queued(&group.use, request.need, sign)
    if rarely(target_of(e, request) >= 0):
        add_queued(&node_at(e, target_of(e, request)).use, request.need, sign)
    if rarely(request.tenant != NONE):
        add_queued(&tenant_at(e, request.tenant).use, request.need, sign)
        group.most_keys = max(group.most_keys, group.keys)
