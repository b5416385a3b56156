"""A replay in a few figures: in all, by home group, and by the pool where each row ended."""

from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from math import inf
from typing import Any

import msgspec
import numpy as np

from forebay import _kernel
from forebay._bounds import US_PER_HOUR
from forebay._compile import Layout
from forebay._compile.bills import Bill, Bills, evictions, shown_pools
from forebay.policy import Policy
from forebay.replaying.log import Log
from forebay.replaying.outcomes import Outcomes
from forebay.replaying.parts import WAIT_FIGURES, Counts, Parts
from forebay.replaying.printing import format_summary
from forebay.replaying.resources import ResourceUse
from forebay.replaying.second_core import SecondCore

Words = Mapping[str, Sequence[str | None]]
ByPool = dict[str, dict[str, float]]  # hours, by pool and named resource
NO_GROUP = "/"  # no group has this name
COUNTED = {"outcomes": "state", "routes": "route", "reasons": "reason"}  # each field, and the column that it counts


@dataclass(frozen=True, slots=True)
class ResourceFigures:
    """Of one named resource. `utilisation` is None where no pool limits it."""

    hours: float
    utilisation: float | None


@dataclass(frozen=True, slots=True)
class Figures:
    """Waits are in seconds, over the rows that ran, and None if none did."""

    requests: int
    outcomes: dict[str, int]
    routes: dict[str, int]
    reasons: dict[str, int]
    wait_mean: float | None
    wait_p50: float | None
    wait_p95: float | None
    wait_p99: float | None
    wait_max: float | None
    lost: float
    unit_hours: float
    spend: float
    utilisation: float | None
    evicted: int = field(default=0, kw_only=True)
    preempted: int = field(default=0, kw_only=True)
    preempted_seconds: float = field(default=0.0, kw_only=True)
    resources: dict[str, ResourceFigures] = field(default_factory=dict, kw_only=True)


@dataclass(frozen=True, slots=True)
class GroupFigures(Figures):
    """They include the groups beneath it."""

    keys: int | None
    parent: str | None = None


@dataclass(frozen=True, slots=True)
class PoolFigures(Figures):
    up_hours: float
    starts: int
    closed_hours: float
    nodes: dict[str, int]


@dataclass(frozen=True, slots=True)
class Summary:
    """Prints as a table."""

    total: Figures
    groups: dict[str, GroupFigures]
    pools: dict[str, PoolFigures]
    span: float
    run_time_model: str

    def to_dict(self) -> dict[str, Any]:
        """As plain data, fit for JSON."""
        data: dict[str, Any] = msgspec.to_builtins(self)
        return data

    def __str__(self) -> str:
        return format_summary(self.to_dict())


def describe_run_time(policies: Iterable[Policy], parallel: float, log: Log) -> str:
    pools = [named for each in policies for named in each.pools.items()]
    speeds = {f"{name} {pool.speed:g}": None for name, pool in pools if pool.speed != 1}
    knees = {f"{name} {pool.knee:g}": None for name, pool in pools if pool.knee}
    words = "logged durations"
    if log.logged_knee not in (None, inf):
        words += f" less their contention under a knee of {log.logged_knee:g}"
    if parallel:
        words += f", of which {100 * parallel:g}% scales with granted over logged units (Amdahl's law)"
    if speeds:
        words += f", divided by each pool's speed ({', '.join(speeds)})"
    if knees:
        words += f", slowed by load beyond each pool's knee ({', '.join(knees)})"
    if log.sessions:
        words += "; a session's next request follows the end of its last by the logged pause"
        if log.sessions.overlaps:
            words += f", or at once where the two overlapped ({log.sessions.overlaps:,})"
    return words


