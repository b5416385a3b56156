"""The kernel's short cuts for plain requests decide as its general path does, alone and mixed with it.

A fallback of "" means none, and takes a request off the short cuts.
"""

import numpy as np
import pytest

from forebay import Policy, Scheduler, replay

COUNT = 20_000
POOLS = [
    {"capacity": 40},
    {"slots": 150},
    {"capacity": 60, "slots": 12, "max_queued": 30, "max_queued_units": 100},
    {"capacity": 40, "increment": 3, "max_grant": 7, "queue_timeout": 20, "run_timeout": 15},
]


@pytest.mark.parametrize("general_share", [0, 0.3])
@pytest.mark.parametrize("pool", POOLS)
def test_short_cuts_change_no_decision(pool, general_share):
    groups = {"a": {"pool": "main"}, "b": {"pool": "main", "priority": 4}, "capped": {"pool": "main", "slots": 2}}
    policy = Policy.from_dict({"pools": {"main": pool}, "groups": groups})
    random = np.random.default_rng(7)
    log = {
        "arrival": np.round(random.exponential(0.9 if "capacity" in pool else 0.06, COUNT).cumsum()),
        "duration": random.integers(0, 20, COUNT),
        "units": random.integers(1, 9, COUNT),
        "max_grant": np.ma.array(np.zeros(COUNT, int), mask=random.random(COUNT) > 0.05),
        "priority": np.ma.array(random.integers(0, 6, COUNT), mask=random.random(COUNT) > 0.5),
        "group": random.choice(["main", "a", "b", "capped"], COUNT, p=[0.5, 0.2, 0.29, 0.01]),
    }
    actions = [(300, "drain", "main"), (330, "resume", "main"), (600, "pause", "main"), (601, "resume", "main")]
    general = replay(policy, log | {"fallback": [""] * COUNT}, actions=actions)
    mixed = replay(
        policy, log | {"fallback": np.where(random.random(COUNT) < general_share, "", None)}, actions=actions
    )
    assert np.mean(general["wait"] > 0) > 0.2
    for name in general:
        np.testing.assert_array_equal(mixed[name], general[name], name)
    assert mixed.summary() == general.summary()


def test_a_new_first_waiter_that_its_group_stops_lets_other_groups_pass():
    policy = Policy.from_toml('pools.main.capacity = 9\ngroups.adhoc = { pool = "main", capacity = 7 }')
    scheduler = Scheduler(policy)
    for group, units in (("adhoc", 2), ("main", 6), ("adhoc", 2)):
        scheduler.submit(0, group=group, units=units)
    small = scheduler.submit(0, units=1)
    assert small.reason == "waiter_ahead"
    assert scheduler.submit(1, group="adhoc", units=6, priority=9).reason == "group_capacity"
    assert (small.state, small.started) == ("running", 1)


def test_a_queue_without_limits_is_full_when_its_units_could_not_be_counted():
    scheduler = Scheduler(Policy.from_toml("pools.main.slots = 1"))
    tickets = [scheduler.submit(0, units=units) for units in (1, 2**62, 2**62 - 2, 2, 1, 1)]
    assert [ticket.state for ticket in tickets] == ["running", "queued", "queued", "rejected", "queued", "rejected"]
    assert scheduler.snapshot().pools["main"].queued_units == 2**63 - 1


def test_a_finish_frees_a_waiter_whose_group_could_count_no_more_units():
    scheduler = Scheduler(Policy.from_toml('pools.main = {}\ngroups.bi = { pool = "main", slots = 9 }'))
    first, second = (scheduler.submit(0, group="bi", units=2**62) for _ in range(2))
    assert second.state == "queued"
    scheduler.finish(first, 1)
    assert second.state == "running"
