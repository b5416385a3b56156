# The steps of the ASGI middleware that every request takes. Waiting and stopping are in forebay/integrations/asgi.py.

cimport cython
from cpython.object cimport PyObject, PyObject_Call
from cpython.ref cimport Py_XDECREF
from cpython.tuple cimport PyTuple_GET_SIZE

from base cimport rarely
from codes cimport HOST_FINISHED, QUEUED, RUNNING

cdef extern from "Python.h":
    enum:
        PYGEN_NEXT
    bint PyCFunction_CheckExact(object)
    void* PyCFunction_GET_FUNCTION(object)
    PyObject* PyCFunction_GET_SELF(object)
    object PyCFunction_New(PyMethodDef* method, object owner)
    object PyObject_Vectorcall(object function, PyObject** arguments, size_t positional, PyObject* names)
    bint PyCoro_CheckExact(object)
    bint PyGen_CheckExact(object)
    int PyIter_Send(object steps, object value, PyObject** result) except -1


cdef inline object permit_from(admit, keywords):
    # `admit(**keywords)`. For a gate's own method, the keywords need not be unpacked.
    cdef Given given
    cdef Gate gate
    if rarely(type(keywords) is not dict):
        keywords = {**keywords}
    if rarely(not PyCFunction_CheckExact(admit) or PyCFunction_GET_FUNCTION(admit) != <void*>admit_request):
        return PyObject_Call(admit, (), keywords)
    gate = <Gate>PyCFunction_GET_SELF(admit)
    given.places = given.count = 0
    return permit_for(gate, drafted_from(gate._scheduler, &given, <dict>keywords))


cdef inline int share_permit(scope, permit) except -1:
    state = (<dict>scope).get("state") if type(scope) is dict else None
    if rarely(type(state) is not dict):
        scope.setdefault("state", {})["permit"] = permit
    else:
        (<dict>state)["permit"] = permit
    return 0


@cython.final
@cython.binding(False)  # so its methods are plain C functions, which Python calls fastest
@cython.freelist(8)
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
        cdef int state
        self.send_to_client, self.permit = send, permit_from(admit, keywords)
        if type(self.permit) is Permit:
            state = (<Permit>self.permit).submit()
            if rarely(state != RUNNING and state != QUEUED):
                (<Permit>self.permit).admitted()
            self.is_admitted = state != QUEUED

    cdef inline bint start(self, app, scope, receive) except -1:
        cdef PyObject* result
        cdef bint is_suspended
        share_permit(scope, self.permit)
        steps = app(scope, receive, PyCFunction_New(&SEND, self))
        if rarely(not PyCoro_CheckExact(steps)) and not PyGen_CheckExact(steps):
            if not hasattr(steps, "__await__"):
                raise unexpected(TypeError, "the application's result", "an awaitable", steps)
            steps = steps.__await__()
        is_suspended = PyIter_Send(steps, None, &result) == PYGEN_NEXT
        if is_suspended:
            self.steps, self.awaited = steps, <object>result
        Py_XDECREF(result)
        return is_suspended

    def begin(self, app, scope, receive, /):
        """Runs the application to its end, or until it is first suspended, which sets `steps`."""
        self.start(app, scope, receive)

    def pass_through(self, app, scope, receive, /):
        """Begins a request that was admitted at once. If that ends it, releases its permit and returns True."""
        if rarely(not self.is_admitted or type(self.permit) is not Permit) or self.start(app, scope, receive):
            return False
        (<Permit>self.permit).end(HOST_FINISHED, False)
        return True


cdef object send_on(Exchange exchange, PyObject** arguments, Py_ssize_t positional, PyObject* names):
    # The application's `send`. The message comes first in `arguments`, whether it is given by position or by name.
    cdef bint has_message = positional != 0 or names != NULL and PyTuple_GET_SIZE(<object>names) != 0
    exchange.has_responded = True
    if rarely(exchange.on_chunk is not None) and has_message and (<object>arguments[0]).get("more_body"):
        exchange.on_chunk()
    return PyObject_Vectorcall(exchange.send_to_client, arguments, positional, names)


cdef PyMethodDef SEND = PyMethodDef(b"send", <PyCFunction><void*>send_on, METH_FASTCALL | METH_KEYWORDS, NULL)
