"""`replay`: checks a log and its options, and feeds them to the kernel one policy and one batch at a time."""

import warnings
from bisect import bisect_left
from collections.abc import Callable, Iterable, Mapping, Sequence
from datetime import datetime
from typing import Any

import numpy as np
from numpy.typing import NDArray

from forebay import _kernel
from forebay._bounds import MAX_COUNT, MAX_SECONDS
from forebay._columns.numbers import ABSENT, Numbers, Rows
from forebay._compile import Layout
from forebay.errors import InputError, InputTypeError
from forebay.policy import Policy
from forebay.replaying.batches import Batch, Encoder
from forebay.replaying.changes import Changes, timed
from forebay.replaying.log import Log
from forebay.replaying.outcomes import Outcomes, empty_arrays
from forebay.replaying.resources import ResourceUse
from forebay.replaying.result import Result
from forebay.replaying.second_core import SecondCore
from forebay.replaying.summary import describe_run_time
from forebay.scheduler.restart import Past, Restart

Moment = float | datetime | np.datetime64


def replay(
    policy: Policy,
    log: Any,
    *,
    wall_offset: float = 0.0,
    parallel: float = 0.0,
    logged_knee: float | None = None,
    policies: Iterable[tuple[Moment, Policy]] = (),
    actions: Iterable[Sequence[Any]] = (),
    gauges: Any = None,
    restore_at: Moment | None = None,
    spent: Mapping[str, float] | None = None,
    progress: Callable[[int], object] | None = None,
) -> Result:
    """Decides every row of a log as a `Scheduler` would. docs/replay.md describes the columns and the options."""
    layout = Layout(policy)
    later, switches_us = _in_order(policies)
    wall_offset_us = _kernel.to_microseconds("wall_offset", wall_offset, -MAX_SECONDS)
    if (share := _kernel.to_amount("parallel", parallel)) > 1:
        raise InputError(f"parallel: expected a share from 0 to 1, got {share:g}")
    if progress is not None and not callable(progress):
        raise InputTypeError(f"progress: expected a function, got {type(progress).__name__}")
    rows, changes = log if isinstance(log, Log) else Log(log, checks_later=True), Changes(actions, gauges)
    rows = rows if logged_knee is None else rows.without_contention(logged_knee)
    if not isinstance(log, Log):  # whoever prepares a log for many replays gives these warnings once
        for warning in rows.ignored_amounts({name for each in (policy, *later) for name in each._amounts}):
            warnings.warn(warning, stacklevel=2)
    begin_us = _begin(rows, [*changes.first_times_us, *switches_us[:1]], restore_at, spent)

    replayer = _kernel.Replayer(_kernel.CompiledPolicy(layout))
    columns = begin(replayer, [policy, *later], rows, begin_us, wall_offset_us, share, restore_at is not None, progress)
    done, goes_on, resources = _rows_before(rows, begin_us), True, ResourceUse()
    for following, start_us, stop_us in zip([None, *later], [0, *switches_us], [*switches_us, MAX_COUNT], strict=True):
        layout = layout if following is None else Layout(following, layout)
        expected, stop_us = changes.between(layout, start_us, stop_us), max(stop_us, begin_us)
        if not goes_on:  # every row has ended, and the later changes are only checked
            continue
        encoder = Encoder(rows, layout)
        if following is not None:
            live = np.array(replayer.live_rows(), np.intp)
            resources.read(replayer, 1)
            replayer.reconfigure(_kernel.CompiledPolicy(layout), encoder.batch(live, strict=False))
            resources.read(replayer, -1)
        elif restore_at is not None:
            _restore(replayer, rows, encoder, done, begin_us, spent)
        replayer.expect(expected)
        start, done = done, rows.count if rows.sessions else max(_rows_before(rows, stop_us), done)
        feed(replayer, rows, encoder, range(start, done), stop_us, progress)
        goes_on = replayer.run_until(stop_us, done == rows.count)
    span_us, run_time = (replayer._now_us or 0) - begin_us, describe_run_time([policy, *later], share, rows)
    outcomes, layout, accounts = Outcomes(columns, replayer.outliers()), replayer._compiled.layout, replayer._accounts()
    resources.add(layout, accounts, 1)
    return Result(outcomes, rows, layout, accounts, span_us, run_time, resources)


