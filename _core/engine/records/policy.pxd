# A policy as the engine reads it. forebay/_compile/ writes these structs, field for field. A `Spec` is the part of
# something that the policy fixes; state.pxd has the part that changes. UNLIMITED and NEVER stand for a key not set.

from base cimport NONE, i32, i64, u32, u64, u8
from containers.timeline cimport Room
from engine.records.settings cimport MAX_AMOUNTS, Settings, given_or

# A set of resources has a bit for each amount that the policy names, from bit 0, and these two.
cdef enum:
    UNITS_AT = MAX_AMOUNTS  # in an array by resource
    UNITS_BIT = 1 << UNITS_AT
    SLOTS_BIT = 2 << UNITS_AT

cdef enum:  # `fair_by` is an amount's field, NONE for requests, or one of these
    BY_UNITS_HELD = -2
    BY_UNIT_SECONDS = -3

cdef struct Span:  # a run of entries in one of the compiled policy's arrays
    i32 start
    i32 stop

cdef struct Limits:
    i64 capacity
    i64 slots
    i64 max_queued
    i64 max_queued_units

cdef struct RateSpec:
    i32 field         # of the amount, or NONE for requests
    i32 follows       # which of its owner's rates in the last policy passes its level on, or NONE
    i64 amount
    i64 period_us
    i64 burst
    i64 since_policy  # the number of the first policy that had it

cdef struct HoldingSpec:  # an account's keys for one named resource
    i64 limit
    i64 reserve
    i64 firm
    i64 largest           # of a leaf: the largest need that could ever start in it

cdef struct AccountSpec:  # what pools, groups, tenants and nodes have alike
    Limits limits
    Room reserve          # what it is guaranteed. For a parent without the key, the sum of its children's
    Room firm             # the part of its own `reserve` that it does not lend, and that its parent keeps for it
    Room floor            # what its children claim when idle, and so the least that `set_limit` can leave it
    Span holdings         # in `holdings`, one for each amount; empty in a pool that names no resource
    u32 named_limits      # the named resources that it limits
    bint has_firm         # of any resource
    i64 weight            # its claim beside its siblings, under the fair order
    Span rates            # in `rates`
    bint everywhere       # of a tenant: its slots and capacity count its work in all pools
    bint evicts           # it has a queue limit, and `when_full` is "evict"
    i64 target_us         # of `adapt`; NEVER without
    i64 min_slots

cdef struct TenantSpec:  # one entry of a group's `per`
    AccountSpec account  # each tenant gets these limits
    i32 key_source       # which attribute or tag tells the tenants apart: an index for the driver
    i32 identity         # the same in two policies if they tell the tenants apart in the same way

cdef struct GroupSpec:
    const Settings* settings  # its own over its ancestors' and its pool's. Siblings with the same keys share these two
    const AccountSpec* account
    i64 largest        # the largest need that could ever start in this group; -1 if none could
    i32 code
    i32 pool           # NONE if the policy has dropped the group
    Span tenants       # in `tenants`, outermost first; empty without `per`
    i32 heir           # the group that has its name now. That is another if a pool has become a group, or the reverse
    i32 parent         # a group, or NONE
    u8 has_children
    u8 limits_follow   # it, its tenants or its ancestors have limits that also bind its guests in other pools
    u8 tenants_evict

cdef struct WindowSpec:
    i64 start_us    # Unix time or, if the window repeats, the time since local midnight
    i64 end_us
    u32 weekdays    # a bit for each day, from Monday. With any bit here or in the next, the window repeats
    u32 month_days  # a bit for each day, from bit 1. Bit 0 is the month's last day

cdef struct OffsetSpec:  # a time zone is a list of these
    i64 from_local_us    # from this local time on,
    i64 offset_us        # local time is this far ahead of UTC

cdef struct PlanSpec:
    bint present
    bint stops    # whether running work is told to stop when a window closes
    Span windows
    i64 from_us   # the range of Unix time in which the plan is valid
    i64 until_us
    i64 lead_us   # how long before a window the pool starts

cdef struct ScaleSpec:
    i32 max_replicas  # 0 without `scale`
    i32 above_queued
    i64 deadline_us   # for a replica's start. NEVER unless the host provisions replicas
    i64 backoff_us
    i64 max_backoff_us

cdef struct PriceSpec:
    double per_unit_us  # for each unit granted
    double per_us       # while the pool is up
    i64 minimum_us

cdef struct PoolSpec:     # of a pool, or of one replica of a pool
    i32 code
    i32 group             # its own group, in which guests count
    i32 order
    u8 priority_mask      # 0 under `ignore_priority`
    i32 path              # see paths.pxd
    bint dropped          # the policy no longer has it, and it stays only until its work ends
    bint is_elastic       # it has replicas, a budget or suspension, so its timer depends on its requests
    bint rounds_down
    i64 increment
    i64 max_grant
    bint takes_top_ups
    bint may_preempt      # its other keys allow it
    bint lends            # one of its groups does
    u32 resources         # the named ones that it, its groups, their tenants or its nodes name
    u32 shared_out        # those and units that dominant-resource fairness compares; 0 if the pool does not use that
    i64 totals[UNITS_AT + 1]  # by resource: the least of its own limit and the sum of its nodes'
    i32 pack              # the resource to pack, or NONE
    Span nodes            # their codes, in `members`
    Span nodes_by_name    # the same, in order of their names' codes
    Span shapes           # of those with the same limits, only the first. The largest come first
    Span node_sizes[UNITS_AT + 1]  # by resource: its nodes' different limits, ascending, in `node_sizes`
    AccountSpec account
    i64 ageing_us         # 0 without
    i32 fair_by
    i64 fair_since_policy  # the number of the first policy in which it had this `fair_by`
    i32 lookahead
    i64 patience_us
    i32 primary           # of a replica, its pool; else NONE
    i32 next_replica      # a pool's first replica, or a replica's next by number; else NONE
    i64 timer_order       # breaks ties between pools' timers
    i32 budget_pool       # the pool whose budget its grants count towards, or NONE
    bint counts_finished  # that budget counts only finished work
    i64 budget_unit_us    # for one day
    bint suspends
    i64 start_us          # how long it takes to wake or, as a replica, to start
    i64 idle_us           # how long it stays up with nothing to do
    Limits of_nodes       # the sum of its nodes' limits
    bint slots_are_nodes  # its nodes have fewer slots than the pool itself, so utilisation counts theirs
    Span zone             # in `offsets`
    double speed          # for replays, like `knee`
    double knee           # the units in use up to which work runs at full speed; infinite if not set
    double offered_units  # what utilisation is measured against; 0 if unlimited
    double offered_slots
    PlanSpec plan
    ScaleSpec scale
    PriceSpec price

