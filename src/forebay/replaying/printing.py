"""A summary as text."""

from collections.abc import Callable
from typing import Any

Entry = dict[str, Any]


def format_summary(summary: Entry) -> str:
    sections = {"": {"total": summary["total"]}, "group": summary["groups"], "pool": summary["pools"]}
    rows = [
        (f"{kind} {_printable(name)}".strip(), entry)
        for kind, entries in sections.items()
        for name, entry in entries.items()
    ]
    columns: dict[str, Callable[[Entry], str]] = {
        "requests": lambda entry: f"{entry['requests']:,}",
        "wait mean": lambda entry: _number(entry["wait_mean"]),
        "p50": lambda entry: _number(entry["wait_p50"]),
        "p95": lambda entry: _number(entry["wait_p95"]),
        "p99": lambda entry: _number(entry["wait_p99"]),
        "max": lambda entry: _number(entry["wait_max"]),
        "used": lambda entry: "-" if entry["utilisation"] is None else f"{entry['utilisation']:.1%}",
        "unit-hours": lambda entry: _number(entry["unit_hours"]),
    }
    if summary["total"]["spend"]:
        columns["spend"] = lambda entry: _number(entry["spend"])
    cells = [["", *columns], *([label, *(show(entry) for show in columns.values())] for label, entry in rows)]
    widths = [max(map(len, column)) for column in zip(*cells, strict=True)]
    lines = ["  ".join([row[0].ljust(widths[0]), *map(str.rjust, row[1:], widths[1:])]) for row in cells]
    lines += ["", *(f"{label.ljust(widths[0])}  {details}" for label, entry in rows if (details := _details(entry)))]
    return "\n".join(
        [
            *lines,
            "",
            f"Waits are in seconds, over a span of {summary['span']:,.0f} s. Run time: {summary['run_time_model']}.",
        ]
    )


def _printable(name: str) -> str:
    return name if name.isprintable() else repr(name)


def _number(value: float | None) -> str:
    return "-" if value is None else f"{value:,.2f}"


def _counts(counts: dict[str, int]) -> str:
    return ", ".join(f"{count:,} {_printable(name)}" for name, count in counts.items())


def _details(entry: Entry) -> str:
    parts = [_counts(entry["outcomes"]), f"routes: {_counts(entry['routes'])}"] if entry["requests"] else []
    if reasons := {name: count for name, count in entry["reasons"].items() if name not in entry["outcomes"]}:
        parts.append(f"reasons: {_counts(reasons)}")
    if entry.get("nodes"):
        parts.append(f"nodes: {_counts(entry['nodes'])}")
    if entry.get("keys"):
        parts.append(f"at most {entry['keys']:,} keys")
    if entry.get("starts", 1) != 1 or entry.get("closed_hours"):
        parts.append(
            f"{entry['starts']:,} starts, up {entry['up_hours']:,.1f} h, closed {entry['closed_hours']:,.1f} h"
        )
    if entry["lost"]:
        parts.append(f"{entry['lost']:,.0f} s lost before reruns")
    return "; ".join(parts)
