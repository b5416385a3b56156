"""Who starts next in a pool with nodes, and where."""

from fractions import Fraction

from model.clock import INF
from model.limits import any_stop, claim_of, group_stop, held_in, key_stop, pool_stop
from model.status import node_is_open, open_nodes, own_node, spreads


def grants_on(world, pool, node):
    return [ticket.nodes[node] for ticket in world.running(pool) if node in ticket.nodes]


def holds(pool, node, grants):
    spec = pool.spec["nodes"][node]
    return len(grants) <= spec.get("slots", INF) and sum(grants) <= spec.get("capacity", INF)


def load(world, pool, node):
    return Fraction(sum(grants_on(world, pool, node)), pool.spec["nodes"][node].get("capacity") or 1)


def is_too_large(world, ticket, pool):
    """Whether it would not fit an otherwise empty pool, with or without nodes."""
    nodes = pool.spec.get("nodes", {})
    large_enough = [node for node in nodes if holds(pool, node, [ticket.need])]
    copies = 1
    if spreads(world, ticket, pool):
        copies, nodes_suffice = len(nodes), len(large_enough) == len(nodes)
    elif node := own_node(world, ticket, pool):
        nodes_suffice = node in large_enough
    else:
        nodes_suffice = bool(large_enough) or not nodes
    return not nodes_suffice or bool(any_stop(world, pool, [], claim_of(world, ticket, copies)))


def needed_nodes(world, ticket, pool):
    if spreads(world, ticket, pool):
        return open_nodes(pool)
    if node := own_node(world, ticket, pool):
        return [node]
    return [node for node in open_nodes(pool) if holds(pool, node, [ticket.need])]


def has_open_node(world, ticket, pool):
    return any(node_is_open(pool, node) for node in needed_nodes(world, ticket, pool))


def starting_claim(world, ticket, pool):
    """What a waiter would hold if it started now."""
    return claim_of(world, ticket, len(open_nodes(pool)) if spreads(world, ticket, pool) else 1)


def choose_nodes(world, ticket, pool, held_back=()):
    """The nodes that it would run on. There are none if those that it needs are full or held back."""
    needed = needed_nodes(world, ticket, pool)
    free = [
        node
        for node in needed
        if node not in held_back and holds(pool, node, [*grants_on(world, pool, node), ticket.need])
    ]
    if spreads(world, ticket, pool):
        return free if free == needed else []
    return sorted(free, key=lambda node: load(world, pool, node))[:1]


def waiters_that_count(world, pool, queue):
    """Of the waiters that need the same nodes, a group's first that its key neither stops nor holds back."""
    held = held_in(world, pool)
    stopped_keys, seen_in_key, seen_in_group = set(), set(), set()
    for ticket in queue:
        claim = starting_claim(world, ticket, pool)
        key, needed = (claim.group, claim.key), tuple(needed_nodes(world, ticket, pool))
        if key in stopped_keys or (key, needed) in seen_in_key:
            continue
        seen_in_key.add((key, needed))
        if key_stop(world, held, claim):
            stopped_keys.add(key)
        elif (claim.group, needed) not in seen_in_group:
            seen_in_group.add((claim.group, needed))
            yield ticket


def next_on_nodes(world, pool, queue):
    """The next waiter to start and its nodes, or None."""
    held = held_in(world, pool)
    held_groups, held_nodes = set(), set()
    for ticket in waiters_that_count(world, pool, queue):
        claim = starting_claim(world, ticket, pool)
        if claim.group in held_groups:
            continue
        if group_stop(world, held, claim):
            held_groups.add(claim.group)
        elif not has_open_node(world, ticket, pool):
            continue
        elif pool_stop(world, pool, held, claim):
            return None
        elif chosen := choose_nodes(world, ticket, pool, held_nodes):
            return ticket, chosen
        else:
            held_nodes.update(needed_nodes(world, ticket, pool))
    return None
