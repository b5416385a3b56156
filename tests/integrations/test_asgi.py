"""The middleware, on a local gate and on the client of a server, with a web server that the test plays."""

import asyncio
import functools
import gc
import itertools
import json
import socket
import sys
import threading
import time
import types
from collections import ChainMap, UserDict
from contextlib import closing, suppress

import pytest
from anyio.to_thread import current_default_thread_limiter
from server.rig import ADMIN_TOKEN, PATIENCE, TOKEN, ThreadServer, use
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.responses import PlainTextResponse, StreamingResponse
from starlette.routing import Route

from forebay import Gate, InputError, Policy, Rejected, connect
from forebay.integrations.asgi import Admission

POLICY = """
    pools.main = { capacity = 2, max_queued = 2 }
    groups.all = { pool = "main", per = { key = "user", slots = 1, max_queued = 1 } }
    default_group = "all"
"""


@pytest.fixture(params=["local", "remote"])
def gate(request):
    if request.param == "local":
        with Gate(Policy.from_toml(POLICY)) as gate:
            yield gate
    else:
        with closing(ThreadServer(POLICY)) as host, connect(host.address, token=TOKEN, admin_token=ADMIN_TOKEN) as gate:
            yield gate


def in_a_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(asyncio.wait_for(test(**fixtures), PATIENCE))

    return run


async def until(condition):
    while not condition():
        await asyncio.sleep(0.001)


def keywords(scope):
    return scope["keywords"]


class Visit:
    """One HTTP request. Its body comes in `chunks`, and its client stays until `hang_up`."""

    def __init__(self, app, path="/", chunks=(b"",), **request):
        self.inbox, self.sent = asyncio.Queue(), []
        for at, chunk in enumerate(chunks, 1):
            self.inbox.put_nowait({"type": "http.request", "body": chunk, "more_body": at < len(chunks)})
        scope = {"type": "http", "method": "GET", "path": path, "headers": [], "keywords": request}
        self.task = asyncio.create_task(app(scope | {"asgi": {"spec_version": "2.4"}}, self.inbox.get, self.send))

    async def send(self, message):
        self.sent.append(message)

    def hang_up(self):
        self.inbox.put_nowait({"type": "http.disconnect"})

    async def answer(self):
        await self.task
        assert self.task.cancelling() == 0
        start, *chunks = self.sent
        return start["status"], dict(start["headers"]).get(b"retry-after"), b"".join(chunk["body"] for chunk in chunks)


class Echo:
    """Sends its request's body back. It sends the last byte only when `may_end` is set."""

    def __init__(self):
        self.permits, self.may_end = [], asyncio.Event()

    async def __call__(self, scope, receive, send):
        self.permits.append(scope["state"]["permit"])
        await send({"type": "http.response.start", "status": 200, "headers": []})
        while (message := await receive())["more_body"]:
            await send({**message, "type": "http.response.body"})
        await self.may_end.wait()
        await send({**message, "type": "http.response.body"})


def refusal(status, reason, retry_after=b"1"):
    return status, retry_after, json.dumps({"error": reason}).encode()


@in_a_loop
async def test_a_grant_is_held_to_the_last_byte_and_a_waiter_s_body_arrives_whole(gate):
    app = Admission(echo := Echo(), gate, keywords, max_buffer=5000)
    chunks = [bytes([number]) * 1000 for number in range(100)]
    first, second = Visit(app, chunks=[b"a", b"b"], user="ann"), Visit(app, chunks=chunks, user="ann")
    await until(lambda: len(first.sent) == 2 and use(gate) == (1, 1))
    assert ([permit.user for permit in echo.permits], 100 - second.inbox.qsize()) == (["ann"], 4)
    echo.may_end.set()
    assert [await first.answer(), await second.answer()] == [(200, None, b"ab"), (200, None, b"".join(chunks))]
    assert ([permit.state for permit in echo.permits], use(gate)) == (["finished"] * 2, (0, 0))
    await until(lambda: len(asyncio.all_tasks()) <= 2)  # this test, and `wait_for`


