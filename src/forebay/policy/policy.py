"""`Policy`: a checked policy, and its forms as text."""

import json
import os
import re
from collections import Counter
from collections.abc import Callable, Mapping, Sequence
from math import inf
from typing import Any, Self

from forebay._bounds import MAX_KEY_PARTS, MAX_POLICY_BYTES
from forebay.errors import InputError, InputTypeError, PolicyError
from forebay.policy.checks import check
from forebay.policy.data import read_document, to_data
from forebay.policy.schema import Document, Group, Pool, Rule
from forebay.policy.tree import GroupTree

KEY_PART = r"""(?:[\w-]++|"(?:[^"\\\n]|\\.)*+"|'[^'\n]*+')"""
DEEP_KEY = re.compile(rf"(?:^|[\[{{,])(?:[ \t]*+{KEY_PART}[ \t]*+\.){{{MAX_KEY_PARTS}}}", re.MULTILINE)


class Policy:
    """Pools, groups and rules. It is checked when it is made, and cannot be changed."""

    __slots__ = ("_amounts", "_document", "_tree")
    _amounts: list[str]
    _document: Document
    _tree: GroupTree

    def __new__(
        cls,
        *,
        pools: Mapping[str, Pool],
        groups: Mapping[str, Group] | None = None,
        rules: Sequence[Rule] = (),
        default_group: str | None = None,
        ignore_case: bool = False,
    ) -> Self:
        tables = {"pools": pools, "groups": groups, "rules": rules}
        return cls.from_dict({"default_group": default_group, "ignore_case": ignore_case, **tables})

    @classmethod
    def from_dict(cls, data: Mapping[str, Any]) -> Self:
        """From the data that a policy file holds."""
        policy = object.__new__(cls)
        policy._document = read_document(data)
        policy._tree, policy._amounts = check(policy._document)
        return policy

    @classmethod
    def from_toml(cls, text: str) -> Self:
        """From TOML text."""
        return cls.from_dict(_parse(text, "TOML", _load_toml))

    @classmethod
    def from_json(cls, text: str) -> Self:
        """From JSON text."""
        return cls.from_dict(_parse(text, "JSON", lambda text: json.loads(text, object_pairs_hook=_unique)))

    @classmethod
    def load(cls, path: str | os.PathLike[str]) -> Self:
        """From a UTF-8 file: JSON if its name ends in `.json`, else TOML."""
        is_json = _is_json(path)
        try:
            with open(path, encoding="utf-8-sig") as file:
                text = file.read(MAX_POLICY_BYTES + 1)
            return cls.from_json(text) if is_json else cls.from_toml(text)
        except UnicodeDecodeError as error:
            raise PolicyError(f"{path}: not UTF-8 text ({error}); save it as UTF-8") from None
        except OSError as error:
            raise PolicyError(f"{path}: {error.strerror}") from error
        except PolicyError as error:
            raise PolicyError(f"{path}: {error}") from None

    def to_dict(self) -> dict[str, Any]:
        """As plain data, without the keys that have their default."""
        return self._data(inf)

    def to_toml(self) -> str:
        """As TOML text."""
        import tomli_w

        return tomli_w.dumps(self._data(inf))

    def to_json(self) -> str:
        """As JSON text."""
        return json.dumps(self._data("inf"), indent=2) + "\n"

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a file that `load` reads."""
        data = (self.to_json() if _is_json(path) else self.to_toml()).encode()
        with open(path, "wb") as file:
            file.write(data)

    @property
    def pools(self) -> Mapping[str, Pool]:
        """The pools by name, in the order written."""
        return self._document.pools

    @property
    def groups(self) -> Mapping[str, Group]:
        """The groups by name, without the pools' own."""
        return self._document.groups

    @property
    def rules(self) -> Sequence[Rule]:
        """The rules, in order of precedence."""
        return self._document.rules

    @property
    def default_group(self) -> str:
        """The home of a request that nothing gives a group."""
        return self._document.default_group or next(iter(self.pools))

    @property
    def ignore_case(self) -> bool:
        """Whether text is compared without case."""
        return self._document.ignore_case

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Policy):
            return NotImplemented
        if self._order() != other._order() or self._document != other._document:
            return False
        # To Python, True equals 1.
        return all((group.lend is True) == (other.groups[name].lend is True) for name, group in self.groups.items())

    def __hash__(self) -> int:
        return hash(self._order())

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_dict, (self.to_dict(),)

    def __repr__(self) -> str:
        return f"<Policy: {len(self.pools)} pools, {len(self.groups)} groups, {len(self.rules)} rules>"

    def _data(self, infinity: float | str) -> dict[str, Any]:
        return {"version": self._document.version, **to_data(self._document, infinity)}

    def _order(self) -> tuple[tuple[str, ...], ...]:
        """The order of pools and nodes breaks ties, so it is part of a policy's meaning."""
        return tuple((name, *(pool.nodes or ())) for name, pool in self.pools.items())


def _is_json(path: str | os.PathLike[str]) -> bool:
    if not isinstance(path, str | os.PathLike):
        raise InputTypeError(f"path: expected a file's path, got {type(path).__name__}")
    if "\0" in (name := os.fsdecode(path)):
        raise InputError(f"path: no file's name has a NUL character, got {name!r}")
    return name.lower().endswith(".json")


def _parse(text: str, language: str, parse: Callable[[str], Any]) -> Any:
    if not isinstance(text, str):
        raise InputTypeError(f"expected {language} as text, got {type(text).__name__}")
    if len(text) > MAX_POLICY_BYTES:
        raise PolicyError(f"a policy's text may be at most {MAX_POLICY_BYTES >> 20} MiB")
    try:
        return parse(text)
    except RecursionError:
        raise PolicyError(f"the {language} is nested more deeply than any policy") from None
    except ValueError as error:
        raise PolicyError(f"not valid {language}: {error}") from None


def _load_toml(text: str) -> dict[str, Any]:
    import tomllib

    if DEEP_KEY.search(text):  # tomllib's time and memory grow with the square of a key's depth
        raise RecursionError
    return tomllib.loads(text)


def _unique(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    table = dict(pairs)
    if len(table) < len(pairs):
        [(key, _)] = Counter(key for key, _ in pairs).most_common(1)
        raise ValueError(f"the key {key!r} appears twice in one table")
    return table
