"""A private DuckDB database that loads and downloads nothing, and the quoting of text for it."""

from __future__ import annotations

import glob
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any

from forebay.errors import InputError, needing

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection


class Database:
    """`scratch` is a folder that lasts as long as it does."""

    def __init__(self, connection: DuckDBPyConnection, scratch: Path) -> None:
        self.connection, self.scratch = connection, scratch

    def run(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        return self.connection.execute(sql, parameters).fetchall()


@contextmanager
def database() -> Iterator[Database]:
    """DuckDB's complaints about a file come out as one line, and its interruption as Ctrl-C."""
    with needing("duckdb", "cli"):
        import duckdb

    with tempfile.TemporaryDirectory(prefix="forebay-") as scratch:
        config: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config=config | {"temp_directory": scratch, "python_enable_replacements": False}) as opened:
            try:
                opened.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                yield Database(opened, Path(scratch))
            except (duckdb.Error, RuntimeError) as error:
                if isinstance(error.__cause__ or error.__context__, KeyboardInterrupt):
                    opened.interrupt()
                    raise KeyboardInterrupt from None
                if isinstance(error, duckdb.OutOfMemoryException):
                    raise MemoryError from error
                if isinstance(error, RuntimeError):
                    raise
                raise InputError(str(error).partition("\n")[0]) from error


def literal(text: str) -> str:
    return "('" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def one_file(path: Path) -> str:
    """For a reader, which takes a pattern or an address."""
    return literal(glob.escape(str(path.absolute())))
