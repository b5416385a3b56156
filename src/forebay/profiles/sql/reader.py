"""A cursor over tokens, for the small grammars of the statements that matter."""

import reprlib
from collections.abc import Collection, Mapping

from forebay.errors import PolicyError, suggest
from forebay.profiles.sql.tokens import Dialect, Kind, Token, tokenize
from forebay.profiles.sql.words import OPERATORS

CURLY_QUOTES = frozenset("\u2018\u2019\u201c\u201d")


class LineError(PolicyError):
    """A PolicyError whose message already has its line."""


class Reader:
    def __init__(self, sql: str, dialect: Dialect) -> None:
        self.dialect = dialect
        self.tokens = tokenize(sql, dialect)
        self.position = 0

    def peek(self, ahead: int = 0) -> Token:
        """Before the first token and after the last, it is END."""
        index = self.position + ahead
        return self.tokens[index if 0 <= index < len(self.tokens) else -1]

    def next(self) -> Token:
        token = self.peek()
        self.position += token.kind is not Kind.END
        return token

    def at(self, *keys: str) -> bool:
        return all(self.peek(ahead).key == key for ahead, key in enumerate(keys))

    def take(self, *keys: str) -> bool:
        if found := self.at(*keys):
            self.position += len(keys)
        return found

    def take_any(self, *keys: str) -> str | None:
        return self.next().key if self.peek().key in keys else None

    def expect(self, *keys: str, mend: str = "") -> None:
        for key in keys:
            if not self.take(key):
                raise self.unexpected(key if key.isalpha() else repr(key), mend)

    def name(self, noun: str) -> str:
        """A name, bare or in any quotes. PostgreSQL folds a bare one to lower case."""
        if self.peek().kind not in (Kind.WORD, Kind.NAME, Kind.TEXT):
            raise self.unexpected(noun)
        token = self._literal()
        return token.text.lower() if token.kind is Kind.WORD and self.dialect is Dialect.POSTGRES else token.text

    def routine(self) -> str:
        """The last part of a name such as `sys.sp_who`, in lower case, or "" if there is none."""
        name = ""
        while self.peek().kind in (Kind.WORD, Kind.NAME) and not (name and self.peek().starts_line):
            name = self.next().text.lower()
            if not self.take("."):
                break
            self.take(".")
        return name

    def value(self, label: str) -> str:
        """A number, a word or something quoted, as text."""
        if self.at("@"):
            raise self.error(f"{label}: variables are not evaluated; write the value itself")
        prefix = (self.take_any("-", "+") or "") + (self.take_any(".") or "")
        if self.peek().kind in (Kind.MARK, Kind.END) or (prefix and self.peek().kind is not Kind.NUMBER):
            raise self.unexpected(f"a value for {label}")
        text = prefix + self._literal().text
        if self.take(":", ":"):
            self.name("a type")
        if self._at_rest_of_value():
            raise self.error(
                f"{label}: the value goes on in this line, and expressions are not evaluated; "
                "write it as one value, or put the ',' or ';' that is missing before this line"
            )
        return text

    def optional_value(self, label: str) -> str | None:
        return None if self.take_any("DEFAULT", "NULL") else self.value(label)

    def options(self, known: Collection[str], mends: Mapping[str, str]) -> dict[str, str]:
        """`(NAME = value, ...)`, with or without commas. The names are in lower case."""
        self.expect("(")
        options: dict[str, str] = {}
        while not self.take(")"):
            if self.peek().kind not in (Kind.WORD, Kind.NAME):
                raise self.unexpected("an option or ')'")
            written = self.peek().text
            name = written.lower()
            if name not in known:
                mend = mends.get(name) or suggest(name, map(str.upper, known) if written.isupper() else known)
                raise self.error(f"unknown option {reprlib.repr(written) if len(written) > 64 else written}{mend}")
            if name in options:
                raise self.error(f"{written} is given twice; remove one")
            self.next()
            self.expect("=")
            if self.peek().kind is Kind.WORD and self.peek(1).key == "=":
                raise self.error(f"{written} has no value")
            options[name] = self.value(written)
            self.take(",")
        return options

    def error(self, message: str, token: Token | None = None) -> LineError:
        return LineError(f"line {(token or self.peek()).line}: {message}")

    def unexpected(self, expected: str, mend: str = "") -> LineError:
        token = self.peek()
        unquoted = {Kind.END: "the end of the script", Kind.TEXT: "a string", Kind.NAME: "a name in quotes"}
        found = unquoted.get(token.kind, reprlib.repr(token.text.partition("'")[0]))  # it may be a password
        return self.error(f"expected {expected}, got {found}{mend}")

    def _literal(self) -> Token:
        token = self.peek()
        if token.kind is Kind.WORD and not CURLY_QUOTES.isdisjoint(token.text):
            raise self.error("these are typographic quotes; use straight ones")
        if token.kind is Kind.WORD and "'" in token.text:
            raise self.error("a quote touches the word before it; add a space, or the quote that is missing")
        if token.kind is self.peek(1).kind is Kind.TEXT and self.peek(1).starts_line:
            message = "a string goes on in this line; write it as one, or put the ',' or ';' that is missing before it"
            raise self.error(message, self.peek(1))
        return self.next()

    def _at_rest_of_value(self) -> bool:
        """Whether a new line has an operator and an operand, or a literal alone. Prose may start with a bullet too."""
        if not self.peek().starts_line or (self.peek().kind is Kind.WORD and self.peek().text.istitle()):
            return False
        operators = next((ahead for ahead in range(4) if self.peek(ahead).key not in OPERATORS), 0)
        operand, after = self.peek(operators), self.peek(operators + 1)
        is_step = operand.kind is Kind.NUMBER and operand.text.endswith(".")
        is_literal = operand.kind in (Kind.NUMBER, Kind.TEXT) and not is_step
        if not operators:
            return is_literal and (after.starts_line or after.key == ";")
        is_word = operand.kind is Kind.WORD and after.key in ("(", ";")
        return is_literal or is_word or operand.key in ("(", "@", "CASE", "TRUE", "FALSE")
