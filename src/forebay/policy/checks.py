"""What no single value shows: names that refer to nothing, and keys that contradict each other."""

from collections import Counter
from collections.abc import Collection, Mapping
from itertools import pairwise
from math import prod

from forebay._bounds import MAX_COUNT, MAX_ENTRIES, MAX_NODE_SIZES
from forebay.errors import PolicyError, suggest
from forebay.policy import times
from forebay.policy.amounts import amounts_of
from forebay.policy.combinations import check_combinations
from forebay.policy.schema import (
    ATTRIBUTES,
    Document,
    Group,
    Plan,
    Pool,
    Price,
    Rule,
    Settings,
    by_resource,
    tenants_of,
)
from forebay.policy.tree import GroupTree, key_of, limits_of, reserves_of


def check(document: Document) -> tuple[GroupTree, list[str]]:
    """Returns the tree of groups and the names of amounts. Raises PolicyError for the first fault."""
    pools, groups = document.pools, document.groups
    _check_names(pools, groups)
    _check_totals(pools.values())
    amounts = amounts_of(document)
    tree, homes = GroupTree(document), {*pools, *groups}
    if document.default_group is not None:
        _refer_to_home(document.default_group, homes, tree, "default_group")
    for name, group in groups.items():
        _check_group(name, group, pools, tree)
    for name, pool in pools.items():
        _check_settings(pool, pools, f"pools.{name}")
        _check_pool(pool, f"pools.{name}")
    check_combinations(document, tree)
    for name in tree.children:
        _check_children(name, document, tree)
    for index, rule in enumerate(document.rules):
        _check_rule(rule, pools, f"rules[{index}]")
        if rule.group is not None:
            _refer_to_home(rule.group, homes, tree, f"rules[{index}].group")
    return tree, amounts


def _check_names(pools: Mapping[str, Pool], groups: Mapping[str, Group]) -> None:
    for section, names in (("pools", pools), ("groups", groups)):
        for name in names:
            if not name or "/" in name:
                raise PolicyError(f"{section}: the name {name!r} is empty or has a '/', which is kept for replicas")
    for name in groups:
        if name in pools:
            raise PolicyError(f"groups.{name}: a pool has this name, and so has a group of that name already")


def _check_totals(pools: Collection[Pool]) -> None:
    count = sum(1 + (pool.scale.max_replicas if pool.scale else 0) for pool in pools)
    if count > MAX_ENTRIES:
        raise PolicyError(f"pools: there are {count:,} with their replicas, and may be at most {MAX_ENTRIES:,}")
    count = sum(len(pool.watermarks or ()) * (1 + len(pool.nodes or ())) for pool in pools)
    if count > MAX_ENTRIES:
        raise PolicyError(f"pools: there are {count:,} gauges on pools and nodes, and may be at most {MAX_ENTRIES:,}")


def _refer(name: str, known: Collection[str], noun: str, path: str) -> None:
    if name not in known:
        raise PolicyError(f"{path}: unknown {noun} {name!r}{suggest(name, sorted(known))}")


def _check_settings(settings: Settings, pools: Mapping[str, Pool], path: str) -> None:
    for key in ("send_to", "fallback", "rerun"):
        if name := getattr(settings, key):
            _refer(name, pools, "pool", f"{path}.{key}")
    for index, entry in enumerate(settings.divert or ()):
        _refer(entry.to, pools, "pool", f"{path}.divert[{index}].to")
    for name in settings.offload.to if settings.offload else ():
        _refer(name, pools, "pool", f"{path}.offload.to")
    for lower, upper in pairwise(settings.size_by_cost or ()):
        if upper.from_cost <= lower.from_cost:
            raise PolicyError(f"{path}.size_by_cost: from_cost must rise, but {upper.from_cost:g} comes too late")


def _refer_to_home(name: str, homes: Collection[str], tree: GroupTree, path: str) -> None:
    _refer(name, homes, "group", path)
    if not tree.is_leaf(name):
        child = tree.children[name][0]
        raise PolicyError(f"{path}: {name!r} has children (groups.{child}.parent), and requests live only in leaves")


def _check_group(name: str, group: Group, pools: Mapping[str, Pool], tree: GroupTree) -> None:
    path, limits, reserves = f"groups.{name}", limits_of(group), reserves_of(group)
    _check_settings(group, pools, path)
    for resource, reserved in reserves.items():
        if reserved > (most := limits.get(resource, MAX_COUNT)):
            reserve, limit = key_of("reserve", group, resource), key_of("capacity", group, resource)
            raise PolicyError(f"{path}.{reserve}: {reserved} is more than the group's {limit} of {most}")
    for resource, lent in by_resource(None if isinstance(group.lend, bool) else group.lend).items():
        if lent > (reserved := reserves.get(resource, 0)):
            lend, reserve = key_of("lend", group, resource), key_of("reserve", group, resource)
            raise PolicyError(f"{path}.{lend}: {lent} is more than {path}.{reserve} ({reserved})")
    for owner, per in tenants_of(name, group).items():
        _check_tenant_key(per.key, f"{owner}.key")
    if group.per and not tree.is_leaf(name):
        raise PolicyError(f"{path}.per: only a leaf has tenants, and groups.{tree.children[name][0]}.parent names it")
    if group.top_up and pools[tree.pool[name]].nodes:
        raise PolicyError(f"{path}.top_up: pool {tree.pool[name]!r} has nodes, which take no top-ups")


