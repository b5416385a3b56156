# Starting a request, and taking it out of its queue or its accounts again.

from base cimport NEVER, NONE, UNLIMITED, add_capped, i32, i64, rarely
from codes cimport FAIR, NO_REASON, RUNNING, STARTED, STOP, STOPPING
from containers.arena cimport arena_give
from containers.stock cimport stock_give, stock_take
from engine.accounts.adapting cimport join_round, vote
from engine.accounts.charges cimport count_grant, count_waiter
from engine.accounts.dominance cimport count_live
from engine.accounts.fairness cimport correct_service, count_service, take_turns
from engine.accounts.lending cimport is_beyond_reserve
from engine.accounts.limits cimport room_at_home, room_to_top_up, total_need
from engine.accounts.meters cimport add_run, bill_of
from engine.accounts.rates cimport debit, settle_buckets
from engine.accounts.tenants cimport leave_tenants
from engine.lifecycle.refusals cimport note_run_time
from engine.queues.joining cimport unlink_waiter
from engine.queues.offers cimport offer_after_charge, offer_for, offer_upward
from engine.queues.order cimport Choice
from engine.queues.rosters cimport disenrol, enrol
from engine.records.access cimport emit, extra_for, list_remove, request_at, set_timer
from engine.records.paths cimport ANY, Path, has_places, is_any, is_flat, is_metered, rarely_if_simple
from engine.records.policy cimport BY_UNITS_HELD, Span
from engine.records.settings cimport Settings
from engine.records.state cimport EVERY_NODE, IN_QUEUE, TOPS_UP, Engine, Extra, NodeGrant, Pool, Request
from engine.routing.nodes cimport member
from engine.routing.size cimport max_grant_of


cdef inline void add_node(Engine* e, i32 index, i32 node) noexcept nogil:
    # Puts a node before those that a request has. Its `node` must be NONE at first.
    cdef Request* request = request_at(e, index)
    cdef i32 earlier = request.node
    cdef NodeGrant* grant
    if earlier == NONE:
        request.node = node
        return
    request.node = EVERY_NODE
    if earlier != EVERY_NODE:
        add_node(e, index, earlier)
    grant = <NodeGrant*>stock_take(&e.node_grants)
    grant[0] = NodeGrant(next=extra_for(e, index).nodes, node=node)
    request.extra.nodes, request.extra.copies = grant, 1 if grant.next == NULL else request.extra.copies + 1


cdef inline void take_every_node(Engine* e, i32 index) noexcept nogil:
    cdef Request* request = request_at(e, index)
    cdef Span nodes = request.account.pool.spec.nodes
    cdef i32 position
    request.need, request.node = total_need(request), NONE
    for position in range(nodes.stop - 1, nodes.start - 1, -1):
        if member(e, position).is_open:
            add_node(e, index, e.policy.members[position])


cdef inline void count_running(Engine* e, i32 index, Path path) noexcept nogil:
    cdef Request* request = request_at(e, index)
    cdef Pool* pool = request.account.pool
    count_grant(e, request, request.outcome.granted, request.outcome.granted - request.need, 1, path)
    request.next, request.previous, pool.running = pool.running, NONE, index
    if request.next != NONE:
        request_at(e, request.next).previous = index


cdef inline void uncount_running(Engine* e, i32 index, Path path) noexcept nogil:
    cdef const Request* request = request_at(e, index)
    cdef Pool* pool = request.account.pool
    count_grant(e, request, -request.outcome.granted, request.need - request.outcome.granted, -1, path)
    if is_any(path) and rarely(pool.has_rosters):
        disenrol(request)
    if request.next != NONE:
        request_at(e, request.next).previous = request.previous
    if request.previous != NONE:
        request_at(e, request.previous).next = request.next
    else:
        pool.running = request.next


cdef inline i64 run_ends(const Request* request) noexcept nogil:
    return add_capped(request.outcome.started_us, request.run_timeout_us)


cdef inline void set_run_timer(Engine* e, i32 index) noexcept nogil:
    # For running or stopping work.
    cdef const Request* request = request_at(e, index)
    cdef i64 time_us = run_ends(request) if request.outcome.state == RUNNING else NEVER
    if request.extra != NULL:
        time_us = min(time_us, request.extra.lease_ends_us, request.extra.slow_at_us)
    set_timer(e, index, e.now_us if request.scheduled_end else max(time_us, e.now_us))


cdef inline void time_run(Engine* e, i32 index) noexcept nogil:
    # The same, with a fresh lease.
    cdef Extra* extra = request_at(e, index).extra
    if extra != NULL:
        extra.lease_ends_us = add_capped(e.now_us, extra.lease_us)
    set_run_timer(e, index)


cdef inline void top_up(Engine* e, Request* request) noexcept nogil:
    # Adds spare units to a request whose need has just been counted.
    cdef i64 most = max_grant_of(request)
    cdef i64 wanted = most if most == UNLIMITED else most - request.need
    cdef i64 more = room_to_top_up(request.account, min(wanted, room_at_home(request)))
    more -= more % request.account.pool.spec.increment
    request.outcome.granted += more
    count_grant(e, request, more, more, 0, ANY)


