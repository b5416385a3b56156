"""PolarDB's statements: the forms of SET, and the lines of an option file."""

import re
from functools import partial

from forebay.errors import PolicyError
from forebay.profiles.polardb.configuration import Configuration, Connection
from forebay.profiles.polardb.variables import global_variables, plain_name
from forebay.profiles.sql.script import Action, Script
from forebay.profiles.sql.skipping import Skipped, Vocabulary
from forebay.profiles.sql.tokens import LINE_END, Dialect, Kind
from forebay.profiles.sql.words import STARTERS

IS_GLOBAL = {"GLOBAL": True, "PERSIST": True, "PERSIST_ONLY": True, "SESSION": False, "LOCAL": False}
EXECUTABLE_COMMENT = re.compile(r"/\*![^*]*")


class PolarDBScript(Script):
    VOCABULARY = Vocabulary(
        vendor="PolarDB",
        heads=(),
        settings=(
            r"(loose_)?((max_|queuing_|force_)?parallel_\w+|pq_\w+|auto_dop_\w+|\w+_threshold_for_(parallelism|mpp))"
        ),
        modelled=tuple(prefix + name for prefix in ("", "loose_") for name in global_variables(1)),
        other_names=r"(loose_)?(parallel_query_switch|force_parallel_mode|thread_pool_\w+|ccl_\w+|max_execution_time)"
        "|(add|del)_ccl_rule",
        other_statements="(create|alter|drop|set) (resource group|polar_resource_control)",
        shared="(max_)?parallel_workers",
    )

    def __init__(self, sql: str, profile: Configuration, session: Connection, in_own_session: bool) -> None:
        super().__init__(sql, Dialect.MYSQL, in_own_session, profile.notices)
        self._sql, self._profile, self._session = sql, profile, session

    def statement(self) -> Action | None:
        if not self.take("SET"):
            name = self._variable()
            if not (self._is_ours(name) and self.take("=")):
                return None
            return partial(self._profile.set, name, self.optional_value(name))
        changes: list[tuple[bool, str, str | None]] = []
        others: list[str] = []
        is_global = False
        while not (changes or others) or self.take(","):
            is_system = self.take("@", "@")
            is_users = not is_system and self.take("@")
            scope = self.take_any(*IS_GLOBAL) if not is_users and self.peek(1).key not in ("=", ":") else None
            self.take(".")
            if scope and not is_system:  # it holds for the rest of the list
                is_global = IS_GLOBAL[scope]
            name = self._variable()
            if is_users or not self._is_ours(name):
                others.append(name)
                self._pass_assignment()
                continue
            self.take(":")
            self.expect("=")
            at_global = IS_GLOBAL.get(scope or "", False) if is_system else is_global
            changes.append((at_global, name, self.optional_value(name)))
        return partial(self._set, changes, others) if changes else None

    def skipped(self, skipped: Skipped) -> None:
        super().skipped(skipped)
        if skipped.defines_routine() and any(token.key == "BEGIN" for token in (*skipped.tokens, self.peek())):
            self.barrier = "in the body of a routine, which lasts until DELIMITER"
        elif skipped.leader == "DELIMITER":
            self.barrier = ""

    def conclude(self) -> None:
        super().conclude()
        for comment in EXECUTABLE_COMMENT.finditer(self._sql):
            if self.VOCABULARY.occurs_in(comment[0]):
                self.line = 1 + len(LINE_END.findall(self._sql, 0, comment.start()))
                raise PolicyError("a /*! comment sets a parallel query variable; write it as a plain statement")

    def _set(self, changes: list[tuple[bool, str, str | None]], others: list[str]) -> None:
        for is_global, name, value in changes:
            (self._profile if is_global else self._session).set(name, value)
            if not is_global:
                self.session_changed(name)
        for name in others:
            if self.VOCABULARY.is_unmodelled(name.lower()):
                self.not_modelled(name[:100].lower())
            else:
                self.notice(f"skipped the variable {name[:64]!r}, which is not about workload management", skipped=True)

    def _is_ours(self, name: str) -> bool:
        return bool(name) and self.concerns(plain_name(name), self._profile._variables)

    def _variable(self) -> str:
        """An option file may spell a name with dashes."""
        parts: list[str] = []
        while self.peek().kind in (Kind.WORD, Kind.NAME) and not (parts and self.peek().starts_line):
            parts.append(self.next().text)
            if not self.take("-"):
                break
        return "_".join(parts)

    def _pass_assignment(self) -> None:
        """Moves past the value of a variable that is not ours."""
        depth = 0
        while self.peek().kind is not Kind.END and not self.at(";"):
            token = self.peek()
            is_next = token.starts_line and self.peek(-1).kind is not Kind.MARK and token.kind is Kind.WORD
            if not depth and (token.key == "," or token.key in STARTERS or is_next):
                return
            if not depth and self.peek(1).key == "=" and self.peek(-1).key != "@" and self._is_ours(token.text):
                raise self.error(f"expected a comma, GLOBAL or SESSION before {token.text}")
            depth += (self.next().key == "(") - (token.key == ")")
