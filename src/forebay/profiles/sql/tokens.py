"""A script as tokens that know their line. sqlglot finds the quotes and comments."""

import re
from bisect import bisect_right
from enum import Enum, auto
from functools import cache
from typing import Any, NamedTuple

from forebay.errors import InputTypeError, PolicyError, needing

MAX_CHARACTERS = 4_000_000
MAX_NESTING = 100
FENCE = re.compile(r"^[ \t]*```\w*[ \t]*(?=\r?$)", re.MULTILINE)  # around code that was copied from a page
LINE_END = re.compile(r"\r\n?|\n")
CONTINUATION = re.compile(r"\\\r?\n")  # Transact-SQL leaves it out of a string


class Dialect(Enum):
    TSQL = auto()
    POSTGRES = auto()
    MYSQL = auto()


# From a line's first token up to a comment that only a configuration file has, which lasts to the end of the line.
REMARKS = {
    Dialect.POSTGRES: re.compile(r"(\w+[ \t]*=[ \t]*([\w.+-]+|'[^'\r\n]*')[ \t]*)?(?=#(?!>))"),
    Dialect.MYSQL: re.compile(r"(?=;[ \t]*[\w-]+[ \t]*=)"),
}


class Kind(Enum):
    WORD = auto()
    NAME = auto()  # in the quotes that are for names
    TEXT = auto()
    NUMBER = auto()
    MARK = auto()
    END = auto()


class Token(NamedTuple):
    kind: Kind
    text: str
    key: str  # a word in capitals, or a mark. Anything quoted has none, so it is never taken for syntax
    line: int
    starts_line: bool


def tokenize(sql: str, dialect: Dialect) -> list[Token]:
    """The last token is END."""
    if not isinstance(sql, str):
        raise InputTypeError(f"sql: expected a script as text, got {type(sql).__name__}")
    if len(sql) > MAX_CHARACTERS:
        raise PolicyError(f"a script may have at most {MAX_CHARACTERS:,} characters; execute it in parts")
    sql = FENCE.sub("", sql.replace("\ufeff", " "))
    line_starts = [0, *(match.end() for match in LINE_END.finditer(sql))]
    if "\0" in sql:
        line = bisect_right(line_starts, sql.index("\0"))
        raise PolicyError(f"line {line}: a NUL character; if the file is UTF-16, read it with that encoding")
    tokens, last_line, depth, remark = [], 0, 0, None
    for found in _scan(sql, dialect, line_starts):
        kind, line = _kind(found.token_type.name), bisect_right(line_starts, found.start)
        key = found.text.upper() if kind in (Kind.WORD, Kind.MARK) else ""
        starts_line, last_line = line > last_line, bisect_right(line_starts, found.end)
        if starts_line and dialect in REMARKS:
            remark = REMARKS[dialect].match(sql, found.start)
        if remark and found.start >= remark.end():
            if last_line > line:
                raise PolicyError(f"line {line}: a quote is left open in this comment; close or remove it")
            continue
        text = CONTINUATION.sub("", found.text) if kind is Kind.TEXT and dialect is Dialect.TSQL else found.text
        tokens.append(Token(kind, text, key, line, starts_line))
        depth = 0 if key == ";" else max(0, depth + (key == "(") - (key == ")"))
        if depth > MAX_NESTING:
            raise PolicyError(f"line {line}: brackets are nested more than {MAX_NESTING} deep")
    return [*tokens, Token(Kind.END, "", "", max(last_line, 1), True)]


def _scan(sql: str, dialect: Dialect, line_starts: list[int]) -> list[Any]:
    tokenizer = _tokenizer(dialect)()
    from sqlglot.errors import TokenError

    try:
        return list(tokenizer.tokenize(sql))
    except TokenError:
        rest = sql[tokenizer.tokens[-1].end + 1 if tokenizer.tokens else 0 :]
        line = bisect_right(line_starts, len(sql) - len(rest.lstrip()))
        raise PolicyError(f"line {line}: a quote or comment opens here or just below, and is never closed") from None


@cache
def _kind(name: str) -> Kind:
    kinds = {"VAR": Kind.WORD, "IDENTIFIER": Kind.NAME, "NUMBER": Kind.NUMBER}
    return kinds.get(name, Kind.TEXT if name.endswith("STRING") else Kind.MARK)


@cache
def _tokenizer(dialect: Dialect) -> Any:
    with needing("sqlglot", "sql"):
        from sqlglot import Tokenizer, TokenType

    # With no keywords, any word can be a name. An apostrophe inside a word belongs to it, so prose opens no string.
    settings: dict[str, Any] = {"KEYWORDS": {}, "COMMANDS": set(), "VAR_SINGLE_TOKENS": {"'", "$"}}
    if dialect is Dialect.TSQL:
        settings |= {"IDENTIFIERS": [("[", "]"), '"'], "VAR_SINGLE_TOKENS": {"'", "$", "@", "#"}}
    elif dialect is Dialect.POSTGRES:
        settings |= {
            "SINGLE_TOKENS": Tokenizer.SINGLE_TOKENS | {"$": TokenType.HEREDOC_STRING},
            "HEREDOC_STRINGS": ["$"],
            "HEREDOC_TAG_IS_IDENTIFIER": True,
            "HEREDOC_STRING_ALTERNATIVE": TokenType.PARAMETER,
            "BYTE_STRINGS": [("e'", "'"), ("E'", "'")],
            "BYTE_STRING_ESCAPES": ["'", "\\"],
        }
    else:
        settings |= {
            "QUOTES": ["'", '"'],
            "STRING_ESCAPES": ["'", '"', "\\"],
            "IDENTIFIERS": ["`"],
            "COMMENTS": ["--", "#", ("/*", "*/")],
            "NESTED_COMMENTS": False,
        }
    return type(dialect.name, (Tokenizer,), settings)
