"""The other end of `earlier.Build`. It uses only what forebay 0.1.0 had."""

import gzip
import hashlib
import pickle
import re
import sys
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from model.dice import HIERARCHY, SHARING
from model.workloads import log_case, replay_arguments
from test_call_speed import CLASSIFIED, PLAIN, classify_and_finish, submit_and_finish
from workload import FULL_POLICY, POLICY, SLOT_POLICY, full_log, slot_log, standard_log

import forebay

REPLAYS = {"standard": (POLICY, standard_log), "full": (FULL_POLICY, full_log), "groups": (SLOT_POLICY, slot_log)}
CALLS = {"plain": (PLAIN, submit_and_finish), "classified": (CLASSIFIED, classify_and_finish)}
COLUMNS = [
    "start",
    "end",
    "wait",
    "granted",
    "state",
    "reason",
    "group",
    "pool",
    "route",
    "moved_because",
    "node",
    "borrowed",
    "lost",
    "first_wait",
]


@cache
def _log(name: str, count: int) -> dict[str, Any]:
    return REPLAYS[name][1](count)


def replay(name: str, count: int) -> None:
    forebay.replay(REPLAYS[name][0], _log(name, count))


@cache
def _scheduler(name: str) -> forebay.Scheduler:
    return forebay.Scheduler(CALLS[name][0])


def calls(name: str) -> None:
    CALLS[name][1](_scheduler(name))


def digest(policy: dict[str, Any], log: Any, options: dict[str, Any]) -> str:
    """Of every column, and of the use and spend of every pool and group, to the last bit."""
    options = options | {"policies": [(at, forebay.Policy.from_dict(p)) for at, p in options.get("policies", ())]}
    result = forebay.replay(forebay.Policy.from_dict(policy), log, **options)
    summary = result.summary()
    parts = [
        (name, part.unit_hours, part.spend, part.utilisation) for name, part in (summary.pools | summary.groups).items()
    ]
    keys = [group.keys for group in summary.groups.values()]
    return hashlib.sha256(repr([[result[name].tolist() for name in COLUMNS], parts, keys]).encode()).hexdigest()


def random_digests(seeds: range) -> list[str]:
    """Without `fair`, where 0.1.0 broke ties by age, and `backfill`, where it let low estimates starve a waiter."""
    cases = [log_case(seed, without=SHARING + HIERARCHY) for seed in seeds]
    return [digest(*replay_arguments(case)) for case in cases if not re.search("'(fair|backfill)'", repr(case))]


def trace_digests(folder: str, policies: list[dict[str, Any]]) -> list[str]:
    with gzip.open(Path(folder) / "kth-sp2.swf.gz") as file:
        jobs = np.loadtxt(file, comments=";", usecols=(1, 3, 7, 8, 11), dtype=np.int64)
    kth = dict(zip(("arrival", "duration", "units", "estimate", "user"), np.maximum(jobs, 0).T, strict=True))
    queries = pd.read_csv(Path(folder) / "snowset-one-database.csv.gz")
    snowset = {
        "arrival": pd.to_datetime(queries["createdTime"], format="mixed"),
        "duration": queries["durationTotal"] / 1e3,
    }
    queries = pd.read_csv(Path(folder) / "cab-20-tenants.csv", skipinitialspace=True)
    cab = {
        "arrival": queries["start"] / 1e3,
        "duration": queries["query_duration"] / 1e3,
        "user": queries["query_stream_id"],
    }
    logs = [kth, snowset | {"units": np.full(len(snowset["arrival"]), 25)}, cab | {"units": np.full(len(queries), 10)}]
    return [digest(policy, log, {}) for log in logs for policy in policies]


if __name__ == "__main__":
    while sys.stdin.buffer.peek(1):
        function, arguments = pickle.load(sys.stdin.buffer)
        pickle.dump(globals()[function](*arguments), sys.stdout.buffer)
        sys.stdout.buffer.flush()
