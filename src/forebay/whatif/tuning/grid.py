"""The policies to try: every combination of the values of some keys."""

import re
import tomllib
from collections.abc import Mapping, Sequence
from copy import deepcopy
from decimal import Decimal
from itertools import count as count_up
from itertools import islice, takewhile
from math import prod
from typing import Any

from forebay.errors import InputError, suggest
from forebay.policy import Policy

MAX_POLICIES = 100_000
NUMBER = r"\d{1,19}(?:\.\d{1,9})?"
RANGE = re.compile(rf"({NUMBER})\.\.({NUMBER})(?::(x?)({NUMBER}))?")
STEP = re.compile(r'(?:^|\.)(?:"([^"]*)"|([^."\[\]]+))|\[(\d{1,9})\]')
Axis = Mapping[str, Sequence[Any]]  # keys that move together
Path = tuple[str | int, ...]


class Grid:
    """Policies are numbered, with the last axis changing fastest."""

    def __init__(self, policy: Policy, vary: Sequence[str | Axis]) -> None:
        self._base = policy.to_dict()
        self._axes = [_parse_axis(axis) if isinstance(axis, str) else _checked(axis) for axis in vary]
        if not self._axes:
            raise InputError("nothing is varied; give --vary KEY=VALUES, such as pools.main.capacity=16..128:16")
        self.keys = [key for axis in self._axes for key in axis]
        self.paths = {key: _path(key, self._base) for key in self.keys}
        if len(set(self.paths.values())) < len(self.keys):
            raise InputError("--vary: a key is given twice")
        self._lengths = [len(next(iter(axis.values()))) for axis in self._axes]
        if (size := prod(self._lengths)) > MAX_POLICIES:
            raise InputError(f"--vary: that makes {size:,} policies, and there may be at most {MAX_POLICIES:,}")
        self.size = size

    def values(self, number: int) -> dict[str, Any]:
        found: dict[str, Any] = {}
        for axis, length in zip(reversed(self._axes), reversed(self._lengths), strict=True):
            number, at = divmod(number, length)
            found = {key: values[at] for key, values in axis.items()} | found
        return found

    def policy(self, number: int) -> Policy:
        """Raises PolicyError if its values do not go together."""
        data = deepcopy(self._base)
        for key, value in self.values(number).items():
            _assign(data, self.paths[key], deepcopy(value))
        return Policy.from_dict(data)


def parse_value(text: str) -> Any:
    """As in TOML, where a word needs no quotes and `none` is no value."""
    text = text.strip()
    try:
        return tomllib.loads(f"value = {text}")["value"]
    except (ValueError, RecursionError):
        return None if text.casefold() == "none" else text


def _parse_axis(text: str) -> Axis:
    axis = {}
    for part in filter(str.strip, text.split(";")):
        key, _, values = (each.strip() for each in part.partition("="))
        if not values or key in axis:
            raise InputError(f"--vary: expected KEY=VALUES, once for each key, got {part!r}")
        if values.startswith("[") and isinstance(listed := parse_value(values), list):
            axis[key] = [None if value == "none" else value for value in listed]
        else:
            expanded = (value for item in values.split(",") for value in _expand(item.strip(), key))
            axis[key] = list(islice(expanded, MAX_POLICIES + 1))
    return _checked(axis)


def _expand(item: str, key: str) -> list[Any]:
    if ".." not in item and item:
        return [parse_value(item)]
    if not (found := RANGE.fullmatch(item)):
        raise InputError(f"--vary {key}: expected a value, FROM..TO, FROM..TO:STEP or FROM..TO:xFACTOR, got {item!r}")
    first, last, is_factor, step = Decimal(found[1]), Decimal(found[2]), found[3], Decimal(found[4] or 1)
    if last < first or (step <= 1 or not first if is_factor else not step):
        raise InputError(f"--vary {key}: the range {item!r} does not rise")
    values = (first * step**at if is_factor else first + step * at for at in count_up())
    kept = islice(takewhile(lambda value: value <= last, values), MAX_POLICIES + 1)
    return [int(value) if value == int(value) else float(value) for value in kept]


def _checked(axis: Axis) -> Axis:
    listed = {key: [each.item() if hasattr(each, "item") else each for each in values] for key, values in axis.items()}
    lengths = {len(values) for values in listed.values()}
    if len(lengths) != 1 or 0 in lengths:
        counts = ", ".join(f"{key} has {len(values):,}" for key, values in listed.items())
        raise InputError(f"--vary: keys need values, and tied keys equally many: {counts or 'there is no key'}")
    return listed


def _path(key: str, data: Any) -> Path:
    """Tables may be made on the way, but not a pool, a group, a node or an entry of a list."""
    steps = list(STEP.finditer(key))
    if not steps or "".join(step[0] for step in steps) != key:
        raise InputError(f"--vary: {key!r} is not a key such as pools.main.capacity or rules[0].priority")
    path: Path = tuple(int(step[3]) if step[3] else step[1] or step[2] or "" for step in steps)
    for depth, step in enumerate(path):
        if isinstance(step, int):
            if not isinstance(data, list) or step >= len(data):
                raise InputError(f"--vary {key}: the policy has no entry [{step}] there")
            data = data[step]
            continue
        if not isinstance(data, dict):
            raise InputError(f"--vary {key}: {path[depth - 1]!r} is not a table")
        if step not in data and path[:depth] in (("pools",), ("groups",), ("pools", *path[1:2], "nodes")):
            raise InputError(f"--vary {key}: the policy has no {step!r} there{suggest(step, data)}")
        data = data.get(step, {})
    return path


def _assign(data: Any, path: Path, value: Any) -> None:
    """None removes a key, and then a pool's or group's table that this leaves empty."""
    tables = [data]
    try:
        for step in path[:-1]:
            tables.append(tables[-1][step] if isinstance(step, int) else tables[-1].setdefault(step, {}))
        tables[-1][path[-1]] = value
    except (LookupError, TypeError, AttributeError):
        raise InputError(f"--vary: {'.'.join(map(str, path))} lies within another key that is varied") from None
    if value is None:
        del tables[-1][path[-1]]
        for depth in range(len(path) - 1, 2, -1):
            if tables[depth] == {} and path[depth - 2] != "nodes":
                del tables[depth - 1][path[depth - 1]]