@dataclass(frozen=True)
class Summariser:
    """Keeps what a summary needs beside the rows."""

    layout: Layout
    accounts: dict[str, Any]
    span: float
    run_time_model: str
    resources: ResourceUse

    def summarise(self, columns: Outcomes, words: Words) -> Summary:
        layout, bills = self.layout, Bills(self.layout, self.accounts)
        with SecondCore(len(columns["start"])) as other:
            rows = Rows(columns, words, other)
            pools_later = other.start(lambda: rows.by("pool"))
            by_group, of_all, by_pool = rows.by("group"), rows.total(), pools_later()
            for names in _inner_groups(layout):
                by_group |= rows.by("group", names)
        by_group.pop(NO_GROUP, None)
        evicted, (in_pools, of_groups) = evictions(layout, self.accounts), self._resource_hours()
        pools = {
            name: self._pool(code, by_pool.get(name) or _of_no_rows() | {"nodes": {}}, bills.pools[name], in_pools)
            for name, code in shown_pools(layout, self.accounts).items()
        }
        groups = {
            name: self._group(name, by_group.get(name) or _of_no_rows(), bills, evicted[name], of_groups[name])
            for name in dict.fromkeys([*layout.policy._tree.in_order(), *by_group, *bills.groups])
        }
        total = Figures(
            **of_all,
            unit_hours=sum(pool.unit_hours for pool in pools.values()),
            spend=sum(pool.spend for pool in pools.values()),
            utilisation=self._utilisation({layout.codes.pools[name]: bills.pools[name] for name in pools}),
            evicted=sum(pool.evicted for pool in pools.values()),
            preempted=sum(pool.preempted for pool in pools.values()),
            preempted_seconds=sum(pool.preempted_seconds for pool in pools.values()),
            resources=self._resources(in_pools, list(in_pools)),
        )
        return Summary(total, groups, pools, self.span, self.run_time_model)

    def spend(self) -> float:
        """The summary's total, without the work for each row."""
        return sum(bill.spend for bill in Bills(self.layout, self.accounts).pools.values())

    def offered_hours(self) -> float:
        """The unit-hours that the pools were up for or, if none limits units, the slot-hours.

        The hours of named resources are added, so that a pool with more of anything offers more.
        """
        meters = [pool["meter"] for pool in self.accounts["pools"]]
        units, slots = (sum(meter[offer] for meter in meters) for offer in ("offered_unit_us", "offered_slot_us"))
        named = sum(hours for of_pool in self.resources.offered.values() for hours in of_pool.values())
        return float(units or slots) / US_PER_HOUR + named

    def _resource_hours(self) -> tuple[ByPool, defaultdict[str, ByPool]]:
        """In all, and of each group with those beneath it."""
        in_all: ByPool = {pool: dict.fromkeys(offered, 0.0) for pool, offered in self.resources.offered.items()}
        of_groups: defaultdict[str, ByPool] = defaultdict(dict)
        for (group, pool), used in self.resources.used.items():
            for by_pool in (in_all, *(of_groups[name] for name in self.layout.policy._tree.lineage(group))):
                for resource, hours in used.items():
                    by_pool[pool][resource] = by_pool.setdefault(pool, {}).get(resource, 0.0) + hours
        return in_all, of_groups

    def _resources(self, used: ByPool, offering: Sequence[str]) -> dict[str, ResourceFigures]:
        """Utilisation is over those of the `offering` pools that limit a resource."""
        found, offered = {}, self.resources.offered
        for name in sorted({name for in_pool in used.values() for name in in_pool}):
            offers = {pool: hours for pool in offering if pool in offered and (hours := offered[pool].get(name))}
            share = sum(used.get(pool, {}).get(name, 0) for pool in offers) / sum(offers.values()) if offers else None
            found[name] = ResourceFigures(sum(in_pool.get(name, 0.0) for in_pool in used.values()), share)
        return found

    def _pool(self, code: int, of_rows: dict[str, Any], bill: Bill, used: ByPool) -> PoolFigures:
        meter, name = self.accounts["pools"][code]["meter"], self.layout.pool_names[code]
        return PoolFigures(
            **of_rows,
            unit_hours=bill.unit_hours,
            spend=bill.spend,
            utilisation=self._utilisation({code: bill}),
            up_hours=meter["up_us"] / US_PER_HOUR,
            starts=meter["starts"],
            closed_hours=0.0 if "/" in name else meter["closed_us"] / US_PER_HOUR,
            evicted=self.accounts["pools"][code]["evicted"],
            preempted=bill.preempted,
            preempted_seconds=bill.preempted_seconds,
            resources=self._resources({name: used.get(name, {})}, [name]),
        )

    def _group(self, name: str, of_rows: dict[str, Any], bills: Bills, evicted: int, used: ByPool) -> GroupFigures:
        table, codes = self.layout.policy.groups.get(name), self.layout.codes
        pool = self.layout.policy._tree.pool.get(name, name)
        at_home = {codes.pools[pool]: bills.by_group_and_pool[name, pool]} if pool in codes.pools else {}
        return GroupFigures(
            **of_rows,
            unit_hours=bills.groups[name].unit_hours,
            spend=bills.groups[name].spend,
            utilisation=self._utilisation(at_home),
            evicted=evicted,
            preempted=bills.groups[name].preempted,
            preempted_seconds=bills.groups[name].preempted_seconds,
            resources=self._resources(used, [pool]),
            parent=table.parent if table else None,
            keys=self.accounts["groups"][codes.groups[name, False]]["most_keys"] if table and table.per else None,
        )

    def _utilisation(self, bills: Mapping[int, Bill]) -> float | None:
        """Over those of the pools that limit units or, if none does, over those that limit slots."""
        for offer, use in (("offered_unit_us", "unit_hours"), ("offered_slot_us", "slot_hours")):
            offers = {code: offered for code in bills if (offered := self.accounts["pools"][code]["meter"][offer])}
            if offers:
                return float(sum(getattr(bills[code], use) for code in offers) * US_PER_HOUR / sum(offers.values()))
        return None


