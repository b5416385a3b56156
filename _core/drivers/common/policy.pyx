# A compiled policy: the records that forebay/_compile/ has written, copied into the engine's structs.

cimport cython

from base cimport NONE, i32, i64
from engine.records cimport policy as spec
from engine.records.settings cimport Settings, put

from forebay.errors import InputError, suggest


@cython.final
cdef class CompiledPolicy:
    """The engine's form of a `forebay._compile.Layout`."""

    cdef spec.Policy c
    cdef readonly object layout
    cdef list buffers
    # What a reload needs from the layout's methods. It must not call them, or another thread could cut in.
    cdef list new_names
    cdef i32 group_codes  # how many there are, with those of earlier policies
    # What a scheduler looks up for each request.
    cdef list pool_names
    cdef list group_names
    cdef list node_names
    cdef tuple codes  # a dict for each of GROUP_NAME, POOL_NAME and NODE_NAME
    cdef list terms   # a dict for each attribute and for roles, then a dict of dicts for tags
    cdef i32[ROLES] given_terms  # the term for any value of each attribute, or NONE
    cdef unsigned int matched    # a bit for each of those keywords that a rule looks at
    cdef bytes key_places        # for each source of tenants' keys, the place of its keyword
    cdef tuple key_tags          # and the tag's name, if that keyword is `tags`
    cdef dict amount_fields
    cdef bint ignore_case

    def __cinit__(self, layout):
        self.layout, self.buffers = layout, []
        self.new_names, self.group_codes = layout.new_names(), len(layout.codes.groups)
        self.pool_names, self.group_names, self.node_names = layout.pool_names, layout.group_names, layout.node_names
        self.codes = (layout.home_codes, layout.pool_codes, layout.node_name_codes)
        self.terms = list(map(layout.rules.terms.__getitem__, KEYWORD_NAMES[:TAGS])) + [layout.rules.tag_terms]
        self.given_terms = tuple(layout.rules.given_terms.get(name, NONE) for name in KEYWORD_NAMES[:ROLES])
        for place, known in enumerate(self.terms):
            self.matched |= bool(known or KEYWORD_NAMES[place] in layout.rules.given_terms) << place
        self.key_places = bytes(KEYWORD_PLACES[key.partition(".")[0]] for key in layout.key_sources)
        self.key_tags = tuple(key.partition(".")[2] for key in layout.key_sources)
        self.ignore_case, self.amount_fields = layout.policy.ignore_case, layout.amount_fields
        records = layout.records
        self.c.pools = copied(self, <spec.PoolSpec*>NULL, list(records.pools.values()))
        self.c.groups = self.copied_groups(records)
        self.c.nodes = copied(self, <spec.NodeSpec*>NULL, list(records.nodes.values()))
        self.c.gauges = copied(self, <spec.GaugeSpec*>NULL, list(records.gauges.values()))
        self.c.offloads = copied(self, <spec.OffloadSpec*>NULL, list(records.offloads.values()))
        self.c.tenants = copied(self, <spec.TenantSpec*>NULL, records.tenants)
        self.c.rates = copied(self, <spec.RateSpec*>NULL, records.rates)
        self.c.holdings = copied(self, <spec.HoldingSpec*>NULL, records.holdings)
        self.c.node_sizes = copied(self, <i64*>NULL, records.node_sizes)
        self.c.groups_downward = layout.groups_downward
        self.c.diverts = copied(self, <spec.DivertSpec*>NULL, records.diverts)
        self.c.sizes = copied(self, <spec.SizeSpec*>NULL, records.sizes)
        self.c.windows = copied(self, <spec.WindowSpec*>NULL, records.windows)
        self.c.offsets = copied(self, <spec.OffsetSpec*>NULL, records.offsets)
        self.c.rules = copied(self, <spec.RuleSpec*>NULL, records.rules)
        self.c.conditions = copied(self, <spec.Span*>NULL, records.conditions)
        self.c.postings = copied(self, <spec.Span*>NULL, records.postings)
        self.c.members = copied(self, <i32*>NULL, records.members)
        self.c.unposted = layout.rules.unposted
        self.make_verdicts(len(records.postings), any(rule.match.between for rule in layout.policy.rules))
        self.c.pool_count, self.c.group_count = len(records.pools), len(records.groups)
        self.c.node_count, self.c.gauge_count = len(records.nodes), len(records.gauges)
        self.c.offload_count, self.c.rule_count = len(records.offloads), len(records.rules)
        self.c.default_group = layout.group_codes[layout.policy.default_group]
        self.c.number, self.c.uses = layout.accounts.number, layout.features()

    cdef spec.GroupSpec* copied_groups(self, records) except NULL:
        cdef const spec.AccountSpec* accounts = copied(self, <spec.AccountSpec*>NULL, records.group_accounts)
        cdef const Settings* settings = copied(self, <Settings*>NULL, records.group_settings)
        cdef spec.GroupSpec* group = <spec.GroupSpec*>allocated(self, len(records.groups) * sizeof(spec.GroupSpec))
        cdef spec.GroupSpec* first = group
        cdef Py_ssize_t position
        for code, (heir, kind) in records.groups.items():
            position = kind.position
            group.code, group.heir, group.account, group.settings = code, heir, &accounts[position], &settings[position]
            group.pool, group.parent, group.has_children = kind.pool, kind.parent, kind.has_children
            group.tenants, group.tenants_evict = kind.tenants, kind.tenants_evict
            group.largest, group.limits_follow = kind.largest, kind.limits_follow
            group += 1
        return first

    cdef make_verdicts(self, term_count, bint is_timed):
        self.c.term_bits = max(term_count.bit_length(), 1)
        self.c.cached_terms = -1 if is_timed else 63 // self.c.term_bits
        self.c.verdict_bits = min(self.c.term_bits + 5, 12)
        self.c.verdicts = <spec.Verdict*>allocated(self, sizeof(spec.Verdict) << self.c.verdict_bits)

    cdef inline int put_amounts(self, Settings* settings, dict amounts) except -1:
        # For checked amounts. It skips those that the policy lacks.
        for name, count in amounts.items():
            field = self.amount_fields.get(name)
            if field is not None:
                put(settings, field, count)
        return 0

    cdef i32 code_of(self, int place, name, bint strict) except -3:
        # The code of a name that a request gives. One that the policy lacks is an error, or else -2.
        cdef int kind = KEYWORD_KINDS[place]
        cdef dict codes = self.codes[kind - GROUP_NAME]
        code = codes.get(name)
        if code is not None:
            return code
        if kind == POOL_NAME and not name:
            return NONE
        if strict and kind == GROUP_NAME and name in self.layout.group_codes:
            raise InputError(f"group: {name!r} has groups beneath it, and a request must name one that has none")
        if strict:
            raise InputError(f"{KEYWORD_NAMES[place]}: unknown {KINDS[kind]} {name!r}{suggest(name, codes)}")
        return -2


cdef char* allocated(CompiledPolicy owner, size_t size) except NULL:
    # Zeros, that last as long as their owner.
    cdef bytearray buffer = bytearray(size + 1)
    owner.buffers.append(buffer)
    return buffer


ctypedef fused Record:
    spec.PoolSpec
    spec.AccountSpec
    Settings
    spec.NodeSpec
    spec.GaugeSpec
    spec.OffloadSpec
    spec.TenantSpec
    spec.RateSpec
    spec.HoldingSpec
    spec.DivertSpec
    spec.SizeSpec
    spec.WindowSpec
    spec.OffsetSpec
    spec.RuleSpec
    spec.Span
    i32
    i64


cdef Record* copied(CompiledPolicy owner, Record* array, list records) except NULL:
    # `array` only chooses the type. Cython turns each dict into a struct, and checks every key and number.
    cdef Py_ssize_t at
    array = <Record*>allocated(owner, len(records) * sizeof(Record))
    for at, record in enumerate(records):
        array[at] = record
    return array
