"""Whether a pool or a node is open, to everyone and to one request."""

from model.classify import setting
from model.clock import INF, unit_micros


def in_service(pool):
    if pool.dropped:
        return False
    if pool.parent:
        return in_service(pool.parent)
    return pool.by_hand == "open" or (pool.by_hand == "resume" and pool.in_plan)


def over_watermark(pool, node=None):
    limits = pool.spec.get("watermarks", {})
    return any(pool.readings.get((node, gauge), -INF) > limit for gauge, limit in limits.items())


def node_in_service(pool, node):
    spec = pool.spec.get("nodes", {}).get(node)
    return spec is not None and not spec.get("closed") and node not in pool.drained_nodes


def node_is_open(pool, node):
    return node_in_service(pool, node) and not over_watermark(pool, node)


def open_nodes(pool):
    return [node for node in pool.spec.get("nodes", {}) if node_is_open(pool, node)]


def all_nodes_closed(pool):
    return "nodes" in pool.spec and not open_nodes(pool)


def open_but_for_budget(pool):
    return in_service(pool) and not over_watermark(pool) and not all_nodes_closed(pool)


def has_reached(pool, unit_hours):
    """Only a pool with a `budget` counts its day's unit-hours."""
    return "budget" in pool.spec and not pool.dropped and pool.budget_unit_us >= unit_micros(unit_hours)


def budget_of(pool):
    return pool.spec.get("budget", {}).get("unit_hours", INF)


def spreads(world, ticket, pool):
    if "nodes" not in pool.spec:
        return False
    return setting(world, ticket, pool, "spread", False) or any(
        ticket.request.get(measure, 0) > setting(world, ticket, pool, f"spread_above_{measure}", INF)
        for measure in ("cost", "rows")
    )


def own_node(world, ticket, pool):
    node = None if setting(world, ticket, pool, "roam", False) else ticket.request.get("node")
    return node if node in pool.spec.get("nodes", {}) and not spreads(world, ticket, pool) else None


def own_node_is_closed(world, ticket, pool):
    node = own_node(world, ticket, pool)
    return node is not None and not node_is_open(pool, node)


def refuses_when_spent(world, ticket, pool):
    return setting(world, ticket, pool, "when_spent", "close") == "refuse"


def over_own_limit(world, ticket, pool):
    return has_reached(pool, setting(world, ticket, pool, "budget_limit", INF))


def takes(world, ticket, name):
    """Whether placement, a fallback or a rerun may send the ticket to the pool of this name."""
    pool = world.pools.get(name)
    if pool is None or not open_but_for_budget(pool) or own_node_is_closed(world, ticket, pool):
        return False
    return refuses_when_spent(world, ticket, pool) or not (pool.spent or over_own_limit(world, ticket, pool))


def is_over_budget(world, ticket, pool):
    """Whether the pool refuses this arrival. It may wait for a spent pool, but not for one that others still use."""
    return refuses_when_spent(world, ticket, pool) if pool.spent else over_own_limit(world, ticket, pool)
