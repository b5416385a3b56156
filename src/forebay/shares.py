"""Split CPU among groups as a fluid: none is left idle while a group wants it.

CPU is given out in three rounds, each from what the last one left, and no group gets more than its demand:

1. up to each group's guarantee;
2. by weight, up to each group's cap;
3. by weight, beyond the caps.

The arithmetic is exact and each share is rounded once, so the order of the groups makes no difference.
"""

from __future__ import annotations

import math
from collections.abc import Mapping
from dataclasses import dataclass
from fractions import Fraction
from numbers import Real

import numpy as np

from forebay.errors import InputError, InputTypeError

__all__ = ["CpuClaim", "split_cpu"]

_MAX_GROUPS = 10_000
# Guarantees that are meant to fill the capacity, such as three of 100 / 3, can exceed it as floats.
_ROUNDING_ALLOWANCE = 1 + Fraction(1, 10**12)


@dataclass(frozen=True)
class CpuClaim:
    """What one group wants and is entitled to, in the unit of the capacity.

    `demand` is what it would use if it were alone; `math.inf` is all it can get. It gets up to `guarantee` whatever
    the others want, and passes `cap` only with CPU that no group wants within its own cap. `weight` is its part in
    what the guarantees leave.
    """

    demand: float
    guarantee: float = 0.0
    cap: float = math.inf
    weight: float = 1.0

    def __post_init__(self) -> None:
        object.__setattr__(self, "demand", _amount("demand", self.demand, may_be_infinite=True))
        object.__setattr__(self, "guarantee", _amount("guarantee", self.guarantee))
        object.__setattr__(self, "cap", _amount("cap", self.cap, may_be_infinite=True))
        object.__setattr__(self, "weight", _amount("weight", self.weight))
        if self.weight == 0:
            raise InputError("weight must be above 0; for a group that takes only unused CPU, set cap to 0")
        if self.guarantee > self.cap:
            raise InputError(f"guarantee ({self.guarantee}) must not be above cap ({self.cap})")


def split_cpu(claims: Mapping[str, CpuClaim], capacity: float = 100.0) -> dict[str, float]:
    """Each group's share of `capacity`, by name. They add up to the lesser of it and the total demand."""
    capacity = _amount("capacity", capacity)
    _check_claims(claims, capacity)

    weights = {name: Fraction(claim.weight) for name, claim in claims.items()}
    demands = {name: Fraction(min(claim.demand, capacity)) for name, claim in claims.items()}
    within_caps = {name: Fraction(min(claim.demand, claim.cap, capacity)) for name, claim in claims.items()}
    shares = {name: Fraction(min(claim.demand, claim.guarantee, capacity)) for name, claim in claims.items()}
    for limits in (within_caps, demands):
        _fill(shares, limits, weights, Fraction(capacity))
    return {name: float(share) for name, share in shares.items()}


def _fill(
    shares: dict[str, Fraction], limits: dict[str, Fraction], weights: dict[str, Fraction], capacity: Fraction
) -> None:
    """Raise `shares` at the pace of their weights, each until its limit, and all until the capacity is used."""
    spare = capacity - sum(shares.values())
    if spare <= 0:
        return
    rising_weight = sum(weights.values())
    # In the order in which they reach their limits, so that what one cannot take is split among those after it.
    for name in sorted(shares, key=lambda name: (limits[name] - shares[name]) / weights[name]):
        added = min(limits[name] - shares[name], spare * weights[name] / rising_weight)
        shares[name] += added
        spare -= added
        rising_weight -= weights[name]


def _amount(name: str, value: object, *, may_be_infinite: bool = False) -> float:
    # Python counts a bool as a number, and NumPy a timedelta.
    if not isinstance(value, Real) or isinstance(value, (bool, np.timedelta64)):
        raise InputTypeError(f"{name} must be an int or a float, not {type(value).__name__}")
    try:
        number = float(value)
    except OverflowError:
        raise InputError(f"{name} is beyond the range of a float") from None
    if math.isnan(number) or number < 0:
        raise InputError(f"{name} must be 0 or more, not {number}")
    if math.isinf(number) and not may_be_infinite:
        raise InputError(f"{name} must be finite")
    return number


def _check_claims(claims: object, capacity: float) -> None:
    if not isinstance(claims, Mapping):
        raise InputTypeError(f"claims must be a mapping of group name to CpuClaim, not {type(claims).__name__}")
    if len(claims) > _MAX_GROUPS:
        raise InputError(f"claims has {len(claims):,} groups; the limit is {_MAX_GROUPS:,}")
    for name, claim in claims.items():
        if not isinstance(name, str):
            raise InputTypeError(f"a group's name must be text, not {type(name).__name__}")
        if not isinstance(claim, CpuClaim):
            raise InputTypeError(f"claims[{name!r}] must be a CpuClaim, not {type(claim).__name__}")
    guarantees = [claim.guarantee for claim in claims.values()]
    if sum(map(Fraction, guarantees)) > Fraction(capacity) * _ROUNDING_ALLOWANCE:
        raise InputError(f"the guarantees add up to {sum(guarantees)}, which is above the capacity of {capacity}")
