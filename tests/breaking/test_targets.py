"""The fuzzers' checks hold on their first inputs, and what the fuzzers have found stays mended."""

import pytest

from breaking.targets import TARGETS
from forebay import Policy, PolicyError
from forebay.profiles import Dws, Hologres, Synapse


@pytest.mark.parametrize("name", TARGETS)
def test_a_target_takes_some_of_its_examples(name):
    check, examples = TARGETS[name]
    assert sum(map(check, examples()[::3])) > 0


@pytest.mark.parametrize(
    ("system", "script"),
    [
        (Dws, "CREATE RESOURCE POOL p\udcd0"),
        (Hologres, "ALTER USER \udcd0 SET hg_computing_resource = 'serverless'"),
        (Synapse, "EXEC sp_addrolemember 'largerc', '\udcd0'"),
    ],
)
def test_a_name_that_no_policy_could_hold_is_refused_where_it_is_written(system, script):
    with pytest.raises(PolicyError, match=r"line 1: .* has a lone surrogate"):
        system().execute(script)


def test_dots_in_a_name_or_a_text_are_no_depth():
    name = "a." * 500
    assert list(
        Policy.from_toml(f'pools."{name}" = {{}}\nrules = [{{ match.user = "{name}", priority = 1 }}]').pools
    ) == [name]
