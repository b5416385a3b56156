"""DWS's statements."""

import re
from bisect import bisect_left
from collections.abc import Collection
from functools import partial
from itertools import pairwise
from typing import Any

from forebay.errors import PolicyError, suggest
from forebay.profiles import values
from forebay.profiles.dws import except_rules
from forebay.profiles.dws.cluster import SCALING, SETTINGS
from forebay.profiles.dws.configuration import Configuration, Connection
from forebay.profiles.sql.postgres import ALL, PostgresScript
from forebay.profiles.sql.script import Action, in_turn
from forebay.profiles.sql.skipping import Skipped, Vocabulary
from forebay.profiles.sql.tokens import Kind
from forebay.profiles.sql.words import PRIVILEGES, STARTERS, TRANSACTION_WORDS

VERBS = ("CREATE", "ALTER", "DROP")
NOUNS = (("NODE", "GROUP"), ("RESOURCE", "POOL"))
SESSION_POOL = "session_respool"
NODE_GROUP_SETTINGS = ("parent_name", "offloading_strategy", "offloading_rate")
POOL_OPTIONS = ("nodegroup", "active_statements", SCALING, "short_acc", "max_dop", "except_rule")
UNMODELLED_OPTIONS = (
    "mem_percent",
    "memory_limit",
    "control_group",
    "io_limits",
    "io_priority",
    "is_foreign",
    "weight",
)
UNMODELLED_CHANGES = (  # of ALTER NODE GROUP
    "set (?:not )?(?:autoscale|vcgroup)|set (?:default|status|table group)|(?:add|delete) node|resize to|copy buckets"
)
USER_CLAUSE = re.compile(  # its first word
    r"(NO|UN)?(\w*ADMIN|CREATE\w+|USEFT|INHERIT|LOGIN|REPLICATION|INDEPENDENT|SUPERUSER|ENCRYPTED)"
    "|WITH|NODE|RESOURCE|PASSWORD|IDENTIFIED|VALID|CONNECTION|PERM|TEMP|SPILL|IN|ROLE|USER|SYSID|DEFAULT|PROFILE|ACCOUNT"
)


