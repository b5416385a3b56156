"""Checks a vendor's value, whether it comes typed from Python or as text from a script."""

import re
import reprlib
from collections.abc import Callable, Collection, Mapping
from decimal import Decimal
from fractions import Fraction
from functools import partial
from numbers import Rational, Real
from typing import Any, NamedTuple, TypeVar

import numpy as np

from forebay.errors import PolicyError, suggest
from forebay.policy.data import SURROGATE

Found = TypeVar("Found")

INT32 = 2**31 - 1
UINT64 = 2**64 - 1
NUMBER = re.compile(r"[+-]?(\d{1,30}(\.\d{0,30})?|\.\d{1,30})(e[+-]?\d{1,2})?", re.ASCII | re.IGNORECASE)
SWITCH = dict.fromkeys(("on", "true", "yes", "t", "1"), True) | dict.fromkeys(("off", "false", "no", "f", "0"), False)


class NotFound(PolicyError):
    """A name refers to nothing."""


def number(label: str, value: object, least: float, most: float, noun: str = "a number") -> Fraction:
    """The decimal that was written, exactly: 0.3 is three tenths."""
    exact = _exact(value)
    if exact is None or not least <= exact <= most or (noun != "a number" and exact.denominator != 1):
        raise PolicyError(f"{label}: expected {noun} from {least} to {most}, got {_show(value)}")
    return exact


def whole(label: str, value: object, least: int, most: int) -> int:
    return int(number(label, value, least, most, "a whole number"))


def switch(label: str, value: object) -> bool:
    word = str(value).strip().lower() if isinstance(value, str | bool) or _exact(value) in (0, 1) else ""
    if word not in SWITCH:
        raise PolicyError(f"{label}: expected on or off, got {_show(value)}")
    return SWITCH[word]


def choice(label: str, value: object, choices: Collection[str]) -> str:
    """One of `choices`, which may be written in any case."""
    for candidate in choices:
        if isinstance(value, str) and value.strip().lower() == candidate.lower():
            return candidate
    raise PolicyError(f"{label}: expected {' or '.join(choices)}, got {_show(value)}")


def text(label: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise PolicyError(f"{label}: expected text that is not empty, got {_show(value)}")
    if SURROGATE.search(value):  # no policy could hold it
        raise PolicyError(f"{label}: {_show(value)} has a lone surrogate; was it read with the wrong encoding?")
    return str.__str__(value)


def new_name(noun: str, value: object, taken: Collection[str]) -> str:
    """A name for something that becomes a pool or a group."""
    name = text(noun, value)
    if "/" in name:
        raise PolicyError(f"{noun} {name!r}: a '/' is kept for the names of replicas; choose another name")
    if name in taken:
        raise PolicyError(f"{noun} {name!r}: the name is in use; alter or drop what has it, or choose another")
    return name


def find(noun: str, name: object, known: Mapping[str, Found], mend: str = "") -> Found:
    if text(noun, name) not in known:
        message = f"unknown {noun} {name!r}{suggest(name, known)}"
        raise NotFound(f"{message}{'' if message.endswith('?') else '.'} {mend}" if mend else message)
    return known[str(name)]


def hourly(price: object, count: float = 1) -> float | None:
    """`count` times a price that the user may have left out."""
    return None if price is None else float(number("price", price, 0, 10**9) * Fraction(count))


def spellings(*kinds: str) -> list[str]:
    """Kinds of statement in upper, lower and title case, for a policy in which users' names keep their case."""
    return list(dict.fromkeys(spelling for kind in kinds for spelling in (kind.upper(), kind.lower(), kind.title())))


class Setting(NamedTuple):
    """A vendor's parameter. `read` takes its name and a value."""

    default: Any
    read: Callable[[str, object], Any]

    @classmethod
    def whole(cls, default: int, least: int, most: int) -> "Setting":
        return cls(default, partial(whole, least=least, most=most))

    @classmethod
    def number(cls, default: str, least: float, most: float) -> "Setting":
        return cls(Fraction(default), partial(number, least=least, most=most))

    @classmethod
    def switch(cls, default: bool) -> "Setting":
        return cls(default, switch)

    @classmethod
    def choice(cls, default: str, *others: str) -> "Setting":
        return cls(default, partial(choice, choices=(default, *others)))


def assign(values: Mapping[str, Any], settings: Mapping[str, Setting], name: str, value: object) -> dict[str, Any]:
    """A copy of `values` with one setting changed, or without it if `value` is None."""
    name = text("setting", name).lower()
    setting = find("setting", name, settings)
    others = {key: kept for key, kept in values.items() if key != name}
    return others if value is None else others | {name: setting.read(name, value)}


def with_defaults(values: Mapping[str, Any], settings: Mapping[str, Setting]) -> dict[str, Any]:
    return {name: values.get(name, setting.default) for name, setting in settings.items()}


def _exact(value: object) -> Fraction | None:
    if isinstance(value, bool | np.timedelta64):  # both count as whole numbers
        return None
    if isinstance(value, Rational):
        return Fraction(int(value.numerator), int(value.denominator))
    if isinstance(value, Real):
        value = repr(float(value))
    if isinstance(value, str | Decimal) and NUMBER.fullmatch(digits := str(value).strip()):
        return Fraction(digits)
    return None


def _show(value: object) -> str:
    if isinstance(value, int) and value.bit_length() > 128:
        return "a larger number"
    return value if isinstance(value, str) and NUMBER.fullmatch(value) else reprlib.repr(value)