@in_a_loop
async def test_a_body_that_is_still_on_its_way_at_the_admission_arrives_whole(gate):
    (echo := Echo()).may_end.set()
    with gate.acquire(units=2):
        slow = Visit(Admission(echo, gate), chunks=())
        await until(lambda: use(gate) == (2, 1))
    await until(lambda: slow.sent)
    for body, more in ((b"a", True), (b"b", False)):
        slow.inbox.put_nowait({"type": "http.request", "body": body, "more_body": more})
    assert await slow.answer() == (200, None, b"ab")


@pytest.mark.parametrize("chunks", [[b""], [b"a", b"b"], [b"a" * 100_000]], ids=len)
@in_a_loop
async def test_a_client_that_hangs_up_leaves_the_queue_and_never_reaches_the_application(gate, chunks):
    app = Admission(echo := Echo(), gate)
    with gate.acquire(units=2):
        visit = Visit(app, chunks=chunks)
        await until(lambda: use(gate) == (2, 1))
        visit.hang_up()
        await visit.task
        assert use(gate) == (2, 0)
    assert (echo.permits, visit.sent, visit.task.cancelling()) == ([], [], 0)


@in_a_loop
async def test_a_hang_up_at_the_moment_of_the_grant_returns_it(gate):
    app = Admission(echo := Echo(), gate)
    with gate.acquire(units=2):
        visit = Visit(app)
        await until(lambda: use(gate) == (2, 1) and visit.inbox.empty())
        visit.hang_up()
    await visit.task
    assert (echo.permits, use(gate)) == ([], (0, 0))


@in_a_loop
async def test_a_hang_up_while_a_waiter_s_refusal_is_sent_cancels_nothing(gate):
    class Leaving(Visit):
        async def send(self, message):
            self.hang_up()
            await asyncio.sleep(0.005)
            self.sent.append(message)

    with gate.acquire(units=2):
        status, _, body = await Leaving(Admission(Echo(), gate, keywords), user="ann", queue_timeout=0.01).answer()
    assert (status, json.loads(body)) == (503, {"error": "queue_timeout"})


@in_a_loop
async def test_a_gate_s_admit_may_wrap_its_permit(gate):
    class Wrapped:
        def __init__(self, **request):
            self.permit = gate.admit(**request)

        async def __aenter__(self):
            return await self.permit.__aenter__()

    (echo := Echo()).may_end.set()
    app = Admission(echo, types.SimpleNamespace(admit=Wrapped), keywords)
    assert [(await Visit(app, units=units).answer())[0] for units in (1, 3)] == [200, 503]
    assert ([permit.state for permit in echo.permits], use(gate)) == (["finished"], (0, 0))


@in_a_loop
async def test_an_application_that_is_not_asynchronous_is_named_as_the_fault(gate):
    with pytest.raises(TypeError, match="the application's result: expected an awaitable, got None"):
        await Visit(Admission(lambda scope, receive, send: None, gate)).task
    assert use(gate) == (0, 0)


def test_a_waiter_leaves_the_queue_if_there_is_no_asyncio_loop():
    gate = Gate(Policy.from_toml(POLICY))
    with gate.acquire(units=2):
        with pytest.raises(RuntimeError, match="no running event loop"):
            Admission(Echo, gate)({"type": "http"}, None, None).send(None)
        assert use(gate) == (2, 0)


@in_a_loop
async def test_a_suspended_request_with_no_task_to_cancel_fails_and_frees_its_grant(gate):
    def start():
        try:
            steps.send(None)
        except AssertionError as error:
            errors.append(error)

    errors, steps = [], Admission(lambda *_: asyncio.sleep(0), gate)({"type": "http"}, None, None)
    asyncio.get_running_loop().call_soon(start)
    await asyncio.sleep(0)
    assert (len(errors), use(gate)) == (1, (0, 0))


