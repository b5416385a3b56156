"""Text that a script is about to skip, and the check that no workload management is hidden in it."""

import re
from difflib import SequenceMatcher
from functools import lru_cache
from math import inf
from typing import NamedTuple

from forebay.profiles.sql.reader import LineError
from forebay.profiles.sql.tokens import Kind, Token
from forebay.profiles.sql.words import (
    BEFORE_COLUMNS,
    CONNECTIVES,
    DYNAMIC,
    PRIVILEGES,
    QUERIES,
    ROUTINES,
    SECRETS,
    STARTERS,
)

ANY = "name"  # stands for one among a statement's first words
SET_OR_CALLED = re.compile(r"\b\w{8,100}\b(?= ?(?:[=('@]|to\b|n'))|(?<=reset )\w{8,100}\b")


class Vocabulary(NamedTuple):
    """The words that only a system's workload management uses. The patterns match whole names, in lower case."""

    vendor: str
    heads: tuple[tuple[str, ...], ...]  # the first words of its statements
    settings: str
    procedures: str = "(?!)"
    clauses: str = "(?!)"  # makes an ordinary statement one of its own; searched for in text
    modelled: tuple[str, ...] = ()  # its settings, where `settings` also matches some that are not modelled
    other_names: str = "(?!)"  # settings and procedures that it has, and that are not modelled
    other_statements: str = "(?!)"  # the first words of such statements; its groups hold the words to quote
    shared: str = "(?!)"  # settings that PostgreSQL has too, so that only MySQL's form of SET tells whose they are

    def has(self, name: str) -> bool:
        """Whether a setting or procedure is modelled, or is a misspelling of one that is."""
        return re.fullmatch(f"{self.settings}|{self.procedures}", name) is not None and not self.is_unmodelled(name)

    def is_unmodelled(self, name: str) -> bool:
        """Vendors keep adding settings, so a name of their pattern that is far from all modelled ones is one too."""
        if re.fullmatch(self.other_names, name):
            return True
        is_like_one = bool(
            self.modelled and re.fullmatch(self.settings, name) and not re.fullmatch(self.procedures, name)
        )
        return is_like_one and not is_near_any(name[:100], self.modelled, 0.8)

    def occurs_in(self, text: str) -> bool:
        text = " ".join(text.lower().split())
        heads = (" ".join(head).lower().replace(ANY, "[^ ]{1,130}") for head in self.heads)
        return any(re.search(pattern, text) for pattern in (*heads, self.clauses)) or any(
            map(self.has, SET_OR_CALLED.findall(text))
        )


