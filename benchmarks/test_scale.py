"""The cost of a request from Python as waiters, groups and rules multiply, and the memory that a waiter takes."""

import mmap
from concurrent.futures import ProcessPoolExecutor
from itertools import cycle, islice
from multiprocessing import get_context
from pathlib import Path

import pytest

from forebay import Group, Match, Policy, Pool, Rule, Scheduler

NOW = 1.0
STEPS = 10_000
ROUNDS = 15
ORDERS = ["strict", "fair", "fit", "backfill"]
STATM = Path("/proc/self/statm")


def one_unit(order):
    return {"main": Pool(capacity=1, order=order, patience=60 if order == "fit" else None)}


class Backlog:
    """One unit and a queue of constant length: each step submits one request, finishes one and starts the next."""

    def __init__(self, waiters, groups, order):
        names = [f"group{number}" for number in range(groups)]
        policy = Policy(pools=one_unit(order), groups=dict.fromkeys(names, Group(pool="main")))
        self.scheduler, self.names = Scheduler(policy), cycle(names)
        self.running = self.scheduler.submit(NOW, group=next(self.names))
        for name in islice(self.names, waiters):
            self.scheduler.submit(NOW, group=name)

    def run(self, steps=STEPS):
        scheduler, running = self.scheduler, self.running
        for name in islice(self.names, steps):
            scheduler.submit(NOW, group=name)
            scheduler.finish(running, NOW)
            [event] = scheduler.advance(NOW)
            running = event.ticket
        self.running = running

    def check(self):
        """When one finishes no group holds anything, so the fair order too is that of submission."""
        for expected in range(2, STEPS):
            self.run(1)
            assert (self.running.id, self.running.state) == (expected, "running")


def checked_backlog(waiters, groups, order):
    backlog = Backlog(waiters, groups, order)
    backlog.check()
    return backlog.run


@pytest.mark.parametrize("order", ORDERS)
def test_waiters(order, divisor, race):
    cases = {f"{waiters:,} waiters": checked_backlog(waiters, 1, order) for waiters in (10, 1_000_000 // divisor)}
    race(f"submit, finish and advance, by waiters, {order}", cases, STEPS, ROUNDS)


@pytest.mark.parametrize("order", ORDERS)
def test_groups(order, race):
    cases = {f"{groups:,} groups": checked_backlog(20_000, groups, order) for groups in (10, 10_000)}
    race(f"submit, finish and advance, by groups, {order}", cases, STEPS, ROUNDS)


def checked_rules(count, order):
    priorities = {f"user{number}": number % 64 for number in range(count)}
    rules = [Rule(match=Match(user=user), priority=priority) for user, priority in priorities.items()]
    scheduler = Scheduler(Policy(pools=one_unit(order), rules=rules))
    users = list(islice(cycle(priorities), STEPS))

    def run():
        for user in users:
            scheduler.finish(scheduler.submit(NOW, user=user), NOW)

    for user, priority in priorities.items():
        ticket = scheduler.submit(NOW, user=user)
        assert (ticket.state, ticket.priority) == ("running", priority)
        scheduler.finish(ticket, NOW)
    return run


@pytest.mark.parametrize("order", ORDERS)
def test_rules(order, race):
    cases = {f"{count:,} rules": checked_rules(count, order) for count in (10, 10_000)}
    race(f"submit and finish, by rules, {order}", cases, STEPS, ROUNDS)


def resident_bytes():
    return int(STATM.read_text().split()[1]) * mmap.PAGESIZE


def fill_queue(waiters):
    scheduler = Scheduler(Policy(pools={"main": Pool(slots=1)}))
    scheduler.submit(NOW)
    before = resident_bytes()
    for _ in range(waiters):
        scheduler.submit(NOW, user="dbt", units=4)
    grown = resident_bytes() - before
    return grown, scheduler.snapshot().pools["main"].queued


@pytest.mark.skipif(not STATM.exists(), reason="resident memory is read from Linux's /proc")
def test_memory(divisor, record_property):
    """In a new process, which has no freed memory to reuse."""
    waiters = 1_000_000 // divisor
    with ProcessPoolExecutor(1, get_context("spawn")) as process:
        grown, queued = process.submit(fill_queue, waiters).result()
    assert queued == waiters
    record_property("bytes per waiting request, with a user and units", round(grown / waiters))
