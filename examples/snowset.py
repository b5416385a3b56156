"""Replays real Snowflake queries on a pool sized for the peak, and on a small pool with auto scaling.

The trace is one database of Snowset (Vuppalapati et al., NSDI 2020), which is for research and education and is not
part of forebay. Any CSV file will do, gzipped or not, that has `createdTime` (ISO 8601) and `durationTotal` (ms).
"""

import argparse
import csv
import gzip
from datetime import UTC, datetime
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

import forebay

Log = dict[str, NDArray[np.float64]]

SMALL_SLOTS = 4
SLOT_HOUR_PRICE = 0.5
NOTES = f"""
Each query takes one slot. The price is made up: {SLOT_HOUR_PRICE} for each slot and hour that a pool is up.
The logged durations include the waits that the queries had in Snowflake.
Trace: Snowset (Vuppalapati et al., NSDI 2020)."""


def unix_time(text: str) -> float:
    moment = datetime.fromisoformat(text)
    return moment.replace(tzinfo=moment.tzinfo or UTC).timestamp()


def read_trace(path: Path) -> Log:
    """In the file's order: `replay` needs no sorting."""
    with gzip.open(path, "rt", newline="") if path.suffix == ".gz" else path.open(newline="") as file:
        rows = [(unix_time(row["createdTime"]), float(row["durationTotal"]) / 1000) for row in csv.DictReader(file)]
    arrival, duration = np.array(rows).T
    return {"arrival": arrival, "duration": duration}


def peak(log: Log) -> int:
    """The most queries that run at once if none waits."""
    result = forebay.replay(forebay.Policy.from_dict({"pools": {"main": {}}}), log)
    starts, ends = np.sort(result["start"]), np.sort(result["end"])
    return int((np.arange(1, len(starts) + 1) - np.searchsorted(ends, starts, side="right")).max())


def figures(log: Log, slots: int, scale: dict[str, int] | None = None) -> dict[str, str]:
    pool = {"slots": slots, "price": {"per_hour": slots * SLOT_HOUR_PRICE}, **({"scale": scale} if scale else {})}
    summary = forebay.replay(forebay.Policy.from_dict({"pools": {"main": pool}}), log).summary()
    total, replicas = summary.total, [each for name, each in summary.pools.items() if name != "main"]
    return {
        "slots, always up": f"{slots}",
        "replicas, at most": f"{len(replicas)}",
        "replica starts": f"{sum(replica.starts for replica in replicas):,}",
        "queries finished": f"{total.outcomes['finished']:,}",
        "wait mean (s)": f"{total.wait_mean:,.2f}",
        "wait p50 (s)": f"{total.wait_p50:,.2f}",
        "wait p95 (s)": f"{total.wait_p95:,.2f}",
        "wait p99 (s)": f"{total.wait_p99:,.2f}",
        "wait max (s)": f"{total.wait_max:,.2f}",
        "slots used": f"{total.utilisation:.1%}",
        "spend": f"{total.spend:,.2f}",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    log = read_trace(parser.parse_args().trace)

    fixed = figures(log, peak(log))
    scaling = figures(log, SMALL_SLOTS, {"above_queued": 0, "max_replicas": 10, "start_delay": 30, "idle_timeout": 300})

    print(f"{'':20}{'sized for the peak':>20}{'auto scaling':>20}")
    for name in fixed:
        print(f"{name:20}{fixed[name]:>20}{scaling[name]:>20}")
    print(NOTES)


if __name__ == "__main__":
    main()
