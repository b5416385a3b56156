"""An asyncio gateway before two PostgreSQL servers that have the same data.

It takes each query's cost from EXPLAIN, sends the heavy ones to the second server, and cancels those that are overdue.
"""

import asyncio
import json
from collections.abc import Mapping
from typing import Any

import asyncpg

import forebay


class Overdue(Exception):
    """A query ran for longer than its policy allows."""


def policy(heavy_seconds: float = 10) -> forebay.Policy:
    return forebay.Policy.from_dict(
        {
            "pools": {
                "main": {"slots": 8, "run_timeout": 5, "divert": [{"to": "heavy", "above_cost": 1000}]},
                "heavy": {"slots": 1, "run_timeout": heavy_seconds, "max_queued": 100},
            }
        }
    )


class Gateway:
    """`servers` has a pool of connections for each pool of the policy, with more of them than it has slots."""

    def __init__(self, gate: forebay.Gate, servers: Mapping[str, asyncpg.Pool]) -> None:
        self._gate, self._servers = gate, servers

    async def fetch(self, sql: str, *arguments: Any) -> list[asyncpg.Record]:
        """`sql` is the application's own, and whatever comes from its users goes in `arguments`."""
        [plan] = json.loads(await self._servers["main"].fetchval(f"EXPLAIN (FORMAT JSON) {sql}", *arguments))
        async with self._gate.admit(cost=plan["Plan"]["Total Cost"]) as permit:
            server = self._servers[permit.pool]
            async with server.acquire() as connection:
                query = asyncio.ensure_future(connection.fetch(sql, *arguments))
                stopped = asyncio.ensure_future(permit.stopped())
                try:
                    await asyncio.wait([query, stopped], return_when=asyncio.FIRST_COMPLETED)
                finally:  # also if the client has gone
                    stopped.cancel()
                    await _ended(query, server, connection.get_server_pid())
            if isinstance(query.exception(), asyncpg.QueryCanceledError):
                raise Overdue(f"cancelled in pool {permit.pool!r}: {permit.reason}")
            return query.result()


async def _ended(query: asyncio.Future[Any], server: asyncpg.Pool, backend: int) -> None:
    """The grant is held until the server has really stopped. It ignores a cancel that comes too early, so we repeat."""
    while not query.done():
        await server.execute("SELECT pg_cancel_backend($1)", backend)
        await asyncio.wait([query], timeout=0.1)
    query.exception()  # the caller may never look
