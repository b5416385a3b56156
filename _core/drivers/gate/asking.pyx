# The gate's calls that take a request's keywords. Like `Scheduler.submit`, they read those straight from the call.

from cpython.object cimport PyObject
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE

from codes cimport HOST_CANCELLED, RUNNING

from forebay.errors import InputTypeError


cdef inline int note_all(Given* given, PyObject** arguments, Py_ssize_t positional, PyObject* names) except -1:
    cdef Py_ssize_t at
    if positional:
        raise InputTypeError("a request is given by keywords, such as user='bi'")
    for at in range(0 if names == NULL else PyTuple_GET_SIZE(<object>names)):
        note(given, <object>PyTuple_GET_ITEM(<object>names, at), arguments[at])
    return 0


cdef Permit admit_request(Gate gate, PyObject** arguments, Py_ssize_t positional, PyObject* names):
    cdef Given given
    given.places = given.count = 0
    note_all(&given, arguments, positional, names)
    return permit_for(gate, drafted(gate._scheduler, &given))


cdef object acquire(Gate gate, PyObject** arguments, Py_ssize_t positional, PyObject* names):
    return admit_request(gate, arguments, positional, names).wait()


cdef object try_acquire(Gate gate, PyObject** arguments, Py_ssize_t positional, PyObject* names):
    cdef object no_time = 0.0
    cdef Permit permit
    cdef Given given
    given.places = given.count = 0
    note(&given, "queue_timeout", <PyObject*>no_time)  # noted first, so it overrides the caller's
    note_all(&given, arguments, positional, names)
    permit = permit_for(gate, drafted(gate._scheduler, &given))
    if permit.submit() == RUNNING:
        return permit
    permit.end(HOST_CANCELLED, None, None)


add_method(Gate, <void*>admit_request, b"admit", "", "A permit to use in `with` or `async with`, which submit it.")
add_method(Gate, <void*>acquire, b"acquire", "", "Waits for a permit, which the caller must release.")
add_method(Gate, <void*>try_acquire, b"try_acquire", "", "A permit if the request can start at once, else None.")
