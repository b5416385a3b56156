"""What only the client has: lost links and servers, forks, and how it writes."""

import asyncio
import os
import queue
import subprocess
import threading
import time
import warnings
from concurrent.futures import ThreadPoolExecutor

import pytest
from server.rig import PATIENCE, environment, free_port, python, until, use

import forebay
from forebay import GateError, InputError, Policy, QueueTimeout, Rejected
from forebay.server.client import loops, session
from forebay.server.core import ledger

QUICK = {"session_timeout": 0.8, "stop_grace": 0.3}


@pytest.fixture(autouse=True)
def little_patience(monkeypatch):
    monkeypatch.setattr(session, "PATIENCE", 0.3)


def test_a_new_server_learns_holders_and_waiters_and_disturbs_none(server, connect):
    running = server("pools.main = { nodes = { a = { capacity = 2 }, b = { capacity = 2 } } }")
    first, second, started = connect(running.address), connect(running.address), queue.SimpleQueue()
    with first.acquire(units=2, node="a"), second.acquire(units=2, node="b") as moving:
        older = second.admit(units=2).then(started.put)
        until(lambda: older.id)
        newer = first.admit(units=2).then(started.put)
        until(lambda: newer.id)
        running.crash()
        running.start()
        until(lambda: len(running.on_loop(lambda: running.term.core.ledger.scheduler.tickets())) == 4)
        assert (use(first), moving.state, moving.nodes, started.empty()) == ((4, 2), "running", {"b": 2}, True)
        moving.release()
        with started.get(timeout=PATIENCE) as next_one:
            assert (next_one is older, older.node, newer.state) == (True, "b", "queued")
            newer.cancel()
    until(lambda: use(first) == (0, 0))


def test_a_lost_release_and_a_lost_request_cost_nothing(server, connect, proxy):
    running = server()
    link, started = proxy(running.port), queue.SimpleQueue()
    gate, watcher = connect(f"tcp://127.0.0.1:{link.port}"), connect(running.address)
    with gate.acquire():
        link.is_cut = True
    gate.admit(user="second").then(started.put)
    link.reset()
    assert [ticket.user for ticket in watcher.tickets()] == [None]
    link.is_cut = False
    with started.get(timeout=PATIENCE):
        assert [ticket.user for ticket in watcher.tickets()] == ["second"]


def test_a_holder_that_is_cut_off_is_told_first_and_its_unfinished_work_counts_when_it_returns(server, connect, proxy):
    running = server(**QUICK)
    link, told = proxy(running.port), []
    gate, other = connect(f"tcp://127.0.0.1:{link.port}"), connect(running.address)
    with gate.acquire() as stubborn:
        stubborn.on_stop(lambda: told.append(time.monotonic()))
        link.is_cut = True
        with other.acquire():
            assert time.monotonic() - told[0] > QUICK["stop_grace"] / 2
            assert (stubborn.reason, stubborn.refusal().retryable, stubborn.renew()) == ("lost", True, False)
            link.is_cut = False
            until(lambda: use(other) == (2, 0))
        assert other.try_acquire() is None
    until(lambda: use(other) == (0, 0))


def test_a_slow_callback_and_a_blocked_loop_do_not_stop_the_heartbeat(server, connect):
    gate, done = connect(server("pools.main.slots = 2", **QUICK).address), threading.Event()

    async def block():
        async with gate.admit() as permit:
            time.sleep(1.0)
            return permit.state

    with gate.acquire() as held:
        gate.admit().then(lambda permit: (permit.release(), done.wait(PATIENCE)))
        assert (asyncio.run(block()), held.state) == ("running", "running")
    done.set()


