"""A private DuckDB database that loads and downloads nothing, and the quoting of text for it."""

from __future__ import annotations

import glob
import tempfile
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from forebay.errors import InputError, needing

if TYPE_CHECKING:
    from duckdb import DuckDBPyConnection

Found = TypeVar("Found")


class Database:
    """`scratch` is a folder that lasts as long as it does."""

    def __init__(self, connection: DuckDBPyConnection, scratch: Path, thread: ThreadPoolExecutor) -> None:
        self.connection, self.scratch, self._thread = connection, scratch, thread

    def run(self, sql: str, *parameters: Any) -> list[tuple[Any, ...]]:
        return self._wait(lambda: self.connection.execute(sql, parameters).fetchall())

    def arrays(self, sql: str) -> list[Any]:
        """One for each column, masked if it has a null."""
        return [*self._wait(lambda: self.connection.execute(sql).fetchnumpy()).values()]

    def _wait(self, query: Callable[[], Found]) -> Found:
        """In another thread, so that this one hears Ctrl-C at once."""
        future = self._thread.submit(query)
        try:
            return future.result()
        finally:
            while not future.done():
                self.connection.interrupt()
                wait([future], 0.05)


@contextmanager
def database() -> Iterator[Database]:
    """DuckDB's complaints about a file come out as one line."""
    with needing("duckdb", "cli"):
        import duckdb

    with tempfile.TemporaryDirectory(prefix="forebay-") as scratch, ThreadPoolExecutor(1) as thread:
        config: dict[str, Any] = {"autoinstall_known_extensions": False, "autoload_known_extensions": False}
        with duckdb.connect(config=config | {"temp_directory": scratch}) as connection:
            try:
                connection.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
                yield Database(connection, Path(scratch), thread)
            except duckdb.OutOfMemoryException as error:
                raise MemoryError from error
            except duckdb.Error as error:
                raise InputError(str(error).partition("\n")[0]) from error


def literal(text: str) -> str:
    return "('" + text.replace("'", "''").replace("\0", "' || chr(0) || '") + "')"


def one_file(path: Path) -> str:
    """For a reader, which takes a pattern or an address."""
    return literal(glob.escape(str(path.absolute())))
