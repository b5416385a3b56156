# A client's request at the server's scheduler.

cimport cython
from cpython.object cimport PyObject

from base cimport i64
from engine.records.state cimport Outcome

# Plain texts are encoded in half the time of an enum's members.
cdef tuple STATE_TEXTS = tuple(map(str, STATES))
cdef tuple ROUTE_TEXTS = tuple(map(str, ROUTES))
cdef tuple REASON_TEXTS = (None, *map(str, REASONS[1:]))


def submit_claim(Scheduler scheduler not None, now, dict keywords not None, claim, /):
    """Like `submit`, with `claim` for the request's `data`."""
    cdef i64 now_us = checked_time("now", now)
    cdef Given given
    given.places = given.count = 0
    note(&given, "data", <PyObject*>claim)  # noted first, so it overrides the client's
    ticket = drafted_from(scheduler, &given, keywords)
    with cython.critical_section(scheduler):
        return scheduler.submit_ticket(ticket, now_us)


def view_of(Ticket ticket not None, /):
    """The fields of a `View`, in a tuple, which is encoded as a `View` is."""
    cdef Outcome seen = ticket.seen()
    cdef CompiledPolicy compiled = ticket.compiled()
    with cython.critical_section(ticket.owner):
        reason = REASON_TEXTS[ticket.why()]
    return (
        seen.id, STATE_TEXTS[seen.state], reason, ROUTE_TEXTS[seen.route], REASON_TEXTS[seen.moved_because],
        compiled.group_names[seen.home], compiled.pool_names[seen.pool], seen.priority, seen.granted,
        bool(seen.borrowed), ticket.nodes, ticket.first_id,
    )