def test_with_no_server_a_request_waits_within_the_timeout_that_the_policy_gives_it(connect):
    policy = Policy.from_toml("""
        pools.main = { slots = 1, queue_timeout = 1000 }
        rules = [{ match = { user = "bi" }, queue_timeout = 0.4 }]
    """)
    gate, began = connect(f"tcp://127.0.0.1:{free_port()}", policy=policy), time.monotonic()
    patient = gate.admit().then(lambda permit: None)
    with pytest.raises(QueueTimeout, match=r"no server is in reach: tcp://127.0.0.1:\d+: Connection refused"):
        gate.acquire(user="bi")
    assert (time.monotonic() - began >= 0.4, gate.try_acquire(), patient.state) == (True, None, "queued")
    with pytest.raises(GateError, match="no server is in reach"):
        gate.snapshot()


def test_refuse_turns_requests_away_until_the_server_is_back_and_leaves_holders_alone(server, connect):
    running = server("pools.main.slots = 2")
    gate = connect(running.address, unreachable="refuse")
    with gate.acquire() as held:
        running.crash()
        with pytest.raises(Rejected, match="no server is in reach") as raised:
            gate.acquire()
        assert (raised.value.retryable, raised.value.setting, held.renew()) == (True, "unreachable", True)
        running.start()
        with until(gate.try_acquire):
            assert (held.state, use(gate)) == ("running", (2, 0))


def test_a_client_goes_on_to_the_address_that_answers(server, connect):
    standby, leader = server(), server()
    standby.crash()
    gate = connect(f"tcp://127.0.0.1:{free_port()},127.0.0.1:{standby.port},127.0.0.1:{leader.port}")
    with gate.try_acquire() as permit:
        assert permit.pool == "main"


def test_work_that_the_new_policy_has_no_place_for_is_told_to_stop(server, connect):
    running = server('pools = { main = { slots = 2 }, old = {} }\ngroups.gone.pool = "main"')
    gate = connect(running.address)
    with gate.acquire(group="gone") as kept, gate.acquire(send_to="old") as homeless:
        running.crash()
        running.policy = Policy.from_toml("pools.main.slots = 2")
        running.start()
        assert asyncio.run(homeless.stopped()) == "lost"
        assert (kept.state, use(gate), gate.policy) == ("running", (1, 0), running.policy)


def test_a_new_server_ignores_only_the_names_that_its_policy_lacks(server, connect):
    running = server('pools = { main = {}, old = {} }\ngroups = { etl.pool = "old", bi.pool = "main" }')
    gate = connect(running.address)
    gate.drain("old")
    with gate.acquire(group="bi", rerun="old") as held:
        waiter = gate.admit(group="etl").then(lambda permit: None)
        number = until(lambda: waiter.id)
        running.crash()
        running.policy = Policy.from_toml('pools.main = {}\ngroups = { etl.pool = "main", bi.pool = "main" }')
        running.start()
        until(lambda: waiter.started)
        assert [(each.group, each.pool) for each in (held, waiter)] == [("bi", "main"), ("etl", "main")]
        assert (waiter.id, waiter.route) == (number, "home")
        waiter.release()


def test_closing_ends_the_session_and_its_threads_once_the_last_holder_is_done(server, connect):
    running, before = server(), set(threading.enumerate())
    gate = connect(running.address)
    with gate.acquire() as permit:
        permit.on_stop(print)
        gate.close()
        assert use(gate) == (1, 0)
    until(lambda: not running.term.core.sessions.by_key)
    until(lambda: not [each for each in set(threading.enumerate()) - before if each.name.startswith("forebay")])


def test_calls_made_in_one_turn_of_a_loop_go_in_one_write(server, connect):
    running = server("pools.main.slots = 64")
    gate, writes = connect(running.address), []
    receive = running.term.core.receive
    running.term.core.receive = lambda *arguments: (writes.append(None), receive(*arguments))

    async def main():
        for permit in await asyncio.gather(*(gate.acquire_async() for _ in range(64))):
            permit.release()

    asyncio.run(main())
    assert use(gate) == (0, 0)
    assert len(writes) <= 4  # admissions, releases, the snapshot and perhaps a heartbeat


