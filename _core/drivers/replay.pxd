# The host of a replay: it submits each row, and ends it when its time is up. docs/replay.md gives the order.

from libc.math cimport NAN, llrint

from base cimport ABSENT, LAST_US, NEVER, NONE, SECOND_US, i32, i64, u8
from codes cimport DRAINED, ENDED, HOST_FAILED, HOST_FINISHED, OUT_OF_MEMORY, QUEUED, STARTED, STOP, Hand, Reason
from containers.arena cimport Arena, arena_clear, arena_reserve
from containers.heap cimport Heap, heap_first, heap_remove, heap_reserve, heap_set
from engine.calls cimport end, is_live, reconsider, record, steer, submit
from engine.classify cimport classify
from engine.explain cimport why_waiting
from engine.grants cimport release
from engine.place cimport is_guest
from engine.resize cimport resize
from engine.state cimport (
    Engine, Event, Pool, Request, cell_at, cells_of, event_at, make_room, pool_at, pool_of, request_at,
    reserve_requests,
)
from engine.tables cimport FIELDS, KEY, UNITS, Ask, Tables, given_or, has_nodes, put
from engine.timers cimport fire_next, next_timer

cdef enum Status:
    DONE
    PAUSE      # so that Python can look for Ctrl-C
    NO_MEMORY
    TOO_LATE   # the clock would pass LAST_US

cdef enum:
    MAX_TERMS = 2054
    STEPS_BETWEEN_PAUSES = 1 << 20

cdef struct Rows:  # some rows of a log, encoded for one policy. A missing value is ABSENT, and a missing column NULL
    i64 count
    i64 first                  # the number of the first, if they follow each other
    const i64* numbers         # or else of each
    const i64* arrival_us
    const i64* duration_us
    const i64* out_of_memory
    const i64* resize_after_us
    const i64* resize_to
    int field_count
    int fields[FIELDS]
    const i64* values[FIELDS]
    int text_count
    const i32* terms           # text_count by count; NONE where rules do not know the text
    const i32* role_sets       # each row's roles are role_terms from role_starts[set] to role_starts[set + 1]
    const i32* role_starts
    const i32* role_terms
    const i64* keys            # key sources by count

cdef struct Job:  # the row behind a request
    i64 row
    i64 arrival_us
    i64 duration_us
    i64 units
    i64 lost_us
    i64 ends_us
    i64 resize_after_us
    i64 resize_to
    bint runs_out  # of memory, if its first attempt is at home

cdef struct Change:  # an action or a reading
    i64 time_us
    double reading
    i32 pool
    i32 node
    i32 hand
    i32 gauge  # NONE in an action

cdef struct Results:  # by row. The last three start as zeros, and are written only where they are not
    double* start
    double* end
    double* wait
    i64* granted
    i32* group
    i32* pool
    u8* state
    u8* reason
    u8* route
    u8* moved_because
    i32* node  # its code plus one
    double* lost

cdef struct Replay:
    Engine* engine
    double parallel
    Arena jobs    # by the index of their request
    Heap running  # by their next resize or their end
    Heap stopped
    const Change* change
    const Change* changes_end
    Results results
    i64 steps


cdef inline Job* job_at(const Replay* replay, i32 index) noexcept nogil:
    return <Job*>replay.jobs.data + index


cdef inline bint reserve_jobs(Replay* replay, i64 more) noexcept nogil:
    cdef Engine* e = replay.engine
    return e.requests.used + more <= replay.stopped.positions.size or (
        reserve_requests(e, more)
        and arena_reserve(&replay.jobs, e.requests.capacity)
        and heap_reserve(&replay.running, e.requests.capacity)
        and heap_reserve(&replay.stopped, e.requests.capacity)
    )


cdef inline i32 classify_row(const Tables* tables, const Rows* rows, i64 at, Ask* ask, i64 wall_us) noexcept nogil:
    cdef i32[MAX_TERMS] terms
    cdef i32 count = 0, column
    ask.given = 0
    for column in range(rows.field_count):
        if rows.values[column][at] != ABSENT:
            put(ask, rows.fields[column], rows.values[column][at])
    for column in range(rows.text_count):
        terms[count] = rows.terms[column * rows.count + at]
        count += terms[count] != NONE
    if rows.role_sets != NULL:
        for column in range(rows.role_starts[rows.role_sets[at]], rows.role_starts[rows.role_sets[at] + 1]):
            terms[count] = rows.role_terms[column]
            count += 1
    return classify(tables, ask, terms, count, wall_us)


