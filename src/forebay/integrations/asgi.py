"""Middleware that admits each HTTP request of an ASGI application, such as FastAPI's or Starlette's, through a gate."""

import asyncio
import json
import logging
import math
import sys
from collections import deque
from collections.abc import Awaitable, Callable, Mapping, MutableMapping
from inspect import isawaitable
from types import MethodType
from typing import Any, Protocol

from forebay._kernel import Exchange, encode, pass_through
from forebay.enums import Reason
from forebay.errors import GateError, InputTypeError, Rejected

__all__ = ["Admission"]

Scope = MutableMapping[str, Any]
Message = MutableMapping[str, Any]
Receive = Callable[[], Awaitable[Message]]
Send = Callable[[Message], Awaitable[None]]
App = Callable[[Scope, Receive, Send], Awaitable[None]]
Keywords = Mapping[str, Any] | None

MESSAGE_BYTES = 256  # counted for each buffered message besides its body, so that tiny chunks are bounded too
THREAD_POLL_SECONDS = 0.01


class AnyGate(Protocol):
    """A `Gate`, or the client that `forebay.connect` returns."""

    def admit(self) -> Any: ...


class Admission:
    """`keywords(scope)` gives a request's keywords, or None to let it pass ungated. It may be a coroutine function.

    While a request waits, about `max_buffer` bytes of its body are read ahead, in order to see its client hang up.
    `retry_after` is the seconds for the header `Retry-After`, where the gate does not know better.
    """

    def __init__(
        self,
        app: App,
        gate: AnyGate,
        keywords: Callable[[Scope], Keywords | Awaitable[Keywords]] = lambda scope: {},
        *,
        max_buffer: int = 65_536,
        retry_after: int = 1,
    ) -> None:
        if not hasattr(gate, "admit"):
            raise InputTypeError(f"gate: expected a Gate, or what forebay.connect returns; got {type(gate).__name__}")
        if not callable(keywords):
            raise InputTypeError(f"keywords: expected a function of the scope, got {type(keywords).__name__}")
        self._app, self._admit, self._keywords = app, gate.admit, keywords
        self._max_buffer = encode("units", max_buffer, "max_buffer")
        self._retry_after = encode("units", retry_after, "retry_after")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        keywords_for = self._keywords  # called as a method, it would be looked up the slow way
        keywords: Any = keywords_for(scope) if scope["type"] == "http" else None
        if type(keywords) is not dict:
            keywords = await keywords if isawaitable(keywords) else keywords
            if keywords is None:
                return await self._app(scope, receive, send)

        exchange = pass_through(self._admit, keywords, self._app, scope, receive, send)
        if exchange is None:
            return None
        if not isinstance(exchange, Exchange):
            return await self._answer(send, exchange)

        # Nothing can interrupt a request until its task is first suspended, so only now is it worth watching.
        try:
            exchange.task = asyncio.current_task()
            assert exchange.task is not None
            if not exchange.is_admitted:
                exchange.begin(self._app, scope, await _wait(exchange, receive, self._max_buffer))
            if exchange.is_suspended:
                exchange.permit.on_stop(MethodType(_on_stop, exchange))  # lighter than a `partial`
                await exchange
        except BaseException as error:
            is_own_cancellation = exchange.end(error) and isinstance(error, asyncio.CancelledError)
            if not exchange.is_admitted and isinstance(error, Rejected | GateError):
                return await self._answer(send, error)
            if not is_own_cancellation:
                raise
            if exchange.is_admitted and not exchange.has_responded:
                await _refuse(send, 503, exchange.permit.reason, self._retry_after)
        else:
            exchange.end(None)

    async def _answer(self, send: Send, error: Rejected | GateError) -> None:
        if isinstance(error, GateError):
            logging.getLogger("forebay").error("a request was refused: %s", error)
            return await _refuse(send, 503, "unreachable", self._retry_after)
        seconds = self._retry_after if error.retry_after is None else math.ceil(error.retry_after)
        status = 429 if error.is_tenant_limit else 503
        await _refuse(send, status, error.reason, None if error.reason is Reason.TOO_LARGE else seconds)


async def _wait(exchange: Exchange, receive: Receive, max_buffer: int) -> Receive:
    """Waits for the admission, and returns the application's `receive`."""
    buffer: deque[Message] = deque()
    reader = exchange.reader = exchange.task.get_loop().create_task(_read_ahead(exchange, receive, buffer, max_buffer))
    exchange.permit = await exchange.permit.__aenter__()
    exchange.is_admitted = True

    async def receive_buffered() -> Message:
        if not buffer:  # a read that is under way is awaited, as cancelling it might lose a message
            await asyncio.shield(reader)
        return buffer.popleft() if buffer else await receive()

    return receive_buffered


async def _read_ahead(exchange: Exchange, receive: Receive, buffer: deque[Message], room: int) -> None:
    """Cancels a waiter whose client hangs up. ASGI reports that only after the body, so the body has to be read."""
    is_complete = False
    while not exchange.is_admitted:
        buffer.append(message := await receive())
        if message["type"] == "http.disconnect":
            return None if exchange.is_admitted else exchange.cancel()
        room -= len(message.get("body", b"")) + MESSAGE_BYTES
        if is_complete or (room < 0 and message.get("more_body")):
            return None
        is_complete = not message.get("more_body")  # then only the hang-up is left to come


def _on_stop(exchange: Exchange) -> None:
    """The gate calls this on any thread."""
    asyncio.run_coroutine_threadsafe(_stop(exchange), exchange.task.get_loop())


async def _stop(exchange: Exchange) -> None:
    while not exchange.is_over and _waits_for_thread(exchange.task):
        exchange.cancels_at_chunk = True  # a stream that a thread produces may stop between two chunks
        await asyncio.sleep(THREAD_POLL_SECONDS)
    exchange.cancel()


def _waits_for_thread(task: asyncio.Task[Any]) -> bool:
    """Starlette runs a plain `def` handler on a thread of anyio's. Cancelling the task would free the grant while that
    thread works on."""
    threads = sys.modules.get("anyio.to_thread")
    return threads is not None and task in threads.current_default_thread_limiter().statistics().borrowers


async def _refuse(send: Send, status: int, reason: str, retry_after: int | None) -> None:
    """The answer gives the reason alone, because the names in a policy are not for clients."""
    body = json.dumps({"error": reason}).encode()
    headers = [(b"content-type", b"application/json"), (b"content-length", b"%d" % len(body))]
    if retry_after is not None:
        headers.append((b"retry-after", b"%d" % retry_after))
    await send({"type": "http.response.start", "status": status, "headers": headers})
    await send({"type": "http.response.body", "body": body})
