"""A policy's dates, times of day and time zones, as microseconds."""

import re
from bisect import bisect_left
from datetime import UTC, datetime, time, timedelta, tzinfo
from functools import lru_cache
from typing import NamedTuple, get_args

from forebay.errors import PolicyError, suggest
from forebay.policy.schema import Weekday, Window

DAY_US = 86_400_000_000
EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
KNOWN_SECONDS = range(0, 231 * 365 * 86_400, 86_400)  # a probe for each day from 1970 to 2200
TIME_OF_DAY = re.compile(r"\d{1,2}:\d\d(:\d\d(\.\d+)?)?", re.ASCII)
EVERY_WEEKDAY = 0b1111111


class Period(NamedTuple):
    """A window. With any day bit it repeats, and its ends count from local midnight; else they are Unix time."""

    start_us: int
    end_us: int
    weekdays: int = 0  # bit 0 is Monday
    month_days: int = 0  # bit 0 is the last day


def zone(name: str, path: str) -> tzinfo:
    """The time zone with this IANA name."""
    if name == "UTC":
        return UTC
    import zoneinfo

    try:
        return zoneinfo.ZoneInfo(name)
    except (KeyError, ValueError, OSError):
        known = sorted(zoneinfo.available_timezones())
        raise PolicyError(f"{path}: unknown time zone {name!r}{suggest(name, known)}") from None


@lru_cache(maxsize=1024)
def offsets(where: tzinfo) -> tuple[tuple[int, int], ...]:
    """Each offset from UTC that a zone has, with the first local time that is read with it."""

    def offset_us(second: int) -> int:
        return (datetime.fromtimestamp(second, where).utcoffset() or timedelta()) // MICROSECOND

    changes = [(-(2**63), offset_us(0))]
    for probe in () if where is UTC else KNOWN_SECONDS:
        before, after = changes[-1][1], offset_us(probe)
        if after != before:
            day = range(probe - KNOWN_SECONDS.step, probe + 1)
            second = day[bisect_left(day, True, key=lambda second: offset_us(second) != changes[-1][1])]
            changes.append((second * 1_000_000 + max(before, after), after))
    return tuple(changes)


def time_of_day(text: str, path: str) -> int:
    """Microseconds since midnight, up to 24:00."""
    if text in ("24:00", "24:00:00"):
        return DAY_US
    try:
        if TIME_OF_DAY.fullmatch(text):
            parsed = time.fromisoformat(text if text[2] == ":" else f"0{text}")
            return (datetime.combine(EPOCH, parsed, UTC) - EPOCH) // MICROSECOND
    except ValueError:
        pass
    raise PolicyError(f"{path}: expected a time of day such as '06:30', got {text!r}")


def moment(text: str, where: tzinfo, path: str) -> int:
    """An ISO 8601 date, with or without a time, as Unix time."""
    try:
        parsed = datetime.fromisoformat(text)
    except ValueError:
        raise PolicyError(f"{path}: expected a date such as '2030-06-01' or '2030-06-01T08:00', got {text!r}") from None
    return (parsed.replace(tzinfo=parsed.tzinfo or where) - EPOCH) // MICROSECOND


def period(window: Window, where: tzinfo, path: str) -> Period:
    """A checked window."""
    if TIME_OF_DAY.fullmatch(window.start):
        found = _repeating(window, path)
    elif window.weekdays or window.month_days or window.days_later is not None:
        raise PolicyError(f"{path}.start: a window that repeats needs a time of day, got {window.start!r}")
    else:
        found = Period(moment(window.start, where, f"{path}.start"), moment(window.end, where, f"{path}.end"))
    if found.end_us <= found.start_us:
        raise PolicyError(f"{path}.end: {window.end!r} is not after the start, {window.start!r}")
    return found


def _repeating(window: Window, path: str) -> Period:
    if window.weekdays and window.month_days:
        raise PolicyError(f"{path}: give weekdays or month_days, not both; two windows can have one each")
    if 0 in (window.month_days or ()):
        raise PolicyError(f"{path}.month_days: days count from 1, and -1 is the last; got 0")
    start_us, end_us = time_of_day(window.start, f"{path}.start"), time_of_day(window.end, f"{path}.end")
    days_later = int(end_us <= start_us) if window.days_later is None else window.days_later
    weekdays = sum({1 << get_args(Weekday).index(day) for day in window.weekdays or ()})
    month_days = sum({1 << max(day, 0) for day in window.month_days or ()})
    return Period(start_us, end_us + days_later * DAY_US, weekdays or (0 if month_days else EVERY_WEEKDAY), month_days)
