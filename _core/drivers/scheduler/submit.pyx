# `Scheduler.submit`. It reads its keywords straight from the call, so it costs by those given, not by all it takes.

cimport cython
from cpython.dict cimport PyDict_Next
from cpython.object cimport PyObject, PyTypeObject
from cpython.ref cimport Py_XDECREF, Py_XINCREF
from cpython.tuple cimport PyTuple_GET_ITEM, PyTuple_GET_SIZE
from cpython.type cimport PyType_Modified

from base cimport NONE, i64, lowest_bit, rarely, u64, usually

from forebay.errors import InputTypeError, suggest

cdef extern from "Python.h":
    ctypedef object (*PyCFunction)(object, object)
    ctypedef struct PyMethodDef:
        const char* ml_name
        PyCFunction ml_meth
        int ml_flags
        const char* ml_doc
    enum:
        METH_FASTCALL
        METH_KEYWORDS
    object PyDescr_NewMethod(PyTypeObject*, PyMethodDef*)

cdef struct Given:  # borrowed from the caller
    u64 places
    int count
    PyObject* values[MAX_KEYWORDS]


cdef inline void note_at(Given* given, int place, PyObject* value) noexcept:
    if usually(<object>value is not None and not (given.places >> place) & 1U):
        given.places |= (<u64>1) << place
        given.values[place] = value
        given.count += 1


cdef int keyword_place(name) except -1:
    place = KEYWORD_PLACES.get(name)
    if place is None:
        raise InputTypeError(f"{name}: unknown keyword{suggest(name, KEYWORDS)}")
    return place


cdef inline int note(Given* given, name, PyObject* value) except -1:
    cdef int place = likely_place(name)[0]
    if rarely(PyTuple_GET_ITEM(KEYWORD_NAMES, place) != <PyObject*>name):
        place = keyword_place(name)
        likely_place(name)[0] = place  # of two names with one entry, the one in use gets it
    note_at(given, place, value)
    return 0


cdef inline Ticket drafted(Driver scheduler, const Given* given):
    # A ticket with checked keywords and no request yet.
    cdef Ticket ticket = Ticket.__new__(Ticket)
    cdef u64 places = given.places
    cdef int position, place
    if rarely(given.count > 2):
        ticket.rest = [None] * (given.count - 1)
    for position in range(given.count):
        place, places = lowest_bit(places), places & (places - 1)
        value = <object>given.values[place]
        if rarely(KEYWORD_KINDS[place] != TEXT or type(value) is not str):
            value = checked(KEYWORD_NAMES[place], KEYWORD_KINDS[place], value)
        if rarely(place == NEEDS):
            scheduler.known_amounts("needs", value)
        if usually(position == 0):
            ticket.first = value
        elif given.count == 2:
            ticket.rest = value
        else:
            (<list>ticket.rest)[position - 1] = value
    ticket.owner, ticket.index, ticket.given, ticket.value_count = scheduler, NONE, given.places, given.count
    return ticket


cdef object submit(Scheduler scheduler, PyObject** arguments, Py_ssize_t positional, PyObject* names):
    cdef PyObject* now = arguments[0] if positional == 1 else NULL
    cdef Py_ssize_t at
    cdef Given given
    cdef i64 now_us
    given.places = given.count = 0
    for at in range(0 if names == NULL else PyTuple_GET_SIZE(<object>names)):
        name = <object>PyTuple_GET_ITEM(<object>names, at)
        if now == NULL and name == "now":
            now = arguments[positional + at]
        else:
            note(&given, name, arguments[positional + at])
    if now == NULL or positional > 1:
        raise InputTypeError("submit takes `now`, then keywords")
    now_us = checked_time("now", <object>now)
    ticket = drafted(scheduler, &given)
    with cython.critical_section(scheduler):
        return scheduler.submit_ticket(ticket, now_us)


cdef inline Ticket drafted_from(Driver scheduler, Given* given, dict keywords):
    # Checking one value may run the host's code, which could drop another from the dict. So each is held meanwhile.
    cdef PyObject* held[MAX_KEYWORDS]
    cdef PyObject* next_name
    cdef PyObject* next_value
    cdef Py_ssize_t position = 0
    cdef int before = given.count, count = 0, at
    try:
        with cython.critical_section(keywords):
            while PyDict_Next(keywords, &position, &next_name, &next_value):
                name, value = <object>next_name, <object>next_value
                note(given, name, next_value)
                if usually(given.count > before + count):
                    Py_XINCREF(next_value)
                    held[count], count = <PyObject*>value, count + 1
        return drafted(scheduler, given)
    finally:
        for at in range(count):
            Py_XDECREF(held[at])


def draft(Driver scheduler not None, dict keywords not None, /):
    """A ticket with checked keywords and no request."""
    cdef Given given
    given.places = given.count = 0
    return drafted_from(scheduler, &given, keywords)


cdef list METHODS = []  # the memory of the methods that are added here


cdef add_attribute(type owner, str name, value):
    (<dict>(<PyTypeObject*>owner).tp_dict)[name] = value
    PyType_Modified(owner)


cdef add_method(type owner, void* function, bytes name, str leading, str summary):
    # For a function like `submit`, which takes `leading` and then a request's keywords.
    cdef bytearray memory = bytearray(sizeof(PyMethodDef))
    cdef PyMethodDef* method = <PyMethodDef*><char*>memory
    keywords = ", ".join(map("{}=None".format, KEYWORDS))
    cdef bytes doc = name + f"($self, /, {leading}*, {keywords})\n--\n\n{summary}".encode()
    METHODS.append((memory, name, doc))
    method[0] = PyMethodDef(name, <PyCFunction>function, METH_FASTCALL | METH_KEYWORDS, doc)
    add_attribute(owner, name.decode(), PyDescr_NewMethod(<PyTypeObject*>owner, method))


add_method(Scheduler, <void*>submit, b"submit", "now, ", "Returns a ticket that is running, queued or already refused.")
