# The gate's clock, its timers, and the telling of news. `__init__.pxd` has the rules that this file follows.

cimport cython
from cpython.list cimport PyList_GET_SIZE
from cpython.pyport cimport PY_SSIZE_T_MAX
from cpython.time cimport PyTime_MonotonicRaw

from base cimport NEVER, SECOND_US, i64, rarely
from codes cimport HOST_CANCELLED, QUEUED, RUNNING, STOPPING
from engine.lifecycle.timers cimport next_timer

import os
import threading
from collections import deque
from functools import partial

from forebay.errors import GateError

cdef enum:
    LONGEST_SLEEP_US = 1000000  # so that the timer thread notices a step of the wall clock, or that it is not needed
    WALL_STEP_US = 100000       # a smaller change in the difference between the two clocks is taken for noise

cdef int fork_depth = 0  # how many forks lie between this process and the one that imported forebay


cdef count_fork():
    global fork_depth
    fork_depth += 1


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=lambda: count_fork())


@cython.no_gc_clear
cdef class Gate:
    """The part of `forebay.Gate` that each request passes through."""

    cdef readonly Scheduler _scheduler
    cdef readonly bint closed
    cdef int fork_depth           # of the process that made the gate

    cdef object clock             # None means the monotonic clock. With any other there is no thread: the host polls
    cdef object wall_clock
    cdef public bint _reads_wall  # whether anything needs the wall clock, which is slow to read on every call

    cdef object on_event          # called with each event of a pool, or None
    cdef public object _on_submit  # called with each ticket that has been submitted, or None. It needs `_on_end`
    cdef public object _on_end    # called with each ticket that has ended, or None
    cdef list due_wakes
    cdef object due_callbacks     # a deque
    cdef object queue_callback    # its `append`, bound once so that calling it needs no memory
    cdef object next_callback     # its `popleft`, likewise
    cdef bint is_calling_back     # some thread is working off `due_callbacks`

    cdef bint has_timer_thread
    cdef object lock_type         # what `threading.Lock` was when last seen: see `follow_monkey_patch`
    cdef i64 alarm_us             # when the timer thread will poll next, or NEVER
    cdef i64 last_needed_us       # when that thread last had a timer to wait for

    cdef dict loops               # a `LoopWaiters` for each asyncio loop that has tasks waiting here
    cdef i64 loop_check_us        # when `check_loops` is due, or NEVER

    def __cinit__(self, Scheduler scheduler not None, clock, wall_clock, on_event):
        self._scheduler, self.clock, self.wall_clock, self.on_event = scheduler, clock, wall_clock, on_event
        self.due_wakes, self.due_callbacks, self.loops = [], deque(), {}
        self.queue_callback, self.next_callback = self.due_callbacks.append, self.due_callbacks.popleft
        self.alarm_us = self.loop_check_us = NEVER
        self.fork_depth, self.lock_type = fork_depth, threading.Lock
        scheduler.prune_at = PY_SSIZE_T_MAX  # the gate takes the events after each call, so they never pile up

    def __reduce__(self):
        raise GateError("a gate cannot be copied or pickled: its limits hold within one process")

    # Time

    cdef i64 read_clock(self) except -1:
        return PyTime_MonotonicRaw() // 1000 if self.clock is None else checked_time("clock", self.clock())

    @cython.final
    cdef inline i64 now(self) except -1:
        if rarely(self.fork_depth != fork_depth or self._reads_wall or self.clock is not None):
            return self.rarer_now()
        return PyTime_MonotonicRaw() // 1000

    cdef i64 rarer_now(self) except -1:
        # Every call that changes the scheduler begins with `now`, so this is where a forked child is refused.
        if self.fork_depth != fork_depth:
            raise GateError("this gate was made before a fork, and its limits hold in the parent only; make a new one")
        return self.read_both_clocks() if self._reads_wall else self.read_clock()

    cdef i64 read_both_clocks(self) except -1:
        # Returns the gate's time, and tells the scheduler if the wall clock has been set.
        cdef i64 now_us = self.read_clock(), offset_us = checked_time("wall_clock", self.wall_clock()) - now_us
        cdef i64 step_us = abs(offset_us - self._scheduler.engine.wall_offset_us)
        # A thread that was suspended between the two readings sees a step that is not real. A third reading shows that.
        if step_us > WALL_STEP_US and self.read_clock() - now_us < step_us // 4:
            self._scheduler.wall_offset = offset_us / SECOND_US
        return now_us

    @cython.final
    cdef inline i64 next_poll_us(self) noexcept:
        # A closed gate ignores its pools' timers, so that a plan does not keep the timer thread alive for ever.
        if rarely(self.closed):
            return self._scheduler.engine.request_timers.first_us
        return min(next_timer(&self._scheduler.engine), self.loop_check_us)

    @cython.final
    cdef inline bint needs_earlier_alarm(self) noexcept:
        return rarely(self.next_poll_us() < self.alarm_us) and self.clock is None

    def _now(self):
        return self.now() / SECOND_US

    def poll(self):
        """Fires the timers that are due. Only a gate with a `clock` of your own needs it."""
        cdef i64 now_us = self.now()
        with cython.critical_section(self._scheduler):
            self._scheduler.tick(now_us, True)
        if now_us >= self.loop_check_us:
            check_loops(self, now_us)
        self.notify()

    def _plan_sleep(self):
        """For the timer thread, after a poll: the seconds until the next, or None if the thread is to end."""
        cdef i64 now_us = self.read_clock()
        with cython.critical_section(self._scheduler):
            if self.next_poll_us() != NEVER:
                self.last_needed_us = now_us
            elif self.closed or now_us - self.last_needed_us >= LONGEST_SLEEP_US:
                self.alarm_us, self.has_timer_thread = NEVER, False
                return None
            # An alarm is kept even if its timer is gone. Otherwise each short request would have to wake the thread.
            self.alarm_us = min(self.alarm_us if self.alarm_us > now_us else NEVER, now_us + LONGEST_SLEEP_US)
            self.alarm_us = min(self.alarm_us, self.next_poll_us())
            return max(self.alarm_us - now_us, 0) / SECOND_US

    cdef int wake_timer_thread(self, bint is_running) except -1:
        try:
            self._wake_timer_thread(is_running)
        except BaseException:  # forgetting the alarm makes the next call try again
            with cython.critical_section(self._scheduler):
                self.alarm_us, self.has_timer_thread = NEVER, is_running and self.has_timer_thread
            raise
        return 0

    cdef int follow_monkey_patch(self) except -1:
        # gevent or eventlet may patch `threading` after the timer thread has started, as they do after gunicorn's
        # `post_fork`. A native thread cannot safely wake a greenlet, so a thread of the new kind takes over.
        lock_type = threading.Lock
        if lock_type is self.lock_type:
            return 0
        self._retire_timer_thread()
        with cython.critical_section(self._scheduler):
            self.lock_type, self.alarm_us, self.has_timer_thread = lock_type, NEVER, False
        return self.notify()

    # News

    @cython.final
    cdef inline bint has_news(self) noexcept:
        # Whether `notify` has anything to do. The caller is in the critical section.
        return (
            PyList_GET_SIZE(self._scheduler.pending) | PyList_GET_SIZE(self.due_wakes)
            | self._scheduler.engine.events.size
            or self._scheduler.has_orphans
            or self.needs_earlier_alarm()
        )

    @cython.final
    cdef inline int add_news_of(self, Ticket ticket) except -1:
        # The engine has no event for a change that the host asks for, so this makes one for `notify` to find.
        # Call it before the change, because it may run out of memory.
        cdef bint was_enabled = PyGC_Disable()
        cdef Event event
        try:
            event = Event.__new__(Event)
        finally:
            resume_collecting(was_enabled)
        event.ticket = ticket
        self._scheduler.pending.append(event)
        return 0

    cdef int notify(self) except -1:
        cdef Scheduler scheduler = self._scheduler
        cdef list events = [], wakes = []
        cdef bint moves_alarm, had_thread
        with cython.critical_section(scheduler):
            scheduler.collect_all()
            events, scheduler.pending = scheduler.pending, events
            self.gather_news(events)
            wakes, self.due_wakes = self.due_wakes, wakes
            moves_alarm, had_thread = self.needs_earlier_alarm(), self.has_timer_thread
            if moves_alarm:
                self.alarm_us, self.has_timer_thread = self.next_poll_us(), True
                self.last_needed_us = scheduler.engine.now_us
        try:
            try:
                self.run_wakes(wakes)
            finally:
                if moves_alarm:
                    self.wake_timer_thread(had_thread)
        finally:
            if self.due_callbacks:
                self.run_callbacks()
        return 0

    def _notify(self):
        self.notify()

    @cython.final
    cdef inline int gather_news(self, list events) except -1:
        # Each piece of news is marked once it is taken, so the same events can be read again after a MemoryError.
        cdef bint was_enabled = PyGC_Disable()
        cdef Event event
        try:
            for event in events:
                if event.ticket is not None:
                    take_wakes(event.ticket, self.due_wakes)
                    if rarely(self._on_end is not None):
                        self.queue_observers(event.ticket)
                elif self.on_event is not None and not event.is_told:
                    self.queue_callback(partial(self.on_event, event))
                    event.is_told = True
        except MemoryError:
            self._scheduler.pending = rejoined(events, self._scheduler.pending)
            raise
        finally:
            resume_collecting(was_enabled)
        return 0

    cdef int queue_observers(self, Ticket ticket) except -1:
        cdef Links links = ticket.linked()
        if ticket.outcome().id == 0:  # submitting it raised an error, such as for an unknown group
            return 0
        if self._on_submit is not None and not links.is_submit_told:
            self.queue_callback(partial(self._on_submit, ticket))
            links.is_submit_told = True
        if ticket.outcome().state > STOPPING and not links.is_end_told:
            self.queue_callback(partial(self._on_end, ticket))
            links.is_end_told = True
        return 0

    @cython.final
    cdef inline int run_wakes(self, list wakes) except -1:
        # An error, such as Ctrl-C, is raised only after every waiter has had its wake.
        cdef bint lacked_memory = False
        cdef Py_ssize_t at
        last_error = None
        for at in range(len(wakes)):
            try:
                if wakes[at] is not None:
                    wakes[at]()
            except MemoryError as error:  # this wake stays in the list, for the next call to repeat
                lacked_memory, last_error = True, error
                continue
            except BaseException as error:
                last_error = error
            wakes[at] = None
        if lacked_memory:
            with cython.critical_section(self._scheduler):
                self.due_wakes = rejoined(wakes, self.due_wakes)
        if last_error is not None:
            raise last_error
        return 0

    cdef int run_callbacks(self) except -1:
        cdef bint is_my_turn = False
        interrupt = None
        while True:
            with cython.critical_section(self._scheduler):
                if self.is_calling_back and not is_my_turn:
                    return 0
                self.is_calling_back = is_my_turn = len(self.due_callbacks) > 0
                callback = self.next_callback() if is_my_turn else None
            if not is_my_turn:
                break
            try:
                run_callback(callback)
            except BaseException as error:  # such as Ctrl-C, which is raised once the others have run
                interrupt = error
            callback = None  # here, because dropping it may run the host's finalisers
        if interrupt is not None:
            raise interrupt
        return 0

    def _close(self):
        """Cancels every waiter. Returns whether any timer is left."""
        cdef Scheduler scheduler = self._scheduler
        cdef i64 now_us = self.now()
        cdef list waiters = []
        cdef bint was_enabled, has_timers
        cdef Ticket ticket
        with cython.critical_section(scheduler):
            was_enabled = PyGC_Disable()
            try:
                scheduler.tick(now_us, True)
                scheduler.collect()
                self.closed = True
                for ticket in scheduler.live_tickets():
                    if ticket.outcome().state == QUEUED:
                        waiters.append(ticket)
                        self.add_news_of(ticket)
                # Cancelling one waiter may start another. That one is cancelled too, before anybody is told.
                for ticket in reversed(waiters):
                    ticket.linked().is_shut_out = True
                    scheduler.end_at(ticket, now_us, HOST_CANCELLED, None)
                has_timers = self.next_poll_us() != NEVER
            finally:
                resume_collecting(was_enabled)
        self.notify()
        return has_timers


cdef inline int take_wakes(Ticket ticket, list wakes) except -1:
    # Moves to `wakes` those of a ticket's wakes that its state calls for.
    cdef Links links = ticket.links
    if links is None or ticket.outcome().state == QUEUED:
        return 0
    if links.wake is not None:
        wakes.append(links.wake)
        links.wake = None
    if links.on_stop is not None and ticket.outcome().state != RUNNING:
        wakes.extend(links.on_stop)
        links.on_stop = None
    return 0


cdef int run_callback(callback) except -1:
    # The thread or task that happens to run a callback has nothing to do with it, so it must not get the callback's
    # error: a `CancelledError` would cancel an unrelated task. Only the errors that stop a program go through.
    try:
        callback()
    except (KeyboardInterrupt, SystemExit):
        raise
    except BaseException:
        import logging
        logging.getLogger("forebay").exception("a callback of a gate has failed")
    return 0


def call_or_abort(step, abort, argument):
    """Calls `step(argument)`. If that raises, calls `abort(error)` before the error goes on.

    Python code cannot do this reliably, because Ctrl-C may strike as a function begins, before its `try`.
    """
    try:
        step(argument)
    except BaseException as error:
        abort(error)
        raise