def test_many_tasks_that_are_admitted_together_resume_in_order_and_half_at_a_time():
    async def main():
        mailbox = loops.Mailbox(asyncio.get_running_loop())
        futures, done = [mailbox.loop.create_future() for _ in range(40)], []
        mailbox.due.extend(futures)
        mailbox.deliver()
        for _ in range(3):
            done.append([future.done() for future in futures])
            await asyncio.sleep(0)
        return done

    assert asyncio.run(main()) == [[number < count for number in range(40)] for count in (20, 30, 40)]


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
@pytest.mark.parametrize("turns_held", [0, 1, 5])
def test_a_task_s_release_is_sent_though_it_then_does_nothing(server, connect, library, turns_held):
    running = server()
    gate, other = connect(running.address), connect(running.address)

    async def main():
        async with gate.admit():
            for _ in range(turns_held):
                await asyncio.sleep(0)
        await asyncio.sleep(0)
        await asyncio.sleep(0)
        assert not gate._link.session.outbox
        until(lambda: use(other) == (0, 0))

    pytest.importorskip(library).run(main())


@pytest.mark.parametrize("library", ["asyncio", "uvloop"])
def test_a_loop_reads_through_a_restart_and_leaves_no_descriptor_open(server, connect, library):
    running = server()
    gate, before = connect(running.address), len(os.listdir("/dev/fd"))

    async def main():
        for _ in range(2):
            async with gate.admit():
                waiter = asyncio.ensure_future(gate.acquire_async())
                await asyncio.sleep(0.01)
                running.crash()
                running.start()
            (await waiter).release()

    pytest.importorskip(library).run(main())
    until(lambda: use(gate) == (0, 0))
    until(lambda: len(os.listdir("/dev/fd")) <= before + 2 * (library == "uvloop"))  # libuv keeps a pipe for signals


def test_a_stopped_loop_gives_back_a_grant_that_its_task_has_not_seen(server, connect, monkeypatch):
    monkeypatch.setattr(loops, "STOPPED_SECONDS", 0.01)
    gate, loop = connect(server(**QUICK).address), asyncio.new_event_loop()
    with gate.acquire():
        task = loop.create_task(gate.acquire_async())
        loop.run_until_complete(asyncio.sleep(0.01))
    with gate.acquire(), pytest.raises(Rejected, match="loop stopped"):
        loop.run_until_complete(task)
    loop.close()


def test_a_forked_child_has_a_session_of_its_own_and_leaves_its_parent_s_alone(server, connect):
    running = server("pools.main.slots = 2")
    gate = connect(running.address)
    with gate.acquire() as inherited, warnings.catch_warnings():
        warnings.simplefilter("ignore", DeprecationWarning)  # of a fork beside threads
        if (pid := os.fork()) == 0:
            try:
                with pytest.raises(GateError, match="before a fork"):
                    inherited.release()
                with gate.acquire():
                    assert use(gate) == (2, 0)
                gate.close()
                os._exit(0)
            finally:
                os._exit(1)
        assert os.waitpid(pid, 0)[1] == 0
        until(lambda: len(running.term.core.sessions.by_key) == 1)
        assert (use(gate), inherited.state) == ((1, 0), "running")


def test_greenlets_wait_as_threads_do(server):
    pytest.importorskip("gevent")
    code = """if True:
        import sys, forebay.server
        from gevent import monkey, joinall, sleep, spawn
        monkey.patch_all()
        gate, inside, told = forebay.connect(sys.argv[1]), [], []
        def job():
            with gate.admit(run_timeout=0.01) as permit:
                inside.append(None)
                permit.on_stop(lambda: told.append(len(inside)))
                sleep(0.1)
                inside.pop()
        joinall([spawn(job) for _ in range(3)], raise_error=True)
        assert set(told) == {1}, told
    """
    subprocess.run(python("-c", code, server().address), env=environment(), timeout=PATIENCE, check=True)


