"""Several policies on one log, side by side."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

from forebay.errors import InputError
from forebay.policy import Policy
from forebay.replaying.printing import format_table, number
from forebay.replaying.summary import Summary
from forebay.whatif.progress import Progress, silent
from forebay.whatif.running import WAITS, mismatches, run
from forebay.whatif.workload import Origin, as_workload

Entry = Mapping[str, Any]
LINES: dict[str, Callable[[Entry], str]] = {
    "requests": lambda entry: f"{entry['requests']:,}",
    **{f"wait {label}": (lambda entry, key=key: number(entry[key])) for key, label in WAITS.items()},
    "refused": lambda entry: _count(entry, "rejected", "timed_out"),
    "stopped or failed": lambda entry: _count(entry, "stopped", "failed"),
    "never started": lambda entry: _count(entry, "queued"),
    "spend": lambda entry: number(entry["spend"]),
}
RARE = ("stopped or failed", "never started")


@dataclass(frozen=True)
class Comparison:
    """Prints as a table. `logged_waits` are grouped as the first policy groups them."""

    origin: Origin
    summaries: dict[str, Summary]
    logged_waits: dict[str, Any] | None
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """As plain data, fit for JSON."""
        return {
            "log": self.origin.to_dict(),
            "policies": {name: summary.to_dict() for name, summary in self.summaries.items()},
            "logged_waits": self.logged_waits,
            "warnings": self.warnings,
        }

    def __str__(self) -> str:
        columns = [_sections(summary.to_dict()) for summary in self.summaries.values()]
        logged = [_sections(self.logged_waits)] if self.logged_waits else []
        cells = [["", "", *self.summaries, *["as logged"] * len(logged)]]
        for section in dict.fromkeys(label for column in columns for label in column):
            title = section
            for label, show in LINES.items():
                shown = [show(column[section]) if section in column else "-" for column in columns]
                is_logged = label.startswith("wait")
                beside = [show(each[section]) if is_logged and section in each else "" for each in logged]
                if label not in RARE or set(shown) - {"0", "-"}:
                    cells.append([title, label, *shown, *beside])
                    title = ""
            cells.append([""] * len(cells[0]))
        note = "Waits are in seconds, over the requests that ran. Refused is rejected or timed out."
        return f"{self.origin}\n\n{format_table(cells, left=2)}\n{note}"


def compare(
    log: Any, policies: Mapping[str, Policy], *, parallel: float = 0.0, progress: Progress = silent
) -> Comparison:
    """Replays a log under each of some named policies."""
    if not policies:
        raise InputError("policies: there are none to compare")
    workload, summaries, logged = as_workload(log), dict[str, Summary](), None
    warnings = list(workload.origin.warnings)
    for name, policy in policies.items():
        progress("Comparing", len(summaries), len(policies))
        try:
            one = run(policy, workload, parallel=parallel)
        except InputError as error:
            raise type(error)(f"{name}: {error}") from None
        summaries[name], logged = one.summary, logged or one.logged_waits
        warnings += [f"{name}: {warning}" for warning in mismatches(policy, workload)]
        del one  # before the next result takes as much memory again
    return Comparison(workload.origin, summaries, logged, warnings)


def _sections(summary: Entry) -> dict[str, Entry]:
    return {"total": summary["total"]} | {f"group {name}": entry for name, entry in summary["groups"].items()}


def _count(entry: Entry, *states: str) -> str:
    return f"{sum(entry['outcomes'].get(state, 0) for state in states):,}"
