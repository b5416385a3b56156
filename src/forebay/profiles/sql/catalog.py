"""Answers a script's `IF EXISTS (SELECT ... WHERE ...)` from the rows of a system view.

SQLite evaluates the condition. It is given only the view's columns, a few operators, and the values as parameters.
"""

import sqlite3
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import closing
from typing import TypeAlias

from forebay.profiles.sql.tokens import Kind, Token

Rows: TypeAlias = Sequence[Mapping[str, str | float | None]]  # at least one, with names in lower case

MAX_TOKENS = 1000
TEXT = "TEXT COLLATE RTRIM"  # Transact-SQL compares text without its trailing spaces
WORDS = frozenset({"AND", "OR", "NOT", "IN", "IS", "NULL", "LIKE", "BETWEEN", "LOWER", "UPPER"})
MARKS = frozenset("(),=<>!")


def has_row(rows: Rows, where: Sequence[Token]) -> bool | None:
    """Whether a row meets the condition, comparing text without case. None if that cannot be evaluated."""
    columns = list(rows[0])
    is_like_with_ranges = any(token.key == "LIKE" for token in where) and any("[" in token.text for token in where)
    if len(where) > MAX_TOKENS or is_like_with_ranges or None in (parts := list(_translated(where, columns))):
        return None
    values = [token.text.casefold() if token.kind is Kind.TEXT else token.text for token in where if _is_value(token)]
    types = [TEXT if any(isinstance(row[name], str) for row in rows) else "NUMERIC" for name in columns]
    folded = [[value.casefold() if isinstance(value, str) else value for value in row.values()] for row in rows]
    with closing(sqlite3.connect(":memory:")) as database:
        database.execute(f"CREATE TABLE v ({', '.join(map(' '.join, zip(columns, types, strict=True)))})")
        database.executemany(f"INSERT INTO v VALUES ({', '.join('?' * len(columns))})", folded)
        condition = "".join(filter(None, parts)) or "1"
        try:
            return database.execute(f"SELECT 1 FROM v WHERE {condition}", values).fetchone() is not None
        except (sqlite3.Error, UnicodeError):
            return None


def _translated(where: Sequence[Token], columns: Collection[str]) -> Iterator[str | None]:
    """None stands for a token that is not known."""
    for at, token in enumerate(where):
        if token.key == "." or [after.key for after in where[at + 1 : at + 2]] == ["."]:
            yield "" if token.kind is not Kind.NUMBER else None  # a table's alias
        elif _is_value(token):
            yield " ? " if token.kind is Kind.TEXT else " CAST(? AS NUMERIC) "
        elif token.key in MARKS:
            yield token.key
        elif token.key in WORDS:
            yield f" {'LOWER' if token.key == 'UPPER' else token.key} "  # all text is in lower case here
        else:
            yield f" {token.text.lower()} " if token.text.lower() in columns else None


def _is_value(token: Token) -> bool:
    return token.kind in (Kind.TEXT, Kind.NUMBER)
