"""Other schedulers, each for one policy: loops in C, Numba and Python, SimPy, and Trino's resource groups."""

import ctypes
import subprocess
from collections.abc import Callable, Iterator
from functools import cache
from heapq import heappop, heappush
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import numba
import numpy as np
import simpy
from numpy.typing import NDArray
from workload import CAPACITY, GROUP_QUEUE, GROUP_SLOTS, GROUPS, SLOTS, Log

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


@cache
def _c_schedule() -> Callable[..., None]:
    with TemporaryDirectory() as folder:
        source, library = Path(__file__).with_name("standard.c"), f"{folder}/standard.so"
        subprocess.run(["cc", "-O3", "-fno-math-errno", "-shared", "-fPIC", source, "-o", library, "-lm"], check=True)
        function = ctypes.CDLL(library).schedule
    doubles, integers = (np.ctypeslib.ndpointer(kind, flags="C") for kind in (np.float64, np.int64))
    function.argtypes = [ctypes.c_int64, ctypes.c_int64, doubles, doubles, integers, integers, doubles]
    return function


def c_starts(log: Log) -> NDArray[np.float64]:
    start = np.empty(len(log["arrival"]))
    _c_schedule()(len(start), CAPACITY, log["arrival"], log["duration"], log["units"], log["priority"], start)
    return start


class _Take(simpy.resources.container.ContainerGet):
    def __init__(self, container: simpy.Container, amount: int, rank: tuple[int, int]) -> None:
        self.key = rank
        super().__init__(container, amount)


class _PriorityContainer(simpy.Container):
    GetQueue = simpy.resources.resource.SortedQueue


def simpy_starts(log: Log) -> NDArray[np.float64]:
    """A process for each request, on a container whose queue is sorted."""
    world = simpy.Environment()
    pool, start = _PriorityContainer(world, CAPACITY, CAPACITY), np.empty(len(log["arrival"]))

    def request(row: int, duration: float, units: int, priority: int) -> Iterator[simpy.Event]:
        yield _Take(pool, units, (-priority, row))
        start[row] = world.now / 1e6
        yield world.timeout(round(duration * 1e6))
        pool.put(units)

    def arrivals() -> Iterator[simpy.Event]:
        columns = (log[name].tolist() for name in ("arrival", "duration", "units", "priority"))
        for row, (arrival, *rest) in enumerate(zip(*columns, strict=True)):
            yield world.timeout(round(arrival * 1e6) - world.now)
            world.process(request(row, *rest))

    world.process(arrivals())
    world.run()
    return start


def trino_starts(log: Log, jars: str, rounds: int) -> tuple[NDArray[np.float64], float]:
    """Also the seconds of its best round. Trino breaks ties between groups in its own way, so no priorities tie."""
    count = len(log["arrival"])
    times = [np.rint(log[name] * 1e6).astype(np.int64) for name in ("arrival", "duration")]
    rows = np.column_stack([*times, log["group"].codes, (log["priority"] + 1) * count - np.arange(count)])
    numbers = [rounds, SLOTS, GROUP_SLOTS, GROUP_QUEUE, len(GROUPS), count, *rows.ravel().tolist()]
    command = ["java", "-cp", f"{jars}/*", str(Path(__file__).with_name("TrinoPeer.java"))]
    output = subprocess.check_output(command, input=" ".join(map(str, numbers)), text=True)
    nanoseconds, *starts = map(int, output.split())
    return np.array(starts) / 1e6, nanoseconds / 1e9
