"""Which copy of the kernel's busiest functions a pool can use: see `_core/engine/records/paths.pxd`.

These are lists of what is allowed. A new key therefore takes the general path until someone shows that it need not.
"""

from collections.abc import Collection

from forebay.policy import Group, Per, Pool
from forebay.policy.amounts import resource_keys
from forebay.policy.schema import LIMITS, tenants_of

FLAT, METERED, PLACED, ANY = range(4)
_FLAT_KEYS = {
    *LIMITS,
    *("priority", "send_to", "divert", "offload", "pinned", "min_grant", "max_grant", "grant_factor", "top_up"),
    *("size_by_cost", "queue_timeout", "fallback", "run_timeout", "rerun", "lease", "when_spent", "budget_limit"),
    *("preemptible", "requeue", "pool", "weight", "order", "ignore_priority", "increment", "rounding", "timezone"),
    *("plan", "suspend", "price", "budget", "watermarks", "speed", "knee"),
}
_SHARED_KEYS = _FLAT_KEYS | {"reserve", "reserve_slots", "per", "key"}
_METERED_KEYS = _SHARED_KEYS | {"rate", "fair_by"}
_PLACED_KEYS = _SHARED_KEYS | {"patience", "lookahead", "scale", "spill", "nodes", "pack", "spread", "roam"}
_PLACED_KEYS |= {"spread_above_cost", "spread_above_rows"}
_DEFAULTS = {Pool: Pool(), Group: Group(), Per: Per(key="")}


def path_of(pool: Pool, groups: Collection[Group]) -> int:
    tenants = [list(tenants_of("", group).values()) for group in groups]
    tables: list[Pool | Group | Per] = [pool, *groups, *(per for pers in tenants for per in pers)]
    keys = {key for table in tables for key in _given_keys(table)}
    names_resources = any(any(resource_keys(table)) for table in (*tables, *(pool.nodes or {}).values()))
    if names_resources or any(len(pers) > 1 for pers in tenants):
        return ANY
    if keys <= _METERED_KEYS and pool.order in ("strict", "fair"):
        return FLAT if keys <= _FLAT_KEYS else METERED
    return PLACED if keys <= _PLACED_KEYS else ANY


def _given_keys(table: Pool | Group | Per) -> list[str]:
    defaults = _DEFAULTS[type(table)]
    return [key for key in table.__struct_fields__ if getattr(table, key) != getattr(defaults, key)]
