# Small steps on the records of state.pxd that every part of the engine takes: finding a record, following a request's
# way, linking it into a list, emitting an event and setting a timer.

from base cimport NEVER, NONE, either, i32, i64, rarely, u32
from codes cimport EventKind
from containers.agenda cimport agenda_set
from containers.arena cimport arena_append
from containers.stock cimport stock_take
from containers.tree cimport Branch, plain_rank, tree_add, tree_remove
from engine.records.state cimport (
    EVERY_NODE, IS_METERED, POOL_ACCOUNT, Account, Engine, Event, Extra, Gauge, Group, Node, NodeGrant, OffloadCursor,
    Pool, Request,
)


cdef inline Request* request_at(const Engine* e, i32 index) noexcept nogil:
    return <Request*>e.requests.data + index


cdef inline Event* event_at(const Engine* e, i32 index) noexcept nogil:
    return <Event*>e.events.data + index


cdef inline Pool* pool_at(const Engine* e, i32 code) noexcept nogil:
    return (<Pool**>e.pools.data)[code]


cdef inline Group* group_at(const Engine* e, i32 code) noexcept nogil:
    return (<Group**>e.groups.data)[code]


cdef inline Node* node_at(const Engine* e, i32 code) noexcept nogil:
    return (<Node**>e.nodes.data)[code]


cdef inline Gauge* gauge_at(const Engine* e, i32 code) noexcept nogil:
    return <Gauge*>e.gauges.data + code


cdef inline OffloadCursor* offload_at(const Engine* e, i32 code) noexcept nogil:
    return <OffloadCursor*>e.offloads.data + code


cdef inline Pool* pool_of(const Engine* e, const Request* request) noexcept nogil:
    return pool_at(e, request.outcome.pool)


cdef inline Pool* primary_of(const Engine* e, Pool* pool) noexcept nogil:
    # A replica's pool, or the pool itself.
    return pool if pool.spec.primary == NONE else pool_at(e, pool.spec.primary)


cdef inline Group* home_of(const Engine* e, const Request* request) noexcept nogil:
    return group_at(e, request.outcome.home)


cdef inline bint is_guest(const Engine* e, const Request* request) noexcept nogil:
    return home_of(e, request).spec.pool != request.outcome.pool


cdef inline Account* entry_of(const Request* request) noexcept nogil:
    # The first account on a request's way. A request's way is its path, and for a guest whose home's limits follow it,
    # its tenant and group at home before that.
    return request.extra.home if request.flags & IS_METERED and rarely(request.extra.home != NULL) else request.account


cdef inline Account* next_on_way(const Engine* e, const Account* account, Pool* pool) noexcept nogil:
    # For a request in `pool`. NULL after the last. The way through a replica ends at the replica's pool.
    if account.parent == NULL or account.parent.kind != POOL_ACCOUNT:
        return account.parent
    if account.pool != pool:
        return &group_at(e, pool.spec.group).account
    return &primary_of(e, pool).account


cdef inline NodeGrant* nodes_of(const Request* request, NodeGrant* single) noexcept nogil:
    # The nodes of a request that has started, as a list. `single` lends the memory for a list of one.
    if request.node < 0:
        return request.extra.nodes if request.node == EVERY_NODE else NULL
    single[0] = NodeGrant(NULL, request.node)
    return single


cdef inline i32 node_count(const Request* request) noexcept nogil:
    cdef NodeGrant single
    cdef const NodeGrant* grant = NULL if request.outcome.started_us == NEVER else nodes_of(request, &single)
    cdef i32 count = 0
    while grant != NULL:
        grant, count = grant.next, count + 1
    return count


cdef inline i32 sole_node(const Request* request) noexcept nogil:
    # The one node that a request runs on, or NONE.
    return request.node if rarely(request.node >= 0) and request.outcome.started_us != NEVER else NONE


