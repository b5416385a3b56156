# A request's handle. While the request is live the ticket reads the engine; when it ends the ticket takes a copy.

cimport cython
from cpython.bytes cimport PyBytes_AS_STRING

from base cimport NEVER, NONE, SECOND_US, i32, i64, lowest_bit, rarely, u8, u64, usually
from codes cimport OVER_BUDGET, QUEUED, REJECTED, STOPPING, TIMED_OUT, TOO_LARGE
from engine.routing.classify cimport MAX_TERMS, Search, classify, search_rules
from engine.inspect.explain cimport why_waiting
from engine.records.access cimport event_at, nodes_of, request_at, seniority
from engine.records.state cimport TENANT, Engine, NodeGrant, Outcome, Refusal
from engine.records.settings cimport BUDGET_LIMIT, QUEUE_TIMEOUT, Settings, has, put

from forebay.errors import InputTypeError, QueueTimeout, Rejected
from forebay._refusals import refusing_key


@cython.final
@cython.internal
cdef class Links:
    # What few tickets have.
    cdef Ticket rerun
    cdef Ticket rerun_of
    cdef tuple nodes
    cdef dict used  # the amounts that its host has said it consumed, or None
    # Of a refused request: the policy that refused it, and what the engine knew.
    cdef CompiledPolicy refused_under
    cdef Refusal refusal
    cdef i64 need
    cdef i32 group
    cdef u8 full_queue
    # A gate's. It calls each of the first two once: when the wait is over, and when the work must stop or has ended.
    cdef object wake
    cdef list on_stop
    cdef bint is_released
    cdef bint is_shut_out
    cdef bint is_submit_told
    cdef bint is_end_told


cdef Links new_links():
    cdef bint was_enabled = PyGC_Disable()
    try:
        return Links.__new__(Links)
    finally:
        resume_collecting(was_enabled)


cdef inline seconds(i64 time_us):
    return None if time_us == NEVER else time_us / SECOND_US


cdef i64 uncollected_end(const Engine* e, i32 index) noexcept:
    # NEVER, unless a request has ended and memory ran out before its ticket took a copy.
    cdef i32 at = e.events.size if request_at(e, index).outcome.state > STOPPING else 0
    while at and event_at(e, at - 1).request != index:
        at -= 1
    return event_at(e, at - 1).time_us if at else NEVER


cdef str rarer_key(value, CompiledPolicy compiled, i32 source):
    # A tenant's key, from the value of an attribute or from the dict of `tags`.
    if type(value) is dict:
        value = (<dict>value).get(compiled.key_tags[source])
    return value.casefold() if compiled.ignore_case and value is not None else value


