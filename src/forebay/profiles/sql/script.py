"""Runs a script: applies the statements about workload management, and skips the rest with a notice each.

Two things make sure that the first kind is never skipped:

1. One is looked for wherever it could start, with or without semicolons, and a near miss of its first words is refused.
2. What is about to be skipped is searched for the system's own vocabulary (see skipping.py).

A statement is read whole before its action runs, so a branch that is not taken can be read without being applied.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Hashable
from functools import partial
from typing import ClassVar, TypeAlias

from forebay.errors import PolicyError
from forebay.profiles.notice import Notice
from forebay.profiles.sql.reader import LineError, Reader
from forebay.profiles.sql.skipping import ANY, Skipped, Vocabulary, is_near, is_near_any
from forebay.profiles.sql.tokens import Dialect, Kind
from forebay.profiles.sql.words import CONNECTIVES, PRIVILEGES, STARTERS, SYNONYMS, TRANSACTION_WORDS, VERBS
from forebay.profiles.values import NotFound

Action: TypeAlias = Callable[[], object]
Standing: TypeAlias = Callable[[], list[str]]


class Passing(partial[object]):
    """An action that changes nothing for good, so that neither a rollback nor an unknown condition matters to it."""


class Script(Reader, ABC):
    VOCABULARY: ClassVar[Vocabulary]
    _VOCABULARIES: ClassVar[dict[str, Vocabulary]] = {}  # of every vendor, to tell a script that is another's

    def __init_subclass__(cls) -> None:
        if vocabulary := vars(cls).get("VOCABULARY"):
            cls._VOCABULARIES[vocabulary.vendor] = vocabulary

    def __init__(self, sql: str, dialect: Dialect, in_own_session: bool, standing: Standing) -> None:
        super().__init__(sql, dialect)
        self.notices: list[Notice] = []
        self.line = 1  # of the statement in hand
        self.is_taken = True  # false in a branch that is not
        self.barrier = ""  # why nothing can be applied here
        self.changes = 0  # the statements that change something for good, in any branch
        self._applied = 0
        self._applied_at_begin: int | None = None  # in a transaction
        self._in_own_session = in_own_session
        self._reached = 0  # by the latest statement that was only tried
        self._missing: dict[Hashable, str] = {}
        self._standing = standing  # gives the profile's sentences on settings that have no effect
        self._lines = dict.fromkeys(standing(), 0)  # the line that caused each; 0 if it stood before this script
        self._last_applied = 0

    def run(self) -> list[Notice]:
        try:
            while self.peek().kind is not Kind.END:
                self.step()
            self.conclude()
        except LineError as error:
            raise PolicyError(str(error)) from None
        except PolicyError as error:
            raise PolicyError(f"line {self.line}: {error}") from None
        return sorted(self.notices, key=lambda notice: notice.line)

    @abstractmethod
    def statement(self) -> Action | None:
        """Reads a statement about workload management, and changes nothing. None, from any position, if it is not."""

    def step(self) -> None:
        if self.take(";"):
            return
        start, self.line = self.position, self.peek().line
        action = self._whole_statement()
        self.changes += action is not None and not isinstance(action, Passing)
        if action is None:
            self.position = start
            self.skipped(self._pass_over())
        elif self.is_taken and isinstance(action, Passing):
            action()
        elif self.is_taken:
            if self.barrier:
                raise PolicyError(f"workload management cannot be applied {self.barrier}; move the statement out")
            action()
            self._applied, self._last_applied = self._applied + 1, self.line

    def skipped(self, skipped: Skipped) -> None:
        skipped.check(self.VOCABULARY)
        others = (each for each in self._VOCABULARIES.values() if each is not self.VOCABULARY)
        if name := skipped.unmodelled(self.VOCABULARY):
            self.not_modelled(name)
        elif other := next((each for each in others if skipped.resembles(each)), None):
            title, own = skipped.title(), self.VOCABULARY.vendor
            self.notice(f"skipped {title}, which looks like {other.vendor}'s workload management, not {own}'s")
        else:
            self.notice(f"skipped {skipped.title()}, which is not about workload management", skipped=True)

    def not_modelled(self, name: str) -> None:
        self.notice(f"{name} is not modelled, so the policy is as if it were not there")

    @property
    def has_uncommitted(self) -> bool:
        return self._applied_at_begin not in (None, self._applied)

    def follow_transaction(self, skipped: Skipped) -> bool:
        """Refuses a rollback of anything that was applied. Returns whether a transaction has ended."""
        verb, rest = skipped.leader, skipped.tokens[1:3]
        if rest and not rest[0].starts_line and rest[0].key not in TRANSACTION_WORDS:
            return False
        if verb in ("BEGIN", "START") and self._applied_at_begin is None:
            self._applied_at_begin = self._applied
        if verb in ("ROLLBACK", "ABORT") and self.has_uncommitted:
            raise PolicyError("a rollback of workload management is not modelled; remove that transaction")
        if has_ended := verb in ("COMMIT", "END", "ROLLBACK", "ABORT") and all(token.key != "TO" for token in rest):
            self._applied_at_begin = None
        return has_ended

    def conclude(self) -> None:
        for message in self._missing.values():
            raise LineError(message)
        for text in self._standing():
            if line := self._lines.get(text, self._last_applied):
                self.notice(text, line=line)

    def noting(self, change: Action) -> Action:
        """Keeps track of the line from which a setting has no effect, in case it still has none at the end."""

        def action() -> None:
            change()
            self._lines = {text: self._lines.get(text, self.line) for text in self._standing()}

        return action

    def at_boundary(self) -> bool:
        """Whether the dialect's control flow ends the statement here."""
        return False

    def notice(self, text: str, skipped: bool = False, line: int | None = None) -> None:
        self.notices.append(Notice(line or self.line, text, skipped))

    def session_changed(self, name: str) -> None:
        if self._in_own_session:
            self.notice(f"{name} is set for the script's session, not in the policy; see own_session.keywords()")

    def dropping(self, key: Hashable, drop: Action, if_exists: bool = False) -> Action:
        """Scripts often drop a thing and then create it. Only then may it be missing."""

        def action() -> None:
            try:
                drop()
            except NotFound as error:
                self.notice(f"nothing to drop: {str(error).partition(';')[0]}")
                if not if_exists:
                    self._missing.setdefault(key, f"line {self.line}: {error}")

        return action

    def creating(self, key: Hashable, create: Action) -> Action:
        return in_turn(create, lambda: self._missing.pop(key, None))

    def concerns(self, name: str, known: Collection[str]) -> bool:
        """Whether a setting or procedure is one of `known`, or may be meant as one."""
        if self.VOCABULARY.is_unmodelled(name):
            return False
        return name in known or self.VOCABULARY.has(name) or is_near_any(name[:100], tuple(known))

    def _whole_statement(self) -> Action | None:
        start = self.position
        action = self.statement()
        if action is None:
            self.position = start
            self._refuse_near_miss()
        elif self.at(",") and self.peek().starts_line:
            raise self.unexpected("the end of the statement", "; it takes no further value")
        elif not (self.peek().starts_line or self.at(";") or self.peek().key in STARTERS or self.at_boundary()):
            raise self.unexpected("the end of the statement", "; if this line is prose, make it a comment")
        return action

    def _refuse_near_miss(self) -> None:
        """The first words of a statement, of which one is misspelt or two are joined, and then a name."""
        for head in self.VOCABULARY.heads:
            if self.at(head[0]) and self.peek(1).key.replace("_", "") == "".join(head[1:]):
                raise self.error(f"unknown statement; did you mean {' '.join(head)}?")
            wrong = [(key, self.peek(at).key) for at, key in enumerate(head) if key not in (ANY, self.peek(at).key)]
            if len(wrong) != 1 or self.peek(len(head)).starts_line:
                continue
            (meant, written), after = wrong[0], self.peek(len(head) + 1)
            if SYNONYMS.get(written) == meant or is_near(meant, written, 0.7):
                is_prose = written in (meant + "S", meant + "D", meant + "ED", meant.removesuffix("E") + "ING")
                if after.key in ("WITH", "SET", "RENAME") or (not is_prose and (after.starts_line or after.key == ";")):
                    raise self.error(f"unknown statement; did you mean {' '.join(head)}?")

    def _pass_over(self) -> Skipped:
        """Moves to the end of something else: a statement, or prose."""
        skipped = Skipped(self.next())
        while self.peek().kind is not Kind.END and not self.at(";") and not self._starts_another(skipped):
            skipped.add(self.next())
        return skipped

    def _starts_another(self, skipped: Skipped) -> bool:
        token = self.peek()
        if token.kind is not Kind.WORD or skipped.owns(token):
            return False
        if self.at_boundary():
            return True
        continues = skipped.is_sql and self.peek(-1).key in CONNECTIVES | {"SET"}
        if token.starts_line:
            is_new = token.key in STARTERS and not continues and not (skipped.is_sql and skipped.depth)
            return is_new or ((token.key in VERBS or not continues) and self._try_statement() is not None)
        if not skipped.line_leader:  # after the number of a line or a step
            return not continues and (token.key in STARTERS or self._try_statement() is not None)
        if token.key not in VERBS or (continues and skipped.leader in PRIVILEGES):
            return False
        is_whole = self._try_statement()
        if is_whole and not skipped.is_sql_line:
            raise self.error("prose and a statement share this line; start a new line, or make the prose a comment")
        return is_whole or any(token.key in ("(", "=") for token in self.tokens[self.position : self._reached])

    def _try_statement(self) -> bool | None:
        """Whether a statement about workload management that starts here is well formed. None if none starts."""
        start = self.position
        try:
            return self._whole_statement() and True
        except PolicyError:
            return False
        finally:
            self.position, self._reached = start, self.position


def in_turn(*actions: Action) -> Action:
    return lambda: [action() for action in actions]
