# Builds an engine from the records of forebay/_saved.py, whose types and ranges have been checked.
#
# The new engine is built in the scheduler's own place, since an engine must not move. The old one waits aside, and
# comes back if anything fails. Requests are counted in as after a reload. What accounts remember is written last,
# because counting changes it. Each check here keeps the engine safe, and its audit then finds what else disagrees.
# Both raise AssertionError for a damaged state.

cimport cython

from base cimport ABSENT, NEVER, NONE, SECOND_US, UNLIMITED, i32, i64, u64
from codes cimport OVER_BUDGET, POOL_IS_CLOSED, QUEUE_FULL, QUEUED, RUNNING, STOPPING, TOO_LARGE, Override
from containers.arena cimport arena_clear
from containers.stock cimport stock_reserve
from containers.timeline cimport Room
from containers.wide cimport Wide
from drivers.scheduler.tally cimport extend_tallies
from drivers.scheduler.ids cimport drop_ids
from engine.accounts.adapting cimport apply_limit, begin_round
from engine.accounts.meters cimport find_ledger
from engine.accounts.tenants cimport tenant_under
from engine.lifecycle cimport calls
from engine.lifecycle.admit cimport resume_now
from engine.lifecycle.grants cimport add_node, set_run_timer
from engine.lifecycle.preempting cimport may_ripen, plan_search
from engine.lifecycle.reload cimport Entry, adopt_running, home_under, reload, requeue
from engine.lifecycle.steering cimport follow_kinds_of_limit
from engine.pools.service cimport update_nodes, update_pool_timer
from engine.queues.joining cimport begin_preempting, count_ripe
from engine.queues.offers cimport mark_pending, offer_for
from engine.queues.rosters cimport begin_rosters
from engine.records.memory cimport engine_destroy, engine_init, reserve_for
from engine.records.paths cimport ANY
from engine.records.policy cimport TenantSpec, is_home, length
from engine.records.access cimport (
    extra_for, group_at, home_of, node_at, offload_at, pool_at, request_at, schedule_end, set_timer,
)
from engine.records.state cimport FELL_BACK, IN_QUEUE, TENANT, UP, Account, Bucket, Engine, Phase, Ratio, Request
from engine.routing.resolve cimport resolve_in_pool

from forebay.errors import InputError


cdef inline i64 unless_none(number, i64 none=NEVER) except? -1:
    return none if number is None else number


