"""Synapse's statements."""

from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import Any

from forebay.errors import PolicyError, suggest
from forebay.profiles.sql.catalog import Rows
from forebay.profiles.sql.reader import LineError
from forebay.profiles.sql.script import Action, Passing, in_turn
from forebay.profiles.sql.skipping import ANY, Vocabulary, is_near_any
from forebay.profiles.sql.tokens import Kind, Token
from forebay.profiles.sql.tsql import TsqlScript
from forebay.profiles.sql.words import STARTERS
from forebay.profiles.synapse import classifiers, groups
from forebay.profiles.synapse.configuration import Configuration, Connection
from forebay.profiles.synapse.views import catalog

VERBS = ("CREATE", "ALTER", "DROP")
HEADINGS = ("GROUPS", "CLASSIFIERS", "ISOLATION", "MANAGEMENT")  # after "Create workload", these are prose
PROCEDURES = {
    "sp_addrolemember": ("rolename", "membername"),
    "sp_droprolemember": ("rolename", "membername"),
    "sp_set_session_context": ("key", "value", "read_only"),
}
GOVERNOR = "SQL Server's Resource Governor, which Synapse does not have"
MENDS = {
    "max_percentage_resource": "; did you mean CAP_PERCENTAGE_RESOURCE?",
    "request_max_memory_grant_percent": f": it belongs to {GOVERNOR}; use REQUEST_MAX_RESOURCE_GRANT_PERCENT",
    "request_max_cpu_time_sec": f": it belongs to {GOVERNOR}; use QUERY_EXECUTION_TIMEOUT_SEC",
    "group_max_requests": f": it belongs to {GOVERNOR}; use CAP_PERCENTAGE_RESOURCE",
} | dict.fromkeys(("request_memory_grant_timeout_sec", "max_dop"), f": it belongs to {GOVERNOR}; remove it")


