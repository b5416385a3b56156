"""What pools, groups, tenants and nodes have alike, with the amounts and rates that they name."""

from collections.abc import Container, Hashable, Iterable, Mapping, Sequence
from math import inf
from typing import Any, NamedTuple, Self, TypeVar

from forebay._bounds import MAX_AMOUNTS, MAX_COUNT, microseconds
from forebay._compile.records import NONE, Record, Records, limits_record, room_record, span
from forebay._kernel import FIRST_AMOUNT
from forebay.policy import Policy, Pool, Rate
from forebay.policy.schema import by_resource

MEASURES = {None: -2, "unit_seconds": -3}  # of `fair_by`, beside the amounts
Value = TypeVar("Value")


class Kept(NamedTuple):
    """Something whose state the kernel keeps from one policy to the next: a rate, or a pool's `fair_by`."""

    of: str | None
    period: float
    since_policy: int


class Reserves(NamedTuple):
    """What the tree of groups works out for one account. Each is by resource."""

    reserve: Mapping[str, int] = {}
    firm: Mapping[str, int] = {}
    floor: Mapping[str, int] = {}
    largest: Mapping[str, int] = {}  # where that is less than its own limit


NO_RESERVES = Reserves()


class AccountWriter:
    """Writes one policy's accounts. `earlier` is the writer of the policy before."""

    def __init__(self, policy: Policy, records: Records, earlier: Self | None) -> None:
        self.number: int = earlier.number + 1 if earlier else 1
        self.fields = {name: FIRST_AMOUNT + position for position, name in enumerate(policy._amounts)}
        self._records = records
        self._kept: dict[Hashable, list[Kept]] = {}  # by owner
        self._earlier: Mapping[Hashable, list[Kept]] = earlier._kept if earlier else {}

    def mask(self, resources: Iterable[str]) -> int:
        """The set of the named ones among them."""
        return sum(1 << self.position(name) for name in set(resources) - {"units", "slots"})

    def by_name(self, values: Sequence[Value], resources: Iterable[str]) -> dict[str, Value]:
        """Picks some named resources from a list that the kernel has by amount."""
        return {name: values[self.position(name)] for name in resources} if values else {}

    def position(self, resource: str) -> int:
        return MAX_AMOUNTS if resource == "units" else self.fields[resource] - FIRST_AMOUNT

    def record(
        self,
        table: object,
        owner: Hashable = None,
        when_full: str | None = None,
        reserves: Reserves = NO_RESERVES,
        has_resources: bool = False,
    ) -> Record:
        """`owner` is the same in two policies if the table's buckets should keep their levels."""
        capacity = by_resource(getattr(table, "capacity", None))
        limits, adapt = limits_record(table), getattr(table, "adapt", None)
        has_queue_limit = any(getattr(table, key, None) is not None for key in ("max_queued", "max_queued_units"))
        return {
            "limits": limits,
            "reserve": room_record(reserves.reserve),
            "firm": room_record(reserves.firm),
            "floor": room_record(reserves.floor),
            "has_firm": bool(reserves.firm),
            "holdings": span(self._records.holdings, self._holdings(capacity, reserves) if has_resources else ()),
            "named_limits": self.mask(capacity),
            "weight": getattr(table, "weight", 1),
            "rates": span(self._records.rates, self._rates(getattr(table, "rate", None) or (), owner)),
            "everywhere": getattr(table, "everywhere", False),
            "evicts": when_full == "evict" and has_queue_limit,
            "target_us": microseconds(adapt.target if adapt else inf),
            "min_slots": adapt.min_slots if adapt else 0,
        }

    def fairness(self, name: str, pool: Pool) -> Record:
        """A pool's measure of service, and since when it has had that."""
        same = [kept for kept in self._earlier.get(("fair_by", name), ()) if kept.of == pool.fair_by]
        self._kept["fair_by", name] = [kept] = same or [Kept(pool.fair_by, 0, self.number)]
        measure = MEASURES[pool.fair_by] if pool.fair_by in MEASURES else self.fields.get(pool.fair_by or "", NONE)
        return {"fair_by": measure, "fair_since_policy": kept.since_policy}

    def since(self, dropped_pools: Container[str]) -> dict[str, list[int]]:
        """For an export: since which policy each owner has had its rates or its `fair_by`, unless since the first."""
        owners: Iterable[tuple[Any, list[Kept]]] = self._kept.items()
        numbers = {
            _label(owner): [each.since_policy for each in kept]
            for owner, kept in owners
            if owner[0] != "fair_by" or owner[1] not in dropped_pools
        }
        return {label: since for label, since in numbers.items() if max(since) > 1}

    def backdate(self, number: int, since: Mapping[str, list[int]]) -> None:
        """For an import: takes on the number and the past of a policy that was in force elsewhere."""
        self.number = number
        for owner, kept in self._kept.items():
            numbers = since.get(_label(owner), [1] * len(kept))
            kept[:] = [each._replace(since_policy=first) for each, first in zip(kept, numbers, strict=True)]

    def _holdings(self, capacity: Mapping[str, int], reserves: Reserves) -> Iterable[Record]:
        for name in self.fields:  # that of `units`, if a rate names it, is never read
            limit = capacity.get(name, MAX_COUNT)
            yield {
                "limit": limit,
                "reserve": reserves.reserve.get(name, 0),
                "firm": reserves.firm.get(name, 0),
                "largest": reserves.largest.get(name, limit),
            }

    def _rates(self, rates: Sequence[Rate], owner: Hashable) -> list[Record]:
        earlier, found = self._earlier.get(owner, []), []
        for rate in rates:
            alike = [position for position, kept in enumerate(earlier) if kept.of == rate.of]
            follows = min(alike, key=lambda position: earlier[position].period != rate.period, default=NONE)
            since = self.number if follows == NONE else earlier[follows].since_policy
            self._kept.setdefault(owner, []).append(Kept(rate.of, rate.period, since))
            found.append(
                {
                    "field": self.fields.get(rate.of, NONE),
                    "follows": follows,
                    "amount": rate.amount,
                    "period_us": microseconds(rate.period),
                    "burst": rate.burst or rate.amount,
                    "since_policy": since,
                }
            )
        return found


def _label(owner: Any) -> str:
    return f"{owner[0]} {owner[1]}"
