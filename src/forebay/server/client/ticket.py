"""`RemoteTicket`: what a client knows of one request."""

from collections.abc import Callable, Iterable
from functools import partial
from operator import attrgetter
from typing import TYPE_CHECKING, Any, NoReturn, Self

import msgspec

from forebay import _kernel
from forebay.enums import Reason, Route, State
from forebay.errors import ForebayError, InputError, InputTypeError, Rejected
from forebay.policy import Policy
from forebay.scheduler import Scheduler
from forebay.server.limits import MAX_REQUEST_BYTES
from forebay.server.messages import View, encode

QUEUED, RUNNING, STOPPING = State.QUEUED, State.RUNNING, State.STOPPING  # an enum is slow to give its members

_CHECKER = Scheduler(Policy.from_dict({"pools": {"any": {}}}))  # it gives bad arguments the errors that a gate would
_CHECKER._warn = lambda text: None  # only the server knows which amounts the policy names
_ENDED = _CHECKER.submit(0)
_CHECKER.cancel(_ENDED, 0)


class RemoteTicket:
    """It has a `Ticket`'s attributes, as the server last reported them. Its times are on this process's clock.

    What the server decides, such as `id` and `pool`, is None until the server has answered.
    """

    __slots__ = (
        "_draft", "_error", "_is_released", "_keywords", "_on_stop", "_tag", "_used", "_view", "_wake",
        "ended", "reason", "rerun", "rerun_of", "started", "state", "submitted",
    )  # fmt: skip
    submitted: float

    def __init__(self, request: Any) -> None:
        """`request` is a dict of keywords, which the caller gives up."""
        self._draft = _kernel.draft(_CHECKER, request)  # the checked keywords, with `data`, which is never sent
        request.pop("data", None)
        try:
            keywords = encode(request)
        except (TypeError, ValueError, OverflowError):  # such as a NumPy number, which the draft has made plain
            keywords = _encode_checked(self._draft.request)
        if len(keywords) > MAX_REQUEST_BYTES:
            raise InputError(f"the request takes {len(keywords):,} bytes, and may take at most {MAX_REQUEST_BYTES:,}")
        self._keywords = msgspec.Raw(keywords)
        self._tag = 0  # its number in its session, from 1
        self._is_released = False
        self._used: dict[str, int] | None = None  # sent with its end
        self._view: View | None = None
        self._error: ForebayError | None = None  # why it was refused, or lost
        self._wake: Callable[[], object] | None = None  # called once, when its wait is over
        self._on_stop: list[Callable[[], object]] | None = None  # called once, when it must stop or has ended
        self.state: State = QUEUED
        self.reason: Reason | None = None
        self.started: float | None = None
        self.ended: float | None = None
        self.rerun: RemoteTicket | None = None
        self.rerun_of: RemoteTicket | None = None

    @classmethod
    def _listed(cls, listed: list[Any], now: float) -> Self:
        """From a server's list of its requests. Such a ticket does not change."""
        view, keywords, age, elapsed = listed
        ticket = cls(keywords)
        ticket._view = view = msgspec.convert(view, View)
        ticket.state, ticket.reason = view.state, view.reason
        ticket.submitted, ticket.started = now - age, None if elapsed is None else now - elapsed
        return ticket

    def _follow(self, first: "RemoteTicket", route: Route) -> None:
        """Becomes the repeat of a request that has failed."""
        first.rerun = self
        if route is Route.REQUEUE:
            self._keywords, self.submitted = first._keywords, first.submitted
        else:  # so that a later server, which knows no history, does not rerun it again
            self._keywords = msgspec.Raw(_encode_checked(self.request | {"rerun": ""}))

    @property
    def _asked(self) -> float:
        """When its wait began. A request that is requeued keeps `submitted`, but its queue timeout starts again."""
        return self.submitted if self.rerun_of is None else self.rerun_of.ended or self.submitted

    @property
    def node(self) -> str | None:
        """The one node that it runs on, or None."""
        return next(iter(self.nodes)) if self._view is not None and len(self.nodes) == 1 else None

    def refusal(self) -> Rejected | None:
        """For a refused ticket, the error to raise. Else None."""
        is_refused = self.state in (State.REJECTED, State.TIMED_OUT)
        return self._error if is_refused and isinstance(self._error, Rejected) else None

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    def __reduce__(self) -> NoReturn:
        raise InputTypeError("a ticket belongs to its gate, and cannot be copied or pickled")

    def __repr__(self) -> str:
        why = "" if self.reason is None or self.reason.value == self.state.value else f" ({self.reason})"
        return f"<RemoteTicket {self.id}: {self.state}{why}, group {self.group!r}, {self.granted} in {self.pool!r}>"


def pass_on(owner: type, names: Iterable[str], source: Callable[[Any], object]) -> None:
    """Gives a class each of `names` that it lacks, as that attribute of `source(instance)`, or None without a source.

    These are properties, because a `__getattr__` would slow every other attribute of the class.
    """

    def read(name: str, instance: object) -> object:
        found = source(instance)
        return None if found is None else getattr(found, name)

    for name in names:
        if not hasattr(owner, name):
            setattr(owner, name, property(partial(read, name)))


TICKET_ATTRIBUTES = [name for name in dir(_kernel.Ticket) if not name.startswith("_")]
pass_on(RemoteTicket, View.__struct_fields__, attrgetter("_view"))
pass_on(RemoteTicket, TICKET_ATTRIBUTES, attrgetter("_draft"))  # what is left are the request's keywords


def check_failure(reason: str | None) -> None:
    """Raises `InputError` for what a scheduler's `fail` would not take."""
    _CHECKER.fail(_ENDED, 0, reason)


def plain_amounts(used: Any) -> dict[str, int]:
    """Checks `used`, and that it can be sent."""
    _CHECKER.finish(_ENDED, 0, amounts := _kernel.to_amounts("used", used))
    if (size := len(_encode_checked({"used": amounts}))) > MAX_REQUEST_BYTES:
        raise InputError(f"used: it takes {size:,} bytes, and may take at most {MAX_REQUEST_BYTES:,}")
    return amounts


def _encode_checked(request: dict[str, Any]) -> bytes:
    request.pop("data", None)
    try:
        return encode(request)
    except (ValueError, OverflowError) as error:
        raise InputError(f"the request cannot be sent: {error}") from None
