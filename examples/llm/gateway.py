"""An LLM gateway whose limits on concurrency and tokens hold for each user, across all of its workers.

    uvicorn --app-dir examples/llm backend:app --port 8001 &
    uvicorn --app-dir examples/llm gateway:app --workers 4
    curl -N -H 'X-User: ann' -d 'Tell me a story' 'localhost:8000/complete?max_tokens=100'

It needs starlette, httpx, uvicorn and forebay's extra `server`. A real gateway takes the user from a verified API key.
"""

import os
from collections.abc import AsyncIterator
from typing import Any

import httpx
from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import StreamingResponse
from starlette.routing import Route

import forebay
from forebay.integrations.asgi import Admission

POLICY = forebay.Policy.from_toml("""
    default_group = "users"
    pools.llm = { slots = 4, queue_timeout = 5, order = "fair" }
    groups.users.pool = "llm"
    groups.users.per = { key = "user", slots = 2, rate = [{ of = "tokens", amount = 1000, period = 3600 }] }
""")
gate = forebay.connect(os.environ.get("GATE", "unix://llm-gate.sock"), policy=POLICY)  # the first worker starts it
backend = httpx.AsyncClient(base_url=os.environ.get("BACKEND", "http://127.0.0.1:8001"), trust_env=False)


def max_tokens(request: Request) -> int:
    text = request.query_params.get("max_tokens", "")
    return int(text) if text.isdecimal() and len(text) < 10 else 100


def keywords(scope: Any) -> dict[str, Any]:
    """A request reserves the most that it may use."""
    request = Request(scope)
    return {"user": request.headers.get("x-user"), "needs": {"tokens": max_tokens(request)}}


async def complete(request: Request) -> StreamingResponse:
    order = {"user": request.headers.get("x-user"), "prompt": (await request.body()).decode(errors="replace")}

    async def tokens() -> AsyncIterator[str]:
        count = 0
        request.state.permit.settle({"tokens": count})  # however the stream ends, what is not used is given back
        async with backend.stream("POST", "/", json=order | {"max_tokens": max_tokens(request)}) as answer:
            async for token in answer.aiter_lines():
                count += 1
                request.state.permit.settle({"tokens": count})
                yield token + "\n"

    return StreamingResponse(tokens(), media_type="text/plain")


app = Admission(Starlette(routes=[Route("/complete", complete, methods=["POST"])]), gate, keywords)
