"""The client's dealings with one event loop: reading its answers, waking its tasks, and noticing that it stopped."""

import asyncio
import os
import socket
import sys
import weakref
from collections import deque
from collections.abc import Awaitable, Callable, Generator
from contextlib import suppress
from functools import partial
from typing import Any

from forebay.enums import State
from forebay.server.client.ticket import RemoteTicket

STOPPED_SECONDS = 1.0  # after which a loop that is not running loses the grants that its tasks have not seen
FEW_TASKS = 16  # up to this many are all woken in one turn


class Mailbox:
    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        self.loop = loop
        self.due: deque[asyncio.Future[None]] = deque()  # to complete; any thread may add to it
        self.unseen: dict[RemoteTicket, bool] = {}  # the requests of tasks that have yet to resume
        self.will_send = False  # whether the loop's next turn writes what this turn has asked for
        self.watched: socket.socket | None = None  # the connection whose answers the loop reads
        self._copy = -1  # of its descriptor, which no other thread can close under the loop
        self._close_copy: Callable[[], object] = lambda: None
        self._is_posted = False
        self._stopped_since: float | None = None

    def post(self) -> None:
        """Wakes the loop, once for all that is due."""
        if not self._is_posted:
            with suppress(RuntimeError):  # it is closed, and `abandoned` deals with its waiters
                self._is_posted = True
                self.loop.call_soon_threadsafe(self.deliver)

    def watch(self, connection: socket.socket, read: "Callable[[Mailbox], None]") -> None:
        """On the loop's thread, as is `unwatch`. Has `read(self)` called whenever the connection is readable."""
        if self.watched is not connection:
            self.unwatch()
            self._copy = os.dup(connection.fileno())
            self._close_copy = weakref.finalize(self, os.close, self._copy)
            self.loop.add_reader(self._copy, read, self)
            self.watched = connection

    def unwatch(self) -> None:
        if self.watched is not None:
            self.loop.remove_reader(self._copy)
        self.close()

    def close(self) -> None:
        """For a loop that is closed, or is a parent process's."""
        self._close_copy()
        self.watched = None

    def abandoned(self, now: float) -> list[RemoteTicket]:
        """Takes out the requests whose tasks are not going to resume."""
        if self.loop.is_running():
            self._stopped_since = None
            return []
        self._stopped_since = self._stopped_since or now
        is_closed = self.loop.is_closed()
        if not is_closed and now - self._stopped_since < STOPPED_SECONDS:
            return []
        tickets = [ticket for ticket in reversed(list(self.unseen)) if is_closed or ticket.state is not State.QUEUED]
        return [ticket for ticket in tickets if self.unseen.pop(ticket, False)]

    def deliver(self) -> None:
        """Many tasks are woken half at a time, so the server works on one half's calls while the loop runs the next."""
        self._is_posted, count = False, len(self.due)
        for _ in range(count if count <= FEW_TASKS else count // 2):
            future = self.due.popleft()
            if not future.done():
                future.set_result(None)
        if self.due:
            self._is_posted = True
            self.loop.call_soon(self.deliver)


def new_wakeup(mailbox: Mailbox | None) -> tuple[Callable[[], object], Awaitable[object]]:
    """A function that any thread may call, and what the running task awaits until then. trio has no mailbox."""
    if mailbox is not None:
        future = mailbox.loop.create_future()
        return partial(mailbox.due.append, future), future
    if "trio" not in sys.modules:
        raise RuntimeError("no running event loop; a gate's coroutines are for asyncio and trio")
    wakeup = TrioWakeup()
    return wakeup.wake, wakeup


class TrioWakeup:
    def __init__(self) -> None:
        self._trio = sys.modules["trio"]
        self._token, self._event = self._trio.lowlevel.current_trio_token(), self._trio.Event()

    def wake(self) -> None:
        with suppress(self._trio.RunFinishedError):
            self._token.run_sync_soon(self._event.set)

    def __await__(self) -> Generator[Any, None, None]:
        yield from self._event.wait().__await__()