def _check_tenant_key(key: str, path: str) -> None:
    if key not in ATTRIBUTES and not key.startswith("tags."):
        raise PolicyError(f"{path}: {key!r} is no key{suggest(key, [*ATTRIBUTES, 'tags.NAME'])}")
    if key == "tags.":
        raise PolicyError(f"{path}: 'tags.' names no tag; write it as in 'tags.team'")


def _check_pool(pool: Pool, path: str) -> None:
    if pool.order == "fit" and pool.patience is None:
        raise PolicyError(f"{path}.patience: the order 'fit' needs it: seconds that a waiter may be overtaken, or inf")
    if pool.order != "fit" and pool.patience is not None:
        raise PolicyError(f"{path}.patience: only the order 'fit' has it, and the order is {pool.order!r}")
    if pool.nodes and pool.order in ("fit", "backfill"):
        raise PolicyError(f"{path}.order: a pool with nodes takes 'strict' or 'fair', got {pool.order!r}")
    for key in ("scale", "top_up"):
        if pool.nodes and getattr(pool, key):
            raise PolicyError(f"{path}.{key}: a pool with nodes cannot have it")
    capacities = {size for node in (pool.nodes or {}).values() for size in by_resource(node.capacity).items()}
    sizes = Counter(resource for resource, _ in capacities)
    if prod(count + 1 for count in sizes.values()) > MAX_NODE_SIZES:
        raise PolicyError(f"{path}.nodes: their capacities combine in more than {MAX_NODE_SIZES:,} ways; round some")
    times.zone(pool.timezone, f"{path}.timezone")
    if pool.plan:
        _check_plan(pool.plan, pool.timezone, f"{path}.plan")
    _check_price(pool.price, f"{path}.price")
    _check_price(pool.scale.price if pool.scale else None, f"{path}.scale.price")


def _check_plan(plan: Plan, timezone: str, path: str) -> None:
    where = times.zone(timezone, path)
    for index, window in enumerate(plan.windows):
        times.period(window, where, f"{path}.windows[{index}]")
    ends = {"valid_from": plan.valid_from, "valid_until": plan.valid_until}
    moments = [times.moment(text, where, f"{path}.{key}") for key, text in ends.items() if text is not None]
    if len(moments) == 2 and moments[1] <= moments[0]:
        raise PolicyError(f"{path}.valid_until: {plan.valid_until!r} is not after valid_from, {plan.valid_from!r}")


def _check_price(price: Price | None, path: str) -> None:
    if price and (price.per_hour is None) == (price.per_unit_hour is None):
        raise PolicyError(f"{path}: give either per_unit_hour or per_hour")


def _check_children(name: str, document: Document, tree: GroupTree) -> None:
    """The children of a pool or group may reserve no more than it has or, if it reserves that resource, than that."""
    table = document.pools.get(name) or document.groups[name]
    path, limits = f"{'pools' if isinstance(table, Pool) else 'groups'}.{name}", limits_of(table)
    reserves = {} if isinstance(table, Pool) else reserves_of(table)
    totals: Counter[str] = Counter()
    for child in tree.children[name]:
        totals.update(tree.reserve[child])
        for resource in tree.reserve[child]:
            if totals[resource] > (most := reserves.get(resource, limits.get(resource, MAX_COUNT))):
                bound = key_of("reserve" if resource in reserves else "capacity", table, resource)
                groups = {each: document.groups[each] for each in (child, *tree.beneath(child))}
                written = next(each for each, group in groups.items() if resource in reserves_of(group))
                raise PolicyError(
                    f"groups.{written}.{key_of('reserve', groups[written], resource)}: "
                    f"the reservations come to {totals[resource]}, above {path}.{bound} ({most})"
                )
    if isinstance(table, Group) and sum(document.groups[child].weight for child in tree.children[name]) > MAX_COUNT:
        raise PolicyError(f"{path}: the weights of its children come to more than {MAX_COUNT}")


def _check_rule(rule: Rule, pools: Mapping[str, Pool], path: str) -> None:
    _check_settings(rule, pools, path)
    if rule.match.between:
        start, end = (times.time_of_day(text, f"{path}.match.between") for text in rule.match.between)
        if end in (start, start - times.DAY_US):
            raise PolicyError(f"{path}.match.between: it starts when it ends; leave it out to match all day")
