"""Export and import of a scheduler's whole state. forebay/_saved.py has the format, and docs/changes.md the rules."""

from collections.abc import Mapping
from functools import lru_cache
from typing import Any

from forebay import _kernel
from forebay import _saved as saved
from forebay._bounds import MAX_SECONDS, microseconds
from forebay._compile import Layout
from forebay._compile.history import Names, layout_of
from forebay._kernel import CompiledPolicy, Ticket
from forebay.errors import InputError, InputTypeError
from forebay.policy import Policy

LAST_US = microseconds(MAX_SECONDS)


def export_state(scheduler: _kernel.Scheduler) -> bytes:
    return saved.encode(_kernel.export_state(scheduler, saved, Names, True, None))


class AccountExporter:
    """Exports again and again, for a host that learns its requests elsewhere and will `restore` them.

    The state has no requests, and about `tenant_room` bytes of tenants: first those that are longest from full.
    """

    def __init__(self, tenant_room: int) -> None:
        self._tenant_room, self._names = tenant_room, lru_cache(maxsize=1)(Names)

    def __call__(self, scheduler: _kernel.Scheduler) -> bytes:
        return saved.encode(_kernel.export_state(scheduler, saved, self._names, False, self._tenant_room))


class Arrival:
    """All that the kernel needs for an import, made beforehand so that none of the host's code runs in the middle."""

    def __init__(
        self, scheduler: _kernel.Scheduler, state: saved.Scheduler, now_us: int, data: Mapping[int, Any]
    ) -> None:
        assert state.now_us is not None
        self.saved, self.now_us = state, max(now_us, scheduler._now_us or 0)
        self.wall_offset_us = scheduler._wall_offset_us
        # The time between export and import is that of the wall clock, and is never negative.
        self.shift_us = min(state.wall_offset_us - self.wall_offset_us, self.now_us - state.now_us)
        if (
            max(abs(state.now_us), abs(state.now_us + self.shift_us), abs(state.wall_offset_us - self.shift_us))
            > LAST_US
        ):
            raise InputError(f"state: its clock is more than {MAX_SECONDS:g} seconds from this one")
        try:
            layout = layout_of(state)
            self.earlier, self.names = CompiledPolicy(layout), Names(layout)
            self.tickets = [_draft(scheduler, each, data.get(each.id)) for each in state.requests]
        except (ValueError, LookupError) as error:
            raise saved.damaged(f"it lacks {error}" if isinstance(error, LookupError) else error) from None
        own: Policy = scheduler._layout.policy
        self.own = None if own.to_json() == layout.policy.to_json() else CompiledPolicy(Layout(own, layout))


def import_state(
    scheduler: _kernel.Scheduler, state: bytes, now: float, data: Mapping[int, Any] | None
) -> list[Ticket]:
    if data is not None and not isinstance(data, Mapping):
        raise InputTypeError(f"data: expected a dict by tickets' ids, got {type(data).__name__}")
    now_us, decoded = _kernel.to_microseconds("now", now), saved.decode(state)
    if decoded.now_us is None:  # its clock had not started, so there is nothing to take over
        return []
    arrival = Arrival(scheduler, decoded, now_us, data or {})
    try:
        _kernel.import_state(scheduler, arrival)
    except AssertionError as error:
        raise saved.damaged(error) from None
    return arrival.tickets


def _draft(scheduler: _kernel.Scheduler, request: saved.Request, data: object) -> Ticket:
    return _kernel.draft(scheduler, request.keywords | {"data": data})
