"""Keeps a core awake for the moment until the next message.

Between processes on one host, to sleep and be woken is a large part of a wait. Spinning is a waste if the message is
long in coming, or if its sender needs this very core. So each spin that fails doubles the rest after it: the number
of waits that sleep at once. A message that is seen late is a failure too: something else had the core, or the GIL.
The counts take no lock, since a wrong one only changes who spins.
"""

import asyncio
import select
from collections.abc import Sized
from math import inf
from time import perf_counter

SPIN_SECONDS = 100e-6
LONGEST_REST = 255


class Spinner:
    def __init__(self) -> None:
        self._rest = self._rest_left = 0

    def _begin(self) -> float | None:
        """Until when to spin, or None during a rest."""
        if self._rest_left > 0:
            self._rest_left -= 1
            return None
        return perf_counter() + SPIN_SECONDS

    def _end(self, has_paid: bool) -> None:
        if has_paid:
            self._rest = self._rest * 3 // 4
        else:
            self._rest = self._rest_left = min(2 * self._rest + 2, LONGEST_REST)


class ClientSpinner(Spinner):
    """For the answer to a process's only waiter."""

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
    """For the next message of a lone client. A second client's message fails the spin, as clients need cores too."""

    def __init__(self, loop: asyncio.AbstractEventLoop) -> None:
        super().__init__()
        self._call_soon = loop.call_soon
        self._client: object = None  # for which the loop is turning
        self._until = inf  # inf from a read to the next turn, because the time counts from when its work is done

    def on_read(self, client: object) -> None:
        """Call it before the work on each read."""
        if self._client is None:
            if self._begin():
                self._call_soon(self._turn)
                self._client, self._until = client, inf
        elif client is self._client and perf_counter() < self._until:
            self._end(True)
            self._until = inf
        else:
            self._until = -inf  # so the next turn ends the spin

    def _turn(self) -> None:
        if self._until == inf:
            self._until = perf_counter() + SPIN_SECONDS
        elif perf_counter() >= self._until:
            self._client = None
            return self._end(False)
        self._call_soon(self._turn)
