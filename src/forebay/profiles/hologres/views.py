"""Hologres's views of the statements that use serverless resources."""

from collections import Counter
from math import isnan
from typing import Any

import numpy as np

from forebay.profiles.history import History
from forebay.profiles.hologres.settings import SERVERLESS

SOURCES = {
    "request": "user_submit",
    "rule": "user_submit",
    "group": "query_queue",
    "divert": "big_query_isolation_service",
    "rerun": "query_queue_rerun",
}
COMMON = {
    "query_id": "id",
    "datname": "database",
    "usename": "user",
    "application_name": "application",
    "command_tag": "kind",
    "query_start": "submitted",
}


def activity(history: History) -> list[dict[str, Any]]:
    live = (history["pool"] == SERVERLESS) & (history.running | history.queued)
    return [
        {
            **dict(zip(COMMON, common, strict=True)),
            "computing_resource": "Serverless",
            "current_stage": "EXECUTE" if started <= history.now else "QUEUE",
            "serverless_allocated_cores": granted if started <= history.now else 0,
        }
        for started, granted, *common in history.rows(live, "started", "granted", *COMMON.values())
    ]


def usage(history: History) -> list[dict[str, Any]]:
    counts, cores = Counter[tuple[str | None, str]](), Counter[tuple[str | None, str]]()
    for row in activity(history):
        counts[key := (row["datname"], row["current_stage"])] += 1
        cores[key] += row["serverless_allocated_cores"]
    return [
        {"db_name": key[0], "current_stage": key[1], "total_computing_resource": cores[key], "query_qty": counts[key]}
        for key in sorted(counts, key=lambda key: (key[0] or "", key[1]))
    ]


def metrics(history: History, quota: int) -> dict[str, float]:
    there = history["pool"] == SERVERLESS
    running = there & history.running
    return {
        "Serverless Computing Longest Active Query Time(milliseconds)": _milliseconds(
            history.now - np.min(history["started"][running], initial=history.now)
        ),
        "Serverless Computing Queue Size(count)": int((there & history.queued).sum()),
        "Serverless Computing Quota Usage(%)": 100 * int(history["granted"][running].sum()) / quota if quota else 0.0,
    }


def query_log(history: History, step: int) -> list[dict[str, Any]]:
    names = ("state", "route", "rerun_of", "granted", "submitted", "started", "ended", *COMMON.values())
    return [
        {
            **dict(zip(COMMON, common, strict=True)),
            "status": "SUCCESS" if state == "finished" else "FAILED",
            "queue_time_ms": _milliseconds((ended if isnan(started) else started) - submitted),
            "serverless_allocated_cores": granted,
            "serverless_allocated_workers": -(-granted // step),
            "serverless_resource_used_time_ms": 0 if isnan(started) else _milliseconds(ended - started),
            "serverless_computing_source": SOURCES.get(route),
            "query_id_of_triggered_rerun": rerun_of,
        }
        for state, route, rerun_of, granted, submitted, started, ended, *common in history.rows(
            (history["pool"] == SERVERLESS) & history.ended, *names
        )
    ]


def _milliseconds(seconds: float) -> int:
    return round(seconds * 1000)
