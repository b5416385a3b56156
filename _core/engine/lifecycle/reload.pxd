# A new policy under live requests.
#
# All memory is reserved first, so either nothing changes or everything does. Every request is then taken out of the
# accounts, the policy is swapped, and each request is counted anew. Nothing starts until all are in.

from base cimport NEVER, NONE, either, i32, i64
from codes cimport BY_HOME, FAIR, FIT, MOVED, QUEUED, QUEUE_FULL, TOO_LARGE
from containers.agenda cimport agenda_time
from engine.accounts.charges cimport count_waiter
from engine.accounts.fairness cimport begin_waiting, keep_turns
from engine.accounts.limits cimport full_queue
from engine.accounts.meters cimport read_budget, read_meter
from engine.accounts.tenants cimport join_account, note_busy_tenants
from engine.lifecycle.admit cimport admit, admit_pending
from engine.lifecycle.grants cimport count_running, leave_account, uncount_running, uncount_waiter
from engine.lifecycle.install cimport install, reserve_install
from engine.lifecycle.preempting cimport await_ripening, may_ripen
from engine.pools.service cimport read_calendar, refuse_over_budget, send_guests_home, update_nodes, update_pool_state
from engine.queues.joining cimport link_waiter
from engine.queues.offers cimport mark_pending, offer_for
from engine.queues.rosters cimport enrol
from engine.records.access cimport (
    emit, home_of, is_guest, list_append, pool_at, pool_of, request_at, schedule_end, set_timer,
)
from engine.records.memory cimport reserve_for
from engine.records.paths cimport ANY
from engine.records.policy cimport GroupSpec, Policy, is_home, listed_group
from engine.records.settings cimport MAX_GRANT, Settings, has
from engine.records.state cimport IN_QUEUE, IS_METERED, Engine, Pool, Request
from engine.routing.place cimport group_in
from engine.routing.resolve cimport (
    OF_VICTIMS, is_metered_in, keep_while_running, prepare_to_wait, resolve_in_pool, resources_needed,
)

cdef struct Entry:  # a live request, as the driver has classified it under the new policy
    i32 index
    i32 home
    bint was_guest  # the engine fills this in
    Settings asked


cdef inline const GroupSpec* home_under(const Policy* policy, const Request* request, i32 classified) noexcept nogil:
    # The group whose tenant key a live request needs under a new policy. A waiter has the home that it is now
    # classified to. Running work keeps its home, and if that is no home now, its rerun takes the new one.
    cdef const GroupSpec* home = listed_group(policy, request.outcome.home)
    if request.outcome.state != QUEUED and home != NULL and is_home(listed_group(policy, home.heir)):
        return listed_group(policy, home.heir)
    return listed_group(policy, classified)


cdef inline void lift(Engine* e, Entry* entry) noexcept nogil:
    # Takes a request out of the accounts, and leaves its timer.
    cdef Request* request = request_at(e, entry.index)
    entry.was_guest = is_guest(e, request)
    if request.outcome.state == QUEUED:
        if request.account.pool.spec.order == FAIR and request.flags & IN_QUEUE:
            keep_turns(e, request.account)
        if may_ripen(request):
            set_timer(e, entry.index, request.extra.deadline_us)
        uncount_waiter(e, entry.index)
    else:
        uncount_running(e, entry.index, ANY)
        leave_account(e, request, ANY)


cdef inline void requeue(Engine* e, const Entry* entry, bint could_fit) noexcept nogil:
    # For a waiter that is resolved in its pool. Its queue's offer is made later, by `settle`.
    cdef Request* request = request_at(e, entry.index)
    if not could_fit:
        e.unqueued = list_append(e, either(e.unqueued == NONE, entry.index, e.unqueued), entry.index)
        schedule_end(e, entry.index, TOO_LARGE)
        return
    join_account(e, request, &entry.asked, ANY)
    prepare_to_wait(e, entry.index, &entry.asked, ANY)
    if request.account.pool.spec.order == FAIR:
        begin_waiting(e, request.account)
    link_waiter(e, entry.index, ANY)
    count_waiter(e, request, 1, ANY)
    note_busy_tenants(request)
    if may_ripen(request):
        await_ripening(e, entry.index, agenda_time(&e.request_timers, entry.index))


cdef inline void recount(Engine* e, const Entry* entry) noexcept nogil:
    # For running work whose account is its group.
    join_account(e, request_at(e, entry.index), &entry.asked, ANY)
    count_running(e, entry.index, ANY)
    if request_at(e, entry.index).account.pool.has_rosters:
        enrol(e, entry.index)
    note_busy_tenants(request_at(e, entry.index))


