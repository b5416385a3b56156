"""Why a ticket waits: the limit, how much of it is used, and the key that would change it."""

from dataclasses import dataclass, replace
from typing import Any

from forebay import _kernel
from forebay.bounds import US_PER_HOUR
from forebay.enums import PoolState, Reason
from forebay.tables import Layout

Facts = dict[str, Any]  # from the kernel's `_holding`


@dataclass(frozen=True, slots=True)
class Explanation:
    """Prints as a sentence. The figures are None where no limit is the cause."""

    reason: Reason | None
    text: str
    setting: str | None = None
    limit: float | None = None
    used: float | None = None
    need: int | None = None
    ahead: _kernel.Ticket | None = None

    def __str__(self) -> str:
        return self.text


def explain(scheduler: _kernel.Scheduler, ticket: _kernel.Ticket) -> Explanation:
    facts = scheduler._holding(ticket)
    if facts is None:
        why = "" if ticket.reason is None or ticket.reason.value == ticket.state.value else f" ({ticket.reason})"
        return Explanation(ticket.reason, f"Request {ticket.id} is {ticket.state}{why} in pool {ticket.pool!r}.")
    ahead = facts["ahead"] if ticket.reason == Reason.WAITER_AHEAD else None
    blocked = ticket
    while blocked.reason == Reason.WAITER_AHEAD and facts and facts["ahead"]:
        blocked = facts["ahead"]
        facts = scheduler._holding(blocked)
    cause = _cause(scheduler, blocked.reason, facts or {})
    if ahead is None:
        return replace(cause, text=f"Request {ticket.id} waits: {cause.text}.")
    text = f"Request {ticket.id} waits behind request {blocked.id}, which waits: {cause.text}."
    return replace(cause, reason=Reason.WAITER_AHEAD, text=text, ahead=ahead)


def _cause(scheduler: _kernel.Scheduler, reason: Reason | None, facts: Facts) -> Explanation:
    layout: Layout = scheduler._tables.layout
    pool, group = layout.pool_names[facts["pool_code"]], layout.group_names[facts["group_code"]]
    of_pool, of_group = layout.records.pools[facts["pool_code"]], layout.records.groups[facts["group_code"]]
    match reason:
        case Reason.KEY_SLOTS | Reason.KEY_CAPACITY:
            return _limit(reason, facts["need"], f"groups.{group}.per", of_group["key_limits"], facts["key"])
        case Reason.GROUP_SLOTS | Reason.GROUP_CAPACITY:
            return _limit(reason, facts["need"], f"groups.{group}", of_group["limits"], facts["group"])
        case Reason.POOL_SLOTS | Reason.POOL_CAPACITY:
            return _limit(reason, facts["need"], f"pools.{pool}", of_pool["limits"], facts["pool"])
        case Reason.NODE_FULL:
            path = f"pools.{pool}.nodes.{layout.node_names[facts['node_code']]}"
            return _limit(reason, facts["need_per_node"], path, layout.records.nodes[facts["node_code"]], facts["node"])
        case Reason.RESERVED:
            return _reserved(layout, facts, pool, group)
        case Reason.POOL_CLOSED:
            return _closed(scheduler, facts, pool)
        case Reason.POOL_STARTING:
            return Explanation(reason, f"pool {pool!r} is waking", f"pools.{pool}.suspend.wake_delay")
        case Reason.NODE_CLOSED:
            return Explanation(reason, f"the nodes of pool {pool!r} that it needs are drained or over a watermark")
    return Explanation(reason, "it is about to be considered")


def _limit(reason: Reason, need: int, path: str, limits: dict[str, int], use: dict[str, int]) -> Explanation:
    if use["running"] >= limits["slots"]:
        key, used, need, noun = "slots", use["running"], 1, "slots"
    else:
        key, used, noun = "capacity", use["units"], "units"
    text = f"it needs {need}, and {used} of {limits[key]} {noun} are in use ({path}.{key})"
    return Explanation(reason, text, f"{path}.{key}", limits[key], used, need)


def _reserved(layout: Layout, facts: Facts, pool: str, group: str) -> Explanation:
    limits = layout.records.pools[facts["pool_code"]]["limits"]
    if facts["need"] > limits["capacity"] - facts["pool"]["units"] - facts["kept_units"]:
        key, noun, most, used, need = "reserve", "units", limits["capacity"], facts["pool"]["units"], facts["need"]
    else:
        key, noun, most, used, need = "reserve_slots", "slots", limits["slots"], facts["pool"]["running"], 1
    others = [name for name, other in layout.policy.groups.items() if other.pool == pool and name != group]
    largest = max(others, key=lambda name: getattr(layout.policy.groups[name], key), default=group)
    setting = f"groups.{largest}.{key}"
    text = (
        f"it needs {need}, {used} of {most} {noun} are in use, "
        f"and {facts[f'kept_{noun}']} more are reserved for other groups ({setting})"
    )
    return Explanation(Reason.RESERVED, text, setting, most, used, need)


def _closed(scheduler: _kernel.Scheduler, facts: Facts, name: str) -> Explanation:
    layout: Layout = scheduler._tables.layout
    pool, state = layout.tables.get(name), facts["pool_state"]
    if pool and state == PoolState.OVER_WATERMARK:
        for gauge, most in (pool.watermarks or {}).items():
            reading, setting = (
                scheduler._reading(layout.codes.gauges[name, None, gauge]),
                f"pools.{name}.watermarks.{gauge}",
            )
            if reading > most:
                text = f"pool {name!r} is closed while {gauge} reads {reading:g}, above {most:g} ({setting})"
                return Explanation(Reason.POOL_CLOSED, text, setting, most, reading)
    if pool and pool.budget and state == PoolState.OVER_BUDGET:
        spent, most, setting = (
            facts["spent_unit_us"] / US_PER_HOUR,
            pool.budget.unit_hours,
            f"pools.{name}.budget.unit_hours",
        )
        text = f"pool {name!r} has spent {spent:g} of today's {most:g} unit-hours ({setting})"
        return Explanation(Reason.POOL_CLOSED, text, setting, most, spent)
    if facts["in_service"]:
        return Explanation(Reason.POOL_CLOSED, f"every node of pool {name!r} is drained or over a watermark")
    if pool and pool.plan and not facts["steered"]:
        return Explanation(
            Reason.POOL_CLOSED, f"pool {name!r} is outside its plan (pools.{name}.plan)", f"pools.{name}.plan"
        )
    return Explanation(
        Reason.POOL_CLOSED, f"pool {name!r} was {'paused' if state == PoolState.PAUSED else 'drained'} by hand"
    )
