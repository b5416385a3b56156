"""The arguments and options that several commands share."""

from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Context, Option

from forebay import whatif
from forebay.errors import InputError
from forebay.whatif.progress import Progress


def _of_log(name: str, text: str, metavar: str | None = None) -> Any:
    return Option(name, help=text, metavar=metavar, rich_help_panel="Reading the log", show_default=False)


PolicyFile = Annotated[Path, Argument(metavar="POLICY", help="A policy, as TOML or JSON.", readable=False)]
LogFile = Annotated[
    Path, Argument(metavar="LOG", help="CSV, TSV, JSON Lines, Parquet or SWF, gzipped or not.", readable=False)
]
AsJson = Annotated[bool, Option("--json", help="Print JSON instead of tables.")]
Parallel = Annotated[
    float, Option(min=0, max=1, metavar="SHARE", help="The share of each duration that scales with the grant.")
]
Columns = Annotated[
    list[str] | None,
    _of_log("--column", "Take a field from a column, as in duration=elapsed:ms. May be repeated.", "FIELD=NAME[:UNIT]"),
]
Where = Annotated[list[str] | None, _of_log("--where", "Keep only such rows. May be repeated.", "NAME=VALUE")]
SkipInvalid = Annotated[bool, _of_log("--skip-invalid", "Count and leave out rows that cannot be used.")]
Decimal = Annotated[str | None, _of_log("--decimal", "The decimal mark, where it is unclear.", "point|comma")]
DateOrder = Annotated[str | None, _of_log("--date-order", "The order of a date, where it is unclear.", "dmy|mdy|ymd")]
Timezone = Annotated[str, _of_log("--timezone", "The zone of times that give none. The default is UTC.", "NAME")]


def pairs(option: str, texts: list[str] | None) -> dict[str, list[str]]:
    """The values that are given for each name."""
    found: dict[str, list[str]] = {}
    for text in texts or ():
        name, equals, value = text.partition("=")
        if not equals or not name.strip():
            raise InputError(f"{option}: expected NAME=VALUE, got {text!r}")
        found.setdefault(name.strip(), []).append(value)
    return found


def single(option: str, texts: list[str] | None) -> dict[str, str]:
    found = pairs(option, texts)
    for name, values in found.items():
        if len(values) > 1:
            raise InputError(f"{option}: {name!r} is given twice")
    return {name: value for name, [value] in found.items()}


def read_log(context: Context, progress: Progress) -> whatif.Workload:
    """The log of a command that has all the options for one."""
    given = context.params
    progress("Reading the log", 0, None)
    return whatif.read_log(
        given["log"],
        columns=single("--column", given["column"]),
        where=pairs("--where", given["where"]),
        **{name: given[name] for name in ("skip_invalid", "decimal", "date_order", "timezone")},
    )
