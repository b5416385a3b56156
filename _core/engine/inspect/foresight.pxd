# With thousands of groups, tenants or running requests, a request's time goes into waiting for records to come from
# memory. A driver that knows what is coming can have them fetched meanwhile. Each record tells where the next is, so
# these functions are stages, to be called some time apart.

from base cimport CACHE_LINE, NONE, i64, prefetch, prefetch_all
from containers.tree cimport Branch, tree_next
from engine.records.access cimport home_of, node_at, request_at
from engine.records.memory cimport chain_for
from engine.records.state cimport Account, Engine, Extra, Group, Holding, Node, Pool, Queue, Request, Tenant

cdef enum:
    MANY_GROUPS = 256  # with fewer, their records stay in the processor's cache


cdef inline void prefetch_group(const Group* group) noexcept nogil:
    prefetch(&group.account.parent)
    prefetch(&group.account.queues)
    prefetch(&group.account.holdings)
    prefetch(&group.spec)
    prefetch(&group.last_ledgers)


cdef inline void prefetch_queue(const Queue* queue) noexcept nogil:
    if queue != NULL:
        prefetch(queue)
        prefetch(&queue.offer)
        prefetch(&queue.offer.rank)
        prefetch(&queue.reserve_offer)
        prefetch(&queue.first[3])


cdef inline void prefetch_beyond(const Group* group) noexcept nogil:
    prefetch(group.account.holdings)
    prefetch(group.last_ledgers[0])
    prefetch_queue(group.account.queues)


cdef inline void prefetch_other_queue(const Group* group) noexcept nogil:
    if group.account.queues != NULL:
        prefetch_queue(group.account.queues.next)


cdef inline void prefetch_next_starts(const Engine* e, const Pool* pool) noexcept nogil:
    # Two stages for the pool's first waiters, and a last for the one that has just started.
    cdef const Branch* first = pool.candidates.first
    cdef const Branch* second = NULL if first == NULL else tree_next(first)
    if pool.running != NONE:
        prefetch(home_of(e, request_at(e, pool.running)).last_ledgers[0])
    if second != NULL:
        prefetch(request_at(e, first.item).account)
        prefetch(&request_at(e, first.item).account.queues)
        prefetch(&home_of(e, request_at(e, first.item)).last_ledgers)
        prefetch(request_at(e, request_at(e, first.item).next))
        prefetch(request_at(e, second.item))
        prefetch(second.owner)


cdef inline void prefetch_grant(const Engine* e, const Request* request) noexcept nogil:
    # What the end of a running request reads.
    if request.extra != NULL:
        prefetch_all(request.extra, sizeof(Extra))
    if request.node >= 0:
        prefetch_all(node_at(e, request.node), 3 * CACHE_LINE)
        prefetch_all(&node_at(e, request.node).entry, 2 * CACHE_LINE)


cdef inline void prefetch_node_holdings(const Engine* e, const Request* request) noexcept nogil:
    cdef const Node* node
    if request.node >= 0:
        node = node_at(e, request.node)
        prefetch_all(node.account.holdings, 2 * sizeof(Holding))
        prefetch(&node.spec.account.named_limits)


cdef inline void prefetch_tenant(const Engine* e, const Account* parent, i64 key) noexcept nogil:
    # All stages at once. The processor goes on with what follows while it waits for them.
    cdef const Tenant* tenant = chain_for(&e.tenants, parent, key)[0]
    if tenant != NULL:
        prefetch_all(tenant, sizeof(Tenant))
        prefetch(tenant.account.buckets)
