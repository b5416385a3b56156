# What the drivers with a host share: the clock, and the calls that act on pools. Python has turned names into codes.

cimport cython

from base cimport DAY_US, NONE, SECOND_US, i32, i64, rarely
from codes cimport Override
from engine.lifecycle cimport calls
from engine.lifecycle.steering cimport set_limit
from engine.records.access cimport group_at, pool_at
from engine.lifecycle.timers cimport LONGEST_STEP_DAYS, catch_up, is_too_far

from forebay.errors import InputError


cdef int refuse_step(i64 step_us) except -1:
    raise InputError(
        f"now: it is {step_us // DAY_US:,} days after the last, and with a plan or a budget it may be at most "
        f"{<int>LONGEST_STEP_DAYS:,}; is it in seconds?"
    )


@cython.no_gc_clear
cdef class Live(Driver):
    """An engine whose host passes the time in."""

    def __cinit__(self, _compiled):
        self.engine.has_host = True

    @cython.final
    cdef inline int tick(self, i64 now_us, bint including_now) except -1:
        if is_too_far(&self.engine, now_us):
            refuse_step(now_us - self.engine.now_us)
        return enough_memory(catch_up(&self.engine, now_us, including_now))

    @cython.final
    cdef inline int collect(self) except -1:
        return self.collect_events() if self.engine.events.size else 0

    @cython.final
    cdef inline int collect_if_possible(self) except -1:
        # A call that has acted must not raise. What there is no memory for is left to the next.
        if rarely(self.engine.events.size):
            try:
                self.drop_old_events()
                self.collect_events()
            except MemoryError:
                pass
        return 0

    cdef int collect_events(self) except -1:
        raise NotImplementedError

    cdef int drop_old_events(self) except -1:
        # Bounds the memory of a host that never reads its events.
        raise NotImplementedError

    cdef dict key_values(self):
        # The value of a `per` key for each of its codes.
        raise NotImplementedError

    cdef int conclude(self) except -1:
        # Fires the timers that a call has set for now, as far as there is memory.
        catch_up(&self.engine, self.engine.now_us, True)
        return self.collect_if_possible()

    cdef i32 primary(self, i32 pool) except -1:
        if pool_at(&self.engine, checked_code(pool, 0, self.engine.pools.size)).spec.primary != NONE:
            raise IndexError(pool)
        return pool

    @property
    def _layout(self):
        with cython.critical_section(self):
            return self._compiled.layout

    @property
    def _wall_offset(self):
        return self.engine.wall_offset_us / SECOND_US

    @property
    def _wall_offset_us(self):
        return self.engine.wall_offset_us

    def _steer(self, i32 pool, i32 node, int override, now):
        cdef i64 now_us = checked_time("now", now)
        with cython.critical_section(self):
            self.tick(now_us, True)
            calls.steer(
                &self.engine, self.primary(pool), checked_code(node, NONE, self.engine.nodes.size), <Override>override
            )
            self.conclude()

    def _set_limit(self, i32 group, i64 slots, i64 capacity, now):
        cdef i64 now_us = checked_time("now", now)
        with cython.critical_section(self):
            self.tick(now_us, True)
            if group_at(&self.engine, checked_code(group, 0, self.engine.groups.size)).spec.pool != NONE:
                set_limit(&self.engine, group, slots, capacity)
            self.conclude()

    def _report(self, i32 pool, const i32[::1] gauges, const double[::1] readings, now):
        cdef i64 now_us = checked_time("now", now)
        cdef Py_ssize_t at
        with cython.critical_section(self):
            self.tick(now_us, True)
            for at in range(min(gauges.shape[0], readings.shape[0])):
                calls.record(&self.engine, checked_code(gauges[at], 0, self.engine.gauges.size), readings[at])
            calls.reconsider(&self.engine, self.primary(pool))
            self.conclude()

    def _complete_start(self, i32 replica, bint succeeded, now):
        cdef i64 now_us = checked_time("now", now)
        with cython.critical_section(self):
            self.primary(pool_at(&self.engine, checked_code(replica, 0, self.engine.pools.size)).spec.primary)
            self.tick(now_us, True)
            was_starting = calls.complete_start(&self.engine, replica, succeeded)
            self.conclude()
        return was_starting

    @cython.critical_section
    def _state(self, bint with_tenants):
        """For a snapshot, all of one moment: the layout, the accounts, the text of each tenant's key and the time."""
        cdef bint was_enabled = PyGC_Disable()
        try:
            accounts = self.accounts() | {"tenants": self.tenant_accounts() if with_tenants else {}}
            return self._compiled.layout, accounts, self.key_values() if with_tenants else {}, self.engine.now_us
        finally:
            resume_collecting(was_enabled)
