# The owner of an engine that compiled code drives through functions.pxd. Python's calls take turns with that code's.

cimport cython
from cpython.pycapsule cimport PyCapsule_GetContext, PyCapsule_New, PyCapsule_SetContext
from cpython.ref cimport Py_INCREF, Py_XDECREF
from cpython.object cimport PyObject
from libc.math cimport llrint

from base cimport NONE, SECOND_US, i32, i64, u64
from containers.arena cimport arena_append, arena_destroy, arena_init, arena_reserve
from drivers.capi cimport functions
from engine.lifecycle.reload cimport Entry, home_under
from engine.records.settings cimport MAX_AMOUNTS
from engine.records.access cimport request_at
from engine.records.state cimport Request
from forebay.api cimport FOREBAY_API_VERSION, FOREBAY_CAPSULE, forebay_api

import itertools

from forebay.errors import InputError, InputTypeError

cdef forebay_api API
API.version, API.submit, API.read = FOREBAY_API_VERSION, functions.api_submit, functions.api_read
API.finish, API.cancel, API.fail = functions.api_finish, functions.api_cancel, functions.api_fail
API.renew, API.resize, API.advance = functions.api_renew, functions.api_resize, functions.api_advance
API.next_event, API.next_deadline = functions.api_next_event, functions.api_next_deadline
API.submit_needing, API.end = functions.api_submit_needing, functions.api_end
API.set_priority, API.set_limit = functions.api_set_priority, functions.api_set_limit
API.retry_after = functions.api_retry_after

cdef object SALTS = itertools.count(1)


@cython.final
@cython.internal
cdef class Templates:
    # The keywords of a scheduler's templates, under one policy.

    cdef functions.Templates c
    cdef dict key_codes

    def __cinit__(self, dict key_codes not None):
        arena_init(&self.c.records, sizeof(functions.Template))
        arena_init(&self.c.terms, sizeof(i32))
        arena_init(&self.c.keys, sizeof(i64))
        self.key_codes = key_codes  # they outlive a policy, as tenants do

    def __dealloc__(self):
        arena_destroy(&self.c.records)
        arena_destroy(&self.c.terms)
        arena_destroy(&self.c.keys)

    cdef int find_amounts(self, tuple names, CompiledPolicy compiled) except -1:
        self.c.amount_count = checked_code(len(names), 0, MAX_AMOUNTS + 1)
        for at, name in enumerate(names):
            self.c.amount_fields[at] = compiled.amount_fields.get(name, NONE)
        return 0

    cdef int add(self, Ticket draft, CompiledPolicy compiled, bint strict) except -1:
        cdef i32[MAX_TERMS] terms
        cdef functions.Template template
        cdef i32 at
        template.term_count = draft.gather(&template.asked, terms, compiled, strict)
        template.first_term, template.first_key = self.c.terms.size, self.c.keys.size
        codes = []
        for at in range(len(compiled.key_places)):
            codes.append(self.key_codes.setdefault(draft.key_value(compiled, at), len(self.key_codes)))
        enough_memory(arena_reserve(&self.c.records, 1) and arena_reserve(&self.c.keys, len(codes)))
        enough_memory(arena_reserve(&self.c.terms, template.term_count + 1))
        for at in range(template.term_count):
            (<i32*>self.c.terms.data)[arena_append(&self.c.terms)] = terms[at]
        for code in codes:
            (<i64*>self.c.keys.data)[arena_append(&self.c.keys)] = code
        (<functions.Template*>self.c.records.data)[arena_append(&self.c.records)] = template
        return 0


cdef void drop_owner(object capsule) noexcept:
    Py_XDECREF(<PyObject*>PyCapsule_GetContext(capsule))


