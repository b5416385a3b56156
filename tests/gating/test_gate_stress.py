"""Many admissions from threads and two loops at once. The choices are seeded; how the threads interleave is not."""

import asyncio
import gc
import multiprocessing
import os
import random
import sys
import sysconfig
import threading
import tracemalloc
from collections import Counter
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor

import pytest
from gating.helpers import ignore, virtual
from release.sizes import sized

from forebay import Gate, Policy, Rejected

ADMISSIONS = int(os.environ.get("FOREBAY_ADMISSIONS", sized(20_000, 1_000_000)))
CAPACITY, PER_USER = 12, 3
THREADS, LOOPS, TASKS = 4, 2, 12


def policy(dice):
    """The limits that the test checks are the most that any of these allows."""
    return Policy.from_dict(
        {
            "pools": {"main": {"capacity": dice.randint(8, CAPACITY), "order": dice.choice(["strict", "fair"])}},
            "groups": {"all": {"pool": "main", "per": {"key": "user", "slots": dice.randint(2, PER_USER)}}},
            "default_group": "all",
        }
    )


class Witness:
    """Keeps its own count of what is held."""

    def __init__(self):
        self.lock, self.held, self.most, self.outcomes = threading.Lock(), Counter(), Counter(), Counter()

    def change(self, permit, sign):
        with self.lock:
            for key, amount in (("units", permit.granted), (permit.user, 1)):
                self.held[key] += sign * amount
                self.most[key] = max(self.most[key], self.held[key])
            self.outcomes["admitted"] += sign > 0

    def note(self, outcome):
        with self.lock:
            self.outcomes[outcome] += 1

    def goes_on(self):
        return self.outcomes["admitted"] < ADMISSIONS


def request(dice):
    timeout = dice.choice([None] * 6 + [0, 0.0002, 0.002])
    return {"user": f"u{dice.randrange(3)}", "units": dice.randint(1, 4), "queue_timeout": timeout}


def on_a_thread(gate, witness, seed):
    def use_at_once(permit):
        if permit.state == "running":
            witness.change(permit, 1)
            witness.change(permit, -1)
        permit.release()

    dice = random.Random(seed)
    while witness.goes_on():
        try:
            with gate.admit(**request(dice)) as permit:
                witness.change(permit, 1)
                if dice.random() < 0.001:
                    gate.explain(dice.choice(gate.tickets()))
                    assert gate.snapshot().pools["main"].units <= CAPACITY
                witness.change(permit, -1)
        except Rejected as error:
            witness.note(error.reason)
        if dice.random() < 0.1:
            gate.admit(**request(dice)).then(use_at_once)
        if dice.random() < 0.1:
            gate.admit(**request(dice)).then(ignore).cancel()
        if dice.random() < 0.002:
            gate.reconfigure(policy(dice))
            witness.note("reloaded")


async def on_a_loop(gate, witness, seed):
    async def work():
        while witness.goes_on():
            try:
                async with gate.admit(**request(dice)) as permit:
                    witness.change(permit, 1)
                    try:
                        if dice.random() < 0.1:
                            dice.choice([task for task in tasks if task is not asyncio.current_task()]).cancel()
                        if dice.random() < 0.3:
                            await asyncio.sleep(0)
                    finally:
                        witness.change(permit, -1)
            except Rejected as error:
                witness.note(error.reason)
                await asyncio.gather(asyncio.sleep(0), return_exceptions=True)
            except asyncio.CancelledError:
                witness.note("cancelled")

    async def keep_working():
        while witness.goes_on():
            try:
                await work()
            except asyncio.CancelledError:
                continue

    dice = random.Random(seed)
    tasks = [asyncio.ensure_future(keep_working()) for _ in range(TASKS)]
    await asyncio.wait(tasks)
    for task in tasks:
        assert task.cancelled() or task.exception() is None


@pytest.fixture
def hasty_switches():
    usual = sys.getswitchinterval()
    sys.setswitchinterval(2e-4)
    yield
    sys.setswitchinterval(usual)


def test_many_admissions_never_pass_a_limit_and_end_at_zero(hasty_switches):
    gate, witness = Gate(policy(random.Random(0))), Witness()
    with gate, ThreadPoolExecutor(THREADS + LOOPS) as threads:
        runs = [threads.submit(on_a_thread, gate, witness, seed) for seed in range(THREADS)]
        runs += [threads.submit(asyncio.run, on_a_loop(gate, witness, 100 + seed)) for seed in range(LOOPS)]
        for run in runs:
            run.result()
        pool = gate.snapshot().pools["main"]
        assert (pool.units, pool.running, pool.queued, gate.snapshot().groups["all"].keys) == (0, 0, 0, {})
    assert set(witness.held.values()) == {0}
    assert 4 < witness.most.pop("units") <= CAPACITY
    assert 1 < max(witness.most.values()) <= PER_USER
    assert min(witness.outcomes[outcome] for outcome in ("queue_timeout", "cancelled", "reloaded")) > 0


@pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="this Python has a GIL")
def test_forebay_does_not_turn_the_gil_back_on():
    assert not sys._is_gil_enabled()


def memory_over_a_soak():
    gate, clock = virtual("""
        pools.main = { slots = 2, queue_timeout = 5, run_timeout = 60 }
        groups.all = { pool = "main", per = { key = "user", slots = 1 } }
        rules = [{ group = "all" }]
    """)

    async def one(user):
        async with gate.admit(user=user, tags={"a": user}) as permit:
            permit.on_stop(print)
            stopped = asyncio.ensure_future(permit.stopped())
            await asyncio.sleep(0)
            stopped.cancel()

    async def soak(rounds):
        for _ in range(rounds):
            clock.now += 1
            tasks = [asyncio.ensure_future(one(f"{clock.now}-{number}")) for number in range(10)]
            await asyncio.sleep(0)
            gate.admit(user="cheap", queue_timeout=0).then(ignore).cancel()
            tasks[5].cancel()
            await asyncio.wait(tasks)
        gate.reconfigure(gate.policy)
        gc.collect()
        return tracemalloc.get_traced_memory()[0]

    async def main():
        return await soak(sized(200, 500)), await soak(sized(500, 4000))

    tracemalloc.start()
    try:
        return asyncio.run(main())
    finally:
        tracemalloc.stop()


def test_memory_stays_flat_over_a_soak():
    """In a process of its own, because the tracing would also count the threads and tables of earlier tests."""
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as process:
        early, late = process.submit(memory_over_a_soak).result()
    assert late - early < 40_000  # in the long run, a byte for each request
