"""The numbers that stand for tenants come from hashes of their texts, and those can collide."""

from itertools import count

import pytest

from forebay import Policy, Scheduler

POLICY = Policy.from_toml(
    "default_group = 'all'\npools.main = {}\ngroups.all = { pool = 'main', per = { key = 'user', slots = 1 } }"
)


@pytest.fixture(scope="module")
def twins():
    """Two users whose hashes end in the same 32 bits, which is more than the kernel uses."""
    seen = {}
    for user in map("user{}".format, count()):
        if (twin := seen.setdefault(hash(user) % 2**32, user)) != user:
            return twin, user


def test_users_whose_hashes_collide_are_two_tenants(twins):
    scheduler = Scheduler(POLICY)
    states = [scheduler.submit(0, user=user).state for user in twins * 2]
    assert states == ["running", "running", "queued", "queued"]
    assert set(scheduler.snapshot().groups["all"].keys) == set(twins)


def test_a_tenant_keeps_its_limit_when_its_twin_is_forgotten(twins):
    scheduler = Scheduler(POLICY)
    first, _ = (scheduler.submit(0, user=user) for user in twins)
    scheduler.finish(first, 0)
    for number in range(5000):
        scheduler.finish(scheduler.submit(0, user=f"visitor{number}"), 0)
    assert [scheduler.submit(0, user=user).state for user in reversed(twins)] == ["queued", "running"]
