"""Single rules of the session protocol, in virtual time, at the edges that the simulation seldom reaches."""

from math import inf

import pytest
from server.rig import packed

from forebay import Policy
from forebay._kernel import FrameReader, framed
from forebay.server.client.session import Session
from forebay.server.client.ticket import RemoteTicket
from forebay.server.core.server import Server, Terms
from forebay.server.core.state import DAMAGED, State
from forebay.server.messages import TO_CLIENT, VERSION

POLICY = Policy.from_toml("pools.main.slots = 1")


class Pair:
    """A server that starts at 0, and one client."""

    def __init__(self, stored, **terms):
        self.core = Server(POLICY, stored, Terms(**{"session_timeout": 10, "stop_grace": 2, **terms}), 0.0, 0.0)
        self.session, self.connection = Session(b"s" * 16, 0.0), self.core.connect(None, 0.0, is_owner=True)
        self.core.receive(self.connection, packed("SESSION", VERSION), 0.0)
        self.connection.take_output()
        self.session.connected(0.0)
        self.session.submit(ticket := RemoteTicket({}), 0.0)
        self.ticket = ticket

    def step(self, now, error=None, read_at=None):
        self.session.tick(now)
        self.core.receive(self.connection, framed(self.session.outbox), now)
        self.session.outbox = []
        self.core.tick(now, now)
        if self.core.state_to_store(now) is not None:
            self.core.stored(error, now)
        self.session.receive(FrameReader(TO_CLIENT).read(self.connection.take_output()), read_at or now)


@pytest.mark.parametrize(("read_at", "state"), [(7.9, "running"), (8.0, "queued")])
def test_a_grant_that_is_read_too_late_is_not_handed_out(read_at, state):
    pair = Pair(State())
    pair.step(0, read_at=read_at)
    assert (pair.ticket.state, pair.session.must_hang_up) == (state, state == "queued")


def test_a_longer_timeout_is_promised_only_once_it_is_stored():
    pair = Pair(State(timeout=4))
    pair.step(0, error="full")
    assert pair.session.trusted_until == 2
    pair.step(1)
    pair.step(1.5)
    assert pair.session.trusted_until == 9.5


@pytest.mark.parametrize(
    ("stored", "terms", "start"),
    [
        (State(), {}, 0),
        (State(sessions={"absent": None}, timeout=10), {}, 10),
        (State(sessions={"absent": None}, timeout=30), {}, 30),
        (State(sessions={"absent": None}, timeout=10), {"lease": 3}, 13),
        (DAMAGED, {}, 10),
    ],
    ids=["first start", "absent", "the last timeout was longer", "new leader", "damaged"],
)
def test_how_long_a_new_server_waits(stored, terms, start):
    pair = Pair(stored, **terms)
    for now in range(40):
        pair.step(now)
    assert (pair.ticket.started, pair.ticket.state) == (start, "running")


@pytest.mark.parametrize(("namespace", "start"), [("this", 0), ("another", 10)])
def test_a_stored_process_id_counts_only_where_it_was_seen(namespace, start):
    pair = Pair(State(sessions={"absent": 7}, pid_namespace=namespace, timeout=10), pid_namespace="this")
    pair.core.process_gone(7, 0.0)
    for now in range(20):
        pair.step(now)
    assert pair.ticket.started == start


def test_a_closed_connection_ends_nothing_and_silence_does():
    pair = Pair(State())
    pair.step(0)
    pair.core.disconnect(pair.connection, 1.0)
    held = []
    for now in (9.9, 10.0):
        pair.core.tick(now, now)
        held.append(len(pair.core.ledger.scheduler.tickets()))
    pair.session.tick(8.0)
    assert (held, pair.ticket.reason, pair.session.trusted_until) == ([1, 0], "lost", inf)
