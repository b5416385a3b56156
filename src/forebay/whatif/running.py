"""One policy on one log: the summary, the log's own waits beside it, and each request's outcome."""

import unicodedata
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forebay._fields import BUILT_IN_AMOUNTS
from forebay.policy import Policy
from forebay.policy.schema import tenants_of
from forebay.replaying.log import Log
from forebay.replaying.parts import Parts
from forebay.replaying.printing import format_table, number
from forebay.replaying.result import Result
from forebay.replaying.summary import Summary
from forebay.whatif.files import PathLike
from forebay.whatif.progress import Progress, silent
from forebay.whatif.rules import conditions
from forebay.whatif.vendors import VendorScript, policy_of
from forebay.whatif.words import counted
from forebay.whatif.workload import Workload, as_workload
from forebay.whatif.writing import Column, write_table

WAITS = {"wait_mean": "mean", "wait_p50": "p50", "wait_p95": "p95", "wait_p99": "p99", "wait_max": "max"}


@dataclass(frozen=True)
class Run:
    """Prints as tables."""

    policy: Policy
    workload: Workload
    parallel: float
    result: Result
    script: VendorScript | None = None  # that the policy came from

    @cached_property
    def summary(self) -> Summary:
        return self.result.summary()

    @cached_property
    def logged_waits(self) -> dict[str, Any] | None:
        """The waits that the log itself records: in `total`, and for `groups` as this policy forms them."""
        return None if (waits := self.workload.logged_waits) is None else self._by_group_and_total(waits)

    @property
    def warnings(self) -> list[str]:
        """About the log, and about rules that it seems meant for but misses."""
        return [*self.workload.origin.warnings, *mismatches(self.script or self.policy, self.workload)]

    def by_group(self) -> dict[str, Any]:
        """An index of the rows of each group that has any."""
        return self._groups().rows()

    def _groups(self) -> Parts:
        codes, names = self.result.coded("group")
        return Parts.by_name(codes, names or ())

    def waits_beside(self) -> list[list[str]]:
        """The cells of a table of logged and replayed waits; none if the log has no waits."""
        if self.logged_waits is None:
            return []
        logged, replayed = self.logged_waits, self._by_group_and_total(self.result["wait"])
        pairs = {"total": (logged["total"], replayed["total"])}
        if len(logged["groups"]) > 1:
            pairs |= {f"group {name}": (each, replayed["groups"][name]) for name, each in logged["groups"].items()}
        cells = [["", "waits", "requests", *WAITS.values()]]
        for label, pair in pairs.items():
            for title, figures in zip([(label, "logged"), ("", "replayed")], pair, strict=True):
                cells.append([*title, f"{figures['requests']:,}", *(number(figures[key]) for key in WAITS)])
        return cells

    def _by_group_and_total(self, waits: NDArray[np.float64]) -> dict[str, Any]:
        def figures(parts: Parts) -> dict[str, Any]:
            return dict(zip(parts.names, parts.wait_figures(waits), strict=True))

        return figures(Parts.whole("total", len(waits))) | {"groups": figures(self._groups())}

    def to_dict(self) -> dict[str, Any]:
        """The summary's, with `log`, `logged_waits` and `warnings`."""
        return self.summary.to_dict() | {
            "log": self.workload.origin.to_dict(),
            "logged_waits": self.logged_waits,
            "warnings": self.warnings,
        }

    def __str__(self) -> str:
        beside = [format_table(cells, left=2)] if (cells := self.waits_beside()) else []
        return "\n\n".join([str(self.workload.origin), str(self.summary), *beside])


def run(policy: Policy | VendorScript, log: Any, *, parallel: float = 0.0, progress: Progress = silent) -> Run:
    """Replays a workload, or anything that `forebay.replay` takes."""
    workload, script = as_workload(log), policy if isinstance(policy, VendorScript) else None
    result = workload.replay(policy_of(policy), parallel=parallel, progress=progress)
    return Run(policy_of(policy), workload, parallel, result, script)


def write_outcomes(run: Run, path: PathLike) -> None:
    """Writes a row for each request, in the log's order, as CSV or Parquet."""
    workload = run.workload
    columns: dict[str, Column] = {"row": (workload.rows, None), "arrival": (workload.arrivals_us / 1e6, None)}
    columns |= {name: run.result.coded(name) for name in run.result}
    if user := workload.log.texts.get("user"):
        columns["user"] = user.codes.astype(np.int64) % len(user.values), user.values
    if workload.logged_waits is not None:
        columns["logged_wait"] = workload.logged_waits, None
    write_table(path, columns, workload.files)


def mismatches(source: Policy | VendorScript, workload: Workload) -> Iterator[str]:
    """Where a policy does not suit a log."""
    yield from about_load(policy_of(source), workload)
    yield from about_columns(source, workload)


def about_columns(source: Policy | VendorScript, workload: Workload) -> Iterator[str]:
    """What a script leaves unsaid, and what the rules and keys read that the log lacks or spells another way."""
    policy, optional = policy_of(source), set[str]()
    if isinstance(source, VendorScript):
        yield from source.warnings
        optional.update(source.profile._optional_attributes())
        yield from source.profile._assumptions(workload.log.numbers)
    yield from _about_amounts(policy, workload.log)
    keys = (per.key for name, group in policy.groups.items() for per in tenants_of(name, group).values())
    wanted: dict[str, set[str]] = defaultdict(set, {key: set() for key in keys})
    for rule in policy.rules:
        for name, values in conditions(rule.match, policy.ignore_case).items():
            wanted[name] |= values or set()
    if missing := [name for name in wanted if name not in optional and workload.log.text(name) is None]:
        yield f"the policy reads {', '.join(missing)}, which the log lacks; map it with --column {missing[0]}=NAME"
    for name, known in wanted.items():
        if known and (texts := workload.log.text(name)):
            loosely = {_loose(value): value for value in sorted(known)}
            for text in (each for value in texts.values if value for each in (value if name == "roles" else [value])):
                if (text.casefold() if policy.ignore_case else text) not in known and _loose(text) in loosely:
                    yield (
                        f"the log's {name} {text!r} does not match the rules' {loosely[_loose(text)]!r}: "
                        "text is compared exactly, or without case under ignore_case = true"
                    )
                    break


def _about_amounts(policy: Policy, log: Log) -> Iterator[str]:
    names = [name for name in policy._amounts if name not in BUILT_IN_AMOUNTS]
    yield from log.ignored_amounts(names)
    for name in names:
        if name not in log.amounts("needs") | log.amounts("used"):
            yield f"the policy counts {name}, which the log lacks; map it with --column needs.{name}=NAME"


def about_load(policy: Policy, workload: Workload) -> Iterator[str]:
    """Where a knee or the sessions do not suit the log."""
    log, has_knee = workload.log, any(pool.knee for pool in policy.pools.values())
    if has_knee and log.logged_knee is None and not workload.origin.synthetic:
        yield (
            "a pool has a knee, so any contention that is in the logged durations is counted twice; "
            "give --logged-knee, which may be inf if the log has none"
        )
    if not has_knee and workload.origin.logged_knee is not None:
        yield "the logged contention is taken out and no pool has a knee, so work runs at full speed under any load"
    if log.sessions and log.sessions.overlaps:
        yield (
            f"{counted(log.sessions.overlaps, 'request')} arrived before the last of the same session had ended; "
            "in the replay, a session runs one request at a time"
        )


def _loose(text: str) -> str:
    """pandas writes 7 as 7.0 in a column that has a gap."""
    return unicodedata.normalize("NFKC", text).casefold().strip(" .").removesuffix(".0")
