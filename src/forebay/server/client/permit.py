"""`RemotePermit`: a request's passage through a server. The session keeps the ticket, and only the host the permit."""

import sys
import threading
import warnings
from collections.abc import Callable, Mapping
from functools import partial
from operator import attrgetter
from types import TracebackType
from typing import TYPE_CHECKING, Any, NoReturn, Self, SupportsIndex

from forebay import _kernel
from forebay._blocking import is_on_event_loop, warn_of_blocked_loop
from forebay.enums import Reason, State
from forebay.errors import ForebayError, GateError, InputError, InputTypeError, Rejected
from forebay.server.client.link import Link
from forebay.server.client.loops import Mailbox, new_wakeup
from forebay.server.client.ticket import (
    QUEUED,
    RUNNING,
    TICKET_ATTRIBUTES,
    RemoteTicket,
    check_failure,
    pass_on,
    plain_amounts,
)
from forebay.server.messages import Ending

if TYPE_CHECKING:
    from forebay.server.client.gate import RemoteGate

# A permit's stages. An unclaimed one is a rerun that the host has not asked to wait for.
DRAFTED, UNCLAIMED, CLAIMED, RELEASED = range(4)
ANSWER_SECONDS = 0.1  # a wait that is longer is taken to be for a grant, and not only for the server's answer


