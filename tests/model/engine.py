"""A request's way from submission to its end, and the timers that move it along."""

from contextlib import contextmanager
from functools import partial

from model import adapting, admit, billing, fairness, pools, preemption, rates, scale, size, status
from model.accounts import limits_follow_requests, path_of, spec_of
from model.classify import classify, first_set, home_by_rules, home_pool, is_pinned, setting, timeout_us
from model.clock import INF
from model.limits import full_queue
from model.nodes import is_too_large
from model.order import priority_in
from model.place import place
from model.state import Ticket


def new_ticket(world, request, submitted_us):
    """A classified ticket that is not yet in any pool, nor in the world."""
    number = len(world.tickets) + 1
    ticket = Ticket(number, request, submitted_us, partial(admit.waiting_reason, world), place=number)
    classify(world, ticket)
    return ticket


def enrol(world, ticket):
    world.tickets.append(ticket)
    world.live.append(ticket)


def size_for(world, ticket, pool):
    ticket.pool = pool.name
    ticket.need = size.need_in(world, ticket, pool)
    ticket.max_grant = size.max_grant(world, ticket, pool)
    ticket.rerun_pool = "" if is_pinned(world, ticket, pool) else setting(world, ticket, pool, "rerun", "")
    preemption.join_queue(world, ticket)


def enter(world, ticket, pool, since_us):
    """Puts a ticket in a pool, with the size and timeouts that it has there."""
    size_for(world, ticket, pool)
    ticket.fate = None
    ticket.queue_deadline_us = since_us + timeout_us(world, ticket, pool, "queue_timeout")
    ticket.run_timeout_us = timeout_us(world, ticket, pool, "run_timeout")
    ticket.lease_us = timeout_us(world, ticket, pool, "lease")


def submit(world, request):
    ticket = new_ticket(world, request, world.now_us)
    pool, ticket.route = place(world, ticket)
    enrol(world, ticket)
    enter(world, ticket, pool, world.now_us)
    arrive(world, ticket, pool)
    if ticket.state == "queued":
        fire_searches(world, world.pools[ticket.pool])
    world.events = [event for event in world.events if event.ticket is not ticket]
    return ticket


def stop_preempting(world, ticket):
    world.preempting = [waiter for waiter in world.preempting if waiter is not ticket]


def move(world, ticket, pool, route, cause, may_evict=True):
    ticket.route, ticket.moved_because = route, cause
    stop_preempting(world, ticket)
    enter(world, ticket, pool, world.now_us)
    world.tell("moved", ticket)
    arrive(world, ticket, pool, may_evict)


def arrive(world, ticket, pool, may_evict=True):
    """Decides on a ticket that has just joined the pool's queue."""
    if is_too_large(world, ticket, pool):
        refusal = "too_large"
    elif status.is_over_budget(world, ticket, pool):
        refusal = "over_budget"
    else:
        pools.wake(world, pool)
        fairness.begin_waiting(world, ticket, fairness.waiting_accounts(world, but=ticket))
        adapting.count_arrival(world, ticket)
        refusal = queue_refusal(world, ticket, pool)
    if refusal == "queue_full" and may_evict and (victim := victim_for(world, ticket, pool)):
        turn_away(world, victim, "queue_full", may_evict=False)
        refusal = None
    if refusal is None:
        consider(world, pool)
    else:
        turn_away(world, ticket, refusal)
        pools.watch_idleness(world, pool)


def queue_refusal(world, ticket, pool):
    others = [waiter for waiter in world.waiters(pool) if waiter is not ticket]
    if full_queue(world, others, ticket):
        refusal = "queue_full"
    elif ticket.queue_deadline_us == world.now_us:
        refusal = "rate_limited" if rates.refill_times_us(world, ticket) else "queue_timeout"
    else:
        return None
    upcoming = next_start(world, pool)
    return None if upcoming and upcoming.ticket is ticket else refusal


def victim_for(world, ticket, pool):
    """The waiter whose place a newcomer to a full queue takes, or None."""
    others = [waiter for waiter in world.waiters(pool) if waiter is not ticket]
    full = full_queue(world, others, ticket)
    path = path_of(world, ticket)
    when_full = first_set([spec_of(world, account) for account in path[path.index(full) :]], "when_full")
    if when_full != "evict" or ticket.queue_deadline_us == world.now_us:
        return None
    priority = partial(priority_in, pool)
    lower = [waiter for waiter in others if full in path_of(world, waiter) and priority(waiter) < priority(ticket)]
    lower = [waiter for waiter in lower if waiter not in world.preempting]
    victim = min(lower, key=lambda waiter: (priority(waiter), -waiter.place), default=None)
    return None if full_queue(world, [waiter for waiter in others if waiter is not victim], ticket) else victim


def exact_retry_after_us(world, ticket, reason):
    if reason == "over_budget":
        return world.pools[ticket.pool].day_end_wall_us - world.wall_us
    return None if reason == "too_large" else max(rates.refill_times_us(world, ticket), default=None)


