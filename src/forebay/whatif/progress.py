"""How long work tells its caller where it is."""

from collections.abc import Callable

# What is being done, how many steps are done, and how many there are, or None if that is not known.
Progress = Callable[[str, int, int | None], object]


def silent(_doing: str, _done: int, _total: int | None) -> None:
    """Shows nothing."""
