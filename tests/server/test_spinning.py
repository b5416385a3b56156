"""When a lone caller or a server spins for the next message, and when it sleeps, in virtual time."""

from collections import deque
from functools import partial

import pytest

from forebay.server import spinning

STEP = spinning.SPIN_SECONDS / 9.5  # of each look at the socket, or turn of the loop


class Caller:
    """It plays the clock, the poller and the loop."""

    def __init__(self, kind):
        self.kind, self.now, self.spinner, self.ready = kind, 1.0, spinning.ClientSpinner(), deque()

    def wait(self, looks_needed):
        """Returns how often it looked for the answer without sleeping."""
        self.looks, self.waiters = 0, [None] * looks_needed
        if self.kind == "thread":
            self.spinner.poll(self, 1)
            assert not self.waiters
        else:
            self.spinner.keep_turning(self, self.waiters)
            while self.ready:
                self.poll(0)
                self.ready.popleft()()
        return self.looks

    def poll(self, milliseconds):
        if milliseconds:
            self.waiters.clear()
        else:
            self.now, self.looks = self.now + STEP, self.looks + 1
            self.waiters.pop()
        return not self.waiters

    def call_soon(self, *call):
        self.ready.append(partial(*call))


@pytest.fixture(params=["thread", "loop"])
def caller(request, monkeypatch):
    made = Caller(request.param)
    monkeypatch.setattr(spinning, "perf_counter", lambda: made.now)
    return made


def test_a_spin_ends_with_the_answer_or_with_its_time(caller):
    assert [caller.wait(looks) for looks in (1, 9, 3, 50)] == [1, 9, 3, 10]


@pytest.mark.parametrize("looks", [10, 50], ids=["seen late", "not seen"])
def test_spinning_that_fails_becomes_rare_and_comes_back_when_it_pays(caller, looks):
    spins = [number for number in range(1100) if caller.wait(looks)]
    assert spins == [0, 3, 10, 25, 56, 119, 246, 501, 757, 1013]
    assert [caller.wait(2) for _ in range(300)][-100:] == [2] * 100
    assert [caller.wait(each) for each in (50, 2, 2, 2)] == [10, 0, 0, 2]


class Loop:
    """It plays a server's loop, whose turns each take a step."""

    def __init__(self):
        self.now, self.ready = 1.0, deque()
        self.spinner = spinning.ServerSpinner(self)

    def read(self, turns_to_next, clients="a"):
        """Returns how many of the turns before the next read it takes, instead of sleeping."""
        for client in clients:
            self.spinner.on_read(client)
            self.now += 50 * STEP  # the work on a read is not part of a spin
        for turn in range(turns_to_next):
            if not self.ready:
                return turn
            [callback], self.ready = self.ready, deque()
            callback()
            self.now += STEP
        return turns_to_next

    def call_soon(self, *call):
        self.ready.append(partial(*call))


@pytest.fixture
def loop(monkeypatch):
    made = Loop()
    monkeypatch.setattr(spinning, "perf_counter", lambda: made.now)
    return made


def test_a_server_spins_while_one_client_s_reads_follow_closely(loop):
    assert [loop.read(turns) for turns in (1, 9, 9, 9, 3, 50)] == [1, 9, 9, 9, 3, 11]
    assert not loop.ready


@pytest.mark.parametrize(
    "reads",
    [[(50, "a")], [(2, "a"), (50, "a")], [(10, "a")], [(2, "a"), (2, "b")], [(2, "aab")]],
    ids=["far apart", "in pairs", "seen late", "two clients by turns", "two clients in one turn"],
)
def test_a_server_s_spinning_that_fails_becomes_rare_and_comes_back_when_it_pays(loop, reads):
    assert 0 < sum(bool(loop.read(*each)) for each in reads * 5000) < 100
    assert [loop.read(2) for _ in range(300)][-40:] == [2] * 40
