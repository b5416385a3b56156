# The earliest of a set of times, where ties go by `order`. Each entrant has a leaf, and each match above keeps its
# winner. A change replays one path, with no branch that depends on the times: for running work, that beats a heap.

from base cimport NEVER, NONE, i32, i64, rarely
from containers.arena cimport Arena, arena_destroy, arena_give, arena_init, arena_reserve, arena_take

cdef struct Entrant:
    i32 item
    i64 order

cdef struct Tournament:
    # The final is at 1, the matches that lead to `n` are at 2n and 2n + 1, and the leaves come last.
    Arena times     # of i64. An empty leaf has a time of its own near NEVER, so that empty leaves never tie
    Arena winners   # of i64: a leaf's number
    Arena entrants  # by leaf
    i64 leaves      # a power of two
    i32 vacated     # a leaf that still shows the time of an entrant that has left, or NONE


cdef inline Entrant* entrant_at(const Tournament* tournament, i64 leaf) noexcept nogil:
    return <Entrant*>tournament.entrants.data + leaf


cdef inline void tournament_set(Tournament* tournament, i64 leaf, i64 time_us) noexcept nogil:
    cdef i64* times = <i64*>tournament.times.data
    cdef i64* winners = <i64*>tournament.winners.data
    cdef size_t index = tournament.leaves + leaf
    cdef i64 other_us, other
    while index > 1:
        times[index], winners[index] = time_us, leaf
        index ^= 1U
        other_us, other = times[index], winners[index]
        index >>= 1
        if rarely(other_us == time_us):
            if entrant_at(tournament, other).order < entrant_at(tournament, leaf).order:
                leaf = other
            continue
        leaf = other if other_us < time_us else leaf
        time_us = other_us if other_us < time_us else time_us
    times[1], winners[1] = time_us, leaf


cdef inline bint tournament_grow(Tournament* tournament) noexcept nogil:
    # Doubles the leaves. False, with nothing changed, if there is no memory.
    cdef i64 old = tournament.leaves, leaves = max(2 * old, 1), index
    cdef i64* times
    if not (
        arena_reserve(&tournament.entrants, leaves - tournament.entrants.used)
        and arena_reserve(&tournament.times, 2 * leaves)
        and arena_reserve(&tournament.winners, 2 * leaves)
    ):
        return False
    tournament.leaves, times = leaves, <i64*>tournament.times.data
    for index in range(leaves):
        times[leaves + index] = times[old + index] if index < old else NEVER - 1 - index
    for index in range(1, 2 * leaves):
        (<i64*>tournament.winners.data)[index] = max(index - leaves, 0)
        if index < leaves:
            times[index] = NEVER
    for index in range(leaves):  # the last replay of each match comes after both sides are settled
        tournament_set(tournament, index, times[leaves + index])
    return True


cdef inline bint tournament_init(Tournament* tournament) noexcept nogil:
    arena_init(&tournament.times, sizeof(i64))
    arena_init(&tournament.winners, sizeof(i64))
    arena_init(&tournament.entrants, sizeof(Entrant))
    tournament.leaves, tournament.vacated = 0, NONE
    return tournament_grow(tournament)


cdef inline void tournament_destroy(Tournament* tournament) noexcept nogil:
    arena_destroy(&tournament.times)
    arena_destroy(&tournament.winners)
    arena_destroy(&tournament.entrants)


cdef inline i32 tournament_enter(Tournament* tournament, i32 item, i64 time_us, i64 order) noexcept nogil:
    # Returns the item's leaf, or NONE if there is no memory.
    cdef i32 leaf = tournament.vacated
    tournament.vacated = NONE
    if leaf == NONE:
        if rarely(tournament.entrants.used == tournament.leaves) and not tournament_grow(tournament):
            return NONE
        leaf = arena_take(&tournament.entrants)
    entrant_at(tournament, leaf).item, entrant_at(tournament, leaf).order = item, order
    tournament_set(tournament, leaf, time_us)
    return leaf


cdef inline void tournament_leave(Tournament* tournament, i32 leaf) noexcept nogil:
    tournament_set(tournament, leaf, NEVER - 1 - leaf)
    arena_give(&tournament.entrants, leaf)


cdef inline void tournament_settle(Tournament* tournament) noexcept nogil:
    # Setting `vacated` is leaving, put off in case another enters: then one replay serves both. This ends the wait.
    if tournament.vacated != NONE:
        tournament_leave(tournament, tournament.vacated)
        tournament.vacated = NONE


cdef inline i64 earliest_time(const Tournament* tournament) noexcept nogil:
    # Near NEVER if there are no entrants.
    return (<i64*>tournament.times.data)[1]


cdef inline i32 earliest_item(const Tournament* tournament) noexcept nogil:
    return entrant_at(tournament, (<i64*>tournament.winners.data)[1]).item
