"""A gate against the standard semaphores, which do nothing but count."""

import asyncio
import threading

import pytest

from forebay import Gate, Policy, Pool

SLOTS, TASKS = 8, 1000
PASSES = range(10_000)
POLICY = Policy(pools={"main": Pool(slots=SLOTS)})


def through_semaphore(semaphore):
    for _ in PASSES:
        with semaphore:
            pass


def through_gate(gate):
    for _ in PASSES:
        with gate.admit():
            pass


def through_gate_as_a_user(gate):
    for _ in PASSES:
        with gate.admit(user="dbt", units=4):
            pass


async def alone_at_semaphore(semaphore):
    for _ in PASSES:
        async with semaphore:
            pass


async def alone_at_gate(gate):
    for _ in PASSES:
        async with gate.admit():
            pass


async def at_semaphore(semaphore, inside):
    for _ in range(10):
        async with semaphore:
            await inside()


async def at_gate(gate, inside):
    for _ in range(10):
        async with gate.admit():
            await inside()


@pytest.mark.parametrize(
    ("case", "run"),
    [
        ("threading.Semaphore", through_semaphore),
        ("forebay", through_gate),
        ("forebay, with a user and units", through_gate_as_a_user),
    ],
)
def test_with(case, run, measure):
    limiter = Gate(POLICY) if "forebay" in case else threading.Semaphore(SLOTS)
    run(limiter)
    if isinstance(limiter, Gate):
        with limiter.try_acquire() as permit:
            assert (permit.id, len(limiter.tickets())) == (len(PASSES) + 1, 1)
    measure("with, uncontended", case, lambda: run(limiter), len(PASSES), rounds=100)


@pytest.mark.parametrize(("case", "run"), [("asyncio.Semaphore", alone_at_semaphore), ("forebay", alone_at_gate)])
def test_async_with(case, run, measure):
    limiter = Gate(POLICY) if case == "forebay" else asyncio.Semaphore(SLOTS)
    with asyncio.Runner() as runner:
        runner.run(run(limiter))
        if isinstance(limiter, Gate):
            with limiter.try_acquire() as permit:
                assert (permit.id, len(limiter.tickets())) == (len(PASSES) + 1, 1)
        measure("async with, uncontended", case, lambda: runner.run(run(limiter)), len(PASSES), rounds=100)


@pytest.mark.parametrize(("case", "run"), [("asyncio.Semaphore", at_semaphore), ("forebay", at_gate)])
def test_async_with_contention(case, run, measure):
    async def crowd(inside):
        limiter = Gate(POLICY) if case == "forebay" else asyncio.Semaphore(SLOTS)
        await asyncio.gather(*[run(limiter, inside) for _ in range(TASKS)])

    async def count_holders():
        holders.append(holders[-1] + 1)
        await asyncio.sleep(0)
        holders.append(holders[-1] - 1)

    holders = [0]
    with asyncio.Runner() as runner:
        runner.run(crowd(count_holders))
        assert (len(holders), max(holders), holders[-1]) == (20 * TASKS + 1, SLOTS, 0)
        group = "async with, 1,000 tasks for 8 slots"
        measure(group, case, lambda: runner.run(crowd(lambda: asyncio.sleep(0))), 10 * TASKS, rounds=30)
