"""The whole `replay` call against loops that know only the standard policy."""

import numpy as np
import pytest
from peers import heapq_starts, numba_starts
from workload import POLICY

import forebay

CASES = {
    "Numba heapq": (numba_starts, 7),
    "forebay": (lambda log: forebay.replay(POLICY, log)["start"], 7),
    "plain heapq": (heapq_starts, 1),
}


@pytest.mark.parametrize("case", CASES)
def test_standard_workload(case, log, measure):
    starts, rounds = CASES[case]
    expected = forebay.replay(POLICY, log)["start"] if starts is numba_starts else numba_starts(log)
    assert np.array_equal(starts(log), expected)
    measure("replay of the standard workload", case, lambda: starts(log), len(expected), rounds)
