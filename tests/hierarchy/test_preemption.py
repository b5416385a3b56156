"""Who is preempted, and when. The victims in the table and in the trace are those that Kueue chose."""

import gzip
import json
from pathlib import Path

import pytest
from hierarchy.building import flood, lent, policy_for, scheduler_for

from forebay import Policy, Scheduler, replay

TRACES = Path(__file__).parents[3] / "shared" / "traces"
ALONE = (6, {"A": {}})
HALVES = (12, {"A": lent(6), "B": lent(6)})
NESTED = (10, {"A": lent(10), "C": lent(10, parent="A"), "B": {}, "D": {"parent": "B"}})
# The tree, the running work as "group size priority" with the oldest first, the newcomer, and the victims from 1.
TABLE = [
    (ALONE, "A 2 1; A 2 0; A 2 2", "A 2 2", [2]),
    (ALONE, "A 2 1; A 1 0; A 3 2", "A 2 2", [1]),
    (ALONE, "A 3 1; A 3 0", "A 4 1", []),
    (HALVES, "B 3 1; B 6 2; A 3 0", "A 3 2", [1]),
    (HALVES, "B 4 0; A 4 2", "A 5 2", []),
    (HALVES, "B 2 0; A 4 1; A 4 0", "B 4 0", [3]),
    (HALVES, "B 4 1; B 3 0; A 2 1; A 3 0", "A 4 1", [2, 4]),
    (NESTED, "D 5 0", "C 8 0", [1]),
]


def requests_in(text):
    parts = (each.split() for each in text.split(";"))
    return [{"group": group, "units": int(units), "priority": int(priority)} for group, units, priority in parts]


def stopping(tickets):
    return [number for number, ticket in enumerate(tickets, 1) if ticket.state == "stopping"]


@pytest.mark.parametrize("order", ["strict", "fair"])
@pytest.mark.parametrize(("tree", "work", "newcomer", "victims"), TABLE)
def test_the_victims_are_kueue_s(tree, work, newcomer, victims, order):
    scheduler = scheduler_for({"capacity": tree[0], "order": order}, **tree[1])
    tickets = [scheduler.submit(now, **request) for now, request in enumerate(requests_in(work))]
    assert {ticket.state for ticket in tickets} == {"running"}
    waiter = scheduler.submit(10, preempt_after=0, **requests_in(newcomer)[0])
    assert stopping(tickets) == victims
    for number in victims:
        assert (waiter.state, waiter.reason, tickets[number - 1].reason) == ("queued", "preempting", "preempted")
        scheduler.fail(tickets[number - 1], 11)
    assert waiter.started == (11 if victims else None)


@pytest.mark.parametrize(("tree", "work", "newcomer", "victims"), TABLE)
def test_a_replay_has_the_same_victims(tree, work, newcomer, victims):
    rows = requests_in(f"{work}; {newcomer}")
    log = {key: [row[key] for row in rows] for key in rows[0]}
    log |= {"arrival": list(range(len(rows))), "duration": [100] * len(rows)}
    result = replay(policy_for({"capacity": tree[0], "preempt_after": 5}, **tree[1]), log)
    assert [number for number, end in enumerate(result["end"], 1) if end < 100] == victims
    assert all(result["reason"][number - 1] == "preempted" for number in victims)
    assert (result["wait"][-1] == 5) == bool(victims)


def kueue_policy(tables):
    """The table "g" is the pool."""
    groups = {}
    for name, table in tables.items():
        lend = {key: table["reserve"][key] if part == "all" else part for key, part in table["lend"].items()}
        groups[name] = {"reserve": table["reserve"], "capacity": table["capacity"], "lend": lend}
        groups[name] |= {} if table["parent"] == "g" else {"parent": table["parent"]}
    return policy_for({"capacity": groups.pop("g")["capacity"]}, **groups)


@pytest.mark.skipif(not TRACES.is_dir(), reason="Kueue's answers are not in ../shared/traces")
def test_the_victims_are_kueue_s_in_300_random_trees():
    with gzip.open(TRACES / "kueue-answers.jsonl.gz") as lines:
        cases = [json.loads(line) for line in lines]
    assert len(cases) == 300
    for number, case in enumerate(cases):
        scheduler = Scheduler(kueue_policy(case["groups"]))
        _, group, priority, now, needs = case["newcomer"]
        work = [
            {"label": name, "group": home, "priority": rank, "needs": holds, "granted": 1, "elapsed": now - start}
            for name, home, rank, start, holds in case["running"]
        ]
        tickets = scheduler.restore(now, work)
        waiter = scheduler.submit(now, group=group, priority=priority, needs=needs, preempt_after=0)
        victims = [ticket for ticket in tickets if ticket.state == "stopping"]
        assert sorted(victim.label for victim in victims) == sorted(case["victims"]), number
        for victim in victims:
            assert waiter.state == "queued", number
            scheduler.fail(victim, now)
        assert waiter.state == "running" or not victims, number


def test_nobody_is_stopped_before_preempt_after_and_a_victim_holds_its_grant_until_it_ends():
    scheduler = scheduler_for({"capacity": 4}, owner=lent(4, preempt_after=30), other={})
    loan, owner = scheduler.submit(0, group="other", units=4), scheduler.submit(10, group="owner", units=1)
    scheduler.advance(39.999999)
    assert (loan.state, scheduler.next_deadline()) == ("running", 40)
    scheduler.advance(1000)
    assert (loan.state, owner.state) == ("stopping", "queued")
    scheduler.finish(loan, 1001)
    assert owner.started == 1001


