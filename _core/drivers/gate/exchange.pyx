# The steps of the ASGI middleware that every request takes. Waiting and stopping are in forebay/integrations/asgi.py.

cimport cython
from cpython.object cimport PyObject, PyObject_Call
from cpython.ref cimport Py_XDECREF

from base cimport rarely, usually
from codes cimport HOST_FINISHED, QUEUED, RUNNING

import sys
from inspect import isawaitable

from forebay.errors import GateError, Rejected

cdef extern from "Python.h":
    enum:
        PYGEN_NEXT
    bint PyCFunction_CheckExact(object)
    void* PyCFunction_GET_FUNCTION(object)
    PyObject* PyCFunction_GET_SELF(object)
    object PyCFunction_New(PyMethodDef* method, object owner)
    object PyObject_Vectorcall(object function, PyObject** arguments, size_t positional, PyObject* names)
    bint PyCoro_CheckExact(object)
    int PyIter_Send(object steps, object value, PyObject** result) except -1


cdef inline object permit_from(admit, keywords):
    # `admit(**keywords)`. For a gate's own method, the keywords need not be unpacked.
    cdef Given given
    cdef Gate gate
    if rarely(type(keywords) is not dict):
        keywords = {**keywords}
    if rarely(not PyCFunction_CheckExact(admit)) or rarely(PyCFunction_GET_FUNCTION(admit) != <void*>admit_request):
        return PyObject_Call(admit, (), keywords)
    gate = <Gate>PyCFunction_GET_SELF(admit)
    given.places = given.count = 0
    return permit_for(gate, drafted_from(gate._scheduler, &given, <dict>keywords))


cdef inline int share_permit(scope, permit) except -1:
    state = (<dict>scope).get("state") if usually(type(scope) is dict) else None
    if rarely(type(state) is not dict):
        scope.setdefault("state", {})["permit"] = permit
    else:
        (<dict>state)["permit"] = permit
    return 0


async def _as_coroutine(awaitable):
    await awaitable


@cython.final
@cython.binding(False)  # so its methods are plain C functions, which Python calls fastest
cdef class Exchange:
    """One HTTP request. Once its application `is_suspended`, awaiting the exchange runs the rest."""

    cdef public object permit
    cdef public bint is_admitted  # if not, the caller awaits `permit.__aenter__()`, and then sets this
    cdef readonly bint has_responded
    cdef object send_to_client

    cdef readonly bint is_suspended
    cdef object steps        # the application's coroutine
    cdef object first_yield  # what that yielded when it was first suspended
    cdef bint is_awaited     # so its task has been given `first_yield`

    cdef public object task            # the one that serves the request
    cdef public object reader          # the task that reads the body ahead, or None
    cdef public bint cancels_at_chunk  # before the next chunk of the response, unless that is the last
    cdef bint has_cancelled
    cdef readonly bint is_over

    cdef inline bint submit(self, admit, keywords) except -1:
        # Returns `is_admitted`, or raises a refusal. Only a local gate's permit is submitted here.
        cdef int state
        self.permit = permit_from(admit, keywords)
        if usually(type(self.permit) is Permit):
            state = (<Permit>self.permit).submit()
            if rarely(state != RUNNING) and state != QUEUED:
                (<Permit>self.permit).admitted()
            self.is_admitted = state != QUEUED
        return usually(self.is_admitted)

    cpdef int begin(self, app, scope, receive) except -1:
        """Runs the application to its end, or until it is first suspended."""
        cdef PyObject* result
        share_permit(scope, self.permit)
        steps = app(scope, receive, PyCFunction_New(&SEND, self))
        if rarely(not PyCoro_CheckExact(steps)):
            if not isawaitable(steps):
                raise unexpected(TypeError, "the application's result", "an awaitable", steps)
            steps = _as_coroutine(steps)
        if rarely(PyIter_Send(steps, None, &result) == PYGEN_NEXT):
            self.is_suspended, self.steps, self.first_yield = True, steps, <object>result
        Py_XDECREF(result)
        return 0

    def __await__(self):
        return self

    def __next__(self):
        cdef PyObject* result
        if self.is_awaited:
            self.is_suspended = PyIter_Send(self.steps, None, &result) == PYGEN_NEXT
            yielded = <object>result
            Py_XDECREF(result)
        else:
            yielded, self.first_yield, self.is_awaited = self.first_yield, None, True
        if not self.is_suspended:
            raise StopIteration
        return yielded

    def throw(self, *error):
        return self.steps.throw(*error)

    def close(self):
        self.steps.close()

    def cancel(self):
        """Cancels its task, at most once, and only while the request lasts."""
        if not self.is_over and not self.has_cancelled:
            self.has_cancelled = True
            self.task.cancel()

    def end(self, error, /):
        """Ends the permit, as failed if there is an `error`. Returns whether `cancel` alone has cancelled the task."""
        cdef bint is_own_cancellation = self.has_cancelled and self.task.uncancel() == 0
        self.is_over, self.steps = True, None
        if self.reader is not None:
            self.reader.cancel()
        error_type = None if error is None else type(error)
        if type(self.permit) is Permit:
            (<Permit>self.permit).leave(error_type)
        elif self.is_admitted:  # before that, another gate's `__aenter__` clears up after itself
            self.permit.__exit__(error_type, error, None if error is None else error.__traceback__)
        return is_own_cancellation


@cython.binding(False)
def pass_through(admit, keywords, app, scope, receive, send, /):
    """Takes a request as far as it goes without being suspended.

    Returns None if that has ended it, the error if the gate has refused it, or else its `Exchange`.
    """
    cdef Exchange exchange = Exchange.__new__(Exchange)
    cdef bint has_failed = True
    exchange.send_to_client = send
    try:
        if exchange.submit(admit, keywords):
            exchange.begin(app, scope, receive)
        has_failed = False
    finally:  # unlike `except`, this costs nothing if there is no error
        if rarely(has_failed):
            if exchange.is_admitted:
                exchange.end(sys.exception())
            elif isinstance(sys.exception(), (Rejected, GateError)):
                return sys.exception()
    if rarely(exchange.is_suspended or not exchange.is_admitted):
        return exchange
    (<Permit>exchange.permit).end(HOST_FINISHED, None, None)


cdef object send_on(Exchange exchange, PyObject** arguments, Py_ssize_t positional, PyObject* names):
    # The application's `send`. The message comes first in `arguments`, whether it is given by position or by name.
    exchange.has_responded = True
    if rarely(exchange.cancels_at_chunk):
        if (positional or names != NULL and len(<tuple>names)) and (<object>arguments[0]).get("more_body"):
            exchange.cancel()
    return PyObject_Vectorcall(exchange.send_to_client, arguments, positional, names)


cdef PyMethodDef SEND = PyMethodDef(b"send", <PyCFunction><void*>send_on, METH_FASTCALL | METH_KEYWORDS, NULL)
