"""Hologres's statements."""

from collections import defaultdict
from collections.abc import Mapping
from functools import partial

from forebay.errors import PolicyError, suggest
from forebay.profiles import values
from forebay.profiles.hologres.configuration import Configuration, Connection
from forebay.profiles.hologres.settings import Scope, settings_of
from forebay.profiles.sql.postgres import ALL, PostgresScript
from forebay.profiles.sql.script import Action, Passing
from forebay.profiles.sql.skipping import Vocabulary
from forebay.profiles.sql.tokens import Kind

# Each has a method of the same name without "hg_". After the arguments: how many of them may be left out.
PROCEDURES = {
    "hg_create_query_queue": (("queue", "max_concurrency", "max_queue_size"), 2),
    "hg_drop_query_queue": (("queue",), 0),
    "hg_clear_query_queue": (("queue",), 0),
    "hg_set_query_queue_property": (("queue", "key", "value"), 0),
    "hg_remove_query_queue_property": (("queue", "key"), 0),
    "hg_create_classifier": (("queue", "classifier", "priority"), 1),
    "hg_drop_classifier": (("queue", "classifier"), 0),
    "hg_set_classifier_rule_condition_value": (("queue", "classifier", "name", "value"), 0),
    "hg_remove_classifier_rule_condition_value": (("queue", "classifier", "name", "value"), 0),
}


