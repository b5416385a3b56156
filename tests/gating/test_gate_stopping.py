"""Stopping one request from outside, and errors that must reach the right party with their cause."""

import asyncio
import inspect
import pickle
import weakref

import pytest
from gating.helpers import PATIENCE, as_task, on_thread, use, virtual

from forebay import Gate, Policy, Rejected


@pytest.mark.parametrize("handle", [lambda permit: permit, lambda permit: permit.ticket, lambda permit: permit.id])
def test_a_stopped_holder_is_told_keeps_its_grant_and_is_never_rerun(handle):
    gate, _ = virtual('pools = { main = { slots = 1, rerun = "large" }, large = {} }')
    holder, told = gate.acquire(), []
    holder.on_stop(lambda: told.append(holder.reason))
    waiter = on_thread(gate)
    assert [gate.stop(handle(holder)), gate.stop(handle(holder))] == [True, True]
    assert (told, holder.state, use(gate)) == (["cancelled"], "stopping", (1, 1))
    assert holder.fail("out_of_memory") is None
    assert (holder.state, gate.stop(handle(holder))) == ("stopped", False)
    waiter.result(PATIENCE).release()


def test_a_stopped_waiter_is_refused_and_lets_the_next_one_start():
    async def main():
        gate, _ = virtual(capacity=2)
        with gate.acquire():
            thread, task, small = on_thread(gate, units=2), await as_task(gate, units=2), on_thread(gate)
            assert [gate.stop(2), gate.stop(3)] == [True, True]
            errors = [thread.exception(PATIENCE), *await asyncio.gather(task, return_exceptions=True)]
            assert [(error.reason, error.retryable) for error in errors] == [("cancelled", False)] * 2
            small.result(PATIENCE).release()

    asyncio.run(main())


@pytest.mark.parametrize("is_recorded", [False, True])
def test_a_release_lets_go_of_the_callbacks_for_a_stop_and_is_recorded(is_recorded):
    ended = []
    gate = Gate(Policy.from_toml("pools.main.slots = 1"), on_end=ended.append if is_recorded else None)

    def callback():
        ended.append("told")

    with gate.acquire() as permit:
        permit.on_stop(callback)
        alive = weakref.ref(callback)
        del callback
        assert alive() is not None
    assert (alive(), [request.id for request in ended]) == (None, [permit.id] * is_recorded)


class Halt(BaseException):
    """Like the errors by which trio and gevent end a task."""


@pytest.mark.parametrize("error", [asyncio.CancelledError, GeneratorExit, Halt])
@pytest.mark.parametrize("kind", ["then", "on_stop", "on_event"])
def test_a_callback_s_cancellation_is_logged_and_cancels_nobody(kind, error, caplog):
    def callback(*_):
        raise error

    async def main():
        gate, _ = virtual(slots=1, on_event=callback)
        async with gate.admit() as holder:
            if kind == "then":
                gate.admit().then(callback)
            elif kind == "on_stop":
                holder.on_stop(callback)
                gate.stop(holder)
            else:
                gate.drain("main")
        return use(gate)

    assert asyncio.run(main()) == (0, 0)
    assert {record.exc_info[0] for record in caplog.records} == {error}


@pytest.mark.parametrize(
    ("request_", "reason", "setting"),
    [
        ({"user": "a"}, "queue_full", "groups.all.per.max_queued"),
        ({"user": "b", "group": "other"}, "queue_full", "pools.main.max_queued"),
        ({"user": "b", "units": 9}, "too_large", "pools.main.capacity"),
    ],
)
def test_a_refusal_names_its_setting_also_after_pickling(request_, reason, setting):
    gate, _ = virtual("""
        pools.main = { capacity = 1, max_queued = 1 }
        groups.all = { pool = "main", per = { key = "user", max_queued = 1 } }
        groups.other.pool = "main"
        default_group = "all"
    """)
    with gate, gate.acquire():
        on_thread(gate, user="a")
        with pytest.raises(Rejected) as raised:
            gate.acquire(**request_)
        gate.close()
    for error in (raised.value, pickle.loads(pickle.dumps(raised.value))):
        assert (error.reason, error.setting) == (reason, setting)


def test_frameworks_see_that_acquire_async_must_be_awaited():
    gate, _ = virtual(slots=1)
    assert inspect.iscoroutinefunction(gate.acquire_async)
