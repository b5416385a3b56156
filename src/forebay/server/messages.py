"""What the Python client and the server say to each other, once the command `SESSION` has been accepted.

Messages travel in frames, which the kernel's `drivers/server/frames.pyx` makes and reads. A client numbers its requests
with rising `tag`s. Any change to a message that an older peer would misread needs a new `VERSION`.
"""

from typing import Any, Literal, Self

import msgspec
from msgspec import Raw, Struct

from forebay import errors
from forebay.enums import EventKind, Reason, Route, State

VERSION = 1

Ending = Literal["finish", "cancel", "fail"]
Options = dict[str, Any]  # the keywords of the scheduler's call that ends a request


class View(Struct, array_like=True, gc=False):
    """What the server has decided about a request. Each field is the ticket's attribute of that name; see `view_of`."""

    id: int
    state: State
    reason: Reason | None
    route: Route
    moved_because: Reason | None
    group: str
    pool: str
    priority: int
    granted: int
    borrowed: bool
    nodes: dict[str, int]
    first_id: int | None = None


class Failure(Struct, array_like=True):
    """One of forebay's errors, on its way to the client."""

    kind: str
    message: str
    attributes: dict[str, Any]

    @classmethod
    def of(cls, error: errors.ForebayError) -> Self:
        return cls(type(error).__name__, str(error), vars(error))

    def error(self) -> errors.ForebayError:
        kind = getattr(errors, self.kind, None)
        if not (isinstance(kind, type) and issubclass(kind, errors.ForebayError)):
            return errors.GateError(self.message)
        if issubclass(kind, errors.Rejected):
            return kind(self.message, **{**self.attributes, "reason": Reason(self.attributes["reason"])})
        return kind(self.message)


class Message(Struct, array_like=True, gc=False):
    pass


# From the client.


class Declare(Message, tag=1):
    """One request that the client holds or waits for. All of them come before `Hello`, on each new connection."""

    tag: int
    keywords: Raw
    age: float
    view: View | None  # the last that the client saw. None if the request was never answered
    elapsed: float  # since its start


class Hello(Message, tag=2):
    """Opens or resumes a session, whose requests are now exactly those just declared."""

    secret: bytes
    serial: int  # of this connection among the session's, so that a delayed `Hello` cannot replace a later one
    last_tag: int
    wants_events: bool
    sent: float


class Admit(Message, tag=3):
    tag: int
    keywords: Raw


class End(Message, tag=4):
    """Ends a request. It is also sent for one that the server has ended, which the server may then forget."""

    tag: int
    how: Ending
    options: Options | None = None


class Ping(Message, tag=5):
    sent: float


class Call(Message, tag=6):
    """Any other call of a gate, such as `snapshot`. A `Result` with the same number answers it."""

    number: int
    name: str
    arguments: list[Any]


class Goodbye(Message, tag=7):
    pass


# From the server.


class Alive(Message, tag=11):
    """Answers `Hello` and `Ping`. The client's grants are safe until `sent + trust` on its own clock."""

    sent: float
    trust: float


class InForce(Message, tag=12):
    """The policy, as JSON: after `Hello`, and after a reload."""

    policy: str


class Ready(Message, tag=13):
    """The session is stored and recovery is over, so the server now decides this session's requests."""


class Update(Message, tag=14):
    """A request has changed. One that was not valid has a `failure` and no `view`."""

    tag: int
    view: View | None
    failure: Failure | None = None


class Result(Message, tag=15):
    number: int
    value: Raw
    failure: Failure | None = None


class PoolEvent(Message, tag=16):
    """What `on_event` gets: an `Event` without a ticket. Its `time` is on the server's clock."""

    kind: EventKind
    time: float
    pool: str

    @property
    def ticket(self) -> None:
        return None


ToServer = Declare | Hello | Admit | End | Ping | Call | Goodbye
ToClient = Alive | InForce | Ready | Update | Result | PoolEvent

encode = msgspec.msgpack.Encoder().encode
TO_SERVER = msgspec.msgpack.Decoder(list[ToServer])
TO_CLIENT = msgspec.msgpack.Decoder(list[ToClient])
