"""`tune`: tries every policy of a grid on the earlier part of a log, and the best of them on the later part too."""

from collections.abc import Iterator, Mapping, Sequence
from math import inf
from typing import Any

from forebay.errors import InputError
from forebay.policy import Policy
from forebay.whatif.progress import Progress, silent
from forebay.whatif.running import mismatches
from forebay.whatif.tuning.goals import UNFINISHED, Goal, parse_goals
from forebay.whatif.tuning.grid import Axis, Grid
from forebay.whatif.tuning.outcome import Figures, Trial, Tuning
from forebay.whatif.tuning.sweep import Experiment, Score, sweep
from forebay.whatif.words import counted
from forebay.whatif.workload import Workload, as_workload

MAX_JOBS = 1024


def tune(
    policy: Policy,
    log: Any,
    vary: str | Axis | Sequence[str | Axis],
    goals: str | Sequence[str],
    *,
    holdout: float = 0.3,
    parallel: float = 0.0,
    jobs: int | None = None,
    scheduler: str | None = None,
    progress: Progress = silent,
) -> Tuning:
    """Finds the cheapest variant of a policy that meets the goals. docs/whatif.md describes the arguments."""
    grid, wanted = plan(policy, vary, goals)
    if not 0 <= holdout < 1:
        raise InputError(f"holdout: expected a share from 0 to below 1, got {holdout:g}")
    if jobs is not None and not 1 <= jobs <= MAX_JOBS:
        raise InputError(f"jobs: expected a whole number from 1 to {MAX_JOBS}, got {jobs}")
    workload = as_workload(log)
    earlier, later = workload.split(holdout)

    def attempt(part: Workload, numbers: Sequence[int]) -> dict[int, Score | str]:
        with part.renumbering():
            experiment = Experiment(grid, wanted, part.log, part.wall_offset, parallel)
            return sweep(experiment, numbers, jobs, scheduler, progress)

    outcomes = attempt(earlier, range(grid.size))
    scores = {number: score for number, score in outcomes.items() if isinstance(score, Score)}
    warnings = [*workload.origin.warnings, *mismatches(policy, workload), *_doubts(outcomes, scores, wanted)]
    warnings += _free_sizes(policy, grid)
    best, frontier = _choose(scores, wanted)
    tested = attempt(later, frontier) if later else {}
    trials = {
        number: Trial(
            grid.values(number),
            _figures(score, wanted, if_absent=False),
            _figures(again, wanted, if_absent=True) if isinstance(again := tested.get(number), Score) else None,
        )
        for number, score in scores.items()
    }
    return Tuning(
        origin=workload.origin,
        goals=wanted,
        requests=(len(earlier), len(later) if later else 0),
        trials=list(trials.values()),
        frontier=[trials[number] for number in frontier],
        best=None if best is None else trials[best],
        policy=None if best is None else grid.policy(best),
        warnings=warnings,
    )


def plan(
    policy: Policy, vary: str | Axis | Sequence[str | Axis], goals: str | Sequence[str]
) -> tuple[Grid, list[Goal]]:
    """Reads what to vary and the goals, which needs no log."""
    grid = Grid(policy, [vary] if isinstance(vary, str | Mapping) else vary)
    return grid, parse_goals([goals] if isinstance(goals, str) else goals, [*policy.groups, *policy.pools])


def _doubts(outcomes: Mapping[int, Score | str], scores: Mapping[int, Score], goals: Sequence[Goal]) -> list[str]:
    """Warnings about a sweep, or an error if it says nothing."""
    invalid = [cause for cause in outcomes.values() if isinstance(cause, str)]
    if not scores:
        raise InputError(f"--vary: no combination is a valid policy: {invalid[0]}")
    for at, goal in enumerate(goals):
        if all(score.measures[at] is None for score in scores.values()):
            raise InputError(f"--goal: no request of the part that is tuned on belongs to group {goal.group!r}")
    found = [f"left out {counted(len(invalid), 'invalid combination')}; the first: {invalid[0]}"] if invalid else []
    if not any(score.spend for score in scores.values()):
        found.append("nothing has a price, so the cheapest policy is the one that offers the fewest hours of capacity")
    return found


def _free_sizes(policy: Policy, grid: Grid) -> Iterator[str]:
    """A price by the hour does not follow a pool's size by itself."""
    varied = {path[:3] for path in grid.paths.values()}
    for name, pool in policy.pools.items():
        sizes = [key for key in ("capacity", "slots", "speed") if ("pools", name, key) in varied]
        if sizes and pool.price and pool.price.per_hour and ("pools", name, "price") not in varied:
            key = f"pools.{name}.{sizes[0]}"
            yield (
                f"{key} is varied and the pool's price per hour is not, so more of it is free; "
                f"tie them with --vary '{key}=...; pools.{name}.price.per_hour=...'"
            )


def _choose(scores: Mapping[int, Score], goals: Sequence[Goal]) -> tuple[int | None, list[int]]:
    """The cheapest that meets the goals, and the frontier: each that no cheaper one matches on the first goal.

    Policies that leave too much unfinished look cheap and quick, so they are on it only if all do.
    """

    def first_measure(number: int) -> float:
        measure = scores[number].measures[0]
        return inf if measure is None else measure

    def meets(number: int, only: str | None = None) -> bool:
        pairs = zip(goals, scores[number].measures, strict=True)
        return all(goal.is_met(value) for goal, value in pairs if only in (None, goal.what))

    is_priced = any(score.spend for score in scores.values())
    hours = {number: score.offered_hours or inf for number, score in scores.items()}  # an unlimited pool counts none
    costs = {number: score.spend if is_priced else hours[number] for number, score in scores.items()}
    ranked = sorted(scores, key=lambda number: (costs[number], first_measure(number), hours[number]))
    best = next(filter(meets, ranked), None)
    frontier: list[int] = []
    for number in [number for number in ranked if meets(number, UNFINISHED)] or ranked:
        if not frontier or number == best or first_measure(number) < min(map(first_measure, frontier[-2:])):
            frontier.append(number)
    return best, frontier


def _figures(score: Score, goals: Sequence[Goal], if_absent: bool) -> Figures:
    """`if_absent` is whether a goal counts as met when its group has no requests."""
    pairs = list(zip(goals, score.measures, strict=True))
    meets = all(if_absent if value is None else goal.is_met(value) for goal, value in pairs)
    return Figures(score.spend, score.offered_hours, {goal.name: value for goal, value in pairs}, meets)
