"""What the ASGI middleware costs an empty endpoint under uvicorn, with a local gate.

One server process has each application on a socket of its own. This process keeps it busy over 32 connections.
The cases take many short turns, and the median counts, because two processes make single rounds noisy.
"""

import asyncio
import socket
import subprocess
import sys
from contextlib import ExitStack
from functools import partial
from statistics import median

import pytest
import uvicorn
import uvloop
from fastapi import FastAPI
from starlette.applications import Starlette
from starlette.responses import Response
from starlette.routing import Route

from forebay import Gate, Policy
from forebay.integrations.asgi import Admission

CONNECTIONS, TURNS = 32, 4
REQUEST = b"GET / HTTP/1.1\r\nHost: localhost\r\nUser-Agent: benchmark\r\nAccept: */*\r\nX-User: ann\r\n\r\n"
POLICY = """
    pools.main.slots = 100
    groups.all = { pool = "main", per = { key = "user", slots = 50 } }
    default_group = "all"
"""


async def bare(scope, receive, send):
    await send({"type": "http.response.start", "status": 200, "headers": [(b"content-length", b"0")]})
    await send({"type": "http.response.body"})


async def endpoint(request):
    return Response()


async def suspending(request):
    await asyncio.sleep(0)
    return Response()


fast_api = FastAPI()


@fast_api.get("/")
async def nothing():
    return Response()


def keywords(scope):
    return {"user": dict(scope["headers"])[b"x-user"].decode()}


def least_gated(app, gate):
    """The least that any middleware must do. It cannot wait, refuse or stop a request."""

    async def gated(scope, receive, send):
        permit = gate.acquire(**keywords(scope))
        await app(scope, receive, send)
        permit.release()

    return gated


APPS = {
    "FastAPI": fast_api,
    "Starlette": Starlette(routes=[Route("/", endpoint)]),
    "no framework": bare,
    "Starlette, suspended once": Starlette(routes=[Route("/", suspending)]),
}
CASES = ("alone", "with Admission", "with Admission and no keywords", "only acquire and release")


async def serve(app, *listeners):
    gate = Gate(Policy.from_toml(POLICY))
    apps = (app, Admission(app, gate, keywords), Admission(app, gate), least_gated(app, gate))
    options = {"http": "httptools", "lifespan": "off", "log_level": "warning", "timeout_keep_alive": 600}
    servers = [uvicorn.Server(uvicorn.Config(each, **options)) for each in apps]
    await asyncio.gather(*(server.serve([each]) for server, each in zip(servers, listeners, strict=True)))


def ask(connections):
    for _ in range(TURNS):
        for connection in connections:
            connection.sendall(REQUEST)
        for connection in connections:
            assert connection.recv(4096).startswith(b"HTTP/1.1 200")


@pytest.mark.parametrize("framework", APPS)
def test_an_empty_endpoint(framework, race, divisor):
    with ExitStack() as stack:
        listeners = [stack.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in CASES]
        files = [listener.fileno() for listener in listeners]
        server = stack.enter_context(
            subprocess.Popen([sys.executable, __file__, framework, *map(str, files)], pass_fds=files)
        )
        stack.callback(server.kill)
        cases = {}
        for case, listener in zip(CASES, listeners, strict=True):
            connect = partial(socket.create_connection, listener.getsockname(), 30)
            cases[case] = partial(ask, [stack.enter_context(connect()) for _ in range(CONNECTIONS)])
        race(f"an empty endpoint, {framework}", cases, CONNECTIONS * TURNS, rounds=500 // divisor, pick=median, cores=2)


if __name__ == "__main__":
    uvloop.run(serve(APPS[sys.argv[1]], *(socket.socket(fileno=int(file)) for file in sys.argv[2:])))
