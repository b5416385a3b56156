"""A pool takes the shortest of the kernel's paths that has its features."""

import pytest

from forebay import Policy, Scheduler
from forebay._compile.paths import ANY, FLAT, METERED, PLACED


@pytest.mark.parametrize(
    ("keys", "paths"),
    [
        ("pools.a = { capacity = 8, order = 'fair', budget.unit_hours = 1 }\ngroups.g = { pool = 'a' }", [FLAT]),
        ("pools.a = {}\ngroups.g = { pool = 'a', reserve = 1, per = { key = 'user', slots = 1 } }", [METERED]),
        ("pools.a = { order = 'backfill' }\npools.b = { nodes.n = { capacity = 1 } }", [PLACED, PLACED]),
        ("pools.a = { scale.max_replicas = 1 }", [PLACED, PLACED]),
        ("pools.a = { scale.max_replicas = 1, rate = [{ amount = 1, period = 1 }] }\npools.b = {}", [ANY, ANY, FLAT]),
        ("pools.a = { order = 'fair', fair_by = 'requests' }\npools.b = {}", [METERED, FLAT]),
        ("pools.a = {}\ngroups.g = { pool = 'a', rate = [{ amount = 1, period = 1 }] }", [METERED]),
        ("pools.a = {}\ngroups.g = { pool = 'a', per = { key = 'user', slots = 1, everywhere = true } }", [ANY]),
        ("pools.a = { nodes.n = {}, rate = [{ amount = 1, period = 1 }] }", [ANY]),
        ("pools.a = { capacity.gpu = 1 }\npools.b = { nodes.n = { capacity.gpu = 1 } }", [ANY, ANY]),
        ("pools.a = {}\ngroups.g = { pool = 'a', per = [{ key = 'user' }, { key = 'kind' }] }", [ANY]),
        (
            "pools = { a = {}, b = {} }\ngroups.g = { pool = 'a', rate = [{ amount = 1, period = 1 }] }",
            [ANY, ANY],
        ),
    ],
)
def test_a_pool_s_path(keys, paths):
    records = Scheduler(Policy.from_toml(keys))._layout.records
    assert [pool["path"] for pool in records.pools.values()] == paths