cdef struct NodeSpec:
    i32 code
    i32 pool
    i32 name  # the code of its name, which nodes of other pools may share
    i32 position  # among its pool's nodes
    i32 shape     # the first of those that has the same limits
    bint dropped
    bint closed
    AccountSpec account

cdef struct GaugeSpec:
    i32 code
    i32 pool
    i32 node      # or NONE for the pool as a whole
    bint dropped
    double limit  # the watermark

cdef struct OffloadSpec:
    i32 code
    i32 percent
    i64 min_cost
    Span pools  # in `members`; empty if the policy has dropped this offload

cdef struct DivertSpec:
    i32 pool  # NONE ends the list
    i64 above_units
    i64 above_cost
    i64 above_rows

cdef struct SizeSpec:
    i64 from_cost
    i64 units  # NONE ends the list

cdef struct RuleSpec:  # A term is the code of one value of one attribute, such as user = "dbt"
    Span conditions    # each is a sorted span of terms in `members`, and the request must have a term of each
    i64 from_us        # the time of day at which the rule starts to match
    i64 length_us      # and for how long
    Settings settings

cdef enum:
    CACHED_FIELDS = 6

cdef struct Verdict:          # a cached result of the rules
    u64 terms                 # the request's terms, packed into one number
    u64 given                 # the fields that the rules set
    i64 value[CACHED_FIELDS]  # their values, in order

cdef struct Features:     # what a policy uses anywhere. memory.pxd works out from this what to reserve
    i32 units_field       # the amount's field that holds a request's need, if the policy names `units`; else NONE
    bint has_meters       # some requests are IS_METERED
    bint has_rates        # or `everywhere`
    bint bounds_needs     # it has `everywhere` or names an amount, so that a metered request could be too large
    bint limits_follow    # some group's do, and there is another pool for them to follow into
    bint has_backfill
    bint has_eviction
    u32 resources         # the named ones of all pools
    u32 held_everywhere   # the named resources that a `per` with `everywhere` limits
    i32 most_nodes        # of one pool
    i32 most_replicas     # of one pool
    i32 group_levels      # groups between a request and its pool
    i32 tenant_levels     # tenants between a request and its group
    i32 most_rates        # of one account

cdef struct Policy:
    i64 number  # counts the policies of one scheduler, from 1
    # These five are in order of code. They list what this policy has, and what it drops from the one before.
    const PoolSpec* pools
    const GroupSpec* groups
    const NodeSpec* nodes
    const GaugeSpec* gauges
    const OffloadSpec* offloads
    i32 pool_count
    i32 group_count
    i32 node_count
    i32 gauge_count
    i32 offload_count
    Span groups_downward  # positions in `groups`, parents before their children, in `members`
    # Spans and settings point into these.
    const TenantSpec* tenants
    const RateSpec* rates
    const HoldingSpec* holdings
    const i64* node_sizes
    const DivertSpec* diverts
    const SizeSpec* sizes
    const WindowSpec* windows
    const OffsetSpec* offsets
    const Span* conditions
    const i32* members    # lists of codes, terms and rules' numbers
    const RuleSpec* rules
    i32 rule_count
    const Span* postings  # by term: the rules to try for a request that has it, in `members`
    Span unposted         # the rules that have no term, and are tried for every request
    Verdict* verdicts     # the only part that changes: a cache, by a hash of the terms
    i32 verdict_bits      # the width of that hash
    i32 term_bits         # a verdict packs each term into this many bits
    i32 cached_terms      # and so holds this many terms; -1 if rules look at the time, so that no verdict lasts
    i32 default_group
    Features uses


cdef inline i64 setting(const Settings* asked, const GroupSpec* group, int field) noexcept nogil:
    # The cascade. `asked` has the request's own settings over its rules', and the group has its own over its pool's.
    return given_or(asked, field, group.settings.value[field])


cdef inline i32 length(Span span) noexcept nogil:
    return span.stop - span.start


cdef inline bint has_nodes(const PoolSpec* pool) noexcept nogil:
    return pool.nodes.start != pool.nodes.stop


cdef inline bint is_home(const GroupSpec* group) noexcept nogil:
    # Whether new requests can have it as their home.
    return group.pool != NONE and not group.has_children


cdef inline const GroupSpec* listed_group(const Policy* policy, i32 code) noexcept nogil:
    # A group's spec under a policy that need not be in force yet. NULL if that policy does not list the group.
    cdef i32 low = 0, high = policy.group_count, middle
    while low < high:
        middle = low + (high - low) // 2
        if policy.groups[middle].code < code:
            low = middle + 1
        else:
            high = middle
    return &policy.groups[low] if low < policy.group_count and policy.groups[low].code == code else NULL
