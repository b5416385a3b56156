# The life of a job: it starts when the engine starts its request, may ask to be resized, and finishes or fails.

from libc.math cimport llrint

from base cimport ABSENT, LAST_US, NEVER, NONE, i32, i64, rarely, usually
from codes cimport ENDED, HOST_FAILED, HOST_FINISHED, OUT_OF_MEMORY, STARTED, STOP, Reason
from containers.arena cimport arena_clear, arena_reserve
from containers.heap cimport heap_first, heap_pull, heap_push, heap_reserve
from containers.stock cimport stock_reserve
from containers.tournament cimport earliest_leaf, tournament_enter, tournament_leave, winning_item
from drivers.replay.contention cimport follow_load, join_clock, leave_clock, set_end, unknown_end
from drivers.replay.records cimport NO_MEMORY, Job, Replay, job_at
from drivers.replay.results cimport write_attempt, write_row
from drivers.replay.rows cimport read_used
from drivers.replay.sessions cimport continue_session, next_arrival
from engine.lifecycle.calls cimport end
from engine.lifecycle.grants cimport release
from engine.lifecycle.resize cimport resize
from engine.records.memory cimport reserve_requests
from engine.records.settings cimport Settings
from engine.records.access cimport event_at, is_guest, request_at
from engine.records.state cimport Engine, Event, Request


cdef inline bint reserve_jobs(Replay* replay, i64 more) noexcept nogil:
    # Makes room for more requests, and for one to spare, since a rerun is made before its first attempt is released.
    cdef Engine* e = replay.engine
    return usually(e.requests.used + more < replay.jobs.capacity) or (
        reserve_requests(e, more + 1)
        and heap_reserve(&replay.stopped, e.requests.capacity)
        and stock_reserve(&replay.branches, replay.has_knees * (e.requests.capacity - replay.branches.used))
        and arena_reserve(&replay.jobs, e.requests.capacity)
    )


cdef inline void find_next_change(Replay* replay) noexcept nogil:
    # The loop's rarer kinds of step share one time, so that an ordinary step makes one comparison for them all.
    replay.next_change_us = min(replay.stopped.first_us, next_arrival(&replay.sessions))
    if replay.change != replay.changes_end:
        replay.next_change_us = min(replay.next_change_us, max(replay.change.time_us, replay.engine.now_us))


cdef inline i64 run_time(const Replay* replay, const Job* job, const Request* request) noexcept nogil:
    # With its grant and its pool's speed, and without contention.
    cdef double speed = request.account.pool.spec.speed, stretch = 1
    if replay.parallel and job.units and request.outcome.granted:
        stretch = 1 - replay.parallel + replay.parallel * job.units / request.outcome.granted
    elif speed == 1:
        return job.duration_us
    return llrint(min(job.duration_us * stretch / speed, 2.0 * LAST_US))


cdef inline bint enter_running(Replay* replay, i32 index, i64 due_us) noexcept nogil:
    cdef Job* job = job_at(replay, index)
    job.leaf = tournament_enter(&replay.running, index, due_us, request_at(replay.engine, index).outcome.id)
    if rarely(job.leaf == NONE):
        replay.status = NO_MEMORY
    return job.leaf != NONE


cdef inline i64 plan_job(const Replay* replay, Job* job, const Request* request) noexcept nogil:
    # Returns the time of its resize or, without one, its end. A restored job started before now, so either may be past.
    cdef const Engine* e = replay.engine
    cdef i64 started_us = request.outcome.started_us
    job.ends_us = max(started_us + run_time(replay, job, request), e.now_us)
    job.runs_out = job.runs_out and not request.outcome.is_rerun and not is_guest(e, request)
    job.resizes_us = NEVER
    if job.resize_after_us != ABSENT and started_us + job.resize_after_us >= e.now_us:
        job.resizes_us = started_us + job.resize_after_us
    return min(job.resizes_us, job.ends_us)


cdef inline void start_under_knees(Replay* replay, i32 index) noexcept nogil:
    # For a job that is planned as if it ran at full speed.
    cdef Job* job = job_at(replay, index)
    cdef i64 work_us = job.ends_us - replay.engine.now_us
    job.ends_us = unknown_end()
    if enter_running(replay, index, min(job.resizes_us, job.ends_us)):
        join_clock(replay, index, work_us)


