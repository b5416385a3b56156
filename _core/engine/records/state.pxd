# Everything that the engine remembers. Times are microseconds on the host's clock, unless they say Unix time.
#
# Accounts, queues and side records never move, so they point at each other. Requests move when their array grows, so
# they are linked by index. Only drivers grow that array, between calls, so a `Request*` is good within one call.
#
# A field named `spec` has what the policy says of its record. A `Room` is a number of units and one of slots. A
# `Branch` is a record's entry in a `Tree`, and a `Link` its entry in a list, or the list itself: see containers/.

from base cimport i32, i64, u16, u32, u64, u8
from codes cimport Override
from containers.agenda cimport Agenda
from containers.arena cimport Arena
from containers.ring cimport Link
from containers.stock cimport Stock
from containers.timeline cimport Moment, Room
from containers.tree cimport Branch, Tree
from containers.wide cimport Wide
from engine.records.policy cimport (
    AccountSpec, GaugeSpec, GroupSpec, HoldingSpec, Limits, NodeSpec, OffloadSpec, Policy, PoolSpec, RateSpec,
)
from engine.records.settings cimport MAX_AMOUNTS, Settings

cdef enum:
    # A waiter's target says where it can run. It is NONE in a pool without nodes, a node's code, or one of these.
    EVERY_NODE = -2
    ANY_REPLICA = -3  # only of a queue: see `Queue`
    WITHIN_RESERVE = -4  # only of a queue, for the second line of offers: see queues/__init__.pxd
    ANY_NODE = -5     # any node that is large enough. Lower numbers encode which nodes are too small

cdef enum:
    OWED = 64  # above every priority. It is added to that of a waiter whose group is owed its reserve
    AFTER_POOLS = 1 << 30  # a timer with this `order`, or more, fires after the pools' timers of its instant
    KEPT_POOL_EVENTS = 1000  # a host that does not read its events loses all but this many of each pool's

cdef enum Kind:  # of an account, in the order of the reasons KEY_SLOTS, GROUP_SLOTS and POOL_SLOTS
    TENANT
    GROUP_ACCOUNT
    POOL_ACCOUNT
    NODE_ACCOUNT

cdef enum Phase:
    DOWN
    STARTING
    UP

cdef enum Flag:  # of a request
    TOPS_UP = 1             # it may take spare units when it starts
    FELL_BACK = 2           # it has used its one fallback
    REFUSED_WHEN_SPENT = 4  # its `when_spent` is "refuse"
    IN_QUEUE = 8            # False for a waiter only between a reload that made it too large and its refusal
    IS_METERED = 16         # a rate, `everywhere`, `fair_by`, `adapt` or eviction applies. It has a side record

cdef struct Use:
    i64 units         # granted
    i64 running       # requests that hold a grant
    i64 queued        # waiters
    u64 queued_units  # their needs. This may wrap for a moment in a reload, before the queues are cut to their limits

cdef struct Bucket:  # the tokens of one rate: see accounts/rates.pxd
    Bucket* next     # of the same account
    const RateSpec* spec
    Wide missing     # how far it is below full, in token-microseconds
    i64 read_us      # `missing` is correct as of this time
    i32 holder       # the earliest head of the account's queues whose need it lacks, or NONE
    Branch timer     # for when it will hold that need

cdef struct Ratio:  # a level of service: `service` divided by `weight`
    i64 service
    i64 weight

cdef struct Fairness:     # see accounts/fairness.pxd
    i64 turn              # from `Engine.last_turn`. Of accounts that have had the same, the lower goes first
    i64 service           # what it has had, as `fair_by` counts
    Ratio clock           # the level that its children have reached
    Ratio highest         # the highest level that any child has had
    i64 last_run_us       # the run time of its last request, or NONE. It stands in for a missing `estimate`
    i64 since_policy      # the number of the policy since which these counters have run
    i64 waited_in_reload  # equals `Engine.reloads` while a reload has taken its waiters out
    bint was_at_limit     # after its last start, its own limits or rates would have stopped another such request

cdef struct Round:  # of `adapt`: see accounts/adapting.pxd
    i64 number      # its members have this in `Extra.round`
    i64 size        # how many requests it takes
    i64 started     # how many it has taken
    i64 good        # members that ended within the target time
    i64 slow        # members that outlasted it, or were lost or overloaded
    bint held_back  # the limit has kept a request from starting