@in_a_loop
async def test_a_tenant_s_own_limit_gives_429_and_the_rest_503(gate):
    app = Admission(echo := Echo(), gate, keywords, retry_after=7)
    admitted = [Visit(app, user=user) for user in ("ann", "bob", "ann")]
    await until(lambda: use(gate) == (2, 1))
    assert await Visit(app, user="ann").answer() == refusal(429, "queue_full", b"2")  # 2 in line, 1 s each
    assert await Visit(app, user="cy", queue_timeout=0.01).answer() == refusal(503, "queue_timeout", b"2")
    assert await Visit(app, user="cy", units=3).answer() == refusal(503, "too_large", None)
    admitted.append(Visit(app, user="cy"))
    await until(lambda: use(gate) == (2, 2))
    assert await Visit(app, user="di").answer() == refusal(503, "queue_full", b"2")
    gate.close()
    assert await Visit(app).answer() == refusal(503, "pool_closed", b"7")
    echo.may_end.set()
    assert [(await visit.answer())[0] for visit in [*admitted, Visit(app)]] == [200, 200, 503, 503, 503]


@in_a_loop
async def test_a_handler_settles_tokens_and_a_rate_gives_the_exact_retry_after(gate):
    async def model(scope, receive, send):
        scope["state"]["permit"].settle({"tokens": 4})
        await PlainTextResponse("done")(scope, receive, send)

    rate = '[{ of = "tokens", amount = %d, period = %d }]'
    rates = f"pools.main = {{ queue_timeout = 0, rate = {rate % (14, 14_000)} }}"
    tenants = f'groups.all = {{ pool = "main", per = {{ key = "user", rate = {rate % (10, 1000)} }} }}'
    gate.reconfigure(Policy.from_toml(f'default_group = "all"\n{rates}\n{tenants}'))
    app, began = Admission(model, gate, keywords), time.monotonic()
    asked = [("ann", 10), ("ann", 9), ("bob", 9), ("cy", 8)]
    answers = [await Visit(app, user=user, needs={"tokens": tokens}).answer() for user, tokens in asked]
    assert [status for status, _, _ in answers] == [200, 429, 200, 503]
    for (_, seconds, body), exact in ((answers[1], 300), (answers[3], 2000)):
        assert exact - (time.monotonic() - began) <= int(seconds) <= exact
        assert json.loads(body) == {"error": "rate_limited"}


@in_a_loop
async def test_work_that_is_told_to_stop_is_cancelled_and_keeps_its_grant_while_it_cleans_up(gate):
    async def stuck(scope, receive, send):
        try:
            await asyncio.Event().wait()
        finally:
            await asyncio.sleep(0.01)
            held.append(use(gate))

    held = []
    assert await Visit(Admission(stuck, gate, keywords), run_timeout=0.01).answer() == refusal(503, "run_timeout")
    streaming = Visit(Admission(echo := Echo(), gate), chunks=[b"a", b"b"])
    await until(lambda: len(streaming.sent) == 2)
    gate.stop(echo.permits[0])
    assert (await streaming.answer(), streaming.sent[-1]["more_body"]) == ((200, None, b"a"), True)
    assert (held, echo.permits[0].state, use(gate)) == ([(1, 0)], "stopped", (0, 0))


@in_a_loop
async def test_a_handler_on_a_thread_keeps_its_grant_until_the_thread_is_done(gate):
    def plain(request):
        permits.append(request.state.permit)
        may_end.wait(PATIENCE)
        return PlainTextResponse("late")

    def endless():
        while not threading.Event().wait(0.002):
            yield "chunk"

    permits, may_end = [], threading.Event()
    routes = [Route("/", plain), Route("/stream", lambda request: StreamingResponse(endless()))]
    app = Starlette(routes=routes, middleware=[Middleware(Admission, gate, keywords)])
    visit = Visit(app, run_timeout=0.05)
    await until(lambda: permits and permits[0].state == "stopping")
    await asyncio.sleep(0.05)
    assert (visit.task.done(), use(gate)) == (False, (1, 0))
    may_end.set()
    await visit.task
    await Visit(app, "/stream", run_timeout=0.05).task
    assert use(gate) == (0, 0)


