# What all drivers share: an engine, its compiled policy, and its accounts as Python objects.

cimport cython
from cpython.mem cimport PyMem_Free, PyMem_Malloc
from libc.string cimport memset

from base cimport NEVER, NONE, SECOND_US, UNLIMITED, i32, i64, rarely, u32
from codes cimport QUEUED
from containers.ring cimport Link
from containers.wide cimport Wide
from engine.accounts.meters cimport add_run, minimum_owed, read_meter, spent_today
from engine.accounts.rates cimport missing_now
from engine.inspect.explain cimport node_state, pool_state
from engine.inspect.live cimport first_live, first_running, next_live, next_running
from engine.lifecycle.reload cimport Entry, reload
from engine.lifecycle.restore cimport Past, restore, restore_spent
from engine.records cimport state
from engine.records.settings cimport given_or
from engine.records.memory cimport engine_destroy, engine_init
from engine.records.policy cimport BY_UNITS_HELD, BY_UNIT_SECONDS, length
from engine.records.settings cimport FIRST_AMOUNT
from engine.records.access cimport gauge_at, group_at, node_at, node_count, pool_at, request_at
from engine.records.state cimport Engine, Request
from engine.routing.resolve cimport resources_needed

import warnings

from forebay import enums
from forebay._fields import BUILT_IN_AMOUNTS
from forebay.errors import InputError, suggest

cdef extern from "Python.h":
    # Python code may call back, or let another thread in. So from the moment that a call has read the engine's state
    # until it has acted, it calls no Python function, and holds off collections wherever it makes a container.
    bint PyGC_Disable()
    bint PyGC_Enable()

cdef enum:
    MAX_WARNINGS = 1000  # of unknown amounts, so that their names take bounded memory

cdef tuple STATES = tuple(enums.State)
cdef tuple ROUTES = tuple(enums.Route)
cdef tuple REASONS = (None, *enums.Reason)
cdef tuple EVENT_KINDS = tuple(enums.EventKind)
cdef tuple POOL_STATES = tuple(enums.PoolState)


cdef inline void resume_collecting(bint was_enabled) noexcept:
    if was_enabled:
        PyGC_Enable()


cdef inline int enough_memory(bint succeeded) except -1:
    if not succeeded:
        raise MemoryError
    return 0


cdef inline i32 checked_code(i32 code, i32 least, i32 count) except -2:
    if not least <= code < count:
        raise IndexError(code)
    return code


cdef list bucket_levels(const Engine* e, const state.Account* account):
    # In tokens, in the order of the account's rates.
    cdef const state.Bucket* bucket = account.buckets
    cdef Wide missing
    found = []
    while bucket != NULL:
        missing, period_us = missing_now(e, bucket), <object>bucket.spec.period_us
        found.append((bucket.spec.burst * period_us - (<object>missing.high << 64 | missing.low)) / period_us)
        bucket = bucket.next
    return found


cdef service_of(const state.Account* account):
    # Its counter under `fair_by`, or None.
    if account.parent == NULL or account.pool.spec.fair_by == BY_UNITS_HELD:
        return None
    if account.pool.spec.fair_by == BY_UNIT_SECONDS:
        return account.fair.service / SECOND_US
    return <double>account.fair.service


cdef list holdings_of(const state.Account* account):
    # By amount. It is empty where no resource is named.
    cdef i32 at
    found = []
    for at in range(length(account.spec.holdings)):
        found.append(account.holdings[at])
    return found


cdef dict account_state(const Engine* e, const state.Account* account):
    # What pools, groups and tenants have alike. A tenant's `limit` is less what it holds `elsewhere`.
    return {
        "use": account.use,
        "limit": account.limit,
        "elsewhere": account.elsewhere,
        "levels": bucket_levels(e, account),
        "service": service_of(account),
        "holdings": holdings_of(account),
    }


@cython.final
@cython.internal
cdef class Entries:
    # The live requests of a reload or a restart.

    cdef Entry* at
    cdef i32 count

    def __cinit__(self, i32 count):
        self.at, self.count = <Entry*>PyMem_Malloc(max(<size_t>count, 1U) * sizeof(Entry)), count
        enough_memory(self.at != NULL)

    def __dealloc__(self):
        PyMem_Free(self.at)


