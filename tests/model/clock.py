"""Seconds at the surface, whole microseconds inside. `INF` stands for no limit and for never."""

INF = float("inf")
HOUR_US = 3600 * 10**6
DAY_US = 24 * HOUR_US


def micros(value):
    return INF if value == INF else round(value * 1e6)


def seconds(value_us):
    return None if value_us is None else value_us / 1e6


def unit_micros(unit_hours):
    return INF if unit_hours == INF else round(unit_hours * HOUR_US)