def turn_away(world, ticket, reason, may_evict=True):
    """Moves a waiter to its fallback, or else ends it."""
    pool = world.pools[ticket.pool]
    fallback = setting(world, ticket, pool, "fallback", "")
    may_move = not ticket.fell_back and not is_pinned(world, ticket, pool)
    if may_move and fallback != pool.name and status.takes(world, ticket, fallback):
        ticket.fell_back = True
        move(world, ticket, world.pools[fallback], "fallback", reason, may_evict)
    else:
        ticket.retry_after_us = exact_retry_after_us(world, ticket, reason)
        retire(world, ticket, "timed_out" if reason == "queue_timeout" else "rejected", reason)
        world.tell("ended", ticket)


def next_start(world, pool):
    if not pool.open or pool.phase != "up" or not world.waiters(pool):
        return None
    return admit.next_in_pool(world, pool) or scale.next_spill(world, pool)


def consider(world, pool):
    """Starts every waiter that can start. It follows each change to a pool's requests or limits."""
    if world.waiters(pool):
        pools.wake(world, pool)
    consider_together(world, [pool])


def consider_together(world, together):
    together = world.main_pools() if limits_follow_requests(world) else together
    while upcoming := [found for member in together if (found := next_start(world, member))]:
        start(world, min(upcoming, key=lambda found: (-found.ticket.priority, found.ticket.place)))
    for member in together:
        if member.open and member.phase == "up" and scale.wants_replica(world, member):
            pools.start_replica(world, member)
        pools.watch_idleness(world, member)


def start(world, upcoming):
    ticket = upcoming.ticket
    stop_preempting(world, ticket)
    rates.debit(world, ticket)
    if upcoming.pool.parent:
        ticket.route, ticket.moved_because = "spill", "pool_busy"
        enter(world, ticket, upcoming.pool, world.now_us)
    grant = admit.grant_for(world, upcoming)
    copies = max(1, len(upcoming.nodes))
    ticket.need, ticket.granted, ticket.nodes = (
        ticket.need * copies,
        grant * copies,
        dict.fromkeys(upcoming.nodes, grant),
    )
    ticket.state, ticket.fate = "running", None
    ticket.borrowed = admit.is_beyond_reserve(world, ticket)
    ticket.started_us = ticket.renewed_us = world.now_us
    fairness.count_start(world, ticket)
    adapting.count_start(world, ticket)
    fairness.forget_idle_tenants(world)
    world.tell("started", ticket)


def settle(world, name):
    """Follows up a change to the requests of a pool or replica."""
    pool = world.pools[name].parent or world.pools[name]
    if not pool.serving and limits_follow_requests(world):  # waiters of other pools start before this one goes down
        consider_together(world, [])
    pools.review(world, pool)
    consider(world, pool)


@contextmanager
def changing(world, pool):
    """Surrounds what may change a pool's own state. Its waiters are considered if it did."""
    before = pools.outlook(pool)
    yield
    if pools.outlook(pool) != before:
        consider(world, pool)
    pools.watch_idleness(world, pool)


def retire(world, ticket, state, reason, used=None):
    ticket.state, ticket.why, ticket.ended_us = state, reason, world.now_us
    world.live.remove(ticket)
    stop_preempting(world, ticket)
    if ticket.started_us is not None:
        billing.close_account(world, ticket)
        rates.settle(world, ticket, used or {})
        fairness.count_end(world, ticket, used or {})
    fairness.forget_idle_tenants(world)


def end_by_host(world, ticket, call, reason=None, used=None):
    """`call` is "finish", "cancel" or "fail"."""
    was = ticket.state
    if was not in ("queued", "running", "stopping"):
        return
    if call == "finish" and was != "queued":
        retire(world, ticket, "finished", "finished", used)
    elif was == "stopping":
        retire(world, ticket, "stopped", ticket.why, used)
    elif call == "fail":
        retire(world, ticket, "failed", reason or "failed", used)
    else:
        retire(world, ticket, "cancelled", "cancelled", used)
    adapting.count_end(world, ticket, overloaded=reason == "overloaded")
    ticket.ended_by_host = True
    settle(world, ticket.pool)
    if call == "fail" and (was == "stopping" or (was == "running" and reason == "out_of_memory")):
        repeat(world, ticket)


def stop(world, ticket):
    if ticket not in world.live:
        return False
    ticket.may_repeat = False
    if ticket.state == "running":
        ticket.state, ticket.why, ticket.fate = "stopping", "cancelled", None
        world.tell("stop", ticket)
    elif ticket.state == "queued":
        retire(world, ticket, "cancelled", "cancelled")
        world.tell("ended", ticket)
        settle(world, ticket.pool)
    return True


