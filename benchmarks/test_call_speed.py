"""One `submit` and `finish` from Python against one acquire and release of a semaphore, with room to spare."""

from threading import Semaphore

import pytest

from forebay import Group, Match, Policy, Pool, Rule, Scheduler

SLOTS = 8
NOW = 1.0
PAIRS = range(10_000)
PLAIN = Policy(pools={"main": Pool(slots=SLOTS)})
CLASSIFIED = Policy(
    pools={"main": Pool(slots=SLOTS)},
    groups={"etl": Group(pool="main")},
    rules=[Rule(match=Match(user="dbt"), group="etl")],
)


def acquire_and_release(semaphore):
    for _ in PAIRS:
        semaphore.acquire()
        semaphore.release()


def submit_and_finish(scheduler):
    for _ in PAIRS:
        ticket = scheduler.submit(NOW)
        scheduler.finish(ticket, NOW)


def classify_and_finish(scheduler):
    for _ in PAIRS:
        ticket = scheduler.submit(NOW, user="dbt", units=4)
        scheduler.finish(ticket, NOW)


CASES = {
    "threading.Semaphore": (acquire_and_release, lambda: Semaphore(SLOTS)),
    "forebay": (submit_and_finish, lambda: Scheduler(PLAIN)),
    "forebay, with a user and units": (classify_and_finish, lambda: Scheduler(CLASSIFIED)),
}


def admits(limiter):
    if isinstance(limiter, Semaphore):
        return limiter.acquire(blocking=False)
    return limiter.submit(NOW, user="dbt").state == "running"


@pytest.mark.parametrize("case", CASES)
def test_one_request(case, measure):
    run, make = CASES[case]
    checked, timed = make(), make()
    run(checked)
    assert [admits(checked) for _ in range(SLOTS + 1)] == [True] * SLOTS + [False]
    measure("one request from Python", case, lambda: run(timed), len(PAIRS), rounds=200)