class SynapseScript(TsqlScript):
    VOCABULARY = Vocabulary(
        vendor="Synapse",
        heads=(
            *((verb, "WORKLOAD", noun) for verb in VERBS for noun in ("GROUP", "CLASSIFIER")),
            *(("ALTER", "ROLE", ANY, verb, "MEMBER") for verb in ("ADD", "DROP")),
        ),
        settings=(
            r"\w+_percentage_resource|request_m\w+_grant_percent|query_execution_timeout_sec|importance"
            "|workload_group|membername|wlm_label|wlm_context|service_objective"
        ),
        procedures="sp_addrolemember|sp_droprolemember",
        other_statements=r"(alter (?:user|role)) \S+ (with name)",
    )

    def __init__(self, sql: str, profile: Configuration, session: Connection, in_own_session: bool) -> None:
        super().__init__(sql, in_own_session, profile.notices)
        self._profile, self._session = profile, session
        self._roles: list[tuple[int, str, str]] = []  # whose members were changed: the line, the role and any barrier
        self._pairs = defaultdict[str, list[tuple[str, str]]](list)  # the memberships that a user or role may be in
        for pair in profile._memberships:
            self._index(*pair)

    def statement(self) -> Action | None:
        verb = self.take_any(*VERBS)
        if verb is None:
            self.take_any("EXEC", "EXECUTE")
            return self._procedure()
        if self.take("WORKLOAD", "GROUP"):
            return self._group(verb)
        if self.take("WORKLOAD", "CLASSIFIER"):
            return self._classifier(verb)
        if verb == "ALTER" and self.take("ROLE"):
            return self._role()
        if verb == "DROP" and self.take_any("USER", "ROLE"):
            return self._drop_principal()
        if verb != "DROP" and self.take("DATABASE"):
            return self._database()
        if self.at("RESOURCE", "POOL") or self.at("RESOURCE", "GOVERNOR"):
            raise self.error(f"{verb} RESOURCE {self.peek(1).key} belongs to {GOVERNOR}; use workload groups alone")
        is_named = not self.peek(1).starts_line and (self.peek(2).starts_line or self.peek(2).key in (";", "WITH"))
        if self.peek().key in ("WORKLOAD", "CLASSIFIER") and is_named and self.peek(1).key not in HEADINGS:
            raise self.error(f"expected WORKLOAD GROUP or WORKLOAD CLASSIFIER after {verb}")
        return None

    def catalog(self, view: str) -> Rows | None:
        profile = self._profile
        return catalog(view, profile._all_groups(), profile._effective(), list(profile._classifiers.values()))

    def names_catalog(self, tokens: list[Token]) -> bool:
        return any(token.kind is not Kind.TEXT and "workload_" in token.text.lower() for token in tokens)

    def conclude(self) -> None:
        super().conclude()
        named = [*groups.CLASSES, *(classifier.membername for classifier in self._profile._classifiers.values())]
        writer = self._profile._rule_writer()
        if not {*writer.members(*groups.CLASSES)}.isdisjoint(writer.members(*classifiers.OWNERS)):
            named += classifiers.OWNERS
        used = {*map(str.casefold, named), *writer.members(*named)}
        for line, role, barrier in self._roles:
            if role.casefold() not in used:
                kept = "" if barrier else "; its members are kept for one that may"
                self.notice(f"skipped the role {role!r}, which no classifier names{kept}", True, line)
            elif barrier:
                raise LineError(f"line {line}: members of {role!r} cannot be changed {barrier}; move the statement out")

    def _group(self, verb: str) -> Action:
        if_exists = verb == "DROP" and self.take("IF", "EXISTS")
        name = self.name("the group's name")
        key, profile = ("group", name.casefold()), self._profile
        if verb == "DROP":
            return self.noting(self.dropping(key, lambda: profile.drop_group(name), if_exists))
        self._refuse_using()
        options = self._with(groups.OPTIONS)
        self._refuse_using()
        if options.get("importance", "").upper() == "MEDIUM":
            raise PolicyError(f"IMPORTANCE = MEDIUM belongs to {GOVERNOR}; use NORMAL")
        if verb == "ALTER":
            return self.noting(lambda: profile.alter_group(name, **options))
        return self.noting(self.creating(key, lambda: profile._create_group(name, options)))

    def _classifier(self, verb: str) -> Action:
        if_exists = verb == "DROP" and self.take("IF", "EXISTS")
        name = self.name("the classifier's name")
        key, profile = ("classifier", name.casefold()), self._profile
        if verb == "DROP":
            return self.dropping(key, lambda: profile.drop_classifier(name), if_exists)
        options = self._with(classifiers.OPTIONS)
        if verb == "ALTER":
            return self.noting(lambda: profile.alter_classifier(name, **options))
        return self.noting(self.creating(key, lambda: profile._create_classifier(name, options)))

    def _with(self, known: Collection[str]) -> dict[str, Any]:
        self.expect("WITH", mend="; the options go in WITH (...), and prose that starts like this goes in a comment")
        return self.options(known, MENDS)

    def _refuse_using(self) -> None:
        if self.at("USING") and (not self.peek().starts_line or self.peek(2).starts_line or self.peek(2).key == ";"):
            raise self.error(f"USING belongs to {GOVERNOR}; remove it")

    def _role(self) -> Action | None:
        role = self.next().text
        verb = self.take_any("ADD", "DROP")
        if verb is None:
            return None
        self.expect("MEMBER")
        return self._membership(verb == "ADD", role, self.name("the member's name"))

    def _procedure(self) -> Action | None:
        is_bare = self.peek(-1).key not in ("EXEC", "EXECUTE")
        if self.at("@") and self.peek(2).key == "=":  # takes the return code
            self.position += 3
        name = self.routine()
        has_arguments = self.peek().kind in (Kind.TEXT, Kind.NAME) or self.at("@") or self.peek(1).key == ","
        if is_bare and not has_arguments:
            return None
        if name not in PROCEDURES:
            if self.concerns(name, PROCEDURES) and "srvrole" not in name:
                raise PolicyError(f"unknown procedure {name!r}{suggest(name, PROCEDURES)}")
            return None
        if name == "sp_set_session_context" and not self._names_context():
            return None
        first, second = self._arguments(name)
        if name == "sp_set_session_context":
            return lambda: self._set_context(second)
        if first is None or second is None:
            raise PolicyError(f"{name} takes a role and a member, and neither may be NULL")
        return self._membership(name == "sp_addrolemember", first, second)

    def _names_context(self) -> bool:
        keys = [self.peek(ahead).text.lower() for ahead in (0, 3, 8, 9)]
        if "wlm_context" not in keys and any(key.startswith("wlm") for key in keys):
            raise PolicyError("unknown key for workload management; did you mean 'wlm_context'?")
        return "wlm_context" in keys

    def _arguments(self, procedure: str) -> tuple[str | None, str | None]:
        names, found = PROCEDURES[procedure], dict[str, str | None]()
        while not found or self.take(","):
            name = names[min(len(found), len(names) - 1)]
            if self.at("@") and self.peek(2).key == "=":
                name, self.position = self.peek(1).text.lower(), self.position + 3
            if name not in names or name in found:
                raise self.error(f"{procedure} takes {', '.join(f'@{name}' for name in names)}, once each")
            found[name] = self.optional_value(f"@{name}")
        for name in names[:2]:
            if name not in found:
                raise PolicyError(f"{procedure} needs @{name}")
        return found[names[0]], found[names[1]]

    def _set_context(self, context: str | None) -> None:
        self._session.context = context
        self.session_changed("wlm_context")

    def _membership(self, adds: bool, role: str, member: str) -> Action:
        key = role.casefold()
        if key not in groups.CLASSES and "rc" in key and is_near_any(key[:100], groups.CLASSES, 0.8):
            raise PolicyError(f"unknown resource class {role!r}{suggest(role, groups.CLASSES)}")
        if member.casefold() in groups.CLASSES:
            raise PolicyError(f"the resource class {member!r} is given as a member; the role comes first")
        note = Passing(self._roles.append, (self.line, role, self.barrier))
        if self.barrier:  # whether the role matters is known only at the end
            return note
        change = self._profile.add_role_member if adds else self._profile.drop_role_member
        return in_turn(lambda: change(role, member), partial(self._index, key, member.casefold()), note)

    def _index(self, role: str, member: str) -> None:
        for name in (role, member):
            self._pairs[name].append((role, member))

    def _drop_principal(self) -> Action | None:
        """A user or role takes its memberships with it."""
        self.take("IF", "EXISTS")
        key = self.next().text.casefold()
        pairs = [pair for pair in self._pairs[key] if pair in self._profile._memberships]
        self._pairs[key] = pairs
        return in_turn(*(partial(self._profile.drop_role_member, *pair) for pair in pairs)) if pairs else None

    def _database(self) -> Action | None:
        """Of its options, only SERVICE_OBJECTIVE matters."""
        database = self.next().text
        if self.take("COLLATE"):
            self.next()
        self.take("MODIFY")
        if not self.take("("):
            return None
        level = None
        while not self.take(")"):
            if self.peek().kind is Kind.END or self.at(";") or self.at("(") or self.peek().key in STARTERS:
                return None
            if self.next().key == "SERVICE_OBJECTIVE":
                self.expect("=")
                level = self.value("SERVICE_OBJECTIVE")
        return None if level is None else self.noting(lambda: self._state_level(database, level))

    def _state_level(self, database: str, level: str) -> None:
        self._profile._state_level(database, level)
        if (own := self._profile._database or database).casefold() != database.casefold() != "current":
            self.notice(f"the level of the database {database!r} is taken as that of {own!r}: a profile has one pool")
