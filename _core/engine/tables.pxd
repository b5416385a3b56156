# A policy as the engine reads it. forebay/tables/ writes these records, field for field.
#
# Pools, groups, nodes, gauges and offloads keep their codes from one policy to the next. One that a policy has dropped
# keeps a record, so that its running work can end.

from base cimport i32, i64, lowest_bit, u8, u32, u64

cdef enum:  # the fields of Settings
    # Settings. A pool or group is its code, or NONE; a list is where it starts.
    GROUP
    PRIORITY
    SEND_TO       # a request's or a group's
    NEXT_SEND_TO  # a rule's or a pool's, which is tried after that
    DIVERT
    OFFLOAD
    PINNED
    MIN_GRANT
    MAX_GRANT
    TOP_UP
    SIZE_BY_COST
    QUEUE_TIMEOUT
    FALLBACK
    RUN_TIMEOUT
    RERUN
    LEASE
    SPILL
    SPREAD
    SPREAD_ABOVE_COST
    SPREAD_ABOVE_ROWS
    WHEN_SPENT    # true to refuse
    BUDGET_LIMIT
    GRANT_FACTOR  # in millionths
    ROAM
    # What only a request has. Costs and rows are the bits of a double, which sort as the doubles do.
    UNITS
    COST
    ROWS
    ESTIMATE
    NODE          # the code of a node's name
    ABOVE_UNITS
    ABOVE_COST
    ABOVE_ROWS
    KEY           # any number that stands for its value of the home group's `per` key
    FIELDS

cdef struct Settings:
    u64 given          # a bit for each field that is set
    i64 value[FIELDS]  # in a group, the others hold their defaults; elsewhere they are not read

ctypedef Settings Ask  # a request's own fields, over those of the rules that match it

cdef struct Span:
    i32 start
    i32 stop

cdef struct Limits:
    i64 capacity
    i64 slots
    i64 max_queued
    i64 max_queued_units

cdef struct GroupSpec:
    i32 pool         # NONE if dropped
    i32 next         # among its pool's groups
    i32 heir         # the group that has its name now, or itself
    i32 key_source   # which attribute or tag `per` reads, or NONE
    bint is_limited  # in units or slots
    bint reserves
    bint is_simple   # see express.pxd
    i64 largest      # the largest need that could ever start; -1 if none could
    i64 reserve
    i64 reserve_slots
    i64 weight
    Limits limits
    Limits key_limits
    Settings settings  # its own over its pool's

cdef struct WindowSpec:
    i64 start_us
    i64 end_us
    u32 weekdays    # with any bit in these two it repeats, and its ends count from local midnight
    u32 month_days

cdef struct OffsetSpec:
    i64 from_local_us
    i64 offset_us

cdef struct PlanSpec:
    bint present
    bint stops
    Span windows
    i64 from_us
    i64 until_us
    i64 lead_us

cdef struct ScaleSpec:
    i32 max_replicas
    i32 above_queued
    i64 deadline_us  # NEVER unless the host provisions replicas
    i64 backoff_us
    i64 max_backoff_us

cdef struct PriceSpec:
    double per_unit_us
    double per_us
    i64 minimum_us

cdef struct PoolSpec:
    Limits limits
    i64 increment
    bint rounds_down
    i64 max_grant
    i32 order
    u8 priority_mask  # 0 under `ignore_priority`
    i32 lookahead
    i64 patience_us
    i32 group         # its own, which is the first of its groups
    bint dropped
    bint special      # its requests need a side record, and starting one is more than counting it
    bint is_bare      # see express.pxd
    bint elastic      # its timers follow its requests
    i32 parent        # of a replica; else NONE
    i32 next_replica  # a pool's first, or a replica's next by number
    i64 timer_order
    i32 budget_pool   # whose budget its grants count towards, or NONE
    bint counts_finished
    i64 budget_unit_us
    i64 start_us      # how long it takes to wake or, as a replica, to start
    i64 idle_us
    bint suspends
    Span nodes        # in `members`
    Limits of_nodes   # their sum
    bint slots_are_nodes  # its nodes limit its slots more than it does itself
    Span zone         # in `offsets`
    double speed
    double offered_units  # what utilisation is measured against; 0 if unlimited
    double offered_slots
    PlanSpec plan
    ScaleSpec scale
    PriceSpec price

cdef struct NodeSpec:
    i32 pool
    i32 name
    bint dropped
    bint closed
    i64 capacity
    i64 slots

cdef struct GaugeSpec:
    i32 pool
    i32 node  # or NONE
    bint dropped
    double limit

cdef struct DivertSpec:
    i32 pool  # NONE ends the list
    i64 above_units
    i64 above_cost
    i64 above_rows

cdef struct SizeSpec:
    i64 from_cost
    i64 units  # NONE ends the list

cdef struct OffloadSpec:
    i32 percent
    i64 min_cost
    Span pools  # in `members`

cdef struct RuleSpec:
    Span conditions  # each a sorted span of terms in `members`; the request must have a term of each
    i64 from_us      # the time of day at which it starts to match
    i64 length_us    # and for how long
    Settings settings

cdef enum:
    RECALLED_FIELDS = 6

cdef struct Verdict:  # what the rules give a request with certain terms
    u64 terms         # packed
    u64 given
    i64 value[RECALLED_FIELDS]  # of those fields, in order

cdef struct Tables:
    const PoolSpec* pools
    const GroupSpec* groups
    const NodeSpec* nodes
    const GaugeSpec* gauges
    const OffloadSpec* offloads
    const DivertSpec* diverts
    const SizeSpec* sizes
    const WindowSpec* windows
    const OffsetSpec* offsets
    const RuleSpec* rules
    const Span* conditions
    const Span* postings  # by term, which is one value of one attribute: the rules to try, in `members`
    const i32* members
    Span unposted         # the rules that have no term
    Verdict* verdicts     # the only part that changes: recent ones, by a hash of their terms
    i32 verdict_bits      # of that hash
    i32 term_bits         # a verdict packs each term into this many
    i32 recalled_terms    # and so holds this many; -1 if rules look at the time, and no verdict lasts
    i32 pool_count
    i32 group_count
    i32 node_count
    i32 gauge_count
    i32 offload_count
    i32 rule_count
    i32 default_group
    i32 most_nodes        # of any pool
    i32 most_replicas
    bint has_keys


cdef inline u64 bit(size_t field) noexcept nogil:
    return (<u64>1) << field


cdef inline bint has(const Settings* settings, int field) noexcept nogil:
    return (settings.given >> field) & 1U


cdef inline void put(Settings* settings, int field, i64 value) noexcept nogil:
    settings.given |= bit(field)
    settings.value[field] = value


cdef inline void copy_given(Settings* target, const Settings* source) noexcept nogil:
    cdef u64 fields = source.given
    target.given = fields
    while fields:
        target.value[lowest_bit(fields)] = source.value[lowest_bit(fields)]
        fields &= fields - 1


cdef inline i64 given_or(const Settings* settings, int field, i64 default) noexcept nogil:
    return settings.value[field] if has(settings, field) else default


cdef inline i64 setting(const Ask* ask, const GroupSpec* group, int field) noexcept nogil:
    # The cascade: request and rules, then group and pool.
    return given_or(ask, field, group.settings.value[field])


cdef inline bint has_nodes(const PoolSpec* pool) noexcept nogil:
    return pool.nodes.start != pool.nodes.stop