cdef inline void start_job(Replay* replay, i32 index) noexcept nogil:
    cdef const Request* request = request_at(replay.engine, index)
    cdef Job* job = job_at(replay, index)
    cdef i64 due_us = request.outcome.started_us + job.duration_us
    if rarely(replay.has_extras):
        due_us = plan_job(replay, job, request)
        if replay.has_knees:
            start_under_knees(replay, index)
            return
    enter_running(replay, index, due_us)


cdef inline void write_and_release(Replay* replay, i32 index) noexcept nogil:
    write_row(replay, request_at(replay.engine, index), job_at(replay, index))
    release(replay.engine, index)


cdef inline void close_row(Replay* replay, i32 index) noexcept nogil:
    # For a request that has ended in any way, and has no rerun.
    if rarely(replay.sessions.next_rows != NULL):
        continue_session(replay, job_at(replay, index).row)
        find_next_change(replay)
    write_and_release(replay, index)


cdef inline void end_job(Replay* replay, i32 index, Reason how) noexcept nogil:
    # For a job that has left `running`. If the engine reruns or requeues the request, the new one takes over the job.
    cdef Engine* e = replay.engine
    cdef Settings used
    cdef i32 rerun = end(e, index, how, read_used(replay, job_at(replay, index).row, &used))
    cdef const Request* request = request_at(e, index)
    cdef Job* job = job_at(replay, index)
    if replay.has_knees:
        follow_load(replay, request.outcome.pool)
    if rerun == NONE:
        close_row(replay, index)
        return
    write_attempt(replay, request, job, request_at(e, rerun))
    job_at(replay, rerun)[0] = job[0]
    if replay.requests != NULL:
        replay.requests[job.row] = rerun
    release(e, index)


cdef inline void resize_or_end(Replay* replay, i32 index) noexcept nogil:
    cdef Job* job = job_at(replay, index)
    if replay.engine.now_us < job.ends_us:
        job.resizes_us = NEVER
        set_end(replay, job, job.ends_us)
        resize(replay.engine, index, job.resize_to)
        if replay.has_knees:
            follow_load(replay, request_at(replay.engine, index).outcome.pool)
        return
    replay.running.vacated = job.leaf
    if replay.has_knees:
        leave_clock(replay, index)
    end_job(replay, index, OUT_OF_MEMORY if job.runs_out else HOST_FINISHED)


cdef inline bint just_finishes(const Replay* replay, const Job* job) noexcept nogil:
    # Whether a job that is due can take the short way, on which it ends and nothing in the replay follows from that.
    if replay.has_knees or replay.used_count or replay.sessions.next_rows != NULL:
        return False
    return replay.engine.now_us >= job.ends_us and not job.runs_out


cdef inline void step_running(Replay* replay) noexcept nogil:
    # For the running job that is due first.
    cdef i32 index = winning_item(&replay.running, 1)
    cdef const Job* job = job_at(replay, index)
    if rarely(replay.has_extras) and not just_finishes(replay, job):
        resize_or_end(replay, index)
    else:
        replay.running.vacated = earliest_leaf(&replay.running)
        end(replay.engine, index, HOST_FINISHED, NULL)
        write_and_release(replay, index)


cdef inline void step_stopped(Replay* replay) noexcept nogil:
    # For the first of the jobs that were told to stop.
    cdef i32 index = heap_first(&replay.stopped)
    heap_pull(&replay.stopped, index)
    end_job(replay, index, HOST_FAILED)


cdef inline void read_other_event(Replay* replay, const Event* event) noexcept nogil:
    cdef i32 index = event.request
    if event.kind == ENDED:
        close_row(replay, index)
    elif event.kind == STOP and job_at(replay, index).leaf != NONE:  # it has no leaf if memory ran out at its start
        tournament_leave(&replay.running, job_at(replay, index).leaf)
        heap_push(&replay.stopped, index, event.time_us, request_at(replay.engine, index).outcome.id)
        find_next_change(replay)
        if replay.has_knees:
            leave_clock(replay, index)
            follow_load(replay, request_at(replay.engine, index).outcome.pool)


cdef inline void read_events(Replay* replay) noexcept nogil:
    # Comes after every call to the engine.
    cdef Engine* e = replay.engine
    cdef i32 at
    if e.events.size:
        for at in range(e.events.size):
            if rarely(event_at(e, at).kind != STARTED):
                read_other_event(replay, event_at(e, at))
            else:
                start_job(replay, event_at(e, at).request)
        arena_clear(&e.events)