@cython.final
@cython.internal
cdef class Importer:
    cdef Scheduler scheduler
    cdef Engine* e
    cdef object names  # a `Names`
    cdef i64 shift_us  # from the exporter's clock to this one

    cdef int require(self, bint condition, str what) except -1:
        if not condition:
            raise AssertionError(what)
        return 0

    cdef i32 code(self, dict codes, name) except -1:
        if name not in codes:
            raise AssertionError(f"it refers to {name!r}, which it does not list")
        return codes[name]

    cdef i64 time(self, time_us) except? -1:
        return NEVER if time_us is None else <i64>time_us + self.shift_us

    cdef i64 past(self, time_us) except? -1:
        self.require(self.time(time_us) <= self.e.now_us, "something has happened in its future")
        return self.time(time_us)

    cdef int account(self, Account* account, saved) except -1:
        cdef Bucket* bucket = account.buckets
        cdef state.Fairness* fair = &account.fair
        self.require(len(saved.missing) == length(account.spec.rates), "its buckets are not those of its policy")
        for missing in saved.missing:
            self.require(missing >= 0 and missing.bit_length() <= 127, "a bucket's level is out of range")
            bucket.missing, bucket.read_us = Wide(missing >> 64, missing & <object>~(<u64>0)), self.e.now_us
            bucket = bucket.next
        account.mean_run_us, fair.turn, fair.service = saved.mean_run_us, saved.turn, saved.service
        fair.clock, fair.highest = Ratio(saved.clock[0], saved.clock[1]), Ratio(saved.highest[0], saved.highest[1])
        fair.last_run_us, fair.since_policy = unless_none(saved.last_run_us, NONE), saved.since_policy
        fair.was_at_limit = saved.was_at_limit
        if account.kind == TENANT or account.kind != state.POOL_ACCOUNT and account.group.spec.pool == NONE:
            return 0
        account.wanted = Room(unless_none(saved.wanted_units), unless_none(saved.wanted_slots))
        apply_limit(account)
        if (round := saved.round) is not None:
            account.round = state.Round(
                round.number, round.size, round.started, round.good, round.slow, round.held_back
            )
        elif account.adapting == account:
            begin_round(self.e, account)
        return 0

    cdef int pool(self, state.Pool* pool, saved) except -1:
        cdef bint is_replica = pool.spec.primary != NONE, has_day = saved.day_ends_unix_us is not None
        meter = saved.meter
        self.require(not is_replica or saved.plan_at_us is None and not saved.is_open, "a replica has a plan")
        self.require(pool.spec.budget_pool != pool.spec.code or has_day, "a budget has no day")
        pool.phase = <Phase><int>PHASES.index(saved.phase)
        pool.override = <Override><int>OVERRIDES.index(saved.override)
        pool.in_plan, pool.is_leading, pool.will_open = saved.in_plan, saved.is_leading, saved.will_open
        pool.in_service, pool.is_usable, pool.is_open = saved.in_service, saved.is_usable, saved.is_open
        pool.stops_work, pool.is_hosted, pool.was_started = saved.stops_work, saved.is_hosted, saved.was_started
        pool.serving = pool.is_open and pool.phase == UP
        pool.is_watched = is_replica or pool.spec.is_elastic or not pool.in_service
        pool.failures, pool.plan_at_us = saved.failures, self.time(saved.plan_at_us)
        pool.ready_at_us, pool.idle_at_us = self.time(saved.ready_at_us), self.time(saved.idle_at_us)
        pool.retry_at_us, pool.resume_at_us = self.time(saved.retry_at_us), self.time(saved.resume_at_us)
        pool.budget.read_us, pool.budget.spent_unit_us = self.e.now_us, saved.spent_unit_us
        pool.budget.day_ends_us, pool.budget.is_spent = unless_none(saved.day_ends_unix_us, ABSENT), saved.is_spent
        pool.meter.read_us, pool.meter.up_since_us = self.past(meter.read_us), self.time(meter.up_since_us)
        pool.meter.up_us, pool.meter.closed_us, pool.meter.starts = meter.up_us, meter.closed_us, meter.starts
        pool.meter.offered_unit_us, pool.meter.offered_slot_us = meter.offered_unit_us, meter.offered_slot_us
        pool.meter.spend, pool.evicted = meter.spend, saved.evicted
        update_nodes(self.e, pool)
        return 0

    cdef int dropped_group(self, state.Group* group, saved) except -1:
        # It stays where it last was. The work of a dropped pool still counts in that pool's own group.
        cdef state.Pool* pool = pool_at(self.e, self.code(self.names.pool_codes, saved.last_pool))
        self.require(saved.key.startswith("groups.") or pool.spec.group == group.spec.code, "a group is out of place")
        group.account.pool, group.account.parent, group.account.depth = pool, &pool.account, 2
        return 0

    cdef Account* tenant(self, saved) except NULL:
        # Finds it, or makes it.
        cdef state.Group* group = group_at(self.e, self.code(self.names.group_codes, saved.group))
        cdef Account* account = &group.account
        cdef const TenantSpec* specs = &self.e.policy.tenants[group.spec.tenants.start]
        cdef i32 level
        self.require(0 < len(saved.keys) <= length(group.spec.tenants), "a tenant is in a group without `per`")
        for level, text in enumerate(saved.keys):
            key = self.scheduler.keys.code_for(text)
            account = &tenant_under(self.e, account, &specs[level], key).account
        return account

    cdef int request(self, Ticket ticket, saved) except -1:
        cdef Engine* e = self.e
        cdef CompiledPolicy compiled = self.scheduler._compiled
        cdef Request* request
        cdef Entry entry
        cdef i64 submitted_us = self.past(saved.submitted_us)
        cdef i32 classified = ticket.fill(&entry.asked, compiled, self.scheduler.wall(submitted_us), False)
        entry.home = self.code(self.names.group_codes, saved.home)
        entry.index = calls.new_request(e, entry.home, saved.priority)
        request = request_at(e, entry.index)
        request.outcome.id, request.outcome.submitted_us = saved.id, submitted_us
        request.outcome.state = STATES.index(saved.state)
        request.outcome.pool = self.code(self.names.pool_codes, saved.pool)
        request.outcome.route, request.outcome.is_rerun = ROUTES.index(saved.route), <bint>saved.is_rerun
        request.outcome.moved_because = REASONS.index(saved.moved_because)
        request.outcome.full_queue, request.flags = 0, FELL_BACK if saved.fell_back else 0
        self.require(request.outcome.state <= STOPPING, "a request has ended")
        if saved.first_id is not None or saved.was_stopped or saved.preempted_for:
            extra_for(e, entry.index).first_id = saved.first_id or saved.id
            request.extra.was_stopped, request.extra.preempted_for = saved.was_stopped, saved.preempted_for
        if request.outcome.state == QUEUED:
            classified = entry.home
        self.scheduler.put_keys(ticket, compiled, home_under(e.policy, request, classified), &entry.asked)
        if request.outcome.state == QUEUED:
            self.waiter(&entry, saved)
        else:
            self.holder(&entry, saved)
        request.run_timeout_us = unless_none(saved.run_timeout_us)
        if request.extra != NULL or saved.lease_us is not None:
            extra_for(e, entry.index).lease_us = unless_none(saved.lease_us)
        if request.extra != NULL:
            request.extra.rerun = NONE if saved.rerun is None else self.code(self.names.pool_codes, saved.rerun)
            self.require(request.extra.rerun == NONE or "/" not in saved.rerun, "work is to be rerun in a replica")
        if request.outcome.state != QUEUED:
            set_run_timer(e, entry.index)
        if saved.used is not None:
            ticket.note_used(saved.used)
        return self.scheduler.attach(ticket, entry.index)

    cdef int waiter(self, const Entry* entry, saved) except -1:
        cdef Engine* e = self.e
        cdef Request* request = request_at(e, entry.index)
        cdef state.Pool* pool = pool_at(e, request.outcome.pool)
        cdef int ending = REASONS.index(saved.scheduled_end)
        cdef bint could_fit
        self.require(pool.spec.primary == NONE and is_home(&home_of(e, request).spec), "a waiter has no place")
        self.require(pool_at(e, home_of(e, request).spec.pool).spec.primary == NONE, "a waiter has no place")
        self.require(ending in (0, POOL_IS_CLOSED, TOO_LARGE, QUEUE_FULL, OVER_BUDGET), "a waiter has no such end")
        could_fit = resolve_in_pool(e, entry.index, pool, &entry.asked, ANY)
        set_timer(e, entry.index, max(self.time(saved.deadline_us), e.now_us))
        requeue(e, entry, could_fit)
        if may_ripen(request) and request.extra.is_ripe and not saved.is_ripe:  # its timer is due now
            count_ripe(request, -1)
            request.extra.is_ripe = False
            set_timer(e, entry.index, e.now_us)
        if ending and could_fit:
            self.require(saved.full_queue <= 2 * request.account.depth, "a waiter has no such end")
            self.require((saved.full_queue != 0) == (ending == QUEUE_FULL), "a waiter has no such end")
            request.outcome.full_queue = saved.full_queue
            schedule_end(e, entry.index, ending)
        return 0

    cdef int holder(self, const Entry* entry, saved) except -1:
        cdef Engine* e = self.e
        cdef Request* request = request_at(e, entry.index)
        cdef state.Extra* extra
        cdef i64 room = UNLIMITED - pool_at(e, request.outcome.pool).account.use.units
        self.require(saved.started_us is not None and saved.started_us >= saved.submitted_us, "work has no start")
        self.require(saved.topped_up <= saved.granted <= room, "a grant is out of range")
        self.require((saved.reason is None) == (request.outcome.state == RUNNING), "work stops for no reason")
        self.require(len(set(saved.nodes)) == len(saved.nodes), "work is on one node twice")
        request.outcome.started_us, request.outcome.reason = self.past(saved.started_us), REASONS.index(saved.reason)
        request.outcome.granted, request.outcome.borrowed = saved.granted, <bint>saved.borrowed
        request.need, request.node, request.draws = saved.granted - saved.topped_up, NONE, 0
        if saved.scheduled_end is not None and request.outcome.state == RUNNING:
            request.scheduled_end = POOL_IS_CLOSED
        for name in reversed(saved.nodes):
            add_node(e, entry.index, self.code(self.names.node_codes, (saved.pool, name)))
        if saved.policy_at_start or saved.resized_unit_us or saved.rerun is not None or saved.lease_us is not None:
            extra = extra_for(e, entry.index)
            extra.lease_ends_us, extra.resized_unit_us = self.time(saved.lease_ends_us), saved.resized_unit_us
            extra.policy_at_start, extra.service = saved.policy_at_start, unless_none(saved.service, NONE)
            extra.round, extra.slow_at_us = saved.round, self.time(saved.slow_at_us)
        adopt_running(e, entry)
        return 0

    cdef int surroundings(self, saved) except -1:
        # What does not depend on the requests.
        cdef Engine* e = self.e
        cdef state.Bill* bill
        cdef state.OffloadCursor* cursor
        cdef i32 code
        for code, node in enumerate(saved.nodes):
            node_at(e, code).is_drained = node.is_drained
        for each in saved.readings:
            calls.record(e, self.code(self.names.gauges, (each.pool, each.node, each.gauge)), each.value)
        for owner, each in saved.offloads.items():
            cursor = offload_at(e, self.code(self.names.offloads, owner))
            cursor.counter, cursor.next = each.counter, each.next
        for code, each in enumerate(saved.pools):
            self.pool(pool_at(e, code), each)
        for code, each in enumerate(saved.groups):
            if group_at(e, code).spec.pool == NONE:
                self.dropped_group(group_at(e, code), each)
        for each in saved.bills:
            code = self.code(self.names.group_codes, each.group)
            bill = &find_ledger(e, group_at(e, code), self.code(self.names.pool_codes, each.pool)).bill
            bill.unit_us, bill.slot_us, bill.spend = each.unit_us, each.slot_us, each.spend
            bill.preempted, bill.preempted_us = each.preempted, each.preempted_us
        return 0

    cdef int memories(self, saved) except -1:
        cdef Engine* e = self.e
        cdef i32 code
        e.last_id, e.last_turn, e.last_round = saved.last_id, saved.last_turn, saved.last_round
        for code, each in enumerate(saved.pools):
            self.account(&pool_at(e, code).account, each.account)
        for code, each in enumerate(saved.groups):
            self.account(&group_at(e, code).account, each.account)
            group_at(e, code).most_busy_tenants, group_at(e, code).evicted = each.most_busy_tenants, each.evicted
        for each in saved.tenants:
            self.account(self.tenant(each), each.account)
        for code in range(e.pools.size):  # a limit set by hand may be of a kind that the policy lacks
            follow_kinds_of_limit(e, pool_at(e, code))
        return 0

    cdef int preempting(self, saved, list tickets) except -1:
        cdef const Request* request
        cdef i32 index
        found = []
        for ticket, each in zip(tickets, saved.requests):
            if each.preempting is not None:
                found.append((each.preempting, (<Ticket>ticket).index))
        found.sort()
        for _, index in found:
            request = request_at(self.e, index)
            self.require(request.flags & IN_QUEUE != 0 and request.extra != NULL, "a waiter preempts too soon")
            self.require(request.extra.is_ripe, "a waiter preempts too soon")
            enough_memory(request.account.pool.has_rosters or begin_rosters(self.e, request.account.pool))
            begin_preempting(self.e, index)
        return 0

    cdef int offers_and_timers(self, saved, list tickets) except -1:
        cdef Engine* e = self.e
        cdef Ticket ticket
        cdef i32 code
        for ticket in tickets:
            if request_at(e, ticket.index).flags & IN_QUEUE:
                offer_for(e, request_at(e, ticket.index), ANY)
        while e.pending_pools != NULL:
            e.pending_pools.is_pending, e.pending_pools = False, e.pending_pools.next_pending
        for code, each in enumerate(saved.pools):
            update_pool_timer(e, pool_at(e, code))
            plan_search(e, pool_at(e, code))
            if each.is_pending:
                mark_pending(e, pool_at(e, code))
        if saved.is_resuming:
            resume_now(e)
        arena_clear(&e.events)
        return 0

    cdef int events(self, saved, dict by_id) except -1:
        cdef Event event
        for each in saved.events:
            self.require(each.request is None or each.request in by_id, "an event has no request")
            self.code(self.names.pool_codes, each.pool)
            event = Event.__new__(Event)
            event.kind, event.time, event.pool = each.kind, self.past(each.time_us) / SECOND_US, each.pool
            event.ticket = by_id.get(each.request)
            self.scheduler.pending.append(event)
        return 0

    cdef int whole(self, saved, list tickets) except -1:
        cdef Engine* e = self.e
        cdef i64 node_grants = 0, tenants = 0
        e.has_begun, e.now_us = True, self.time(saved.now_us)
        e.wall_offset_us = <i64>saved.wall_offset_us - self.shift_us
        by_id = {}
        for ticket, each in zip(tickets, saved.requests):
            self.require(0 < each.id <= saved.last_id and each.id not in by_id, "an id is out of range, or repeated")
            by_id[each.id], node_grants = ticket, node_grants + len(each.nodes)
        for each in saved.tenants:
            tenants += len(each.keys)
        self.scheduler.reserve_tickets(len(tickets))
        enough_memory(reserve_for(e, e.policy, len(tickets) + tenants, node_grants))
        enough_memory(stock_reserve(&e.ledger_records, len(saved.bills)))
        self.surroundings(saved)
        e.reloads += 1  # so that no tenant is forgotten
        for each in saved.tenants:
            self.tenant(each)
        for ticket, each in zip(tickets, saved.requests):
            self.request(ticket, each)
        self.memories(saved)
        e.reloads += 1
        self.preempting(saved, tickets)
        self.offers_and_timers(saved, tickets)
        self.events(saved, by_id)
        enough_memory(reserve_for(e, e.policy, 0, 0))
        audited(self.scheduler)
        return 0


