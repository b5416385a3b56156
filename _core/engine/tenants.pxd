# The keys of a group with `per`. A key has a record only while it has requests.

from base cimport NONE, i32, i64, rarely
from containers.arena cimport arena_give, arena_take
from containers.tree cimport plain_rank, tree_find, tree_insert, tree_remove
from engine.state cimport Engine, Group, Request, Tenant, Use, group_at, tenant_at


cdef inline void join_tenant(Engine* e, Request* request, i64 key) noexcept nogil:
    cdef Group* group = group_at(e, request.group)
    cdef Tenant* tenant
    request.tenant = tree_find(&e.forest, group.tenants, key)
    if request.tenant == NONE:
        request.tenant = arena_take(&e.tenants)
        tenant = tenant_at(e, request.tenant)
        tenant[0] = Tenant(lanes=NONE, line=NONE, entry=NONE, requests=0, key=key, use=Use(0, 0, 0, 0))
        tenant.entry = tree_insert(&e.forest, &group.tenants, plain_rank(request.tenant, 0, 0, key))
        group.keys += 1
    tenant_at(e, request.tenant).requests += 1


cdef inline void drop_tenant(Engine* e, Group* group, i32 index) noexcept nogil:
    tree_remove(&e.forest, &group.tenants, &tenant_at(e, index).entry)
    arena_give(&e.tenants, index)
    group.keys -= 1


cdef inline void leave_tenant(Engine* e, Request* request) noexcept nogil:
    if rarely(request.tenant != NONE):
        tenant_at(e, request.tenant).requests -= 1
        if tenant_at(e, request.tenant).requests == 0:
            drop_tenant(e, group_at(e, request.group), request.tenant)
        request.tenant = NONE
