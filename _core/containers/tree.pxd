# An ordered set, kept as a treap: a binary search tree that random priorities keep shallow. Each member has a `Branch`
# inside its own record, so joining a tree takes no memory. A tree of zeros is empty, and a branch of zeros is in none.

from base cimport NONE, compare_ratios, i32, i64, rarely, u32, u64

cdef enum:
    FEW = 16  # a tree with fewer members is kept as a list: see `splice`

# Ranks are compared by priority, share, amount, turn, inner turn and id. The higher priority comes first, and of all
# the others the lower. A tree that needs fewer fields leaves the others equal.
cdef struct Rank:
    i64 priority
    i64 amount
    i64 id
    i64 turn        # 0 in a tree that has no turns, and then the rest is not read
    i64 share       # divided by `weight`
    i64 weight
    i64 inner_turn

cdef struct Branch:
    u32 heat          # the treap's random priority, at most its parent's. 0 while the branch is in no tree
    i32 item          # free for the tree's user, like `owner`
    Branch* child[2]  # the earlier and the later side
    Branch* parent
    Rank rank
    void* owner

cdef struct Tree:
    Branch* first
    Branch* root
    i64 size


cdef inline Rank plain_rank(i64 priority, i64 amount, i64 id) noexcept nogil:
    return Rank(priority=priority, share=0, weight=1, amount=amount, turn=0, inner_turn=0, id=id)


cdef inline bint outranks(const Rank* a, const Rank* b) noexcept nogil:
    # Without branches on the fields, which the processor would predict badly. It goes from the last field to the first,
    # and winning so far counts as 1, which breaks a tie in the next. No field is the lowest number there is.
    cdef bint wins = a.id < b.id
    if not a.turn | b.turn:
        return a.priority + (a.amount - wins < b.amount) > b.priority
    wins = a.inner_turn - wins < b.inner_turn
    wins = a.turn - wins < b.turn
    wins = a.amount - wins < b.amount
    if a.weight == b.weight:
        wins = a.share - wins < b.share
    else:
        wins = compare_ratios(a.share, a.weight, b.share, b.weight) < wins
    return a.priority + wins > b.priority


cdef inline bint is_linked(const Branch* branch) noexcept nogil:
    return branch.heat != 0


cdef inline i32 first_item(const Tree* tree) noexcept nogil:
    return NONE if tree.first == NULL else tree.first.item


cdef inline Branch* outermost(Branch* branch, int side) noexcept nogil:
    while branch != NULL and branch.child[side] != NULL:
        branch = branch.child[side]
    return branch


cdef inline Branch* tree_next(const Branch* branch) noexcept nogil:
    # NULL after the last.
    if branch.child[1] != NULL:
        return outermost(branch.child[1], 0)
    while branch.parent != NULL and branch.parent.child[1] == branch:
        branch = branch.parent
    return branch.parent


cdef inline Branch* tree_seek(const Tree* tree, Rank rank) noexcept nogil:
    # The first branch that does not come before `rank`, or NULL.
    cdef Branch* branch = tree.root
    cdef Branch* found = NULL
    while branch != NULL:
        if outranks(&branch.rank, &rank):
            branch = branch.child[1]
        else:
            found, branch = branch, branch.child[0]
    return found


cdef inline Branch** link_to(Tree* tree, const Branch* branch) noexcept nogil:
    return &tree.root if branch.parent == NULL else &branch.parent.child[branch.parent.child[1] == branch]


cdef inline void rotate_up(Tree* tree, Branch* lower) noexcept nogil:
    cdef Branch* upper = lower.parent
    cdef int side = upper.child[1] == lower
    cdef Branch* between = lower.child[1 - side]
    link_to(tree, upper)[0] = lower
    lower.parent, upper.parent = upper.parent, lower
    lower.child[1 - side], upper.child[side] = upper, between
    if between != NULL:
        between.parent = upper