class Rows:
    """The fields of `Figures` that come from rows. Counts come from the few kinds of row, which one pass finds."""

    def __init__(self, columns: Outcomes, words: Words, other: SecondCore) -> None:
        self._columns, self._words, count = columns, words, len(columns["start"])
        self._whole = Parts.whole("total", count)
        waits = other.start(lambda: columns["wait"])
        self._of_all = other.start(lambda: self._whole.wait_figures(columns["wait"]))
        self._kinds = _kernel.count_kinds(columns.in_place, np.empty((count, 2), np.uint64), np.empty(count, np.int64))
        self._waits, self._has_lost = waits(), columns.has_lost()

    def total(self) -> dict[str, Any]:
        return self._figures(self._whole, self._of_all(), np.zeros_like(self._kinds["count"]), COUNTED)["total"]

    def by(self, column: str, names: Sequence[str | None] = ()) -> dict[str, dict[str, Any]]:
        """For each group or pool that has rows. `names` may give another name to each code."""
        names, codes = names or self._words[column], self._kinds[column]
        parts = Parts.by_name(self._columns[column], names, np.bincount(codes, self._kinds["count"], len(names)))
        counted = COUNTED | {"nodes": "node"} if column == "pool" else COUNTED
        return self._figures(parts, parts.wait_figures(self._waits), parts.by_code[codes], counted)

    def _figures(
        self, parts: Parts, figures: list[dict[str, Any]], part_by_kind: Counts, counted: dict[str, str]
    ) -> dict[str, dict[str, Any]]:
        """Adds the other fields to the `figures` of each part's waits, whose `requests` then counts all its rows."""
        fields = {field: self._counts(column, part_by_kind, len(parts.names)) for field, column in counted.items()}
        lost = parts.gathered(self._columns["lost"]).sums() if self._has_lost else [0.0] * len(parts.names)
        others = {"requests": parts.sizes.tolist(), "lost": lost}
        for column, values in (fields | others).items():
            for of_part, value in zip(figures, values, strict=True):
                of_part[column] = value
        return dict(zip(parts.names, figures, strict=True))

    def _counts(self, column: str, part_by_kind: Counts, parts: int) -> list[dict[str, int]]:
        """How often each word occurs in each part."""
        words = self._words[column]
        pairs, pair_by_kind = np.unique(part_by_kind * len(words) + self._kinds[column], return_inverse=True)
        found: list[dict[str, int]] = [{} for _ in range(parts)]
        for pair, count in zip(pairs.tolist(), np.bincount(pair_by_kind, self._kinds["count"]).tolist(), strict=True):
            part, code = divmod(pair, len(words))
            if (word := words[code]) is not None:
                found[part][word] = int(count)
        return found


def _inner_groups(layout: Layout) -> Iterator[list[str]]:
    """For each depth, and by the code of a group: the group with children at that depth that it is or is beneath."""
    tree = layout.policy._tree
    lines = [tree.lineage(name)[::-1] for name in layout.group_names] if tree.depth > 1 else []
    for depth in range(tree.depth - 1):
        yield [line[depth] if depth < len(line) and not tree.is_leaf(line[depth]) else NO_GROUP for line in lines]


def _of_no_rows() -> dict[str, Any]:
    return dict(dict.fromkeys(WAIT_FIGURES), requests=0, outcomes={}, routes={}, reasons={}, lost=0.0)
