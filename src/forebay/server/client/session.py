"""The client's half of the session protocol, without I/O. `core/sessions.py` states the rules.

Its caller passes in the time and what arrives, sends `outbox`, and closes the connection when `must_hang_up` is set.
A ticket's `_wake` and `_on_stop` are called from here, and must neither block nor call back.

`end` can be called by a finaliser in the middle of any other method, so loops here run over copies.
"""

from collections.abc import Callable
from math import inf
from typing import Any

from forebay.enums import Reason, State
from forebay.errors import ForebayError, GateClosed, GateError, QueueTimeout, Rejected
from forebay.policy import Policy
from forebay.server.client.standby import Standby
from forebay.server.client.ticket import QUEUED, RUNNING, STOPPING, RemoteTicket
from forebay.server.limits import BEATS, SILENT_BEATS
from forebay.server.messages import (
    Admit,
    Alive,
    Call,
    Declare,
    End,
    Ending,
    Goodbye,
    Hello,
    InForce,
    Message,
    Options,
    Ping,
    PoolEvent,
    Ready,
    Result,
    ToClient,
    Update,
)

FINISHED, AS_FINISHED = State.FINISHED, Reason.FINISHED
PATIENCE = 1.0  # seconds without a ready server before it counts as out of reach


class Answer:
    """The outcome of a `Call`. `result` stays None if the server went out of reach."""

    __slots__ = ("call", "result", "wake")

    def __init__(self, call: Call, wake: Callable[[], object]) -> None:
        self.call, self.wake = call, wake
        self.result: Result | None = None


