"""Replays a million synthetic requests through policy.toml, and prints the summary and the rate."""

import time
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

import forebay

COUNT = 1_000_000


def synthetic_log(count: int) -> dict[str, NDArray[Any]]:
    """One request a second, mostly small, that runs for 15 seconds on average."""
    random = np.random.default_rng(1)
    return {
        "arrival": random.exponential(1.0, count).cumsum(),
        "duration": random.exponential(15.0, count),
        "units": random.choice([1, 2, 4, 8, 16, 40], count, p=[0.25, 0.25, 0.2, 0.15, 0.1, 0.05]),
        "user": random.choice(["bi", "loader", "dbt", "ada", "grace"], count),
    }


def main() -> None:
    policy = forebay.Policy.load(Path(__file__).with_name("policy.toml"))
    log = synthetic_log(COUNT)

    began = time.perf_counter()
    result = forebay.replay(policy, log)
    seconds = time.perf_counter() - began

    print(result.summary())
    print(f"\nReplayed {COUNT:,} synthetic requests in {seconds:.2f} s: {COUNT / seconds:,.0f} a second.")


if __name__ == "__main__":
    main()
