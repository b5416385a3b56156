"""Middleware that admits each HTTP request of an ASGI application, such as FastAPI's or Starlette's, through a gate."""

import asyncio
import json
import logging
import math
import sys
import types
from collections import deque
from collections.abc import Awaitable, Callable, Generator, Mapping, MutableMapping
from inspect import isawaitable
from typing import Any, Protocol

from forebay import _kernel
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
FINISHED = object()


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
        self._max_buffer = _kernel.encode("units", max_buffer, "max_buffer")
        self._retry_after = _kernel.encode("units", retry_after, "retry_after")

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        keywords: Any = self._keywords(scope) if scope["type"] == "http" else None
        if type(keywords) is not dict and isawaitable(keywords):
            keywords = await keywords
        if keywords is None:
            return await self._app(scope, receive, send)

        # Nothing can interrupt a request until its task is first suspended, so only then is it worth watching.
        exchange = _Exchange(receive, send)
        steps = self._serve(exchange, scope, keywords).__await__()
        if (awaited := next(steps, FINISHED)) is FINISHED:
            return None
        try:
            exchange.watch(self._max_buffer)
            await _continued(steps, awaited)
        except asyncio.CancelledError:
            if not exchange.was_cancelled or exchange.task.cancelling() > 1:  # somebody else has cancelled the task
                raise
        else:
            return None
        finally:
            exchange.close()
        if exchange.permit is not None and not exchange.has_responded:
            await _refuse(send, 503, exchange.permit.reason, self._retry_after)

    async def _serve(self, exchange: "_Exchange", scope: Scope, keywords: Mapping[str, Any]) -> None:
        """This spells out `async with`, which is slower, and would mix the gate's errors with the application's."""
        try:
            permit = exchange.permit = await self._admit(**keywords).__aenter__()
        except (Rejected, GateError) as error:
            return await self._answer(exchange.send, error)
        try:
            scope.setdefault("state", {})["permit"] = permit
            if exchange.reader is None:
                await self._app(scope, exchange.receive_from_server, exchange.send)
            else:
                permit.on_stop(exchange.on_stop)
                await self._app(scope, exchange.receive, exchange.send)
        except BaseException as error:
            permit.__exit__(type(error), error, error.__traceback__)
            raise
        permit.release()

    async def _answer(self, send: Send, error: Rejected | GateError) -> None:
        if isinstance(error, GateError):
            logging.getLogger("forebay").error("a request was refused: %s", error)
            return await _refuse(send, 503, "unreachable", self._retry_after)
        seconds = self._retry_after if error.retry_after is None else math.ceil(error.retry_after)
        status = 429 if error.is_tenant_limit else 503
        await _refuse(send, status, error.reason, None if error.reason is Reason.TOO_LARGE else seconds)


class _Exchange:
    """One HTTP request. It cancels the request's task if the client hangs up in the queue, or the work must stop."""

    permit: Any = None  # once it is admitted
    task: asyncio.Task[Any]  # once it is watched
    reader: asyncio.Task[None] | None = None  # if it has had to wait
    has_responded = False
    must_stop = False
    was_cancelled = False  # by this object
    is_over = False  # so its task must not be cancelled any more

    def __init__(self, receive: Receive, send: Send) -> None:
        self.receive_from_server = receive
        self._send = send

    def watch(self, max_buffer: int) -> None:
        task = asyncio.current_task()
        assert task is not None
        self.task = task
        if self.permit is None:
            self._buffer: deque[Message] = deque()
            self.reader = task.get_loop().create_task(self._read_ahead(max_buffer))
        else:
            self.permit.on_stop(self.on_stop)

    async def _read_ahead(self, room: int) -> None:
        """ASGI reports a hang-up only after the body, so the body has to be read in order to see one."""
        is_complete = False
        while self.permit is None:
            self._buffer.append(message := await self.receive_from_server())
            if message["type"] == "http.disconnect":
                return self._cancel() if self.permit is None else None
            room -= len(message.get("body", b"")) + MESSAGE_BYTES
            if is_complete or (room < 0 and message.get("more_body")):
                return None
            is_complete = not message.get("more_body")  # then only the hang-up is left to come

    async def receive(self) -> Message:
        """The application's `receive`. A read that is under way is awaited, as cancelling it might lose a message."""
        assert self.reader is not None
        if not self._buffer:
            await asyncio.shield(self.reader)
        return self._buffer.popleft() if self._buffer else await self.receive_from_server()

    def send(self, message: Message) -> Awaitable[None]:
        self.has_responded = True
        if self.must_stop and message.get("more_body"):  # a stream that a thread produces is between two chunks
            self._cancel()
        return self._send(message)

    def on_stop(self) -> None:
        """The gate calls this on any thread."""
        asyncio.run_coroutine_threadsafe(self._stop(), self.task.get_loop())

    async def _stop(self) -> None:
        self.must_stop = True
        while not self.is_over and _waits_for_thread(self.task):
            await asyncio.sleep(THREAD_POLL_SECONDS)
        self._cancel()

    def _cancel(self) -> None:
        if not self.is_over and not self.was_cancelled:
            self.was_cancelled = True
            self.task.cancel()

    def close(self) -> None:
        self.is_over = True
        if self.was_cancelled:
            self.task.uncancel()
        if self.reader is not None:
            self.reader.cancel()


@types.coroutine
def _continued(steps: Generator[Any, None, None], awaited: Any) -> Generator[Any, None, None]:
    """Awaits the rest of a coroutine that was started by hand, and has yielded `awaited` for its task to wait on."""
    while True:
        try:
            yield awaited
            break
        except BaseException as error:
            thrown = error
        try:
            awaited = steps.throw(thrown)
        except StopIteration:
            return
    yield from steps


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
