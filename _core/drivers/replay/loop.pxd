# The replay's one loop. Each step does the one thing that is due first. Of things that are due at the same instant, a
# running job comes first, then the engine's timers, stopped jobs, actions and readings, and last the arrivals.

from base cimport LAST_US, NEVER, NONE, i32, i64, rarely
from codes cimport QUEUED, RUNNING, Override
from containers.tournament cimport earliest_time, tournament_settle
from drivers.replay.foresight cimport MANY_RUNNING, look_ahead, look_past_end
from drivers.replay.jobs cimport (
    close_row, find_next_change, read_events, reserve_jobs, start_job, step_running, step_stopped,
)
from drivers.replay.records cimport DONE, NO_MEMORY, PAUSE, TOO_LATE, Change, Replay, Rows, Status
from drivers.replay.rows cimport cell, classify_row, put_keys, read_job
from drivers.replay.sessions cimport take_arrival
from drivers.replay.stuck cimport is_stuck
from engine.inspect.foresight cimport MANY_GROUPS
from engine.lifecycle.calls cimport reconsider, record, steer, submit
from engine.lifecycle.timers cimport fire, next_timer, set_clock
from engine.records.memory cimport make_room
from engine.records.settings cimport Settings
from engine.records.access cimport group_at, request_at
from engine.records.state cimport Engine

cdef enum:
    STEPS_BETWEEN_PAUSES = 1 << 16


cdef inline void submit_row(Replay* replay, const Rows* rows, i64 at) noexcept nogil:
    cdef Engine* e = replay.engine
    cdef Settings asked
    cdef i32 home = classify_row(e.policy, rows, at, &asked, e.now_us + e.wall_offset_us), index
    put_keys(e.policy, rows, at, &group_at(e, home).spec, &asked)
    index = submit(e, home, &asked)
    read_job(replay, index, rows, at, &asked)
    if request_at(e, index).outcome.state == RUNNING:
        start_job(replay, index)
    elif rarely(request_at(e, index).outcome.state != QUEUED):
        close_row(replay, index)


cdef inline void apply_change(Engine* e, const Change* change) noexcept nogil:
    if change.gauge == NONE:
        steer(e, change.pool, change.node, <Override>change.override)
    else:
        record(e, change.gauge, change.reading)
        reconsider(e, change.pool)


cdef inline void step_other(Replay* replay) noexcept nogil:
    # Any step but that of a running job, or of a row from a batch.
    cdef Engine* e = replay.engine
    replay.unbatched_steps += 1
    if replay.unbatched_steps % STEPS_BETWEEN_PAUSES == 0:
        replay.status = PAUSE
    if next_timer(e) == e.now_us:
        fire(e)
        return
    if replay.stopped.size:
        step_stopped(replay)
    elif replay.change != replay.changes_end and replay.change.time_us <= e.now_us:
        apply_change(e, replay.change)
        replay.change += 1
    elif reserve_jobs(replay, 1):
        submit_row(replay, &replay.sessions.rows, take_arrival(replay))
    else:
        replay.status = NO_MEMORY
    find_next_change(replay)


cdef inline i64 next_due(const Replay* replay) noexcept nogil:
    # The time of the next step, unless a row of the batch arrives before it. Near NEVER if there is none.
    return min(earliest_time(&replay.running), next_timer(replay.engine), replay.next_change_us)


cdef inline bint have_all_ended(const Replay* replay) noexcept nogil:
    # Once the last batch is submitted.
    return replay.engine.requests.used == 0 and replay.sessions.arrivals.size == 0


cdef inline Status run(Replay* replay, const Rows* rows, i64* done, i64 limit_us, bint is_last) noexcept nogil:
    # Submits the rows from `done` on, each after all that is due by its arrival, and then does what is due by
    # `limit_us`. If no batch follows, it stops as soon as every row has ended or is stuck. After PAUSE, call it again.
    cdef Engine* e = replay.engine
    cdef i64 at = done[0], time_us
    replay.status = replay.after_step
    while True:
        if rarely(not make_room(e)):
            return NO_MEMORY
        time_us = next_due(replay)
        if rarely(at == rows.count):
            if time_us > limit_us or is_last and (have_all_ended(replay) or limit_us == NEVER and is_stuck(replay)):
                return DONE
            if time_us > LAST_US:
                return TOO_LATE
        elif time_us > rows.arrival_us[at]:
            if rarely(not reserve_jobs(replay, 1)):
                return NO_MEMORY
            e.now_us = cell(rows.arrival_us, at)
            if e.groups.size > MANY_GROUPS:
                look_ahead(e, rows, at)
            submit_row(replay, rows, at)
            read_events(replay)
            at += 1
            if rarely(replay.status != DONE):
                break
            continue
        set_clock(e, time_us)
        if rarely(time_us != earliest_time(&replay.running)):
            step_other(replay)
        else:
            if replay.running.leaves > MANY_RUNNING:
                look_past_end(replay)
            step_running(replay)
        read_events(replay)
        tournament_settle(&replay.running)
        if rarely(replay.status != DONE):
            break
    done[0] = at
    return replay.status
