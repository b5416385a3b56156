"""The latency of short queries under a flood of heavy ones: with no gate, with a semaphore, and with the gateway.

It needs `pip install asyncpg` and PostgreSQL's server programs, and starts two servers of its own with synthetic data.
The one argument is the seconds for each case.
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


@asynccontextmanager
async def loaded(address: str) -> AsyncIterator[asyncpg.Pool]:
    async with asyncpg.create_pool(address, min_size=32, max_size=32, command_timeout=60) as pool:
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


if __name__ == "__main__":
    with server() as first, server() as second:
        asyncio.run(main(first, second, float(sys.argv[1]) if sys.argv[1:] else 20))
