"""`Layout`: a policy's records, and the way between its names and their codes."""

from collections import Counter
from collections.abc import Mapping
from functools import cache, reduce
from itertools import chain, count, takewhile
from math import inf
from operator import or_
from typing import Self, TypeVar

from forebay._bounds import MAX_AMOUNTS, MAX_COUNT, MAX_REPLICAS, microseconds
from forebay._compile.accounts import AccountWriter, Reserves
from forebay._compile.codes import AllCodes
from forebay._compile.groups import GroupWriter
from forebay._compile.nodes import NodeWriter, total_of
from forebay._compile.paths import ANY, PLACED, path_of
from forebay._compile.pools import pool_record, remains_of, replica_of
from forebay._compile.records import NONE, Record, Records, length, span
from forebay._compile.rules import RuleIndex
from forebay._compile.settings import SettingsWriter
from forebay._kernel import encode
from forebay.errors import InputError, InputTypeError, suggest
from forebay.policy import Policy, Pool, times
from forebay.policy.amounts import resources_of
from forebay.policy.combinations import allows, features_of, following_limit

ACTIONS = ("resume", "open", "drain", "pause")
Found = TypeVar("Found")
_NO_POOL = Pool()


def look_up(name: object, known: Mapping[str, Found], noun: str, where: str = "") -> Found:
    """What a name in a call stands for."""
    if not isinstance(name, str):
        raise InputTypeError(f"{noun}: expected a name, got {type(name).__name__}")
    if name not in known:
        raise InputError(f"unknown {noun} {name!r}{where}{suggest(name, known)}")
    return known[name]


def limit_code(key: str, value: object) -> int:
    """The `slots` or `capacity` of `set_limit`. NONE leaves it as it is."""
    if value is None:
        return NONE
    if isinstance(value, float) and value == inf:
        return MAX_COUNT
    if key == "capacity" and isinstance(value, Mapping):
        raise InputTypeError("capacity: set_limit takes a number of units; a named resource's limit needs a reload")
    return encode("units", value, key)


