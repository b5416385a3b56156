"""The service levels. Shares of a level are whole hundredths of a percent."""

from typing import NamedTuple

from forebay.profiles.values import find, text

WHOLE = 10_000
DISTRIBUTIONS = 60


class Level(NamedTuple):
    """The first generation has no workload groups, and so no `running` or `floor`."""

    name: str
    dwu: int
    nodes: int
    running: int = 0  # queries at once
    floor: int = 0  # the smallest grant


SECOND_GENERATION = {
    100: (4, 2500),
    200: (8, 1250),
    300: (12, 800),
    400: (16, 625),
    500: (20, 500),
    1000: (32, 300),
    1500: (32, 300),
    2000: (48, 200),
    2500: (48, 200),
    3000: (64, 150),
    5000: (64, 150),
    6000: (128, 75),
    7500: (128, 75),
    10000: (128, 75),
    15000: (128, 75),
    30000: (128, 75),
}
LEVELS = {
    level.name: level
    for level in (
        *(Level(f"DW{dwu}c", dwu, max(1, dwu // 500), *limits) for dwu, limits in SECOND_GENERATION.items()),
        *(Level(f"DW{nodes}00", nodes * 100, nodes) for nodes in range(1, 61) if DISTRIBUTIONS % nodes == 0),
    )
}


def find_level(name: object) -> Level:
    """In any case, and with DWU for DW."""
    spelt = text("level", name).strip().upper().replace("DWU", "DW").replace("C", "c")
    return find("level", spelt, LEVELS)
