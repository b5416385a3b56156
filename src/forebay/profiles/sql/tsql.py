"""Transact-SQL's batches, blocks and conditions."""

from abc import abstractmethod
from collections.abc import Iterator
from contextlib import contextmanager

from forebay.profiles.sql.catalog import Rows, has_row
from forebay.profiles.sql.script import Script, Standing
from forebay.profiles.sql.skipping import Skipped
from forebay.profiles.sql.tokens import MAX_NESTING, Dialect, Kind, Token
from forebay.profiles.sql.words import STARTERS, TRANSACTION_WORDS

CONTROL = frozenset({"IF", "WHILE", "BREAK", "CONTINUE"})
AGGREGATES = frozenset({"COUNT", "COUNT_BIG", "MIN", "MAX", "SUM", "AVG"})  # each gives a row, even of no rows


class TsqlScript(Script):
    def __init__(self, sql: str, in_own_session: bool, standing: Standing) -> None:
        super().__init__(sql, Dialect.TSQL, in_own_session, standing)
        self._depth = 0
        self._is_assumed = False  # under a condition that was taken as true
        self._suspension = ""  # a barrier that outlasts GO

    @abstractmethod
    def catalog(self, view: str) -> Rows | None:
        """The rows of a system view. None if it is not one about workload management."""

    @abstractmethod
    def names_catalog(self, tokens: list[Token]) -> bool:
        """Whether a condition seems to read a view about workload management, as in a join or by a misspelt name."""

    def step(self) -> None:
        self.line = self.peek().line
        if self._at_go():
            self.position += 1 + (self.peek(1).kind is Kind.NUMBER and not self.peek(1).starts_line)
            self.barrier = self._suspension
        elif self._at_condition():
            self._conditional()
        elif self._at_block():
            self._block()
        elif self._at_else():
            self.next()
            self._branch(True, "after an ELSE that has no IF (several statements under an IF need BEGIN and END)")
        elif self._at_jump():
            self._jump()
        else:
            super().step()

    def at_boundary(self) -> bool:
        if self._is_part_of_name():
            return False
        if self._depth > 0 and self.peek().key in ("END", "ELSE"):
            return True
        may_start = self.peek().starts_line or self.peek(-1).kind is not Kind.WORD
        is_rollback = self.at("ROLLBACK") and self._ends_at(1 + (self.peek(1).key in TRANSACTION_WORDS))
        if may_start and (self._at_else() or self._at_jump() or is_rollback):
            return True
        return self._at_go() or self._at_condition() or self._at_block()

    def skipped(self, skipped: Skipped) -> None:
        super().skipped(skipped)
        if skipped.defines_routine():
            self.barrier = "in the body of a procedure, which lasts until GO"
        if not self.is_taken:
            return
        if not self.barrier:
            self.follow_transaction(skipped)
        elif skipped.leader == "ROLLBACK" and self.has_uncommitted:
            self.notice("this ROLLBACK is taken not to run, so the policy has what its transaction did")
        match [token.key for token in skipped.tokens[:3]]:
            case ["SET", "NOEXEC" | "PARSEONLY" as option, "ON"] if self._is_certain:
                self.barrier = self._suspension = f"while {option} is on"
            case ["SET", "NOEXEC" | "PARSEONLY" as option, "OFF"] if self.barrier == f"while {option} is on":
                self.barrier = self._suspension = ""

    @property
    def _is_certain(self) -> bool:
        """Whether the statement in hand runs. One that may stop the script is otherwise a guard, and taken to pass."""
        return self.is_taken and not self.barrier and not self._is_assumed

    def _is_part_of_name(self) -> bool:
        """As in `@end`, where the word is no keyword."""
        return self.peek(-1).key == "@" and not self.peek().starts_line

    def _starts_statement(self, ahead: int) -> bool:
        token, second, third = (self.peek(ahead + at) for at in range(3))
        if token.key == "WITH":
            return second.kind in (Kind.WORD, Kind.NAME) and third.key in ("AS", "(")
        is_rename = token.key == "RENAME" and second.key in ("OBJECT", "DATABASE")
        return is_rename or token.key in STARTERS or token.key in CONTROL or token.key.startswith("SP_")

    def _ends_at(self, ahead: int) -> bool:
        return self.peek(ahead).starts_line or self.peek(ahead).key in (";", "END", "ELSE")

    def _at_go(self) -> bool:
        after = self.peek(2 if self.peek(1).kind is Kind.NUMBER and not self.peek(1).starts_line else 1)
        is_first = self.peek().starts_line or self.peek(-1).key == ";"
        return self.at("GO") and is_first and (after.starts_line or after.key == ";")

    def _at_condition(self) -> bool:
        """Prose may start with "If" too."""
        if self.peek().key not in ("IF", "WHILE"):
            return False
        first = next((ahead for ahead in range(1, 4) if self.peek(ahead).key not in ("NOT", "-")), 1)
        token, after = self.peek(first), self.peek(first + 1)
        is_built_in = token.key.endswith("_USER") or token.key == "CURRENT_TIMESTAMP"
        is_value = token.key in ("(", "@", "CASE") or is_built_in or token.kind in (Kind.NUMBER, Kind.TEXT)
        is_routine = after.key == "." and "(" in (self.peek(first + 3).key, self.peek(first + 5).key)
        is_user = token.key == "USER" and after.key in ("LIKE", "IN", "NOT")
        return is_value or is_routine or is_user or after.key in ("(", "=", "<", ">", "!")

    def _at_block(self) -> bool:
        if not self.at("BEGIN"):
            return False
        after = self.peek(1)
        may_stand_alone = self.peek().starts_line or self._depth > 0
        is_alone = may_stand_alone and (after.starts_line or after.key == ";")
        is_prose = not may_stand_alone and after.key in CONTROL
        return is_alone or after.key in ("TRY", "CATCH") or (self._starts_statement(1) and not is_prose)

    def _at_else(self) -> bool:
        return self.at("ELSE") and (self.peek(1).starts_line or self._starts_statement(1))

    def _at_jump(self) -> bool:
        """Prose may start with "Return" or "Throw" too."""
        after = self.peek(1)
        if self.at("GOTO"):
            return self._ends_at(2)
        has_value = after.kind is Kind.NUMBER or after.key in ("-", "(", "@")
        return self.peek().key in ("RETURN", "THROW") and (self._ends_at(1) or has_value)

    def _jump(self) -> None:
        verb = self.peek().key
        super().step()
        if self._is_certain if verb == "THROW" else self.is_taken:
            self.barrier = f"after {verb}, which is not followed"

    def _block(self) -> None:
        begin = self.next()
        kind = self.take_any("TRY", "CATCH")
        with self._inside(True, "in a CATCH block" if kind == "CATCH" else ""):
            while not self.take("END"):
                if self.peek().kind is Kind.END or self._at_go():
                    raise self.error("BEGIN has no END", begin)
                self.step()
        if kind:
            self.expect(kind)
        if kind == "TRY" and self.at("BEGIN", "CATCH"):  # the two are one statement
            self._block()

    def _conditional(self) -> None:
        start, was_assumed = self.peek(), self._is_assumed
        holds, is_assumed = self._condition()
        if holds is not None and (self.at(";") or self._at_go()):
            raise self.error(f"IF has no statement before the {self.peek().key!r}; remove that", start)
        barrier = f"under the condition of line {start.line}, which is not evaluated" if holds is None else ""
        self._is_assumed, changes = was_assumed or is_assumed, self.changes
        self._branch(holds is not False, barrier)
        while self.take(";"):
            pass
        if self.take("ELSE"):
            self._branch(holds is not True, barrier)
        self._is_assumed = was_assumed
        if is_assumed and self.is_taken and self.changes > changes:
            self.notice("NOT EXISTS is taken as true: that part of the catalog is not modelled", line=start.line)

    def _branch(self, is_taken: bool, barrier: str) -> None:
        with self._inside(is_taken, barrier):
            self.step()

    @contextmanager
    def _inside(self, is_taken: bool, barrier: str) -> Iterator[None]:
        if self._depth == MAX_NESTING:
            raise self.error(f"IF and BEGIN are nested more than {MAX_NESTING} deep")
        was_taken, outer = self.is_taken, self.barrier
        self.is_taken, self.barrier, self._depth = was_taken and is_taken, outer or barrier, self._depth + 1
        yield
        self.is_taken, self._depth = was_taken, self._depth - 1
        if self.barrier == barrier:
            self.barrier = outer

    def _condition(self) -> tuple[bool | None, bool]:
        """Whether it holds, or None if that is not known; and whether that was assumed."""
        is_if, start = self.next().key == "IF", self.position
        is_negated, brackets = False, 0
        while opener := self.take_any("NOT", "("):
            is_negated, brackets = is_negated != (opener == "NOT"), brackets + (opener == "(")
        view, where = self._exists() if is_if else ("", None)
        if view and self.take(*")" * brackets) and self.peek().key not in ("AND", "OR"):
            rows = self.catalog(view)
            if rows is None and is_negated and not self.names_catalog(self.tokens[start : self.position]):
                return True, True
            if rows is not None and where is not None and (exists := has_row(rows, where)) is not None:
                return exists != is_negated, False
        self.position = start
        while self.peek().kind is not Kind.END and not self.at(";"):
            if self._starts_statement(0) and not self._is_part_of_name():
                break
            self._pass_brackets()
        return None, False

    def _exists(self) -> tuple[str, list[Token] | None]:
        """The view and the condition of `EXISTS (SELECT ... FROM view WHERE condition)`, or None for another form."""
        if not self.at("EXISTS", "(", "SELECT"):
            return "", None
        self.next()
        start = self.position
        self._pass_brackets()
        end, self.position = self.position, start
        while self.position < end and not self.take("FROM"):
            if self.next().key in AGGREGATES:
                self.position = end
        view = self.routine() if self.position < end else ""
        if self.peek().key != "WHERE" and self.position < end - 1:
            self.take("AS")
            self.next()
        is_understood = self.take("WHERE") == (self.position < end - 1)  # a WHERE with a condition, or neither
        where, self.position = self.tokens[self.position : end - 1], end
        return view, where if is_understood else None

    def _pass_brackets(self) -> None:
        """Moves past one token, or a whole bracket."""
        start = self.next()
        depth = int(start.key == "(")
        while depth:
            if self.peek().kind is Kind.END:
                raise self.error("'(' is never closed", start)
            key = self.next().key
            depth += (key == "(") - (key == ")")