cdef inline void add_key(const Tables* tables, const Rows* rows, i64 at, i32 home, Ask* ask) noexcept nogil:
    if tables.groups[home].key_source != NONE:
        put(ask, KEY, rows.keys[tables.groups[home].key_source * rows.count + at])


cdef inline void read_job(Job* job, const Rows* rows, i64 at, const Ask* ask) noexcept nogil:
    job.row = rows.first + at if rows.numbers == NULL else rows.numbers[at]
    job.arrival_us, job.duration_us, job.lost_us = rows.arrival_us[at], rows.duration_us[at], 0
    job.units = given_or(ask, UNITS, 0)
    job.runs_out = rows.out_of_memory != NULL and rows.out_of_memory[at] == 1
    job.resize_after_us = ABSENT
    if rows.resize_to != NULL and rows.resize_to[at] != ABSENT:
        job.resize_after_us, job.resize_to = rows.resize_after_us[at], rows.resize_to[at]


cdef inline i64 run_time(const Replay* replay, const Job* job, const Request* request) noexcept nogil:
    cdef double speed = pool_of(replay.engine, request).spec.speed, stretch = 1
    if replay.parallel and job.units and request.outcome.granted:
        stretch = 1 - replay.parallel + replay.parallel * job.units / request.outcome.granted
    elif speed == 1:
        return job.duration_us
    return llrint(min(job.duration_us * stretch / speed, 2.0 * LAST_US))


cdef inline void run_job(Replay* replay, i32 index) noexcept nogil:
    cdef const Engine* e = replay.engine
    cdef const Request* request = request_at(e, index)
    cdef Job* job = job_at(replay, index)
    cdef i64 next_us = max(request.outcome.started_us + run_time(replay, job, request), e.now_us)
    job.ends_us = next_us
    job.runs_out = job.runs_out and not request.is_rerun and not is_guest(e, request)
    if job.resize_after_us != ABSENT and job.resize_after_us < next_us - request.outcome.started_us:
        if request.outcome.started_us + job.resize_after_us >= e.now_us:
            next_us = request.outcome.started_us + job.resize_after_us
    heap_set(&replay.running, index, next_us, request.outcome.id)


cdef inline void write_row(Replay* replay, i32 index) noexcept nogil:
    cdef const Engine* e = replay.engine
    cdef const Request* request = request_at(e, index)
    cdef const Job* job = job_at(replay, index)
    cdef const Results* results = &replay.results
    cdef i64 row = job.row, started_us = request.outcome.started_us
    cdef i32 cell = cells_of(e, request)
    results.start[row] = NAN if started_us == NEVER else started_us / SECOND_US
    results.wait[row] = NAN if started_us == NEVER else (started_us - job.arrival_us - job.lost_us) / SECOND_US
    results.end[row] = e.now_us / SECOND_US
    results.granted[row] = request.outcome.granted
    results.group[row], results.pool[row] = request.outcome.home, request.outcome.pool
    results.state[row], results.reason[row] = request.outcome.state, request.outcome.reason
    results.route[row] = request.outcome.route
    if request.outcome.moved_because:
        results.moved_because[row] = request.outcome.moved_because
    if cell != NONE and cell_at(e, cell).next == NONE:
        results.node[row] = cell_at(e, cell).node + 1
    if job.lost_us:
        results.lost[row] = job.lost_us / SECOND_US


cdef inline void write_waiters(Replay* replay) noexcept nogil:
    # For the rows that are left when the clock stops.
    cdef const Engine* e = replay.engine
    cdef i32 index
    for index in range(e.requests.size):
        if is_live(request_at(e, index)):
            write_row(replay, index)
            replay.results.end[job_at(replay, index).row] = NAN
            replay.results.reason[job_at(replay, index).row] = why_waiting(e, request_at(e, index))


cdef inline void retire(Replay* replay, i32 index) noexcept nogil:
    write_row(replay, index)
    release(replay.engine, index)


cdef inline void read_events(Replay* replay) noexcept nogil:
    cdef Engine* e = replay.engine
    cdef const Event* event
    cdef i32 at
    for at in range(e.events.size):
        event = event_at(e, at)
        if event.kind == STARTED:
            run_job(replay, event.request)
        elif event.kind == STOP:
            heap_remove(&replay.running, event.request)
            heap_set(&replay.stopped, event.request, e.now_us, request_at(e, event.request).outcome.id)
        elif event.kind == ENDED:
            retire(replay, event.request)
    arena_clear(&e.events)


