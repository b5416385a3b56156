"""Writes columns as CSV or Parquet."""

from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any

from numpy.typing import NDArray

from forebay.errors import InputError
from forebay.whatif.files import PathLike, staged
from forebay.whatif.sql import database

# Values, and for text the word that each stands for.
Column = tuple[NDArray[Any], Sequence[str | None] | None]

FORMATS = {
    ".csv": "FORMAT csv, COMPRESSION none",
    ".csv.gz": "FORMAT csv, COMPRESSION gzip",
    ".tsv": "FORMAT csv, COMPRESSION none, DELIMITER '\t'",
    ".tsv.gz": "FORMAT csv, COMPRESSION gzip, DELIMITER '\t'",
    ".parquet": "FORMAT parquet",
}


def table_format(path: PathLike) -> str:
    for ending, options in FORMATS.items():
        if Path(path).name.lower().endswith(ending):
            return options
    raise InputError(f"{path}: the name must end in one of {', '.join(FORMATS)}")


def write_table(path: PathLike, columns: Mapping[str, Column], inputs: Iterable[PathLike] = ()) -> None:
    """The columns' names are forebay's own. NaN is written as null."""
    options = table_format(path)
    with staged(path, inputs) as draft, database() as db:
        db.connection.register("source", {name: values for name, (values, _) in columns.items()})
        selected, parameters = [], []
        for name, (values, words) in columns.items():
            value = f"nullif(\"{name}\", 'nan'::DOUBLE)" if values.dtype.kind == "f" else f'"{name}"'
            if words is not None:
                parameters.append([_inert(word) if "csv" in options else word for word in words])
                value = f"(${len(parameters)}::VARCHAR[])[{value}::BIGINT + 1]"
            selected.append(f'{value} AS "{name}"')
        copy = f"COPY (SELECT {', '.join(selected)} FROM source) TO ${len(parameters) + 1} ({options})"
        db.run(copy, *parameters, str(draft))


def _inert(word: str | None) -> str | None:
    """A spreadsheet takes a cell that starts with an apostrophe as text, and these as formulas."""
    return f"'{word}" if word and word.lstrip().startswith(("=", "+", "-", "@")) else word
