# A request's passage through a gate: submitting it, waiting for its grant, and ending it.

cimport cython

from base cimport NEVER, NONE, i64, rarely, usually
from codes cimport (
    CANCELLED, FAILED, HOST_CANCELLED, HOST_FAILED, HOST_FINISHED, LOST, POOL_IS_CLOSED, QUEUED, RUNNING, STOPPING,
    Reason,
)
from engine.lifecycle cimport calls
from engine.records.access cimport request_at
from engine.records.state cimport Outcome

import sys
import threading
import warnings
from functools import partial
from operator import attrgetter

from forebay._blocking import warn_if_on_event_loop
from forebay.errors import GateClosed, InputError, InputTypeError, Rejected

cdef enum Stage:
    DRAFTED    # its keywords are checked, but it is not yet submitted
    UNCLAIMED  # it is a rerun that the engine has submitted, and that the host has not yet asked to wait for
    CLAIMED    # the host waits for it or holds it, and must end it
    RELEASED   # the host has ended it


# It has no free list, because Python would not run the finaliser of a reused object a second time.
@cython.final
@cython.no_gc_clear
cdef class Permit:
    """A request at a gate. It has its ticket's attributes, and holds its grant until it is released."""

    cdef Gate gate
    cdef Ticket request
    cdef Stage stage
    cdef bint is_dropped  # the gate has cancelled it because its task's event loop had stopped

    def __init__(self):
        raise InputTypeError("permits are made by a gate")

    def __reduce__(self):
        raise InputTypeError("a permit belongs to its gate, and cannot be copied or pickled")

    def __del__(self):
        # A forked child leaves the gate alone: another thread may have held its lock at the fork.
        if self.stage == DRAFTED or self.stage == RELEASED or self.gate.fork_depth != fork_depth or sys.is_finalizing():
            return
        cdef bint is_forgotten = self.stage == CLAIMED and self.request.seen().state <= STOPPING
        self.cancel_for_certain()
        if is_forgotten:
            try:
                warnings.warn(f"the permit of request {self.request.id} was never released", ResourceWarning, 1)
            except MemoryError:
                pass

    cdef int cancel_for_certain(self) except -1:
        # For callers that cannot try again. If there is no memory to cancel it now, the gate's next call does so.
        try:
            self.end(HOST_CANCELLED, None, None)
        except MemoryError:
            with cython.critical_section(self.gate._scheduler):
                if self.stage != RELEASED:
                    self.gate._scheduler.disown(self.request)
                    self.stage = RELEASED
        return 0

    cdef inline Scheduler scheduler(self):
        if self.gate is None:
            raise InputTypeError("permits are made by a gate")
        return self.gate._scheduler

    cdef inline dict checked_used(self, used):
        return self.scheduler().checked_used(used) if rarely(used is not None) else None

    cdef inline int submit(self) except -1:
        # Submits the request, unless that is done, and returns its state.
        cdef Scheduler scheduler = self.scheduler()
        cdef i64 now_us = self.gate.now()
        cdef bint has_news
        cdef Stage stage
        cdef int state
        with cython.critical_section(scheduler):
            if usually(self.stage == DRAFTED and not self.gate.closed):
                if rarely(self.gate._on_end is not None):
                    self.gate.add_news_of(self.request)
                scheduler.submit_ticket(self.request, now_us)
                self.stage = CLAIMED
            elif self.stage == UNCLAIMED:
                self.stage = CLAIMED
            stage, state, has_news = self.stage, self.request.outcome().state, self.gate.has_news()
        if rarely(stage == DRAFTED):
            raise gate_closed()
        if rarely(stage == RELEASED):
            raise InputError("this permit has been released; ask the gate for another")
        if rarely(has_news):
            try:
                self.gate.notify()
            except BaseException:
                self.cancel_for_certain()
                raise
        return state

    cdef bint set_wake(self, wake) except -1:
        # Has `wake()` called when the request stops waiting. Returns False, and sets nothing, if it has already.
        cdef Links links
        self.gate.follow_monkey_patch()
        with cython.critical_section(self.gate._scheduler):
            links = self.request.linked()
            if self.request.outcome().state != QUEUED:
                return False
            if links.wake is None:
                links.wake = wake
                return True
        raise InputError("something is waiting for this permit already")

    cdef int stop_waiting(self, error) except -1:
        # After an InputError from `set_wake`, the permit belongs to its other waiter, and must not be cancelled.
        return 0 if isinstance(error, InputError) else self.cancel_for_certain()

    cdef Permit admitted(self):
        # After the wait: the permit, if it holds a grant. Otherwise this raises its refusal.
        if self.is_dropped or self.request.seen().state > STOPPING:
            raise self.refusal() or InputError("this permit has been released; ask the gate for another")
        return self

    cdef inline Permit wait(self):
        cdef int state = self.submit()
        if rarely(state == QUEUED):
            self.block_thread()
        return self if state == RUNNING else self.admitted()

    cdef int block_thread(self) except -1:
        try:
            warn_if_on_event_loop(1)
            lock = threading.Lock()
            lock.acquire()
            if self.set_wake(lock.release):
                lock.acquire()
        except BaseException as error:
            self.stop_waiting(error)
            raise
        return 0

    cdef inline int end(self, Reason how, dict used, Permit rerun) except -1:
        # `used` is None, or comes from `checked_used`. `rerun` is None if the work must not be rerun. Otherwise it is
        # an empty permit for the rerun, which the caller makes so that nothing can fail once the engine has acted.
        cdef Scheduler scheduler = self.scheduler()
        cdef Ticket ticket = self.request
        cdef i64 now_us = self.gate.now()
        cdef bint has_news, may_rerun
        with cython.critical_section(scheduler):
            # A repeated call goes on only if the first left news untold, for lack of memory.
            if rarely(self.stage == DRAFTED or self.stage == RELEASED and not self.gate.has_news()):
                return 0
            may_rerun = rarely(rerun is not None) and self.stage != RELEASED
            if rarely(how >= HOST_FAILED) and (self.gate.closed or not may_rerun):
                forgo_rerun(scheduler, ticket)
            if rarely(ticket.links is not None) and (self.gate._on_end is not None or is_waited_on(ticket.links)):
                self.gate.add_news_of(ticket)
            scheduler.end_at(ticket, now_us, how, used)
            self.stage = RELEASED
            if rarely(ticket.links is not None):
                ticket.links.is_released = True
                if not is_waited_on(ticket.links):  # the callbacks die on return, when their finalisers can do no harm
                    _callbacks, ticket.links.on_stop = ticket.links.on_stop, None
                if may_rerun and rerun.request is None and ticket.links.rerun is not None:
                    rerun.request, rerun.stage = ticket.links.rerun, UNCLAIMED
            has_news = self.gate.has_news()
        return self.gate.notify() if rarely(has_news) else 0

    cdef inline int leave(self, error_type) except -1:
        # Ends it as a `with` block does.
        if error_type is None:
            self.end(HOST_FINISHED, None, None)
        else:
            self.end(HOST_FAILED if issubclass(error_type, Exception) else HOST_CANCELLED, None, None)
        return 0

    def __enter__(self):
        return self.wait()

    def __exit__(self, error_type, _error, _traceback, /):
        self.leave(error_type)

    async def __aenter__(self):
        cdef int state = self.submit()
        cdef Wakeup wakeup
        if state == QUEUED:
            try:
                if self.set_wake(wakeup := new_wakeup(self.gate)):
                    try:
                        if wakeup.loop is not None:
                            add_waiter(self.gate, wakeup.loop, self)
                        await wakeup.awaitable()
                    finally:
                        remove_waiter(self.gate, wakeup.loop, self)
            except BaseException as error:
                self.stop_waiting(error)
                raise
        return self if state == RUNNING else self.admitted()

    def __aexit__(self, error_type, _error, _traceback, /):
        self.leave(error_type)
        return ALREADY_DONE

    def then(self, callback):
        """Submits it without waiting. `callback(permit)` is called once, when it is admitted or has a `refusal`."""
        check_callable("callback", callback)
        self.submit()
        try:
            wake = partial(self.gate.queue_callback, partial(_run_then_callback, self, callback))
            if self.set_wake(wake):
                return self
            with cython.critical_section(self.gate._scheduler):
                self.gate.due_wakes.append(wake)
        except MemoryError:
            self.cancel_for_certain()
            raise
        self.gate.notify()
        return self

    def settle(self, used):
        """Says what its work has consumed so far. That counts when the permit is ended, in whatever way."""
        cdef Ticket ticket = self.ticket
        cdef Scheduler scheduler = self.scheduler()
        cdef dict amounts = scheduler.known_amounts("used", checked_amounts("used", used))
        with cython.critical_section(scheduler):
            if scheduler.is_live(ticket):
                ticket.note_used(amounts)

    def release(self, used=None):
        """Ends it, because its work is done. A waiter is cancelled. Doing so again changes nothing."""
        self.end(HOST_FINISHED, self.checked_used(used), None)

    def cancel(self, used=None):
        """Ends it, because its work is no longer wanted."""
        self.end(HOST_CANCELLED, self.checked_used(used), None)

    def fail(self, reason=None, used=None):
        """Ends it, because its work has failed or was stopped. Returns the permit of its rerun, or None."""
        cdef Reason how = <Reason>failure(reason)
        cdef dict amounts = self.checked_used(used)
        cdef Permit rerun = permit_for(self.gate, None)
        try:
            self.end(how, amounts, rerun)
        except MemoryError:  # the host must get its rerun, and waiting for that will tell the news
            if rerun.request is None:
                raise
        return None if rerun.request is None else rerun

    def renew(self):
        """Extends its lease. False if it has ended."""
        ticket, now = self.ticket, self.gate._now()
        try:
            return self.gate._scheduler.renew(ticket, now)
        finally:
            self.gate.notify()

    def resize(self, units):
        """Changes its grant, if that fits and overtakes nobody. Returns whether it did."""
        ticket, now = self.ticket, self.gate._now()
        try:
            return self.gate._scheduler.resize(ticket, units, now)
        finally:
            self.gate.notify()

    def on_stop(self, callback):
        """Has `callback()` called once if the work must stop, or has lost its lease, before it is released."""
        check_callable("callback", callback)
        cdef StopCallback wake = StopCallback.__new__(StopCallback)
        wake.ticket, wake.queue, wake.callback = self.ticket, self.gate.queue_callback, callback
        self.watch_for_stop(wake)

    async def stopped(self):
        """Waits until the work must stop or has lost its lease, and returns why. None once it is released."""
        cdef Ticket ticket = self.ticket
        cdef Wakeup wake = new_wakeup(self.gate)
        self.watch_for_stop(wake)
        try:
            await wake.awaitable()
        finally:
            with cython.critical_section(self.gate._scheduler):
                forget_watcher(ticket.links, wake)
        return None if self.stage == RELEASED else ticket.reason

    cdef int watch_for_stop(self, wake) except -1:
        cdef list watchers = []
        cdef Links links
        cdef bint has_news
        self.gate.now()  # raises in a forked child
        self.gate.follow_monkey_patch()
        with cython.critical_section(self.gate._scheduler):
            links = self.request.linked()
            links.is_released = self.stage == RELEASED
            if links.on_stop is None:
                links.on_stop = watchers
            if self.request.outcome().state != RUNNING:
                self.gate.add_news_of(self.request)
            links.on_stop.append(wake)
            has_news = self.gate.has_news()
        return self.gate.notify() if has_news else 0

    def refusal(self):
        """The error to raise if it was refused, cancelled or lost. Else None."""
        cdef Ticket ticket = self.ticket
        cdef Outcome outcome = ticket.seen()
        if outcome.state == CANCELLED and ticket.links is not None and ticket.links.is_shut_out:
            return gate_closed()
        if self.is_dropped:
            return Rejected(f"request {outcome.id} was dropped: its event loop had stopped", REASONS[<int>LOST], True)
        if outcome.reason == LOST:
            return Rejected(f"request {outcome.id} has lost its lease", REASONS[<int>LOST], True)
        if outcome.state == CANCELLED or outcome.state == FAILED and outcome.started_us == NEVER:
            return Rejected(f"request {outcome.id} was cancelled", REASONS[<int>HOST_CANCELLED], False)
        return ticket.refusal()

    @property
    def ticket(self):
        """Its ticket, which stays readable and holds nothing."""
        if self.stage == DRAFTED:
            raise InputError("this permit is not submitted yet; use it in `with` or `async with`, or call `then`")
        return self.request

    def __repr__(self):
        return "<Permit: not submitted>" if self.stage == DRAFTED else repr(self.request).replace("Ticket", "Permit", 1)


