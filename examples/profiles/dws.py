"""DWS: two primary VWs offload their nightly jobs to elastic VWs, and a spike at noon creates more."""

from collections import Counter

from forebay import replay
from forebay.policy import Window
from forebay.profiles import Dws

dws = Dws({"etl": 3, "reports": 3}, price=1.0)
night = Window(start="00:00", end="06:00")
dws.add_plan("dedicated", 3, night, primary="etl")
dws.add_plan("public", 3, night)
dws.execute("""
    CREATE USER loader NODE GROUP "etl" PASSWORD DISABLE;
    CREATE USER analyst NODE GROUP "reports" PASSWORD DISABLE;
    ALTER NODE GROUP etl SET offloading_strategy TO elastic;
    ALTER NODE GROUP etl SET offloading_rate TO 60;
    ALTER NODE GROUP reports SET offloading_strategy TO elastic;
    ALTER NODE GROUP reports SET offloading_rate TO 20;

    ALTER SYSTEM SET enable_concurrency_scaling = on;
    CREATE RESOURCE POOL dashboards WITH (nodegroup = 'reports', enable_concurrency_scaling = true);
    ALTER USER analyst WITH RESOURCE POOL 'dashboards';
""")

phases = {
    "loader at night": [(minute * 60, 50, "loader") for minute in range(100)],
    "analyst at night": [(minute * 60, 50, "analyst") for minute in range(100)],
    "analyst at noon": [(12 * 3600, 900, "analyst")] * 100,
}
rows = [row for phase in phases.values() for row in phase]
result = replay(dws.policy(), dict(zip(("arrival", "duration", "user"), zip(*rows, strict=True), strict=True)))

for phase, pools in zip(phases, result["pool"].reshape(len(phases), -1), strict=True):
    print(f"{phase}:", ", ".join(f"{count} on {pool}" for pool, count in Counter(pools).items()))
for name, pool in result.summary().pools.items():
    print(f"{name}: {pool.spend:.1f} node-hours")
