"""The page around the charts. Whatever comes from a log or a policy passes through `escape`."""

from __future__ import annotations

import os
from collections import Counter
from collections.abc import Iterator, Sequence
from html import escape
from importlib.resources import files
from typing import TYPE_CHECKING

from forebay.enums import Reason
from forebay.errors import InputError
from forebay.replaying.printing import number, printable, summary_cells
from forebay.whatif.files import PathLike, staged
from forebay.whatif.progress import Progress, silent
from forebay.whatif.running import Run
from forebay.whatif.watching import History, Measure, history

if TYPE_CHECKING:
    from forebay.whatif.report.charts import Drawing

BINS = 360
MOST_POOLS, MOST_GROUPS = 6, 10
CAVEATS = (
    "Clients react to delay. They retry, give up or send less, and here every request arrives as it was logged.",
    "Logged durations include the contention that there was then, and get none from the load that is replayed.",
    "A smaller pool is slower only if a speed model says so: a pool's speed, or --parallel.",
)


def check_name(path: PathLike) -> None:
    if not os.fspath(path).lower().endswith((".html", ".htm")):
        raise InputError(f"{path}: a report's name must end in .html")


def write_report(run: Run, path: PathLike, *, progress: Progress = silent) -> None:
    """Writes one HTML page, with no script and nothing to fetch."""
    check_name(path)
    with staged(path, run.workload.files) as draft:
        style = files(__package__).joinpath("page.css").read_text("utf-8")
        lines = [
            '<!doctype html>\n<html lang="en">\n<meta charset="utf-8">',
            '<meta name="viewport" content="width=device-width, initial-scale=1">',
            "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; style-src 'unsafe-inline'\">",
            f"<title>Replay of {_text(run.workload.origin.path or 'a log')}</title>\n<style>\n{style}</style>",
            *_opening(run),
            *_charts(run, progress),
            *_closing(run),
            "</html>\n",
        ]
        draft.write_text("\n".join(lines), "utf-8")


def _opening(run: Run) -> Iterator[str]:
    total, origin = run.summary.total, run.workload.origin
    yield f"<h1>Replay of a {'synthetic workload' if origin.synthetic else 'log'}</h1>"
    yield f"<p>{escape(str(origin))}</p>"
    yield from (f'<p class="warning">Warning: {_text(warning)}</p>' for warning in run.warnings)
    figures = {
        "Requests": f"{total.requests:,}",
        "Not finished": f"{total.requests - total.outcomes.get('finished', 0):,}",
        "p95 wait (s)": number(total.wait_p95),
        "p99 wait (s)": number(total.wait_p99),
        "Capacity used": "-" if total.utilisation is None else f"{total.utilisation:.1%}",
        "Spend": number(total.spend or None),
    }
    yield f"<dl>{''.join(f'<div><dt>{name}</dt><dd>{value}</dd></div>' for name, value in figures.items())}</dl>"
    yield from _section("Summary", "Waits are in seconds, over the requests that ran.")
    yield _table(summary_cells(run.summary.to_dict()))
    if unfinished := {reason: count for reason, count in total.reasons.items() if reason != "finished"}:
        yield f"<p>Not finished: {', '.join(f'{count:,} for {reason}' for reason, count in unfinished.items())}.</p>"
    if beside := run.waits_beside():
        yield from _section("Logged and replayed waits", "The log's own waits, for the groups that this policy forms.")
        yield _table(beside)


