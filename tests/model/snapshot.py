"""The model's state, in the shape of `Scheduler.snapshot()`."""

from types import SimpleNamespace

from model import billing, status
from model.classify import counted_group, key_of
from model.clock import HOUR_US
from model.nodes import grants_on


def part(spec, grants, waiters, **fields):
    return SimpleNamespace(
        units=sum(grants),
        running=len(grants),
        queued=len(waiters),
        queued_units=sum(ticket.need for ticket in waiters),
        capacity=spec.get("capacity"),
        slots=spec.get("slots"),
        **fields,
    )


def part_for(spec, tickets, **fields):
    grants = [ticket.granted for ticket in tickets if ticket.state != "queued"]
    return part(spec, grants, [ticket for ticket in tickets if ticket.state == "queued"], **fields)


def pool_state(world, pool):
    """A replica shares its pool's pause, watermarks and budget."""
    owner = pool.parent or pool
    out_of_service = not status.in_service(pool)
    states = {
        "paused": owner.by_hand == "pause",
        "draining": out_of_service and world.running(pool),
        "starting": pool.phase == "starting",
        "closed": out_of_service or (pool.parent and pool.phase == "down") or status.all_nodes_closed(pool),
        "over_watermark": status.over_watermark(owner),
        "over_budget": owner.spent,
        "suspended": pool.phase == "down",
    }
    return next((state for state, applies in states.items() if applies), "open")


def gauges(pool, node=None):
    return {gauge: value for (owner, gauge), value in pool.readings.items() if owner == node}


def node_part(world, pool, node):
    grants = grants_on(world, pool, node)
    if not status.node_in_service(pool, node):
        state = "draining" if grants else "closed"
    else:
        state = "over_watermark" if status.over_watermark(pool, node) else "open"
    waiters = [ticket for ticket in world.waiters(pool) if status.own_node(world, ticket, pool) == node]
    return part(pool.spec.get("nodes", {}).get(node, {}), grants, waiters, state=state, gauges=gauges(pool, node))


def pool_part(world, pool):
    unit_hours, spend = billing.usage(world, pool)
    nodes = [*pool.spec.get("nodes", {}), *(node for ticket in world.running(pool) for node in ticket.nodes)]
    return part_for(
        pool.spec,
        [ticket for ticket in world.live if ticket.pool == pool.name],
        state=pool_state(world, pool),
        unit_hours=unit_hours,
        up_hours=pool.up_us / HOUR_US,
        spend=spend,
        budget_spent=pool.budget_unit_us / HOUR_US,
        gauges=gauges(pool),
        replicas=[replica.name for replica in pool.replicas if replica.phase != "down"],
        nodes={node: node_part(world, pool, node) for node in dict.fromkeys(nodes)},
    )


def group_part(world, name):
    spec = world.group_spec(name)
    members = [ticket for ticket in world.live if counted_group(world, ticket) == name]
    by_key = {}
    for ticket in members if "per" in spec else []:
        by_key.setdefault(key_of(world, ticket), []).append(ticket)
    usage = [billing.usage(world, pool, name) for pool in world.pools.values()]
    return part_for(
        spec,
        members,
        pool=spec["pool"],
        keys={key: part_for(spec["per"], tickets) for key, tickets in by_key.items()},
        unit_hours=sum(unit_hours for unit_hours, _ in usage),
        spend=sum(spend for _, spend in usage),
    )


def snapshot(world):
    """Holds every pool that was ever named, and the groups of the present policy."""
    groups = [*world.policy["pools"], *world.policy.get("groups", {})]
    return SimpleNamespace(
        pools={name: pool_part(world, pool) for name, pool in world.pools.items()},
        groups={name: group_part(world, name) for name in groups},
    )
