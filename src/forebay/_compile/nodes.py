"""A pool's nodes, arranged so that the kernel need not look at each of them for a request."""

from collections.abc import Hashable, Mapping
from math import prod

from forebay._bounds import MAX_AMOUNTS, MAX_COUNT
from forebay._compile.accounts import AccountWriter
from forebay._compile.codes import AllCodes
from forebay._compile.records import NONE, Record, Records, span
from forebay.policy import Node, Pool
from forebay.policy.schema import by_resource


class NodeWriter:
    """Writes the nodes that a policy has, pool by pool, and then those that it drops."""

    def __init__(self, codes: AllCodes, records: Records, accounts: AccountWriter) -> None:
        self._codes, self._records, self._accounts = codes, records, accounts
        self._written: dict[int, Record] = {}
        self.name_codes: dict[str, int] = {}  # nodes of different pools may share a name

    def write(self, name: str, pool: Pool) -> Record:
        """Returns the part of the pool's record that is about its nodes."""
        nodes, members = pool.nodes or {}, self._records.members
        codes = {node: self._codes.nodes[name, node] for node in nodes}
        shapes: dict[tuple[bool, frozenset[tuple[str, int]]], int] = {}
        accounts: dict[Hashable, Record] = {}  # a cluster has many nodes, of few kinds
        for position, (node, table) in enumerate(nodes.items()):
            capacity = frozenset(by_resource(table.capacity).items())
            if (kind := (capacity, table.slots)) not in accounts:
                accounts[kind] = self._accounts.record(table, has_resources=bool(self._accounts.mask(dict(capacity))))
            self._written[codes[node]] = {
                "name": self.name_codes.setdefault(node, len(self.name_codes)),
                "position": position,
                "shape": shapes.setdefault((table.slots != 0, capacity), codes[node]),
                "dropped": False,
                "closed": table.closed,
                "account": accounts[kind],
            }
        largest_first = sorted(shapes, key=lambda shape: -prod(size + 1 for _, size in shape[1]))
        return {
            "nodes": span(members, codes.values()),
            "nodes_by_name": span(members, (codes[node] for node in sorted(nodes, key=self.name_codes.__getitem__))),
            "shapes": span(members, map(shapes.__getitem__, largest_first)),
            "node_sizes": self._sizes(nodes),
            "pack": NONE if pool.pack is None else self._accounts.position(pool.pack),
        }

    def finish(self) -> None:
        dropped = {
            "name": NONE,
            "position": 0,
            "dropped": True,
            "closed": False,
            "account": self._accounts.record(None),
        }
        for (pool, _), code in self._codes.nodes.listed().items():
            record = self._written.get(code) or dropped | {"shape": code}
            self._records.nodes[code] = record | {"code": code, "pool": self._codes.pools[pool]}

    def _sizes(self, nodes: Mapping[str, Node]) -> list[Record]:
        sizes: list[set[int]] = [set() for _ in range(MAX_AMOUNTS + 1)]
        for node in nodes.values():
            for resource, size in by_resource(node.capacity if node.slots != 0 else None).items():
                sizes[self._accounts.position(resource)].add(size)
        return [span(self._records.node_sizes, sorted(of_resource)) for of_resource in sizes]


def total_of(pool: Pool, resource: str) -> int:
    """What a pool has of a resource: the least of its own limit and the sum of its open nodes'."""
    nodes = [node for node in (pool.nodes or {"": Node()}).values() if not node.closed]
    of_nodes = sum(by_resource(node.capacity).get(resource, MAX_COUNT) for node in nodes)
    return min(by_resource(pool.capacity).get(resource, MAX_COUNT), of_nodes)