def _charts(run: Run, progress: Progress) -> Iterator[str]:
    from forebay.whatif.report import charts

    summary, offset, by_group = run.summary, run.workload.wall_offset, run.by_group()
    requests = Counter[str]()
    for name, pool in summary.pools.items():
        requests[name.partition("/")[0]] += pool.requests or bool(pool.unit_hours)
    pools = [name for name, count in requests.most_common(MOST_POOLS) if count]
    groups = sorted(by_group, key=lambda name: -summary.groups[name].requests)[:MOST_GROUPS]
    past = history(run, pools, groups, BINS, progress)
    unit, length = charts.time_unit(step := summary.span / BINS)
    of_pools = f" Only the {MOST_POOLS} busiest pools are covered." * (len(+requests) > MOST_POOLS)
    of_groups = f" Only the {MOST_GROUPS} busiest groups are covered." * (len(by_group) > MOST_GROUPS)

    def counts(title: str, note: str, if_none: str, measure: Measure, unit: str) -> Iterator[str]:
        shown = [name for name in pools if past.peaks[name][measure].any()]
        yield from _section(title, (note if shown else if_none) + of_pools)
        for name in shown:
            yield f"<h3>Pool {_text(name)}</h3>"
            yield _figure(charts.count(past, offset, name, measure, unit))

    progress("Drawing", 0, None)
    with charts.drawing():
        yield from _section(
            "Demand against capacity",
            "Demand is what runs and what waits. Capacity counts a pool and its replicas while they are up. "
            f"Each step is {step / length:.3g} {unit}.{of_pools}",
        )
        for name in pools:
            yield f"<h3>Pool {_text(name)}</h3>"
            yield from map(_figure, charts.demand(past, offset, name))

        yield from counts("Queue length", "Requests waiting.", "No request waited.", Measure.QUEUE_LENGTH, "requests")

        yield from _section(
            "Wait distribution",
            "For each group, over the requests that ran. "
            f"A curve crosses a dashed line at that percentile, which is 0 if it stays below.{of_groups}",
        )
        waits, logged = run.result["wait"], run.workload.logged_waits
        beside = {} if logged is None else {name: logged[by_group[name]] for name in groups}
        yield _figure(charts.waits({name: waits[by_group[name]] for name in groups}, beside))

        if waited := {name: seconds for name, seconds in past.waited.items() if seconds}:
            order = [reason for reason in Reason if any(reason in seconds for seconds in waited.values())]
            yield from _section(
                "Time waited by reason",
                "In seconds, and including requests that never ran. "
                f"Totals are exact, and their division among reasons is sampled.{of_groups}",
            )
            yield _figure(charts.reasons(waited, order))
            yield _reasons(past, order)
        else:
            yield from _section("Time waited by reason", f"No request waited.{of_groups}")

        note = "Replicas that are up, not counting the pool itself."
        yield from counts("Replicas", note, "No replica came up.", Measure.REPLICAS_UP, "replicas")

        if summary.total.spend:
            yield from _section("Spend", "Of all pools. A price per unit-hour is billed as each request ends.")
            yield _figure(charts.spend(past, offset))
        else:
            yield from _section("Spend", "Nothing was billed: no pool that was used has a price.")


def _reasons(past: History, order: Sequence[Reason]) -> str:
    rows = [
        [name, *(_roughly(seconds.get(reason)) for reason in order), number(sum(seconds.values()))]
        for name, seconds in past.waited.items()
    ]
    return _table([["group", *order, "total"], *rows])


def _roughly(seconds: float | None) -> str:
    """A sample is good for three digits at most."""
    return "-" if seconds is None else f"{float(f'{seconds:.3g}'):,.15g}"


def _closing(run: Run) -> Iterator[str]:
    yield from _section("What a replay cannot know", f"Run time here: {run.summary.run_time_model}.")
    yield f"<ul>{''.join(f'<li>{escape(caveat)}</li>' for caveat in CAVEATS)}</ul>"
    yield f"<details><summary>The policy</summary><pre>{escape(run.policy.to_toml())}</pre></details>"


def _section(title: str, note: str) -> tuple[str, str]:
    return f"<h2>{title}</h2>", f"<p>{_text(note)}</p>"


def _figure(drawing: Drawing) -> str:
    keys = "".join(
        f'<span><span class="{key.mark}" style="color: {key.colour}"></span>{_text(key.label)}</span>'
        for key in drawing.keys
    )
    return f"<figure>{drawing.svg}<figcaption>{keys}</figcaption></figure>"


def _table(cells: Sequence[Sequence[str]]) -> str:
    rows = (
        "".join(f"<{tag}>{_text(cell)}</{tag}>" for cell in row)
        for tag, row in zip(["th", *["td"] * len(cells)], cells, strict=False)
    )
    return f'<div class="table"><table>{"".join(f"<tr>{row}</tr>" for row in rows)}</table></div>'


def _text(text: str) -> str:
    return escape(printable(text))
