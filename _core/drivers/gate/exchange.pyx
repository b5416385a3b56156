# The steps of the ASGI middleware that every request takes. Waiting and stopping are in forebay/integrations/asgi.py.

cimport cython
from cpython.object cimport PyObject, PyObject_Call
from cpython.ref cimport Py_XDECREF

from codes cimport QUEUED

cdef extern from "Python.h":
    enum:
        PYGEN_NEXT
    bint PyCoro_CheckExact(object)
    bint PyGen_CheckExact(object)
    int PyIter_Send(object steps, object value, PyObject** result) except -1


@cython.final
cdef class Exchange:
    """One HTTP request. If `admit` is a local gate's, making this submits the request, and may raise its refusal."""

    cdef public object permit
    cdef public bint is_admitted  # if not, the caller awaits `permit.__aenter__()`, and then sets this
    cdef readonly bint has_responded
    cdef public object on_chunk   # called before each chunk of the response but the last, or None
    cdef readonly object steps    # the application's coroutine, once it is suspended
    cdef readonly object awaited  # what that has yielded for its task to wait on
    cdef object send_to_client

    def __cinit__(self, admit, keywords, send, /):
        self.send_to_client = send
        self.permit = PyObject_Call(admit, (), keywords if type(keywords) is dict else {**keywords})
        if type(self.permit) is Permit and (<Permit>self.permit).submit() != QUEUED:
            (<Permit>self.permit).admitted()
            self.is_admitted = True

    def send(self, message):
        """The application's `send`."""
        self.has_responded = True
        if self.on_chunk is not None and message.get("more_body"):
            self.on_chunk()
        return self.send_to_client(message)

    def begin(self, app, scope, receive, /):
        """Runs the application until it is first suspended, and returns True, or to its end."""
        cdef PyObject* result
        cdef bint is_suspended
        if "state" not in scope:
            scope["state"] = {}
        scope["state"]["permit"] = self.permit
        steps = app(scope, receive, (<object>self).send)
        if not PyCoro_CheckExact(steps) and not PyGen_CheckExact(steps):
            if not hasattr(steps, "__await__"):
                raise unexpected(TypeError, "the application's result", "an awaitable", steps)
            steps = steps.__await__()
        is_suspended = PyIter_Send(steps, None, &result) == PYGEN_NEXT
        if is_suspended:
            self.steps, self.awaited = steps, <object>result
        Py_XDECREF(result)
        return is_suspended