@cython.no_gc_clear
cdef class Compiled(Live):
    """The part of `forebay.CompiledScheduler` that the function table works on."""

    cdef functions.Host host
    cdef Templates templates
    cdef list drafts
    cdef readonly tuple amount_names

    def __cinit__(self, _compiled):
        self.templates, self.drafts, self.amount_names = Templates({}), [], ()
        self.host.head.api, self.host.engine, self.host.templates = &API, &self.engine, &self.templates.c
        # Steps of the golden ratio keep the generations of any two schedulers far apart.
        self.host.salt = <u64>next(SALTS) * 0x9E3779B97F4A7C15ULL >> (64 - functions.GENERATION_BITS)
        arena_init(&self.host.slots, sizeof(functions.Slot))
        self._add_template(draft(self, {}))

    def __dealloc__(self):
        arena_destroy(&self.host.slots)

    def __reduce__(self):
        raise InputTypeError("a scheduler cannot be copied or pickled")

    @property
    def address(self):
        """Its `forebay_scheduler *`, which is valid for as long as this object is kept."""
        return <size_t>&self.host

    def capsule(self):
        """For `forebay_from_capsule`. It keeps the scheduler alive."""
        capsule = PyCapsule_New(&self.host, FOREBAY_CAPSULE, drop_owner)
        PyCapsule_SetContext(capsule, <void*>self)
        Py_INCREF(self)
        return capsule

    def _new_turn(self):
        return Turn(self)

    # The caller of each of these has taken its turn.

    def _start_at(self, offset):
        self.engine.wall_offset_us = llrint(
            checked_number("wall_offset", offset, -MAX_SECONDS, MAX_SECONDS, False) * SECOND_US
        )

    def _name_amounts(self, tuple names not None):
        self.known_amounts("amounts", dict.fromkeys(names))
        self.templates.find_amounts(names, self._compiled)
        self.amount_names = names

    def _add_template(self, Ticket keywords not None):
        self.drafts.append(keywords)
        try:
            self.templates.add(keywords, self._compiled, True)
        except BaseException:
            self.drafts.pop()
            raise
        return len(self.drafts) - 1

    def _reconfigure(self, CompiledPolicy compiled not None, now):
        cdef i64 now_us = checked_time("now", now)
        cdef Templates templates = Templates(self.templates.key_codes)
        cdef const functions.Slot* slot
        cdef const Request* request
        cdef Entries entries
        cdef Entry* entry
        cdef const GroupSpec* home
        cdef i64 wall_us
        cdef i32 at
        self.check_follows(compiled)
        for keywords in self.drafts:
            templates.add(keywords, compiled, False)
        templates.find_amounts(self.amount_names, compiled)
        self.tick(now_us, True)
        indexes = self.live_indexes()
        entries = Entries(len(indexes))
        for at in range(entries.count):
            entry = &entries.at[at]
            entry.index = indexes[at]
            request, slot = request_at(&self.engine, entry.index), functions.slot_at(&self.host, entry.index)
            wall_us = self.wall(request.outcome.submitted_us)
            entry.home = functions.fill(&templates.c, &compiled.c, &slot.request, &entry.asked, wall_us)
            functions.put_amounts(&templates.c, &entry.asked, slot.needs, slot.need_count)
            home = home_under(&compiled.c, request, entry.home)
            functions.put_keys(&templates.c, slot.request.template_id, &compiled.c, home, &entry.asked)
        self.switch_to(compiled, entries)
        self.templates, self.host.templates = templates, &templates.c
        self.conclude()

    cdef int collect_events(self) except -1:
        functions.count_events(&self.host)
        return 0

    cdef int drop_old_events(self) except -1:
        functions.drop_old_events(&self.host)
        return 0

    cdef dict key_values(self):
        return {code: value for value, code in self.templates.key_codes.items()}


@cython.final
@cython.internal
cdef class Turn:
    # Keeps other callers out for a block. Written in Python, Ctrl-C could leave them out for good.

    cdef Compiled scheduler

    def __cinit__(self, Compiled scheduler not None):
        self.scheduler = scheduler

    def __enter__(self):
        if not functions.take(&self.scheduler.host.is_busy):
            raise InputError("this scheduler is in another call; it takes one at a time")

    def __exit__(self, _error_type, _error, _traceback):
        functions.leave(&self.scheduler.host, 0)