def test_a_request_past_the_session_s_limit_is_refused_alone(server, connect, monkeypatch):
    monkeypatch.setattr(ledger, "MAX_REQUESTS", 2)
    running = server("pools.main.slots = 9")
    gate = connect(running.address)
    with gate.acquire(), gate.acquire(), connect(running.address).acquire():
        with pytest.raises(Rejected, match="may have 2 requests at once"):
            gate.acquire()
        assert use(gate) == (3, 0)


def test_new_sessions_wait_while_the_store_fails_and_old_ones_go_on(server, connect):
    running = server("pools.main.slots = 2")
    old = connect(running.address)
    running.store.error = OSError("no space left")
    with ThreadPoolExecutor() as threads, old.acquire():
        waiter = threads.submit(connect(running.address).acquire)
        with pytest.raises(GateError, match=r"drain is in force, but a restart would forget it.*no space left"):
            old.drain("main")
        running.store.error, was_done = None, waiter.done()
        old.resume("main")
        waiter.result(PATIENCE).release()
    assert not was_done


def test_a_policy_that_differs_from_the_one_in_force_gives_a_warning(server, connect):
    running = server()
    with pytest.warns(UserWarning, match="another policy in force"):
        gate = connect(running.address, policy=Policy.from_toml("pools.main.slots = 5"))
    assert gate.policy == connect(running.address, policy=running.policy).policy == running.policy


@pytest.mark.parametrize("request_", [{"label": "x" * 70_000}, {"user": "\ud800"}], ids=["large", "surrogate"])
def test_a_request_that_cannot_be_sent_is_refused_at_once(server, connect, request_):
    with pytest.raises(InputError, match="the request"):
        connect(server().address).admit(**request_)


@pytest.mark.parametrize(
    ("address", "options", "message"),
    [
        ("localhost:7300", {}, "expected unix://PATH"),
        ("tcp://localhost", {}, "expected HOST:PORT"),
        ("tcp://:secret@localhost:7300", {}, "holds no password or token$"),
        ("unix:///" + "x" * 200, {}, "at most 103 bytes"),
        ("tcp://localhost:1", {"unreachable": "admit"}, "'wait' or 'refuse'"),
        ("tcp://localhost:1", {"policy": "policy.toml"}, "expected a Policy"),
        ("tcp://localhost:1", {"server": {}}, "for a server that the client starts"),
        ("unix:///none/x", {"policy": Policy.from_toml("pools.a = {}"), "server": {"lingr": 1}}, "lingr"),
    ],
)
def test_bad_arguments_of_connect_are_named(address, options, message):
    with pytest.raises(InputError, match=message):
        forebay.connect(address, **options)


def test_each_outage_is_logged_once(server, connect, caplog, monkeypatch):
    def outages():
        return [text for text in caplog.messages if text.startswith(f"no server is in reach at {running.address}: ")]

    monkeypatch.setattr(session, "PATIENCE", 0.05)
    running = server()
    running.crash()
    gate = connect(running.address)
    with pytest.raises(QueueTimeout):
        gate.acquire(queue_timeout=0.2)
    [outage] = until(outages)
    assert "standing by" in outage
    running.start()
    until(gate.try_acquire).release()
    running.crash()
    until(lambda: len(outages()) == 2)


def test_a_wait_that_blocks_an_event_loop_gets_a_warning(server, connect):
    async def block():
        assert gate.try_acquire() is None
        with pytest.warns(RuntimeWarning, match="async with") as caught, pytest.raises(QueueTimeout):
            gate.acquire(queue_timeout=0.2)
        assert [each.filename for each in caught] == [__file__]
        with pytest.raises(RuntimeWarning), gate.admit():  # as an error, it must leave no waiter behind
            pass

    gate = connect(server().address)
    with gate.acquire():
        asyncio.run(block())
        assert use(gate) == (1, 0)