@cython.final
@cython.freelist(4096)  # a tick's or a batch's worth. Tickets that come from here set off no garbage collection
@cython.no_gc_clear
@cython.trashcan(True)
cdef class Ticket:
    """A request's state, place, grant and reason. `Scheduler.submit` makes it, and it stays readable after it ends."""

    cdef Driver owner
    cdef Outcome last  # once it has ended
    cdef i64 ended_us
    cdef i32 index     # its record in the engine, or NONE once it has ended
    cdef u8 ended_by_host
    cdef u8 stop_reason  # why it had been told to stop, if its host ended it after that
    cdef u8 value_count
    # The checked values of its keywords, in the order of KEYWORDS. Most requests have few, so two are kept in place.
    cdef u64 given
    cdef object first
    cdef object rest   # the second or, if there are more, a list of all but the first
    cdef Links links

    def __init__(self):
        raise InputTypeError("tickets are made by Scheduler.submit")

    def __reduce__(self):
        raise InputTypeError("a ticket belongs to its scheduler, and cannot be copied or pickled")

    cdef inline int check_owned(self) except -1:
        if self.owner is None:
            raise InputTypeError("tickets are made by Scheduler.submit")
        return 0

    cdef inline const Outcome* outcome(self) except NULL:
        self.check_owned()
        return &self.last if rarely(self.index == NONE) else &request_at(&self.owner.engine, self.index).outcome

    cdef inline Outcome seen(self) except *:
        # For callers that are not in the owner's critical section.
        self.check_owned()
        with cython.critical_section(self.owner):
            return self.outcome()[0]

    cdef inline CompiledPolicy compiled(self):
        # Codes keep their names in later policies, so these may be read after the outcome.
        with cython.critical_section(self.owner):
            return self.owner._compiled

    cdef inline int why(self) except -1:
        if self.outcome().state == QUEUED and self.index != NONE:
            return why_waiting(&self.owner.engine, request_at(&self.owner.engine, self.index))
        return self.outcome().reason

    cdef inline value_at(self, int position):
        if usually(position == 0):
            return self.first
        return self.rest if self.value_count == 2 else (<list>self.rest)[position - 1]

    cdef inline value_of(self, int place):
        cdef u64 earlier = self.given & (((<u64>1) << place) - 1)
        cdef int position = 0
        if not (self.given >> place) & 1U:
            return None
        while earlier:
            earlier, position = earlier & (earlier - 1), position + 1
        return self.value_at(position)

    cdef named(self, str keyword, default=None):
        value = self.value_of(KEYWORD_PLACES[keyword])
        return default if value is None else value

    cdef inline i32 fill(self, Settings* asked, CompiledPolicy compiled, i64 wall_us, bint strict) except -1:
        # Classifies its request, and returns the home group. It runs none of the host's code.
        cdef i32[MAX_TERMS] terms
        cdef int count = self.gather(asked, terms, compiled, strict)
        return classify(&compiled.c, asked, terms, count, wall_us)

    cdef inline int gather(self, Settings* asked, i32* terms, CompiledPolicy compiled, bint strict) except -1:
        # Writes its own fields, and the terms that rules know. Returns how many of those there are.
        cdef u64 given = self.given
        cdef int position = 0, count = 0, place, kind
        cdef i32 code
        asked.given = 0
        while given:
            place, value = lowest_bit(given), self.value_at(position)
            given, position, kind = given & (given - 1), position + 1, KEYWORD_KINDS[place]
            if usually(kind < COUNTS_BY_NAME):
                if (compiled.matched >> place) & 1U:
                    count += add_terms(&terms[count], compiled, place, value)
            elif kind >= ON_SPENT:
                put(asked, KEYWORD_FIELDS[place], encoded(kind, value))
            elif kind > ANYTHING:
                code = compiled.code_of(place, value, strict)
                if code >= NONE:
                    put(asked, KEYWORD_FIELDS[place], code)
            elif kind == COUNTS_BY_NAME:
                compiled.put_amounts(asked, <dict>value)
        return count

    cdef inline str key_value(self, CompiledPolicy compiled, i32 source):
        cdef int place = PyBytes_AS_STRING(compiled.key_places)[source]
        value = self.value_of(place)
        if rarely(place == TAGS or compiled.ignore_case):
            return rarer_key(value, compiled, source)
        return <str>value

    cdef Links linked(self):
        if self.links is None:
            self.links = new_links()
        return self.links

    cdef int note_used(self, dict used) except -1:
        # Each amount replaces what was said of it before.
        cdef Links links = self.linked()
        cdef bint was_enabled = PyGC_Disable()
        try:
            links.used = used if links.used is None else links.used | used
        finally:
            resume_collecting(was_enabled)
        return 0

    cdef tuple node_names(self):
        cdef bint was_enabled
        cdef NodeGrant single
        cdef const NodeGrant* grant = NULL
        if self.index == NONE:
            return self.links is not None and self.links.nodes or ()
        if self.outcome().started_us != NEVER:
            grant = nodes_of(request_at(&self.owner.engine, self.index), &single)
        if grant == NULL:
            return ()
        was_enabled = PyGC_Disable()
        try:
            names = []
            while grant != NULL:
                names.append(self.owner._compiled.node_names[grant.node])
                grant = grant.next
            return tuple(names)
        finally:
            resume_collecting(was_enabled)

    @property
    def id(self):
        """Its number in order of submission, from 1."""
        return self.seen().id

    @property
    def state(self):
        """Where it is in its life."""
        return STATES[self.seen().state]

    @property
    def reason(self):
        """Why it waits, is stopping or has ended. None while it runs."""
        self.check_owned()
        with cython.critical_section(self.owner):
            return REASONS[self.why()]

    @property
    def _ending(self):
        """Why it has ended. For work that was told to stop this is why it was told, even if it then finished."""
        return REASONS[self.stop_reason or self.seen().reason]

    @property
    def _used(self):
        """The amounts that its host has said it consumed. They do not count unless it has started."""
        return {} if self.links is None or self.links.used is None or self.started is None else dict(self.links.used)

    @property
    def route(self):
        """How it came to its pool."""
        return ROUTES[self.seen().route]

    @property
    def moved_because(self):
        """The cause of its last move, or None."""
        return REASONS[self.seen().moved_because]

    @property
    def group(self):
        """Its home group."""
        cdef i32 code = self.seen().home
        return self.compiled().group_names[code]

    @property
    def pool(self):
        """The pool that it is in."""
        cdef i32 code = self.seen().pool
        return self.compiled().pool_names[code]

    @property
    def priority(self):
        """Its priority, as settled at home."""
        return self.seen().priority

    @property
    def granted(self):
        """Its units in all. 0 until it starts."""
        return self.seen().granted

    @property
    def borrowed(self):
        """Whether its group has a `reserve`, and it started beyond it."""
        return bool(self.seen().borrowed)

    @property
    def node(self):
        """The one node that it runs on, or None."""
        nodes = self.nodes
        return next(iter(nodes)) if len(nodes) == 1 else None

    @property
    def nodes(self):
        """Its units by node."""
        self.check_owned()
        with cython.critical_section(self.owner):
            names, granted = self.node_names(), self.outcome().granted
        return dict.fromkeys(names, granted // len(names)) if names else {}

    @property
    def submitted(self):
        """When it was submitted."""
        return seconds(self.seen().submitted_us)

    @property
    def started(self):
        """When it started, or None."""
        return seconds(self.seen().started_us)

    @property
    def ended(self):
        """When it ended, or None."""
        self.check_owned()
        with cython.critical_section(self.owner):
            return seconds(self.ended_us if self.index == NONE else uncollected_end(&self.owner.engine, self.index))

    @property
    def rerun(self):
        """The ticket that repeats it, or None."""
        return None if self.links is None else self.links.rerun

    @property
    def rerun_of(self):
        """The ticket that it repeats, or None."""
        return None if self.links is None else self.links.rerun_of

    @property
    def first_id(self):
        """While a request that was requeued is live, the id of its first ticket. Else None."""
        cdef i64 first_id
        self.check_owned()
        with cython.critical_section(self.owner):
            if self.index == NONE:
                return None
            first_id = seniority(request_at(&self.owner.engine, self.index))
            return None if first_id == self.outcome().id else first_id

    @property
    def request(self):
        """Every keyword that was given."""
        found = {name: value for name in KEYWORD_NAMES if (value := self.named(name)) is not None}
        return found | {name: dict(found[name]) for name in ("tags", "needs") if name in found}

    @property
    def user(self):
        return self.named("user")

    @property
    def database(self):
        return self.named("database")

    @property
    def application(self):
        return self.named("application")

    @property
    def kind(self):
        return self.named("kind")

    @property
    def label(self):
        return self.named("label")

    @property
    def context(self):
        return self.named("context")

    @property
    def roles(self):
        return self.named("roles", ())

    @property
    def tags(self):
        return dict(self.named("tags", ()))

    @property
    def needs(self):
        return dict(self.named("needs", ()))

    @property
    def units(self):
        return self.named("units")

    @property
    def cost(self):
        return self.named("cost", 0.0)

    @property
    def rows(self):
        return self.named("rows", 0.0)

    @property
    def estimate(self):
        return self.named("estimate")

    @property
    def data(self):
        return self.named("data")

    cdef rule_that_sets(self, CompiledPolicy compiled, int field):
        # The number of the rule that gives the request a setting, or None.
        cdef i32[MAX_TERMS] terms
        cdef Search search
        cdef Settings asked
        cdef int count = self.gather(&asked, terms, compiled, False)
        asked.given = 0
        search_rules(&compiled.c, &search, &asked, terms, count, self.owner.wall(self.seen().submitted_us))
        return search.source[field] if has(&asked, field) else None

    cdef refused_by(self):
        # The policy key that refused the request, or None.
        cdef Links links = self.links
        cdef Outcome outcome = self.seen()
        if links is None or links.refused_under is None:
            return None
        facts = {"reason": REASONS[outcome.reason], "pool": outcome.pool, "home": outcome.home, "group": links.group}
        facts |= {"need": links.need, "full_queue": links.full_queue, "request": self.request}
        facts |= {"depth": links.refusal.depth, "rate": links.refusal.rate}
        field = BUDGET_LIMIT if outcome.reason == OVER_BUDGET else QUEUE_TIMEOUT
        facts["rule"] = self.rule_that_sets(links.refused_under, field)
        return refusing_key(links.refused_under.layout, facts)

    def refusal(self):
        """For a refused ticket, the error to raise. Else None."""
        cdef Outcome outcome = self.seen()
        if outcome.state != REJECTED and outcome.state != TIMED_OUT:
            return None
        retry_after, is_tenants = None, False
        if self.links is not None and self.links.refusal.retry_after_us != NONE:
            retry_after, is_tenants = seconds(self.links.refusal.retry_after_us), self.links.refusal.kind == TENANT
        message = f"pool {self.pool!r} refused request {outcome.id} of group {self.group!r}: {self.reason}"
        if (setting := self.refused_by()) is not None:
            message += f" ({setting})"
        error = QueueTimeout if outcome.state == TIMED_OUT else Rejected
        return error(message, self.reason, outcome.reason != TOO_LARGE, retry_after, setting, is_tenants)

    def __repr__(self):
        if self.owner is None:
            return "<Ticket>"
        why = "" if self.reason is None or self.reason == self.state else f" ({self.reason})"
        return f"<Ticket {self.id}: {self.state}{why}, group {self.group!r}, {self.granted} in {self.pool!r}>"


cdef inline int add_term(i32* terms, dict known, str text, bint ignore_case) except -1:
    term = known.get(text.casefold() if ignore_case else text)
    if term is None:
        return 0
    terms[0] = term
    return 1


cdef inline int add_terms(i32* terms, CompiledPolicy compiled, int place, value) except -1:
    # Writes the terms that rules know among the texts of one keyword, and returns how many.
    cdef dict known = <dict>compiled.terms[place]
    cdef int count = 0
    if place < ROLES:
        terms[0] = compiled.given_terms[place]
        count = terms[0] != NONE
        return count + add_term(&terms[count], known, <str>value, compiled.ignore_case)
    if place == ROLES:
        for text in <tuple>value:
            count += add_term(&terms[count], known, <str>text, compiled.ignore_case)
    else:
        for name, text in (<dict>value).items():
            if name in known:
                count += add_term(&terms[count], <dict>known[name], <str>text, compiled.ignore_case)
    return count


@cython.final
@cython.freelist(32)
cdef class Event:
    """Something that the host did not learn from a call's result. A pool's events have no ticket."""

    cdef readonly object kind
    cdef readonly double time
    cdef readonly str pool
    cdef readonly Ticket ticket
    cdef bint is_told  # by a gate

    def __init__(self):
        raise InputTypeError("events are made by Scheduler.advance")

    cdef inline bint is_stale(self) noexcept:
        return self.ticket is not None and self.ticket.ended_by_host

    def __repr__(self):
        whose = "" if self.ticket is None else f": {self.ticket!r}"
        return f"<Event {self.kind} at {self.time} in {self.pool!r}{whose}>"
