"""Who spills to a replica, and when another replica is wanted."""

from itertools import takewhile

from model.admit import Start, queue_of
from model.classify import counted_group, is_pinned, key_of, setting
from model.clock import INF
from model.limits import Claim, claim_of, held_in, key_stop, of_group, pool_stop, units
from model.size import need_in
from model.state import Pool

NOT_INHERITED = ("scale", "plan", "suspend", "budget", "watermarks", "nodes", "max_queued", "max_queued_units")


def replica_spec(pool):
    spec = {key: value for key, value in pool.spec.items() if key not in NOT_INHERITED}
    return spec | {key: value for key, value in pool.spec["scale"].items() if key in ("capacity", "slots", "price")}


def new_replica(pool, number):
    return Pool(f"{pool.name}/{number}", replica_spec(pool), parent=pool, number=number)


def has_room(world, replica, held, ticket):
    need = need_in(world, ticket, replica)
    return not pool_stop(world, replica, held, Claim(replica.name, None, need, need))


def may_spill(world, ticket, pool):
    allowed = setting(world, ticket, pool, "spill", True) and not is_pinned(world, ticket, pool)
    return allowed and has_room(world, new_replica(pool, 0), [], ticket)


def blocked_by(world, held, ticket):
    claim = claim_of(world, ticket)
    if key_stop(world, held, claim):
        return "key"
    if units(of_group(held, claim.group)) + claim.need > world.group_spec(claim.group).get("capacity", INF):
        return "group"
    return None


def unblocked_lines(world, pool):
    """The lines that are not blocked, in the order of their first waiters."""
    lines = {}
    for ticket in queue_of(world, pool):
        if may_spill(world, ticket, pool):
            lines.setdefault((counted_group(world, ticket), key_of(world, ticket)), []).append(ticket)
    held = held_in(world, pool)
    unblocked, blocked_groups = [], set()
    for (group, _), line in lines.items():
        block = blocked_by(world, held, line[0])
        if block == "group":
            blocked_groups.add(group)
        if block is None and group not in blocked_groups:
            unblocked.append(line)
    return unblocked


def next_spill(world, pool):
    """The waiter that starts on a replica next, as a `Start`, or None."""
    if "scale" not in pool.spec or not (lines := unblocked_lines(world, pool)):
        return None
    ticket = lines[0][0]
    for replica in sorted(pool.replicas, key=lambda replica: (replica.up_since_us, replica.number)):
        if replica.phase == "up" and not replica.dropped and has_room(world, replica, held_in(world, replica), ticket):
            return Start(ticket, replica, may_top_up=True)
    return None


def wants_replica(world, pool):
    if "scale" not in pool.spec or pool.backoff_end_us != INF:
        return False
    phases = [replica.phase for replica in pool.replicas if replica.phase != "down"]
    if "starting" in phases or len(phases) >= pool.spec["scale"]["max_replicas"]:
        return False
    held = held_in(world, pool)
    counted = [
        ticket
        for line in unblocked_lines(world, pool)
        for ticket in takewhile(lambda ticket: not blocked_by(world, held, ticket), line)
    ]
    return len(counted) > pool.spec["scale"].get("above_queued", 0)