cdef lend_attributes_of_ticket():
    # `__getattr__` would do, but it slows every call of a method.
    for name in vars(Ticket).keys() - vars(Permit).keys():
        if not name.startswith("_"):
            add_attribute(Permit, name, property(attrgetter(f"ticket.{name}"), doc=getattr(Ticket, name).__doc__ or ""))


lend_attributes_of_ticket()


@cython.final
@cython.internal
cdef class AlreadyDone:
    # Awaiting it gives None at once. It spares `__aexit__` the cost of making a coroutine.

    def __await__(self):
        return self

    def __iter__(self):
        return self

    def __next__(self):
        raise StopIteration


cdef AlreadyDone ALREADY_DONE = AlreadyDone()


cdef inline Permit permit_for(Gate gate, Ticket ticket):
    cdef Permit permit = Permit.__new__(Permit)
    permit.gate, permit.request = gate, ticket
    return permit


cdef gate_closed():
    return GateClosed("the gate is closed", REASONS[<int>POOL_IS_CLOSED], False)


cdef int check_callable(str name, callback) except -1:
    if not callable(callback):
        raise unexpected(InputTypeError, name, "a function", callback)
    return 0


cdef inline void forgo_rerun(Scheduler scheduler, Ticket ticket) noexcept:
    if ticket.index != NONE:
        calls.forgo_rerun(request_at(&scheduler.engine, ticket.index))


