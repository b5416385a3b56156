"""Each command checks its arguments, does its work, writes its files, and only then prints."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated

from typer import Argument, Context, Exit, Option, Typer

from forebay import whatif
from forebay.cli import options
from forebay.cli.terminal import progress_bar, say, show
from forebay.policy import Policy
from forebay.whatif.files import check_output, staged
from forebay.whatif.report.page import check_name
from forebay.whatif.tuning.search import plan
from forebay.whatif.vendors import VENDORS
from forebay.whatif.words import counted
from forebay.whatif.writing import table_format

NO_POLICY_MEETS_THE_GOALS = 1

app = Typer(
    help="Ask what if: replay a query log under a policy, compare policies, and tune one.",
    add_completion=False,
    pretty_exceptions_enable=False,
    context_settings={"help_option_names": ["-h", "--help"]},
)
PolicyOut = Annotated[
    Path | None, Option("--out", "-o", metavar="FILE", help="Write the policy here, instead of printing it.")
]


@app.command()
def check(policy: options.PolicyFile, as_json: options.AsJson = False) -> None:
    """Validate a policy, print its effective limits, and warn of likely mistakes."""
    checked = whatif.check(Policy.load(policy))
    show(checked, as_json, checked.warnings)


@app.command("import")
def import_script(
    vendor: Annotated[str, Argument(metavar="VENDOR", help=f"One of {', '.join(VENDORS)}.")],
    script: Annotated[Path, Argument(metavar="SCRIPT", help="The vendor's SQL.", readable=False)],
    out: PolicyOut = None,
    settings: Annotated[
        list[str] | None,
        Option("--set", metavar="NAME=VALUE", help="What the script does not say, as in level=DW500c."),
    ] = None,
) -> None:
    """Turn a vendor's script into a policy."""
    policy, notices = whatif.import_script(vendor, script, options.single("--set", settings))
    _deliver(policy, out, [script])
    for notice in notices:
        say("note", notice)


@app.command()
def generate(
    out: Annotated[Path, Argument(metavar="FILE", help="The log to write, as .csv, .csv.gz or .parquet.")],
    rows: Annotated[int, Option(help="How many requests.")] = 500_000,
    days: Annotated[int, Option(help="Over how many days.")] = 7,
    seed: Annotated[int, Option(help="The same seed gives the same log.")] = 1,
) -> None:
    """Write a synthetic log of dashboards, analysts and pipelines."""
    with progress_bar() as progress:
        progress("Generating", 0, None)
        whatif.write_synthetic(out, rows, days=days, seed=seed)
    say("wrote", f"{out}, with {counted(rows, 'synthetic request')}")


@app.command()
def replay(
    context: Context,
    policy: options.PolicyFile,
    log: options.LogFile,
    as_json: options.AsJson = False,
    out: Annotated[
        Path | None, Option("--out", "-o", metavar="FILE", help="Write each request's outcome, as CSV or Parquet.")
    ] = None,
    report: Annotated[Path | None, Option(metavar="FILE", help="Write a report, as one HTML page.")] = None,
    why: Annotated[int | None, Option(metavar="ROW", help="Tell what held this row, counted from 0.")] = None,
    parallel: options.Parallel = 0.0,
    column: options.Columns = None,
    where: options.Where = None,
    skip_invalid: options.SkipInvalid = False,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    timezone: options.Timezone = "UTC",
) -> None:
    """Replay a log under a policy: who waits, why, and what it costs."""
    loaded = Policy.load(policy)
    with progress_bar() as progress, ExitStack() as drafts:
        out_draft = out and drafts.enter_context(staged(out, [policy, log]))
        report_draft = report and drafts.enter_context(staged(report, filter(None, [policy, log, out])))
        if out:
            table_format(out)
        if report:
            check_name(report)
        run = whatif.run(loaded, options.read_log(context, progress), parallel=parallel, progress=progress)
        progress("Summarising", 0, None)
        answer = run.to_dict() if as_json else str(run)
        if why is not None:
            held = whatif.why(run, why, progress=progress)
            answer = answer | {"why": held.to_dict()} if isinstance(answer, dict) else f"{answer}\n\n{held}"
        if out_draft:
            progress("Writing the outcomes", 0, None)
            whatif.write_outcomes(run, out_draft)
        if report_draft:
            whatif.write_report(run, report_draft, progress=progress)
    show(answer, as_json, run.warnings)
    for path in filter(None, [out, report]):
        say("wrote", str(path))


