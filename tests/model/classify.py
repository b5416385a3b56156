"""Rules and the cascade of settings."""

from model.clock import INF, micros
from model.wall import is_between


def listed(value):
    return list(value) if isinstance(value, list | tuple) else [value]


def folded(policy, text):
    return text.casefold() if text is not None and policy.get("ignore_case") else text


def shares_a_value(policy, wanted, given):
    return bool({folded(policy, text) for text in listed(wanted)} & {folded(policy, text) for text in listed(given)})


def matches(world, match, ticket):
    def holds(key, wanted):
        if key == "between":
            return is_between(wanted, ticket.submitted_us + world.wall_offset_us)
        if key == "given":
            return all(name in ticket.request for name in listed(wanted))
        if key == "tags":
            tags = ticket.request.get("tags", {})
            return all(shares_a_value(world.policy, values, tags.get(name)) for name, values in wanted.items())
        return shares_a_value(world.policy, wanted, ticket.request.get(key))

    return all(holds(key, wanted) for key, wanted in match.items())


def first_set(layers, name, default=None):
    return next((layer[name] for layer in layers if name in layer), default)


def find_rules(world, ticket):
    policy = world.policy

    def is_unknown(key, value):
        if key == "group":
            return not world.tree.is_leaf(value)
        return key in ("send_to", "fallback", "rerun") and value != "" and value not in policy["pools"]

    ticket.overrides = {key: value for key, value in ticket.request.items() if not is_unknown(key, value)}
    ticket.rules = [rule for rule in policy.get("rules", []) if matches(world, rule["match"], ticket)]


def home_by_rules(world, ticket):
    default_group = world.policy.get("default_group", next(iter(world.policy["pools"])))
    return first_set([ticket.overrides, *ticket.rules], "group", default_group)


def classify(world, ticket):
    """Finds a ticket's rules and home. Its priority is settled only the first time."""
    find_rules(world, ticket)
    ticket.group = home_by_rules(world, ticket)
    if ticket.priority is None:
        ticket.priority = setting(world, ticket, home_pool(world, ticket), "priority", 3)


def home_pool(world, ticket):
    return world.pools[world.tree.pool_of(ticket.group)]


def is_guest(world, ticket, pool):
    return world.tree.pool_of(ticket.group) != pool.name


def group_specs(world, ticket):
    return [world.group_spec(name) for name in world.tree.lineage(ticket.group)]


def setting(world, ticket, pool, name, default=None):
    """A setting as it cascades for this ticket in that pool. A pool that the policy has dropped gives none."""
    groups = [] if is_guest(world, ticket, pool) else group_specs(world, ticket)
    return first_set([ticket.overrides, *ticket.rules, *groups, {} if pool.dropped else pool.spec], name, default)


def timeout_us(world, ticket, pool, name):
    at_home = setting(world, ticket, home_pool(world, ticket), name, INF)
    return micros(setting(world, ticket, pool, name, at_home))


def is_pinned(world, ticket, pool):
    """Whether it is pinned at home or in that pool."""
    return any(setting(world, ticket, place, "pinned", False) for place in (home_pool(world, ticket), pool))


def counted_group(world, ticket):
    return ticket.pool if is_guest(world, ticket, world.pools[ticket.pool]) else ticket.group