cdef struct Holding:  # an account's books for one named resource. See accounts/resources.pxd
    i64 use        # held by running work
    i64 kept       # as in `Account`
    i64 elsewhere  # as in `Account`
    HoldingSpec spec

cdef struct Account:  # limits and use: the first part of a pool, group, tenant or node. See accounts/__init__.pxd
    # What every request reads comes first, so that it fills few lines of the processor's cache.
    Account* parent   # NULL for a pool or node
    Use use           # of everything beneath it
    u8 kind           # a `Kind`
    u8 depth          # how many accounts its path has, itself included
    u8 is_limited     # False for a group with neither `capacity` nor `slots`, which never stops a request
    u8 has_reserves   # this account or one above it has a firm reserve
    u8 offers_follow_use  # a change of use can change what this account, or one above it, offers: see queues/
    u8 is_metered     # it, or an account above it, makes its requests IS_METERED
    u16 limited_above  # the resources that the accounts above it limit
    Limits limit      # in force now. For a tenant with `everywhere`, less what it holds in other pools
    Queue* queues     # a list, by `next`
    Group* group      # the group that it is, or is a tenant of; NULL for a pool or node
    Pool* pool        # the pool that it is or is in; NULL for a node
    const AccountSpec* spec
    Room kept         # its load less its use: unused firm reserves beneath it, and the needs of preempting waiters
    Holding* holdings  # an array, by amount. Only in a pool that names resources
    Account* adapting  # the account on its path that has `adapt`, or NULL
    Bucket* buckets   # a list, with one for each rate
    i64 topped_up     # the part of `use.units` that is top-ups, and so never counts against a reservation
    i64 mean_run_us   # a moving average, for `retry_after`; 0 before any request has ended, and in a replay
    Fairness fair
    Roster* rosters   # a list, by `next`. Only while its pool `has_rosters`
    Moment* ending    # under backfill: when its running work is expected to end
    Room wanted       # the limits that `set_limit` or `adapt` have asked for
    Room elsewhere    # of a tenant with `everywhere`: what it holds in other pools
    Tree evictable    # with `when_full = "evict"`: all waiters beneath it, by priority and age
    Round round       # only if it has `adapt`

cdef struct Queue:       # some of one account's waiters, that are alike. See queues/__init__.pxd
    # What a walk through an account's queues reads comes first, in one line of the processor's cache.
    Queue* next          # among the account's queues
    Pool* pool           # that they wait in. It is not the account's own for guests whose home's limits follow them
    i32 target           # ANY_REPLICA makes it a spill queue, a second queue for the waiters that may go to a replica
    u8 draws             # as `Request.draws`, which is the same for all its waiters
    u8 holds             # the named resources that its waiters need
    u8 is_behind         # its head is held back for a named resource: see queues/holds.pxd
    u8 lingers           # it is kept when it is empty, because it will soon be needed again
    u64 occupied         # a bit for each priority that has a list in `first`
    Tree offers          # the heads of the queues beneath it
    Tree late            # its own waiters that did not come in order of age, and so are in no list
    Account* account
    Tree* above          # where this queue offers its head: `parent.offers`, or one of the pool's trees
    i64 members          # its own waiters, and the queues that have it as their parent
    Queue* parent        # the queue for the same waiters in the next account on their way, or NULL at the top
    Branch offer         # its head, in `above`
    Branch reserve_offer  # its head again, in `above_reserve`
    Tree* above_reserve  # of a group's queue: the pool's `within_reserve`, or `reserve_parent.offers`. Else NULL
    Queue* reserve_parent  # the parent's second line, unless that is the pool's `within_reserve`
    Branch in_order      # for a moment, while its account's heads are put in order
    Link in_pool         # in the pool's `queues`
    i32 first[64]        # its own waiters: for each priority a circular list, oldest first

cdef struct Roster:      # the preemptible work beneath one account that holds the same resources: queues/rosters.pxd
    Roster* next         # among the account's rosters
    Roster* parent       # the roster for the same resources in the parent account, or NULL in a pool
    Account* account
    u32 holds            # the resources that its work holds
    bint is_hidden       # the present search has ruled it out
    Roster* next_hidden  # in `VictimSearch.hidden`
    Tree members         # the account's own work, with no owner, and the offers of the rosters beneath
    Branch offer         # its first member, in the parent's `members`

