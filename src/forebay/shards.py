"""Place a fixed number of shards on nodes, and route keys to them.

A key's shard depends only on the key and the number of shards, so a resize moves whole shards and never single keys.
Callers store data by these hashes: the definition in `hash_keys` must not change.
"""

from __future__ import annotations

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from hashlib import blake2b
from typing import Any, NamedTuple, TypeAlias

import numpy as np
from numpy.typing import NDArray

from forebay.errors import InputError, InputTypeError

__all__ = ["Move", "Resize", "ShardMap", "Skew", "hash_keys"]

_MAX_SHARDS = 65_536
_MAX_NODES = 65_536
_MAX_ROWS = 100_000_000

_Keys: TypeAlias = Sequence[int | np.integer[Any] | str | bytes | None] | NDArray[Any]
_ShardNumbers: TypeAlias = Sequence[int] | NDArray[np.integer[Any]]


class Move(NamedTuple):
    """One shard that changes its node."""

    shard: int
    source: str
    target: str


class Resize(NamedTuple):
    """The map after a resize, and the moves that lead to it, in order of shard."""

    after: ShardMap
    moves: tuple[Move, ...]


class Skew(NamedTuple):
    """How rows are spread. A ratio is the largest count over the mean count: 1 is even, as is having no rows."""

    rows_per_shard: tuple[int, ...]
    rows_per_node: dict[str, int]
    shard_ratio: float
    node_ratio: float


@dataclass(frozen=True, init=False)
class ShardMap:
    """Which node holds each shard: shard `i` is on `owners[i]`, one of `nodes`.

    `ShardMap.even` makes a new map. The constructor takes back a saved one, which need not be even.
    """

    nodes: tuple[str, ...]
    owners: tuple[str, ...]

    def __init__(self, nodes: int | Sequence[str], owners: Sequence[str]) -> None:
        object.__setattr__(self, "nodes", _node_names(nodes))
        object.__setattr__(self, "owners", _names("owners", owners, _MAX_SHARDS))
        known = set(self.nodes)
        for shard, owner in enumerate(self.owners):
            if owner not in known:
                raise InputError(f"owners[{shard}] is {owner!r}, which is not one of the nodes")

    @classmethod
    def even(cls, shards: int, nodes: int | Sequence[str]) -> ShardMap:
        """Give each node a run of shards, with one more for the first nodes where they do not divide evenly.

        `nodes` is a list of names, or a count, which names them `node1`, `node2` and so on.
        """
        shards = _whole("shards", shards, 1, _MAX_SHARDS)
        names = _node_names(nodes)
        return cls(names, [node for node, quota in _quotas(shards, names).items() for _ in range(quota)])

    @property
    def shards(self) -> int:
        """The number of shards."""
        return len(self.owners)

    def shards_by_node(self) -> dict[str, list[int]]:
        """The shards that each node holds, in rising order."""
        held: dict[str, list[int]] = {node: [] for node in self.nodes}
        for shard, owner in enumerate(self.owners):
            held[owner].append(shard)
        return held

    def route(self, keys: _Keys) -> NDArray[np.int64]:
        """The shard of each key: its hash from `hash_keys`, modulo the number of shards."""
        return (hash_keys(keys) % np.uint64(self.shards)).astype(np.int64)

    def round_robin(self, rows: int, start: int = 0) -> NDArray[np.int64]:
        """The shard of each of `rows` rows, dealt in turn. `start` is the number of rows dealt before."""
        rows = _whole("rows", rows, 0, _MAX_ROWS)
        first = _whole("start", start, 0, 2**64 - 1) % self.shards
        return np.arange(first, first + rows, dtype=np.int64) % self.shards

    def locate(self, routed: _ShardNumbers) -> NDArray[np.object_]:
        """The name of the node that holds each of these shards."""
        return np.array(self.owners, dtype=object)[_shard_numbers(routed, self.shards)]

    def skew(self, routed: _ShardNumbers) -> Skew:
        """Count rows by shard and by node, given each row's shard from `route` or `round_robin`."""
        per_shard = np.bincount(_shard_numbers(routed, self.shards), minlength=self.shards).tolist()
        per_node = {node: sum(per_shard[shard] for shard in held) for node, held in self.shards_by_node().items()}
        return Skew(tuple(per_shard), per_node, _peak_over_mean(per_shard), _peak_over_mean(list(per_node.values())))

    def resize(self, nodes: int | Sequence[str]) -> Resize:
        """Plan the fewest moves that spread the shards evenly over `nodes`. This map does not change."""
        names = _node_names(nodes)
        held = Counter(self.owners)
        # Every node keeps what it can, so the only choice is who gets the larger quotas. A larger quota saves a move
        # only on a node that has the shards to fill it, and so the fullest nodes get them.
        room = _quotas(self.shards, sorted(names, key=lambda node: -held[node]))
        leaving = []
        for shard, owner in enumerate(self.owners):
            if room.get(owner, 0) > 0:
                room[owner] -= 1
            else:
                leaving.append(shard)

        targets = [node for node in names for _ in range(room[node])]
        moves = tuple(Move(shard, self.owners[shard], target) for shard, target in zip(leaving, targets, strict=True))
        owners = list(self.owners)
        for move in moves:
            owners[move.shard] = move.target
        return Resize(ShardMap(names, owners), moves)


