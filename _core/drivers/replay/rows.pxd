# Reads one row of the log. `at` is the row's place in its batch, and `asked` takes its keywords.

from base cimport ABSENT, NONE, i32, i64, prefetch, rarely
from drivers.replay.records cimport Column, Job, Replay, Rows, job_at
from engine.records.policy cimport GroupSpec, Policy
from engine.records.settings cimport GROUP, TENANT_KEY, UNITS, Settings, bit, given_or, put
from engine.routing.classify cimport MAX_TERMS, classify

cdef enum:
    ROWS_AHEAD = 32


cdef inline i64 cell(const i64* column, i64 at) noexcept nogil:
    # With so much else between two rows, the processor does not notice by itself that a column is read in order.
    prefetch(column + at + ROWS_AHEAD)
    return column[at]


cdef inline i32 classify_texts(
    const Policy* policy, const Rows* rows, i64 at, Settings* asked, i64 wall_us
) noexcept nogil:
    cdef i32[MAX_TERMS] terms
    cdef i32 count = 0, column, position
    cdef const i32* starts
    for column in range(rows.text_count):
        prefetch(&rows.terms[column * rows.count + at + ROWS_AHEAD])
        terms[count] = rows.terms[column * rows.count + at]
        count += terms[count] != NONE
    for column in range(rows.set_count):
        starts = &rows.set_starts[rows.sets[column * rows.count + at]]
        for position in range(starts[0], starts[1]):
            terms[count] = rows.set_terms[position]
            count += 1
    return classify(policy, asked, terms, count, wall_us)


cdef inline i32 classify_row(
    const Policy* policy, const Rows* rows, i64 at, Settings* asked, i64 wall_us
) noexcept nogil:
    # Fills `asked` with the row's keywords and what the rules add. Returns the row's home group.
    cdef const Column* column = &rows.columns[0]
    asked.given = rows.given
    while column.values != NULL:
        asked.value[column.field] = cell(column.values, at)
        if rarely(asked.value[column.field] == ABSENT):
            asked.given ^= bit(column.field)
        column += 1
    if policy.rule_count:
        return classify_texts(policy, rows, at, asked, wall_us)
    return <i32>given_or(asked, GROUP, policy.default_group)


cdef inline void put_keys(
    const Policy* policy, const Rows* rows, i64 at, const GroupSpec* home, Settings* asked
) noexcept nogil:
    # Says which tenant of its home group the row belongs to, if that group has tenants.
    cdef i32 level, source
    for level in range(home.tenants.stop - home.tenants.start):
        source = policy.tenants[home.tenants.start + level].key_source
        put(asked, TENANT_KEY + level, cell(rows.keys, source * rows.count + at))


cdef inline void read_job(
    const Replay* replay, i32 index, const Rows* rows, i64 at, const Settings* asked
) noexcept nogil:
    # Makes the job of the new request `index`.
    cdef Job* job = job_at(replay, index)
    job.row = rows.first + at if rows.numbers == NULL else cell(rows.numbers, at)
    job.duration_us = cell(rows.duration_us, at)
    prefetch(&replay.results.start[job.row])
    prefetch(&replay.results.briefs[job.row])
    if rarely(replay.has_extras):
        job.units = given_or(asked, UNITS, 0)
        job.runs_out = rows.out_of_memory != NULL and rows.out_of_memory[at] == 1
        job.resize_after_us = ABSENT
        if rows.resize_to != NULL:
            job.resize_after_us, job.resize_to = rows.resize_after_us[at], rows.resize_to[at]
        if replay.requests != NULL:
            replay.requests[job.row] = index


cdef inline const Settings* read_used(const Replay* replay, i64 row, Settings* used) noexcept nogil:
    # Fills and returns `used`, the amounts that a row consumed. NULL if it gives none.
    cdef i32 at
    used.given = 0
    for at in range(replay.used_count):
        if replay.used[at].values[row] != ABSENT:
            put(used, replay.used[at].field, replay.used[at].values[row])
    return used if used.given else NULL
