"""What fuzz.py feeds, and what must hold for any text. The first inputs come from this suite's own tests."""

import ast
import json
import pickle
import re
from collections.abc import Callable
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import NamedTuple

from model.dice import Dice
from model.policies import random_policy

from forebay import InputError, Policy, PolicyError, Scheduler
from forebay._kernel import audit
from forebay.profiles import Dws, Hologres, PolarDB, Synapse

TESTS = Path(__file__).parents[1]


class Target(NamedTuple):
    check: Callable  # takes a text, and returns whether it was accepted
    examples: Callable


def assert_runs(policy, **request):
    scheduler = Scheduler(policy)
    tickets = [scheduler.submit(now, **{"units": 1 + now} | request) for now in range(4)]
    for ticket in tickets:
        assert (audit(scheduler), bool(str(scheduler.explain(ticket)))) == (0, True)
        scheduler.finish(ticket, 4)
    assert not any(pool.units or pool.queued for pool in scheduler.snapshot().pools.values())


def check_policy(text):
    """A text is refused with PolicyError, or gives a policy that survives every round trip, and runs."""
    try:
        policy = Policy.from_json(text) if text.startswith("{") else Policy.from_toml(text)
    except PolicyError:
        return False
    assert Policy.from_toml(policy.to_toml()) == Policy.from_json(policy.to_json()) == policy
    assert pickle.loads(pickle.dumps(policy)) == policy
    assert_runs(policy)
    return True


def policy_examples():
    policies = [Policy.from_dict(random_policy(Dice(seed))) for seed in range(120)]
    texts = [policy.to_toml() for policy in policies[:90]] + [json.dumps(policy.to_dict()) for policy in policies[90:]]
    return [*texts, (TESTS / "policies" / "version1.toml").read_text("utf-8")]


def check_script(system, text):
    """A script is refused with PolicyError and changes nothing, or leaves a profile whose policy runs."""
    profile = system()
    try:
        profile.execute(text)
    except PolicyError:
        assert (profile.policy(), profile.own_session.keywords()) == (
            system().policy(),
            system().own_session.keywords(),
        )
        return False
    assert_runs(profile.policy(), **profile.own_session.keywords())
    return True


def check_hint(text):
    profile = PolarDB()
    with suppress(InputError, PolicyError):
        request = profile.own_session.keywords(text)
        return bool(Scheduler(profile.policy()).submit(0, **request))
    return False


def texts_in(*names, like):
    """The strings of some test files."""
    trees = [ast.parse((TESTS / name).read_text("utf-8")) for name in names]
    constants = [node.value for tree in trees for node in ast.walk(tree) if isinstance(node, ast.Constant)]
    return [text for text in constants if isinstance(text, str) and re.search(like, text)]


def script_target(system):
    files = f"profiles/test_{system.__name__.lower()}.py", "profiles/test_scripts.py"
    return Target(partial(check_script, system), partial(texts_in, *files, like=r"[A-Z]{3} |\w = "))


TARGETS = {
    "policy": Target(check_policy, policy_examples),
    **{system.__name__.lower(): script_target(system) for system in (Dws, Hologres, PolarDB, Synapse)},
    "hints": Target(check_hint, partial(texts_in, "profiles/test_polardb.py", like=r"(PARALLEL|SET_VAR) ?\(")),
}