def import_state(Scheduler scheduler not None, arrival):
    """Replaces the engine of a scheduler that has had no request. `arrival` is a `scheduler.transfer.Arrival`."""
    cdef Importer importer = Importer()
    cdef CompiledPolicy earlier = arrival.earlier, own = arrival.own
    cdef i64 now_us = arrival.now_us, offset_us = arrival.wall_offset_us
    cdef list tickets = arrival.tickets
    cdef bint was_enabled
    cdef Engine aside
    cdef Ticket ticket
    importer.scheduler, importer.e, importer.names = scheduler, &scheduler.engine, arrival.names
    importer.shift_us, saved = arrival.shift_us, arrival.saved
    fresh = earlier, [], [], Keys()
    with cython.critical_section(scheduler):
        if scheduler.engine.last_id:
            raise InputError("import_state: this one has had requests already; import into a new one")
        scheduler.collect()
        before = scheduler._compiled, scheduler.live, scheduler.pending, scheduler.keys
        drop_ids(&scheduler.ids)
        was_enabled, aside = PyGC_Disable(), scheduler.engine
        try:
            scheduler._compiled, scheduler.live, scheduler.pending, scheduler.keys = fresh
            engine_init(&scheduler.engine)
            scheduler.engine.has_host = True
            enough_memory(reload(&scheduler.engine, &earlier.c, NULL, 0))
            if scheduler.tallies.used:
                enough_memory(extend_tallies(&scheduler.tallies, scheduler.engine.groups.size))
            importer.whole(saved, tickets)
            if offset_us != scheduler.engine.wall_offset_us:
                enough_memory(calls.set_wall_offset(&scheduler.engine, offset_us))
            scheduler.tick(now_us, own is not None)
            scheduler.collect()
            if own is not None:
                scheduler.reclassify(own)
        except BaseException:
            for ticket in tickets:
                ticket.index = NONE
            engine_destroy(&scheduler.engine)
            scheduler.engine, scheduler.collected = aside, 0
            scheduler._compiled, scheduler.live, scheduler.pending, scheduler.keys = before
            raise
        else:
            engine_destroy(&aside)
        finally:
            resume_collecting(was_enabled)
        if own is not None:
            scheduler.conclude()
