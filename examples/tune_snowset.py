"""How much cheaper is a tuned policy than the smallest fixed pool with the same p95 wait, on real Snowflake queries?

The trace is one database of Snowset (Vuppalapati et al., NSDI 2020), which is for research and education and is not
part of forebay. Any log will do that `read_log` knows. It needs the extra `cli`.
"""

import argparse
from pathlib import Path

from forebay import ForebayError, Policy, whatif
from forebay.replaying.printing import format_table

SLOT_HOUR_PRICE = 0.5
SLOTS = range(1, 13)
IDLE_TIMEOUTS = [15, 30, 60, 120, 300, 600]

POOL = {"price": {"per_hour": 0, "minimum": 60}}
SUSPENDING = POOL | {"suspend": {"idle_timeout": 0, "wake_delay": 1}}
SCALING = SUSPENDING | {"scale": {"max_replicas": 0, "start_delay": 30}}

SIZE = {"pools.main.slots": SLOTS, "pools.main.price.per_hour": [slots * SLOT_HOUR_PRICE for slots in SLOTS]}
IDLE = {"pools.main.suspend.idle_timeout": IDLE_TIMEOUTS}
REPLICAS = [
    "pools.main.scale.max_replicas=0,1,2,4,8,16",
    "pools.main.scale.above_queued=0,1,2",
    "pools.main.scale.idle_timeout=15,60,300",
]
FAMILIES = {
    "fixed, always on": (POOL, [SIZE]),
    "fixed, suspending": (SUSPENDING, [SIZE, IDLE]),
    "tuned": (SCALING, [SIZE, IDLE, *REPLICAS]),
}
NOTES = f"""
Each query takes one slot. These are made up: a slot costs {SLOT_HOUR_PRICE} an hour while it is up, a start is billed
for at least 60 s, a pool wakes in 1 s, and a replica starts in 30 s. Savings are the tuned policy's.
The logged durations include the waits that the queries had in Snowflake.
Trace: Snowset (Vuppalapati et al., NSDI 2020)."""


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("trace", type=Path)
    parser.add_argument("--p95", type=float, default=2, help="the goal, in seconds")
    parser.add_argument("--holdout", type=float, default=0, help="the later share that only tests the choice")
    arguments = parser.parse_args()
    log, goal = whatif.read_log(arguments.trace), f"wait_p95<={arguments.p95:f}"

    found = {}
    for name, (pool, vary) in FAMILIES.items():
        tuning = whatif.tune(Policy.from_dict({"pools": {"main": pool}}), log, vary, goal, holdout=arguments.holdout)
        if tuning.best is None:
            raise SystemExit(f"No policy of the kind '{name}' meets the goal.")
        found[name] = tuning.best

    rows = [
        ["", "slots", "spend", "p95 wait", "saving", *["later spend", "p95 wait", "saving"] * bool(arguments.holdout)]
    ]
    for name, trial in found.items():
        rows.append([name, str(trial.values["pools.main.slots"])])
        for part, tuned in ((trial.earlier, found["tuned"].earlier), (trial.later, found["tuned"].later)):
            if part and tuned:
                rows[-1] += [
                    f"{part.spend:,.2f}",
                    f"{part.measures['wait_p95']:.2f}",
                    f"{1 - tuned.spend / part.spend:.1%}",
                ]
    print(format_table(rows))
    print(
        "\nTuned:",
        ", ".join(f"{key.removeprefix('pools.main.')} = {value}" for key, value in found["tuned"].values.items()),
    )
    print(NOTES)


if __name__ == "__main__":
    try:
        main()
    except ForebayError as error:
        raise SystemExit(str(error)) from None
