"""Several resources, dominant-resource fairness and packing, on cases with known answers."""

import random
from collections import Counter

import pytest
from hierarchy.building import flood, policy_for, running, scheduler_for

from forebay import replay


def test_all_resources_must_fit_at_once():
    names = [f"r{number}" for number in range(8)]
    for scarce in names:
        scheduler = scheduler_for({"capacity": dict.fromkeys(names, 9) | {scarce: 5}})
        assert scheduler.submit(0, needs={scarce: 6}).reason == "too_large"
        assert running(flood(scheduler, 9, needs=dict.fromkeys(names, 2))) == 2


def test_a_waiter_for_a_gpu_neither_idles_the_cpus_nor_loses_those_that_it_will_need():
    scheduler = scheduler_for({"capacity": {"cpu": 10, "gpu": 1}}, training={}, etl={})
    first, waiter = (scheduler.submit(0, group="training", needs={"cpu": cpu, "gpu": 1}) for cpu in (1, 4))
    small = flood(scheduler, 20, now=1, group="etl", needs={"cpu": 1})
    assert (waiter.state, running(small)) == ("queued", 5)
    scheduler.finish(small[0], 2)
    assert running(small) == 5
    scheduler.finish(first, 3)
    assert (waiter.started, running(small)) == (3, 6)


def test_a_waiter_for_a_gpu_holds_back_its_own_leaf_and_smaller_requests_for_gpus():
    scheduler = scheduler_for({"capacity": {"cpu": 10, "gpu": 4}}, training={}, etl={})
    flood(scheduler, 2, group="training", needs={"gpu": 3})
    later = [("training", "cpu"), ("etl", "cpu"), ("etl", "gpu")]
    states = [scheduler.submit(1, group=group, needs={name: 1}).state for group, name in later]
    assert states == ["queued", "running", "queued"]


def running_under_churn(scheduler, needs, ends, seed):
    """How many of each leaf's requests run after that many random ends. Each leaf always has waiters."""
    scheduler.pause("main", 0)
    for leaf, need in needs.items():
        flood(scheduler, 15, group=leaf, needs=need)
    scheduler.resume("main", 0)
    dice = random.Random(seed)
    for now in range(ends):
        ending = dice.choice([ticket for ticket in scheduler.tickets() if ticket.state == "running"])
        scheduler.finish(ending, now)
        scheduler.submit(now, group=ending.group, needs=needs[ending.group])
    return Counter(ticket.group for ticket in scheduler.tickets() if ticket.state == "running")


def test_the_example_of_the_drf_paper():
    scheduler = scheduler_for({"capacity": {"cpu": 9, "memory": 18}, "order": "fair"}, A={}, B={})
    needs = {"A": {"cpu": 1, "memory": 4}, "B": {"cpu": 3, "memory": 1}}
    assert running_under_churn(scheduler, needs, 0, seed=0) == {"A": 3, "B": 2}


@pytest.mark.parametrize("seed", range(5))
def test_a_sibling_that_fills_one_resource_does_not_cost_a_leaf_its_share_of_another(seed):
    pool = {"capacity": {"cpu": 10, "gpu": 10}, "order": "fair"}
    scheduler = scheduler_for(pool, A={}, P={}, B={"parent": "P"}, C={"parent": "P"})
    needs = {"A": {"gpu": 1}, "B": {"cpu": 1}, "C": {"gpu": 1}}
    assert running_under_churn(scheduler, needs, 300, seed) == {"A": 5, "B": 10, "C": 5}


def test_weights_divide_each_level():
    groups = {"A": {}, "P": {"weight": 3}, "B": {"parent": "P"}, "C": {"parent": "P", "weight": 2}}
    scheduler = scheduler_for({"capacity": {"gpu": 12}, "order": "fair"}, **groups)
    assert running_under_churn(scheduler, {leaf: {"gpu": 1} for leaf in "ABC"}, 300, 0) == {"A": 3, "B": 3, "C": 6}


@pytest.mark.parametrize(("pack", "nodes", "waits"), [(None, "abcab", [100, 100]), ("gpu", "aaabc", [0, 0])])
def test_three_small_jobs_need_not_leave_21_of_24_gpus_idle(pack, nodes, waits):
    policy = policy_for({"nodes": {name: {"capacity": {"gpu": 8}} for name in "abc"}, "pack": pack})
    result = replay(policy, {"arrival": [0] * 5, "duration": [100] * 5, "needs.gpu": [1, 1, 1, 8, 8]})
    assert ("".join(result["node"]), result["wait"][3:].tolist()) == (nodes, waits)


@pytest.mark.parametrize(("pack", "node"), [("gpu", "b"), ("units", "d"), (None, "d")])
def test_pack_takes_the_least_left_of_the_nodes_with_room_in_everything(pack, node):
    sizes = {"a": (1, 2), "b": (16, 4), "c": (16, 4), "d": (8, 8)}
    nodes = {name: {"capacity": {"units": units, "gpu": gpu}} for name, (units, gpu) in sizes.items()}
    scheduler = scheduler_for({"nodes": nodes, "pack": pack})
    for name in "bcd":
        scheduler.submit(0, node=name, units=1, needs={"gpu": 1})
    assert scheduler.submit(0, units=2, needs={"gpu": 1}).node == node


@pytest.mark.parametrize("pack", [None, "gpu"])
def test_a_pool_may_have_10_000_nodes(pack):
    names = [f"n{number}" for number in range(10_000)]
    policy = policy_for({"nodes": {name: {"capacity": {"gpu": 2}} for name in names}, "pack": pack})
    result = replay(policy, {"arrival": [0] * 20_001, "duration": [5] * 20_001, "needs.gpu": [1] * 20_001})
    assert result["node"][:-1].tolist() == ([name for name in names for _ in range(2)] if pack else names * 2)
    assert result["wait"][-2:].tolist() == [0, 5]


@pytest.mark.parametrize(("units", "state"), [(2, "running"), (3, "queued")])
def test_a_waiter_for_a_gpu_is_passed_only_with_the_units_that_it_will_not_need(units, state):
    scheduler = scheduler_for({"capacity": {"units": 9, "gpu": 1}}, a={}, b={})
    scheduler.submit(0, group="a", units=1, needs={"gpu": 1})
    scheduler.submit(0, group="a", units=6, needs={"gpu": 1})
    assert scheduler.submit(0, group="b", units=units).state == state


@pytest.mark.parametrize("gpus_of_second", [{}, {"gpu": 1}], ids=["unlimited", "limited"])
def test_a_node_that_names_a_resource_makes_shares_dominant_ones(gpus_of_second):
    """The idle team gives its organisation a share of nothing, though that holds more units than the other group."""
    nodes = {"a": {"capacity": {"gpu": 5}}, "b": {"capacity": {"units": 9, **gpus_of_second}}}
    teams = {"busy": {"parent": "organisation"}, "idle": {"parent": "organisation"}}
    scheduler = scheduler_for({"order": "fair", "capacity": 4, "nodes": nodes}, organisation={}, other={}, **teams)
    held = flood(scheduler, 3, group="busy") + flood(scheduler, 1, group="other")
    waiters = [scheduler.submit(0, group=group) for group in ("other", "idle")]
    scheduler.finish(held[0], 1)
    assert [ticket.state for ticket in waiters] == ["queued", "running"]
