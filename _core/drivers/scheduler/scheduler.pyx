# The live driver. Each call checks its arguments, moves the clock, calls the engine, and only then collects events.
# The host's own code (a `__float__`, a finaliser) can run before or after that, but never in the middle.
# So under the GIL each call is atomic. Without it, a critical section on the scheduler makes it so. Those never nest.
# Whatever may raise MemoryError comes before the engine acts.

cimport cython
from cpython.list cimport PyList_GET_ITEM, PyList_SET_ITEM
from cpython.object cimport PyObject
from cpython.ref cimport Py_INCREF, Py_XDECREF
from libc.math cimport INFINITY, llrint

from base cimport NONE, SECOND_US, UNLIMITED, i32, i64, rarely, usually
from codes cimport (
    ENDED, HOST_CANCELLED, HOST_FAILED, HOST_FINISHED, OUT_OF_MEMORY, OVERLOADED, REJECTED, STOPPING,
    TOO_LARGE, Reason,
)
from containers.arena cimport Arena, arena_clear, arena_destroy, arena_init
from drivers.scheduler.ids cimport Ids, add_id, drop_ids, remove_id
from drivers.scheduler.tally cimport Tally, count_ending, extend_tallies
from engine.accounts.tenants cimport FEW_TENANTS
from engine.inspect.foresight cimport prefetch_tenant
from engine.lifecycle cimport calls
from engine.lifecycle.grants cimport release
from engine.lifecycle.reload cimport home_under, settle
from engine.lifecycle.restore cimport reserve_restore
from engine.lifecycle.steering cimport set_priority
from engine.records.memory cimport reserve_requests
from engine.records.policy cimport GroupSpec
from engine.lifecycle.resize cimport resize
from engine.records.access cimport event_at, group_at, request_at
from engine.records.state cimport KEPT_POOL_EVENTS, POOL_ACCOUNT, Engine, Refusal, Request
from engine.records.settings cimport TENANT_KEY, Settings, put
from engine.lifecycle.timers cimport as_deadline, next_timer

from forebay.errors import InputError, InputTypeError


cdef int failure(reason) except -1:
    if reason is None:
        return HOST_FAILED
    if checked_text("reason", reason) not in ("out_of_memory", "overloaded"):
        raise unexpected(InputError, "reason", "'out_of_memory', 'overloaded' or None", reason)
    return OVERLOADED if checked_text("reason", reason) == "overloaded" else OUT_OF_MEMORY


cdef inline void replace_item(list items, Py_ssize_t at, item) noexcept:
    # `items[at] = item`, without its checks and jumps.
    cdef PyObject* old = PyList_GET_ITEM(items, at)
    Py_INCREF(item)
    PyList_SET_ITEM(items, at, item)
    Py_XDECREF(old)


cdef list rejoined(list taken, list since):
    # Puts back what a call could not deal with. Nothing has come since, as a rule, and then it needs no memory.
    taken.extend(since)
    return taken


