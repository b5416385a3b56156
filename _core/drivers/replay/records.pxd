# What a replay remembers, beside the engine's own state. Times are microseconds on the log's clock.

from base cimport i32, i64, u8, u32, u64
from containers.arena cimport Arena
from containers.heap cimport Heap
from containers.stock cimport Stock
from containers.tournament cimport Tournament
from containers.tree cimport Branch, Tree
from engine.records.settings cimport FIELD_COUNT, MAX_AMOUNTS
from engine.records.state cimport Engine

cdef enum Status:  # why the loop has returned
    DONE
    PAUSE      # there is more to do, but Python gets a turn, to look for Ctrl-C or to watch
    NO_MEMORY
    TOO_LATE   # the clock would pass LAST_US

cdef struct Column:    # one keyword of a request, for each row
    const i64* values
    size_t field       # the keyword's place in `Settings`

cdef struct Rows:  # some rows of a log, encoded for one policy. A missing value is ABSENT, and a missing column NULL
    i64 count
    i64 first                    # the first row's number in the log, if the rows follow each other there
    const i64* numbers           # or else the number of each row
    const i64* arrival_us
    const i64* duration_us
    const i64* out_of_memory     # 1 if the row's first attempt fails for lack of memory
    const i64* resize_after_us   # how long after its start the row asks for another grant
    const i64* resize_to         # and the units that it asks for
    u64 given                    # a bit for the field of each of `columns`
    Column columns[FIELD_COUNT]  # they end at the first whose `values` is NULL
    const i64* groups            # that of the groups, once more
    # What rules match. A term is the code of one value of one attribute, such as user = "dbt".
    int text_count               # the columns that have one text for each row
    const i32* terms             # those columns, one after another; NONE where no rule knows the text
    int set_count                # the columns that have several texts for each row: roles, and tags as dicts
    const i32* sets              # those columns, one after another, as the number of each row's set of terms
    const i32* set_starts        # set n is `set_terms` from set_starts[n] up to set_starts[n + 1]
    const i32* set_terms
    const i64* keys              # a column of tenants' keys for each `TenantSpec.key_source`, one after another

cdef struct Job:  # the work behind a live request
    i64 row              # its number in the log
    i64 duration_us      # as the row gives it
    i32 leaf             # its place in `Replay.running`, once it has started
    # The rest is used only with `Replay.has_extras`, or by a later attempt.
    bint runs_out        # of memory, at its end. From its start on, only if this is a first attempt in its home pool
    i64 units            # as logged, or 0
    i64 resize_after_us  # as in `Rows`
    i64 resize_to
    i64 resizes_us       # when it will ask for that grant, or NEVER
    i64 ends_us          # when its work will be over. Under knees, see contention.pxd
    Branch* on_clock     # under knees, its place in `PoolClock.jobs`
    i64 wait_offset_us   # of a later attempt: the row's whole wait, less the time since this attempt's `submitted_us`

cdef struct Change:  # an operator's action, or a gauge's reading. forebay/replaying/changes.py writes these
    i64 time_us
    double reading
    i32 pool
    i32 node      # the node that an action is for, or NONE for the whole pool
    i32 override  # what an action does: an `Override`
    i32 gauge     # NONE in an action

cdef struct Brief:  # most of a row's outcome, in few bytes. forebay/replaying/outcomes.py makes columns of these
    u32 wait_us
    u32 run_us
    u32 granted
    u8 state
    u8 reason
    u8 route
    u8 moved_because

cdef struct Outlier:  # the numbers of a row that never ran, was rerun, or has one too large for its `Brief`
    i64 row
    double end
    double wait
    i64 granted

cdef struct Results:  # the result, as docs/replay.md describes it. Times are seconds
    Arena outliers  # in no particular order. All the rest is by row
    double* start
    Brief* briefs
    # These start as zeros, and a page of memory that nothing writes to costs neither time nor space.
    i32* group
    i32* pool
    i32* node  # the node's code plus one, so that 0 is no node
    double* lost
    double* first_wait
    u8* borrowed
    double* arrival  # NULL without sessions

cdef struct PoolClock:  # how far the work in one pool has come: see contention.pxd
    i64 work_us         # the clock's reading: the work that a job would have done, had it always run here
    i64 read_us         # the time of that reading
    double slowdown     # how many times longer work takes since then; at least 1
    Tree jobs           # the pool's running jobs, by the reading at which each is over
    i32 timed           # the one job of those that has its end in `Replay.running`, or NONE

cdef struct Sessions:     # see sessions.pxd
    Rows rows             # the whole log, in its own order
    const i64* next_rows  # by row: the next row of its session, or NONE. NULL if the log has no sessions
    const i64* pause_us   # by row: how long after the end of the row before it in its session it arrives
    Heap arrivals         # the rows whose arrival is known, and that are not yet submitted
    i64 until_us          # the next change of policy. Rows that arrive from then on wait for that policy
    i64 submitted         # how many rows have left `arrivals`

cdef struct Replay:
    Engine* engine
    Status status
    Status after_step     # DONE, or PAUSE for a watcher, so that the loop returns after every step
    bint has_extras       # there are speeds, knees, resizes, failures, restored rows, sessions, `used` or a watcher
    bint has_knees        # some policy of the replay has a knee
    double parallel       # the share of a duration that scales with the grant
    Arena jobs            # of Job, by the index of its request
    Tournament running    # jobs, by the time of their resize or else their end
    i32 coming_ends[2]    # jobs whose records are being fetched: see foresight.pxd, also for `last_heat`
    i32 last_heat
    Heap stopped          # jobs that the engine has told to stop
    const Change* change  # the next of the changes, which are in order of time
    const Change* changes_end
    i64 next_change_us    # when the next stopped job, change or row of a session is due, or NEVER
    Results results
    i32 has_places        # 0 for as long as every row has had 0 as its pool and `borrowed`
    i64 idle_epoch        # see stuck.pxd
    i64 unbatched_steps   # counts the steps that no batch of rows puts a bound on, so that the loop can pause
    i32* requests         # for a watcher, by row: the index of the row's latest request. Else NULL
    Arena clocks          # of PoolClock, by the pool's code. Empty without knees
    Stock branches        # for `Job.on_clock`
    Sessions sessions
    i32 used_count
    Column used[MAX_AMOUNTS]  # for each amount of the policy that the log has a `used` of: the whole log's values


cdef inline Job* job_at(const Replay* replay, i32 index) noexcept nogil:
    return <Job*>replay.jobs.data + index
