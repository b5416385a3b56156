"""Steps 1 to 3 of sizing: a request's need."""

from fractions import Fraction

from model.classify import setting
from model.clock import INF


def asked_units(world, ticket, pool):
    if "units" in ticket.request:
        return ticket.request["units"]
    cost = ticket.request.get("cost", 0)
    reached = [entry for entry in setting(world, ticket, pool, "size_by_cost", []) if cost >= entry["from_cost"]]
    return reached[-1]["units"] if reached else 1


def max_grant(world, ticket, pool):
    return min(setting(world, ticket, pool, "max_grant", INF), pool.spec.get("max_grant", INF))


def round_down(units, step):
    return units - units % step


def round_up(units, step):
    return round_down(units + step - 1, step)


def rounded(pool, units):
    step = pool.spec.get("increment", 1)
    direction = round_up if pool.spec.get("rounding", "up") == "up" else round_down
    return max(step, direction(units, step))


def need_in(world, ticket, pool):
    step = pool.spec.get("increment", 1)
    least, most = setting(world, ticket, pool, "min_grant", 0), max_grant(world, ticket, pool)
    if most < step:
        return most
    units = int(asked_units(world, ticket, pool) * Fraction(str(setting(world, ticket, pool, "grant_factor", 1))))
    need = rounded(pool, min(max(units, least), most))
    if need < least:
        need = round_up(least, step)
    if need > most:
        need = round_down(most, step)
    return need