def test_work_that_is_not_preemptible_is_safe():
    scheduler = scheduler_for({"capacity": 2}, owner=lent(2, preempt_after=0), other={})
    loans = [scheduler.submit(now, group="other", units=1, preemptible=now == 0) for now in (0, 1)]
    scheduler.cancel(scheduler.submit(2, group="owner", units=2), 2)
    assert stopping(loans) == []
    scheduler.submit(3, group="owner", units=1)
    assert stopping(loans) == [1]


@pytest.mark.parametrize(("lookahead", "victims"), [(2, []), (3, [2, 3, 4])])
def test_nobody_is_stopped_if_lookahead_victims_are_not_enough(lookahead, victims):
    scheduler = scheduler_for({"capacity": 4, "lookahead": lookahead, "preempt_after": 0})
    work = flood(scheduler, 4, units=1)
    scheduler.submit(1, units=3, priority=9)
    assert stopping(work) == victims


def test_a_group_is_safe_if_it_has_borrowed_only_what_the_waiter_does_not_lack():
    pool = {"capacity": {"cpu": 10, "gpu": 4}, "preempt_after": 0}
    scheduler = scheduler_for(pool, a=lent({"cpu": 5, "gpu": 2}), b=lent({"cpu": 1, "gpu": 2}), c={})
    work = [scheduler.submit(now, group=group, needs={"cpu": 3, "gpu": 2}) for now, group in enumerate("cb")]
    scheduler.submit(2, group="a", needs={"cpu": 1, "gpu": 2})
    assert stopping(work) == [1]


@pytest.mark.parametrize("limit", [{"per": {"key": "user", "slots": 1}}, {"rate": [{"amount": 1, "period": 60}]}])
def test_a_waiter_that_its_tenant_s_limit_or_a_rate_stops_preempts_nobody(limit):
    scheduler = scheduler_for({"capacity": 4}, owner=lent(4, preempt_after=0, **limit), other={})
    loan = scheduler.submit(0, group="other", units=3)
    flood(scheduler, 2, group="owner", units=1, user="ann")
    scheduler.advance(59)
    assert loan.state == "running"


def test_a_requeued_waiter_does_not_use_its_priority_to_stop_work_that_is_then_owed_again():
    groups = {"org": lent(1), "a": {"parent": "org"}, "b": {"parent": "org"}, "urgent": {"priority": 9}}
    scheduler = scheduler_for({"capacity": 4, "preempt_after": 0, "requeue": True}, **groups)
    work = [scheduler.submit(0, group="a", units=2), scheduler.submit(0, group="b", units=1, priority=0)]
    work.append(scheduler.submit(1, group="urgent", units=4))
    assert stopping(work) == [1, 2]
    for _ in range(20):
        scheduler.advance(2)
        for victim in [ticket for ticket in scheduler.tickets() if ticket.state == "stopping"]:
            scheduler.fail(victim, 2)
    states = {ticket.group: ticket.state for ticket in scheduler.tickets()}
    assert (states, scheduler.next_deadline()) == ({"a": "running", "b": "running", "urgent": "queued"}, None)


def test_room_from_slow_victims_is_kept_for_each_claim_and_counted_once():
    scheduler = scheduler_for({"capacity": 6, "preempt_after": 0}, a=lent(3), b=lent(3), other={})
    loans = flood(scheduler, 3, group="other", units=2)
    first = scheduler.submit(1, group="a", units=3)
    assert stopping(loans) == [2, 3]
    second = scheduler.submit(1, group="b", units=1)  # fits in what those two will leave
    assert stopping(loans) == [2, 3]
    scheduler.fail(loans[2], 2)
    thief = scheduler.submit(2, group="other", units=1, priority=9, preempt_after=float("inf"))
    assert [ticket.state for ticket in (first, second, thief)] == ["queued"] * 3
    scheduler.fail(loans[1], 3)
    assert [ticket.started for ticket in (first, second, thief)] == [3, 3, None]


@pytest.mark.parametrize(
    ("requeue", "again", "later_start"), [(True, ("requeue", "main", 4), None), (False, ("rerun", "spare", 3), 4)]
)
def test_requeue_comes_before_rerun_and_keeps_the_first_age(requeue, again, later_start):
    pools = {"main": {"slots": 1, "preempt_after": 0, "requeue": requeue, "rerun": "spare"}, "spare": {}}
    scheduler = Scheduler(Policy.from_dict({"pools": pools}))
    victim, later, urgent = scheduler.submit(0), scheduler.submit(1), scheduler.submit(2, priority=9)
    scheduler.fail(victim, 3)
    scheduler.finish(urgent, 4)
    assert (victim.rerun.route, victim.rerun.pool, victim.rerun.started) == again
    assert later.started == later_start


def test_a_pool_that_is_gone_requeues_no_victim():
    scheduler = scheduler_for({"slots": 1, "preempt_after": 0, "requeue": True})
    victim = scheduler.submit(0, priority=1)
    scheduler.submit(0, priority=2)
    scheduler.reconfigure(Policy.from_toml("pools.other = {}"), 1)
    scheduler.fail(victim, 2)
    assert (victim.reason, victim.rerun) == ("preempted", None)
