"""Another thread can take over wherever Python code runs, and a garbage collection runs some. No call may mind."""

import gc
import itertools
import sys
from collections import Counter
from contextlib import contextmanager
from functools import partial

import pytest
from model.workloads import UNKNOWN_AMOUNTS

from breaking.simulation import Simulation
from forebay import InputError, Policy, Scheduler, _saved
from forebay._kernel import audit, tallies_of

POLICY = Policy.from_toml("""
    pools.main = { slots = 1, rate = [{ of = "tokens", amount = 1000, period = 1 }] }
    groups.all = { pool = "main", per = { key = "user", slots = 1 } }
    default_group = "all"
""")


@contextmanager
def python_run_by_the_kernel():
    """Gives the names of functions that began while the kernel held collections off, to keep its state still."""
    names = set()

    def note(frame, event, _):
        if event == "call" and not gc.isenabled():
            names.add(frame.f_code.co_qualname)

    sys.setprofile(note)
    try:
        yield names
    finally:
        sys.setprofile(None)


class Watched(Simulation):
    """It keeps metrics, and reloads, restarts and is imported often."""

    def set_up(self, scheduler):
        tallies_of(scheduler)
        self.shortages = 0
        return super().set_up(scheduler)

    def look(self):
        self.scheduler.snapshot()
        for ticket in self.waiting.items[:2]:
            self.scheduler.explain(ticket)

    def choices(self):
        return super().choices() | dict.fromkeys((self.reconfigure, self.crash, self.transplant, self.look), 1)


@pytest.mark.filterwarnings(UNKNOWN_AMOUNTS)
@pytest.mark.parametrize("seed", range(4))
def test_no_python_runs_in_the_middle_of_a_call(seed):
    with python_run_by_the_kernel() as names:
        Watched(seed).run(300)
    assert names == set()


def test_no_python_runs_before_a_failed_import_is_undone():
    scheduler = Scheduler(POLICY)
    scheduler.submit(0)
    state = _saved.decode(scheduler.export_state())
    state.last_id = 0
    with python_run_by_the_kernel() as names, pytest.raises(InputError, match="damaged: an id is out of range"):
        Scheduler(POLICY).import_state(_saved.encode(state), 0)
    assert names == set()


def test_python_that_runs_without_collections_is_noticed():
    with python_run_by_the_kernel() as names:
        gc.disable()
        Counter()
        gc.enable()
    assert "Counter.__init__" in names


def interrupt(call, meddle, number):
    """Makes a call in which each allocation collects, and the collection of that number meddles. False if none did."""
    collections, litter, thresholds = itertools.count(), [], gc.get_threshold()

    def make_litter():
        """So that the next container is past the threshold, and does not come from one of Python's free lists."""
        litter.extend(([[], {}], set(), set()) for _ in range(100))

    def after_collection(phase, _):
        if phase == "stop":
            if next(collections) == number:
                meddle()
            make_litter()

    gc.collect()
    make_litter()
    gc.callbacks.append(after_collection)
    gc.set_threshold(1, 10**6, 10**6)
    try:
        call()
    finally:
        gc.set_threshold(*thresholds)
        gc.callbacks.remove(after_collection)
    return next(collections) > number


def crowded():
    """One request runs. The texts of many tenants are due to be forgotten, and the next refusal needs new memory."""
    scheduler = Scheduler(POLICY)
    running = scheduler.submit(0, user="first")
    waiters = [scheduler.submit(0, user=str(number)) for number in range(80)]
    scheduler.submit(0, queue_timeout=0)
    for waiter in waiters:
        scheduler.cancel(waiter, 0)
    return scheduler, running


def turn_over(scheduler, users):
    for ticket in scheduler.tickets():
        scheduler.cancel(ticket, 0)
    scheduler.reconfigure(POLICY, 0)
    for user in users:
        scheduler.submit(0, user=user)


CALLS = {
    "submit": lambda scheduler, running: scheduler.submit(0, user="second"),
    "finish": lambda scheduler, running: scheduler.finish(running, 0, {"tokens": 1}),
    "fail": lambda scheduler, running: scheduler.fail(running, 0, used={"tokens": 1}),
    "advance": lambda scheduler, running: scheduler.advance(0),
}


@pytest.mark.parametrize("name", CALLS)
@pytest.mark.parametrize("count", [0, 82])
def test_a_collection_may_replace_all_live_work(name, count):
    users = [f"new {number}" for number in range(count)]
    for number in range(30):
        scheduler, running = crowded()
        has_meddled = interrupt(partial(CALLS[name], scheduler, running), partial(turn_over, scheduler, users), number)
        assert audit(scheduler) == 0
        assert scheduler.snapshot().groups["all"].keys.keys() == {ticket.user for ticket in scheduler.tickets()}
        if not has_meddled:
            break
    # `submit` makes containers only while it holds collections off. From Python 3.12, making one starts none.
    assert number > 0 or name == "submit" or sys.version_info >= (3, 12)
