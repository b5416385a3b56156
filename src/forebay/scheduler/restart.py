"""Checks the live work that a scheduler, or a replay, takes over."""

from collections import Counter
from collections.abc import Mapping, Sequence
from typing import NamedTuple

import numpy as np

from forebay._bounds import MAX_COUNT
from forebay._compile import Layout
from forebay._compile.layout import look_up
from forebay._compile.records import NONE
from forebay._kernel import encode
from forebay.enums import Route
from forebay.errors import InputError, InputTypeError

MAX_ID = 2**53  # so that the ids which follow cannot overflow
ROUTES = {route.value: code for code, route in enumerate(Route)}


class Past(NamedTuple):
    """What one request has done so far. `label` names it in errors."""

    label: str
    submitted_us: int
    started_us: int | None
    granted: int
    pool: str
    nodes: Sequence[str] | None
    id: int | None = None
    route: str | None = None
    first_id: int | None = None
    preempted: bool = False


class Restart:
    """The arrays that the kernel restores from, for requests in order of age."""

    def __init__(self, layout: Layout, pasts: Sequence[Past], spent: Mapping[str, float] | None) -> None:
        self.layout = layout
        self.units: Counter[int] = Counter()  # granted, by the pool's code
        self._nodes: list[int] = []
        self._ids: set[int] = set()
        self.pasts = np.array([self._row(past) for past in pasts], np.int64).reshape(-1, 9)
        self.nodes = np.array(self._nodes, np.int32)
        if spent is not None and not isinstance(spent, Mapping):
            raise InputTypeError(f"spent: expected a dict of unit-hours by pool, got {type(spent).__name__}")
        self.spent = np.array([self._spent(*item) for item in (spent or {}).items()], np.int64).reshape(-1, 2)

    def _row(self, past: Past) -> tuple[int, ...]:
        try:
            look_up(past.pool, self.layout.tables, "pool")
            pool = self.layout.codes.pools[past.pool]
            nodes = self._check_waiter(past) if past.started_us is None else self._check_running(past, pool)
            route = NONE if past.route is None else look_up(past.route, ROUTES, "route")
            self._check_id("id", past.id)
            self._check_id("first_id", None if past.first_id == past.id else past.first_id)
            if past.first_id is not None and past.first_id > (past.id or 0):
                raise InputError("first_id: it needs an `id` that is no lower")
        except InputError as error:
            raise type(error)(f"{past.label}: {error}") from None
        self._nodes += nodes
        started_us = MAX_COUNT if past.started_us is None else past.started_us
        return (
            past.submitted_us,
            started_us,
            past.granted,
            pool,
            len(nodes),
            past.id or 0,
            route,
            past.first_id or 0,
            past.preempted,
        )

    def _check_id(self, key: str, number: int | None) -> None:
        if number is not None:
            if not 1 <= number <= MAX_ID:
                raise InputError(f"{key}: expected a whole number from 1 to {MAX_ID}, got {number}")
            if number in self._ids:
                raise InputError(f"{key}: {number} is given twice")
            self._ids.add(number)

    def _check_waiter(self, past: Past) -> list[int]:
        if "/" in past.pool:
            raise InputError(f"it has no grant, and nothing waits in a replica such as {past.pool!r}")
        if past.nodes:
            raise InputError("it has nodes but no grant")
        if past.preempted:
            raise InputError("it is `preempted` but has no grant")
        return []

    def _check_running(self, past: Past, code: int) -> list[int]:
        nodes = [self.layout.node_code(past.pool, node) for node in past.nodes or ()]
        self.units[code] += past.granted
        if past.started_us is not None and past.started_us < past.submitted_us:
            raise InputError("it started before it was submitted")
        if self.units[code] > MAX_COUNT:
            raise InputError(f"the grants in pool {past.pool!r} come to more than {MAX_COUNT}")
        if self.layout.tables[past.pool].nodes and not nodes:
            raise InputError(f"nodes: pool {past.pool!r} has nodes, so running work must say which it is on")
        if len(set(nodes)) < len(nodes) or min(nodes, default=0) < 0:
            raise InputError(f"nodes: expected distinct names, got {list(past.nodes or ())}")
        if nodes and past.granted % len(nodes):
            raise InputError(f"a grant of {past.granted} cannot be shared equally by {len(nodes)} nodes")
        return nodes

    def _spent(self, pool: str, unit_hours: float) -> tuple[int, int]:
        try:
            code = self.layout.pool_code(pool)
            if self.layout.tables[pool].budget is None:
                raise InputError("this pool has no budget")
            return code, encode("budget_limit", unit_hours, "unit-hours")
        except InputError as error:
            raise type(error)(f"spent[{pool!r}]: {error}") from None
