"""The kernel's own cost, without Python's calls around it, as requests, waiters, groups and rules multiply."""

import tracemalloc

import numpy as np
import pandas as pd
import pytest
from workload import POLICY, standard_log

from forebay import Group, Match, Policy, Pool, Rule, replay

ROUNDS = 5
ORDERS = ["strict", "fair"]


@pytest.mark.parametrize("count", [1_000_000, 10_000_000])
def test_requests(count, divisor, measure, record_property):
    count //= divisor
    log = standard_log(count)
    measure("replay, by requests", f"{count:,} requests", lambda: replay(POLICY, log), count, ROUNDS)
    tracemalloc.start()
    result = replay(POLICY, log)
    kept, most = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert result.summary().total.outcomes == {"finished": count}
    record_property(f"most bytes beyond the log and the result, with {count:,} requests", f"{most - kept:,}")


def backlog(waiters, count):
    """On one slot, a burst and then one arrival for each finish."""
    return {"arrival": np.maximum(np.arange(count) - waiters, 0), "duration": np.ones(count)}


def texts(names, count):
    return pd.Categorical.from_codes(np.random.default_rng(5).integers(len(names), size=count), names)


@pytest.mark.parametrize("waiters", [10, 1_000_000])
@pytest.mark.parametrize("order", ORDERS)
def test_waiters(order, waiters, divisor, measure):
    waiters, count = max(waiters // divisor, 10), 5_000_000 // divisor
    log, policy = backlog(waiters, count), Policy(pools={"main": Pool(slots=1, order=order)})
    result = measure(f"replay, by waiters, {order}", f"{waiters:,} waiters", lambda: replay(policy, log), count, ROUNDS)
    assert np.array_equal(result["start"], np.arange(count))


@pytest.mark.parametrize("groups", [10, 10_000])
@pytest.mark.parametrize("order", ORDERS)
def test_groups(order, groups, divisor, measure):
    names, count = [f"group{number}" for number in range(groups)], 5_000_000 // divisor
    policy = Policy(pools={"main": Pool(slots=1, order=order)}, groups=dict.fromkeys(names, Group(pool="main")))
    log = backlog(20_000, count) | {"group": texts(names, count)}
    result = measure(f"replay, by groups, {order}", f"{groups:,} groups", lambda: replay(policy, log), count, ROUNDS)
    assert np.array_equal(result["start"], np.arange(count))


@pytest.mark.parametrize("rules", [10, 10_000])
@pytest.mark.parametrize("order", ORDERS)
def test_rules(order, rules, divisor, measure):
    users, count = [f"user{number}" for number in range(rules)], 5_000_000 // divisor
    sizes = [Rule(match=Match(user=user), min_grant=number + 1) for number, user in enumerate(users)]
    policy = Policy(pools={"main": Pool(slots=1, order=order)}, rules=sizes)
    log = backlog(10, count) | {"user": texts(users, count)}
    result = measure(f"replay, by rules, {order}", f"{rules:,} rules", lambda: replay(policy, log), count, ROUNDS)
    assert np.array_equal(result["granted"], log["user"].codes + 1)
