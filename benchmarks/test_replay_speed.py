"""The whole `replay` call, against peers that know only one policy."""

import numpy as np
import pytest
from peers import c_starts, heapq_starts, numba_starts, simpy_starts, trino_starts
from workload import FULL_POLICY, POLICY, SLOT_POLICY, full_log, slot_log

import forebay

STANDARD = "replay of the standard workload"


def test_standard_workload(log, race):
    count = len(log["arrival"])
    full = full_log(count)
    cases = {
        "forebay": lambda: forebay.replay(POLICY, log)["start"],
        "bare C": lambda: c_starts(log),
        "Numba heapq": lambda: numba_starts(log),
        "forebay, full policy": lambda: forebay.replay(FULL_POLICY, full),
    }
    own, of_c, of_numba, result = race(STANDARD, cases, count, rounds=20).values()
    assert np.array_equal(own, of_c) and np.array_equal(own, of_numba)
    total = result.summary().total
    assert total.routes.keys() == {"home", "divert", "offload", "spill"}
    assert total.outcomes.keys() == {"finished", "stopped", "timed_out"}


@pytest.mark.parametrize(("case", "starts"), [("plain heapq", heapq_starts), ("SimPy", simpy_starts)])
def test_standard_workload_interpreted(case, starts, log, measure):
    expected = forebay.replay(POLICY, log)["start"]
    assert np.array_equal(measure(STANDARD, case, lambda: starts(log), len(expected), rounds=1), expected)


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
