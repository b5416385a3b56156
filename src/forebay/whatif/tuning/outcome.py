"""What a tuning found, as data and as text."""

from dataclasses import dataclass, replace
from math import inf, isfinite
from typing import Any

import numpy as np

from forebay.policy import Policy
from forebay.replaying.printing import format_table, number, printable
from forebay.whatif.tuning.goals import UNFINISHED, Goal
from forebay.whatif.words import counted
from forebay.whatif.workload import Origin

MOST_SHOWN = 20


@dataclass(frozen=True)
class Figures:
    """A policy on one part of the log. A measure is None if its group has no requests there."""

    spend: float
    offered_hours: float
    measures: dict[str, float | None]
    meets_goals: bool


@dataclass(frozen=True)
class Trial:
    """`later` is there for the frontier, if part of the log was held out."""

    values: dict[str, Any]
    earlier: Figures
    later: Figures | None = None


@dataclass(frozen=True)
class Tuning:
    """Prints as the frontier and the verdict. `best` and `policy` are None if no policy meets the goals."""

    origin: Origin
    goals: list[Goal]
    requests: tuple[int, int]  # in the earlier part and the later
    trials: list[Trial]
    frontier: list[Trial]
    best: Trial | None
    policy: Policy | None
    warnings: list[str]

    def to_dict(self) -> dict[str, Any]:
        """As plain data, fit for JSON."""
        return {
            "log": self.origin.to_dict(),
            "goals": [str(goal) for goal in self.goals],
            "requests": dict(zip(("earlier", "later"), self.requests, strict=True)),
            "best": _plain(self.best),
            "policy": _plain(self.policy and self.policy.to_dict()),
            "frontier": _plain(self.frontier),
            "trials": _plain(self.trials),
            "warnings": self.warnings,
        }

    def __str__(self) -> str:
        earlier, later = self.requests
        parts = f"the earlier {earlier:,} requests; the later {later:,} only test it" if later else "the whole log"
        met = sum(trial.earlier.meets_goals for trial in self.trials)
        opening = [
            str(self.origin),
            f"Goals: {printable(', '.join(map(str, self.goals)))}",
            f"Of {counted(len(self.trials), 'policy', 'policies')}, {counted(met, 'meets', 'meet')} the goals. "
            f"The choice is made on {parts}.",
        ]
        return "\n\n".join(["\n".join(opening), self._table(), self._verdict()])

    def _table(self) -> str:
        is_priced = any(trial.earlier.spend for trial in self.trials)
        picks = set(np.linspace(0, len(self.frontier) - 1, MOST_SHOWN).round().tolist())
        shown = [trial for at, trial in enumerate(self.frontier) if at in picks or trial is self.best]
        goals = [goal for goal in self.goals if goal.what != UNFINISHED or _any_above_zero(shown, goal)]
        cost = "spend" if is_priced else "offered hours"
        groups = ["", *(goal.group or "" for goal in goals), ""]
        names = [cost, *(replace(goal, group=None).name for goal in goals), "goals"]

        def cells(figures: Figures) -> list[str]:
            measures = (_measure(figures.measures[goal.name], goal) for goal in goals)
            amount = figures.spend if is_priced else figures.offered_hours or None
            return [number(amount), *measures, "met" if figures.meets_goals else "missed"]

        def table(keys: list[str], rows: list[list[str]]) -> str:
            marks = [f"{at}{' *' * (trial is self.best)}" for at, trial in enumerate(shown, 1)]
            head = [["", *[""] * len(keys), *groups]] * any(groups) + [["", *keys, *names]]
            return format_table([*head, *([mark, *row] for mark, row in zip(marks, rows, strict=True))])

        thinned = f" ({len(shown)} of its {len(self.frontier)} points)" if len(shown) < len(self.frontier) else ""
        earlier = [[*map(_text, trial.values.values()), *cells(trial.earlier)] for trial in shown]
        text = f"Frontier of {cost} against {printable(goals[0].name)}{thinned}:\n"
        text += table(_short_names(list(shown[0].values)), earlier)
        if later := [cells(trial.later) for trial in shown if trial.later]:
            text += f"\n\nThe same policies on the later part:\n{table([], later)}"
        return text

    def _verdict(self) -> str:
        if self.best is None:
            least = {
                goal: min(_or_inf(trial.earlier.measures[goal.name]) for trial in self.trials) for goal in self.goals
            }
            missed = [_miss(goal, value) for goal, value in least.items() if not goal.is_met(value)]
            return printable(f"No policy meets the goals: {'; '.join(missed) or 'each is met, but never all at once'}.")
        values = (f"    {printable(key)} = {printable(_text(value))}" for key, value in self.best.values.items())
        verdict = "\n".join(["* The cheapest that meets the goals:", *values])
        if self.best.later is None:
            return verdict
        if self.best.later.meets_goals:
            if absent := [goal.name for goal in self.goals if self.best.later.measures[goal.name] is None]:
                untested = printable(", ".join(absent))
                return f"{verdict}\nThe later part has no request to test {untested} on, and misses no other goal."
            return f"{verdict}\nIt meets them on the later part too."
        return f"{verdict}\nIt misses them on the later part: leave a margin, or tune on a longer log."


def _measure(value: float | None, goal: Goal) -> str:
    return "none ran" if value == inf else number(value) + "%" * (goal.what == UNFINISHED and value is not None)


def _miss(goal: Goal, least: float) -> str:
    if least == inf:
        return f"no request ran for {goal.name}"
    return f"the least {goal.name} is {least:g}{goal.unit}"


def _any_above_zero(trials: list[Trial], goal: Goal) -> bool:
    return any(part.measures[goal.name] for trial in trials for part in (trial.earlier, trial.later) if part)


def _or_inf(value: float | None) -> float:
    return inf if value is None else value


def _short_names(keys: list[str]) -> list[str]:
    """The shortest ending of each that no other has."""

    def endings(key: str) -> list[str]:
        return [key.split(".", dots)[-1] for dots in range(key.count("."), -1, -1)]

    others = {key: {ending for other in keys if other != key for ending in endings(other)} for key in keys}
    return [next((ending for ending in endings(key) if ending not in others[key]), key) for key in keys]


def _text(value: Any) -> str:
    return str(value).lower() if value is None or isinstance(value, bool) else str(value)


def _plain(value: Any) -> Any:
    """JSON has no infinity, which a policy spells "inf"."""
    if isinstance(value, Trial | Figures):
        value = vars(value)
    if isinstance(value, dict):
        return {key: _plain(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return [_plain(each) for each in value]
    return str(value) if isinstance(value, float) and not isfinite(value) else value