@cython.no_gc_clear
cdef class Driver:
    """Owns an engine."""

    cdef Engine engine
    cdef readonly CompiledPolicy _compiled
    cdef set ignored_amounts  # the names that have had their warning
    cdef public object _warn  # gets the text of each such warning

    def __cinit__(self, CompiledPolicy compiled not None):
        engine_init(&self.engine)
        self._compiled, self.ignored_amounts, self._warn = compiled, set(), warnings.warn
        enough_memory(reload(&self.engine, &compiled.c, NULL, 0))

    def __dealloc__(self):
        engine_destroy(&self.engine)

    @property
    def _now_us(self):
        """The latest time, or None before the clock has started."""
        return self.engine.now_us if self.engine.has_begun else None

    @cython.final
    cdef inline i64 wall(self, i64 time_us) noexcept:
        return time_us + self.engine.wall_offset_us

    @cython.final
    cdef dict known_amounts(self, keyword, dict amounts):
        # Returns checked amounts, once it has warned of those that the policy lacks.
        cdef CompiledPolicy compiled
        with cython.critical_section(self):
            compiled = self._compiled
        for name in amounts:
            if name not in compiled.amount_fields and name not in self.ignored_amounts:
                self.ignore_amount(keyword, name, compiled.amount_fields)
        return amounts

    cdef int ignore_amount(self, keyword, name, dict known) except -1:
        if name in BUILT_IN_AMOUNTS:
            raise InputError(f"{keyword}.{name}: this amount is built in, so a request cannot give it")
        if len(self.ignored_amounts) < MAX_WARNINGS:
            self.ignored_amounts.add(name)
            advice = suggest(name, known) if known else ""
            self._warn(f"{keyword}: the policy names no amount {name!r}, so it is ignored{advice}")
        return 0

    @cython.final
    cdef inline dict checked_used(self, used):
        return self.known_amounts("used", checked_amounts("used", used)) if rarely(used is not None) else None

    cdef i64 number_of(self, i32 index) noexcept:
        # What an explanation calls a request.
        return request_at(&self.engine, index).outcome.id

    cdef list live_indexes(self):
        # In order of submission.
        cdef Engine* e = &self.engine
        cdef i32 index = first_live(e, 0)
        by_id = {}
        while index != NONE:
            by_id[request_at(e, index).outcome.id] = index
            index = next_live(e, index)
        return list(map(by_id.__getitem__, sorted(by_id)))

    cdef int check_follows(self, CompiledPolicy compiled) except -1:
        if compiled.layout.follows is not self._compiled.layout.codes:
            raise RuntimeError("the policy was changed while another change was being prepared")
        return 0

    cdef int check_held(self, CompiledPolicy compiled, Entries entries) except -1:
        # Nothing has bounded what running work needs of a resource that the last policy did not name.
        cdef const Request* request
        cdef i32 at, field
        for name, field in compiled.amount_fields.items():
            total = 0
            for at in range(entries.count if compiled.c.uses.resources >> (field - settings.FIRST_AMOUNT) & 1U else 0):
                request = request_at(&self.engine, entries.at[at].index)
                if request.outcome.state != QUEUED:
                    total += <object>given_or(&entries.at[at].asked, field, 0) * max(node_count(request), 1)
            if total > UNLIMITED:
                raise InputError(f"policy: it limits {name!r}, of which running work needs more than {UNLIMITED}")
        return 0

    cdef int switch_to(self, CompiledPolicy compiled, Entries entries) except -1:
        self.check_held(compiled, entries)
        for names, first, new in compiled.new_names:
            names[first:] = new
        enough_memory(reload(&self.engine, &compiled.c, entries.at, entries.count))
        self._compiled = compiled
        return 0

    def _accounts(self):
        return self.accounts()

    cdef dict readings(self):
        # Of the gauges that have one, by code.
        cdef const state.Gauge* gauge
        cdef i32 at
        found = {}
        for at in range(self.engine.policy.gauge_count):
            gauge = gauge_at(&self.engine, self.engine.policy.gauges[at].code)
            if gauge.reading >= 0:
                found[gauge.spec.code] = gauge.reading
        return found

    cdef dict accounts(self):
        # The state of every pool, group, node and gauge by code, and the bills with running work added.
        cdef Engine* e = &self.engine
        cdef bint was_enabled = PyGC_Disable()
        try:
            return {
                "pools": tuple(self.pool_account(code) for code in range(e.pools.size)),
                "groups": tuple(self.group_account(code) for code in range(e.groups.size)),
                "nodes": self.node_accounts(),
                "readings": self.readings(),
                "ledgers": self.bills(),
            }
        finally:
            resume_collecting(was_enabled)

    cdef dict pool_account(self, i32 code):
        cdef state.Pool pool = pool_at(&self.engine, code)[0]  # a copy, since looking must not change the meter
        read_meter(&self.engine, &pool)
        pool.meter.spend += minimum_owed(&self.engine, &pool)
        return account_state(&self.engine, &pool.account) | {
            "evicted": pool.evicted,
            "meter": pool.meter,
            "state": POOL_STATES[<int>pool_state(&self.engine, &pool)],
            "is_down": pool.phase == state.DOWN,
            "was_started": pool.was_started,
            "timer_order": pool.spec.timer_order,
            "spent_unit_us": spent_today(&self.engine, &pool),
        }

    cdef dict group_account(self, i32 code):
        cdef const state.Group* group = group_at(&self.engine, code)
        found = {"most_keys": group.most_busy_tenants, "evicted": group.evicted}
        return account_state(&self.engine, &group.account) | found

    cdef dict node_accounts(self):
        # Of the nodes that the policy has, or that still run work.
        cdef const state.Node* node
        cdef i32 code
        found = {}
        for code in range(self.engine.nodes.size):
            node = node_at(&self.engine, code)
            if not node.spec.dropped or node.account.use.running:
                found[code] = {"pool": node.spec.pool, "use": node.account.use, "holdings": holdings_of(&node.account)}
                found[code]["state"] = POOL_STATES[<int>node_state(node)]
        return found

    cdef dict tenant_accounts(self):
        # Each tenant that has live requests, by its group's code and the keys that lead to it, outermost first.
        cdef const Link* link = self.engine.tenants.all.next
        cdef const state.Tenant* tenant
        cdef const state.Account* account
        found = {}
        while link.owner != NULL:
            tenant, link = <state.Tenant*>link.owner, link.next
            if tenant.requests:
                account, keys = &tenant.account, ()
                while account.kind == state.TENANT:
                    keys, account = ((<state.Tenant*>account).key, *keys), account.parent
                found.setdefault(account.group.spec.code, {})[keys] = account_state(&self.engine, &tenant.account)
        return found

    cdef list bills(self):
        cdef Engine* e = &self.engine
        cdef const Link* link = e.ledgers.next
        cdef i32 index = first_running(e, 0)
        cdef state.Bill running
        found = []
        while link.owner != NULL:
            found.append((<state.Ledger*>link.owner).bill)
            link = link.next
        while index != NONE:
            memset(&running, 0, sizeof(running))
            running.group, running.pool = request_at(e, index).outcome.home, request_at(e, index).outcome.pool
            add_run(e, request_at(e, index), &running)
            found.append(running)
            index = next_running(e, index)
        return found

    cdef int check_restored_needs(self, Entries entries, const i64[:, ::1] pasts) except -1:
        # Running work is taken as it is, so no limit keeps the sums of named resources from overflowing.
        cdef Engine* e = &self.engine
        cdef u32 needed
        cdef i32 at, field
        for name, field in self._compiled.amount_fields.items():
            total = 0
            for at in range(e.pools.size):
                if pool_at(e, at).spec.resources >> (field - FIRST_AMOUNT) & 1:
                    total += pool_at(e, at).account.holdings[field - FIRST_AMOUNT].use
            for at in range(entries.count):
                needed = resources_needed(e, pool_at(e, <i32>pasts[at, 3]), &entries.at[at].asked)
                if pasts[at, 1] != NEVER and needed >> (field - FIRST_AMOUNT) & 1:
                    total += <object>entries.at[at].asked.value[field] * max(pasts[at, 4], 1)
            if total > UNLIMITED:
                raise InputError(f"needs.{name}: what running work holds comes to more than {UNLIMITED}")
        return 0

    cdef int restore_all(self, Entries entries, restart) except -1:
        # `restart` is a `Restart`, and memory has been reserved for it. The caller settles afterwards.
        cdef const i64[:, ::1] pasts = restart.pasts
        cdef const i32[::1] nodes = restart.nodes
        cdef const i64[:, ::1] spent = restart.spent
        cdef Py_ssize_t at, first = 0
        cdef Past past
        self.check_restored_needs(entries, pasts)
        for at in range(spent.shape[0]):
            restore_spent(&self.engine, <i32>spent[at, 0], spent[at, 1])
        for at in range(entries.count):
            self.engine.last_id = max(self.engine.last_id, pasts[at, 5])
        for at in range(entries.count):
            past = Past(
                pasts[at, 0], pasts[at, 1], pasts[at, 2], <i32>pasts[at, 3], pasts[at, 5], <i32>pasts[at, 6],
                pasts[at, 7], pasts[at, 8] != 0,
            )
            restore(&self.engine, &entries.at[at], past, &nodes[first], <i32>pasts[at, 4])
            first += pasts[at, 4]
        return 0
