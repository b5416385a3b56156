"""An executor that admits each call through a gate, and runs it on the executor of the pool that it is given."""

from __future__ import annotations

import threading
from collections.abc import Callable, Mapping
from concurrent import futures
from copy import copy
from functools import partial
from typing import Any, ParamSpec, Self, TypeVar, Unpack

from forebay import _kernel
from forebay._kernel import Permit
from forebay.errors import InputError, InputTypeError, suggest
from forebay.gating import Gate

__all__ = ["GatedExecutor"]

Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


class GatedExecutor(futures.Executor):
    """`executors` has one for each pool, which also serves its replicas unless they have their own."""

    def __init__(self, gate: Gate, executors: Mapping[str, futures.Executor]) -> None:
        if not isinstance(gate, Gate) or not isinstance(executors, Mapping):
            raise InputTypeError("expected a Gate, and a dict of executors by the names of its pools")
        for name, executor in executors.items():
            if not isinstance(executor, futures.Executor):
                raise InputTypeError(f"executors[{name!r}]: expected an Executor, got {type(executor).__name__}")
        for pool in gate.policy.pools:
            if pool not in executors:
                raise InputError(f"executors: there is none for the pool {pool!r}{suggest(pool, executors)}")
        self._gate, self._executors = gate, dict(executors)
        self._request: _kernel.Request = {}
        self._calls = _Calls()

    def options(self, **request: Unpack[_kernel.Request]) -> Self:
        """The same executor, with these keywords on each call's request."""
        self._gate.admit(**request)  # checks them, and submits nothing
        other = copy(self)
        other._request = {**self._request, **request}
        return other

    def submit(
        self, fn: Callable[Arguments, Value], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> futures.Future[Value]:
        """The future of a call that the gate refuses has `Rejected` as its exception."""
        call = _Call(self._executors, partial(fn, *args, **kwargs), self._gate.admit(**self._request))
        self._calls.add(call.future)
        try:
            call.start()
        except BaseException:
            call.future.cancel()
            raise
        return call.future

    def shutdown(self, wait: bool = True, *, cancel_futures: bool = False) -> None:
        """Takes no more calls. The gate and the pools' executors stay open."""
        pending = self._calls.close()
        for future in reversed(pending) if cancel_futures else ():
            future.cancel()
        for future in pending if wait else ():
            try:
                future.exception()
            except futures.CancelledError:
                continue


class _Calls:
    """The futures that are not done."""

    def __init__(self) -> None:
        self._lock = threading.RLock()
        self._pending: dict[futures.Future[Any], None] = {}
        self._is_closed = False

    def add(self, future: futures.Future[Any]) -> None:
        with self._lock:
            if self._is_closed:
                raise RuntimeError("cannot schedule new futures after shutdown")
            self._pending[future] = None
        future.add_done_callback(self._pending.pop)

    def close(self) -> list[futures.Future[Any]]:
        with self._lock:
            self._is_closed = True
            return list(self._pending.copy())


class _Call:
    """Its grant returns before its future is done, and only a lapsed lease returns it while its work runs."""

    def __init__(self, executors: Mapping[str, futures.Executor], work: partial[Any], permit: Permit) -> None:
        self._executors, self._work, self._permit = executors, work, permit
        self._is_running = False
        self.future: futures.Future[Any] = futures.Future()

    def start(self) -> None:
        self._permit.then(self._run)
        self.future.add_done_callback(partial(_withdraw, self._permit))

    def _run(self, permit: Permit) -> None:
        if not self._is_running and not self.future.set_running_or_notify_cancel():
            permit.cancel()
            return
        self._is_running = True
        try:
            if refusal := permit.refusal():
                raise refusal
            executor = self._executors.get(permit.pool) or self._executors.get(permit.pool.partition("/")[0])
            if executor is None:
                raise InputError(f"executors: there is none for the pool {permit.pool!r}")
            inner = executor.submit(self._work.func, *self._work.args, **self._work.keywords)
        except BaseException as error:
            permit.cancel()
            self.future.set_exception(error)
            if not isinstance(error, Exception):  # Ctrl-C is meant for this thread
                raise
        else:
            inner.add_done_callback(partial(self._end, permit))

    def _end(self, permit: Permit, inner: futures.Future[Any]) -> None:
        error = futures.CancelledError() if inner.cancelled() else inner.exception()
        if error is None:
            try:
                permit.release()
            finally:
                self.future.set_result(inner.result())
        elif isinstance(error, futures.CancelledError | futures.BrokenExecutor):
            # An executor that shuts down or breaks says so under the lock that the next call's `submit` needs.
            threading.Thread(target=self._fail, args=(permit, error), name="forebay-executor").start()
        else:
            self._fail(permit, error)

    def _fail(self, permit: Permit, error: BaseException) -> None:
        again = None
        try:
            again = permit.fail("out_of_memory" if isinstance(error, MemoryError) else None)
        finally:
            if again is None:
                self.future.set_exception(error)
        if again is not None:
            again.then(self._run)


def _withdraw(permit: Permit, future: futures.Future[Any]) -> None:
    if future.cancelled():
        permit.cancel()
