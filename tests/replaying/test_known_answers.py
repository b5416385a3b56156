"""Replays against answers from outside: another simulator's waits on a real log, and queueing theory.

The log is KTH SP2, by Lars Malinowsky, from Dror Feitelson's Parallel Workloads Archive. The waits are from pyss.
"""

import heapq
from math import factorial
from pathlib import Path

import numpy as np
import pytest

from forebay import Policy, Pool, replay

TRACES = Path(__file__).parents[3] / "shared" / "traces"


@pytest.fixture(scope="module")
def kth():
    if not TRACES.is_dir():
        pytest.skip("the KTH log is not in ../shared/traces")
    job, arrival, duration, units, estimate = np.loadtxt(
        TRACES / "kth-sp2.swf.gz", comments=";", usecols=(0, 1, 3, 7, 8), unpack=True
    )
    waits = np.loadtxt(TRACES / "kth-sp2-waits.csv.gz", delimiter=",", skiprows=1)
    assert np.array_equal(job, waits[:, 0])
    return {"arrival": arrival, "duration": duration, "units": units, "estimate": estimate}, waits[:, 1], waits[:, 2]


def test_strict_gives_every_first_come_first_served_wait(kth):
    log, expected, _ = kth
    waits = replay(Policy(pools={"sp2": Pool(capacity=100)}), log)["wait"]
    assert np.array_equal(waits, expected)
    assert round(waits.mean(), 2) == 353_776.41


def test_backfill_gives_the_easy_waits(kth):
    log, _, expected = kth
    waits = replay(Policy(pools={"sp2": Pool(capacity=100, order="backfill")}), log)["wait"]
    assert np.mean(waits == expected) >= 0.999
    assert waits.mean() == pytest.approx(6836.87, rel=0.001)


def poisson_log(servers, load, count=3_000_000):
    """Durations have a mean of one second."""
    random = np.random.default_rng(2030)
    arrival = random.exponential(1 / (servers * load), count).cumsum()
    return random, {"arrival": arrival, "duration": random.exponential(1, count)}


def chance_of_waiting(servers, load):
    offered = servers * load
    all_busy = offered**servers / factorial(servers) / (1 - load)
    return all_busy / (all_busy + sum(offered**busy / factorial(busy) for busy in range(servers)))


@pytest.mark.parametrize(("servers", "load"), [(1, 0.5), (4, 0.7), (16, 0.8)])
def test_waits_follow_erlang_c(servers, load):
    _, log = poisson_log(servers, load)
    waits = replay(Policy(pools={"main": Pool(slots=servers)}), log)["wait"]
    assert np.mean(waits > 0) == pytest.approx(chance_of_waiting(servers, load), rel=0.02)
    assert waits.mean() == pytest.approx(chance_of_waiting(servers, load) / (servers * (1 - load)), rel=0.03)


@pytest.mark.parametrize("servers", [1, 4])
def test_waits_by_priority_follow_cobhams_formula(servers):
    load, shares = 0.75, {9: 0.2, 5: 0.3, 1: 0.5}
    random, log = poisson_log(servers, load)
    priority = random.choice(list(shares), len(log["arrival"]), p=list(shares.values()))
    waits = replay(Policy(pools={"main": Pool(slots=servers)}), log | {"priority": priority})["wait"]
    above = 0
    for level, share in shares.items():
        expected = chance_of_waiting(servers, load) / servers / ((1 - above) * (1 - above - load * share))
        assert waits[priority == level].mean() == pytest.approx(expected, rel=0.03)
        above += load * share


@pytest.mark.parametrize(("closes", "start"), [("01:00", 3600), ("24:00", np.nan)])
def test_a_replay_waits_for_a_pool_to_close_on_a_guest_that_it_cannot_start(closes, start):
    """Only the closed node is large enough. A plan that never closes must not keep the replay going."""
    nodes = {"large": {"capacity": 8, "closed": True}, "small": {"capacity": 1}}
    spare = {"nodes": nodes, "plan": {"windows": [{"start": "00:00", "end": closes}]}}
    policy = Policy.from_dict({"pools": {"main": {"send_to": "spare"}, "spare": spare}})
    result = replay(policy, {"arrival": [0], "duration": [1], "units": [4]})
    np.testing.assert_equal(result["start"], [start])


def test_thousands_of_running_jobs_end_in_order_and_free_their_nodes():
    """With so many, the replay fetches the records of coming ends ahead. Whole seconds make many of those tie."""
    random, count, slots = np.random.default_rng(7), 12_000, 2000
    log = {"arrival": np.arange(count) // 100, "duration": random.integers(1, 60, count), "needs.gpu": [1] * count}
    nodes = {f"n{number}": {"capacity": {"gpu": 20}} for number in range(slots // 20)}
    ends, starts = [0] * slots, []
    for arrival, duration in zip(log["arrival"].tolist(), log["duration"].tolist(), strict=True):
        starts.append(max(arrival, ends[0]))
        heapq.heapreplace(ends, starts[-1] + duration)
    result = replay(Policy.from_dict({"pools": {"main": {"nodes": nodes, "pack": "gpu"}}}), log)
    assert result["start"].tolist() == starts and result["wait"].max() > 10