@cython.no_gc_clear
cdef class Scheduler(Live):
    """The calls of `forebay.Scheduler` that are made for each request."""

    cdef list live       # tickets, by the index of their record
    cdef list pending    # events that `advance` has not yet returned
    cdef i32 collected   # how many of the engine's events are in `pending` already
    cdef Py_ssize_t prune_at  # the length of `pending` at which its stale events are dropped
    cdef Py_ssize_t drop_at   # and its old events of pools
    cdef Keys keys
    cdef Links spare     # for the next request that is refused at once, when nothing may fail any more
    cdef Ids ids         # once a batch has needed them
    cdef Arena tallies   # by group, once metrics have needed them
    cdef bint has_orphans  # live tickets that are `ended_by_host`: see `disown`

    def __cinit__(self, _compiled):
        self.live, self.pending, self.keys = [], [], Keys()
        arena_init(&self.tallies, sizeof(Tally))

    def __dealloc__(self):
        arena_destroy(&self.tallies)
        drop_ids(&self.ids)

    def __reduce__(self):
        raise InputTypeError("a scheduler cannot be copied or pickled; see `export_state`")

    cdef inline Ticket own(self, ticket):
        if type(ticket) is not Ticket:
            raise unexpected(InputTypeError, "ticket", "a Ticket", ticket)
        if (<Ticket>ticket).owner is not self:
            raise InputError("ticket: it belongs to another scheduler")
        return <Ticket>ticket

    cdef inline bint is_live(self, Ticket ticket) noexcept:
        return ticket.index != NONE and calls.is_live(request_at(&self.engine, ticket.index))

    cdef inline int reserve_tickets(self, i64 count) except -1:
        while rarely(len(self.live) < self.engine.requests.used + count):
            self.live.append(None)
        return enough_memory(reserve_requests(&self.engine, count))

    cdef inline int put_keys(
        self, Ticket ticket, CompiledPolicy compiled, const GroupSpec* home, Settings* asked
    ) except -1:
        # Adds the keys of the request's tenants to its settings, if its home group has `per`.
        cdef i32 level
        for level in range(home.tenants.stop - home.tenants.start):
            text = ticket.key_value(compiled, compiled.c.tenants[home.tenants.start + level].key_source)
            if rarely(self.engine.tenants.records.used > FEW_TENANTS) and level == 0 and compiled is self._compiled:
                prefetch_tenant(&self.engine, &group_at(&self.engine, home.code).account, likely_code(text))
            put(asked, TENANT_KEY + level, self.keys.code_for(text))
        return 0

    cdef inline int attach(self, Ticket ticket, i32 index) except -1:
        ticket.index = index
        replace_item(self.live, index, ticket)
        if rarely(self.ids.first != NULL):
            add_id(&self.ids, &self.engine, index)
        return 0

    cdef inline int detach(self, Ticket ticket, i64 ended_us) except -1:
        # For a ticket whose request has ended, and whose events and nodes are collected. It needs no memory.
        cdef i32 index = ticket.index
        ticket.last, ticket.ended_us = request_at(&self.engine, index).outcome, ended_us
        if rarely(self.ids.first != NULL):
            remove_id(&self.ids, &self.engine, index)
        if rarely(self.tallies.used):
            count_ending(&self.tallies, &ticket.last, ticket.stop_reason or ticket.last.reason)
        release(&self.engine, ticket.index)
        ticket.index = NONE
        replace_item(self.live, index, None)
        return 0

    cdef inline int keep_nodes(self, Ticket ticket) except -1:
        cdef bint was_enabled
        if usually(request_at(&self.engine, ticket.index).node == NONE):
            return 0
        was_enabled = PyGC_Disable()
        try:
            ticket.linked().nodes = ticket.node_names()
        finally:
            resume_collecting(was_enabled)
        return 0

    cdef inline void keep_refusal(self, Ticket ticket) noexcept:
        # For a ticket that has its links.
        cdef const Request* request = request_at(&self.engine, ticket.index)
        ticket.links.refused_under, ticket.links.need = self._compiled, request.need
        ticket.links.group, ticket.links.full_queue = request.account.group.spec.code, request.outcome.full_queue
        ticket.links.refusal = Refusal(retry_after_us=NONE, kind=POOL_ACCOUNT, depth=1, rate=NONE)
        if request.outcome.reason != TOO_LARGE and request.extra != NULL:
            ticket.links.refusal = request.extra.refusal

    cdef int collect_events(self) except -1:
        # If memory runs out here, the next call goes on from the same event.
        cdef bint was_enabled = PyGC_Disable()
        cdef state.Event raw
        cdef Event event
        try:
            while self.collected < self.engine.events.size:
                raw, event = event_at(&self.engine, self.collected)[0], Event.__new__(Event)
                event.kind, event.time = EVENT_KINDS[raw.kind], raw.time_us / SECOND_US
                event.pool = self._compiled.pool_names[raw.pool]
                event.ticket = None if raw.request == NONE else self.live[raw.request]
                if raw.kind == ENDED:
                    self.keep_nodes(event.ticket)
                    if event.ticket.outcome().state >= REJECTED:
                        event.ticket.linked()
                        self.keep_refusal(event.ticket)
                self.pending.append(event)
                self.collected += 1
                if raw.kind == ENDED:
                    self.detach(event.ticket, raw.time_us)
            arena_clear(&self.engine.events)
            self.collected = 0
        finally:
            resume_collecting(was_enabled)
        return 0

    cdef void strike_events(self, i32 index) noexcept:
        # Drops a request's events from those that are not yet collected.
        cdef i32 at, kept = self.collected
        for at in range(self.collected, self.engine.events.size):
            if event_at(&self.engine, at).request != index:
                event_at(&self.engine, kept)[0] = event_at(&self.engine, at)[0]
                kept += 1
        self.engine.events.size = self.engine.events.used = kept

    cdef list take_pending(self):
        # The events that are not stale. The others die on return, when the host's finalisers can do no harm.
        cdef list fresh = [], taken = []
        cdef Event event
        self.pending, taken = taken, self.pending
        try:
            for event in taken:
                if not event.is_stale():
                    fresh.append(event)
        except MemoryError:
            self.pending = taken
            raise
        return fresh

    cdef int drop_old_events(self) except -1:
        cdef bint was_enabled
        cdef Event event
        if len(self.pending) <= max(self.drop_at, KEPT_POOL_EVENTS):
            return 0
        was_enabled = PyGC_Disable()
        try:
            kept, counts = [], {}
            for event in reversed(self.pending):
                counts[event.pool] = counts.get(event.pool, 0) + (event.ticket is None)
                if event.ticket is not None or counts[event.pool] <= KEPT_POOL_EVENTS:
                    kept.append(event)
            kept.reverse()
            self.pending, self.drop_at = kept, 2 * len(kept)
        finally:
            resume_collecting(was_enabled)
        return 0

    cdef int prune(self) except -1:
        # Keeps the memory of a host that never calls `advance` in proportion to its live tickets.
        cdef list stale_too = self.pending
        try:
            self.pending = self.take_pending()
        except MemoryError:
            return 0
        self.prune_at = 2 * len(self.pending) + 64
        del stale_too
        return 0

    cdef inline Ticket submit_ticket(self, Ticket ticket, i64 now_us):
        cdef Engine* e = &self.engine
        cdef Settings asked
        cdef CompiledPolicy compiled = self._compiled
        cdef i32 home = ticket.fill(&asked, compiled, self.wall(max(now_us, e.now_us)), True)
        if rarely(compiled is not self._compiled):  # a dict's own lock has let another thread in
            return self.submit_ticket(ticket, now_us)
        self.reserve_tickets(1)
        if rarely(self.spare is None):
            self.spare = new_links()
        self.tick(now_us, True)
        if e.policy.uses.tenant_levels:
            self.keys.forget_unused(e)
            self.put_keys(ticket, compiled, &group_at(e, home).spec, &asked)
        self.attach(ticket, calls.submit(e, home, &asked))
        if rarely(not self.is_live(ticket)):
            if ticket.links is None:
                ticket.links, self.spare = self.spare, None
            self.keep_refusal(ticket)
            self.detach(ticket, e.now_us)
        self.collect_if_possible()
        return ticket

    cdef inline int end(self, ticket, now, Reason how, used) except -1:
        cdef Ticket own = self.own(ticket)
        cdef i64 now_us = checked_time("now", now)
        cdef dict amounts = self.checked_used(used)
        with cython.critical_section(self):
            return self.end_at(own, now_us, how, amounts)

    cdef inline int end_at(self, Ticket ticket, i64 now_us, Reason how, dict used) except -1:
        # `used` is None, or comes from `checked_used`.
        cdef Ticket again = None
        cdef Settings consumed
        cdef i32 index
        if rarely(how >= HOST_FAILED):
            again = self.copy_of(ticket)
        self.tick(now_us, False)
        if not self.is_live(ticket):
            return self.collect()
        self.keep_nodes(ticket)
        if rarely(used is not None):
            ticket.note_used(used)
        if rarely(ticket.links is not None) and ticket.links.used is not None:
            used, consumed.given = ticket.links.used, 0
            self._compiled.put_amounts(&consumed, used)
        if rarely(ticket.outcome().state == STOPPING):
            ticket.stop_reason = ticket.outcome().reason
        index = calls.end(&self.engine, ticket.index, how, NULL if used is None else &consumed)
        ticket.ended_by_host = True
        if rarely(index != NONE):
            self.attach(again, index)
            ticket.links.rerun, again.links.rerun_of = again, ticket
        self.collect_if_possible()
        if rarely(self.engine.events.size):
            self.strike_events(ticket.index)
        self.detach(ticket, self.engine.now_us)
        return self.prune() if rarely(len(self.pending) > self.prune_at) else 0

    cdef void disown(self, Ticket ticket) noexcept:
        # For a ticket that the host will never end. Cancelling it takes memory, so that may have to wait.
        ticket.ended_by_host = self.has_orphans = True

    cdef int cancel_orphans(self) except -1:
        # Newest first, so that none starts in the place of another.
        cdef Ticket ticket
        for ticket in reversed(self.live_tickets()):
            if ticket.ended_by_host:
                self.end_at(ticket, self.engine.now_us, HOST_CANCELLED, None)
        self.has_orphans = False
        return 0

    cdef inline int collect_all(self) except -1:
        if rarely(self.has_orphans):
            self.cancel_orphans()
        return self.collect()

    cdef Ticket copy_of(self, Ticket ticket):
        # A ticket for a rerun, made beforehand so that nothing can fail once the engine has acted.
        cdef Ticket again = Ticket.__new__(Ticket)
        again.owner, again.index, again.given = self, NONE, ticket.given
        again.first, again.rest, again.value_count = ticket.first, ticket.rest, ticket.value_count
        again.linked()
        ticket.linked()
        self.reserve_tickets(1)
        return again

    def finish(self, ticket, now, used=None):
        """Ends a ticket whose work is done. `used` has the amounts that it consumed. A waiter is cancelled."""
        self.end(ticket, now, HOST_FINISHED, used)

    def cancel(self, ticket, now, used=None):
        """Ends a ticket whose work is no longer wanted."""
        self.end(ticket, now, HOST_CANCELLED, used)

    def fail(self, ticket, now, reason=None, used=None):
        """Ends a ticket whose work has failed or was stopped. It may be rerun: see `ticket.rerun`."""
        self.end(ticket, now, <Reason>failure(reason), used)

    def stop(self, ticket, now):
        """Tells running work to stop, and never reruns it. It keeps its grant until it ends. A waiter is cancelled."""
        cdef Ticket own = self.own(ticket)
        cdef i64 now_us = checked_time("now", now)
        with cython.critical_section(self):
            return self.stop_at(own, now_us)

    cdef bint stop_at(self, Ticket ticket, i64 now_us) except -1:
        # False if the request had ended already.
        cdef bint is_live
        self.tick(now_us, False)
        is_live = self.is_live(ticket)
        if is_live:
            calls.stop(&self.engine, ticket.index)
        self.collect_if_possible()
        return is_live

    def renew(self, ticket, now):
        """Extends a ticket's lease. False if the ticket has ended."""
        cdef Ticket own = self.own(ticket)
        cdef i64 now_us = checked_time("now", now)
        cdef bint is_live
        with cython.critical_section(self):
            self.tick(now_us, False)
            is_live = self.is_live(own)
            if is_live:
                calls.renew(&self.engine, own.index)
            self.collect_if_possible()
        return is_live

    def resize(self, ticket, units, now):
        """Changes the grant of a running ticket, if it fits and overtakes nobody. Returns whether it did."""
        cdef Ticket own = self.own(ticket)
        cdef i64 size = checked_count("units", units, UNLIMITED), now_us = checked_time("now", now)
        cdef bint changed
        with cython.critical_section(self):
            self.tick(now_us, False)
            changed = self.is_live(own) and resize(&self.engine, own.index, size)
            self.collect_if_possible()
        return changed

    def set_priority(self, ticket, priority, now):
        """Changes the priority of a waiter, which keeps its age. False if the ticket does not wait."""
        cdef Ticket own = self.own(ticket)
        cdef int rank = checked("priority", RANK, priority)
        cdef i64 now_us = checked_time("now", now)
        with cython.critical_section(self):
            return self.set_priority_at(own, rank, now_us)

    cdef bint set_priority_at(self, Ticket ticket, int priority, i64 now_us) except -1:
        cdef bint changed
        self.tick(now_us, False)
        changed = self.is_live(ticket) and set_priority(&self.engine, ticket.index, priority)
        self.collect_if_possible()
        return changed

    def advance(self, now):
        """Fires the timers that are due, and returns the events since the last call."""
        cdef i64 now_us = checked_time("now", now)
        with cython.critical_section(self):
            self.tick(now_us, True)
            self.collect_all()
            return self.take_pending() if self.pending else []

    @cython.critical_section
    def next_deadline(self):
        """When to call `advance`: the latest `now` if events are pending, else the next timer, else None."""
        self.collect_all()
        while self.pending and (<Event>self.pending[len(self.pending) - 1]).is_stale():
            self.pending.pop()
        deadline = as_deadline(self.engine.now_us if self.pending else next_timer(&self.engine))
        return None if deadline == INFINITY else deadline

    @cython.critical_section
    def tickets(self):
        """The live tickets, in order of submission."""
        return self.live_tickets()

    @property
    def _has_tickets(self):
        return self.engine.requests.used != 0

    cdef list live_tickets(self):
        cdef bint was_enabled = PyGC_Disable()
        try:
            return list(map(self.live.__getitem__, self.live_indexes()))
        finally:
            resume_collecting(was_enabled)

    @property
    def wall_offset(self):
        """What to add to `now` to get Unix time."""
        return self._wall_offset

    @wall_offset.setter
    def wall_offset(self, offset):
        cdef i64 offset_us = llrint(checked_number("wall_offset", offset, -MAX_SECONDS, MAX_SECONDS, False) * SECOND_US)
        with cython.critical_section(self):
            enough_memory(calls.set_wall_offset(&self.engine, offset_us))
            self.collect_if_possible()

    # What follows serves `forebay.Scheduler`, which has turned names into codes.

    def _reconfigure(self, CompiledPolicy compiled not None, now):
        cdef i64 now_us = checked_time("now", now)
        cdef bint was_enabled
        with cython.critical_section(self):
            self.tick(now_us, True)
            self.collect()
            was_enabled = PyGC_Disable()
            try:
                self.reclassify(compiled)
            finally:
                resume_collecting(was_enabled)
            self.conclude()

    cdef int reclassify(self, CompiledPolicy compiled) except -1:
        cdef list tickets = self.live_tickets()
        cdef Entries entries = Entries(len(tickets))
        cdef const Request* request
        cdef Entry* entry
        cdef Ticket ticket
        cdef i32 at
        self.check_follows(compiled)
        for at, ticket in enumerate(tickets):
            entry, request = &entries.at[at], request_at(&self.engine, ticket.index)
            entry.index = ticket.index
            entry.home = ticket.fill(&entry.asked, compiled, self.wall(request.outcome.submitted_us), False)
            self.put_keys(ticket, compiled, home_under(&compiled.c, request, entry.home), &entry.asked)
        if self.tallies.used:
            enough_memory(extend_tallies(&self.tallies, compiled.group_codes))
        return self.switch_to(compiled, entries)

    @cython.critical_section
    def _home_pool(self, Ticket draft not None, i64 submitted_us):
        cdef Settings asked
        return group_at(&self.engine, draft.fill(&asked, self._compiled, self.wall(submitted_us), True)).spec.pool

    def _restore(self, list drafts not None, restart, now):
        cdef i64 now_us = checked_time("now", now)
        with cython.critical_section(self):
            self.take_over(drafts, restart, now_us)

    cdef int take_over(self, list drafts, restart, i64 now_us) except -1:
        cdef Entries entries = Entries(len(drafts))
        cdef const i64[:, ::1] pasts = restart.pasts
        cdef i64 node_grants = len(restart.nodes)
        cdef bint was_enabled = PyGC_Disable()
        cdef Ticket ticket
        cdef Entry* entry
        cdef i32 at
        try:
            self.collect_all()
            if restart.layout is not self._compiled.layout:
                raise RuntimeError("the policy was changed while a restore was being prepared")
            for at, ticket in enumerate(drafts):
                entry = &entries.at[at]
                entry.home = ticket.fill(&entry.asked, self._compiled, self.wall(pasts[at, 0]), True)
                self.put_keys(ticket, self._compiled, &group_at(&self.engine, entry.home).spec, &entry.asked)
            self.reserve_tickets(entries.count)
            self.tick(now_us, True)
            for code, units in restart.units.items():
                if units > UNLIMITED - pool_at(&self.engine, code).account.use.units:
                    name = self._compiled.pool_names[code]
                    raise InputError(f"the grants in pool {name!r} come to more than {UNLIMITED}")
            enough_memory(reserve_restore(&self.engine, entries.count, node_grants))
            self.restore_all(entries, restart)
            for at, ticket in enumerate(drafts):
                self.attach(ticket, entries.at[at].index)
            settle(&self.engine, entries.at, entries.count)
        finally:
            resume_collecting(was_enabled)
        return self.conclude()

    cdef dict key_values(self):
        self.keys.forget_unused(&self.engine)
        return dict(self.keys.texts)
