# The earliest of a set of times, where ties go by `order`. Each entrant has a leaf, and each match above keeps its
# winner. A change replays one path, with no branch that depends on the times: for running work, that beats a heap.

from base cimport NEVER, NONE, i32, i64, rarely, u32
from containers.arena cimport Arena, arena_destroy, arena_give, arena_init, arena_reserve, arena_take

cdef struct Tournament:
    # The final is at 1, the matches that lead to `n` are at 2n and 2n + 1, and the leaves come last.
    Arena times    # of i64. An empty leaf has a time of its own near NEVER, so that empty leaves never tie
    Arena winners  # of i64: an entrant's item in the upper half, and its leaf's number in the lower
    Arena orders   # of i64, by leaf
    i64 leaves     # a power of two
    i32 vacated    # a leaf that still shows the time of an entrant that has left, or NONE


cdef inline bint wins_tie(const Tournament* tournament, i64 entrant, i64 other) noexcept nogil:
    return (<i64*>tournament.orders.data)[<u32>entrant] < (<i64*>tournament.orders.data)[<u32>other]


cdef inline void replay_path(Tournament* tournament, i64 winner, i64 time_us) noexcept nogil:
    cdef i64* times = <i64*>tournament.times.data
    cdef i64* winners = <i64*>tournament.winners.data
    cdef size_t index = tournament.leaves + <u32>winner
    cdef i64 other_us, other
    while index > 1:
        times[index], winners[index] = time_us, winner
        index ^= 1U
        other_us, other = times[index], winners[index]
        index >>= 1
        if rarely(other_us == time_us):
            if wins_tie(tournament, other, winner):
                winner = other
            continue
        winner = other if other_us < time_us else winner
        time_us = other_us if other_us < time_us else time_us
    times[1], winners[1] = time_us, winner


cdef inline void climb(Tournament* tournament, i64 entrant, i64 time_us) noexcept nogil:
    # For an entrant at an empty leaf. Nothing changes above the first match that it loses.
    cdef i64* times = <i64*>tournament.times.data
    cdef i64* winners = <i64*>tournament.winners.data
    cdef size_t index = tournament.leaves + <u32>entrant
    while True:
        times[index], winners[index] = time_us, entrant
        index >>= 1
        if index == 0 or times[index] < time_us:
            return
        if rarely(times[index] == time_us) and wins_tie(tournament, winners[index], entrant):
            return


cdef inline void tournament_set(Tournament* tournament, i64 leaf, i64 time_us) noexcept nogil:
    replay_path(tournament, (<i64*>tournament.winners.data)[tournament.leaves + leaf], time_us)


cdef inline bint tournament_grow(Tournament* tournament) noexcept nogil:
    # Doubles the leaves. False, with nothing changed, if there is no memory.
    cdef i64 old = tournament.leaves, leaves = max(2 * old, 1), index
    cdef i64* times
    cdef i64* winners
    if not (
        arena_reserve(&tournament.orders, leaves - tournament.orders.used)
        and arena_reserve(&tournament.times, 2 * leaves)
        and arena_reserve(&tournament.winners, 2 * leaves)
    ):
        return False
    tournament.leaves, times, winners = leaves, <i64*>tournament.times.data, <i64*>tournament.winners.data
    for index in range(leaves):
        times[leaves + index] = times[old + index] if index < old else NEVER - 1 - index
        winners[leaves + index] = winners[old + index] if index < old else index
    for index in range(1, leaves):
        times[index], winners[index] = NEVER, 0
    for index in range(leaves):  # the last replay of each match comes after both sides are settled
        tournament_set(tournament, index, times[leaves + index])
    return True


cdef inline bint tournament_init(Tournament* tournament) noexcept nogil:
    arena_init(&tournament.times, sizeof(i64))
    arena_init(&tournament.winners, sizeof(i64))
    arena_init(&tournament.orders, sizeof(i64))
    tournament.leaves, tournament.vacated = 0, NONE
    return tournament_grow(tournament)


cdef inline void tournament_destroy(Tournament* tournament) noexcept nogil:
    arena_destroy(&tournament.times)
    arena_destroy(&tournament.winners)
    arena_destroy(&tournament.orders)


cdef inline i32 tournament_enter(Tournament* tournament, i32 item, i64 time_us, i64 order) noexcept nogil:
    # Returns the item's leaf, or NONE if there is no memory.
    cdef i32 leaf = tournament.vacated
    if leaf != NONE:
        tournament.vacated, (<i64*>tournament.orders.data)[leaf] = NONE, order
        replay_path(tournament, <i64>item << 32 | leaf, time_us)
        return leaf
    if rarely(tournament.orders.used == tournament.leaves) and not tournament_grow(tournament):
        return NONE
    leaf = arena_take(&tournament.orders)
    (<i64*>tournament.orders.data)[leaf] = order
    climb(tournament, <i64>item << 32 | leaf, time_us)
    return leaf


cdef inline void tournament_leave(Tournament* tournament, i32 leaf) noexcept nogil:
    replay_path(tournament, leaf, NEVER - 1 - leaf)
    arena_give(&tournament.orders, leaf)


cdef inline void tournament_settle(Tournament* tournament) noexcept nogil:
    # Setting `vacated` is leaving, put off in case another enters: then one replay serves both. This ends the wait.
    if tournament.vacated != NONE:
        tournament_leave(tournament, tournament.vacated)
        tournament.vacated = NONE


cdef inline i64 earliest_time(const Tournament* tournament) noexcept nogil:
    # Near NEVER if there are no entrants.
    return (<i64*>tournament.times.data)[1]


cdef inline i32 winning_item(const Tournament* tournament, i64 match) noexcept nogil:
    # 0 if that match has no entrants.
    return <i32>((<i64*>tournament.winners.data)[match] >> 32)


cdef inline i32 earliest_leaf(const Tournament* tournament) noexcept nogil:
    return <i32><u32>(<i64*>tournament.winners.data)[1]
