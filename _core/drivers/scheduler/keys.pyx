# The engine knows a tenant by a number. This gives each tenant's text one, for as long as the engine may need it.

cimport cython

from base cimport NONE, i32, i64, rarely
from containers.ring cimport Link
from engine.inspect.live cimport first_live, next_live
from engine.records.settings cimport TENANT_KEY, given_or
from engine.records.access cimport request_at
from engine.records.state cimport Engine, Tenant

cdef extern from "Python.h":
    Py_ssize_t PyDict_GET_SIZE(object)


cdef inline i64 likely_code(text) except -1:
    # Codes come from hashes, so that a tenant can be fetched from memory while its text is still being looked up.
    return (hash(text) & 0x1FFFFFFF) + 1


@cython.final
@cython.internal
cdef class Keys:
    cdef dict texts  # by code; None stands for the requests that have none
    cdef dict steps  # by text: how far its code is past the likely one, because that was taken

    def __cinit__(self):
        self.texts, self.steps = {}, {}

    cdef inline i64 code_for(self, text) except -1:
        steps = self.steps.get(text)
        return likely_code(text) + (self.add(text) if rarely(steps is None) else <i64>steps)

    cdef i64 add(self, text) except -1:
        cdef i64 steps = 0
        while self.texts.setdefault(likely_code(text) + steps, text) != text:
            steps += 1
        self.steps[text] = steps
        return steps

    cdef inline int forget_unused(self, const Engine* e) except -1:
        # Once most texts are unused, so that the time for it is spread over the requests that brought them.
        cdef bint was_enabled
        if rarely(PyDict_GET_SIZE(self.texts) > 2 * e.tenants.records.used + e.requests.used + 64):
            was_enabled = PyGC_Disable()
            try:
                self.keep_only(keys_in_use(e))
            finally:
                resume_collecting(was_enabled)
        return 0

    cdef int keep_only(self, set codes) except -1:
        texts = {code: text for code, text in self.texts.items() if code in codes}
        self.texts, self.steps = texts, {text: code - likely_code(text) for code, text in texts.items()}
        return 0


cdef set keys_in_use(const Engine* e):
    # Those of tenants, and those in side records, which a request needs if it goes home or is rerun.
    cdef const Link* link = e.tenants.all.next
    cdef i32 index = first_live(e, 0), level
    found = set()
    while link.owner != NULL:
        found.add((<Tenant*>link.owner).key)
        link = link.next
    while index != NONE:
        for level in range(0 if request_at(e, index).extra == NULL else e.policy.uses.tenant_levels):
            found.add(given_or(&request_at(e, index).extra.asked, TENANT_KEY + level, NONE))
        index = next_live(e, index)
    return found
