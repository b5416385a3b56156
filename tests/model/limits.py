"""Whether a claim fits beside other claims, under the limits of a key, a group and a pool."""

from typing import NamedTuple

from model.classify import counted_group, key_of
from model.clock import INF
from model.size import round_down


class Claim(NamedTuple):
    """What one request holds, or would hold."""

    group: str
    key: str | None
    need: int
    granted: int


def claim_of(world, ticket, copies=1):
    need = ticket.need * copies
    granted = need if ticket.state == "queued" else ticket.granted
    return Claim(counted_group(world, ticket), key_of(world, ticket), need, granted)


def held_in(world, pool):
    return [claim_of(world, ticket) for ticket in world.running(pool)]


def units(claims):
    return sum(claim.granted for claim in claims)


def of_group(claims, group):
    return [claim for claim in claims if claim.group == group]


def of_key(claims, group, key):
    return [claim for claim in claims if (claim.group, claim.key) == (group, key)]


def scopes(world, pool, claims, claim):
    """The limits of the claim's key, group and pool, each with the claims that it counts."""
    group = world.group_spec(claim.group)
    return {
        "key": (group.get("per", {}), of_key(claims, claim.group, claim.key)),
        "group": (group, of_group(claims, claim.group)),
        "pool": (pool.spec, claims),
    }


def passed_limit(scope, spec, claims):
    if len(claims) > spec.get("slots", INF):
        return f"{scope}_slots"
    if units(claims) > spec.get("capacity", INF):
        return f"{scope}_capacity"
    return None


def key_stop(world, held, claim):
    per = world.group_spec(claim.group).get("per")
    return per and passed_limit("key", per, [*of_key(held, claim.group, claim.key), claim])


def group_stop(world, held, claim):
    return passed_limit("group", world.group_spec(claim.group), [*of_group(held, claim.group), claim])


def shared_use(world, claims, limit):
    """How much of a pool's shared `capacity` or `slots` these claims use."""
    total = 0
    for group in {claim.group for claim in claims}:
        spec, members = world.group_spec(group), of_group(claims, group)
        if limit == "slots":
            total += max(0, len(members) - spec.get("reserve_slots", 0))
        else:
            needs = sum(claim.need for claim in members)
            total += max(0, needs - spec.get("reserve", 0)) + units(members) - needs
    return total


def free_shared(world, pool, claims, limit):
    reservation = "reserve_slots" if limit == "slots" else "reserve"
    groups = [spec for spec in world.policy.get("groups", {}).values() if spec["pool"] == pool.name]
    reserved = sum(spec.get(reservation, 0) for spec in groups)
    return pool.spec.get(limit, INF) - reserved - shared_use(world, claims, limit)


def shared_taken(world, pool, before, after):
    """Those of the pool's limits whose shared part is used more after a change than before it."""
    limited = [limit for limit in ("capacity", "slots") if limit in pool.spec]
    return [limit for limit in limited if shared_use(world, after, limit) > shared_use(world, before, limit)]


def limits_with_strays(world, pool):
    """While a pool with nodes runs work that is on none, the sum of its nodes limits it."""
    if "nodes" not in pool.spec or all(ticket.nodes for ticket in world.running(pool)):
        return {}
    nodes = [node for node in pool.spec["nodes"].values() if not node.get("closed")]
    return {limit: sum(node.get(limit, INF) for node in nodes) for limit in ("capacity", "slots")}


def pool_stop(world, pool, held, claim):
    """Why the claim lacks room in the pool, or None."""
    after = [*held, claim]
    if reason := passed_limit("pool", pool.spec, after):
        return reason
    if held and (reason := passed_limit("pool", limits_with_strays(world, pool), after)):
        return reason
    if any(free_shared(world, pool, after, limit) < 0 for limit in shared_taken(world, pool, held, after)):
        return "reserved"
    return None


def any_stop(world, pool, held, claim):
    """Why the claim does not fit, or None."""
    return key_stop(world, held, claim) or group_stop(world, held, claim) or pool_stop(world, pool, held, claim)


def passes_queue_limit(world, pool, waiters, ticket):
    """Whether the ticket would pass a queue limit by joining these waiters."""
    claims = [claim_of(world, waiter) for waiter in (*waiters, ticket)]
    return any(
        len(counted) > spec.get("max_queued", INF) or units(counted) > spec.get("max_queued_units", INF)
        for spec, counted in scopes(world, pool, claims, claims[-1]).values()
    )


def top_up(world, pool, claim, max_grant):
    """Step 4 of sizing: the units that may be added to a claim that is starting."""
    after = [*held_in(world, pool), claim]
    group = world.group_spec(claim.group)
    group_use = shared_use(world, of_group(after, claim.group), "capacity")
    room = min(
        max_grant - claim.need,
        free_shared(world, pool, after, "capacity"),
        group.get("capacity", INF) - group.get("reserve", 0) - group_use,
        group.get("per", {}).get("capacity", INF) - units(of_key(after, claim.group, claim.key)),
    )
    return 0 if room == INF else round_down(max(0, room), pool.spec.get("increment", 1))
