# Writes all that a scheduler remembers into the records of forebay/_saved.py. importing.pyx reads them.
# A field that is added to the engine's records belongs in both, unless it follows from the others.

cimport cython
from libc.math cimport llrint

from base cimport ABSENT, NEVER, NONE, SECOND_US, i32, i64
from codes cimport QUEUE_FULL, QUEUED
from containers.agenda cimport agenda_time
from containers.ring cimport Link
from containers.tree cimport is_linked
from containers.wide cimport Wide, wide_quotient_up
from engine.accounts.meters cimport spent_today
from engine.accounts.rates cimport missing_now
from engine.accounts.tenants cimport may_forget
from engine.lifecycle.preempting cimport may_ripen
from engine.records.access cimport (
    gauge_at, group_at, is_preempting, node_at, offload_at, pool_at, request_at, seniority,
)
from engine.records.state cimport FELL_BACK, TENANT, Account, Bucket, Engine, Request, Tenant

cdef tuple PHASES = ("down", "starting", "up")
cdef tuple OVERRIDES = ("resume", "open", "drain", "pause")

cdef enum:
    TENANT_BYTES = 64  # about what a tenant takes when it is compressed, besides its keys


cdef inline or_none(i64 number, i64 none=NEVER):
    return None if number == none else number


@cython.final
@cython.internal
cdef class Exporter:
    cdef Scheduler scheduler
    cdef Engine* e
    cdef object saved  # the module
    cdef object names  # a `Names`
    cdef bint has_requests

    cdef account(self, const Account* account):
        cdef const Bucket* bucket = account.buckets
        cdef const state.Fairness* fair = &account.fair
        cdef Wide level
        missing = []
        while bucket != NULL:
            level, bucket = missing_now(self.e, bucket), bucket.next
            missing.append(<object>level.high << 64 | <object>level.low)
        found = self.saved.Account(
            missing=missing,
            mean_run_us=account.mean_run_us,
            turn=fair.turn,
            service=fair.service,
            last_run_us=or_none(fair.last_run_us, NONE),
            since_policy=fair.since_policy,
            was_at_limit=fair.was_at_limit,
        )
        if fair.clock.service or fair.highest.service:
            found.clock = fair.clock.service, fair.clock.weight
            found.highest = fair.highest.service, fair.highest.weight
        if account.kind != TENANT:
            found.wanted_slots, found.wanted_units = or_none(account.wanted.slots), or_none(account.wanted.units)
        if account.adapting == account and self.has_requests:  # a round would never end without its members
            found.round = self.saved.Round(**<dict>account.round)
        return found

    cdef pool(self, const state.Pool* pool):
        name = self.names.pools[pool.spec.code]
        return self.saved.Pool(
            name=name,
            remains=self.names.remains.get(name),
            account=self.account(&pool.account),
            meter=self.saved.Meter(**<dict>pool.meter),
            phase=PHASES[<int>pool.phase],
            override=OVERRIDES[<int>pool.override],
            in_plan=pool.in_plan,
            is_leading=pool.is_leading,
            will_open=pool.will_open,
            in_service=pool.in_service,
            is_usable=pool.is_usable,
            is_open=pool.is_open,
            is_spent=pool.budget.is_spent,
            stops_work=pool.stops_work,
            is_hosted=pool.is_hosted,
            was_started=pool.was_started,
            is_pending=pool.is_pending,
            evicted=pool.evicted,
            failures=pool.failures,
            plan_at_us=or_none(pool.plan_at_us),
            ready_at_us=or_none(pool.ready_at_us),
            idle_at_us=or_none(pool.idle_at_us),
            retry_at_us=or_none(pool.retry_at_us),
            resume_at_us=or_none(pool.resume_at_us),
            spent_unit_us=spent_today(self.e, pool),
            day_ends_unix_us=or_none(pool.budget.day_ends_us, ABSENT),
        )

    cdef group(self, const state.Group* group):
        key, account = self.names.groups[group.spec.code], self.account(&group.account)
        found = self.saved.Group(key=key, account=account, most_busy_tenants=group.most_busy_tenants)
        found.evicted = group.evicted
        if group.spec.pool == NONE:
            found.last_pool = self.names.pools[group.account.pool.spec.code]
        return found

    cdef list tenants(self, room):
        # With `room`, only about so many bytes of those that matter, and first those that have longest to wait.
        cdef const Link* link = self.e.tenants.all.next
        cdef const Account* account
        cdef size_t address
        chosen, found, texts = [], [], self.scheduler.keys.texts
        while link.owner != NULL:
            if room is None or not may_forget(self.e, <Tenant*>link.owner):
                chosen.append((-time_to_refill(self.e, <Account*>link.owner), len(chosen), <size_t>link.owner))
            link = link.next
        if room is not None:
            chosen.sort()
        for _, _, address in chosen:
            account, keys = <Account*>address, []
            while account.kind == TENANT:
                keys.insert(0, texts[(<Tenant*>account).key])
                account = account.parent
            if room is not None:
                room -= TENANT_BYTES + len(ascii(keys))
                if room < 0:
                    break
            key = self.names.groups[account.group.spec.code]
            found.append(self.saved.Tenant(group=key, keys=keys, account=self.account(<Account*>address)))
        return found

    cdef request(self, Ticket ticket):
        cdef const Request* request = request_at(self.e, ticket.index)
        cdef const state.Extra* extra = request.extra
        keywords = ticket.request
        keywords.pop("data", None)
        found = self.saved.Request(
            id=request.outcome.id,
            keywords=keywords,
            home=self.names.groups[request.outcome.home],
            pool=self.names.pools[request.outcome.pool],
            route=ROUTES[request.outcome.route],
            moved_because=REASONS[request.outcome.moved_because],
            priority=request.outcome.priority,
            is_rerun=request.outcome.is_rerun != 0,
            fell_back=request.flags & FELL_BACK != 0,
            submitted_us=request.outcome.submitted_us,
            scheduled_end=REASONS[request.scheduled_end],
            full_queue=request.outcome.full_queue if request.scheduled_end == QUEUE_FULL else 0,
            run_timeout_us=or_none(request.run_timeout_us),
            lease_us=None if extra == NULL else or_none(extra.lease_us),
            used=None if ticket.links is None else ticket.links.used,
        )
        if extra != NULL and extra.rerun != NONE:
            found.rerun = self.names.pools[extra.rerun]
        found.first_id = or_none(seniority(request), request.outcome.id)
        if request.outcome.state == QUEUED:
            found.deadline_us = or_none(agenda_time(&self.e.request_timers, ticket.index))
            if may_ripen(request):
                found.deadline_us = or_none(extra.deadline_us)
            found.is_ripe = extra != NULL and extra.is_ripe != 0
            found.preempting = extra.late_entry.rank.id if is_preempting(request) else None
            return found
        found.state, found.reason = STATES[request.outcome.state], REASONS[request.outcome.reason]
        found.started_us, found.borrowed = request.outcome.started_us, request.outcome.borrowed != 0
        found.granted, found.topped_up = request.outcome.granted, request.outcome.granted - request.need
        found.nodes = list(ticket.node_names())
        if extra != NULL:
            found.lease_ends_us, found.resized_unit_us = or_none(extra.lease_ends_us), extra.resized_unit_us
            found.policy_at_start, found.service = extra.policy_at_start, or_none(extra.service, NONE)
            found.round, found.slow_at_us = extra.round, or_none(extra.slow_at_us)
            found.was_stopped, found.preempted_for = extra.was_stopped != 0, extra.preempted_for
        return found

    cdef list events(self):
        cdef Event event
        found = []
        for event in self.scheduler.pending:
            if event.kind is not None and (event.ticket is None or event.ticket.index != NONE):
                time_us, request = llrint(event.time * SECOND_US), event.ticket and event.ticket.outcome().id
                found.append(self.saved.Event(kind=event.kind, time_us=time_us, pool=event.pool, request=request))
        return found

    cdef list bills(self):
        cdef const Link* link = self.e.ledgers.next
        cdef state.Bill bill
        found = []
        while link.owner != NULL:
            bill, link = (<state.Ledger*>link.owner).bill, link.next
            named = {"group": self.names.groups[bill.group], "pool": self.names.pools[bill.pool]}
            fields = <dict>bill | named
            del fields["named_us"]
            found.append(self.saved.Bill(**fields))
        return found

    cdef whole(self, tenant_room):
        cdef Engine* e = self.e
        cdef const state.OffloadCursor* cursor
        cdef Ticket ticket
        cdef i32 code
        found = self.saved.Scheduler(**self.names.past)
        found.wall_offset_us = e.wall_offset_us
        if not e.has_begun:
            return found
        found.now_us, found.last_id, found.last_turn, found.last_round = e.now_us, e.last_id, e.last_turn, e.last_round
        found.is_resuming = is_linked(&e.resume_timer)
        for code in range(e.pools.size):
            found.pools.append(self.pool(pool_at(e, code)))
        for code in range(e.groups.size):
            found.groups.append(self.group(group_at(e, code)))
        for code, (pool, name) in enumerate(self.names.nodes):
            found.nodes.append(self.saved.Node(pool=pool, name=name, is_drained=node_at(e, code).is_drained))
        for (pool, node, name), code in self.names.gauges.items():
            if (value := gauge_at(e, code).reading) >= 0:
                found.readings.append(self.saved.Reading(pool=pool, node=node, gauge=name, value=value))
        for owner, code in self.names.offloads.items():
            cursor = offload_at(e, code)
            found.offloads[owner] = self.saved.Offload(counter=cursor.counter, next=cursor.next)
        found.tenants, found.bills = self.tenants(tenant_room), self.bills()
        if self.has_requests:
            found.events = self.events()
            for ticket in self.scheduler.live_tickets():
                found.requests.append(self.request(ticket))
        return found


cdef i64 time_to_refill(const Engine* e, const Account* account) noexcept:
    cdef const Bucket* bucket = account.buckets
    cdef i64 time_us = 0
    while bucket != NULL:
        time_us, bucket = max(time_us, wide_quotient_up(missing_now(e, bucket), bucket.spec.amount)), bucket.next
    return time_us


def export_state(Scheduler scheduler not None, saved, name_layout, bint has_requests, tenant_room):
    """A `saved.Scheduler`, all of one moment. `name_layout` gives the `Names` of a layout."""
    cdef Exporter exporter = Exporter()
    cdef bint was_enabled
    exporter.scheduler, exporter.e = scheduler, &scheduler.engine
    exporter.saved, exporter.has_requests = saved, has_requests
    while True:  # naming runs Python, and so lets another thread reload
        compiled = scheduler._compiled
        exporter.names = name_layout(compiled.layout)
        with cython.critical_section(scheduler):
            was_enabled = PyGC_Disable()
            try:
                scheduler.collect_all()
                if compiled is scheduler._compiled:
                    return exporter.whole(tenant_room)
            finally:
                resume_collecting(was_enabled)
