"""Plans, budget days and `between`: everything that reads Unix time, here in microseconds."""

from datetime import UTC, datetime, time, timedelta
from zoneinfo import ZoneInfo

from model.clock import DAY_US, INF, micros

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
WEEKDAYS = ["mon", "tue", "wed", "thu", "fri", "sat", "sun"]


def zone_of(spec):
    return ZoneInfo(spec.get("timezone", "UTC"))


def unix_us(moment, zone):
    """A local time that is skipped or repeated has `fold=0`, which is the offset from before the change."""
    if moment.tzinfo is None:
        moment = moment.replace(tzinfo=zone)
    return (moment - EPOCH) // timedelta(microseconds=1)


def local(wall_us, zone):
    return (EPOCH + timedelta(microseconds=wall_us)).astimezone(zone)


def end_of_day(wall_us, zone):
    tomorrow = local(wall_us, zone).date() + timedelta(days=1)
    return unix_us(datetime.combine(tomorrow, time()), zone)


def is_between(bounds, wall_us):
    start, end = map(time.fromisoformat, bounds)
    moment = local(wall_us, UTC).time()
    return start <= moment < end if start < end else moment >= start or moment < end


def starts_on(window, day):
    if "weekdays" not in window and "month_days" not in window:
        return True
    month_days = window.get("month_days", [])
    is_last = (day + timedelta(days=1)).day == 1
    named = WEEKDAYS[day.weekday()] in window.get("weekdays", [])
    return named or day.day in month_days or (is_last and -1 in month_days)


def occurrences(window, zone, from_us, until_us):
    """The (start, end) pairs of a window: at least all that touch the given range."""
    if "-" in window["start"]:
        yield tuple(unix_us(datetime.fromisoformat(window[edge]), zone) for edge in ("start", "end"))
        return
    start, end = time.fromisoformat(window["start"]), time.fromisoformat(window["end"])
    length = timedelta(days=window.get("days_later", 0 if end > start else 1))
    day = local(from_us, zone).date() - length - timedelta(days=1)
    while day <= local(until_us, zone).date():
        if starts_on(window, day):
            yield unix_us(datetime.combine(day, start), zone), unix_us(datetime.combine(day + length, end), zone)
        day += timedelta(days=1)


def read_plan(spec, wall_us):
    """Whether a pool is inside its plan, whether it is in a lead time, and when to look again."""
    if "plan" not in spec:
        return True, False, INF
    plan, zone = spec["plan"], zone_of(spec)
    lead_us = micros(plan.get("lead_time", 0))
    first = unix_us(datetime.fromisoformat(plan["valid_from"]), zone) if "valid_from" in plan else -INF
    last = unix_us(datetime.fromisoformat(plan["valid_until"]), zone) if "valid_until" in plan else INF
    horizon_us = wall_us + 7 * DAY_US
    spans = [
        (max(start, first), min(end, last))
        for window in plan["windows"]
        for start, end in occurrences(window, zone, wall_us, horizon_us + lead_us)
        if max(start, first) < min(end, last)
    ]
    inside = any(start <= wall_us < end for start, end in spans)
    leading = any(start - lead_us <= wall_us < start for start, _ in spans)
    edges = [edge for start, end in spans for edge in (start - lead_us, start, end) if edge > wall_us]
    return inside, leading, min([*edges, horizon_us])
