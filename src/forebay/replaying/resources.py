"""How much of each named resource a replay used, and how much its pools offered."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from forebay import _kernel
from forebay._bounds import MAX_COUNT, US_PER_HOUR
from forebay._compile import Layout
from forebay._compile.nodes import total_of

Hours = defaultdict[str, float]  # by resource


def _no_hours() -> Hours:
    return defaultdict(float)


class ResourceUse:
    """The kernel numbers resources anew under each policy, so this adds up what each policy's meters gain."""

    def __init__(self) -> None:
        self.used: defaultdict[tuple[str, str], Hours] = defaultdict(_no_hours)  # by home and pool
        self.offered: defaultdict[str, Hours] = defaultdict(_no_hours)  # by pool

    def read(self, replayer: _kernel.Replayer, sign: int) -> None:
        """`sign` is 1 at the end of each policy's time, and -1 at the start of each but the first."""
        if any(replayer._compiled.layout.resources.values()):
            self.add(replayer._compiled.layout, replayer._accounts(), sign)

    def add(self, layout: Layout, accounts: Mapping[str, Any], sign: int) -> None:
        for ledger in accounts["ledgers"] if any(layout.resources.values()) else ():
            group, pool = layout.group_names[ledger["group"]], layout.pool_names[ledger["pool"]]
            for name, held_us in layout.accounts.by_name(ledger["named_us"], layout.resources.get(pool, ())).items():
                self.used[group, pool][name] += sign * held_us / US_PER_HOUR
        for pool, resources in layout.resources.items():
            up_hours = accounts["pools"][layout.pool_codes[pool]]["meter"]["up_us"] / US_PER_HOUR
            for name in resources:
                if (total := total_of(layout.policy.pools[pool], name)) < MAX_COUNT:
                    self.offered[pool][name] += sign * total * up_hours
