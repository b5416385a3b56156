"""Whose each request is. The ledger owns the scheduler, and tells each owner what becomes of its requests."""

import logging
from collections.abc import Callable, Hashable, Iterable
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

from msgspec import Struct

from forebay._compile import Layout
from forebay._fields import FIELDS
from forebay._kernel import Event, Ticket, submit_claim, ticket_by_id
from forebay.enums import Reason, State
from forebay.errors import ForebayError, InputError, Rejected
from forebay.gating.recording import EndedRequest
from forebay.policy import Policy
from forebay.scheduler import Scheduler
from forebay.scheduler.restart import MAX_ID
from forebay.scheduler.transfer import AccountExporter
from forebay.server.limits import MAX_REQUESTS, MAX_TENANT_BYTES
from forebay.server.messages import Ending, Options, View

LIVE = (State.QUEUED, State.RUNNING, State.STOPPING)
WALL_STEP = 0.1  # a smaller change in the difference between the clocks is noise

log = logging.getLogger("forebay.server")


class Past(NamedTuple):
    """What an earlier server had decided about a request, as its client declares it."""

    view: View
    submitted: float
    started: float


class Claim(Struct, eq=False):
    """One request of one owner. It has no ticket until the ledger may decide it, or if it has an `error`."""

    owner: "Owner"
    tag: Any
    keywords: dict[str, Any]
    past: Past | None = None
    ticket: Ticket | None = None
    error: ForebayError | None = None
    is_recorded: bool = False

    @property
    def is_running(self) -> bool:
        """Whether its client may be doing the work."""
        if self.ticket is not None:
            return self.ticket.started is not None
        return self.past is not None and self.past.view.state != State.QUEUED


class Owner:
    """A session, or a stock client's connection."""

    def __init__(self) -> None:
        self.claims: dict[Hashable, Claim] = {}
        self.may_start = False  # whether its waiters may join the scheduler's queues

    def tell(self, claim: Claim) -> None:
        """Passes on a claim's present state."""
        raise NotImplementedError


