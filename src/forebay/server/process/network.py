"""Runs one core on an event loop: it feeds the core bytes and time, and carries out what the core decides."""

import asyncio
import logging
import os
import time
from collections.abc import Callable
from math import inf
from typing import Any, cast

from forebay.server.core.connection import Connection
from forebay.server.core.resp import encode_error
from forebay.server.core.server import Server
from forebay.server.core.state import State, encode_state
from forebay.server.host import clock, peer_of
from forebay.server.limits import MAX_UNSENT_BYTES
from forebay.server.process.store import Store
from forebay.server.spinning import ServerSpinner

LONGEST_SLEEP = 1.0  # so that a step of the wall clock, or a suspension, is noticed

log = logging.getLogger("forebay.server")


class Term:
    """One core, for as long as this server leads. `ended` is done once it does not."""

    def __init__(self, core: Server, store: Store) -> None:
        self.core, self._store = core, store
        self._loop = asyncio.get_running_loop()
        self._spinner = ServerSpinner(self._loop)
        self.ended: asyncio.Future[None] = self._loop.create_future()
        self.writing: asyncio.Future[None] | None = None
        self._alarm: asyncio.TimerHandle | None = None
        self._alarm_time = inf
        self._watched: dict[int, int] = {}  # a descriptor for each client's process, which is readable once it has gone
        for session in list(core.sessions.by_key.values()):
            self.watch(session.pid)

    def run(self, step: Callable[..., object], *arguments: Any) -> None:
        """Makes a call on the core, with the time as its last argument, and carries out what follows from it."""
        if (now := clock()) >= self._store.leads_until or self.ended.done():
            return self.end()
        try:
            step(*arguments, now)
        except Exception as error:
            # The accounts may be half changed. A new server rebuilds them from its clients, so ending is safe.
            return self.end(error)
        self._carry_out(now)

    def receive(self, connection: Connection, data: bytes) -> None:
        if (now := clock()) >= self._store.leads_until or self.ended.done():
            return self.end()
        self._spinner.on_read(connection)
        try:
            self.core.receive(connection, data, now)
        except Exception:  # one client must not end the server. Its next declaration sets its requests right
            log.exception("closed a client's connection after an error")
            connection.close()
        self._carry_out(now)

    def tick(self) -> None:
        self._alarm_time = inf
        self.run(lambda now: self.core.tick(now, time.time()))

    def end(self, error: Exception | None = None) -> None:
        """Closes every connection without a word, so that clients declare their requests to the next server."""
        if self.ended.done():
            return
        self.ended.set_exception(error) if error else self.ended.set_result(None)
        if self._alarm is not None:
            self._alarm.cancel()
        for connection in list(self.core.peers):
            connection.transport.abort()
        for pid in list(self._watched):
            self._unwatch(pid)

    def watch(self, pid: int | None) -> None:
        """Where a process cannot be watched, its sessions end by their timeout."""
        if pid is None or pid in self._watched or not hasattr(os, "pidfd_open"):
            return
        try:
            self._watched[pid] = os.pidfd_open(pid)
            self._loop.add_reader(self._watched[pid], self._gone, pid)
        except ProcessLookupError:
            self._loop.call_soon(self.run, self.core.process_gone, pid)
        except OSError:
            pass

    def _carry_out(self, now: float) -> None:
        core = self.core
        try:
            if core.output:
                self._send(now)
            if now >= core.saver.due:
                self._store_state(now)
            if (deadline := core.next_deadline()) < self._alarm_time:
                self._set_alarm(deadline, now)
        except Exception as error:
            self.end(error)

    def _gone(self, pid: int) -> None:
        self._unwatch(pid)
        self.run(self.core.process_gone, pid)

    def _unwatch(self, pid: int) -> None:
        descriptor = self._watched.pop(pid)
        self._loop.remove_reader(descriptor)
        os.close(descriptor)

    def _send(self, now: float) -> None:
        while self.core.output and (self._store.leads_until == inf or clock() < self._store.leads_until):
            connection = self.core.output.pop()
            transport, data = connection.transport, connection.take_output()
            if transport.is_closing():
                continue
            if transport.get_write_buffer_size() > MAX_UNSENT_BYTES:
                log.warning("closed a connection that left more than %s bytes unread", f"{MAX_UNSENT_BYTES:,}")
                connection.is_closed = True
            elif data:
                transport.write(data)
            if connection.is_closed:
                transport.abort() if transport.get_write_buffer_size() else transport.close()
                self.core.disconnect(connection, now)

    def _store_state(self, now: float) -> None:
        if (state := self.core.state_to_store(now)) is not None:
            self.writing = self._loop.run_in_executor(None, self.write, state)
            self.writing.add_done_callback(self._written)
        self._send(now)

    def write(self, state: State) -> None:
        self._store.write(encode_state(state))

    def _written(self, writing: "asyncio.Future[None]") -> None:
        error = writing.exception()
        self.run(self.core.stored, error and (str(error) or repr(error)))

    def _set_alarm(self, deadline: float, now: float) -> None:
        if self._alarm is not None:
            self._alarm.cancel()
        self._alarm_time = min(deadline, now + LONGEST_SLEEP, self._store.leads_until)
        self._alarm = self._loop.call_later(max(self._alarm_time - now, 0.001), self.tick)


class Client(asyncio.Protocol):
    """One accepted socket. `term` is None while this server does not lead."""

    def __init__(self, term: Term | None, is_unix: bool) -> None:
        self._term, self._is_unix = term, is_unix
        self._connection: Connection | None = None

    def connection_made(self, base: asyncio.BaseTransport) -> None:
        transport, term = cast(asyncio.Transport, base), self._term
        if term is None or term.ended.done():
            transport.write(encode_error("NOTLEADER this server is standing by; try another"))
            return transport.close()
        peer = peer_of(transport.get_extra_info("socket")) if self._is_unix else None
        pid = peer[0] if peer and peer[0] else None
        term.watch(pid)
        transport.set_write_buffer_limits(0)  # uvloop then writes at once, and not at the end of its turn
        self._connection = term.core.connect(transport, clock(), is_owner=self._is_unix, pid=pid)
        if self._connection.is_closed:
            term.tick()

    def data_received(self, data: bytes) -> None:
        if self._term is not None and self._connection is not None:
            self._term.receive(self._connection, data)

    def connection_lost(self, error: Exception | None) -> None:
        if self._term is not None and self._connection is not None:
            self._term.run(self._term.core.disconnect, self._connection)
