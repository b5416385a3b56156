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
    return sorted(free, key=lambda node: (node != ticket.request.get("node"), load(world, pool, node)))[:1]


def target_of(world, ticket, pool):
    """What a waiter asks for: every node, its own, or any of those that are large enough."""
    if spreads(world, ticket, pool):
        return ()
    return own_node(world, ticket, pool) or tuple(
        node for node in pool.spec["nodes"] if holds(pool, node, [ticket.need])
    )


def firsts_of_targets(world, pool, waiters, owner_of, stops):
    """Each owner's first waiter for each target, up to the first of them that the owner's limits stop."""
    held, stopped, seen = held_in(world, pool), set(), set()
    for ticket in waiters:
        claim = starting_claim(world, ticket, pool)
        owner, target = owner_of(claim), target_of(world, ticket, pool)
        if owner not in stopped and (owner, target) not in seen:
            seen.add((owner, target))
            if stops(world, held, claim):
                stopped.add(owner)
            else:
                yield ticket


def firsts_of_keys(world, pool, queue):
    return list(firsts_of_targets(world, pool, queue, lambda claim: (claim.group, claim.key), key_stop))


def firsts_of_groups(world, pool, queue):
    return list(
        firsts_of_targets(world, pool, firsts_of_keys(world, pool, queue), lambda claim: claim.group, group_stop)
    )


def next_on_nodes(world, pool, queue):
    """The next waiter to start and its nodes, or None."""
    held, held_nodes = held_in(world, pool), set()
    for ticket in firsts_of_targets(
        world, pool, firsts_of_groups(world, pool, queue), lambda _: pool, lambda *_: False
    ):
        if not has_open_node(world, ticket, pool):
            continue
        if pool_stop(world, pool, held, starting_claim(world, ticket, pool)):
            return None
        if chosen := choose_nodes(world, ticket, pool, held_nodes):
            return ticket, chosen
        held_nodes.update(needed_nodes(world, ticket, pool))
    return None