cdef inline void insert_as_leaf(Tree* tree, Branch* branch) noexcept nogil:
    cdef Branch** link = &tree.root
    cdef u64 mixed = (<u64>branch.rank.id + <u64>branch.rank.amount + <size_t>branch) * 0x9E3779B97F4A7C15ULL
    branch.child[0] = branch.child[1] = branch.parent = NULL
    branch.heat = <u32>((mixed ^ (mixed >> 29)) * 0xBF58476D1CE4E5B9ULL >> 32) | 2U
    while link[0] != NULL:
        branch.parent = link[0]
        link = &branch.parent.child[not outranks(&branch.rank, &branch.parent.rank)]
    link[0] = branch
    if tree.first == NULL or link == &tree.first.child[0]:
        tree.first = branch
    while branch.parent != NULL and branch.parent.heat < branch.heat:
        rotate_up(tree, branch)


cdef inline bint splice(Tree* tree, Branch* branch) noexcept nogil:
    # Inserts so that the tree stays a list, down its right side. For a few members that is faster than a search with
    # rotations, whose branches the processor predicts badly. False if the tree is no list at that place.
    cdef Branch** link = &tree.root
    cdef Branch* before = NULL
    cdef Branch* after = tree.root
    while after != NULL and not outranks(&branch.rank, &after.rank):
        before, link = after, &after.child[1]
        after = link[0]
    branch.heat = 1
    if after != NULL:
        if rarely(after.child[0] != NULL):
            return False
        after.parent, branch.heat = branch, after.heat
    link[0] = branch
    branch.child[0], branch.child[1], branch.parent = NULL, after, before
    tree.first = branch if before == NULL else tree.first
    return True


cdef inline void tree_insert(Tree* tree, Branch* branch) noexcept nogil:
    # For a branch that has its rank, and is in no tree.
    tree.size += 1
    if tree.size > FEW or not splice(tree, branch):
        insert_as_leaf(tree, branch)


cdef inline void unlink(Tree* tree, Branch* branch) noexcept nogil:
    cdef Branch* heir
    if branch == tree.first:
        tree.first = branch.parent if branch.child[1] == NULL else outermost(branch.child[1], 0)
    while branch.child[0] != NULL and branch.child[1] != NULL:
        rotate_up(tree, branch.child[branch.child[1].heat > branch.child[0].heat])
    heir = branch.child[branch.child[0] == NULL]
    link_to(tree, branch)[0] = heir
    if heir != NULL:
        heir.parent = branch.parent
    branch.heat, tree.size = 0, tree.size - 1


cdef inline void tree_remove(Tree* tree, Branch* branch) noexcept nogil:
    # Does nothing if the branch is in no tree.
    if is_linked(branch):
        unlink(tree, branch)


cdef inline bint is_same_rank(const Rank* a, const Rank* b) noexcept nogil:
    return a.id == b.id and not (
        a.priority - b.priority | a.share - b.share | a.weight - b.weight | a.turn - b.turn
        | a.inner_turn - b.inner_turn | (a.amount != b.amount)
    )


cdef inline void copy_rank(Rank* target, const Rank* source) noexcept nogil:
    # Field by field. A copy of the whole struct reads two fields at a time, and stalls if they have just been written.
    target.priority, target.amount, target.id, target.turn = source.priority, source.amount, source.id, source.turn
    target.share, target.weight, target.inner_turn = source.share, source.weight, source.inner_turn


cdef inline void tree_set(Tree* tree, Branch* branch, i32 item, const Rank* rank) noexcept nogil:
    # Puts a branch at a new rank, whether or not it is in the tree already.
    branch.item = item
    if tree.size <= is_linked(branch):  # it is alone
        copy_rank(&branch.rank, rank)
        branch.child[0] = branch.child[1] = branch.parent = NULL
        branch.heat, tree.size, tree.root, tree.first = 1, 1, branch, branch
    elif not is_linked(branch) or not is_same_rank(&branch.rank, rank):
        tree_remove(tree, branch)
        copy_rank(&branch.rank, rank)
        tree_insert(tree, branch)


cdef inline void tree_add(Tree* tree, Branch* branch, i32 item, Rank rank) noexcept nogil:
    # For a branch that is in no tree.
    branch.item, branch.rank = item, rank
    tree_insert(tree, branch)
