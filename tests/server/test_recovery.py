"""What a new server takes over from the last one's exported state, and from its clients."""

import queue

import pytest
from server.rig import PATIENCE, until, use
from server.test_sharing_on_either_gate import TOKENS, tokens_left

from forebay import Policy, Scheduler, _saved
from forebay._kernel import view_of
from forebay.server.core import ledger
from forebay.server.core.state import State, decode_state, encode_state
from forebay.server.limits import MAX_STATE_BYTES


def restart(running, gate):
    gate.resume("main")  # an override is answered once the whole state is stored
    running.crash()
    running.start()
    until(lambda: not running.term.core.sessions.is_recovering)


def test_levels_limits_and_overrides_outlive_a_server_and_a_holder_still_settles(server, connect):
    running = server(TOKENS + "pools.spare.slots = 5\npools.nodes.nodes = { a = {}, b = {} }")
    gate = connect(running.address)
    gate.set_limit("spare", slots=2), gate.drain("nodes", "a")
    gate.acquire(user="done", needs={"tokens": 300}).release()
    with gate.acquire(user="busy", needs={"tokens": 600}) as permit:
        restart(running, gate)
        assert (tokens_left(gate, "done"), tokens_left(gate, "busy")) == (700, 400)
        permit.settle({"tokens": 100})
    with gate.acquire(group="spare"), gate.acquire(group="spare"), gate.acquire(group="nodes") as placed:
        assert (tokens_left(gate, "busy"), gate.try_acquire(group="spare"), placed.node) == (900, None, "b")


def test_a_spent_budget_and_spend_outlive_a_server_even_under_a_new_policy(server, connect):
    policy = "pools.main = { budget.unit_hours = 1, price.per_unit_hour = %d }"
    running = server(policy % 1)
    gate = connect(running.address)
    with gate.acquire(units=10**12):
        until(lambda: gate.snapshot().pools["main"].state == "over_budget")
    before, running.policy = gate.snapshot().pools["main"], Policy.from_toml(policy % 2)
    restart(running, gate)
    after = gate.snapshot().pools["main"]
    assert (after.state, after.spend, gate.policy) == ("over_budget", pytest.approx(before.spend), running.policy)
    assert after.spend > 1


def test_ids_routes_priorities_and_order_outlive_two_servers(server, connect):
    running = server('default_group = "main"\npools = { main = { slots = 1, rerun = "main" }, other = {} }')
    first, second, started = connect(running.address), connect(running.address), queue.SimpleQueue()
    with first.acquire().fail("out_of_memory") as again:
        waiters = []
        for gate in (second, first, second, first):
            waiters.append(gate.admit().then(started.put))
            until(lambda: waiters[-1].id)
        first.set_priority(waiters[-1], 9)
        first.acquire(send_to="other").release()
        for _ in range(2):
            restart(running, first)
        assert [(ticket.id, ticket.route) for ticket in first.tickets()[:2]] == [(2, "rerun"), (3, "home")]
        assert again.fail("out_of_memory") is None
    for expected in (6, 3, 4, 5):
        with started.get(timeout=PATIENCE) as permit:
            assert permit.id == expected
    with first.acquire() as permit:
        assert (permit.id, use(first)) == (8, (1, 0))


def test_an_id_that_another_request_has_taken_is_replaced():
    books, owner = ledger.Ledger(Policy.from_toml("pools.main = {}"), b"", 0, 0, None), ledger.Owner()
    owner.tell, owner.may_start = lambda claim: None, True
    books.add(live := ledger.Claim(owner, 0, {}), 0)
    past = ledger.Past(ledger.View(*view_of(live.ticket)), 0, 0)
    books.take_over([late := ledger.Claim(owner, 1, {}, past)], 1)
    assert (live.ticket.id, late.ticket.id, late.ticket.state) == (1, 2, "running")


def test_an_idle_server_has_nothing_new_to_write():
    books = ledger.Ledger(Policy.from_toml("pools.main.price.per_hour = 3600"), b"", 0, 0, None)
    books.advance(0)
    first = books.export()
    books.advance(50)
    assert books.export() == first
    assert ledger.Ledger(books.scheduler.policy, first, 7, 60, None).scheduler.snapshot().pools["main"].spend == 60


def test_many_tenants_fit_the_stored_state_and_the_most_indebted_are_kept():
    books = ledger.Ledger(Policy.from_toml(TOKENS), b"", 0, 0, None)
    for number in range(10_000):
        user = f"{hash((number, 1)):x}" * (1 if number % 100 else 500)
        books.scheduler.submit(0, user=user, needs={"tokens": 900 if number % 1000 == 1 else 1 + number % 500})
    stored = encode_state(State(scheduler=books.export()))
    missing = [tenant.account.missing[0] // 10**12 for tenant in _saved.decode(decode_state(stored).scheduler).tenants]
    assert (len(stored) < MAX_STATE_BYTES // 4, missing.count(900), min(missing) > 300) == (True, 10, True)


def test_a_scheduler_s_state_that_cannot_be_read_is_logged_and_the_server_starts(caplog):
    books = ledger.Ledger(
        Policy.from_toml("pools.main = {}"), Scheduler(Policy.from_toml(TOKENS)).export_state()[:-3], 0, 0, None
    )
    assert (books.scheduler.submit(0).state, "are lost: state: it is damaged" in caplog.text) == ("running", True)
