"""The server's half of the session protocol. `client/session.py` is the other half.

The aim is that a grant is never given out again while its holder may still be working.

1. A session's grants return when it says goodbye, when its process is gone, or `session_timeout` after its last
   heartbeat arrived. A closed connection ends nothing. The client counts from when it sent that heartbeat, which is
   earlier, and tells its holders to stop `stop_grace` before the end.
2. A session is in the store before it gets a grant. So the next server knows everyone who may hold one.
3. A new server starts nothing until each stored session has declared its requests or has ended by rule 1, counted
   from the server's start. If the list is damaged, the server waits out the whole timeout.
4. Each connection begins with all of the client's requests, and that list replaces the server's. A request that the
   server has ended is remembered until the client ends it too, so a lost message cannot bring it back to life.
5. A session that returns after its end is a new session, and its running work counts at once.
"""

import hashlib
from collections.abc import Callable
from functools import partial
from math import inf
from typing import Any

import msgspec

from forebay._kernel import Event, FrameReader, ProtocolError, view_of
from forebay.errors import InputError
from forebay.policy import Policy
from forebay.server.core.connection import Connection
from forebay.server.core.ledger import Claim, Ledger, Owner, Past
from forebay.server.core.saving import Saver
from forebay.server.core.state import State, storable
from forebay.server.limits import MAX_FRAME_BYTES, MAX_REQUEST_BYTES, MAX_REQUESTS, MAX_SESSIONS
from forebay.server.messages import (
    TO_SERVER,
    Admit,
    Alive,
    Call,
    Declare,
    End,
    Failure,
    Hello,
    InForce,
    Message,
    Ping,
    PoolEvent,
    Ready,
    Update,
)

MAX_CLAIMS = 2 * MAX_REQUESTS  # with those that were refused, and that the client has yet to end
MIN_SECRET_BYTES = 16

decode_keywords = msgspec.msgpack.Decoder(dict[str, Any]).decode


class Session(Owner):
    def __init__(self, key: str, pid: int | None, expires: float, is_stored: bool) -> None:
        super().__init__()
        self.key, self.pid, self.expires, self.is_stored = key, pid, expires, is_stored
        self.connection: Connection | None = None
        self.serial = self.last_tag = 0
        self.wants_events = False

    def push(self, message: Message) -> None:
        """Without a connection the message is dropped, since the next `Hello` is answered with everything."""
        if self.connection is not None:
            self.connection.push(message)

    def tell(self, claim: Claim) -> None:
        if self.connection is None:
            return
        if (ticket := claim.ticket) is not None:
            failure = None if (refusal := ticket.refusal()) is None else Failure.of(refusal)
            self.connection.push(Update(claim.tag, view_of(ticket), failure))
        elif claim.error is not None:
            self.connection.push(Update(claim.tag, None, Failure.of(claim.error)))


class Channel:
    """A connection that speaks the session protocol."""

    def __init__(self, connection: Connection) -> None:
        self.connection = connection
        self.frames = FrameReader(TO_SERVER, MAX_FRAME_BYTES)
        self.declared: dict[int, Declare] = {}  # until `Hello`
        self.session: Session | None = None  # after it