cdef struct Tenant:        # one value of a key of a group's `per`
    Account account
    Tenant* next_in_table  # among those with the same hash
    i64 key                # the number that the driver has given to that value
    i64 requests           # live ones that count in it
    i64 children           # the tenants beneath it
    i32 identity           # see `TenantSpec`
    i32 level              # its place in the list of `per`
    Link link              # in `Tenants.all`

cdef struct Tenants:  # a hash table, by parent account and key
    Tenant** heads
    int bits          # it has 2 ** bits heads
    Link all
    Stock records

cdef struct Bill:  # ended work of one home group in one pool
    i32 group
    i32 pool
    double unit_us       # grants times run times
    double slot_us       # slots times run times
    double spend
    i64 preempted        # how many of the requests were victims
    double preempted_us  # and how long those ran
    double named_us[MAX_AMOUNTS]  # likewise by amount, for replays. Only its growth under one policy has meaning

cdef struct Ledger:  # a bill, and the links by which it is found
    Bill bill
    Branch entry  # in the home group's `ledgers`
    Link link     # in the engine's `ledgers`

cdef struct Stopping:       # the sum of one group's work that is stopping
    Room held
    i64 topped_up           # the part of `held.units` that is top-ups
    i64 named[MAX_AMOUNTS]  # named resources, by amount
    Link in_pool            # in the pool's `stopping_groups`, unless there is none

cdef struct Group:
    Account account
    GroupSpec spec
    Ledger* last_ledgers[2]  # a cache: the one last used for work at home, and for work elsewhere
    bint is_metered          # its account is, or its tenants are
    i64 busy_tenants         # its innermost tenants that have live requests
    i64 most_busy_tenants    # the peak of that, for a replay's summary
    i64 evicted              # how many waiters whose home it is gave way to a newcomer
    Tree ledgers             # by pool
    Link in_pool             # in the pool's `groups`
    i64 requests             # under dominant-resource fairness: the live ones beneath it
    i64 live_weight          # and the summed weights of its children that have any
    i64 ripe_waiters         # its waiters whose `preempt_after` has passed
    Link as_ripe             # in the pool's `ripe_groups`, while it has any
    Stopping stopping        # while the pool `has_rosters`

cdef struct Meter:  # a pool's time and hourly bill
    i64 read_us      # the other fields are correct as of this time
    i64 up_since_us  # when it last came up
    i64 up_us        # its total time up
    i64 closed_us    # its total time closed
    i64 starts       # how often it has come up
    double spend
    double offered_unit_us  # capacity times the time up
    double offered_slot_us  # slots times the time up

cdef struct Budget:
    i64 read_us        # `spent_unit_us` is correct as of this time
    i64 spent_unit_us  # today
    i64 day_ends_us    # Unix time
    bint is_spent      # as of the last `update_pool_state`