class DwsScript(PostgresScript):
    VOCABULARY = Vocabulary(
        vendor="DWS",
        heads=tuple((verb, *noun) for verb in VERBS for noun in (*NOUNS, ("EXCEPT", "RULE"))),
        settings=rf"\w*(concurrency_scaling|offloading_|active_statements)\w*|parent_name|{SESSION_POOL}",
        clauses="(create|alter) (user|role) [^;]{0,500}(node group|resource pool)",
        modelled=(*SETTINGS, *NODE_GROUP_SETTINGS, "active_statements", SESSION_POOL),
        other_names=(
            r"cgroup_name|enable_cgroup_switch|query_band|enable_transaction_parctl|transaction_pending_time"
            r"|parctl_min_cost|block_rule_cost|query_exception_count_limit|enable_dynamic_workload|use_workload_manager"
            r"|wlm_memory_feedback_adjust|statement_timeout|gs_wlm_(set|switch)_\w+|gs_(append|remove)_blocklist"
        ),
        other_statements=(
            "(create|alter|drop) (block rule|workload group|app workload group mapping)|(create node group)"
            rf"|(alter node group) \w+ ({UNMODELLED_CHANGES})"
        ),
    )

    def __init__(self, sql: str, profile: Configuration, session: Connection, in_own_session: bool) -> None:
        super().__init__(sql, in_own_session, profile.notices)
        self._profile, self._session = profile, session
        self._block_ends = [  # the position of each '/' that has a line to itself
            at
            for at, token in enumerate(self.tokens)
            if token.key == "/" and token.starts_line and self.peek(at + 1).starts_line
        ]

    def statement(self) -> Action | None:
        verb = self.take_any(*VERBS)
        if verb is None:
            is_local, change = self.at("SET", "LOCAL"), self._setting(in_session=True)
            if change and is_local:
                return in_turn(change, lambda: self.notice("SET LOCAL is taken as SET, and outlasts its transaction"))
            return change
        if self.take("NODE", "GROUP"):
            change = self._node_group(verb)
            return change and self.noting(change)
        if self.take("RESOURCE", "POOL"):
            return self.noting(self._resource_pool(verb))
        if self.take("EXCEPT", "RULE"):
            return self.noting(self._except_rule(verb))
        if self.take_any("USER", "ROLE"):
            return self._drop_users() if verb == "DROP" else self._user(verb)
        if verb == "ALTER" and self.take("SYSTEM"):
            return self._setting(in_session=False)
        if verb == "ALTER" and self.take("DATABASE"):
            self.next()
            self._refuse_setting("a database")
        return None

    def skipped(self, skipped: Skipped) -> None:
        self._refuse_user_clauses(skipped)
        super().skipped(skipped)
        passed = bisect_left(self._block_ends, self.position)
        if passed > bisect_left(self._block_ends, self.position - len(skipped.tokens)):
            self.barrier = ""
        elif passed < len(self._block_ends) and self._opens_block(skipped):
            self.barrier = "in a block or the body of a routine, which lasts until a line with '/'"

    def _opens_block(self, skipped: Skipped) -> bool:
        """One that is written without quotes around it."""
        if skipped.defines_routine():
            return not any(first.key == "AS" and body.kind is Kind.TEXT for first, body in pairwise(skipped.tokens))
        words = {token.key for token in skipped.tokens[1:2]}
        if skipped.leader == "BEGIN":
            return words.isdisjoint(TRANSACTION_WORDS) and bool(words or not self.at(";"))
        return skipped.leader == "DECLARE"

    def _refuse_user_clauses(self, skipped: Skipped) -> None:
        """They are common words, so they count only in capitals, or before a name in quotes or a semicolon."""
        tokens = [] if skipped.leader in PRIVILEGES else skipped.tokens
        for before, first, second, name in zip(tokens, tokens[1:], tokens[2:], tokens[3:], strict=False):
            is_clause = (first.key, second.key) in NOUNS and before.key not in (*VERBS, "A", "THE", "ON", "USING")
            if is_clause and (first.text.isupper() or name.kind in (Kind.TEXT, Kind.NAME) or self.at(";")):
                clause = f"{first.key} {second.key}"
                raise self.error(f"{clause} is in a statement that is not understood; check what precedes it", first)

    def _setting(self, in_session: bool) -> Action | None:
        """Also `name = value`, as in a configuration file."""
        name = self.peek().text.lower()
        if self.peek().kind is Kind.WORD and self.peek(1).key == "=" and self.concerns(name, SETTINGS):
            self.position += 2
            change: tuple[str, str | None] | None = name, self.optional_value(name)
        else:
            change = self.change([*SETTINGS, SESSION_POOL])
        if change is None:
            return None
        name, value = change
        if name == ALL and not in_session:
            return in_turn(*(partial(self._profile.set, setting, None) for setting in SETTINGS))
        if name in (ALL, SESSION_POOL):
            return lambda: self._use_resource_pool(value)
        if name in NODE_GROUP_SETTINGS:
            raise PolicyError(f"{name} belongs to a VW; write ALTER NODE GROUP name SET {name} TO ...")
        if in_session and not self._in_own_session and name in SETTINGS:
            raise PolicyError(f"{name} is modelled for the whole cluster only; use ALTER SYSTEM SET")
        return self.noting(lambda: self._profile.set(name, value))

    def _refuse_setting(self, owner: str) -> None:
        change = self.change([*SETTINGS, SESSION_POOL])
        if change is not None and change[0] != ALL:
            raise PolicyError(f"{change[0]} is not modelled for {owner}; use ALTER SYSTEM SET, or a resource pool")

    def _use_resource_pool(self, name: str | None) -> None:
        self._session.use_resource_pool(name)
        if name is not None:
            self.session_changed(SESSION_POOL)

    def _node_group(self, verb: str) -> Action | None:
        change = " ".join(self.peek(ahead).key for ahead in (1, 2, 3)).lower()
        if verb == "CREATE" or re.match(rf"({UNMODELLED_CHANGES})\b", change):
            return None
        if_exists = verb == "DROP" and self.take("IF", "EXISTS")
        name = self._known("the VW's name", self._profile._warehouses)
        if verb == "DROP":
            return self.dropping(("VW", name), lambda: self._profile.drop_plan(name), if_exists)
        options = self._node_group_change()
        return lambda: self._profile.alter_node_group(name, **options)

    def _node_group_change(self) -> dict[str, Any]:
        if self.take("RENAME", "TO"):
            return {"rename_to": self.name("the new name")}
        self.expect("SET", mend="; the forms that are modelled are RENAME TO and SET")
        if self.take("NOT", "ELASTIC"):
            return {"elastic": False}
        if self.take("ELASTIC"):
            return {"elastic": True}
        setting = self.name("ELASTIC or a setting").lower()
        if setting not in NODE_GROUP_SETTINGS:
            raise PolicyError(f"unknown setting {setting!r}{suggest(setting, [*NODE_GROUP_SETTINGS, 'elastic'])}")
        if not self.take_any("TO", "="):
            raise self.unexpected(f"TO after {setting}")
        is_name = setting == "parent_name"
        return {setting: self._known("a VW's name", self._profile._warehouses) if is_name else self.value(setting)}

    def _resource_pool(self, verb: str) -> Action:
        if_exists = verb == "DROP" and self.take("IF", "EXISTS")
        name, profile = self._known("the resource pool's name", self._profile._resource_pools), self._profile
        if verb == "DROP":
            return self.dropping(("pool", name), lambda: profile.drop_resource_pool(name), if_exists)
        options: dict[str, Any] = {}
        if self.at("(") and self.peek(2).key == "=":
            raise self.unexpected("WITH")
        if verb == "ALTER" or self.at("WITH", "(") or (self.at("WITH") and not self.peek().starts_line):
            self.expect("WITH")
            options = self.options([*POOL_OPTIONS, *UNMODELLED_OPTIONS], {})

        def change() -> None:
            modelled = {option: value for option, value in options.items() if option in POOL_OPTIONS}
            if verb == "CREATE":
                profile.create_resource_pool(name, **modelled)
            else:
                home = values.find("resource pool", name, profile._resource_pools).nodegroup
                if modelled.pop("nodegroup", home) != home:
                    raise PolicyError("a resource pool cannot change its nodegroup; create another")
                profile.alter_resource_pool(name, **modelled)
            if others := [option for option in options if option not in POOL_OPTIONS]:
                self.notice(f"resource pool {name!r} is applied without {', '.join(others)}: not modelled")

        return self.creating(("pool", name), change)

    def _except_rule(self, verb: str) -> Action:
        if_exists = verb == "DROP" and self.take("IF", "EXISTS")
        name, profile = self._known("the rule's name", self._profile._except_rules), self._profile
        if verb == "DROP":
            return self.dropping(("rule", name), lambda: profile.drop_except_rule(name), if_exists)
        self.expect("WITH")
        options = self.options(except_rules.OPTIONS, {})
        if verb == "ALTER":
            return lambda: profile.alter_except_rule(name, **options)
        return self.creating(("rule", name), lambda: profile.create_except_rule(name, **options))

    def _user(self, verb: str) -> Action | None:
        self.take("IF", "NOT", "EXISTS")
        if self.peek().kind not in (Kind.WORD, Kind.NAME) or self.at("MAPPING", "FOR"):
            return None
        name, found = self.name("the user's name"), dict[str, str]()
        if self.take("IN", "DATABASE"):
            self.next()
        if self.peek().key in ("SET", "RESET") and verb == "ALTER":
            self._refuse_setting("a user")
            return None
        if self.take("RENAME", "TO"):
            new = self.name("the new name")
            is_known = name in self._profile._users or new in self._profile._users
            return (lambda: self._rename_user(name, new)) if is_known else None
        is_new = verb == "CREATE" and (self._at_end_of_user() or USER_CLAUSE.match(self.peek().key))  # and not prose
        while not self._at_end_of_user():
            if self.take("NODE", "GROUP"):
                found["node_group"] = self._known("the VW's name", self._profile._warehouses)
            elif self.take("RESOURCE", "POOL"):
                found["resource_pool"] = self._known("the resource pool's name", self._profile._resource_pools)
            elif self.take_any("NODE", "RESOURCE", "NODEGROUP", "NODE_GROUP", "RESOURCE_POOL", "RESPOOL", "POOL"):
                raise PolicyError("expected NODE GROUP or RESOURCE POOL, as two words, and then a name")
            else:
                self.next()
        return (lambda: self._profile.set_user(name, **found)) if found or is_new else None

    def _at_end_of_user(self) -> bool:
        token = self.peek()
        if token.kind is Kind.END or token.key == ";" or token.key in STARTERS:
            return True
        is_clause = USER_CLAUSE.fullmatch(token.key) or self.peek(1).key in ("GROUP", "POOL")
        return token.starts_line and not is_clause and token.kind not in (Kind.TEXT, Kind.NAME)

    def _rename_user(self, old: str, new: str) -> None:
        if new in self._profile._users:
            raise PolicyError(f"user {new!r} exists; choose another name")
        self._profile._users[values.text("user", new)] = self._profile._users.pop(old)

    def _drop_users(self) -> Action | None:
        known = [name for name in dict.fromkeys(self.dropped_names()) if name in self._profile._users]
        return in_turn(*(partial(self._profile.drop_user, name) for name in known)) if known else None

    def _known(self, noun: str, known: Collection[str]) -> str:
        """A bare name is folded to lower case, unless only its own spelling is known, as from a typed call."""
        written, folded = self.peek().text, self.name(noun)
        return written if folded not in known and written in known else folded