class Layout:
    """Compiles a policy. With `follows`, the layout that is in force, every name so far keeps its code."""

    def __init__(self, policy: Policy, follows: Self | None = None) -> None:
        if not isinstance(policy, Policy):
            raise InputTypeError(
                f"policy: expected a Policy, got {type(policy).__name__}; see Policy.load and from_dict"
            )
        self.policy, self.follows = policy, follows.codes if follows else None
        self.codes: AllCodes = AllCodes(self.follows)
        self.records = Records()
        self.accounts: AccountWriter = AccountWriter(policy, self.records, follows.accounts if follows else None)
        # The kernel's field for each amount that requests may give.
        self.amount_fields = {name: field for name, field in self.accounts.fields.items() if name != "units"}
        self.tables: dict[str, Pool] = {}  # of this policy's pools and replicas
        # The last table of each pool so far, for work that outlives it. Like the names, all layouts share it.
        self._last_tables: dict[str, Pool] = {}
        self.pool_names: list[str] = []  # these three are by code, and have this policy's new names after `publish`
        self.group_names: list[str] = []
        self.node_names: list[str] = []
        if follows is not None:
            self._last_tables, self.pool_names = follows._last_tables, follows.pool_names
            self.group_names, self.node_names = follows.group_names, follows.node_names
            self._last_tables.update(follows.tables)
        self._name_everything()
        self.pool_codes = {name: self.codes.pools[name] for name in policy.pools}
        self.group_codes = {
            name: self.codes.groups[name, name in policy.pools] for name in (*policy.pools, *policy.groups)
        }
        self.home_codes = {name: code for name, code in self.group_codes.items() if policy._tree.is_leaf(name)}
        self._write_records()
        if follows is None:
            self.publish()

    def new_names(self) -> list[tuple[list[str], int, list[str]]]:
        """Each list of names by code, where this policy's new names begin in it, and those names."""
        codes = self.codes
        return [
            (self.pool_names, codes.pools.first_new, list(codes.pools.new)),
            (self.group_names, codes.groups.first_new, [name for name, _ in codes.groups.new]),
            (self.node_names, codes.nodes.first_new, [name for _, name in codes.nodes.new]),
        ]

    def publish(self) -> None:
        """Adds the new names to their lists. For a reload, the kernel does this as it takes the policy."""
        for names, first, new in self.new_names():
            names[first:] = new

    def pool_code(self, pool: object) -> int:
        return look_up(pool, self.pool_codes, "pool")

    def limit_codes(self, name: object, slots: object, capacity: object) -> tuple[int, int, int]:
        """The arguments of `set_limit`: a group's code, and each limit or NONE."""
        limits = limit_code("slots", slots), limit_code("capacity", capacity)
        return look_up(name, self.group_codes, "pool or group"), *limits

    def node_code(self, pool: str, node: object) -> int:
        """NONE for None."""
        if node is None:
            return NONE
        look_up(node, self.tables[pool].nodes or {}, "node", f" of pool {pool!r}")
        return self.codes.nodes[pool, str.__str__(node)]

    def gauge_code(self, pool: str, node: str | None, gauge: str) -> int:
        self.pool_code(pool)
        self.node_code(pool, node)
        look_up(gauge, self.tables[pool].watermarks or {}, "gauge", f" in the watermarks of pool {pool!r}")
        return self.codes.gauges[pool, node, gauge]

    def action_codes(self, action: str, pool: str, node: str | None) -> tuple[int, int, int]:
        """The codes of a pool, a node and what is done to them by hand."""
        override = look_up(action, {name: code for code, name in enumerate(ACTIONS)}, "action")
        if node is not None and action not in ("drain", "resume"):
            raise InputError(f"node: only drain and resume take one, not {action}")
        return self.pool_code(pool), self.node_code(pool, node), override

    def _name_everything(self) -> None:
        codes = self.codes
        for name, pool in self.policy.pools.items():
            self.tables[name] = pool
            if pool.scale:
                replica = replica_of(pool, pool.scale)
                self.tables |= {f"{name}/{number + 1}": replica for number in range(pool.scale.max_replicas)}
            for node in pool.nodes or ():
                codes.nodes.add((name, node))
            for gauge in pool.watermarks or ():
                for place in (None, *(pool.nodes or ())):
                    codes.gauges.add((name, place, gauge))
        for name in self.tables:
            codes.pools.add(name)
            codes.groups.add((name, True))
        for name in self.policy.groups:
            codes.groups.add((name, False))

    def _write_records(self) -> None:
        records, codes = self.records, self.codes
        settings = SettingsWriter(records, codes)
        tree, nodes = self.policy._tree, NodeWriter(codes, records, self.accounts)
        # The named resources of each pool.
        self.resources = {
            name: resources_of(name, pool, tree.distinct[name]) for name, pool in self.policy.pools.items()
        }
        groups = GroupWriter(self.policy, self.tables, self.resources, codes, records, settings, self.accounts)
        self._write_pools(nodes)
        nodes.finish()
        groups.write(self.group_codes)
        depths = {self.group_codes[name]: position for position, name in enumerate(tree.pool, 1)}
        listed = [depths.get(code, 0) for code in records.groups]
        self.groups_downward = span(records.members, sorted(range(len(listed)), key=listed.__getitem__))
        self.node_name_codes = nodes.name_codes
        records.gauges = {code: self._gauge(code, *names) for names, code in codes.gauges.listed().items()}
        self.rules = RuleIndex(self.policy, records, settings, self.group_codes)
        settings.drop_other_offloads()
        self.key_sources = list(groups.key_sources)

    def features(self) -> Record:
        """What the policy uses anywhere. The kernel skips the rest, and works out how much memory a step can take."""
        records = self.records
        families = Counter(record["timer_order"] // (MAX_REPLICAS + 1) for record in records.pools.values())
        accounts = [
            *records.group_accounts,
            *(owner["account"] for owner in (*records.pools.values(), *records.tenants)),
        ]
        kinds = [kind for _, kind in records.groups.values()]
        has_everywhere = any(account["everywhere"] for account in accounts)
        has_rates = bool(records.rates) or has_everywhere
        has_eviction = any(account["evicts"] for account in accounts)
        return {
            "units_field": self.accounts.fields.get("units", NONE),
            "has_rates": has_rates,
            "bounds_needs": has_everywhere or bool(self.accounts.fields),
            "has_eviction": has_eviction,
            "has_meters": has_rates
            or has_eviction
            or any(account["min_slots"] for account in accounts)
            or any(pool.fair_by for pool in self.policy.pools.values()),
            "limits_follow": len(self.codes.pools) > 1 and any(kind.limits_follow for kind in kinds),
            "most_rates": max(length(account["rates"]) for account in accounts),
            "most_nodes": max(len(pool.nodes or ()) for pool in self.policy.pools.values()),
            "most_replicas": max(families.values()) - 1,
            "group_levels": self.policy._tree.depth,
            "tenant_levels": max(length(kind.tenants) for kind in kinds),
            "resources": self.accounts.mask(chain.from_iterable(self.resources.values())),
            "held_everywhere": reduce(or_, (account["named_limits"] * account["everywhere"] for account in accounts)),
            "has_backfill": any(pool.order == "backfill" for pool in self.policy.pools.values()),
        }

    def _write_pools(self, nodes: NodeWriter) -> None:
        @cache
        def zone(name: str) -> Record:
            changes = times.offsets(times.zone(name, "timezone"))
            return span(self.records.offsets, ({"from_local_us": at, "offset_us": offset} for at, offset in changes))

        tree = self.policy._tree
        codes, all_groups = self.codes.pools, chain.from_iterable(groups.items() for groups in tree.distinct.values())
        limits_follow = len(codes) > 1 and any(following_limit(*each) for each in all_groups)
        names = [name for name in codes.listed() if "/" not in name]
        for root in names.copy():  # with every replica that they ever had, since those count towards their budget
            names += takewhile(codes.__contains__, (f"{root}/{number}" for number in count(1)))
        for name in sorted(names, key=codes.__getitem__):
            pool = self.tables.get(name) or remains_of(self._last_tables[name])
            groups = tree.distinct[name] if name in self.policy.pools else {}
            floor = Reserves(floor=tree.floor[name] if groups else {})
            record = pool_record(pool, self.records) | self._family(name) | self.accounts.fairness(name, pool)
            record["account"] = self.accounts.record(
                pool, ("pool", name), pool.when_full, floor, bool(self.resources.get(name))
            )
            record |= self._sharing(name, pool, features_of(name, pool, groups)) | nodes.write(name, pool)
            record["path"] = ANY if limits_follow or name not in self.tables else path_of(pool, groups.values())
            if record["primary"] != NONE:  # its work may draw on its pool's buckets
                record["path"] = max(record["path"], PLACED, self.records.pools[record["primary"]]["path"])
            self.records.pools[codes[name]] = record | {"zone": zone(pool.timezone)}

    def _sharing(self, name: str, pool: Pool, features: Mapping[str, str]) -> Record:
        """What follows from the keys of a pool's groups, as well as its own."""
        resources, totals, shared_out = self.resources.get(name, ()), [MAX_COUNT] * (MAX_AMOUNTS + 1), 0
        for resource in ("units", *resources):
            position = self.accounts.position(resource)
            totals[position] = total_of(pool, resource)
            shared_out |= (0 < totals[position] < MAX_COUNT) << position
        uses_drf = pool.order == "fair" and pool.fair_by is None and resources_of(name, pool, {})
        return {
            "takes_top_ups": not pool.nodes and allows(features, "top_up"),
            "may_preempt": name in self.policy.pools and allows(features, "preemption"),
            "lends": "lending" in features,
            "resources": self.accounts.mask(resources),
            "shared_out": shared_out if uses_drf else 0,
            "totals": totals,
        }

    def _family(self, name: str) -> Record:
        """What ties a pool and its replicas together."""
        root, _, suffix = name.partition("/")
        number, root_code, root_table = int(suffix or 0), self.codes.pools[root], self.tables.get(root, _NO_POOL)
        record: Record = {
            "code": self.codes.pools[name],
            "group": self.codes.groups[name, True],
            "dropped": name not in self.tables,
            "primary": root_code if number else NONE,
            "next_replica": self.codes.pools.get(f"{root}/{number + 1}", NONE),
            "timer_order": root_code * (MAX_REPLICAS + 1) + number,
            "budget_pool": root_code if root_table.budget else NONE,
            "counts_finished": bool(root_table.budget and root_table.budget.counts == "finished"),
        }
        if number and root_table.scale:
            record["start_us"] = microseconds(root_table.scale.start_delay)
            record["idle_us"] = microseconds(root_table.scale.idle_timeout)
        return record

    def _gauge(self, code: int, pool: str, node: str | None, name: str) -> Record:
        return {
            "code": code,
            "pool": self.codes.pools[pool],
            "node": NONE if node is None else self.codes.nodes[pool, node],
            "dropped": (pool, node, name) not in self.codes.gauges.current,
            "limit": (self.tables.get(pool, _NO_POOL).watermarks or {}).get(name, inf),
        }