def hash_keys(keys: _Keys) -> NDArray[np.uint64]:
    """A 64-bit hash of each key, the same in every process, on every platform and for every dtype.

    - A whole number gives the first output of SplitMix64, seeded with the number modulo 2**64.
    - Bytes give their BLAKE2b digest of size 8, read as a little-endian number. Text is hashed as its UTF-8 bytes.
    - None, or a masked element of an array, gives 0.
    """
    _check_column("keys", keys, _MAX_ROWS)
    if not isinstance(keys, np.ndarray):
        return _hash_each(keys)
    if keys.dtype.kind in "iu":
        hashes = _splitmix64(np.asarray(keys).astype(np.uint64))
        if np.ma.is_masked(keys):
            hashes[np.ma.getmaskarray(keys)] = 0
        return hashes
    if keys.dtype.kind not in "OSTU" and keys.size:
        raise InputTypeError(f"keys must be whole numbers, text, bytes or None, not {keys.dtype}")
    return _hash_each(keys.tolist())


def _hash_each(keys: Sequence[Any]) -> NDArray[np.uint64]:
    """Hash keys of mixed types. Whole numbers are set aside and hashed together."""
    words = [0] * len(keys)
    number_rows = []
    for row, key in enumerate(keys):
        if isinstance(key, (str, bytes)):
            try:
                data = key.encode() if isinstance(key, str) else key
            except UnicodeEncodeError:
                raise InputError(f"keys[{row}] has a lone surrogate, which UTF-8 cannot hold; pass bytes") from None
            words[row] = int.from_bytes(blake2b(data, digest_size=8).digest(), "little")
        elif _is_whole(key):
            number = int(key)
            if not -(2**63) <= number < 2**64:
                raise InputError(f"keys[{row}] does not fit in 64 bits; pass it as text or bytes")
            words[row] = number % 2**64
            number_rows.append(row)
        elif key is not None:
            raise InputTypeError(f"keys[{row}] must be a whole number, text, bytes or None, not {type(key).__name__}")
    hashes = np.array(words, dtype=np.uint64)
    hashes[number_rows] = _splitmix64(hashes[number_rows])
    return hashes


def _splitmix64(words: NDArray[np.uint64]) -> NDArray[np.uint64]:
    """Replace each word by its hash, in place. The arithmetic wraps at 64 bits."""
    words += np.uint64(0x9E3779B97F4A7C15)
    words ^= words >> np.uint64(30)
    words *= np.uint64(0xBF58476D1CE4E5B9)
    words ^= words >> np.uint64(27)
    words *= np.uint64(0x94D049BB133111EB)
    words ^= words >> np.uint64(31)
    return words


def _quotas(shards: int, nodes: Sequence[str]) -> dict[str, int]:
    """How many shards each node gets. The remainder goes to the first nodes, one each."""
    each, remainder = divmod(shards, len(nodes))
    return {node: each + (position < remainder) for position, node in enumerate(nodes)}


def _peak_over_mean(counts: Sequence[int]) -> float:
    total = sum(counts)
    return max(counts) * len(counts) / total if total else 1.0


def _is_whole(value: object) -> bool:
    # Python counts a bool as an integer, and NumPy a timedelta.
    return isinstance(value, (int, np.integer)) and not isinstance(value, (bool, np.timedelta64))


def _whole(name: str, value: Any, least: int, most: int) -> int:
    if not _is_whole(value):
        raise InputTypeError(f"{name} must be a whole number, not {type(value).__name__}")
    number = int(value)
    if not least <= number <= most:
        shown = f"{number:,}" if number.bit_length() <= 128 else "a number beyond 128 bits"
        raise InputError(f"{name} must be from {least:,} to {most:,}, not {shown}")
    return number


def _check_column(name: str, values: object, most: int) -> None:
    """Check the shape and length of a list or array without reading its items."""
    if not isinstance(values, (list, tuple, range, np.ndarray)):
        raise InputTypeError(f"{name} must be a list, tuple, range or NumPy array, not {type(values).__name__}")
    if isinstance(values, np.ndarray) and values.ndim != 1:
        raise InputError(f"{name} must have one dimension, not {values.ndim}")
    # The slice is for ranges, which can be too long for len().
    if len(values[most : most + 1]):
        raise InputError(f"{name} has more than {most:,} items, which is the limit")


def _names(name: str, values: Any, most: int) -> tuple[str, ...]:
    _check_column(name, values, most)
    if len(values) == 0:
        raise InputError(f"{name} is empty; at least one is needed")
    for position, value in enumerate(values):
        if not isinstance(value, str):
            raise InputTypeError(f"{name}[{position}] must be a node's name as text, not {type(value).__name__}")
        if not value:
            raise InputError(f"{name}[{position}] is an empty name")
    return tuple(map(str, values))


def _node_names(nodes: object) -> tuple[str, ...]:
    if _is_whole(nodes):
        return tuple(f"node{number + 1}" for number in range(_whole("nodes", nodes, 1, _MAX_NODES)))
    if not isinstance(nodes, (list, tuple, np.ndarray)):
        raise InputTypeError(f"nodes must be a count or a list of names, not {type(nodes).__name__}")
    names = _names("nodes", nodes, _MAX_NODES)
    commonest, times = Counter(names).most_common(1)[0]
    if times > 1:
        raise InputError(f"nodes has {commonest!r} {times} times; each node needs its own name")
    return names


def _shard_numbers(routed: _ShardNumbers, shards: int) -> NDArray[np.intp]:
    _check_column("routed", routed, _MAX_ROWS)
    if isinstance(routed, np.ndarray) and routed.dtype.kind in "iu" and routed.size and not np.ma.is_masked(routed):
        for row in (routed.argmin(), routed.argmax()):
            _whole(f"routed[{row}]", routed[row], 0, shards - 1)
        return np.asarray(routed, dtype=np.intp)
    return np.array([_whole(f"routed[{row}]", shard, 0, shards - 1) for row, shard in enumerate(routed)], dtype=np.intp)
