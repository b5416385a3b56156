"""`Server`: the core's entry point. After each call, the caller sends `output` and writes `state_to_store()`."""

import logging
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from forebay._kernel import ProtocolError
from forebay.gating.recording import EndedRequest
from forebay.policy import Policy
from forebay.server.core.calls import Calls
from forebay.server.core.connection import Connection
from forebay.server.core.ledger import Ledger
from forebay.server.core.resp import encode_error
from forebay.server.core.saving import Saver
from forebay.server.core.sessions import Channel, Sessions
from forebay.server.core.state import State
from forebay.server.core.stock import Stock, StockClient
from forebay.server.limits import MAX_CONNECTIONS

log = logging.getLogger("forebay.server")


@dataclass(frozen=True, slots=True, kw_only=True)
class Terms:
    """What a server holds its clients to."""

    session_timeout: float
    stop_grace: float
    lease: float = 0.0  # for how long an earlier leader may have gone on answering
    token: str | None = field(default=None, repr=False)
    admin_token: str | None = field(default=None, repr=False)
    pid_namespace: str = ""


class Server:
    """One server from its start, or its election, to its end. `wall` is Unix time."""

    def __init__(
        self,
        policy: Policy,
        stored: State,
        terms: Terms,
        now: float,
        wall: float,
        on_end: Callable[[EndedRequest], object] | None = None,
    ) -> None:
        self._terms = terms
        self.ledger, self.saver = Ledger(policy, stored.scheduler, now, wall, on_end), Saver(now)
        self.sessions = Sessions(
            self.ledger, self.saver, stored, terms.session_timeout, terms.stop_grace, terms.lease, now
        )
        if not terms.pid_namespace or stored.pid_namespace != terms.pid_namespace:
            for session in self.sessions.by_key.values():
                session.pid = None
        calls = Calls(self.ledger, self.sessions, self.saver)
        self._stock = Stock(self.ledger, terms.token, terms.admin_token)
        self.sessions.on_call, self.sessions.on_recovered = calls.answer, self._admit_stock_clients
        self.peers: dict[Connection, StockClient | Channel] = {}
        self._strangers: dict[Connection, float] = {}  # by when each must have given a token, earliest first
        self.output: list[Connection] = []  # those with bytes to take, or to be closed. The caller empties it
        self.tick(now, wall)

    def connect(self, transport: Any, now: float, *, is_owner: bool, pid: int | None = None) -> Connection:
        """`is_owner` is for a Unix socket, which only the server's own user can open, and which needs no token."""
        connection = Connection(self.output, transport, pid)
        client = self.peers[connection] = StockClient(connection, self._stock)
        client.may_start = not self.sessions.is_recovering
        connection.is_user, connection.is_admin = is_owner, is_owner and self._terms.admin_token is None
        if not is_owner:
            self._strangers[connection] = now + self._terms.session_timeout
        if len(self.peers) > MAX_CONNECTIONS:
            self._refuse(connection, f"a server may have at most {MAX_CONNECTIONS:,} connections")
        return connection

    def receive(self, connection: Connection, data: bytes, now: float) -> None:
        if connection.is_closed:
            return
        peer = self.peers[connection]
        try:
            if isinstance(peer, Channel):
                self.sessions.receive(peer, data, now)
            else:
                peer.commands.feed(data)
                self._stock.unblocked.append(peer)
        except ProtocolError as error:
            self._refuse(connection, str(error))
        self._settle(now)

    def disconnect(self, connection: Connection, now: float) -> None:
        """For each connection once its socket is closed, by either side. Repeating it is harmless."""
        connection.is_closed = True
        self._strangers.pop(connection, None)
        peer = self.peers.pop(connection, None)
        if isinstance(peer, Channel):
            self.sessions.disconnected(peer)
        elif peer is not None:
            self._stock.disconnected(peer, now)
            self._settle(now)

    def process_gone(self, pid: int, now: float) -> None:
        self.sessions.process_gone(pid, now)
        self._settle(now)

    def reconfigure(self, policy: Policy, now: float) -> None:
        self.sessions.reconfigure(policy, now)
        self._settle(now)

    def tick(self, now: float, wall: float) -> None:
        """Does what is due. Call it at `next_deadline()`."""
        self.ledger.follow_wall(now, wall)
        if now >= self.sessions.next_expiry:
            self.sessions.expire(now)
        while self._strangers and self._strangers[connection := next(iter(self._strangers))] <= now:
            del self._strangers[connection]
            if not connection.is_user:
                self._refuse(connection, "no token came in time")
        self._settle(now)

    def next_deadline(self) -> float:
        """It is asked after every read, so it compares without `min`, which takes several times as long."""
        deadline = self.saver.due
        if self.sessions.next_expiry < deadline:
            deadline = self.sessions.next_expiry
        if (timer := self.ledger.scheduler.next_deadline()) is not None and timer < deadline:
            deadline = timer
        return min(deadline, next(iter(self._strangers.values()))) if self._strangers else deadline

    def state(self, now: float) -> State:
        return State(
            policy=self.sessions.policy_json,
            scheduler=self.ledger.export(),
            sessions={key: session.pid for key, session in self.sessions.by_key.items()},
            pid_namespace=self._terms.pid_namespace,
            timeout=self.sessions.longest_timeout(now),
            is_complete=self.sessions.is_complete,
        )

    def state_to_store(self, now: float) -> State | None:
        """If this gives a state, write it and then call `stored`."""
        if now < self.saver.due:
            return None
        is_new = self.saver.begin(state := self.state(now), now)
        self._settle(now)
        return state if is_new else None

    def stored(self, error: str | None, now: float) -> None:
        if (error is None) != (self.saver.error is None):
            log.warning("%s", f"the store fails, so new sessions wait: {error}" if error else "the store works again")
        self.saver.end(error, now)
        self._settle(now)

    def _settle(self, now: float) -> None:
        """Tells the clients what has happened, and runs the commands that can now run."""
        self.ledger.advance(now)
        while self._stock.unblocked:
            client = self._stock.unblocked.popleft()
            try:
                self._stock.run(client, now)
            except ProtocolError as error:
                self._refuse(client.connection, str(error))
            if client.wants_session and self.peers.get(client.connection) is client:
                self._stock.disconnected(client, now)
                self.peers[client.connection] = Channel(client.connection)
            self.ledger.advance(now)

    def _admit_stock_clients(self, now: float) -> None:
        clients = [peer for peer in self.peers.values() if isinstance(peer, StockClient)]
        for client in clients:
            client.may_start = True
        self.ledger.take_over([claim for client in clients for claim in client.claims.values()], now)

    def _refuse(self, connection: Connection, why: str) -> None:
        if isinstance(self.peers.get(connection), Channel):
            log.warning("closed a client's connection: %s", why)
        else:
            connection.reply(encode_error(f"ERR Protocol error: {why}"))
        connection.close()