class Ledger:
    """`on_end` gets a record of each request that has ended. `on_event` gets the pools' events."""

    def __init__(
        self, policy: Policy, stored: bytes, now: float, wall: float, on_end: Callable[[EndedRequest], object] | None
    ) -> None:
        self._on_end = on_end
        self.on_event: Callable[[Event], None] = lambda event: None
        self.scheduler = _new_scheduler(policy, wall - now)
        self._export = AccountExporter(MAX_TENANT_BYTES)
        self._exported, self._is_exported = b"", False
        try:
            if stored:
                self.scheduler.import_state(stored, now)
        except InputError as error:
            log.warning("the stored overrides, spend and levels of rates are lost: %s", error)

    def export(self) -> bytes:
        """The scheduler's part of the stored state. While it is idle, its last export stays good."""
        if not self._is_exported:
            self._exported = self._export(self.scheduler)
            self._is_exported = not self.scheduler._has_tickets
        return self._exported

    def touch(self) -> None:
        """For a change to the scheduler that no request has brought about."""
        self._is_exported = False

    def follow_wall(self, now: float, wall: float) -> None:
        if abs(wall - now - self.scheduler.wall_offset) > WALL_STEP:
            self.scheduler.wall_offset, self._is_exported = wall - now, False

    def add(self, claim: Claim, now: float) -> None:
        """Takes a new request, and decides it at once if its owner may start work."""
        owner = claim.owner
        owner.claims[claim.tag] = claim
        if len(owner.claims) > MAX_REQUESTS:
            claim.error = Rejected(f"a client may have {MAX_REQUESTS:,} requests at once", Reason.QUEUE_FULL, True)
            owner.tell(claim)
        elif owner.may_start:
            self._submit(claim, now)

    def take_over(self, claims: Iterable[Claim], now: float) -> None:
        """Decides those of `claims` that have no ticket yet. Running work counts first, even above the limits."""
        undecided = [claim for claim in claims if claim.ticket is None and claim.error is None]
        known = [claim for claim in undecided if claim.is_running or (claim.past and claim.owner.may_start)]
        if known:
            self._restore(known, now)
        for claim in undecided:
            if claim.past is None and claim.owner.may_start:
                self._submit(claim, now)

    def end(self, claim: Claim, how: Ending, options: Options | None, now: float) -> None:
        """Ends a request with no rerun, and forgets it. Raises `InputError`, and changes nothing, for bad options."""
        ticket = claim.ticket
        if ticket is not None and ticket.ended is None:
            if how == "finish" and not options:  # the usual case, kept short
                self.scheduler.finish(ticket, now)
            else:
                self._end(ticket, how, options or {}, now)
        if self._on_end is not None:
            self._record(claim)
        claim.ticket = None
        claim.owner.claims.pop(claim.tag, None)

    def fail(self, claim: Claim, options: Options, rerun_tag: int, now: float) -> bool:
        """Fails a request. If the policy reruns it, the claim goes on under `rerun_tag`, and this returns True."""
        if claim.ticket is not None and claim.ticket.ended is None:
            self.scheduler.fail(claim.ticket, now, **options)
        self._record(claim)
        del claim.owner.claims[claim.tag]
        claim.ticket = claim.ticket and claim.ticket.rerun
        if claim.ticket is None:
            return False
        claim.tag, claim.is_recorded, claim.owner.claims[rerun_tag] = rerun_tag, False, claim
        self.changed(claim)
        return True

    def cancel(self, claims: Iterable[Claim], now: float) -> None:
        """Waiters go first, newest first, so that none of these claims starts in the place of another."""
        newest_first = list(claims)[::-1]
        for claim in sorted(newest_first, key=attrgetter("is_running")):
            self.end(claim, "cancel", None, now)

    def advance(self, now: float) -> None:
        """Fires the scheduler's timers, and tells the owners what has happened."""
        for event in self.scheduler.advance(now):
            if (ticket := event.ticket) is None:
                self.on_event(event)
            elif ticket.data.ticket is ticket:
                self.changed(ticket.data)

    def changed(self, claim: Claim) -> None:
        if self._on_end is not None:
            self._record(claim)
        claim.owner.tell(claim)

    def _end(self, ticket: Ticket, how: Ending, options: Options, now: float) -> None:
        if how == "fail":
            self.advance(now)
            if ticket.state == State.STOPPING:  # either call leaves it `stopped`, and only `fail` would rerun it
                how, options = "cancel", {"used": options.get("used")}
        getattr(self.scheduler, how)(ticket, now, **options)
        if ticket.rerun is not None:
            self.scheduler.cancel(ticket.rerun, now)

    def _submit(self, claim: Claim, now: float) -> None:
        self._is_exported = False
        try:
            claim.ticket = submit_claim(self.scheduler, now, claim.keywords, claim)
        except InputError as error:
            claim.error = error
        self.changed(claim)

    def _restore(self, claims: list[Claim], now: float) -> None:
        self._is_exported = False
        try:
            tickets = self.scheduler.restore(now, self._requests(claims, now))
        except InputError:
            trial = _new_scheduler(self.scheduler.policy, 0)
            claims = [claim for claim in claims if _has_place(claim, trial, now)]
            tickets = self.scheduler.restore(now, self._requests(claims, now))
        for claim, ticket in zip(claims, tickets, strict=True):
            if claim.past and claim.past.view.state == State.STOPPING and ticket.state == State.RUNNING:
                self.scheduler.stop(ticket, now)
            claim.ticket = ticket
            self.changed(claim)

    def _requests(self, claims: list[Claim], now: float) -> list[dict[str, Any]]:
        """Each keeps its id, unless another has that by now, as can happen to a client that has missed a restart."""
        requests, taken = [_restorable(claim, self.scheduler._layout, now) for claim in claims], set()
        for claim, request in zip(claims, requests, strict=True):
            number = claim.past.view.id if claim.past else 0
            if 1 <= number <= MAX_ID and number not in taken and ticket_by_id(self.scheduler, number) is None:
                request["id"] = number
                taken.add(number)
                if claim.past and 1 <= (first_id := claim.past.view.first_id or 0) < number and first_id not in taken:
                    request["first_id"] = first_id
                    taken.add(first_id)
        return requests

    def _record(self, claim: Claim) -> None:
        ticket = claim.ticket
        if self._on_end is not None and ticket is not None and ticket.state not in LIVE and not claim.is_recorded:
            claim.is_recorded = True
            self._on_end(EndedRequest.of(ticket, self.scheduler.wall_offset))


def _new_scheduler(policy: Policy, wall_offset: float) -> Scheduler:
    scheduler = Scheduler(policy)
    scheduler.wall_offset, scheduler._warn = wall_offset, partial(log.warning, "%s")
    return scheduler


def _has_place(claim: Claim, trial: Scheduler, now: float) -> bool:
    """Whether a claim can be restored. If not, running work is told to stop, and a waiter will be submitted anew."""
    try:
        [ticket] = trial.restore(now, [_restorable(claim, trial._layout, now)])
    except InputError as error:
        if claim.is_running:
            claim.error = Rejected(f"the policy in force has no place for this request: {error}", Reason.LOST, True)
            log.warning("%s", claim.error)
            claim.owner.tell(claim)
        else:
            claim.past = None
        return False
    trial.cancel(ticket, now)
    return True


def _restorable(claim: Claim, layout: Layout, now: float) -> dict[str, Any]:
    """A claim as `Scheduler.restore` takes it. As in a reload, a name that the policy lacks is ignored."""
    assert claim.past is not None
    view, submitted, started = claim.past
    request = {**claim.keywords, "data": claim, "age": max(now - submitted, 0), "priority": view.priority}
    names = {"group": layout.home_codes, "pool": layout.pool_codes, "node": layout.node_name_codes}
    for key, value in claim.keywords.items():
        kind = FIELDS[key].kind if key in FIELDS else None
        if kind in names and value and isinstance(value, str) and value not in names[kind]:
            del request[key]
    if view.state != State.QUEUED or view.pool in layout.pool_codes:  # else the waiter goes to its home
        request |= {"pool": view.pool, "route": view.route}
    if view.state != State.QUEUED:
        request |= {"granted": view.granted, "elapsed": max(now - started, 0), "nodes": list(view.nodes) or None}
        request["preempted"] = view.reason == Reason.PREEMPTED
    return request