cdef inline Extra* extra_for(Engine* e, i32 index) noexcept nogil:
    # A request's side record, which is made if it has none.
    cdef Extra* extra = request_at(e, index).extra
    if extra == NULL:
        extra = request_at(e, index).extra = <Extra*>stock_take(&e.extras)
        extra.request, extra.rerun, extra.replica_need = index, NONE, NONE
        extra.nodes, extra.spill_queue, extra.as_guest.next = NULL, NULL, NULL
        extra.home, extra.listings, extra.service, extra.round = NULL, NULL, NONE, 0
        extra.policy_at_start, extra.refusal.retry_after_us = 0, NONE
        extra.lease_us = extra.lease_ends_us = extra.slow_at_us = NEVER
        extra.late_entry.heat = extra.pool_entry.heat = extra.spill_entry.heat = 0
        extra.resized_unit_us, extra.asked.given = 0, 0
        extra.first_id, extra.holds, extra.copies = request_at(e, index).outcome.id, 0, 1
        extra.is_ripe = extra.is_preempting = extra.requeues = extra.was_stopped = False
        extra.ripens_us, extra.is_preemptible, extra.roster, extra.preempted_for = NEVER, True, NULL, 0
    return extra


cdef inline i64 seniority(const Request* request) noexcept nogil:
    # Its place in the order of submission.
    return request.outcome.id if request.extra == NULL else request.extra.first_id


cdef inline u32 named_needs(const Request* request) noexcept nogil:
    # The named resources that a request needs, of those that its pool names.
    return 0 if request.extra == NULL else request.extra.holds & request.account.pool.spec.resources


cdef inline bint is_preempting(const Request* request) noexcept nogil:
    return request.extra != NULL and request.extra.is_preempting != 0


cdef inline i32 list_append(const Engine* e, i32 first, i32 index) noexcept nogil:
    # Adds a request to the end of a circular list, and returns the list's first. An empty list is given as `index`.
    cdef Request* request = request_at(e, index)
    cdef i32 last
    request.previous = index
    last = request_at(e, first).previous
    request.next, request.previous = first, last
    request_at(e, last).next = request_at(e, first).previous = index
    return first


cdef inline i32 list_remove(const Engine* e, i32 first, i32 index) noexcept nogil:
    # Takes a request out of a circular list, and returns the list's first, or NONE if it is empty now.
    cdef const Request* request = request_at(e, index)
    cdef i32 following = request.next
    request_at(e, request.previous).next = following
    request_at(e, following).previous = request.previous
    return either(following == index, NONE, either(first == index, following, first))


cdef inline i32 list_next(const Engine* e, i32 first, i32 index) noexcept nogil:
    # NONE after the last.
    return NONE if request_at(e, index).next == first else request_at(e, index).next


cdef inline void emit(Engine* e, EventKind kind, i32 request, i32 pool) noexcept nogil:
    if request == NONE or request != e.submitting:
        event_at(e, arena_append(&e.events))[0] = Event(time_us=e.now_us, kind=kind, request=request, pool=pool)


cdef inline void set_timer(Engine* e, i32 index, i64 time_us) noexcept nogil:
    # A request has one timer. NEVER clears it.
    if rarely(e.request_timers.size or time_us != NEVER):
        agenda_set(&e.request_timers, index, time_us, request_at(e, index).outcome.id)


cdef inline void schedule_end(Engine* e, i32 index, int reason) noexcept nogil:
    # Closing a pool can end thousands of requests. Each gets a timer that is due now, so that each ends in its own
    # step, within the memory reserved for one, and in order of submission.
    request_at(e, index).scheduled_end = reason
    set_timer(e, index, e.now_us)


cdef inline i64 timer_time(const Branch* timer) noexcept nogil:
    # For an account's timer. NEVER if it is not set.
    return timer.rank.amount if timer.heat else NEVER


cdef inline void set_account_timer(Engine* e, Account* account, Branch* timer, i64 time_us, i64 order) noexcept nogil:
    # NEVER clears it. Of timers that are due at once, the lowest `order` fires first.
    if time_us == timer_time(timer):
        return
    tree_remove(&e.account_timers, timer)
    if time_us != NEVER:
        timer.owner = account
        tree_add(&e.account_timers, timer, NONE, plain_rank(0, time_us, order))
    e.account_timer_us = NEVER if e.account_timers.first == NULL else e.account_timers.first.rank.amount
