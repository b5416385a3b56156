# A scheduler's calls for many requests at once. Each checks all its rows before it acts on the first.

cimport cython
from cpython.tuple cimport PyTuple_GET_ITEM
from libc.math cimport NAN

from base cimport NONE, SECOND_US, UNLIMITED, i32, i64, rarely
from codes cimport HOST_CANCELLED, HOST_FINISHED, Reason
from drivers.common.decision cimport describe, describe_nothing, describe_outcome
from drivers.scheduler.ids cimport link_to_id, make_ids
from engine.records.access cimport request_at
from engine.records.settings cimport Settings
from forebay.api cimport forebay_decision

from forebay.errors import InputError


cdef inline void describe_ticket(forebay_decision* decision, Scheduler scheduler, Ticket ticket) noexcept:
    if ticket.index == NONE:
        describe_outcome(decision, &ticket.last, scheduler.engine.now_us)
    else:
        describe(decision, &scheduler.engine, request_at(&scheduler.engine, ticket.index))


cdef inline bytearray memory_for(Py_ssize_t count):
    # For the decisions of so many rows, and after those their `retry_after`.
    return bytearray(count * (sizeof(forebay_decision) + sizeof(double)))


cdef inline double retry_after(Ticket ticket) noexcept:
    if ticket is None or ticket.links is None or ticket.links.refused_under is None:
        return NAN
    return NAN if ticket.links.refusal.retry_after_us == NONE else ticket.links.refusal.retry_after_us / SECOND_US


cdef list drafted_rows(Scheduler scheduler, dict columns, Py_ssize_t count):
    cdef list tickets = [], values = list(map(tuple, columns.values()))
    cdef int[MAX_KEYWORDS] places
    cdef bint has_names = False
    cdef Py_ssize_t row = 0, column
    cdef CompiledPolicy compiled
    cdef Ticket ticket
    cdef Given given
    cdef Settings asked
    with cython.critical_section(scheduler):
        compiled = scheduler._compiled
    for column, name in enumerate(columns):
        places[column] = keyword_place(name)
        has_names |= GROUP_NAME <= KEYWORD_KINDS[places[column]] <= NODE_NAME
        checked_code(len(values[column]) - count, 0, 1)
    try:
        for row in range(count):
            given.places = given.count = 0
            for column in range(len(values)):
                note_at(&given, places[column], PyTuple_GET_ITEM(values[column], row))
            ticket = drafted(scheduler, &given)
            if has_names:
                ticket.fill(&asked, compiled, 0, True)
            tickets.append(ticket)
    except InputError as error:
        raise type(error)(f"row {row}, column {error}") from None
    return tickets


def submit_rows(Scheduler scheduler not None, dict columns not None, Py_ssize_t count, now, view):
    """Returns `view(memory, layout)`, where the memory has a decision for each row."""
    cdef i64 now_us = checked_time("now", now)
    cdef list tickets = drafted_rows(scheduler, columns, count)
    cdef bytearray memory = memory_for(count)
    cdef forebay_decision* decisions = <forebay_decision*><char*>memory
    cdef Py_ssize_t row = 0, earlier
    cdef Ticket ticket
    result = view(memory, scheduler._layout)
    with cython.critical_section(scheduler):
        scheduler.tick(now_us, True)
        if scheduler.has_orphans:
            scheduler.cancel_orphans()
        try:
            for row in range(count):
                ticket = scheduler.submit_ticket(<Ticket>tickets[row], now_us)
                describe_ticket(&decisions[row], scheduler, ticket)
                (<double*>&decisions[count])[row] = retry_after(ticket)
        except MemoryError:  # the host will never learn of the rows before
            for earlier in range(row):
                scheduler.disown(tickets[earlier])
            scheduler.collect_all()
            raise
        scheduler.collect_if_possible()
    return result


cdef inline Ticket ticket_with(Scheduler scheduler, i64 id):
    cdef i32 index
    if rarely(scheduler.ids.first == NULL):
        enough_memory(make_ids(&scheduler.ids, &scheduler.engine))
    index = link_to_id(&scheduler.ids, &scheduler.engine, id)[0]
    return None if index == NONE else <Ticket>scheduler.live[index]


def ticket_by_id(Scheduler scheduler not None, id):
    """The live ticket with this id, or None."""
    number = as_int("id", id)
    with cython.critical_section(scheduler):
        return ticket_with(scheduler, number) if 0 < number <= UNLIMITED else None


cdef list checked_used_rows(Scheduler scheduler, list used):
    cdef list found = []
    try:
        for amounts in used:
            found.append(scheduler.checked_used(amounts))
    except InputError as error:
        raise type(error)(f"row {len(found)}, column {error}") from None
    return found


def end_rows(Scheduler scheduler not None, const i64[::1] ids, now, str how not None, reason=None, list used=None):
    """Ends the tickets with these ids, in order. `used` is None, or has a dict for each."""
    cdef i64 now_us = checked_time("now", now)
    cdef int ending = HOST_FINISHED if how == "finish" else HOST_CANCELLED if how == "cancel" else failure(reason)
    cdef list tickets = [None] * ids.shape[0]
    cdef Py_ssize_t row
    cdef Ticket ticket
    if used is not None:
        checked_code(len(used) - ids.shape[0], 0, 1)
        used = checked_used_rows(scheduler, used)
    with cython.critical_section(scheduler):
        for row in range(ids.shape[0]):
            if not 0 < ids[row] <= scheduler.engine.last_id:
                raise InputError(f"ids, row {row}: this scheduler has given no request the id {ids[row]}")
        for row in range(ids.shape[0]):
            tickets[row] = ticket_with(scheduler, ids[row])
        scheduler.tick(now_us, False)
        scheduler.collect()
        for row in range(ids.shape[0]):
            ticket = <Ticket>tickets[row]
            if ticket is not None:
                scheduler.end_at(ticket, now_us, <Reason>ending, None if used is None else used[row])


def advance_rows(Scheduler scheduler not None, now, view):
    """Returns `view(memory, layout)`, where the memory has a decision for each event."""
    cdef list events = scheduler.advance(now)
    try:
        return view(described(scheduler, events), scheduler._layout)
    except MemoryError:
        with cython.critical_section(scheduler):
            scheduler.pending = rejoined(events, scheduler.pending)
        raise


cdef bytearray described(Scheduler scheduler, list events):
    cdef bytearray memory = memory_for(len(events))
    cdef forebay_decision* decision = <forebay_decision*><char*>memory
    cdef double* retry = <double*>&decision[len(events)]
    cdef object pools = scheduler._layout.codes.pools
    cdef Event event
    for event in events:
        if event.ticket is None:
            describe_nothing(decision)
        else:
            with cython.critical_section(scheduler):
                describe_ticket(decision, scheduler, scheduler.own(event.ticket))
        decision.event, decision.time, decision.pool = EVENT_KINDS.index(event.kind), event.time, pools[event.pool]
        retry[0] = retry_after(event.ticket)
        decision, retry = decision + 1, retry + 1
    return memory
