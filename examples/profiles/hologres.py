"""Hologres: three statements share a serverless quota of 96 CUs, and a runaway query is rerun there."""

from forebay import Scheduler
from forebay.profiles import Hologres

hologres = Hologres(instance_cus=32)
hologres.execute("""
    ALTER USER loader IN DATABASE sales SET hg_computing_resource = 'serverless';
    CALL hg_set_query_queue_property('default_queue', 'big_query_execution_time_threshold_sec', '60');
    CALL hg_set_query_queue_property('default_queue', 'enable_rerun_as_big_query_when_oom_and_timeout', 'true');
""")
scheduler = Scheduler(hologres.policy())

usual, urgent = hologres.session("loader", "sales"), hologres.session("loader", "sales")
urgent.execute("SET hg_experimental_serverless_computing_query_priority = 5")
a = scheduler.submit(0, units=64, **usual.keywords())
b = scheduler.submit(1, units=48, **urgent.keywords())
c = scheduler.submit(2, units=32, **usual.keywords())
runaway = scheduler.submit(2, units=20, user="analyst", database="sales")

print("C waits:", scheduler.explain(c))
for row in hologres.usage(scheduler):
    print(row)

for ticket, now in [(a, 10), (b, 20), (c, 30)]:
    scheduler.finish(ticket, now)
scheduler.advance(62)  # tells the host to stop the runaway query
scheduler.fail(runaway, 62)
scheduler.finish(runaway.rerun, 200)

for row in hologres.query_log([a, b, c, runaway.rerun]):
    print(
        "query {query_id}: {serverless_allocated_cores} CUs after {queue_time_ms} ms, "
        "from {serverless_computing_source}".format(**row)
    )
