"""Tickets and replayed rows as one set of columns, as they stood at one moment. The vendors' views read these."""

from collections.abc import Iterable
from typing import Any, TypeAlias

import numpy as np
from numpy.typing import NDArray

from forebay._bounds import US_PER_SECOND
from forebay._kernel import Permit, Ticket, to_microseconds
from forebay.errors import InputTypeError
from forebay.gating import Gate
from forebay.policy.schema import ATTRIBUTES
from forebay.replaying.result import Result
from forebay.scheduler import Scheduler

Source: TypeAlias = Scheduler | Gate | Result | Ticket | Permit | Iterable[Ticket | Permit]
Mask: TypeAlias = NDArray[np.bool_]

TIMES = ("submitted", "started", "ended")
TYPES = dict.fromkeys(TIMES, float) | {"id": np.int64, "granted": np.int64, "borrowed": bool}


class History:
    """A column has the name of a ticket's attribute, but `rerun_of` is an id. A time that has not come is NaN."""

    def __init__(self, sources: Iterable[Source], at: float | None) -> None:
        self._tickets: dict[int, Ticket] = {}
        self._results: dict[int, Result] = {}
        self._columns: dict[str, NDArray[Any]] = {}
        clocks = [self._add(source) for source in sources]
        if at is None:
            self.now = max([*clocks, *(float(np.nanmax(self[name], initial=0)) for name in TIMES)])
        else:
            self.now = to_microseconds("at", at) / US_PER_SECOND
        self.submitted, self.started, self.ended = (self[name] <= self.now for name in TIMES)
        self.running: Mask = self.started & ~self.ended
        self.queued: Mask = self.submitted & ~self.started & ~self.ended
        self.replayed: Mask = np.arange(len(self.ended)) >= len(self._tickets)

    def __getitem__(self, name: str) -> NDArray[Any]:
        if name not in self._columns:
            of_tickets = np.array([_attribute(ticket, name) for ticket in self._tickets.values()], TYPES.get(name, "O"))
            of_results = (_column(result, name) for result in self._results.values())
            self._columns[name] = np.concatenate([of_tickets, *of_results])
        return self._columns[name]

    def rows(self, mask: Mask, *names: str) -> Iterable[tuple[Any, ...]]:
        """Plain Python values, in order of submission."""
        chosen = np.flatnonzero(mask)
        chosen = chosen[np.lexsort((self["id"][chosen], self["submitted"][chosen]))]
        return zip(*(self[name][chosen].tolist() for name in names), strict=True)

    def _add(self, source: Source) -> float:
        """Returns the source's clock, if it has one."""
        if isinstance(source, Gate):
            source.poll()
            source = source._scheduler
        if isinstance(source, Scheduler):
            self._add(source.tickets())
            return (source._now_us or 0) / US_PER_SECOND
        if isinstance(source, Result):
            self._results[id(source)] = source
            return 0.0
        items: Any = source if isinstance(source, Iterable) else [source]
        for item in items:
            ticket = item.ticket if isinstance(item, Permit) else item
            if isinstance(item, Scheduler | Gate | Result):
                raise InputTypeError(f"give each {type(item).__name__} as an argument of its own, not in a list")
            if not isinstance(ticket, Ticket):
                raise InputTypeError(f"expected a Scheduler, a replay's Result or tickets, got {type(ticket).__name__}")
            self._tickets[id(ticket)] = ticket
        return 0.0


def _attribute(ticket: Ticket, name: str) -> Any:
    value = getattr(ticket, name)
    return value.id if isinstance(value, Ticket) else str(value) if isinstance(value, str) else value


def _column(result: Result, name: str) -> NDArray[Any]:
    """A row's id is its number. One that was rerun stands for its rerun, whose id is that plus the number of rows."""
    if name in ATTRIBUTES:
        texts = result._texts.get(name)
        return np.array(texts.values, object)[texts.codes] if texts else np.full(len(result), None)
    if name == "submitted":
        earlier_us = np.rint((result["first_wait"] + result["lost"]) * US_PER_SECOND).astype(np.int64)
        submitted_us: NDArray[np.int64] = result._arrivals_us() + earlier_us
        return submitted_us / US_PER_SECOND
    if name in ("id", "rerun_of"):
        row, is_rerun = np.arange(len(result)), (result["lost"] > 0) | (result["route"] == "rerun")
        if name == "id":
            return np.where(is_rerun, row + len(row), row)
        return np.where(is_rerun, row, np.full(len(row), None))
    return result[{"started": "start", "ended": "end"}.get(name, name)]
