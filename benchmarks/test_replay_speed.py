"""The whole `replay` call, against peers that know only one policy."""

import numpy as np
import pytest
from peers import c_starts, heapq_starts, numba_starts, simpy_starts, trino_starts
from workload import FULL_POLICY, POLICY, SLOT_POLICY, full_log, slot_log

import forebay

STANDARD = "replay of the standard workload"
ROUNDS = 15
CASES = {
    "forebay": (lambda log: forebay.replay(POLICY, log)["start"], ROUNDS),
    "bare C": (c_starts, ROUNDS),
    "Numba heapq": (numba_starts, ROUNDS),
    "plain heapq": (heapq_starts, 1),
    "SimPy": (simpy_starts, 1),
}


@pytest.mark.parametrize("case", CASES)
def test_standard_workload(case, log, measure):
    starts, rounds = CASES[case]
    expected = numba_starts(log) if case == "forebay" else forebay.replay(POLICY, log)["start"]
    assert np.array_equal(measure(STANDARD, case, lambda: starts(log), len(expected), rounds), expected)


def test_standard_requests_under_a_full_policy(log, measure):
    count = len(log["arrival"])
    log = full_log(count)
    result = measure(STANDARD, "forebay, full policy", lambda: forebay.replay(FULL_POLICY, log), count, ROUNDS)
    total = result.summary().total
    assert total.routes.keys() == {"home", "divert", "offload", "spill"}
    assert total.outcomes.keys() == {"finished", "stopped", "timed_out"}


def test_slots_and_groups(pytestconfig, divisor, measure, report):
    """Few enough requests for Trino to hold a ready session for each."""
    group, count = "replay of slots and groups", 100_000 // divisor
    log = slot_log(count)
    result = measure(group, "forebay", lambda: forebay.replay(SLOT_POLICY, log), count, rounds=30)
    assert result.summary().total.outcomes == {"finished": count}
    if jars := pytestconfig.getoption("trino"):
        starts, seconds = trino_starts(log, jars, rounds=30)
        assert np.array_equal(starts, result["start"])
        report(group, "Trino", seconds / count)