def begin(
    replayer: _kernel.Replayer,
    policies: Iterable[Policy],
    log: Log,
    now_us: int,
    wall_offset_us: int,
    parallel: float,
    restores: bool,
    progress: Callable[[int], object] | None,
) -> dict[str, NDArray[Any]]:
    """Starts the clock, and says whether rows may do more than run for their durations. Gives the result's arrays."""
    pools = [pool for policy in policies for pool in policy.pools.values()]
    has_speeds, has_knees = any(pool.speed != 1 for pool in pools), any(pool.knee for pool in pools)
    has_extra_columns = {"out_of_memory", "resize_to"} & log.numbers.keys() or log.amounts("used")
    has_extras, columns = bool(restores or parallel or has_speeds or has_extra_columns), empty_arrays(log.count)
    if sessions := log.sessions:
        columns["arrival"], arrivals_us = np.zeros(log.count), log.numbers["arrival"].encode(sessions.first_rows)
        replayer.begin_sessions(sessions.next_rows, sessions.pause_us, sessions.first_rows, arrivals_us, progress)
    replayer.begin(now_us, wall_offset_us, parallel, has_extras, has_knees, columns)
    return columns


def feed(
    replayer: _kernel.Replayer,
    log: Log,
    encoder: Encoder,
    positions: range,
    stop_us: int,
    progress: Callable[[int], object] | None,
) -> None:
    """Submits the rows of one policy. With sessions only the kernel knows which they are, so it gets the whole log."""
    replayer.expect_used(encoder.used())
    if log.sessions:
        replayer.expect_sessions(encoder.batch(slice(0, log.count)), stop_us)
        return

    def prepare(rows: Rows) -> Batch:
        batch = encoder.batch(rows)
        if other.is_worthwhile:
            replayer.touch(batch)
        return batch

    done = positions.start
    with log.checking(), SecondCore(len(positions)) as other:
        for batch in other.one_ahead(prepare, log.batches(positions.start, positions.stop)):
            replayer.run(batch)
            done += len(batch.arrival_us)
            if progress is not None:
                progress(done)


def _in_order(policies: Iterable[tuple[Moment, Policy]]) -> tuple[list[Policy], list[int]]:
    entries = timed("policies", policies, "(time, policy)", (2,))
    for _, place, (policy,) in entries:
        if not isinstance(policy, Policy):
            raise InputTypeError(f"policies[{place}]: expected a Policy, got {type(policy).__name__}")
    return [policy for _, _, (policy,) in entries], [time_us for time_us, _, _ in entries]


def _begin(log: Log, other_times_us: list[int], restore_at: Moment | None, spent: object) -> int:
    if restore_at is not None:
        if "session" in log.texts:
            raise InputError("log: the column 'session' cannot be combined with restore_at")
        return int(Numbers("restore_at", "moment", [restore_at], required=True).encode(slice(None))[0])
    if spent is not None:
        raise InputError("spent: it needs restore_at")
    for name in ("started", "granted", "pool"):
        if name in log.numbers or name in log.texts:
            raise InputError(f"log: the column {name!r} is for rows that are restored, and needs restore_at")
    return min(other_times_us + ([log.arrival_us(0)] if log.count else []), default=0)


def _rows_before(log: Log, time_us: int) -> int:
    return bisect_left(range(log.count), time_us, key=log.arrival_us)


def _restore(
    replayer: _kernel.Replayer, log: Log, encoder: Encoder, count: int, now_us: int, spent: Mapping[str, float] | None
) -> None:
    layout, numbers = replayer._compiled.layout, np.arange(log.count)
    later = numbers[log.rows(count, log.count)]
    given = {"started": column.encode(later) != ABSENT} if (column := log.numbers.get("started")) else {}
    given |= {"pool": texts.keys(False)[1][texts.codes[later]] >= 0} if (texts := log.text("pool")) else {}
    for name, is_given in given.items():
        if is_given.any():
            raise InputError(f"column {name!r}, row {later[is_given.argmax()]}: it arrives at or after restore_at")
    rows: Rows = numbers[log.rows(0, count)]
    batch = encoder.batch(rows)
    started, granted = (
        log.numbers[name].encode(rows) if name in log.numbers else np.full(count, ABSENT)
        for name in ("started", "granted")
    )
    pasts = []
    for at, (row, home) in enumerate(zip(numbers[rows].tolist(), replayer.home_pools(batch), strict=True)):
        pool, node = (
            texts.values[texts.codes[row]] if (texts := log.text(name)) else None for name in ("pool", "node")
        )
        pool = layout.pool_names[home] if pool is None else pool
        if started[at] == ABSENT:
            pasts.append(Past(f"row {row}", int(batch.arrival_us[at]), None, 0, pool, None))
            continue
        if started[at] > now_us:
            raise InputError(f"column 'started', row {row}: it is after restore_at")
        nodes = list(layout.tables[pool].nodes or ()) if pool in layout.tables else []
        nodes = [node] if nodes and node is not None else nodes
        pasts.append(Past(f"row {row}", int(batch.arrival_us[at]), int(started[at]), int(granted[at]), pool, nodes))
    replayer.run_until(now_us, False)
    replayer.restore(batch, Restart(layout, pasts, spent))
