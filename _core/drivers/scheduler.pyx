# The live driver. Each call checks its arguments, moves the clock, calls the engine, and only then collects events.
# The host's own code (a `__float__`, a finaliser) can run before or after that, but never in the middle.

cimport cython
from libc.math cimport llrint

from base cimport NEVER, NONE, SECOND_US, UNLIMITED, i32, i64
from codes cimport ENDED, HOST_CANCELLED, HOST_FAILED, HOST_FINISHED, OUT_OF_MEMORY, QUEUED, RESUMED, Hand, Reason
from containers.arena cimport arena_clear
from engine cimport calls
from engine.explain cimport full_node, pool_state, waiter_ahead
from engine.grants cimport release
from engine.limits cimport idle_reserve, idle_reserve_slots, total_need
from engine.meter cimport spent_today
from engine.reload cimport home_under, reserve_restore, settle
from engine.resize cimport resize
from engine.state cimport (
    Engine, Request, cells_of, event_at, group_at, node_at, pool_at, pool_of, request_at, reserve_requests, tenant_at,
)
from engine.tables cimport KEY, Ask, put
from engine.timers cimport catch_up, next_timer

from forebay.errors import InputError, InputTypeError


@cython.no_gc_clear
cdef class Scheduler(Driver):
    """The calls of `forebay.Scheduler` that are made for each request."""

    cdef list live       # tickets, by the index of their record
    cdef list pending    # events that `advance` has not yet returned
    cdef i32 collected   # how many of the engine's events are in `pending` already
    cdef Py_ssize_t prune_at
    cdef dict keys
    cdef i64 last_key

    def __cinit__(self, _tables):
        self.live, self.pending, self.keys = [], [], {}
        self.engine.has_host = True

    def __reduce__(self):
        raise InputTypeError("a scheduler cannot be copied or pickled; a new one can `restore` its work")

    cdef inline Ticket own(self, ticket):
        if type(ticket) is not Ticket:
            raise unexpected(InputTypeError, "ticket", "a Ticket", ticket)
        if (<Ticket>ticket).owner is not self:
            raise InputError("ticket: it belongs to another scheduler")
        return <Ticket>ticket

    cdef inline bint is_live(self, Ticket ticket) noexcept:
        return ticket.index != NONE and calls.is_live(request_at(&self.engine, ticket.index))

    cdef inline int tick(self, i64 now_us, bint including_now) except -1:
        return enough_memory(catch_up(&self.engine, now_us, including_now))

    cdef inline int reserve_tickets(self, i64 count) except -1:
        while len(self.live) < self.engine.requests.used + count:
            self.live.append(None)
        return enough_memory(reserve_requests(&self.engine, count))

    cdef inline Key key_for(self, Ticket ticket, Tables tables, i32 home, Ask* ask, dict keys):
        # Adds the request's key to `ask`, if its home has one.
        cdef Key key
        if tables.c.groups[home].key_source == NONE:
            return None
        value = ticket.key_value(tables, tables.c.groups[home].key_source)
        key = keys.get(value)
        if key is None:
            key = Key.__new__(Key)
            self.last_key += 1
            key.value, key.code = value, self.last_key
            keys[value] = key
        put(ask, KEY, key.code)
        return key

    cdef inline int attach(self, Ticket ticket, i32 index, Key key) except -1:
        ticket.index = index
        self.live[index] = ticket
        if key is not None:
            ticket.key = key
            key.tickets += 1
        return 0

    cdef inline int detach(self, Ticket ticket, i64 ended_us) except -1:
        # For a ticket whose request has ended, and whose events are collected.
        cdef Request* request
        if cells_of(&self.engine, request_at(&self.engine, ticket.index)) != NONE:
            self.keep_nodes(ticket)
        request = request_at(&self.engine, ticket.index)
        ticket.last, ticket.ended_us = request.outcome, ended_us
        release(&self.engine, ticket.index)
        self.live[ticket.index], ticket.index = None, NONE
        if ticket.key is not None:
            ticket.key.tickets -= 1
            if ticket.key.tickets == 0 and self.keys.get(ticket.key.value) is ticket.key:
                del self.keys[ticket.key.value]
            ticket.key = None
        return 0

    cdef int keep_nodes(self, Ticket ticket) except -1:
        cdef bint was_enabled = PyGC_Disable()
        try:
            ticket.linked().nodes = ticket.node_names()
        finally:
            resume_collecting(was_enabled)
        return 0

    cdef inline int collect(self) except -1:
        return self.collect_events() if self.engine.events.size else 0

    cdef int collect_events(self) except -1:
        # If memory runs out here, the next call goes on from the same event.
        cdef bint was_enabled = PyGC_Disable()
        cdef state.Event raw
        cdef Event event
        try:
            while self.collected < self.engine.events.size:
                raw, event = event_at(&self.engine, self.collected)[0], Event.__new__(Event)
                event.kind, event.time = EVENT_KINDS[raw.kind], raw.time_us / SECOND_US
                event.pool = self._tables.pool_names[raw.pool]
                event.ticket = None if raw.request == NONE else self.live[raw.request]
                self.pending.append(event)
                self.collected += 1
                if raw.kind == ENDED:
                    self.detach(event.ticket, raw.time_us)
            arena_clear(&self.engine.events)
            self.collected = 0
        finally:
            resume_collecting(was_enabled)
        return 0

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

    cdef int prune(self) except -1:
        # Keeps the memory of a host that never calls `advance` in proportion to its live tickets.
        cdef list stale_too = self.pending
        self.pending = self.take_pending()
        self.prune_at = 2 * len(self.pending) + 64
        del stale_too
        return 0

    cdef inline Ticket submit_ticket(self, Ticket ticket, i64 now_us):
        cdef Engine* e = &self.engine
        cdef Ask ask
        cdef i32 home = ticket.fill(&ask, self._tables, self.wall(max(now_us, e.now_us)), True)
        cdef Key key
        self.reserve_tickets(1)
        self.tick(now_us, True)
        key = self.key_for(ticket, self._tables, home, &ask, self.keys)
        self.attach(ticket, calls.submit(e, home, &ask), key)
        if not self.is_live(ticket):
            self.detach(ticket, e.now_us)
        if e.events.size:
            try:
                self.collect_events()
            except MemoryError:
                pass  # the host must get its ticket; the next call collects the events, or raises
        return ticket

    cdef inline int end(self, Ticket ticket, now, Reason how) except -1:
        cdef i64 now_us = checked_time("now", now)
        cdef Ticket again = None
        cdef i32 index
        if how >= HOST_FAILED:
            again = self.copy_of(ticket)
        self.tick(now_us, False)
        if not self.is_live(ticket):
            return self.collect()
        index = calls.end(&self.engine, ticket.index, how)
        ticket.ended_by_host = True
        if index != NONE:
            self.attach(again, index, ticket.key)
            ticket.links.rerun, again.links.rerun_of = again, ticket
        self.collect()
        self.detach(ticket, self.engine.now_us)
        return self.prune() if len(self.pending) > self.prune_at else 0

    cdef Ticket copy_of(self, Ticket ticket):
        # A ticket for a rerun, made beforehand so that nothing can fail once the engine has acted.
        cdef Ticket again = Ticket.__new__(Ticket)
        again.owner, again.index, again.given = self, NONE, ticket.given
        again.first, again.second, again.others = ticket.first, ticket.second, ticket.others
        again.linked()
        ticket.linked()
        self.reserve_tickets(1)
        return again

    def finish(self, ticket, now):
        """Ends a ticket whose work is done. A waiter is cancelled."""
        self.end(self.own(ticket), now, HOST_FINISHED)

    def cancel(self, ticket, now):
        """Ends a ticket whose work is no longer wanted."""
        self.end(self.own(ticket), now, HOST_CANCELLED)

    def fail(self, ticket, now, reason=None):
        """Ends a ticket whose work has failed or was stopped. It may be rerun: see `ticket.rerun`."""
        if reason is not None and checked_text("reason", reason) != "out_of_memory":
            raise unexpected(InputError, "reason", "'out_of_memory' or None", reason)
        self.end(self.own(ticket), now, HOST_FAILED if reason is None else OUT_OF_MEMORY)

    def renew(self, ticket, now):
        """Extends a ticket's lease. False if the ticket has ended."""
        cdef Ticket own = self.own(ticket)
        cdef bint is_live
        self.tick(checked_time("now", now), False)
        is_live = self.is_live(own)
        if is_live:
            calls.renew(&self.engine, own.index)
        self.collect()
        return is_live

    def resize(self, ticket, units, now):
        """Changes the grant of a running ticket, if it fits and overtakes nobody. Returns whether it did."""
        cdef Ticket own = self.own(ticket)
        cdef i64 size = checked_count("units", units, UNLIMITED)
        cdef bint changed
        self.tick(checked_time("now", now), False)
        changed = self.is_live(own) and resize(&self.engine, own.index, size)
        self.collect()
        return changed

    def advance(self, now):
        """Fires the timers that are due, and returns the events since the last call."""
        self.tick(checked_time("now", now), True)
        self.collect()
        return self.take_pending() if self.pending else []

    def next_deadline(self):
        """When to call `advance`: the latest `now` if events are pending, else the next timer, else None."""
        self.collect()
        while self.pending and (<Event>self.pending[len(self.pending) - 1]).is_stale():
            self.pending.pop()
        return seconds(self.engine.now_us if self.pending else next_timer(&self.engine))

    def tickets(self):
        """The live tickets, in order of submission."""
        return [ticket for index in self.live_indexes() if (ticket := self.live[index]) is not None]

    @property
    def wall_offset(self):
        """What to add to `now` to get Unix time."""
        return self.engine.wall_offset_us / SECOND_US

    @wall_offset.setter
    def wall_offset(self, offset):
        cdef i64 offset_us = llrint(checked_number("wall_offset", offset, -MAX_SECONDS, MAX_SECONDS, False) * SECOND_US)
        enough_memory(calls.set_wall_offset(&self.engine, offset_us))
        self.collect()

    # What follows serves `forebay.Scheduler`, which has turned names into codes.

    cdef int conclude(self) except -1:
        # Fires the timers that a call has set for now.
        self.tick(self.engine.now_us, True)
        return self.collect()

    def _steer(self, i32 pool, i32 node, int hand, now):
        self.tick(checked_time("now", now), True)
        calls.steer(&self.engine, self.primary(pool), checked_code(node, NONE, self.engine.nodes.size), <Hand>hand)
        self.conclude()

    def _report(self, i32 pool, const i32[::1] gauges, const double[::1] readings, now):
        cdef Py_ssize_t at
        self.tick(checked_time("now", now), True)
        for at in range(min(gauges.shape[0], readings.shape[0])):
            calls.record(&self.engine, checked_code(gauges[at], 0, self.engine.readings.size), readings[at])
        calls.reconsider(&self.engine, self.primary(pool))
        self.conclude()

    def _complete_start(self, i32 replica, bint succeeded, now):
        self.primary(pool_at(&self.engine, checked_code(replica, 0, self.engine.pools.size)).spec.parent)
        self.tick(checked_time("now", now), True)
        was_starting = calls.complete_start(&self.engine, replica, succeeded)
        self.conclude()
        return was_starting

    cdef i32 primary(self, i32 pool) except -1:
        if pool_at(&self.engine, checked_code(pool, 0, self.engine.pools.size)).spec.parent != NONE:
            raise IndexError(pool)
        return pool

    def _reconfigure(self, Tables tables not None, now):
        cdef bint was_enabled
        self.tick(checked_time("now", now), True)
        self.collect()
        was_enabled = PyGC_Disable()
        try:
            self.reclassify(tables)
        finally:
            resume_collecting(was_enabled)
        self.conclude()

    cdef int reclassify(self, Tables tables) except -1:
        cdef list tickets = [self.live[index] for index in self.live_indexes()], new_keys = []
        cdef Entries entries = Entries(len(tickets))
        cdef dict keys = {}
        cdef const Request* request
        cdef Entry* entry
        cdef Ticket ticket
        cdef i32 at
        self.check_follows(tables)
        for at, ticket in enumerate(tickets):
            entry, request = &entries.at[at], request_at(&self.engine, ticket.index)
            entry.index = ticket.index
            entry.home = ticket.fill(&entry.ask, tables, self.wall(request.outcome.submitted_us), False)
            new_keys.append(self.key_for(ticket, tables, home_under(&tables.c, request, entry.home), &entry.ask, keys))
        self.switch_to(tables, entries)
        self.keys = keys
        for at, ticket in enumerate(tickets):
            ticket.key = None
            self.attach(ticket, ticket.index, new_keys[at])
        return 0

    def _home_pool(self, Ticket draft not None, i64 submitted_us):
        cdef Ask ask
        return self._tables.c.groups[draft.fill(&ask, self._tables, self.wall(submitted_us), True)].pool

    def _restore(self, list drafts not None, restart, now):
        cdef Entries entries = Entries(len(drafts))
        cdef const i64[:, ::1] pasts = restart.pasts
        cdef i64 now_us = checked_time("now", now), cells = len(restart.nodes)
        cdef list keys = []
        cdef bint was_enabled = PyGC_Disable()
        cdef Ticket ticket
        cdef Entry* entry
        cdef i32 at
        try:
            if self.engine.requests.used or restart.layout is not self._tables.layout:
                raise InputError("restore: this scheduler has live tickets already; restore into a new one")
            for at, ticket in enumerate(drafts):
                entry = &entries.at[at]
                entry.home = ticket.fill(&entry.ask, self._tables, self.wall(pasts[at, 0]), True)
                keys.append(self.key_for(ticket, self._tables, entry.home, &entry.ask, self.keys))
            self.reserve_tickets(entries.count)
            self.tick(now_us, True)
            enough_memory(reserve_restore(&self.engine, entries.count, cells))
            self.restore_all(entries, restart)
            for at, ticket in enumerate(drafts):
                self.attach(ticket, entries.at[at].index, keys[at])
            settle(&self.engine, entries.at, entries.count)
        finally:
            resume_collecting(was_enabled)
        self.conclude()

    def _key_values(self):
        return {(<Key>key).code: value for value, key in self.keys.items()}

    def _holding(self, ticket):
        """What bears on a waiter, or None for a ticket that is not waiting."""
        cdef Ticket own = self.own(ticket)
        cdef bint was_enabled
        if own.index == NONE or own.outcome().state != QUEUED:
            return None
        was_enabled = PyGC_Disable()
        try:
            return self.holding(own)
        finally:
            resume_collecting(was_enabled)

    cdef dict holding(self, Ticket ticket):
        cdef Engine* e = &self.engine
        cdef const Request* request = request_at(e, ticket.index)
        cdef const state.Pool* pool = pool_of(e, request)
        cdef const state.Group* group = group_at(e, request.group)
        cdef i32 ahead = waiter_ahead(e, ticket.index), node = full_node(e, request)
        return {
            "need": total_need(e, request),
            "need_per_node": request.need,
            "ahead": None if ahead == NONE else self.live[ahead],
            "key": None if request.tenant == NONE else tenant_at(e, request.tenant).use,
            "group": group.use,
            "group_code": request.group,
            "pool": pool.use,
            "pool_code": request.outcome.pool,
            "pool_state": POOL_STATES[<int>pool_state(e, pool)],
            "spent_unit_us": spent_today(e, pool),
            "in_service": pool.in_service,
            "steered": pool.hand != RESUMED,
            "idle_reserves": self.idle_reserves(pool, request.group),
            "may_spill": request.extra != NONE and state.extra_of(e, request).line != NONE,
            "backing_off": pool.retry_at_us != NEVER,
            "replicas": self.replica_phases(pool),
            "node": None if node == NONE else node_at(e, node).use,
            "node_code": node,
        }

    cdef dict idle_reserves(self, const state.Pool* pool, i32 own):
        # The units and slots that each other group of a pool keeps unused, by its code.
        cdef const state.Group* group
        cdef i32 code = pool.spec.group
        found = {}
        while code != NONE:
            group = group_at(&self.engine, code)
            if group.spec.reserves and code != own:
                found[code] = {"units": idle_reserve(group), "slots": idle_reserve_slots(group)}
            code = group.spec.next
        return found

    cdef list replica_phases(self, const state.Pool* pool):
        cdef i32 code = pool.spec.next_replica
        found = []
        while code != NONE:
            found.append(("down", "starting", "up")[<int>pool_at(&self.engine, code).phase])
            code = pool_at(&self.engine, code).spec.next_replica
        return found

    def _reading(self, i32 gauge):
        return state.reading_at(&self.engine, checked_code(gauge, 0, self.engine.readings.size))[0]