cdef inline void start_meters(Engine* e, const Request* request) noexcept nogil:
    # For a metered request whose grant has just been counted. One that spills was debited before it moved.
    if request.account.pool.spec.primary != NONE:
        return
    debit(e, request)
    if request.account.pool.spec.fair_by != BY_UNITS_HELD:
        count_service(e, request)
    if request.account.adapting != NULL:
        join_round(e, request)


cdef inline void end_meters(Engine* e, const Request* request, const Settings* used, bint is_slow) noexcept nogil:
    if used != NULL:
        settle_buckets(e, request, used)
    if request.extra.service != NONE:
        correct_service(e, request, used)
    if request.extra.round:
        vote(e, request, is_slow or request.extra.slow_at_us <= e.now_us)


cdef inline void start(Engine* e, i32 index, i32 node, bint may_top_up, Path path) noexcept nogil:
    # For a request that is resolved in its pool, and in no queue.
    cdef Request* request = request_at(e, index)
    cdef i64 first_us = request.run_timeout_us  # NEVER if it needs no timer
    request.outcome.state, request.outcome.started_us, request.scheduled_end = RUNNING, e.now_us, NO_REASON
    if has_places(path) and rarely(node == EVERY_NODE):
        take_every_node(e, index)
    else:
        request.node = node
    request.outcome.granted = request.need
    count_running(e, index, path)
    if rarely(request.flags & TOPS_UP) and may_top_up:
        top_up(e, request)
    if not is_flat(path) and rarely(request.account.has_reserves | request.account.pool.spec.lends):
        request.outcome.borrowed = is_beyond_reserve(request)
    if request.account.pool.spec.order == FAIR:
        take_turns(e, request.account)
    if is_metered(request, path):
        start_meters(e, request)
    if is_any(path) and rarely(request.account.pool.has_rosters):
        enrol(e, index)
    if rarely(request.extra != NULL):
        request.extra.policy_at_start = e.policy.number
        first_us = min(first_us, request.extra.lease_us, request.extra.slow_at_us)
    if rarely_if_simple(first_us != NEVER, path):
        time_run(e, index)
    else:
        set_timer(e, index, NEVER)
    emit(e, STARTED, index, request.outcome.pool)


cdef inline void start_waiter(Engine* e, Choice choice, Path path) noexcept nogil:
    cdef const Request* request = request_at(e, choice.request)
    unlink_waiter(e, choice.request, path)
    count_waiter(e, request, -1, path)
    start(e, choice.request, choice.node, choice.may_top_up, path)
    offer_for(e, request, path)


cdef inline void tell_to_stop(Engine* e, i32 index, int reason) noexcept nogil:
    cdef Request* request = request_at(e, index)
    if request.account.pool.has_rosters:
        disenrol(request)
    request.outcome.state, request.outcome.reason, request.scheduled_end = STOPPING, reason, NO_REASON
    if request.account.pool.has_rosters:
        enrol(e, index)
    set_run_timer(e, index)
    emit(e, STOP, index, request.outcome.pool)


cdef inline void leave_account(Engine* e, Request* request, Path path) noexcept nogil:
    # Undoes `join_account`.
    leave_tenants(e, request, path)
    if is_any(path) and request.account.pool.spec.shared_out and count_live(request.account, -1):
        offer_upward(e, request.account, ANY)


cdef inline void uncount_waiter(Engine* e, i32 index) noexcept nogil:
    cdef Request* request = request_at(e, index)
    if request.flags & IN_QUEUE:
        unlink_waiter(e, index, ANY)
        count_waiter(e, request, -1, ANY)
        offer_for(e, request, ANY)
        leave_account(e, request, ANY)
    else:
        e.unqueued = list_remove(e, e.unqueued, index)


cdef inline void withdraw(Engine* e, i32 index) noexcept nogil:
    # Takes a waiter out of its pool.
    uncount_waiter(e, index)
    request_at(e, index).scheduled_end = NO_REASON
    set_timer(e, index, NEVER)


cdef inline void free_grant(Engine* e, i32 index, const Settings* used, bint is_slow, Path path) noexcept nogil:
    # Bills running work, and takes it out of its pool. `used` may be NULL. `is_slow` is for `adapt`.
    cdef Request* request = request_at(e, index)
    add_run(e, request, bill_of(e, request))
    if e.has_host:
        note_run_time(e, request)
    if is_metered(request, path):
        end_meters(e, request, used, is_slow)
    uncount_running(e, index, path)
    offer_after_charge(e, request, path)
    if not is_flat(path):
        leave_account(e, request, path)
    set_timer(e, index, NEVER)


cdef inline void release_extra(Engine* e, const Request* request) noexcept nogil:
    cdef NodeGrant* grant
    while request.extra.nodes != NULL:
        grant = request.extra.nodes
        request.extra.nodes = grant.next
        stock_give(&e.node_grants, grant)
    stock_give(&e.extras, request.extra)


cdef inline void release(Engine* e, i32 index) noexcept nogil:
    # Frees the record of an ended request, once the driver has read it.
    cdef Request* request = request_at(e, index)
    if rarely(request.extra != NULL):
        release_extra(e, request)
    request.outcome.id = 0
    arena_give(&e.requests, index)
