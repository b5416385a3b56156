"""Checks an installed forebay: what it ships, and that the kernel and each dependency work."""

import platform
from importlib import metadata
from pathlib import Path

import forebay
from forebay import _kernel
from forebay.profiles import Synapse

POLICY = """
[pools.main]
capacity = 8
divert = [{ to = "burst", above_units = 8 }]

[pools.burst]
capacity = 64
timezone = "Europe/Berlin"
plan = { windows = [{ start = "01:00", end = "02:00" }] }

[groups.etl]
pool = "main"

[[rules]]
match = { user = "dbt" }
group = "etl"
"""


def check_files() -> None:
    files = {Path(str(file.locate())).resolve() for file in metadata.files("forebay") or ()}
    kernel = Path(_kernel.__file__).resolve()
    assert kernel in files, f"{kernel} is not from the installed distribution"
    assert {kernel.with_name("py.typed"), kernel.with_name("_kernel.pyi")} <= files, "the types are missing"
    assert {kernel.with_name("api.pxd"), Path(forebay.get_include(), "forebay.h").resolve()} <= files, "no declarations"
    assert not [file for file in files if file.suffix in {".c", ".pyx"}], "it ships the kernel's source"
    assert b".debug_info" not in kernel.read_bytes(), "the kernel has debug information"


def check_policy(policy: forebay.Policy) -> None:
    assert forebay.Policy.from_toml(policy.to_toml()) == policy
    assert forebay.Policy.from_json(policy.to_json()) == policy
    try:
        forebay.Policy.from_dict({"pools": {"main": {"capacty": 8}}})
    except forebay.PolicyError as error:
        assert "capacity" in str(error), error
    else:
        raise AssertionError("a misspelt key was accepted")


def check_scheduler(policy: forebay.Policy) -> None:
    scheduler = forebay.Scheduler(policy)
    first, second = scheduler.submit(0, user="dbt", units=6), scheduler.submit(1, units=4)
    assert (first.group, first.state, second.state) == ("etl", "running", "queued")
    assert scheduler.explain(second).reason == "pool_capacity"
    scheduler.finish(first, 10)
    assert [(event.kind, event.ticket) for event in scheduler.advance(10)] == [("started", second)]
    assert scheduler.snapshot().pools["main"].units == 4


def check_gate(policy: forebay.Policy) -> None:
    with forebay.Gate(policy) as gate, gate.admit(units=6) as permit:
        assert (permit.granted, gate.try_acquire(units=4)) == (6, None)


def check_replay(policy: forebay.Policy) -> None:
    log = {"arrival": [0, 1, 2], "duration": [10, 5, 5], "units": [6, 4, 32], "user": ["dbt", "bi", "bi"]}
    result = forebay.replay(policy, log)
    assert result["wait"].tolist() == [0, 9, 0]
    assert result["pool"].tolist() == ["main", "main", "burst"]
    assert result.summary().total.wait_max == 9


def check_profiles() -> None:
    assert forebay.Scheduler(Synapse("DW1000c").policy()).submit(0, roles="largerc").granted == 2200


if __name__ == "__main__":
    check_files()
    check_profiles()
    for check in (check_policy, check_scheduler, check_gate, check_replay):
        check(forebay.Policy.from_toml(POLICY))
    versions = ", ".join(f"{name} {metadata.version(name)}" for name in ("forebay", "numpy", "msgspec", "tomli-w"))
    print(f"smoke test passed: Python {platform.python_version()}, {versions}")
