"""`Scheduler`: the kernel's per-request calls, and the rarer ones that take names."""

from collections.abc import Iterable, Mapping
from typing import Any, Self

import numpy as np

from forebay import _kernel
from forebay._kernel import Ticket
from forebay.bounds import US_PER_SECOND
from forebay.errors import InputError, InputTypeError
from forebay.explain import Explanation, explain
from forebay.policy import Policy
from forebay.restart import Past, Restart
from forebay.snapshot import Snapshot, SnapshotReader
from forebay.tables import Layout
from forebay.tables.layout import look_up


class Scheduler(_kernel.Scheduler):
    """Decides requests for a host with its own loop and clock. Call it from one thread at a time."""

    __slots__ = ("__weakref__",)

    def __new__(cls, policy: Policy) -> Self:
        return super().__new__(cls, _kernel.Tables(Layout(policy)))

    @property
    def policy(self) -> Policy:
        """The policy in force."""
        return self._tables.layout.policy

    def open(self, pool: str, now: float) -> None:
        """Puts a pool in service, whatever its plan says."""
        self._steer(*self._tables.layout.action_codes("open", pool, None), now)

    def drain(self, pool: str, now: float, node: str | None = None) -> None:
        """Closes a pool, or one node of it, and lets its running work end."""
        self._steer(*self._tables.layout.action_codes("drain", pool, node), now)

    def pause(self, pool: str, now: float) -> None:
        """Closes a pool, and tells its running work to stop."""
        self._steer(*self._tables.layout.action_codes("pause", pool, None), now)

    def resume(self, pool: str, now: float, node: str | None = None) -> None:
        """Lets a pool follow its plan again, or reopens one node of it."""
        self._steer(*self._tables.layout.action_codes("resume", pool, node), now)

    def report(self, pool: str, gauges: Mapping[str, float], now: float, node: str | None = None) -> None:
        """Records readings of a pool's gauges, or of one node's, all at once."""
        layout = self._tables.layout
        pool_code, _ = layout.pool_code(pool), layout.node_code(pool, node)
        if not isinstance(gauges, Mapping):
            raise InputTypeError(f"gauges: expected a dict of readings by name, got {type(gauges).__name__}")
        readings = {
            layout.gauge_code(pool, node, name): _kernel.to_amount(str(name), value) for name, value in gauges.items()
        }
        self._report(pool_code, np.array(list(readings), np.int32), np.array(list(readings.values()), float), now)

    def replica_ready(self, name: str, now: float) -> bool:
        """Says that a replica has started. False if it was not starting."""
        return self._complete_start(self._replica(name), True, now)

    def replica_failed(self, name: str, now: float) -> bool:
        """Says that a replica could not be started. False if it was not starting."""
        return self._complete_start(self._replica(name), False, now)

    def reconfigure(self, policy: Policy, now: float) -> None:
        """Applies a new policy at once. Running work keeps its grant, and waiters keep their place."""
        self._reconfigure(_kernel.Tables(Layout(policy, self._tables.layout.codes)), now)

    def restore(
        self, now: float, requests: Iterable[Mapping[str, Any]], spent: Mapping[str, float] | None = None
    ) -> list[Ticket]:
        """Takes over running and waiting work, and the day's spent unit-hours. Returns tickets in the order given."""
        if isinstance(requests, Mapping | str) or not isinstance(requests, Iterable):
            raise InputTypeError(f"requests: expected a list of dicts, got {type(requests).__name__}")
        layout, now_us = self._tables.layout, max(_kernel.to_microseconds("now", now), self._now_us or 0)
        drafts = [self._draft(f"requests[{index}]", request, now_us) for index, request in enumerate(requests)]
        by_age = sorted(drafts, key=lambda draft: draft[1].submitted_us)
        self._restore([ticket for ticket, _ in by_age], Restart(layout, [past for _, past in by_age], spent), now)
        return [ticket for ticket, _ in drafts]

    def explain(self, ticket: Ticket) -> Explanation:
        """Why a ticket waits, with the limit, its use and the key to change."""
        return explain(self, ticket)

    def snapshot(self) -> Snapshot:
        """Every pool and group, as of the latest `now`."""
        if self._now_us is None:  # looking must not start the clock
            twin = Scheduler(self.policy)
            twin.wall_offset = self.wall_offset
            twin.advance(0)
            return twin.snapshot()
        return SnapshotReader(self._tables.layout, self._accounts(), self._key_values()).read(
            self._now_us / US_PER_SECOND
        )

    def _replica(self, name: str) -> int:
        codes = self._tables.layout.codes.pools
        if isinstance(name, str) and "/" in name and name in codes:
            return codes[name]
        return look_up(name, {replica: code for replica, code in codes.items() if "/" in replica}, "replica")

    def _draft(self, label: str, request: Mapping[str, Any], now_us: int) -> tuple[Ticket, Past]:
        try:
            if not isinstance(request, Mapping):
                raise InputTypeError(f"expected a dict, got {type(request).__name__}")
            keywords = {key: value for key, value in request.items() if value is not None}
            granted, pool, nodes = (keywords.pop(key, None) for key in ("granted", "pool", "nodes"))
            if granted is None and "elapsed" in keywords:
                raise InputError("it has `elapsed` but no grant")
            if nodes is not None and (isinstance(nodes, str) or not isinstance(nodes, Iterable)):
                raise InputTypeError(f"nodes: expected a list of names, got {type(nodes).__name__}")
            if isinstance(nodes, Mapping) and any(
                _kernel.encode("units", units, "nodes") * len(nodes) != granted for units in nodes.values()
            ):
                raise InputError(f"nodes: each must have an equal share of the grant of {granted}, got {dict(nodes)}")
            elapsed = keywords.pop("elapsed", 0)
            started_us = now_us - _kernel.to_microseconds("elapsed", elapsed)
            submitted_us = now_us - _kernel.to_microseconds("age", keywords.pop("age", elapsed))
            ticket = _kernel.draft(self, keywords)
            home = self._tables.layout.pool_names[self._home_pool(ticket, submitted_us)]
            return ticket, Past(
                label,
                submitted_us,
                None if granted is None else started_us,
                0 if granted is None else _kernel.encode("units", granted, "granted"),
                home if pool is None else pool,
                None if nodes is None else list(nodes),
            )
        except InputError as error:
            raise type(error)(f"{label}: {error}") from None
