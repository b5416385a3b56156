"""Workload groups: which are valid, which are built in, and what their values come to at a level."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from forebay.errors import PolicyError
from forebay.profiles.synapse.levels import WHOLE, Level
from forebay.profiles.values import INT32, choice, number, whole

PRIORITIES = {"LOW": 1, "BELOW_NORMAL": 2, "NORMAL": 3, "ABOVE_NORMAL": 4, "HIGH": 5}
DYNAMIC_CLASSES = {"smallrc": 300, "mediumrc": 1000, "largerc": 2200, "xlargerc": 7000}
STATIC_CLASSES = {f"staticrc{step + 1}0": 2**step for step in range(8)}
CLASSES = (*STATIC_CLASSES, *DYNAMIC_CLASSES)  # a later one beats an earlier one

MIN, CAP = "min_percentage_resource", "cap_percentage_resource"
REQUEST_MIN, REQUEST_MAX = "request_min_resource_grant_percent", "request_max_resource_grant_percent"
TIMEOUT = "query_execution_timeout_sec"
REQUIRED = (MIN, CAP, REQUEST_MIN)
OPTIONS = (*REQUIRED, REQUEST_MAX, "importance", TIMEOUT)


class WorkloadGroup(NamedTuple):
    """As configured. A `request_max` of None follows `request_min`."""

    name: str
    minimum: int
    cap: int
    request_min: int
    request_max: int | None = None
    importance: str = "NORMAL"
    timeout: int = 0

    def options(self) -> dict[str, Any]:
        shares = (self.minimum, self.cap, self.request_min, self.request_max)
        percents = (None if share is None else share / 100 for share in shares)
        return dict(zip(OPTIONS, (*percents, self.importance, self.timeout), strict=True))


class Effective(NamedTuple):
    minimum: int
    cap: int
    request_min: int
    request_max: int
    guaranteed_concurrency: int
    max_concurrency: int
    is_contained: bool  # its cap is below what the other groups leave
    is_spare: bool  # it can run only the spare request


def read_group(name: str, options: Mapping[str, Any], reserved: int) -> WorkloadGroup:
    """`reserved` is what the other groups have."""
    for option in REQUIRED:
        if options.get(option) is None:
            raise PolicyError(f"workload group {name!r} needs {option.upper()}")
    minimum, cap = whole(MIN.upper(), options[MIN], 0, 100), whole(CAP.upper(), options[CAP], 1, 100)
    request_min = number(REQUEST_MIN.upper(), options[REQUEST_MIN], 0.75, 100)
    if minimum > cap:
        raise PolicyError(f"{MIN.upper()} of {minimum} is above {CAP.upper()} of {cap}; lower it, or raise the cap")
    if minimum + reserved // 100 > 100:
        raise PolicyError(
            f"{MIN.upper()} of all groups would come to {minimum + reserved // 100}, which is above 100; "
            f"give {name!r} at most {100 - reserved // 100}, or lower another group's"
        )
    written = f"{REQUEST_MIN.upper()} of {float(request_min):g}"
    if request_min > cap:
        raise PolicyError(f"{written} is above {CAP.upper()} of {cap}; lower it, or raise the cap")
    if request_min * 4 % 1 or minimum % request_min:
        cause = "a multiple of 0.25" if request_min * 4 % 1 else f"a factor of {MIN.upper()} of {minimum}"
        valid = (quarters / 4 for quarters in range(3, cap * 4 + 1) if minimum * 4 % quarters == 0)
        nearest = sorted(sorted(valid, key=lambda percent: abs(percent - request_min))[:2])
        raise PolicyError(f"{written} is not {cause}; use {' or '.join(f'{percent:g}' for percent in nearest)}")
    request_max = options.get(REQUEST_MAX)
    if request_max is not None and (request_max := number(REQUEST_MAX.upper(), request_max, 0, 100)) < request_min:
        raise PolicyError(f"{REQUEST_MAX.upper()} of {float(request_max):g} is below {written}; raise it")
    return WorkloadGroup(
        name,
        minimum * 100,
        cap * 100,
        int(request_min * 100),
        None if request_max is None else int(request_max * 100),
        choice("IMPORTANCE", options.get("importance", "NORMAL"), PRIORITIES),
        whole(TIMEOUT.upper(), options.get(TIMEOUT, 0), 0, INT32),
    )


def resource_classes(level: Level) -> dict[str, WorkloadGroup]:
    slots = level.dwu // 25
    most = 1 << (slots.bit_length() - 1)
    shares = {name: min(taken, most) * level.floor * level.running // slots for name, taken in STATIC_CLASSES.items()}
    return {name: WorkloadGroup(name, 0, WHOLE, share) for name, share in (shares | DYNAMIC_CLASSES).items()}


def effective_values(groups: Mapping[str, WorkloadGroup], level: Level) -> dict[str, Effective]:
    request_mins = {key: max(group.request_min, level.floor) for key, group in groups.items()}
    minimums = {key: group.minimum if group.minimum >= request_mins[key] else 0 for key, group in groups.items()}
    guaranteed = {key: minimums[key] // request_mins[key] for key in groups}
    while sum(guaranteed.values()) > level.running:  # the percentages allow a few more queries than the level
        guaranteed[max(reversed(guaranteed), key=guaranteed.__getitem__)] -= 1
    shared, shared_slots = WHOLE - sum(minimums.values()), level.running - sum(guaranteed.values())

    def effective(key: str, group: WorkloadGroup) -> Effective:
        left = shared + minimums[key]
        cap = min(group.cap, left) if left < level.floor else max(min(group.cap, left), level.floor)
        request_min, request_max = (
            max(level.floor, min(share, cap)) for share in (group.request_min, group.request_max or group.request_min)
        )
        most = min(cap // request_min, guaranteed[key] + shared_slots)
        return Effective(
            minimums[key], cap, request_min, request_max, guaranteed[key], max(most, 1), cap < left, most == 0
        )

    return {key: effective(key, group) for key, group in groups.items()}