class Session:
    """With `refuses`, a request is refused while no server is in reach. Without, it waits within its timeout."""

    def __init__(
        self,
        secret: bytes,
        now: float,
        *,
        refuses: bool = False,
        policy: Policy | None = None,
        wall_offset: float = 0.0,
        on_event: Callable[[PoolEvent], object] | None = None,
    ) -> None:
        self._secret, self._refuses, self._wall_offset, self._on_event = secret, refuses, wall_offset, on_event
        self._policy, self._policy_json = policy, ""
        self.tickets: dict[int, RemoteTicket] = {}  # all that the server must hear the end of
        self.waiters: dict[int, RemoteTicket] = {}
        self.answers: dict[int, Answer] = {}  # of the calls under way
        self._reruns: dict[int, RemoteTicket] = {}  # asked for, and not yet confirmed
        self.outbox: list[Message] = []
        self.is_connected = self.is_ready = self.is_out_of_reach = self.must_hang_up = self.is_closed = False
        self.trouble = "it has not answered"  # why the server is not ready, for errors
        self.trusted_until = inf  # when holders must be told to stop; inf while there is nothing to trust
        self.beat = 1.0
        self._last_tag = self._last_call = self._serial = 0
        self._unready_since = self._heard = self._next_ping = now
        self._standby: Standby | None = None

    @property
    def policy(self) -> Policy | None:
        """The last that a server had in force or, before any has answered, the one given."""
        if self._policy is None and self._policy_json:
            self._policy = Policy.from_json(self._policy_json)
        return self._policy

    def connected(self, now: float) -> None:
        self.is_connected, self.must_hang_up, self._serial = True, False, self._serial + 1
        self._heard, self._next_ping = now, now + self.beat
        self.trouble = "it is awaiting other clients after a restart, or cannot store its state"
        self.outbox = []
        declared = [
            Declare(tag, each._keywords, now - each.submitted, each._view, now - (each.started or now))
            for tag, each in list(self.tickets.items())
        ]
        hello = Hello(self._secret, self._serial, self._last_tag, self._on_event is not None, now)
        self.outbox[:0] = [*declared, hello, *(answer.call for answer in self.answers.values())]

    def disconnected(self, why: str, now: float) -> None:
        if self.is_ready:
            self._unready_since = min(now, self._heard + self.beat)
        self.is_connected = self.is_ready = self.must_hang_up = False
        self.trouble, self.outbox = why, []
        self._reruns.clear()
        self._abandon_calls()

    def submit(self, ticket: RemoteTicket, now: float) -> None:
        if self.is_closed:
            raise _gate_closed()
        ticket._tag = self._last_tag = tag = self._last_tag + 1
        ticket.submitted = now
        self.tickets[tag] = self.waiters[tag] = ticket
        if self.is_out_of_reach:
            self._wait_offline(ticket, now)
            self._refuse_overdue(now)
        if self.is_connected and ticket.state is QUEUED:
            self.outbox.append(Admit(tag, ticket._keywords))

    def end(self, ticket: RemoteTicket, how: Ending, options: Options | None, now: float) -> None:
        """The host has ended a request. Nothing answers this: if it is lost, the next declaration omits the request."""
        tag = ticket._tag
        if self.is_connected and tag in self.tickets:
            self.outbox.append(End(tag, how, options))
        self.tickets.pop(tag, None)
        if ticket.ended is None:
            if how == "finish" and ticket.state is RUNNING and ticket._on_stop is None:  # the usual case, kept short
                ticket.state, ticket.reason, ticket.ended = FINISHED, AS_FINISHED, now
            else:
                self._change(ticket, *_ending(ticket, how, options), now)

    def fail(
        self, ticket: RemoteTicket, options: Options, wake: Callable[[], object], now: float
    ) -> RemoteTicket | None:
        """Fails a request, and asks for its rerun. The ticket that this returns has a `_view` once there is one."""
        if self.is_closed or not self.is_ready or ticket.ended is not None:
            self.end(ticket, "fail", options, now)
            return None
        rerun = RemoteTicket(ticket.request)
        rerun._tag = self._last_tag = self._last_tag + 1
        rerun.submitted, rerun.rerun_of = now, ticket
        self._reruns[rerun._tag] = rerun
        self.call("fail", [ticket._tag, options, rerun._tag], wake)
        self.tickets.pop(ticket._tag, None)
        self._change(ticket, *_ending(ticket, "fail", options), now)
        return rerun

    def call(self, name: str, arguments: list[Any], wake: Callable[[], object]) -> Answer:
        """A call is sent at most once. While the client reconnects, it waits until the server is out of reach."""
        self._last_call += 1
        answer = self.answers[self._last_call] = Answer(Call(self._last_call, name, arguments), wake)
        if self.is_connected:
            self.outbox.append(answer.call)
        elif self.is_out_of_reach:
            self._abandon_calls()
        return answer

    def give_up(self, ticket: RemoteTicket, error: ForebayError, state: State, now: float) -> None:
        """Ends a request whose grant nobody has seen."""
        ticket._error = error
        self._change(ticket, state, getattr(error, "reason", None), now)
        self.end(ticket, "cancel", None, now)

    def close(self, now: float) -> None:
        """Refuses every waiter and all later requests. The session goes on while it has holders."""
        self.is_closed = True
        for waiter in reversed(list(self.waiters.values())):
            self.give_up(waiter, _gate_closed(), State.CANCELLED, now)

    def say_goodbye(self) -> None:
        self.outbox.append(Goodbye())
        self.is_out_of_reach = True

    def receive(self, messages: list[ToClient], now: float) -> None:
        self._heard = now
        for message in messages:
            if now >= self.trusted_until:  # a grant that lay unread while this process was frozen may be gone
                return self._lapse(now)
            if type(message) is Update:
                self._update(message, now)
            elif type(message) is Alive:
                self.trusted_until, self.beat = message.sent + message.trust, max(message.trust / BEATS, 0.01)
                self._next_ping = min(self._next_ping, message.sent + self.beat)
            elif type(message) is Result:
                if (answer := self.answers.pop(message.number, None)) is not None:
                    if answer.call.name == "fail":
                        self._reruns.pop(answer.call.arguments[-1], None)
                    answer.result = message
                    answer.wake()
            elif type(message) is Ready:
                self._become_ready(now)
            elif type(message) is InForce:
                if message.policy != self._policy_json:
                    self._policy, self._policy_json = None, message.policy
            elif type(message) is PoolEvent and self._on_event is not None:
                self._on_event(message)

    def tick(self, now: float) -> None:
        """Does what is due. Call it at `next_deadline()`."""
        if now >= self.trusted_until:
            self._lapse(now)
        if self.is_connected and now >= self._heard + SILENT_BEATS * self.beat:
            self.must_hang_up = True
        elif self.is_connected and now >= self._next_ping:
            self.outbox.append(Ping(now))
            self._next_ping = now + self.beat
        if not self.is_ready and not self.is_out_of_reach and now >= self._unready_since + PATIENCE:
            self.is_out_of_reach, self._standby = True, None
            if not self.is_connected:
                self._abandon_calls()
            for waiter in list(self.waiters.values()):
                self._wait_offline(waiter, now)
        self._refuse_overdue(now)

    def next_deadline(self) -> float:
        return min(
            self.trusted_until,
            min(self._next_ping, self._heard + SILENT_BEATS * self.beat) if self.is_connected else inf,
            inf if self.is_ready or self.is_out_of_reach else self._unready_since + PATIENCE,
            inf if self._standby is None else self._standby.next_deadline(),
        )

    def unreachable(self) -> GateError:
        return GateError(f"no server is in reach: {self.trouble}")

    def _update(self, update: Update, now: float) -> None:
        view, failure = update.view, update.failure
        if (ticket := self.tickets.get(update.tag)) is None:
            if (ticket := self._reruns.pop(update.tag, None)) is None or ticket.rerun_of is None or view is None:
                return
            self.tickets[update.tag] = self.waiters[update.tag] = ticket
            ticket._follow(ticket.rerun_of, view.route)
            if self.is_closed:
                return self.give_up(ticket, _gate_closed(), State.CANCELLED, now)
        if view is not None and view.state is RUNNING and ticket.state is QUEUED:  # the usual case, kept short
            ticket._view = view
            return self._change(ticket, RUNNING, None, now)
        if failure is not None:
            ticket._error = failure.error()
        if view is None:
            state = State.REJECTED if ticket.started is None else State.FAILED
            self._change(ticket, state, getattr(ticket._error, "reason", None), now)
        elif ticket.ended is None:
            ticket._view = view
            # After a restart the server learns only that work is stopping, so the first reason stands.
            if ticket.state is not STOPPING or view.state not in (RUNNING, STOPPING):
                self._change(ticket, view.state, view.reason, now)
        if ticket.ended is not None and (view is None or view.state not in (RUNNING, STOPPING)):
            self.end(ticket, "cancel", None, now)

    def _change(self, ticket: RemoteTicket, state: State, reason: Reason | None, now: float) -> None:
        if ticket.ended is not None:
            return
        ticket.state, ticket.reason = state, reason
        if state is QUEUED:
            return
        if state is not RUNNING and state is not STOPPING:
            ticket.ended = now
        elif ticket.started is None:
            ticket.started = now
        if self.waiters.pop(ticket._tag, None) is not None and self._standby is not None:
            self._standby.remove(ticket, now)
        if (wake := ticket._wake) is not None:
            ticket._wake = None
            wake()
        if state is not RUNNING and (watchers := ticket._on_stop) is not None:
            ticket._on_stop = None
            for watcher in watchers:
                watcher()

    def _lapse(self, now: float) -> None:
        """The session is about to end. Holders are still declared until they release, so their work counts."""
        self.trusted_until, self.must_hang_up = inf, self.is_connected
        for ticket in list(self.tickets.values()):
            if ticket.started is not None:
                ticket._error = Rejected(f"request {ticket.id} has lost its server's session", Reason.LOST, True)
                self._change(ticket, State.FAILED, Reason.LOST, now)

    def _become_ready(self, now: float) -> None:
        self.is_ready, self.is_out_of_reach = True, False
        if self._standby is not None:
            # The server knows the age of a waiter that a server has answered before. The others' timeouts stay here.
            for waiter in [waiter for waiter in self._standby.waiters if waiter._view is not None]:
                self._standby.remove(waiter, now)

    def _wait_offline(self, waiter: RemoteTicket, now: float) -> None:
        if self._refuses:
            error = Rejected(str(self.unreachable()), Reason.POOL_CLOSED, True, setting="unreachable")
            return self.give_up(waiter, error, State.REJECTED, now)
        self._standby = self._standby or Standby(self.policy, self._wall_offset)
        self._standby.add(waiter)

    def _refuse_overdue(self, now: float) -> None:
        if self._standby is None:
            return
        for waiter, error in self._standby.take_refused(now):
            if isinstance(error, Rejected):
                error.args = (f"the request was refused ({error.reason}) while {self.unreachable()}",)
            if waiter.state is QUEUED:
                self.give_up(waiter, error, State.TIMED_OUT if isinstance(error, QueueTimeout) else State.REJECTED, now)
        if self.is_ready and not self._standby.waiters:
            self._standby = None

    def _abandon_calls(self) -> None:
        answers, self.answers = self.answers, {}
        for answer in answers.values():
            answer.wake()


def _ending(ticket: RemoteTicket, how: Ending, options: Options | None) -> tuple[State, Reason | None]:
    """The state and reason that the server's ticket is about to get."""
    if how == "finish" and ticket.state is not QUEUED:
        return FINISHED, AS_FINISHED
    if ticket.state is STOPPING:
        return State.STOPPED, ticket.reason
    if how == "fail":
        return State.FAILED, Reason((options or {}).get("reason") or Reason.FAILED)
    return State.CANCELLED, Reason.CANCELLED


def _gate_closed() -> GateClosed:
    return GateClosed("the gate is closed", Reason.POOL_CLOSED, False)
