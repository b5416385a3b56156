"""The latency of short queries under a flood of heavy ones: with no gate, with a semaphore, and with the gateway.
Then the search for one server's knee, where more queries at once only make each slower: fixed limits against `adapt`.

It needs `pip install asyncpg` and PostgreSQL's server programs, and starts two servers of its own with synthetic data.
The one argument is the seconds for each case of the flood, 20 by default. Each case of the search takes half as long.
"""

import asyncio
import sys
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import Any

import asyncpg
import numpy as np
from gateway import Gateway, policy
from servers import server

import forebay

Fetch = Callable[..., Awaitable[Any]]

ROWS, HEAVY_CLIENTS, SHORT_A_SECOND, SEMAPHORE = 100_000, 16, 50, 8
SHORT = "SELECT note FROM sales WHERE id = $1"
HEAVY = "SELECT count(DISTINCT md5(note || id)) FROM sales"
MEDIUM, CLIENTS = f"{HEAVY} WHERE id <= 5000", 32


@asynccontextmanager
async def loaded(address: str) -> AsyncIterator[asyncpg.Pool]:
    async with asyncpg.create_pool(address, min_size=CLIENTS, max_size=CLIENTS, command_timeout=60) as pool:
        await pool.execute("CREATE TABLE sales (id int PRIMARY KEY, note text)")
        await pool.execute("INSERT INTO sales SELECT n, md5(n::text) FROM generate_series(1, $1::int) n", ROWS)
        await pool.execute("ANALYZE sales")
        yield pool


async def measure(fetch: Fetch, seconds: float) -> tuple[float, float, float]:
    """The p50 and p99 of short queries in milliseconds, and heavy queries a second."""

    async def flood() -> None:
        nonlocal heavy
        while True:
            await fetch(HEAVY)
            heavy += 1

    async def short(number: int) -> float:
        due = start + number / SHORT_A_SECOND  # they arrive on time, however slow the earlier ones are
        await asyncio.sleep(due - time.monotonic())
        await fetch(SHORT, number % ROWS + 1)
        return time.monotonic() - due

    heavy, start = 0, time.monotonic()
    clients = [asyncio.ensure_future(flood()) for _ in range(HEAVY_CLIENTS)]
    latencies = await asyncio.gather(*map(short, range(int(seconds * SHORT_A_SECOND))))
    rate = heavy / (time.monotonic() - start)
    for client in clients:
        client.cancel()
    await asyncio.wait(clients)
    p50, p99 = np.percentile(latencies, [50, 99]) * 1000
    return p50, p99, rate


async def under_limit(pool: asyncpg.Pool, limit: dict[str, Any], seconds: float) -> tuple[float, float, float, float]:
    """Over the second half: the mean limit, queries a second, and the p50 and p99 of run times in milliseconds."""

    async def client() -> None:
        while time.monotonic() < end:
            async with gate.admit():
                began = time.monotonic()
                await pool.fetch(MEDIUM)
                if end - seconds / 2 < time.monotonic() < end:
                    run_times.append(time.monotonic() - began)
                    slots.append(gate.snapshot().pools["main"].slots)

    run_times, slots, end = [], [], time.monotonic() + seconds
    with forebay.Gate(forebay.Policy.from_dict({"pools": {"main": limit}})) as gate:
        await asyncio.gather(*(client() for _ in range(CLIENTS)))
    p50, p99 = np.percentile(run_times or [np.nan], [50, 99]) * 1000
    return np.mean(slots or [np.nan]), len(run_times) / (seconds / 2), p50, p99


async def find_knee(pool: asyncpg.Pool, seconds: float) -> None:
    """`adapt` is told only that a query may take three times as long as it does alone."""

    async def show(name: str, **limit: Any) -> float:
        figures = await under_limit(pool, limit, seconds)
        print(f"{name:12}" + "".join(f"{figure:18.1f}" for figure in figures))
        return figures[2] / 1000

    print(" " * 12 + "".join(f"{title:>18}" for title in ("mean limit", "queries a second", "p50 (ms)", "p99 (ms)")))
    alone = await show("fixed, 1", slots=1)
    for slots in (2, 4, CLIENTS):
        await show(f"fixed, {slots}", slots=slots)
    await show("adapt", slots=CLIENTS, adapt={"target": 3 * alone})


async def main(first: str, second: str, seconds: float) -> None:
    async with loaded(first) as main_server, loaded(second) as heavy_server:
        semaphore = asyncio.Semaphore(SEMAPHORE)

        async def with_semaphore(sql: str, *arguments: Any) -> Any:
            async with semaphore:
                return await main_server.fetch(sql, *arguments)

        with forebay.Gate(policy()) as gate:
            gateway = Gateway(gate, {"main": main_server, "heavy": heavy_server})
            print("              short p50 (ms)  short p99 (ms)  heavy a second")
            for name, fetch in [
                ("no gate", main_server.fetch),
                ("semaphore", with_semaphore),
                ("forebay", gateway.fetch),
            ]:
                p50, p99, rate = await measure(fetch, seconds)
                print(f"{name:12}{p50:16.1f}{p99:16.1f}{rate:16.1f}")
        print()
        await find_knee(main_server, seconds / 2)


if __name__ == "__main__":
    with server() as first, server() as second:
        asyncio.run(main(first, second, float(sys.argv[1]) if sys.argv[1:] else 20))
