"""Synapse: a day in which a pool is scaled up for a load, scaled down again, and paused for the night."""

from forebay import Scheduler
from forebay.profiles import Synapse

HOUR = 3600

synapse = Synapse("DW1000c", price=1.2)
scheduler = Scheduler(synapse.policy())
scheduler.advance(0)

for hour, level in [(4, "DW3000c"), (6, "DW1000c")]:
    moves = synapse.scale(level).moves
    synapse.apply(scheduler, hour * HOUR)
    print(
        f"{level}: {synapse.nodes} nodes with {synapse.distributions_per_node} distributions each; {len(moves)} moved"
    )

synapse.pause()
synapse.apply(scheduler, 12 * HOUR)
for hour in (12, 24):
    scheduler.advance(hour * HOUR)
    print(f"spend after {hour} hours: {scheduler.snapshot().pools['sql_pool'].spend:.2f}")
