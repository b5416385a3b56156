"""What scripts for PostgreSQL's descendants share: the forms of SET, and transactions."""

from collections.abc import Collection

from forebay.errors import PolicyError
from forebay.profiles.sql.script import Script
from forebay.profiles.sql.skipping import Skipped
from forebay.profiles.sql.tokens import Dialect, Kind

ALL = "all"


class PostgresScript(Script):
    def __init__(self, sql: str, in_own_session: bool) -> None:
        super().__init__(sql, Dialect.POSTGRES, in_own_session)
        self._applied_at_begin: int | None = None

    def change(self, known: Collection[str]) -> tuple[str, str | None] | None:
        """`SET name = value` or `RESET name`, where a value of None is the default. None for others' settings."""
        verb = self.take_any("SET", "RESET")
        if verb == "RESET" and self.take("ALL"):
            return ALL, None
        if verb == "SET":
            self.take_any("SESSION", "LOCAL")
        if not verb or self.peek().kind not in (Kind.WORD, Kind.NAME):
            return None
        name = self.next().text.lower()
        if not self.concerns(name, known):
            return None
        if verb == "SET" and not self.take_any("=", "TO"):
            raise self.unexpected(f"'=' or TO after {name}")
        return name, self.optional_value(name) if verb == "SET" else None

    def skipped(self, skipped: Skipped) -> None:
        super().skipped(skipped)
        if not {token.key for token in skipped.tokens[1:2]} <= {"TRANSACTION", "WORK", "TO", "ISOLATION"}:
            return
        if skipped.leader in ("BEGIN", "START"):
            self._applied_at_begin = self.applied
        elif skipped.leader in ("COMMIT", "END", "ROLLBACK", "ABORT"):
            if skipped.leader in ("ROLLBACK", "ABORT") and self._applied_at_begin not in (None, self.applied):
                raise PolicyError("a rollback of workload management is not modelled; remove that transaction")
            self._applied_at_begin = None
            self.end_transaction()

    def end_transaction(self) -> None:
        """Forgets what SET LOCAL has set."""
