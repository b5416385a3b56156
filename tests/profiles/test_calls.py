"""What every profile does alike outside a script: its arguments, sessions, views and errors."""

import re
import subprocess
import sys
from fractions import Fraction

import pytest

from forebay import Gate, InputError, PolicyError, Scheduler, replay
from forebay.profiles import Dws, Hologres, PolarDB, Synapse


@pytest.mark.parametrize("system", [Synapse, Hologres, Dws, PolarDB])
def test_arguments_of_the_wrong_kind_are_refused(system):
    with pytest.raises(PolicyError, match="at most 4,000,000 characters"):
        system().execute(" " * 4_000_001)
    with pytest.raises(InputError, match="expected a script as text, got bytes"):
        system().execute(b"SELECT 1")
    with pytest.raises(InputError, match="expected a Scheduler"):
        system().apply(system().policy(), 0)
    for value in (0, float("nan"), 10**5000, Fraction(10**400, 3), [], True):
        with pytest.raises(PolicyError):
            system(value)


def test_a_view_reads_a_gate_and_its_permits():
    hologres = Hologres()
    gate = Gate(hologres.policy())
    with gate.admit(send_to="serverless", units=30) as permit:
        assert [row["serverless_allocated_cores"] for row in hologres.activity(gate, permit)] == [30]
    assert [row["status"] for row in hologres.query_log([permit])] == ["SUCCESS"]


def test_a_view_names_a_source_that_is_not_one():
    with pytest.raises(InputError, match="expected a Scheduler, a replay's Result or tickets, got str"):
        Synapse().groups("loads")
    with pytest.raises(InputError, match="give each Scheduler as an argument of its own"):
        Synapse().groups([Scheduler(Synapse().policy())])


def test_a_view_counts_a_replay_once():
    synapse = Synapse()
    result = replay(synapse.policy(), {"arrival": [0], "duration": [1]})
    assert sum(row["total_request_count"] for row in synapse.groups(result, result)) == 1


def test_only_execute_needs_sqlglot():
    code = """if True:
        import sys, forebay
        sys.modules["sqlglot"] = None
        from forebay.profiles import Synapse
        print(Synapse().policy())
        try:
            Synapse().execute("SELECT 1")
        except forebay.ForebayError as error:
            print(isinstance(error, ImportError), error)
    """
    printed = subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout
    assert re.fullmatch(r"<Policy: .*>\nTrue this needs sqlglot: pip install .*\n", printed)


@pytest.mark.parametrize(
    ("call", "name"),
    [
        (lambda: Hologres().session(["ann"]), "user"),
        (lambda: Hologres().session("ann", 5), "database"),
        (lambda: Dws().session(b"ann"), "user"),
        (lambda: Dws().session().keywords(1), "kind"),
        (lambda: PolarDB().session(name=1), "name"),
        (lambda: Synapse().session("ann", ["loaders", 1]), "roles"),
        (lambda: Synapse().session().keywords(1), "label"),
    ],
)
def test_a_session_s_attributes_must_be_text(call, name):
    with pytest.raises(InputError, match=f"^{name}: expected text"):
        call()


def test_a_mend_is_a_sentence_of_its_own():
    with pytest.raises(PolicyError, match=r"did you mean 'v3_logical'\? Add it"):
        Dws().resize("v3_logicl", 3)
    with pytest.raises(PolicyError, match=r"'\. Create it"):
        Synapse().create_classifier("c", workload_group="zzz", membername="ann")
