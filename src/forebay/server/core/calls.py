"""The calls of a gate other than asking and releasing. The client waits for the result of each."""

import dataclasses
from collections.abc import Callable
from functools import partial
from typing import Any

import msgspec

from forebay._kernel import ProtocolError, Ticket, ticket_by_id, view_of
from forebay.enums import State
from forebay.errors import ForebayError, GateError, InputError
from forebay.policy import Policy
from forebay.server.core.connection import Connection
from forebay.server.core.ledger import Ledger
from forebay.server.core.saving import Saver
from forebay.server.core.sessions import Session, Sessions
from forebay.server.messages import Call, Failure, Options, Result, encode

OVERRIDES = ("open", "drain", "pause", "resume")  # each takes a name, `now`, and perhaps a node
STORED = (*OVERRIDES, "set_limit", "reconfigure")  # answered once the store has them
STORED_LATER = ("report", "replica_ready", "replica_failed")  # within a second
NOT_DECIDED = "The server has not decided this request: it awaits other clients after a restart, or cannot store."


class Calls:
    def __init__(self, ledger: Ledger, sessions: Sessions, saver: Saver) -> None:
        self._ledger, self._sessions, self._saver = ledger, sessions, saver
        self._for_users: dict[str, Callable[..., object]] = {
            "renew": self._renew,
            "resize": self._resize,
            "fail": self._fail,
            "stop": self._stop,
            "set_priority": self._set_priority,
            "explain": self._explain,
        }
        self._for_operators: dict[str, Callable[..., object]] = {
            **{name: partial(self._override, name) for name in OVERRIDES},
            "reconfigure": lambda now, text: sessions.reconfigure(Policy.from_json(text), now),
            "set_limit": lambda now, name, limits: ledger.scheduler.set_limit(name, now, **limits),
            "report": lambda now, pool, gauges, node: ledger.scheduler.report(pool, gauges, now, node),
            "replica_ready": lambda now, name: ledger.scheduler.replica_ready(name, now),
            "replica_failed": lambda now, name: ledger.scheduler.replica_failed(name, now),
            "snapshot": lambda now: ledger.scheduler.snapshot(),
            "tickets": lambda now: [_listed(ticket, now) for ticket in ledger.scheduler.tickets()],
            "overview": self._overview,
        }

    def answer(self, session: Session, connection: Connection, call: Call, now: float) -> None:
        self._ledger.advance(now)
        try:
            if call.name in self._for_users:
                value = self._for_users[call.name](session, now, *call.arguments)
            elif call.name in self._for_operators:
                _require_admin(session, call.name)
                value = self._for_operators[call.name](now, *call.arguments)
            else:
                raise GateError(f"this server has no call {call.name[:100]!r}; it may be older than its client")
        except ForebayError as error:
            return connection.push(_result(call, None, error))
        except TypeError as error:
            raise ProtocolError(f"{call.name}: {error}") from None
        self._ledger.advance(now)  # so that the caller's permits show the effect when its call returns
        if call.name in STORED or call.name in STORED_LATER:
            self._ledger.touch()
        if call.name in STORED:
            self._saver.soon(partial(_answer_when_stored, connection, call))
        else:
            connection.push(_result(call, value))

    def _override(self, action: str, now: float, pool: str, *node: str | None) -> None:
        getattr(self._ledger.scheduler, action)(pool, now, *node)

    def _renew(self, session: Session, now: float, tag: int) -> None:
        if (ticket := _own(session, tag)) is not None:
            self._ledger.scheduler.renew(ticket, now)

    def _resize(self, session: Session, now: float, tag: int, units: int) -> bool:
        ticket = _own(session, tag)
        if ticket is None or not session.may_start or not self._ledger.scheduler.resize(ticket, units, now):
            return False
        session.tell(ticket.data)
        return True

    def _fail(self, session: Session, now: float, tag: int, options: Options, rerun_tag: int) -> bool:
        if (claim := session.claims.get(tag)) is None:
            return False
        if not session.may_start or not isinstance(rerun_tag, int) or rerun_tag <= session.last_tag:
            self._ledger.end(claim, "fail", options, now)
            return False
        session.last_tag = rerun_tag
        return self._ledger.fail(claim, options, rerun_tag, now)

    def _stop(self, session: Session, now: float, tag: int | None, ticket_id: int) -> bool:
        if (ticket := self._find(session, tag, ticket_id, "stop")) is None:
            return False
        self._ledger.scheduler.stop(ticket, now)
        self._ledger.changed(ticket.data)
        return True

    def _set_priority(self, session: Session, now: float, tag: int | None, ticket_id: int, priority: int) -> bool:
        ticket = self._find(session, tag, ticket_id, "set_priority")
        if ticket is None and _is_undecided(session, tag):
            raise GateError(NOT_DECIDED)
        if ticket is None or not self._ledger.scheduler.set_priority(ticket, priority, now):
            return False
        if ticket.state == State.QUEUED:  # else an event tells its owner
            self._ledger.changed(ticket.data)
        return True

    def _explain(self, session: Session, now: float, tag: int | None, ticket_id: int) -> dict[str, Any]:
        if (ticket := self._find(session, tag, ticket_id, "explain")) is None:
            return {"reason": None, "text": NOT_DECIDED} if _is_undecided(session, tag) else {}
        explanation = self._ledger.scheduler.explain(ticket)
        fields = {field.name: getattr(explanation, field.name) for field in dataclasses.fields(explanation)}
        ahead = explanation.ahead
        may_see = ahead is not None and (ahead.data.owner is session or _is_admin(session))
        return {**fields, "ahead": _listed(ahead, now) if ahead is not None and may_see else None}

    def _find(self, session: Session, tag: int | None, ticket_id: int, verb: str) -> Ticket | None:
        """The caller's own request by its tag, or else any live request by its id."""
        if tag is not None:
            return _own(session, tag)
        ticket = ticket_by_id(self._ledger.scheduler, ticket_id)
        if ticket is not None and ticket.data.owner is not session:
            _require_admin(session, f"{verb} of another client's request")
        return ticket

    def _overview(self, now: float, most: int) -> dict[str, Any]:
        """For `forebay top`: the server's health, and the oldest waiters and holders."""
        scheduler = self._ledger.scheduler
        if not isinstance(most, int) or most < 0:
            raise InputError(f"expected a number of rows, got {most!r}")
        tickets = scheduler.tickets()
        waiters = [ticket for ticket in tickets if ticket.started is None][:most]
        holders = [ticket for ticket in tickets if ticket.started is not None][:most]
        return {
            "sessions": len(self._sessions.by_key),
            "awaited": len(self._sessions.awaited),
            "is_recovering": self._sessions.is_recovering,
            "store_error": self._saver.error,
            "waiters": [(_listed(ticket, now), scheduler.explain(ticket).text) for ticket in waiters],
            "holders": [_listed(ticket, now) for ticket in holders],
        }