cdef struct Pool:  # a pool, or one replica of a pool
    Account account
    bint serving          # it is open and up, so that work can start
    bint is_watched       # `update_pool_timer` has something to do when its requests change
    bint counts_elsewhere  # its grants also count towards a budget, or in a forecast for backfilling
    i32 running           # a list of the requests that hold a grant, by `next`. NONE ends it
    Tree candidates       # the heads of queues that no tenant's or group's limit stops
    Tree within_reserve   # those of them that would take nothing from the pool's shared capacity
    Tree spill_candidates  # like `candidates`, for the spill queues
    Tree waiters          # under fit and backfill, all waiters in queue order
    i64 spread_waiters    # those whose target is EVERY_NODE
    bint is_pending       # it is in `Engine.pending_pools`
    Pool* next_pending    # in that list
    i64 may_spill         # waiters in its spill queues
    Link queues           # of all its accounts
    Link groups           # parents before their children
    Link ripe_groups      # those that have a waiter whose `preempt_after` has passed
    Link stopping_groups  # those that have work that is stopping, while it `has_rosters`
    Tree preempting       # the waiters that have stopped others, in the order in which they did
    bint has_rosters      # from its first search for victims until the next reload
    Branch search_timer   # for when a waiter can preempt
    Tree free_nodes       # its open nodes that have a free slot, in the order in which they are chosen
    Link guests           # the side records of waiting guests, but for those that name a node
    i32 open_nodes
    i32 running_without_node  # work from before a reload gave the pool nodes
    i32 gauges_over       # its own gauges that read above their watermark
    Phase phase
    Override override     # what an operator has set by hand
    bint in_plan          # it has no plan, or is inside a window of it
    bint is_leading       # a window of its plan starts within the lead time
    bint will_open        # its plan has another window
    bint in_service       # see pools/__init__.pxd, also for `is_open`
    bint is_usable        # it is open, apart from its budget
    bint is_open
    bint stops_work       # it is paused, or outside a plan that stops work, and has told its work so
    bint is_hosted        # the host must complete the start that is under way
    bint was_started      # it has left the phase DOWN at some time, so snapshots show it
    i32 failures          # of its replicas' starts, in a row
    # Its timer is set to the earliest of these times and its budget's.
    i64 plan_at_us        # its plan opens or closes it, or the lead time begins
    i64 ready_at_us       # its start ends
    i64 idle_at_us        # it has been idle for long enough to go down
    i64 retry_at_us       # its back-off ends
    i64 resume_at_us      # now, if memory ran out while its waiters were starting
    i64 evicted           # waiters that gave way to a newcomer
    i64 unread_events     # for drivers, which count with it while they drop old events
    i64 stuck_in          # for replays: the last `idle_epoch` in which it was serving, and started no waiter
    Branch timer          # in `Engine.account_timers`
    Budget budget
    Meter meter
    PoolSpec spec

cdef struct Node:
    Account account
    Node* shape       # the first node of its pool that has the same limits
    u64 held_in_walk  # equals `Engine.walk` while an earlier waiter holds it
    Branch entry      # in its pool's `free_nodes`. At this place, what a search reads of it is in one line of the cache
    bint is_open
    bint is_drained
    NodeSpec spec
    i32 gauges_over   # its gauges that read above their watermark
    i32 open_alike    # only in a `shape`: how many nodes of that shape are open
    u64 alike_held_in_walk  # only in a `shape`: as `held_in_walk`, for all nodes of that shape
    Link guests       # the side records of waiting guests that name this node

cdef struct Gauge:
    double reading  # negative before the first
    GaugeSpec spec

cdef struct OffloadCursor:
    i32 counter  # gains the offload's percent with each request, which is sent on when this reaches 100
    i32 next     # the position in `spec.pools` that is tried first
    OffloadSpec spec

cdef struct Outcome:  # what a ticket shows
    i64 id            # counts submissions from 1; 0 in a free record
    i64 submitted_us
    i64 started_us    # or NEVER
    i64 granted
    i32 home          # its home group
    i32 pool
    u8 state
    u8 reason         # not of a waiter, whose reason is worked out when it is asked for
    u8 route
    u8 moved_because  # the reason for which it left another pool, or 0
    u8 priority
    u8 borrowed       # it started beyond its group's reservation
    u8 is_rerun
    u8 full_queue     # if it was refused as `queue_full`: see `full_queue` in accounts/limits.pxd

cdef struct Request:
    i32 next          # in its queue's list while it waits, and in its pool's `running` afterwards
    i32 previous
    Outcome outcome
    i64 need          # on each node while it waits, and in all while it runs
    i64 run_timeout_us
    Account* account  # the innermost that it counts in: its tenant, or else its group
    Extra* extra      # or NULL
    i32 node          # its target while it waits. Then its one node, EVERY_NODE for `extra.nodes`, or NONE
    u8 rank           # its priority, or 0 in a pool with `ignore_priority`
    u8 flags          # a set of `Flag`
    u8 draws          # a bit for each amount that it needs and that a bucket on its way limits
    u8 scheduled_end  # the reason for which its timer will end or stop it, or 0: see `schedule_end`

cdef struct NodeGrant:  # one of the nodes that a request runs on
    NodeGrant* next
    i32 node

cdef struct Listing:  # a waiter's entry in one account's `evictable`
    Listing* next
    Account* account
    Branch entry

cdef struct Refusal:  # see lifecycle/refusals.pxd
    i64 retry_after_us
    i32 kind          # of the account whose limit it was
    i32 depth         # of that account
    i32 rate          # which of that account's rates, or NONE

