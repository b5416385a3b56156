# Waking a task from any thread, and noticing that an event loop has closed on its waiters.
#
# A loop tells nobody that it closes, but it drops its timers. So each loop that has had a waiter is given one timer,
# far ahead, whose callback acts when it is dropped.

cimport cython
from cpython.version cimport PY_VERSION_HEX

import contextvars

cdef extern from "Python.h":
    unsigned long PyThread_get_thread_ident()

cdef object Future = None, is_done = None, set_result = None, ask_asyncio = None  # the first wait imports asyncio
cdef object last_loop = None
cdef int last_forks = 0
cdef dict WAITERS = {}  # by the id of their loop: the permits of tasks that have yet to resume
cdef double FAR_AHEAD = 86400


@cython.final
@cython.internal
cdef class Wakeup:
    # Calling it, on any thread, completes its future.

    cdef object loop
    cdef object future

    def __call__(self):
        if running_loop() is not self.loop:
            try:
                self.loop.call_soon_threadsafe(self)
            except RuntimeError:  # the loop is closed, and its sentinel sees to the permit
                pass
        elif not is_done(self.future):
            set_result(self.future, None)


@cython.final
@cython.internal
cdef class Sentinel:
    # Only its loop's timer refers to it.

    cdef object key

    def __call__(self):
        if WAITERS[self.key]:
            self.post(running_loop())

    cdef post(self, loop):
        loop.call_later(FAR_AHEAD, self, context=contextvars.Context())

    def __del__(self):
        for permit in reversed(list(WAITERS.pop(self.key, ()))):
            (<Permit>permit).abandon()


@cython.final
@cython.internal
cdef class Done:
    # Awaiting it gives None at once.

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        raise StopIteration


cdef Done DONE = Done()


cdef inline running_loop():
    # Python 3.11 makes a system call to answer this, but a standard loop knows which thread it runs on.
    global last_loop, last_forks
    if PY_VERSION_HEX >= 0x030C0000:
        return ask_asyncio()
    loop = last_loop
    if last_forks != forks or getattr(loop, "_thread_id", None) != PyThread_get_thread_ident():
        last_loop = loop = ask_asyncio()
        last_forks = forks
    return loop


cdef inline Wakeup new_wakeup():
    global Future, is_done, set_result, ask_asyncio
    cdef Wakeup wakeup = Wakeup.__new__(Wakeup)
    if ask_asyncio is None:
        import asyncio
        Future, is_done, set_result = asyncio.Future, asyncio.Future.done, asyncio.Future.set_result
        ask_asyncio = asyncio._get_running_loop
    wakeup.loop = running_loop()
    if wakeup.loop is None:
        raise RuntimeError("no running event loop; a gate's coroutines are for asyncio")
    wakeup.future = Future(loop=wakeup.loop)
    return wakeup


cdef inline dict waiters_of(loop):
    cdef Sentinel sentinel
    key = <size_t><void*>loop
    waiters = WAITERS.get(key)
    if waiters is None:
        sentinel = Sentinel.__new__(Sentinel)
        sentinel.key = key
        waiters = WAITERS[key] = {}
        sentinel.post(loop)
    return waiters