cdef bint is_waited_on(Links links) except -1:
    # Whether a release has anybody to wake. It has nothing to tell the callbacks of `on_stop`.
    if links.on_stop is not None:
        for wake in links.on_stop:
            if type(wake) is not StopCallback:
                return True
    return links.wake is not None


cdef int forget_watcher(Links links, wake) except -1:
    # This allocates nothing, so no garbage collection can run a finaliser that changes the list meanwhile.
    if links.on_stop is not None and wake in links.on_stop:
        links.on_stop.remove(wake)
    return 0


def _run_then_callback(Permit permit not None, callback):
    try:
        callback(permit)
    except BaseException as error:
        permit.leave(type(error))
        raise


@cython.final
@cython.internal
cdef class StopCallback:
    # The wake for `on_stop`. The permit may be released before it is woken, or while the callback waits for its turn.

    cdef Ticket ticket
    cdef object queue
    cdef object callback

    def __call__(self):
        if not self.ticket.links.is_released:
            self.queue(self.run)

    def run(self):
        if not self.ticket.links.is_released:
            self.callback()


def permits_for(Gate gate not None, list tickets not None):
    """For the tickets that an import has brought."""
    cdef Permit permit
    permits = []
    for ticket in tickets:
        permits.append(permit_for(gate, gate._scheduler.own(ticket)))
    for permit in permits:
        permit.stage = CLAIMED
    return permits