cdef inline void end_job(Replay* replay, i32 index, Reason how) noexcept nogil:
    cdef Engine* e = replay.engine
    cdef i32 again = end(e, index, how)
    if again == NONE:
        write_row(replay, index)
    else:
        job_at(replay, again)[0] = job_at(replay, index)[0]
        job_at(replay, again).lost_us = e.now_us - request_at(e, index).outcome.started_us
    release(e, index)


cdef inline void attend_running(Replay* replay) noexcept nogil:
    cdef i32 index = heap_first(&replay.running)
    cdef const Job* job = job_at(replay, index)
    if replay.engine.now_us < job.ends_us:
        heap_set(&replay.running, index, job.ends_us, request_at(replay.engine, index).outcome.id)
        resize(replay.engine, index, job.resize_to)
    else:
        heap_remove(&replay.running, index)
        end_job(replay, index, OUT_OF_MEMORY if job.runs_out else HOST_FINISHED)


cdef inline void attend_rarely(Replay* replay) noexcept nogil:
    cdef const Change* change = replay.change
    cdef i32 index
    if replay.stopped.size:
        index = heap_first(&replay.stopped)
        heap_remove(&replay.stopped, index)
        end_job(replay, index, HOST_FAILED)
        return
    replay.change += 1
    if change.gauge == NONE:
        steer(replay.engine, change.pool, change.node, <Hand>change.hand)
    else:
        record(replay.engine, change.gauge, change.reading)
        reconsider(replay.engine, change.pool)


cdef inline bint may_serve_again(const Pool* pool) noexcept nogil:
    # Whether time alone could get a pool to start its waiters, while nothing runs.
    if pool.is_open:
        return not pool.serving
    return (
        pool.hand < DRAINED
        and not pool.spec.dropped
        and not pool.gauges_over
        and (pool.open_nodes > 0 or not has_nodes(pool.spec))
        and (pool.in_service or pool.will_open)
        and pool.spec.budget_unit_us > 0
    )


cdef inline bint is_stuck(const Replay* replay) noexcept nogil:
    # Plans and budget days go on for ever, so the end has to be recognised.
    cdef const Engine* e = replay.engine
    cdef i32 code
    if replay.running.size or replay.stopped.size or e.request_timers.size or replay.change != replay.changes_end:
        return False
    if e.pool_timers.first_us <= e.now_us:
        return False
    for code in range(e.pools.size):
        if pool_at(e, code).use.queued and may_serve_again(pool_at(e, code)):
            return False
    return True


cdef inline Status run_until(Replay* replay, i64 limit_us, bint is_last) noexcept nogil:
    # Does everything that is due by `limit_us`. After the last row, it stops as soon as the rows have all ended.
    cdef Engine* e = replay.engine
    cdef i64 time_us
    while True:
        time_us = min(replay.running.first_us, next_timer(e), replay.stopped.first_us)
        if replay.change != replay.changes_end:
            time_us = min(time_us, max(replay.change.time_us, e.now_us))
        if time_us > limit_us:
            return DONE
        if is_last and (e.requests.used == 0 or limit_us == NEVER and is_stuck(replay) or time_us == NEVER):
            return DONE
        if time_us > LAST_US:
            return TOO_LATE
        replay.steps += 1
        if replay.steps % STEPS_BETWEEN_PAUSES == 0:
            return PAUSE
        if not (reserve_jobs(replay, 1) and make_room(e)):
            return NO_MEMORY
        e.now_us = time_us
        if time_us == replay.running.first_us:
            attend_running(replay)
        elif time_us != next_timer(e):
            attend_rarely(replay)
        elif not fire_next(e):
            return NO_MEMORY
        read_events(replay)


cdef inline Status run_rows(Replay* replay, const Rows* rows, i64* done) noexcept nogil:
    cdef Engine* e = replay.engine
    cdef Status status
    cdef Ask ask
    cdef i32 home, index
    cdef i64 at
    for at in range(done[0], rows.count):
        status = run_until(replay, rows.arrival_us[at], False)
        if status == DONE and not (reserve_jobs(replay, 1) and make_room(e)):
            status = NO_MEMORY
        if status != DONE:
            done[0] = at
            return status
        e.now_us = rows.arrival_us[at]
        home = classify_row(e.tables, rows, at, &ask, e.now_us + e.wall_offset_us)
        add_key(e.tables, rows, at, home, &ask)
        index = submit(e, home, &ask)
        read_job(job_at(replay, index), rows, at, &ask)
        if not is_live(request_at(e, index)):
            retire(replay, index)
        elif request_at(e, index).outcome.state != QUEUED:
            run_job(replay, index)
        read_events(replay)
    return DONE
