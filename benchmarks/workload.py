"""The standard workload, which is synthetic: Poisson arrivals at 90% load on one strict pool."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

from forebay import Policy, Pool

Log = dict[str, NDArray[Any]]

CAPACITY = 960
LOAD = 0.9
MEAN_DURATION = 60.0
SIZES = (15, 30, 45, 60)
POLICY = Policy(pools={"main": Pool(capacity=CAPACITY)})


def standard_log(count: int) -> Log:
    random = np.random.default_rng(1)
    mean_gap = np.mean(SIZES) * MEAN_DURATION / (LOAD * CAPACITY)
    return {
        "arrival": random.exponential(mean_gap, count).cumsum(),
        "duration": random.exponential(MEAN_DURATION, count),
        "units": random.choice(SIZES, count),
        "priority": random.integers(1, 6, count),
    }