class Sessions:
    """`margin` is added to the wait for stored sessions: under etcd, the last leader's lease."""

    def __init__(
        self, ledger: Ledger, saver: Saver, stored: State, timeout: float, grace: float, margin: float, now: float
    ) -> None:
        self._ledger, self._saver, self._timeout, self._grace = ledger, saver, timeout, grace
        self._old_timeout = stored.timeout
        self._old_grants_end = now + max(stored.timeout, timeout) + margin
        self.by_key = {key: Session(key, pid, self._old_grants_end, True) for key, pid in stored.sessions.items()}
        self.awaited = set(self.by_key)  # the stored sessions that have yet to declare
        self.is_complete = stored.is_complete
        self.is_recovering = True
        self.next_expiry = now  # no session ends by silence before this
        self.policy_json = storable(ledger.scheduler.policy)
        self.on_call: Callable[[Session, Connection, Call, float], None]
        self.on_recovered: Callable[[float], None]
        ledger.on_event = self._announce

    def longest_timeout(self, now: float) -> float:
        """For the store. Clients of the last server may still count on that server's timeout."""
        return max(self._timeout, self._old_timeout) if now < self._old_grants_end else self._timeout

    def receive(self, channel: Channel, data: bytes, now: float) -> None:
        ledger, session = self._ledger, channel.session
        for message in channel.frames.read(data):
            if session is None:
                session = self._introduce(channel, message, now)
            elif type(message) is Admit:
                if message.tag > session.last_tag:
                    session.last_tag = message.tag
                    if len(session.claims) >= MAX_CLAIMS:
                        raise ProtocolError("the client does not end the requests that were refused")
                    ledger.add(Claim(session, message.tag, _keywords(message.keywords)), now)
            elif type(message) is End:
                if (claim := session.claims.get(message.tag)) is not None:
                    try:
                        ledger.end(claim, message.how, message.options, now)
                    except (InputError, TypeError):  # nobody waits for an answer, and the grant must return
                        ledger.end(claim, message.how, None, now)
            elif type(message) is Ping:
                self._keep_alive(session, message.sent, now)
            elif type(message) is Call:
                self.on_call(session, channel.connection, message, now)
            elif isinstance(message, Hello | Declare):
                raise ProtocolError("this connection has a session already")
            else:
                return self.end(session, now)

    def disconnected(self, channel: Channel) -> None:
        if channel.session is not None and channel.session.connection is channel.connection:
            channel.session.connection = None

    def process_gone(self, pid: int, now: float) -> None:
        for session in [session for session in self.by_key.values() if session.pid == pid]:
            self.end(session, now)

    def expire(self, now: float) -> None:
        """Ends the sessions that have been silent for too long."""
        for session in [session for session in self.by_key.values() if session.expires <= now]:
            self.end(session, now)
        self.is_complete |= now >= self._old_grants_end
        ends = [session.expires for session in self.by_key.values()]
        self.next_expiry = min([*ends, inf if self.is_complete else self._old_grants_end])
        self._try_to_recover(now)

    def end(self, session: Session, now: float) -> None:
        del self.by_key[session.key]
        if session.connection is not None:
            session.connection.close()
            session.connection = None
        self._ledger.cancel(session.claims.values(), now)
        self._saver.soon()
        self.awaited.discard(session.key)
        self._try_to_recover(now)

    def reconfigure(self, policy: Policy, now: float) -> None:
        """Applies a policy, tells every client, and has it stored."""
        policy_json = storable(policy)
        self._ledger.scheduler.reconfigure(policy, now)
        self._ledger.touch()
        self.policy_json = policy_json
        self._saver.soon()
        for session in self.by_key.values():
            session.push(InForce(self.policy_json))

    def _introduce(self, channel: Channel, message: Message, now: float) -> Session | None:
        if isinstance(message, Declare) and len(channel.declared) < MAX_CLAIMS:
            channel.declared[message.tag] = message
            return None
        if not isinstance(message, Hello) or len(message.secret) < MIN_SECRET_BYTES:
            raise ProtocolError("expected the client's requests, and then a session's secret")
        declared, channel.declared = channel.declared, {}
        pasts = {tag: (_keywords(each.keywords), _past(each, now)) for tag, each in declared.items()}
        session = channel.session = self._attach(channel.connection, message, now)
        self._ledger.cancel([claim for tag, claim in session.claims.items() if tag not in declared], now)
        for tag, (keywords, past) in pasts.items():
            if tag in session.claims:
                session.tell(session.claims[tag])
            else:
                session.claims[tag] = Claim(session, tag, keywords, past)
        self.awaited.discard(session.key)
        if self.is_recovering:
            self._try_to_recover(now)
        else:
            self._open([session], now)
        return session

    def _attach(self, connection: Connection, hello: Hello, now: float) -> Session:
        key = session_key(hello.secret)
        if (session := self.by_key.get(key)) is None:
            if len(self.by_key) >= MAX_SESSIONS:
                raise ProtocolError(f"a server may have at most {MAX_SESSIONS:,} sessions")
            session = self.by_key[key] = Session(key, connection.pid, now + self._timeout, False)
            self.next_expiry = min(self.next_expiry, session.expires)
            self._saver.soon(partial(self._stored, session))
        elif hello.serial <= session.serial:
            raise ProtocolError("a later connection has taken this session over")
        if session.connection is not None:
            session.connection.close()
        session.connection, session.pid, session.serial = connection, connection.pid, hello.serial
        session.last_tag, session.wants_events = hello.last_tag, hello.wants_events
        self._keep_alive(session, hello.sent, now)
        session.push(InForce(self.policy_json))
        return session

    def _keep_alive(self, session: Session, sent: float, now: float) -> None:
        session.expires = max(session.expires, now + self._timeout)
        # The next server waits for as long as the store says, so promise a longer timeout only once it is stored.
        is_promised = self._saver.stored is not None or not self._old_timeout
        timeout = self._timeout if is_promised else min(self._timeout, self._old_timeout)
        session.push(Alive(sent, timeout - self._grace))

    def _stored(self, session: Session, error: str | None, now: float) -> None:
        if self.by_key.get(session.key) is not session:
            return
        if error is not None:
            return self._saver.soon(partial(self._stored, session))
        session.is_stored = True
        if not self.is_recovering:
            self._open([session], now)

    def _try_to_recover(self, now: float) -> None:
        if self.is_recovering and self.is_complete and not self.awaited:
            self.is_recovering = False
            self._open(list(self.by_key.values()), now)
            self.on_recovered(now)

    def _open(self, sessions: list[Session], now: float) -> None:
        """Counts the sessions' running work, and lets the waiters of those that are stored join the queues."""
        for session in sessions:
            session.may_start = session.is_stored
            if session.may_start:
                session.push(Ready())
        self._ledger.take_over((claim for session in sessions for claim in session.claims.values()), now)

    def _announce(self, event: Event) -> None:
        for session in self.by_key.values():
            if session.wants_events:
                session.push(PoolEvent(event.kind, event.time, event.pool))


def session_key(secret: bytes) -> str:
    """A session's name in the store, from which its secret cannot be found."""
    return hashlib.sha256(secret).hexdigest()[:32]


def _keywords(raw: msgspec.Raw) -> dict[str, Any]:
    if len(raw) > MAX_REQUEST_BYTES:
        raise ProtocolError(f"a request may take at most {MAX_REQUEST_BYTES:,} bytes")
    try:
        return decode_keywords(raw)
    except (ValueError, TypeError, RecursionError) as error:
        raise ProtocolError(f"a request's keywords are not valid: {error}") from None


def _past(declared: Declare, now: float) -> Past | None:
    return None if declared.view is None else Past(declared.view, now - declared.age, now - declared.elapsed)