@app.command()
def compare(
    context: Context,
    log: options.LogFile,
    policies: Annotated[list[Path], Argument(metavar="POLICY...", help="The policies to compare.", readable=False)],
    as_json: options.AsJson = False,
    parallel: options.Parallel = 0.0,
    column: options.Columns = None,
    where: options.Where = None,
    skip_invalid: options.SkipInvalid = False,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    timezone: options.Timezone = "UTC",
) -> None:
    """Show policies side by side: waits for each group, refusals and spend."""
    has_twins = len({path.stem for path in policies}) < len(set(policies))
    loaded = {str(path) if has_twins else path.stem: Policy.load(path) for path in policies}
    with progress_bar() as progress:
        comparison = whatif.compare(options.read_log(context, progress), loaded, parallel=parallel, progress=progress)
    show(comparison, as_json, comparison.warnings)


@app.command()
def tune(
    context: Context,
    policy: options.PolicyFile,
    log: options.LogFile,
    vary: Annotated[
        list[str],
        Option(
            metavar="KEY=VALUES",
            help="A key and its values, as in pools.main.slots=4,8,16 or 4..32:4 or 4..64:x2. May be repeated. "
            "Keys that are joined by ; move together.",
        ),
    ],
    goal: Annotated[
        list[str],
        Option(
            metavar="MEASURE<=LIMIT",
            help="As in 'dashboards.wait_p95<=2', 'latency_p99<=1min' or 'unfinished<=1%'. May be repeated.",
        ),
    ],
    out: PolicyOut = None,
    holdout: Annotated[float, Option(metavar="SHARE", help="The later share of the log, which only tests.")] = 0.3,
    jobs: Annotated[int | None, Option(metavar="COUNT", help="Processes to use. The default is all cores.")] = None,
    scheduler: Annotated[str | None, Option(metavar="ADDRESS", help="Run on this Dask scheduler.")] = None,
    as_json: options.AsJson = False,
    parallel: options.Parallel = 0.0,
    column: options.Columns = None,
    where: options.Where = None,
    skip_invalid: options.SkipInvalid = False,
    decimal: options.Decimal = None,
    date_order: options.DateOrder = None,
    timezone: options.Timezone = "UTC",
) -> None:
    """Find the cheapest variant of a policy that meets some goals. Exits with 1 if none does."""
    plan(loaded := Policy.load(policy), vary, goal)
    if out:
        check_output(out, [policy, log])
    with progress_bar() as progress:
        tuning = whatif.tune(
            loaded,
            options.read_log(context, progress),
            vary,
            goal,
            holdout=holdout,
            parallel=parallel,
            jobs=jobs,
            scheduler=scheduler,
            progress=progress,
        )
    if tuning.policy and out:
        _deliver(tuning.policy, out, [policy, log])
    show(tuning, as_json, tuning.warnings)
    if tuning.policy is None:
        raise Exit(NO_POLICY_MEETS_THE_GOALS)
    if not out and not as_json:
        show(f"\n{tuning.policy.to_toml().rstrip()}")


def _deliver(policy: Policy, out: Path | None, inputs: list[Path]) -> None:
    if out is None:
        show(policy.to_toml().rstrip())
        return
    with staged(out, inputs) as draft:
        policy.save(draft)
    say("wrote", str(out))