def _own(session: Session, tag: int) -> Ticket | None:
    claim = session.claims.get(tag)
    return None if claim is None or claim.ticket is None or claim.ticket.ended is not None else claim.ticket


def _is_undecided(session: Session, tag: int | None) -> bool:
    return tag in session.claims and session.claims[tag].ticket is None


def _is_admin(session: Session) -> bool:
    return session.connection is not None and session.connection.is_admin


def _require_admin(session: Session, what: str) -> None:
    if not _is_admin(session):
        raise GateError(f"{what} needs the server's admin token")


def _listed(ticket: Ticket, now: float) -> tuple[Any, ...]:
    """A ticket for a client that may not own it: its view, keywords without `data`, age and elapsed time."""
    elapsed = None if ticket.started is None else now - ticket.started
    return view_of(ticket), ticket.data.keywords | {"data": None}, now - ticket.submitted, elapsed


def _result(call: Call, value: object, error: ForebayError | None = None) -> Result:
    return Result(call.number, msgspec.Raw(encode(value)), None if error is None else Failure.of(error))


def _answer_when_stored(connection: Connection, call: Call, error: str | None, now: float) -> None:
    unstored = GateError(f"{call.name} is in force, but a restart would forget it, since the store fails: {error}")
    connection.push(_result(call, None, unstored if error else None))
