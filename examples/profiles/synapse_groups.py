"""Synapse: loads keep their guaranteed concurrency under a flood of ad hoc queries, until the level is too low."""

from forebay import Scheduler
from forebay.profiles import Synapse

SCRIPT = """
CREATE WORKLOAD GROUP loads WITH (
    MIN_PERCENTAGE_RESOURCE = 20, CAP_PERCENTAGE_RESOURCE = 60, REQUEST_MIN_RESOURCE_GRANT_PERCENT = 2)
GO
CREATE USER loader FOR LOGIN loader
CREATE WORKLOAD CLASSIFIER by_user WITH (WORKLOAD_GROUP = 'loads', MEMBERNAME = 'loader', IMPORTANCE = HIGH)
"""

for level in ("DW2000c", "DW500c", "DW100c"):
    synapse = Synapse(level)
    notices = synapse.execute(SCRIPT)
    scheduler = Scheduler(synapse.policy())
    for user in ["analyst"] * 100 + ["loader"] * 100:
        scheduler.submit(0, user=user)

    [loads] = (row for row in synapse.groups(scheduler) if row["name"] == "loads")
    running = scheduler.snapshot().groups["loads"].running
    print(f"{level}: {running} loads run, and {loads['guaranteed_concurrency']} are guaranteed")
    for notice in notices:
        if not notice.skipped:
            print(" ", notice)