def repeat(world, ticket):
    """Requeues or reruns work that the host has failed, if its settings say so."""
    pool = world.pools[ticket.pool]
    requeues = ticket.why == "preempted" and setting(world, ticket, pool, "requeue", False)
    again = new_ticket(world, ticket.request, ticket.submitted_us if requeues else world.now_us)
    again.overrides, again.rules = ticket.overrides, ticket.rules
    again.group = ticket.group if world.tree.is_leaf(ticket.group) else home_by_rules(world, ticket)
    reruns = not ticket.is_second_try and status.takes(world, again, ticket.rerun_pool)
    if not ticket.may_repeat or not (requeues or reruns):
        return
    again.priority, again.rerun_of, ticket.rerun = ticket.priority, ticket, again
    enrol(world, again)
    if requeues:
        again.place, again.is_second_try = ticket.place, ticket.is_second_try
        move(world, again, home_pool(world, again), "requeue", ticket.why)
    else:
        again.is_second_try = True
        move(world, again, world.pools[ticket.rerun_pool], "rerun", ticket.why)


def resize(world, ticket, units):
    if ticket.state != "running":
        return False
    each = size.rounded(world.pools[ticket.pool], units)
    if units <= (held := ticket.granted // max(1, len(ticket.nodes))):
        each = min(each, held)
    total = each * max(1, len(ticket.nodes))
    if total > ticket.granted and not admit.may_grow(world, ticket, each):
        return False
    ticket.need, ticket.granted, ticket.nodes = total, total, dict.fromkeys(ticket.nodes, each)
    settle(world, ticket.pool)
    return True


def set_priority(world, ticket, priority):
    if ticket.state != "queued":
        return False
    ticket.priority = priority
    settle(world, ticket.pool)
    return True


def ticket_timer(world, ticket):
    """When a live ticket's next timer is due, and its reason. Of two at once, the one listed first wins."""
    timers = [(world.now_us, ticket.fate)] if ticket.fate else []
    if ticket.state == "queued":
        timers.append((ticket.queue_deadline_us, "queue_timeout"))
        timers.append((preemption.ripe_at_us(world, ticket), "ripe"))
    if ticket.state == "running":
        timers.append((ticket.started_us + ticket.run_timeout_us, "run_timeout"))
    if ticket.state != "queued":
        timers.append((adapting.slow_at_us(world, ticket), "slow"))
        timers.append((ticket.renewed_us + ticket.lease_us, "lost"))
    return min(((max(due_us, world.now_us), reason) for due_us, reason in timers), key=lambda timer: timer[0])


def fire_ticket_timer(world, ticket):
    _, reason = ticket_timer(world, ticket)
    left = ticket.pool
    if reason == "slow":
        adapting.judge(world, ticket, is_slow=True)
    elif reason == "ripe":
        ticket.is_ripe = True
        return
    elif reason == "lost":
        retire(world, ticket, "failed", "lost")
        adapting.judge(world, ticket, is_slow=True)
        world.tell("ended", ticket)
    elif ticket.state == "running":
        ticket.state, ticket.why, ticket.fate = "stopping", reason, None
        world.tell("stop", ticket)
        return
    elif reason == "pool_closed":
        move(world, ticket, home_pool(world, ticket), "home", reason)
    else:
        turn_away(world, ticket, reason)
    settle(world, left)


def fire_pool_timer(world, pool):
    with changing(world, pool.parent or pool):
        pools.fire_timer(world, pool)


def refill_us(world, pool):
    """When a bucket next reaches the need of one of the pool's waiters."""
    if pool in world.refilled:
        return world.now_us
    waiters = world.waiters(pool) if rates.all_buckets(world) else []
    return world.now_us + min(
        (span for ticket in waiters for span in rates.refill_times_us(world, ticket)), default=INF
    )


def fire_refills(world, _):
    refilled, world.refilled = world.refilled, []
    consider_together(world, refilled)


def search_us(world, pool):
    return world.now_us if preemption.next_search(world, pool) else INF


def fire_searches(world, pool):
    if preemption.next_search(world, pool):
        while found := preemption.next_search(world, pool):
            preemption.preempt(world, found)
        consider(world, pool)


def pass_time(world, until_us):
    """Moves the clock over a span in which nothing happens."""
    world.refilled = [pool for pool in world.main_pools() if refill_us(world, pool) == until_us]
    rates.refill(world, until_us - world.now_us)
    billing.pass_time(world, until_us)


def next_timer(world):
    """The time of the next timer and a function that fires it: pools', buckets', searches, then requests'."""
    members = [member for pool in world.main_pools() for member in (pool, *pool.replicas)]
    timers = [(pools.timer_us(world, member), fire_pool_timer, member) for member in members]
    timers += [(refill_us(world, pool), fire_refills, pool) for pool in world.main_pools()]
    timers += [(search_us(world, pool), fire_searches, pool) for pool in world.main_pools()]
    timers += [(ticket_timer(world, ticket)[0], fire_ticket_timer, ticket) for ticket in world.live]
    due_us, fire, owner = min(timers, key=lambda timer: timer[0])
    return (INF, None) if due_us == INF else (due_us, partial(fire, world, owner))


def fire_next_timer(world, until_us):
    """Fires the next timer, at its own time, if it is due by `until_us`."""
    due_us, fire = next_timer(world)
    if due_us > until_us:
        return False
    pass_time(world, due_us)
    fire()
    return True
