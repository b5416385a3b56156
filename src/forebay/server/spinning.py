"""Keeps a core awake for the moment until the next message.

Between processes on one host, to sleep and be woken is a large part of a wait. Spinning is a waste if the message is
long in coming, or if its sender needs this very core. So each spin that fails doubles the rest after it: the number
of waits that sleep at once. The counts take no lock, since a wrong one only changes who spins.
"""

import asyncio
import select
from collections.abc import Sized
from time import perf_counter

CLIENT_SECONDS = 100e-6
SERVER_SECONDS = 50e-6  # shorter, so that a server at a low load finds its spins failing, and sleeps
LONGEST_REST = 255


class Spinner:
    def __init__(self, longest_spin: float) -> None:
        self._seconds, self._rest, self._rest_left = longest_spin, 0, 0

    def _begin(self) -> float | None:
        """Until when to spin, or None during a rest."""
        if self._rest_left > 0:
            self._rest_left -= 1
            return None
        return perf_counter() + self._seconds

    def _end(self, has_paid: bool) -> None:
        if has_paid:
            self._rest = self._rest * 3 // 4
        else:
            self._rest = self._rest_left = min(2 * self._rest + 2, LONGEST_REST)


class ClientSpinner(Spinner):
    """For a lone caller's answer. One that is seen late is a failure too: something else had the core, or the GIL."""

    def __init__(self) -> None:
        super().__init__(CLIENT_SECONDS)

    def poll(self, poller: select.poll, seconds: float) -> None:
        """For a thread. Returns once `poller` has an event, or after about `seconds`."""
        if until := self._begin():
            while not (events := poller.poll(0)) and perf_counter() < until:
                pass
            self._end(perf_counter() < until)
            if events:
                return
        poller.poll(seconds * 1000)

    def keep_turning(self, loop: asyncio.AbstractEventLoop, waiters: Sized) -> None:
        """For a loop, which runs its other work meanwhile. It may sleep again once `waiters` is empty."""
        if until := self._begin():
            loop.call_soon(self._turn, loop, waiters, until)

    def _turn(self, loop: asyncio.AbstractEventLoop, waiters: Sized, until: float) -> None:
        if (is_in_time := perf_counter() < until) and waiters:
            loop.call_soon(self._turn, loop, waiters, until)
        else:
            self._end(is_in_time)


class ServerSpinner(Spinner):
    """Keeps a server's loop turning for as long as one read follows closely on another."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__(SERVER_SECONDS)
        self._call_soon = loop.call_soon
        self._is_turning = self._has_read = False

    def after_read(self) -> None:
        if self._is_turning:
            self._has_read = True
        elif until := self._begin():
            self._call_soon(self._turn, until)
            self._is_turning = True

    def _turn(self, until: float) -> None:
        if self._has_read:
            self._end(True)
            self._has_read, until = False, perf_counter() + self._seconds
        elif perf_counter() >= until:
            self._is_turning = False
            return self._end(False)
        self._call_soon(self._turn, until)