cdef struct Extra:          # the side record of a request that uses a rarer feature. Most have none
    Settings asked          # its own and its rules' settings, for what happens to it later
    NodeGrant* nodes        # if it runs on several
    u32 holds               # the named resources that it needs, of those that count in its pool
    i32 copies              # the nodes that it runs on, and at least 1: it holds its resources on each
    double resized_unit_us  # what its earlier grants add to its present grant times its run time
    i64 first_id            # its place in the order of submission: its id or, once requeued, its first ticket's
    Account* home           # of a guest whose home's limits follow it: its tenant or group there. Else NULL
    i64 policy_at_start     # the number of the policy under which it started; 0 if it had no side record then
    i64 service             # what its start counted under `fair_by`, or NONE
    i64 round               # the number of the round of `adapt` that it belongs to, or 0
    i64 lease_us            # the length of its lease, or NEVER
    i64 lease_ends_us
    i64 slow_at_us          # when it counts as slow in that round, or NEVER
    i64 ripens_us           # when it may preempt, or NEVER
    u8 is_ripe              # `ripens_us` has passed while it waited
    u8 is_preempting        # it has stopped others, and waits for them to end
    u8 is_preemptible
    u8 requeues             # its setting `requeue`
    u8 was_stopped          # by the host, after which it never requeues
    i32 rerun               # the pool to rerun it in, or NONE
    i64 replica_need        # its need on a replica; NONE if it may not spill
    Queue* spill_queue      # if it waits in one
    Listing* listings       # a list of its entries in the accounts' `evictable`
    Roster* roster          # that it is in while it runs, or NULL
    i32 request             # the index of the request that this belongs to
    i32 next_victim         # in a list that a search makes
    i64 preempted_for       # of a victim: the id of the waiter that stopped it
    Refusal refusal
    i64 deadline_us         # with `ripens_us`, the end of its queue timeout
    Link as_guest           # in its pool's or node's `guests`
    Branch late_entry       # in its queue's `late` or its pool's `preempting`; while it runs, in its roster
    Branch pool_entry       # in its pool's `waiters`
    Branch spill_entry      # in its spill queue's `late`

cdef struct Event:
    i64 time_us
    i32 kind
    i32 request  # NONE in a pool's event
    i32 pool

cdef struct Engine:
    const Policy* policy
    i64 now_us
    i64 wall_offset_us  # Unix time less the host's
    i64 last_id         # of the latest request
    u64 walk            # counts the searches for a waiter on nodes. A node with this number is held back
    bint has_begun      # the first call has started the clock
    bint has_host       # False in a replay, where no lease lapses and no replica's start fails
    bint has_failed     # a replay has run out of memory. It cannot go on, since late starts could change its result
    bint is_evicting    # an evicted waiter is on its way to its fallback
    i32 submitting      # the request that the present call returns to the host, which therefore needs no events
    i32 unqueued        # a circular list of the waiters that are not IN_QUEUE, or NONE
    i64 steps_left      # that memory is reserved for: see memory.pxd
    i64 request_room    # how many requests have memory reserved, with their timers
    Arena requests
    Arena events        # the driver reads and clears them
    Agenda request_timers
    Tree account_timers   # of pools, buckets and searches for victims
    i64 account_timer_us  # the earliest of those, or NEVER
    i64 refill_timers     # how many of them are buckets'
    Pool* pending_pools   # a list of those whose waiters must be considered, since a limit that they share has changed
    Branch resume_timer   # due at once, when a bucket's refill has put pools into `pending_pools`
    i64 metered_waiters   # how many waiters are IS_METERED
    i64 last_turn         # the latest `Fairness.turn` given out
    i64 last_round        # the latest `Round.number`
    i64 last_preemption   # counts preemptions, to keep each pool's `preempting` in order
    i64 reloads           # odd while one is under way, and even afterwards; never 0
    Tenants tenants
    Link ledgers          # of all groups
    # By code. The first three hold addresses.
    Arena pools
    Arena groups
    Arena nodes
    Arena gauges
    Arena offloads
    # Where the records come from.
    Stock pool_records
    Stock group_records
    Stock node_records
    Stock queue_records
    Stock ledger_records
    Stock extras
    Stock node_grants
    Stock moments
    Stock buckets
    Stock listings
    Stock holdings
    Stock rosters
    AccountSpec no_account  # of the groups that a policy has dropped
    Settings no_settings    # likewise
