# Ordered sets, as treaps that share one arena. A tree is the index of its root, or NONE while it is empty.

from base cimport NONE, compare_ratios, i32, i64, rarely, u32
from containers.arena cimport Arena, arena_give, arena_take

cdef struct Rank:  # compared from the top down; a tree that needs fewer fields leaves the rest equal
    i32 priority   # higher first
    i32 item       # what is ranked; not compared
    i64 units      # over `weight`
    i64 weight
    i64 amount
    i64 id

cdef struct Branch:
    i32 child[2]
    i32 parent
    u32 heat  # random, and at most its parent's, which keeps the tree shallow
    Rank rank

cdef struct Forest:
    Arena branches
    u32 seed


cdef inline Rank plain_rank(i32 item, i32 priority, i64 amount, i64 id) noexcept nogil:
    return Rank(priority=priority, item=item, units=0, weight=1, amount=amount, id=id)


cdef inline bint outranks(const Rank* a, const Rank* b) noexcept nogil:
    cdef int sign
    if a.priority != b.priority:
        return a.priority > b.priority
    if a.units or b.units:
        sign = compare_ratios(a.units, a.weight, b.units, b.weight)
        if sign:
            return sign < 0
    return a.id < b.id if a.amount == b.amount else a.amount < b.amount


cdef inline Branch* branch_at(const Forest* forest, i32 index) noexcept nogil:
    return <Branch*>forest.branches.data + index


cdef inline i32 item_at(const Forest* forest, i32 branch) noexcept nogil:
    return NONE if branch == NONE else branch_at(forest, branch).rank.item


cdef inline i32 tree_first(const Forest* forest, i32 root) noexcept nogil:
    while root != NONE and branch_at(forest, root).child[0] != NONE:
        root = branch_at(forest, root).child[0]
    return root


cdef inline i32 tree_next(const Forest* forest, i32 index) noexcept nogil:
    cdef Branch* branch = branch_at(forest, index)
    if branch.child[1] != NONE:
        return tree_first(forest, branch.child[1])
    while branch.parent != NONE and branch_at(forest, branch.parent).child[1] == index:
        index = branch.parent
        branch = branch_at(forest, index)
    return branch.parent


cdef inline i32 tree_find(const Forest* forest, i32 root, i64 id) noexcept nogil:
    # The item with this id, in a tree that is ranked by id alone.
    while root != NONE and branch_at(forest, root).rank.id != id:
        root = branch_at(forest, root).child[id > branch_at(forest, root).rank.id]
    return item_at(forest, root)


cdef inline i32* link_to(const Forest* forest, i32* root, i32 index) noexcept nogil:
    cdef i32 parent = branch_at(forest, index).parent
    if parent == NONE:
        return root
    return &branch_at(forest, parent).child[branch_at(forest, parent).child[1] == index]


cdef inline void rotate_up(Forest* forest, i32* root, i32 index) noexcept nogil:
    cdef Branch* lower = branch_at(forest, index)
    cdef i32 parent = lower.parent
    cdef Branch* upper = branch_at(forest, parent)
    cdef int side = upper.child[1] == index
    cdef i32 between = lower.child[1 - side]
    link_to(forest, root, parent)[0] = index
    lower.parent, upper.parent = upper.parent, index
    lower.child[1 - side], upper.child[side] = parent, between
    if between != NONE:
        branch_at(forest, between).parent = parent


cdef inline i32 tree_insert(Forest* forest, i32* root, Rank rank) noexcept nogil:
    cdef i32 index = arena_take(&forest.branches)
    cdef Branch* branch = branch_at(forest, index)
    cdef i32* link = root
    forest.seed = forest.seed * 1664525U + 1013904223U
    branch.child[0] = branch.child[1] = branch.parent = NONE
    branch.heat = (forest.seed ^ (forest.seed >> 16)) * 2246822519U
    branch.rank = rank
    while link[0] != NONE:
        branch.parent = link[0]
        link = &branch_at(forest, link[0]).child[not outranks(&rank, &branch_at(forest, link[0]).rank)]
    link[0] = index
    while branch.parent != NONE and branch_at(forest, branch.parent).heat < branch.heat:
        rotate_up(forest, root, index)
    return index


cdef inline i32 tree_splice(Forest* forest, i32* root, const Rank* rank) noexcept nogil:
    # Inserts into a small tree so that it stays a list, down its right side. A list takes fewer hard branches.
    cdef i32 index, parent = NONE, after = root[0]
    cdef i32* link = root
    cdef Branch* branch
    while after != NONE and not outranks(rank, &branch_at(forest, after).rank):
        parent, link = after, &branch_at(forest, after).child[1]
        after = link[0]
    if rarely(after != NONE and branch_at(forest, after).child[0] != NONE):
        return tree_insert(forest, root, rank[0])
    index = link[0] = arena_take(&forest.branches)
    branch = branch_at(forest, index)
    branch.child[0], branch.child[1], branch.parent, branch.heat, branch.rank = NONE, after, parent, 0, rank[0]
    if after != NONE:
        branch_at(forest, after).parent, branch.heat = index, branch_at(forest, after).heat
    return index


cdef inline void tree_remove(Forest* forest, i32* root, i32* entry) noexcept nogil:
    # Removes the branch that `entry` holds, if any, and leaves NONE there.
    cdef i32 index = entry[0], heir
    cdef Branch* branch
    if index == NONE:
        return
    branch = branch_at(forest, index)
    while branch.child[0] != NONE and branch.child[1] != NONE:
        heir = branch.child[branch_at(forest, branch.child[1]).heat > branch_at(forest, branch.child[0]).heat]
        rotate_up(forest, root, heir)
    heir = branch.child[branch.child[0] == NONE]
    link_to(forest, root, index)[0] = heir
    if heir != NONE:
        branch_at(forest, heir).parent = branch.parent
    arena_give(&forest.branches, index)
    entry[0] = NONE


cdef inline bint stays_put(const Branch* branch, const Rank* rank) noexcept nogil:
    return (
        (branch.parent & branch.child[0] & branch.child[1]) == NONE
        or branch.rank.id == rank.id and branch.rank.units == rank.units and branch.rank.amount == rank.amount
    )


cdef inline void tree_set(Forest* forest, i32* root, i32* entry, const Rank* rank, bint is_small) noexcept nogil:
    # Gives the branch that `entry` holds a new rank, or makes one.
    if entry[0] == NONE or not stays_put(branch_at(forest, entry[0]), rank):
        tree_remove(forest, root, entry)
        entry[0] = tree_splice(forest, root, rank) if is_small else tree_insert(forest, root, rank[0])
    else:
        branch_at(forest, entry[0]).rank = rank[0]
