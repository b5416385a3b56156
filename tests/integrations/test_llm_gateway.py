"""The example LLM gateway, as real processes: four uvicorn workers, their server, and a mock backend."""

import asyncio
import os
import signal
import socket
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

import httpx
import pytest
from server.rig import PATIENCE, until, use

import forebay
from forebay.server.host import peer_of

EXAMPLE = Path(__file__).parents[2] / "examples" / "llm"

pytestmark = [pytest.mark.slow, pytest.mark.skipif(os.name != "posix", reason="the server needs a POSIX system")]


def uvicorn(stack, app, log, *options, **variables):
    """Returns its address."""
    listener = stack.enter_context(socket.create_server(("127.0.0.1", 0)))
    command = [sys.executable, "-m", "uvicorn", "--app-dir", EXAMPLE, "--fd", str(listener.fileno()), app, *options]
    output = stack.enter_context(log.open("ab"))
    process = subprocess.Popen(command, pass_fds=[listener.fileno()], env=os.environ | variables, stderr=output)
    stack.enter_context(process)
    stack.callback(process.terminate)
    return f"http://127.0.0.1:{listener.getsockname()[1]}"


async def ask(client, user, words, max_tokens):
    options = {"headers": {"x-user": user}, "params": {"max_tokens": max_tokens}}
    return await client.post("/complete", content="word " * words, **options)


async def visit(address, gate):
    fresh_connections = httpx.Limits(max_keepalive_connections=0)  # so that the requests spread over the workers
    async with httpx.AsyncClient(base_url=address, limits=fresh_connections, timeout=PATIENCE, trust_env=False) as http:
        crowd = await asyncio.gather(*(ask(http, user, 10, 20) for user in ("ann", "bob", "cy") for _ in range(8)))
        assert {(answer.status_code, answer.text) for answer in crowd} == {(200, "word\n" * 10)}

        # Each reserves 600 of the user's 1,000 tokens, which works only because what it does not use is given back.
        assert [(await ask(http, "di", 5, 600)).status_code for _ in range(3)] == [200] * 3
        assert [(await ask(http, "di", 0, 600)).status_code for _ in range(2)] == [200] * 2  # empty answers are free
        assert (await ask(http, "di", 30, 900)).status_code == 200
        spent = await ask(http, "di", 1, 1000)
        assert (spent.status_code, int(spent.headers["retry-after"]) > 100) == (429, True)

        with gate.acquire(user="eve"), gate.acquire(user="eve"):
            impatient = asyncio.create_task(ask(http, "eve", 1, 1))
            await asyncio.to_thread(until, lambda: use(gate, "llm") == (2, 1))
            impatient.cancel()
            await asyncio.to_thread(until, lambda: use(gate, "llm") == (2, 0))


def test_four_workers_keep_each_user_s_limits_on_concurrency_and_tokens():
    with ExitStack() as last, ExitStack() as stack:
        folder = Path(last.enter_context(tempfile.TemporaryDirectory()))  # short enough for a Unix socket
        log, gate_address = folder / "uvicorn.log", f"unix://{folder}/gate.sock"
        backend = uvicorn(stack, "backend:app", log)
        gateway = uvicorn(stack, "gateway:app", log, "--workers", "4", GATE=gate_address, BACKEND=backend)
        until(lambda: log.read_text().count("startup complete") == 5 or "Traceback" in log.read_text())
        gate = stack.enter_context(forebay.connect(gate_address))
        last.callback(os.kill, peer_of(gate._link._socket)[0], signal.SIGKILL)  # the server, which a worker started
        asyncio.run(visit(gateway, gate))
        until(lambda: use(gate, "llm") == (0, 0))
        counts = httpx.get(f"{backend}/counts", trust_env=False).json()
        assert counts["served"] == {"ann": 8, "bob": 8, "cy": 8, "di": 6, "*": 30}
        assert (counts["most"].pop("*"), max(counts["most"].values())) == (4, 2)
        assert "Traceback" not in log.read_text()