cdef inline void adopt_waiter(Engine* e, const Entry* entry) noexcept nogil:
    # It is resolved anew, but keeps its timeouts.
    cdef Request* request = request_at(e, entry.index)
    cdef i64 run_timeout_us = request.run_timeout_us
    cdef i64 lease_us = NEVER if request.extra == NULL else request.extra.lease_us
    request.outcome.home = entry.home
    if not entry.was_guest and is_guest(e, request):
        request.outcome.pool, request.outcome.route = home_of(e, request).spec.pool, BY_HOME
        emit(e, MOVED, entry.index, request.outcome.pool)
    requeue(e, entry, resolve_in_pool(e, entry.index, pool_of(e, request), &entry.asked, ANY))
    request.run_timeout_us = run_timeout_us
    if request.extra != NULL:
        request.extra.lease_us = lease_us


cdef inline void adopt_running(Engine* e, const Entry* entry) noexcept nogil:
    cdef Request* request = request_at(e, entry.index)
    cdef Pool* pool = pool_of(e, request)
    request.outcome.home = home_of(e, request).spec.heir
    request.account = &group_in(e, request, pool).account
    request.flags &= ~IS_METERED
    request.flags |= IS_METERED * is_metered_in(e, request)
    request.rank = request.outcome.priority & pool.spec.priority_mask
    if (
        request.extra != NULL
        or request.flags & IS_METERED
        or pool.spec.order >= FIT
        or has(&entry.asked, MAX_GRANT)
        or (entry.asked.given | request.account.group.spec.settings.given) & OF_VICTIMS
        or resources_needed(e, pool, &entry.asked)
    ):
        keep_while_running(e, entry.index, &entry.asked)
    recount(e, entry)


cdef inline bint is_in_queue(const Engine* e, const Entry* entry) noexcept nogil:
    return request_at(e, entry.index).flags & IN_QUEUE


cdef inline void cut_queues(Engine* e, const Entry* entries, i32 count) noexcept nogil:
    # Applies the queue limits: the waiters are counted in again, oldest first, and those that find no room are refused.
    cdef Request* request
    cdef i32 at
    for at in range(count):
        if is_in_queue(e, &entries[at]):
            count_waiter(e, request_at(e, entries[at].index), -1, ANY)
    for at in range(count):
        request = request_at(e, entries[at].index)
        if is_in_queue(e, &entries[at]) and not request.scheduled_end:
            request.outcome.full_queue = full_queue(request, ANY)
            if request.outcome.full_queue:
                schedule_end(e, entries[at].index, QUEUE_FULL)
            else:
                count_waiter(e, request, 1, ANY)
    for at in range(count):  # those that are about to leave stay counted until their timers fire
        if is_in_queue(e, &entries[at]) and request_at(e, entries[at].index).scheduled_end:
            count_waiter(e, request_at(e, entries[at].index), 1, ANY)


cdef inline void settle(Engine* e, const Entry* entries, i32 count) noexcept nogil:
    # When all requests are in: brings each pool up to date, starts who can start, and refuses who no longer fits.
    cdef Pool* pool
    cdef i32 at
    for at in range(e.policy.pool_count):
        update_nodes(e, pool_at(e, e.policy.pools[at].code))
    for at in range(count):
        if e.metered_waiters or request_at(e, entries[at].index).account.pool.account.use.queued:
            offer_for(e, request_at(e, entries[at].index), ANY)
    for at in range(e.policy.pool_count):
        pool = pool_at(e, e.policy.pools[at].code)
        if pool.spec.primary == NONE:
            pool.stops_work = False  # so that it also stops the work that has just been counted
            read_calendar(e, pool)
            update_pool_state(e, pool)
            if pool.budget.is_spent:
                refuse_over_budget(e, pool)
            send_guests_home(e, pool)
            if not e.policy.uses.limits_follow:
                admit(e, pool)
            else:  # then pools are considered together, and so only when all are up to date
                mark_pending(e, pool)
    admit_pending(e)
    cut_queues(e, entries, count)


cdef inline bint reload(Engine* e, const Policy* policy, Entry* entries, i32 count) noexcept nogil:
    # `entries` are all the live requests, by id. False, with nothing changed, if there is no memory.
    cdef i32 at
    if not (reserve_install(e, policy) and reserve_for(e, policy, count, 0)):
        return False
    for at in range(e.pools.size):
        read_meter(e, pool_at(e, at))
        read_budget(e, pool_at(e, at))
    e.reloads += 1
    for at in range(count):
        lift(e, &entries[at])
    install(e, policy)
    for at in range(count):
        if request_at(e, entries[at].index).outcome.state == QUEUED:
            adopt_waiter(e, &entries[at])
        else:
            adopt_running(e, &entries[at])
    e.reloads += 1
    if e.has_begun:
        settle(e, entries, count)
    return True
