"""PolarDB: a burst of costly queries on 16 parallel workers, and then one on a node that is too busy."""

from forebay import Scheduler
from forebay.profiles import PolarDB

polardb = PolarDB(cores=8)
polardb.execute("""
    SET GLOBAL max_parallel_degree = 8;
    SET GLOBAL queuing_parallel_degree_limit = 16;
""")
scheduler = Scheduler(polardb.policy())
session = polardb.session("ro1")

tickets = [scheduler.submit(0, cost=2e6, **session.keywords()) for _ in range(5)]
scheduler.finish(tickets[0], 0.1)
scheduler.report("parallel", {"cpu": 85}, 1, node="ro1")
tickets.append(scheduler.submit(1, cost=2e6, **session.keywords(hint="PARALLEL(4)")))

for ticket in tickets:
    cause = f" ({ticket.moved_because})" if ticket.moved_because else ""
    print(f"query {ticket.id}: {ticket.pool} with a degree of {ticket.granted}, from {ticket.started} s{cause}")
for name, value in polardb.status(tickets).items():
    print(name, value)
