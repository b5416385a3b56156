"""What one would write by hand for the standard policy alone: one loop, run by Numba and by the interpreter."""

from heapq import heappop, heappush
from typing import Any

import numba
import numpy as np
from numpy.typing import NDArray
from workload import CAPACITY, Log

NEVER = 2**62
ROW_BITS = 40
ROW_MASK = 2**ROW_BITS - 1


def schedule(arrival: Any, duration: Any, units: Any, priority: Any, start: Any) -> None:
    """Fills in `start`. It counts whole microseconds as forebay does, so the schedules can be compared exactly."""
    count, free = len(arrival), CAPACITY
    running = [(NEVER, 0)]  # end and units; with the sentinels, neither heap is ever empty
    waiting = [NEVER]  # priority and row in one integer, which compares faster than a pair
    for row in range(count + 1):
        now = round(arrival[row] * 1e6) if row < count else NEVER - 1
        while running[0][0] <= now:
            end, freed = heappop(running)
            free += freed
            while waiting[0] != NEVER and units[waiting[0] & ROW_MASK] <= free:
                first = heappop(waiting) & ROW_MASK
                free -= units[first]
                start[first] = end / 1e6
                heappush(running, (end + round(duration[first] * 1e6), units[first]))
        if row == count:
            break
        rank = (63 - priority[row]) << ROW_BITS | row
        if rank < waiting[0] and units[row] <= free:
            free -= units[row]
            start[row] = now / 1e6
            heappush(running, (now + round(duration[row] * 1e6), units[row]))
        else:
            heappush(waiting, rank)


compiled_schedule = numba.njit(schedule)


def numba_starts(log: Log) -> NDArray[np.float64]:
    start = np.empty(len(log["arrival"]))
    compiled_schedule(log["arrival"], log["duration"], log["units"], log["priority"], start)
    return start


def heapq_starts(log: Log) -> NDArray[np.float64]:
    """The interpreter reads lists much faster than arrays, so the conversion pays for itself."""
    start = [0.0] * len(log["arrival"])
    schedule(log["arrival"].tolist(), log["duration"].tolist(), log["units"].tolist(), log["priority"].tolist(), start)
    return np.array(start)