@pytest.mark.parametrize("is_named", [False, True], ids=["by position", "by name"])
@in_a_loop
async def test_a_stream_from_a_thread_is_stopped_at_its_next_chunk(gate, is_named):
    async def app(scope, receive, send):
        permits.append(scope["state"]["permit"])
        async with current_default_thread_limiter():  # as a task does that waits for a thread, in some anyio versions
            await may_end.wait()
        await (send(message=chunk) if is_named else send(chunk))
        await asyncio.sleep(0)
        went_on.append(True)

    permits, went_on, may_end = [], [], asyncio.Event()
    chunk = {"type": "http.response.body", "more_body": True}
    visit = Visit(Admission(app, gate, keywords), run_timeout=0.05)
    await until(lambda: permits and permits[0].state == "stopping")
    await asyncio.sleep(0.05)
    may_end.set()
    await visit.task
    assert (visit.sent, went_on, use(gate)) == ([chunk], [], (0, 0))


@in_a_loop
async def test_errors_and_cancellations_that_are_not_the_gate_s_pass_through(gate):
    async def asks_again(scope, receive, send):
        permits.append(scope["state"]["permit"])
        await gate.acquire_async(units=9)

    permits = []
    with pytest.raises(Rejected, match="too_large"):
        await Visit(Admission(asks_again, gate)).task
    assert permits[0].state == "failed"
    with pytest.raises(InputError, match="unknown group"):
        await Visit(Admission(Echo(), gate, keywords), group="etl").task
    visits = [Visit(Admission(Echo(), gate)) for _ in range(2)]
    await until(lambda: use(gate) == (1, 1))
    for visit in visits:
        visit.task.cancel()
    await asyncio.wait([visit.task for visit in visits])
    assert ([visit.task.cancelled() for visit in visits], use(gate)) == ([True, True], (0, 0))


@pytest.mark.parametrize("suspends", [False, True], ids=["at once", "suspended"])
@pytest.mark.parametrize("kind", ["coroutine", "generator", "future", "other"])
@in_a_loop
async def test_an_application_may_return_any_awaitable_and_the_keywords_any_mapping(gate, kind, suspends):
    async def work(scope):
        permits.append(scope["state"]["permit"])
        if suspends:
            await asyncio.sleep(0)
        if scope["path"] == "/fails":
            raise KeyError(use(gate))

    class Other:
        def __init__(self, scope):
            self.scope = scope

        def __await__(self):
            return work(self.scope).__await__()

    start = {
        "coroutine": work,
        "generator": types.coroutine(lambda scope: (yield from work(scope))),
        "future": lambda scope: asyncio.ensure_future(work(scope)),
        "other": Other,
    }[kind]
    permits, given = [], {"user": "ann", "data": 7}
    await Visit(Admission(lambda scope, *_: start(scope), gate, lambda scope: given)).task
    with pytest.raises(KeyError, match="1, 0"):
        await Visit(Admission(lambda scope, *_: start(scope), gate, lambda _: ChainMap(given)), "/fails").task
    assert [(permit.state, permit.data) for permit in permits] == [("finished", 7), ("failed", 7)]
    assert (given, use(gate)) == ({"user": "ann", "data": 7}, (0, 0))


@pytest.mark.parametrize("turns", [0, 2])
@in_a_loop
async def test_a_request_that_is_dropped_in_mid_run_cleans_up_and_then_frees_its_grant(gate, turns):
    async def app(scope, receive, send):
        try:
            for _ in range(turns):
                await asyncio.sleep(0)
            await Parked()
        finally:
            held.append(use(gate))

    class Parked:
        def __await__(self):
            yield self

    @types.coroutine
    def run_until_parked(steps):
        while not isinstance(awaited := steps.send(None), Parked):
            yield awaited

    held = []
    await run_until_parked(Admission(app, gate)({"type": "http"}, asyncio.Event().wait, None))
    gc.collect()
    assert (held, use(gate)) == ([(1, 0)], (0, 0))


@in_a_loop
async def test_an_application_that_is_a_bare_iterator_can_be_stopped(gate):
    class Endless:
        def __await__(self):
            return itertools.repeat(None)

    visit = Visit(Admission(lambda *_: Endless(), gate, keywords), run_timeout=0.01)
    assert (await visit.answer(), use(gate)) == (refusal(503, "run_timeout"), (0, 0))


