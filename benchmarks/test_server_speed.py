"""The server and its client, beside a bare round trip and a Lua semaphore in Redis."""

import asyncio
import resource
import statistics
import tempfile
import threading
import time
from contextlib import ExitStack
from itertools import count
from pathlib import Path

import pytest
import redis
import redis.asyncio
from servers import Crowd, Processes, free_port, until

import forebay

TASKS, CLIENTS, REQUESTS = 64, 10, 1000
ROOMY = f"pools.main.slots = {TASKS}"
HALF_WAIT = f"pools = {{ main = {{ slots = {REQUESTS // 2} }}, spare = {{}} }}"

# The usual semaphore: a sorted set of holders, scored by time so that a dead holder's slot comes back.
ACQUIRE = """
local now = redis.call('TIME')[1]
redis.call('ZREMRANGEBYSCORE', KEYS[1], '-inf', now - 10)
if redis.call('ZCARD', KEYS[1]) >= tonumber(ARGV[1]) then return 0 end
return redis.call('ZADD', KEYS[1], now, ARGV[2])
"""


@pytest.fixture
def processes():
    with ExitStack() as stack:
        yield Processes(stack, Path(stack.enter_context(tempfile.TemporaryDirectory())))


def served(processes, policy):
    address = f"unix://{processes.folder}/gate"
    return processes.forebay(policy, address), address


def connected(processes, address):
    gate = processes.stack.enter_context(forebay.connect(address))
    gate.acquire(queue_timeout=60).release()
    return gate


def test_one_caller(race, processes, divisor):
    assert redis.utils.HIREDIS_AVAILABLE
    echo, gate = processes.echo(), connected(processes, served(processes, ROOMY)[1])
    client = processes.stack.enter_context(
        redis.Redis(unix_socket_path=processes.redis(), single_connection_client=True)
    )
    script, passes = client.script_load(ACQUIRE), range(1000 // divisor)

    def round_trips():
        for _ in passes:
            echo.send(b"ADMIT user dbt")
            assert echo.recv(100)

    def through_forebay():
        for _ in passes:
            with gate.admit(user="dbt"):
                pass

    def through_redis():
        for number in passes:
            assert client.evalsha(script, 1, "main", TASKS, number)
            client.zrem("main", number)

    cases = {"a bare round trip": round_trips, "forebay": through_forebay, "Redis": through_redis}
    race("one caller: an admission and its release", cases, len(passes), rounds=41, pick=statistics.median, cores=2)


@pytest.mark.parametrize("tasks", [1, TASKS])
def test_tasks(race, processes, divisor, tasks):
    gate, runner = connected(processes, served(processes, ROOMY)[1]), processes.stack.enter_context(asyncio.Runner())
    client, names = redis.asyncio.Redis(unix_socket_path=processes.redis()), count()
    processes.stack.callback(lambda: runner.run(client.aclose()))
    script, passes = runner.run(client.script_load(ACQUIRE)), range(max((500 if tasks == 1 else 50) // divisor, 1))

    async def through_forebay():
        for _ in passes:
            async with gate.admit(user="dbt"):
                pass

    async def through_redis():
        for _ in passes:
            name = next(names)
            assert await client.evalsha(script, 1, "main", TASKS, name)
            await client.zrem("main", name)

    async def together(task):
        await asyncio.gather(*(task() for _ in range(tasks)))

    cases = {
        "forebay": lambda: runner.run(together(through_forebay)),
        "Redis": lambda: runner.run(together(through_redis)),
    }
    race(
        f"asyncio tasks in one process: {tasks}", cases, tasks * len(passes), rounds=21, pick=statistics.median, cores=2
    )


def test_many_connections_and_waiters(race, processes, divisor):
    _, most_files = resource.getrlimit(resource.RLIMIT_NOFILE)
    resource.setrlimit(resource.RLIMIT_NOFILE, (min(most_files, 4096), most_files))
    cases, turns = {}, 5000 // divisor
    for name, (connections, waiters) in enumerate([(10, 10), (1000 // divisor, 100_000 // divisor)]):
        address = f"unix://{processes.folder}/{name}"
        processes.forebay("pools.main.slots = 1", address, "--session-timeout", 600)  # a crowd rests between its turns
        crowd = Crowd(processes.stack, address, connections, waiters + 1)
        cases[f"{connections:,} connections, {waiters:,} waiters"] = lambda crowd=crowd: crowd.hand_over(turns)
    race("a slot passes to the next waiter", cases, turns, rounds=3, pick=statistics.median, cores=2)


def loaded(processes, address):
    """Gives ten clients 1,000 requests, half of them waiting. Returns a gate, and a check that all are still there."""
    gates = [connected(processes, address) for _ in range(CLIENTS)]
    permits = [gates[number % CLIENTS].admit().then(lambda permit: None) for number in range(REQUESTS)]
    processes.stack.callback(lambda: [permit.cancel() for permit in permits])

    def is_whole():
        pool = gates[0].snapshot().pools["main"]
        return pool.running == pool.queued == sum(permit.state == "running" for permit in permits) == REQUESTS // 2

    until(is_whole)
    return gates[0], is_whole


def next_admission(gate):
    """Asks now. Returns a function that waits for the grant, and gives its time."""
    times, admitted = [], threading.Event()
    gate.admit(send_to="spare").then(lambda permit: (times.append(time.monotonic()), permit.release(), admitted.set()))
    return lambda: admitted.wait(60) and times[0]


def test_restart(report, processes, divisor):
    (server, address), seconds = served(processes, HALF_WAIT), []
    gate, is_whole = loaded(processes, address)
    for _ in range(3 if divisor == 1 else 1):
        server.kill()
        server.wait()
        admission, began = next_admission(gate), time.monotonic()
        server, _ = served(processes, HALF_WAIT)
        seconds.append(admission() - began)
        assert is_whole()
    report("to the next admission, at worst", "from a new server's command", max(seconds))


def test_failover(report, processes, divisor, monkeypatch):
    monkeypatch.setenv("FOREBAY_TOKEN", "for clients")
    monkeypatch.setenv("FOREBAY_ADMIN_TOKEN", "for operators")
    etcd, seconds = pytest.importorskip("etcd3gw").Etcd3Client("127.0.0.1", processes.etcd(), api_path="/v3/"), []
    etcd.session.trust_env = False
    hosts = [f"127.0.0.1:{free_port()}" for _ in range(2)]

    def start(host):
        return processes.forebay(HALF_WAIT, f"tcp://{host}", "--etcd", etcd.base_url, "--etcd-lease", 2)

    def leader():
        return b"".join(etcd.get("/forebay/leader")).decode().removeprefix("tcp://")

    servers = {host: start(host) for host in hosts}
    gate, is_whole = loaded(processes, f"tcp://{','.join(hosts)}")
    for _ in range(3 if divisor == 1 else 1):
        servers[old := leader()].kill()
        servers[old].wait()
        admission = next_admission(gate)
        until(lambda old=old: leader() not in (old, ""))
        elected = time.monotonic()
        seconds.append(admission() - elected)
        assert is_whole()
        servers[old] = start(old)
    report("to the next admission, at worst", "from a new leader's election", max(seconds))