class RemotePermit:
    """A request at a server, with the calls of `Permit`. It holds its grant until it is released."""

    __slots__ = ("_gate", "_link", "_mailbox", "_stage", "_ticket")
    _link: Link  # once it is submitted
    _mailbox: Mailbox | None  # inside `async with`

    def __init__(self, gate: "RemoteGate", ticket: RemoteTicket) -> None:
        self._gate, self._ticket, self._stage = gate, ticket, DRAFTED

    def __enter__(self) -> Self:
        return self._wait()

    def _wait(self) -> Self:
        ticket = self._ticket
        is_new = self._claim()
        try:
            if is_new:
                self._link.submit_and_read(ticket)
            if ticket.state is QUEUED:
                decided = threading.Lock()
                decided.acquire()
                self._wake_by(decided.release)
                if not is_on_event_loop() or ticket.request.get("queue_timeout") == 0:
                    decided.acquire()
                elif not decided.acquire(timeout=ANSWER_SECONDS):
                    warn_of_blocked_loop(stacklevel=3)
                    decided.acquire()
        except BaseException:
            self._end("cancel")
            raise
        return self if ticket.state is RUNNING else self._admitted()

    def __exit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._end("finish" if kind is None else _ending(kind))

    async def __aenter__(self) -> Self:
        ticket = self._ticket
        mailbox = self._mailbox = self._gate._own_link().mailbox()
        wake, decided = new_wakeup(mailbox)
        is_new, unseen = self._claim(), {} if mailbox is None else mailbox.unseen
        try:
            unseen[ticket] = True
            if is_new:
                ticket._wake = wake
                self._link.submit(ticket, mailbox)
            else:
                self._wake_by(wake)
            if ticket.state is QUEUED:
                await decided
        except BaseException:
            self._end("cancel")
            raise
        finally:
            if not unseen.pop(ticket, False) and not self._link.is_inherited:
                with self._link.lock:  # the keeper has taken the grant back, and may not have finished doing so
                    pass
        return self if ticket.state is RUNNING else self._admitted()

    async def __aexit__(
        self, kind: type[BaseException] | None, error: BaseException | None, traceback: TracebackType | None
    ) -> None:
        self._end("finish" if kind is None else _ending(kind), self._mailbox if kind is None else None)

    def then(self, callback: Callable[[Self], object]) -> Self:
        """Submits it without waiting. `callback(permit)` is called once, when it is admitted or has a `refusal`."""
        check_callable("callback", callback)
        is_new = self._claim()
        try:
            if is_new:
                self._link.submit(self._ticket, None)
            self._link.callbacks.expect()
            self._wake_by(partial(self._link.callbacks.add, partial(self._deliver, callback)))
        except BaseException:
            self._end("cancel")
            raise
        return self

    def settle(self, used: Mapping[str, SupportsIndex]) -> None:
        """Says what its work has consumed so far. That counts when the permit is ended, in whatever way."""
        ticket, amounts = self.ticket, plain_amounts(used)
        ticket._used = amounts if ticket._used is None else plain_amounts(ticket._used | amounts)

    def release(self, used: Mapping[str, SupportsIndex] | None = None) -> None:
        """Ends it, because its work is done. A waiter is cancelled. Doing so again changes nothing."""
        self._settle_at_end(used)
        self._end("finish")

    def cancel(self, used: Mapping[str, SupportsIndex] | None = None) -> None:
        """Ends it, because its work is no longer wanted."""
        self._settle_at_end(used)
        self._end("cancel")

    def fail(self, reason: str | None = None, used: Mapping[str, SupportsIndex] | None = None) -> "RemotePermit | None":
        """Ends it, because its work has failed or was stopped. Returns the permit of its rerun, or None."""
        check_failure(reason)
        self._settle_at_end(used)
        if self._stage in (DRAFTED, RELEASED):
            return None
        link, self._ticket._is_released = self._live_link(), True
        rerun, self._stage = (
            link.fail(self._ticket, {"reason": reason and str(reason), "used": self._ticket._used}),
            RELEASED,
        )
        if rerun is None:
            return None
        again = RemotePermit(self._gate, rerun)
        again._link, again._stage = link, UNCLAIMED
        return again

    def renew(self) -> bool:
        """Extends its lease. False if it has ended. With no server in reach, it says what is known."""
        if self._live_link().session.is_connected and self._ticket.ended is None:
            self._link.call("renew", self._ticket._tag)
        return self._ticket.ended is None

    def resize(self, units: SupportsIndex) -> bool:
        """Changes its grant, if that fits and overtakes nobody. After a `GateError`, count on the smaller size."""
        size = _kernel.encode("units", units)
        self._live_link()
        return self._ticket.ended is None and self._gate._call(bool, "resize", self._ticket._tag, size)

    def on_stop(self, callback: Callable[[], object]) -> None:
        """Has `callback()` called once if the work must stop, or has lost its lease, before it is released."""
        check_callable("callback", callback)
        link, ticket = self._live_link(), self._ticket
        link.callbacks.expect()
        self._watch(partial(link.callbacks.add, lambda: ticket._is_released or callback()))

    async def stopped(self) -> Reason | None:
        """Waits until the work must stop or has lost its lease, and returns why. None once it is released."""
        wake, told = new_wakeup(mailbox := self._live_link().mailbox())
        self._watch(wake)
        try:
            if mailbox is not None and mailbox.due:
                mailbox.post()
            await told
        finally:
            with self._link.lock:
                if wake in (watchers := self._ticket._on_stop or []):
                    watchers.remove(wake)
        return None if self._stage == RELEASED else self._ticket.reason

    def refusal(self) -> ForebayError | None:
        """The error to raise if it was refused, cancelled or lost, or if the server found it not valid. Else None."""
        ticket = self.ticket
        if ticket._error is not None:
            return ticket._error
        if ticket.reason is Reason.LOST:
            return Rejected(f"request {ticket.id} has lost its lease", Reason.LOST, True)
        if ticket.state is State.CANCELLED or (ticket.state is State.FAILED and ticket.started is None):
            return Rejected(f"request {ticket.id} was cancelled", Reason.CANCELLED, False)
        return None

    @property
    def ticket(self) -> RemoteTicket:
        """Its ticket, which stays readable and holds nothing."""
        if self._stage == DRAFTED:
            raise InputError("this permit is not submitted yet; use it in `with` or `async with`, or call `then`")
        return self._ticket

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __del__(self) -> None:
        if UNCLAIMED <= self._stage <= CLAIMED and not self._link.is_inherited and not sys.is_finalizing():
            is_forgotten = self._stage == CLAIMED and self._ticket._tag in self._link.session.tickets
            self._end("cancel")
            if is_forgotten:
                warnings.warn(f"the permit of request {self._ticket.id} was never released", ResourceWarning, 1)

    def __reduce__(self) -> NoReturn:
        raise InputTypeError("a permit belongs to its gate, and cannot be copied or pickled")

    def __repr__(self) -> str:
        if self._stage == DRAFTED:
            return "<RemotePermit: not submitted>"
        return repr(self._ticket).replace("Ticket", "Permit", 1)

    def _claim(self) -> bool:
        """Readies it for a wait. Returns whether it has yet to be submitted."""
        if self._stage == DRAFTED:
            self._link, self._stage = self._gate._own_link(), CLAIMED
            return True
        self._live_link()
        if self._stage == RELEASED:
            raise _released()
        if self._ticket._wake is not None:
            raise InputError("something is waiting for this permit already")
        self._stage = CLAIMED
        return False

    def _live_link(self) -> Link:
        if self.ticket and self._link.is_inherited:
            raise GateError("this permit was made before a fork, and belongs to the parent")
        return self._link

    def _wake_by(self, wake: Callable[[], object]) -> None:
        with self._link.lock:
            if self._ticket.state is QUEUED:
                self._ticket._wake = wake
            else:
                wake()

    def _watch(self, wake: Callable[[], object]) -> None:
        ticket = self._ticket
        with self._link.lock:
            if ticket.state is QUEUED or ticket.state is RUNNING:
                ticket._on_stop = [*(ticket._on_stop or ()), wake]
            else:
                wake()

    def _admitted(self) -> Self:
        if self._ticket.ended is None:
            return self
        error = self.refusal() or _released()
        self._end("cancel")
        raise error

    def _deliver(self, callback: Callable[[Self], object]) -> None:
        if self._ticket.ended is not None:  # a grant that was lost unseen is declared until it is ended
            self._link.end(self._ticket, "cancel", None)
        try:
            callback(self)
        except BaseException as error:
            self.__exit__(type(error), error, None)
            raise

    def _settle_at_end(self, used: Mapping[str, SupportsIndex] | None) -> None:
        if used is not None:
            self.settle(used) if self._stage != DRAFTED else plain_amounts(used)

    def _end(self, how: Ending, mailbox: Mailbox | None = None) -> None:
        if UNCLAIMED <= self._stage <= CLAIMED:
            if self._link.is_inherited:
                self._live_link()
            self._ticket._is_released = True
            used = self._ticket._used
            self._link.end(self._ticket, how, None if used is None else {"used": used}, mailbox)
            self._stage = RELEASED


pass_on(RemotePermit, TICKET_ATTRIBUTES, attrgetter("ticket"))


def check_callable(name: str, function: object) -> None:
    if not callable(function):
        raise InputTypeError(f"{name}: expected a function, got {type(function).__name__}")


def _ending(kind: type[BaseException]) -> Ending:
    return "fail" if issubclass(kind, Exception) else "cancel"


def _released() -> InputError:
    return InputError("this permit has been released; ask the gate for another")
