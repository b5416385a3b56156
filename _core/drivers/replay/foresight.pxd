# A replay knows what is coming, and so can have records fetched from memory before the engine needs them. That takes
# several stages, since each record tells where the next is. Nothing here changes a decision.

from base cimport highest_bit, i32, i64, prefetch, prefetch_all
from containers.tournament cimport earliest_leaf, winning_item
from drivers.replay.records cimport Replay, Rows, job_at
from engine.inspect.foresight cimport (
    prefetch_beyond, prefetch_grant, prefetch_group, prefetch_next_starts, prefetch_node_holdings, prefetch_other_queue,
)
from engine.records.access cimport group_at, request_at
from engine.records.state cimport Engine, Request

cdef enum:
    MANY_RUNNING = 512  # with fewer, their records stay in the processor's cache
    HEATS = 16          # a job that wins one of so many parts of the tournament ends about that many ends later


cdef inline void look_ahead(const Engine* e, const Rows* rows, i64 at) noexcept nogil:
    # For the groups of coming rows. A row that names none has a number below 0.
    if rows.groups != NULL and at + 6 < rows.count:
        prefetch_group(group_at(e, <i32>max(rows.groups[at + 6], 0)))
        prefetch_beyond(group_at(e, <i32>max(rows.groups[at + 4], 0)))
        prefetch_other_queue(group_at(e, <i32>max(rows.groups[at + 2], 0)))
        prefetch_next_starts(e, group_at(e, <i32>max(rows.groups[at], 0)).account.pool)


cdef inline void look_past_end(Replay* replay) noexcept nogil:
    # Comes before each end. The end before has left a new winner in its heat, which begins its stages now.
    # A job may have ended before its stages have, but its request's record is then still safe to read.
    cdef const Engine* e = replay.engine
    cdef i32* coming = replay.coming_ends
    cdef i64 row = job_at(replay, coming[0]).row
    prefetch_node_holdings(e, request_at(e, coming[1]))
    prefetch_grant(e, request_at(e, coming[0]))
    prefetch(&replay.results.start[row])
    prefetch(&replay.results.briefs[row])
    prefetch(&replay.results.node[row])
    coming[1], coming[0] = coming[0], winning_item(&replay.running, HEATS + replay.last_heat)
    prefetch_all(request_at(e, coming[0]), sizeof(Request) + 32)
    prefetch(job_at(replay, coming[0]))
    replay.last_heat = <i32>(earliest_leaf(&replay.running) >> highest_bit(replay.running.leaves // HEATS))