class HologresScript(PostgresScript):
    VOCABULARY = Vocabulary(
        vendor="Hologres",
        heads=(),
        settings=r"hg_computing_resource|hg_\w*(serverless|query_queue)\w*",
        procedures=r"hg_\w*(query_queue|classifier)\w*",
        modelled=tuple(settings_of((0, 0, 0))),
        other_names=r"hg_(?!get_)\w*(_warehouse|resource_group)\w*|statement_timeout",
    )

    def __init__(self, sql: str, profile: Configuration, session: Connection, in_own_session: bool) -> None:
        super().__init__(sql, in_own_session, profile.notices)
        self._profile, self._session = profile, session
        self._scopes = defaultdict[str | None, list[Scope]](list)  # those that a user or database may have settings in
        for scope in profile._scopes:
            self._index(scope)

    def statement(self) -> Action | None:
        if self.take("CALL"):
            return self._call()
        if self.take("ALTER"):
            return self._alter()
        if self.take("DROP"):
            return self._drop()
        is_local = self.at("SET", "LOCAL")
        change = self.change(self._profile._settings)
        return change and (Passing if is_local else partial)(self._set_in_session, *change, is_local)

    def end_transaction(self) -> None:
        self._session._local = {}

    def _set_in_session(self, name: str, value: str | None, is_local: bool) -> None:
        session = self._session
        if name == ALL:
            session._values = session._local = {}
            return
        if is_local:
            session._local = values.assign(session._local, self._profile._settings, name, value)
        else:
            session.set(name, value)
        if value is not None:
            self.session_changed(name)

    def _alter(self) -> Action | None:
        noun = self.take_any("USER", "ROLE", "DATABASE", "SYSTEM")
        if noun is None or (noun != "SYSTEM" and self.peek().kind in (Kind.MARK, Kind.END)):
            return None
        user = database = None
        is_current = self.peek().key in ("CURRENT_USER", "SESSION_USER", "CURRENT_ROLE")
        if noun == "DATABASE":
            database = self.name("the database's name")
        elif noun != "SYSTEM":
            user = None if self.take("ALL") else self.name("the user's name")
            database = self.name("the database's name") if self.take("IN", "DATABASE") else None
        if (user or database) and self.take("RENAME", "TO"):
            return self._renaming(noun, user or database, self.name("the new name"))
        self.take("WITH")
        change = self.change(self._profile._settings)
        if change is None:
            return None
        if is_current and (user := self._session._attributes.get("user")) is None:
            raise PolicyError("this session has no user; write the user's name")
        if change[0] == ALL:
            return lambda: self._profile.reset_all(user=user, database=database)
        self._index((user, database))
        return lambda: self._profile.set(*change, user=user, database=database)

    def _index(self, scope: Scope) -> None:
        for name in scope:
            self._scopes[name].append(scope)

    def _drop(self) -> Action | None:
        noun = self.take_any("USER", "ROLE", "DATABASE")
        return None if noun is None else self._moving(noun, dict.fromkeys(self.dropped_names()))

    def _renaming(self, noun: str, old: str | None, new: str) -> Action | None:
        """A user or database is known to exist once something has been set for it."""

        def refuse() -> None:
            raise PolicyError(f"{noun.lower()} {new!r} exists; drop it first, or choose another name")

        return refuse if self._scopes_of(noun, new) else self._moving(noun, {old: new})

    def _scopes_of(self, noun: str, name: str | None) -> list[Scope]:
        self._scopes[name] = [scope for scope in dict.fromkeys(self._scopes[name]) if scope in self._profile._scopes]
        return [scope for scope in self._scopes[name] if scope[noun == "DATABASE"] == name]

    def _moving(self, noun: str, new_names: Mapping[str | None, str | None]) -> Action | None:
        """Settings follow a user or a database to its new name, and go with one that has none."""
        scopes, is_database = self._profile._scopes, noun == "DATABASE"
        affected = [scope for name in new_names for scope in self._scopes_of(noun, name)]

        def move() -> None:
            for user, database in affected:
                settings, new = scopes.pop((user, database)), new_names[database if is_database else user]
                if new is not None:
                    scope = self._profile._scope(user, new) if is_database else self._profile._scope(new, database)
                    scopes[scope] = settings
                    self._index(scope)

        return move if affected else None

    def _call(self) -> Action | None:
        name = self.routine()
        if not self.concerns(name, PROCEDURES):
            return None
        if name not in PROCEDURES:
            raise PolicyError(f"unknown procedure {name!r}{suggest(name, PROCEDURES)}")
        warehouse, arguments = self._bind(name, self._arguments(name))
        warehouse = warehouse or self._session._warehouse
        method = getattr(self._profile, name.removeprefix("hg_"))

        def call() -> None:
            method(**arguments, warehouse=warehouse)
            if name == "hg_clear_query_queue":
                self.notice("the queue's waiters are cancelled by the next apply(scheduler, now)")

        key = (
            warehouse or next(iter(self._profile._warehouses), None),
            arguments["queue"],
            arguments.get("classifier"),
        )
        if name.startswith("hg_drop_"):
            return self.dropping(key, call)
        return self.creating(key, call) if name.startswith("hg_create_") else call

    def _arguments(self, procedure: str) -> list[str]:
        self.expect("(")
        arguments: list[str] = []
        while not self.take(")"):
            if arguments:
                self.expect(",", mend="; give the arguments by position, and close the bracket")
            if self.at("NULL"):
                raise self.error(f"{procedure} takes no NULL; leave the argument out, or use -1 for no limit")
            arguments.append(self.value(procedure))
        return arguments

    def _bind(self, procedure: str, arguments: list[str]) -> tuple[str | None, dict[str, str]]:
        """Optional arguments are numbers, which tells a leading warehouse from a call that has them."""
        names, optional = PROCEDURES[procedure]
        required = len(names) - optional
        has_warehouse = len(arguments) > len(names) or (
            len(arguments) > required and not values.NUMBER.fullmatch(arguments[required].strip())
        )
        warehouse, rest = (arguments[0], arguments[1:]) if has_warehouse else (None, arguments)
        if not required <= len(rest) <= len(names):
            shown = ", ".join(name if at < required else f"[{name}]" for at, name in enumerate(names))
            raise PolicyError(f"{procedure} takes ([warehouse], {shown}), and got {len(arguments)} arguments")
        return warehouse, dict(zip(names, rest, strict=False))
