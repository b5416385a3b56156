"""Keeps a lone caller's core awake for the moment that its answer takes.

A server on the same host answers so soon that to sleep and be woken is a large part of the wait. Spinning is a waste
if the server is far away, is busy or needs this very core. So each spin that fails doubles the rest after it: the
number of waits that sleep at once. The counts take no lock, since a wrong one only changes who spins.
"""

import asyncio
import select
from collections.abc import Sized
from time import perf_counter

SPIN_SECONDS = 100e-6
LONGEST_REST = 255


class Spinner:
    def __init__(self) -> None:
        self._rest = self._rest_left = 0

    def poll(self, poller: select.poll, seconds: float) -> None:
        """For a thread. Returns once `poller` has an event, or after about `seconds`."""
        if until := self._begin():
            while not (events := poller.poll(0)) and perf_counter() < until:
                pass
            self._end(until)
            if events:
                return
        poller.poll(seconds * 1000)

    def keep_turning(self, loop: asyncio.AbstractEventLoop, waiters: Sized) -> None:
        """For a loop, which runs its other work meanwhile. It may sleep again once `waiters` is empty."""
        if until := self._begin():
            loop.call_soon(self._turn, loop, waiters, until)

    def _turn(self, loop: asyncio.AbstractEventLoop, waiters: Sized, until: float) -> None:
        if waiters and perf_counter() < until:
            loop.call_soon(self._turn, loop, waiters, until)
        else:
            self._end(until)

    def _begin(self) -> float | None:
        """Until when to spin, or None during a rest."""
        if self._rest_left > 0:
            self._rest_left -= 1
            return None
        return perf_counter() + SPIN_SECONDS

    def _end(self, until: float) -> None:
        """An answer that is seen late is a failure too: something else had the core, or the GIL."""
        if perf_counter() >= until:
            self._rest = self._rest_left = min(2 * self._rest + 2, LONGEST_REST)
        else:
            self._rest = self._rest * 3 // 4