@in_a_loop
async def test_an_application_may_outlast_its_stop_and_answer_for_itself(gate):
    async def app(scope, receive, send):
        permits.append(scope["state"]["permit"])
        with suppress(asyncio.CancelledError):
            await asyncio.Event().wait()
        for _ in range(2):
            await asyncio.sleep(0.001)
        await PlainTextResponse("partial")(scope, receive, send)

    permits = []
    assert await Visit(Admission(app, gate, keywords), run_timeout=0.01).answer() == (200, None, b"partial")
    assert (permits[0].state, use(gate)) == ("finished", (0, 0))


@in_a_loop
async def test_keywords_outlive_their_dict_while_they_are_checked(gate):
    class Units:
        def __index__(self):
            given.clear()
            return 1

    class Data:
        def __del__(self):
            died.append(True)

    (echo := Echo()).may_end.set()
    died, given = [], {"units": Units(), "data": Data(), "user": "".join(["a", "nn"])}
    await Visit(Admission(echo, gate, lambda scope: given)).task
    assert (given, died, type(echo.permits[0].data), use(gate)) == ({}, [], Data, (0, 0))


@pytest.mark.parametrize("bad", [{"usr": "ann"}, {"user": "ann", "units": -1}])
@in_a_loop
async def test_bad_keywords_are_named_and_not_kept(gate, bad):
    data = object()
    given, before = {"data": data, **bad}, sys.getrefcount(data)
    with pytest.raises(InputError, match=f"^{list(bad)[-1]}: "):
        await Visit(Admission(Echo(), gate, lambda scope: given)).task
    await asyncio.sleep(0)  # the loop lets go of the failed task
    gc.collect()
    assert (sys.getrefcount(data), use(gate)) == (before, (0, 0))


@pytest.mark.parametrize("state", [None, {"kept": 1}, UserDict(kept=1)], ids=["none", "dict", "mapping"])
@pytest.mark.parametrize("kind", [dict, UserDict])
@in_a_loop
async def test_a_scope_and_its_state_may_be_any_mapping_and_send_takes_a_keyword(gate, kind, state):
    async def app(scope, receive, send):
        await send(message=dict(scope["state"]))

    async def send(message):
        sent.append(message)

    sent, scope = [], kind({"type": "http"} if state is None else {"type": "http", "state": state.copy()})
    await Admission(app, gate)(scope, None, send)
    assert (sent[0].pop("permit").state, sent) == ("finished", [dict(state or {})])


def test_a_request_that_a_local_gate_decides_at_once_needs_no_task():
    async def send(message):
        statuses.append(message.get("status"))

    statuses, app = [], Admission(PlainTextResponse(), Gate(Policy.from_toml(POLICY)), keywords)
    for units in (1, 3):
        assert list(app({"type": "http", "keywords": {"units": units}}, None, send).__await__()) == []
    assert statuses == [200, None, 503, None]


@in_a_loop
async def test_other_protocols_and_exempt_requests_pass_ungated(gate):
    async def app(scope, receive, send):
        seen.append((scope["type"], use(gate)))

    async def look_up(scope):
        return None if scope["path"] == "/health" else {"units": 2}

    seen, gated = [], Admission(app, gate, look_up)
    for kind in ("lifespan", "websocket"):
        await gated({"type": kind}, None, None)
    for path in ("/health", "/work"):
        await Visit(gated, path).task
    assert seen == [("lifespan", (0, 0)), ("websocket", (0, 0)), ("http", (0, 0)), ("http", (2, 0))]


@in_a_loop
async def test_with_no_server_in_reach_the_answer_is_503(caplog):
    with socket.socket() as deaf:  # bound, so that the port is ours, but not listening
        deaf.bind(("127.0.0.1", 0))
        with connect(f"tcp://127.0.0.1:{deaf.getsockname()[1]}", token=TOKEN, unreachable="refuse") as gate:
            assert (await Visit(Admission(Echo(), gate)).answer())[:2] == (503, b"1")


def test_bad_arguments_are_refused():
    policy = Policy.from_toml(POLICY)
    for arguments, message in [((policy,), "gate: expected a Gate"), ((Gate(policy), {}), "keywords: expected a")]:
        with pytest.raises(InputError, match=message):
            Admission(Echo, *arguments)