class Skipped:
    """One statement or stretch of prose, which grows a token at a time."""

    def __init__(self, first: Token) -> None:
        self.tokens: list[Token] = []
        self.leader = first.key
        self.is_sql = first.key in STARTERS or first.key == "WITH"
        self.line_leader = ""  # the first word of the latest line
        self.depth = 0
        self._open_cases = 0
        self._query_from = 0 if first.key in QUERIES else inf  # the index from which a name may be a column's
        self._lacks_rows = first.key in ("INSERT", "WITH")
        self.add(first)

    @property
    def is_sql_line(self) -> bool:
        return self.line_leader in STARTERS or (self.is_sql and self.tokens[-1].kind is not Kind.WORD)

    def add(self, token: Token) -> None:
        if token.key == "CASE" and self.is_sql:
            self._open_cases += 1
        elif token.key == "END" and self._open_cases:
            self._open_cases -= 1
        elif token.key in ("SELECT", "VALUES") and not self.depth:
            self._lacks_rows = False
        if token.key == "SELECT" and self.is_sql:
            self._query_from = min(self._query_from, len(self.tokens))
        self.tokens.append(token)
        self.depth = max(0, self.depth + (token.key == "(") - (token.key == ")"))
        if token.starts_line:
            self.line_leader = ""
        if token.kind is Kind.WORD and not self.line_leader:
            self.line_leader = token.key

    def owns(self, token: Token) -> bool:
        """Whether a word that could start or end a statement is one that this one still expects."""
        if token.key in ("SET", "RESET", "DO") and (self._lacks_action() or self.defines_routine()):
            return True
        if token.key == "SET":
            return self._update_before(len(self.tokens)) is not None
        return self._lacks_rows if token.key == "SELECT" else token.key in ("END", "ELSE") and self._open_cases > 0

    def defines_routine(self) -> bool:
        return self.leader in ("CREATE", "ALTER") and any(token.key in ROUTINES for token in self._header())

    def title(self) -> str:
        """Its first words. What follows them may be a password."""
        words: list[str] = []
        for token in self.tokens[:3]:
            if token.kind is not Kind.WORD or (words and (token.starts_line or words[-1].upper() in SECRETS)):
                break
            words.append(token.text.partition("'")[0][:40])
        return repr(" ".join(words) + (" ..." if len(words) < len(self.tokens) else "")) if words else "some text"

    def check(self, vocabulary: Vocabulary) -> None:
        if self.leader in PRIVILEGES and not any(token.starts_line for token in self.tokens[1:]):
            return
        runs_text = self.leader in DYNAMIC or self.defines_routine()
        for index, token in enumerate(self.tokens):
            before = self.tokens[index - 1] if index else token
            if token.kind in (Kind.TEXT, Kind.NAME) and (runs_text or not self._is_operand(before)):
                if vocabulary.occurs_in(token.text):
                    cause = "a string is never run" if runs_text else "a quote seems to be left open"
                    raise _error(token, f"workload management is inside quotes, and {cause}; write it as a statement")
            elif index > 1 and self.tokens[index - 2].key == "SET_CONFIG" and vocabulary.has(token.text.lower()):
                raise _error(token, f"set_config is not evaluated; write SET {token.text} = ...")
            if token.kind in (Kind.WORD, Kind.NAME):
                self._check_word(index, vocabulary)

    def unmodelled(self, vocabulary: Vocabulary) -> str | None:
        """The first words, the setting or the procedure, if this is workload management that is not modelled."""
        words = " ".join(token.key or ANY for token in self.tokens[:8]).lower()
        if self.is_sql and (found := re.match(rf"(?:{vocabulary.other_statements})\b", words)):
            return " ".join(filter(None, found.groups())).upper()
        for index, token in enumerate(self.tokens):
            is_used = self._is_called(index) or (self._is_set(index) and not self._is_data(index))
            if token.kind is Kind.WORD and is_used and vocabulary.is_unmodelled(name := token.text[:100].lower()):
                return name.partition("'")[0]
        return None

    def resembles(self, vocabulary: Vocabulary) -> bool:
        """Whether this could be a statement that another system's profile applies."""
        keys = [token.key or ANY for token in self.tokens]
        if any(all(key in (ANY, self._at(at).key) for at, key in enumerate(head)) for head in vocabulary.heads):
            return True
        is_mysql = not {"GLOBAL", "PERSIST", "PERSIST_ONLY", "@"}.isdisjoint(keys)
        return re.match(vocabulary.clauses, " ".join(keys).lower()) is not None or any(
            token.kind is Kind.WORD
            and (self._is_called(index) or self._is_set(index))
            and not self._is_data(index)
            and vocabulary.has(name := token.text[:100].partition("'")[0].lower())
            and (is_mysql or not re.fullmatch(vocabulary.shared, name))
            for index, token in enumerate(self.tokens)
        )

    def _check_word(self, index: int, vocabulary: Vocabulary) -> None:
        token = self.tokens[index]
        name = token.text[:100].partition("'")[0]
        if not vocabulary.has(name.lower()):
            return
        if re.fullmatch(vocabulary.settings, name.lower()) and self._is_set(index) and not self._is_data(index):
            if self.defines_routine():
                raise _error(token, f"{name} is set in a routine, which is never run; move the statement out")
            raise _error(token, f"{name} is set in a statement that is not understood; check its form")
        if self._is_called(index) and re.fullmatch(vocabulary.procedures, name.lower()):
            raise _error(token, f"{name} is called by a statement that is not understood; check its form")

    def _at(self, index: int) -> Token:
        return self.tokens[index] if 0 <= index < len(self.tokens) else Token(Kind.END, "", "", 0, True)

    def _is_called(self, index: int) -> bool:
        after = self._at(index + 1)
        has_arguments = "'" in self.tokens[index].text[:100] or after.key == "(" or after.kind is Kind.TEXT
        return has_arguments and self.leader not in PRIVILEGES

    def _is_set(self, index: int) -> bool:
        """A name without an underscore is a common word too, so only '=' tells."""
        before, token, after = (self._at(index + ahead) for ahead in (-1, 0, 1))
        has_value = after.key in (":", "TO") or (token.starts_line and after.kind is Kind.NUMBER)
        has_verb = before.key == "RESET" or (before.key == "SET" and self.is_sql)
        return after.key == "=" or ("_" in token.text and (has_value or has_verb))

    def _is_data(self, index: int) -> bool:
        """Whether a name is that of a column, or of the user's own variable."""
        before = self._at(index - 1)
        if before.key in ("RENAME", "COLUMN") or (before.key == "@" and self._at(index - 2).key != "@"):
            return True
        is_operand = before.key in BEFORE_COLUMNS or self._at(index - 2).key == "TOP" or self._is_updated(index)
        return index > self._query_from and is_operand

    def _lacks_action(self) -> bool:
        """Whether this is no more than ALTER USER, ROLE or DATABASE and some names."""
        keys = [token.key for token in self.tokens[:12]]
        is_short = len(keys) < 12 and not {"SET", "RESET", "WITH", "RENAME", "TO", "ADD", "DROP"} & {*keys}
        is_owner = self.leader == "ALTER" and self._at(1).key in ("USER", "ROLE", "DATABASE")
        return is_owner and is_short and all(token.kind is not Kind.TEXT for token in self.tokens)

    def _update_before(self, index: int) -> Token | None:
        """The UPDATE that a SET at this index would belong to: there is no more than a table and an alias between."""
        near = self.tokens[max(0, index - 8) : index] if self.leader in QUERIES else []
        updates = [at for at, token in enumerate(near) if token.key == "UPDATE"]
        keys = [token.key for token in near[updates[-1] + 1 :]] if updates else []
        names = len(keys) - 2 * keys.count(".") - keys.count("AS")
        return near[updates[-1]] if updates and names <= 2 and not {"SET", "STATISTICS"} & {*keys} else None

    def _is_updated(self, index: int) -> bool:
        """Whether a column is set here. "Update the limits" on the line above may as well be prose."""
        update = self._update_before(index - 1) if self._at(index - 1).key == "SET" else None
        return update is not None and not (update.text.istitle() and self.tokens[index - 1].starts_line)

    def _is_operand(self, before: Token) -> bool:
        """Whether a string after this token is one that SQL could have there."""
        return self.is_sql and (before.kind is Kind.MARK or before.key in QUERIES | CONNECTIVES | {"IS", "LIKE"})

    def _header(self) -> list[Token]:
        """The words that may say what is created."""
        keys = [token.key for token in self.tokens[:12]]
        return self.tokens[: 12 if "DEFINER" in keys else 4 if keys[1:2] == ["OR"] else 2]


@lru_cache(maxsize=1024)
def is_near_any(name: str, known: tuple[str, ...], least: float = 0.9) -> bool:
    return any(is_near(meant, name, least) for meant in known)


def is_near(meant: str, written: str, least: float) -> bool:
    matcher = SequenceMatcher(None, meant, written[:100])
    return matcher.real_quick_ratio() >= least and matcher.quick_ratio() >= least and matcher.ratio() >= least


def _error(token: Token, message: str) -> LineError:
    return LineError(f"line {token.line}: {message}")
