"""Which seeds to run, and how to report and shrink a case that fails."""

import os
from copy import deepcopy
from pprint import pformat

DEFAULT_SEEDS = range(400)


class MismatchError(AssertionError):
    """`what` names the kind of fault, which shrinking preserves. `calls_made` cuts the report short."""

    def __init__(self, what, detail):
        super().__init__(f"{what}: {detail}")
        self.what = what
        self.calls_made = None


def require(condition, what, detail):
    if not condition:
        raise MismatchError(what, detail)


def chosen_seeds():
    """`FOREBAY_SEEDS=a:b` chooses the seeds from a up to b, and `FOREBAY_SEEDS=a` that one seed."""
    first, _, end = os.environ.get("FOREBAY_SEEDS", "").partition(":")
    return range(int(first), int(end or int(first) + 1)) if first else DEFAULT_SEEDS


def paths(data, prefix=()):
    """The path of every entry of the nested lists and dicts, outer and later ones first."""
    keys = list(data) if isinstance(data, dict) else range(len(data)) if isinstance(data, list | tuple) else []
    if not isinstance(data, tuple):
        yield from ((*prefix, key) for key in reversed(keys))
    for key in reversed(keys):
        yield from paths(data[key], (*prefix, key))


def without(data, path):
    data = part = deepcopy(data)
    for key in path[:-1]:
        part = part[key]
    del part[path[-1]]
    return data


def shrink(case, check, error):
    """Removes calls, rows and keys for as long as the same kind of fault remains."""
    shrunk = True
    while shrunk:
        shrunk = False
        for path in list(paths(case)):
            try:
                smaller = without(case, path)
                check(smaller)
            except MismatchError as found:
                if found.what == error.what:
                    case, error, shrunk = smaller, found, True
            except Exception:  # the path is gone, or the case is no longer valid
                continue
    return case, error


def failure_of(seed, case, check):
    """None if the check passes, or else a report. The case is shrunk when its seed is the only one chosen."""
    try:
        check(case)
    except MismatchError as error:
        if error.calls_made is not None:
            case = case | {"calls": case["calls"][: error.calls_made]}
        alone = len(chosen_seeds()) == 1
        case, fault = shrink(case, check, error) if alone else (case, error)
        hint = "shrunk" if alone else f"FOREBAY_SEEDS={seed} shrinks it"
        return f"seed {seed}: {fault}\n{pformat(case, width=160, sort_dicts=False)}\nseed {seed} ({hint}): {fault}"
    return None
