"""Which of a log's columns gives each field of a request, and in what unit."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace

from forebay.errors import InputError, suggest
from forebay.replaying.log import KINDS
from forebay.whatif.logs.dialects import MILLISECONDS, WAREHOUSES, dialect_of

UNUSED = ("data", "lease", "started", "granted", "pool")
FIELDS = {name: kind for name, kind in KINDS.items() if name not in UNUSED} | {
    "start": "moment",
    "end": "moment",
    "wait": "duration",
    "warehouse": "text",
}
TIMES = ("moment", "duration", "timeout", "term")
# Seconds in each, as a fraction, since a division by 1000 is exact where a product with 0.001 is not.
UNITS = {"ns": (1, 10**9), "us": (1, 10**6), "ms": (1, 1000), "s": (1, 1), "min": (60, 1), "h": (3600, 1)}
UNITS |= {"d": (86400, 1), "serial": (86400, 1)}
SPELLINGS = {
    "ns": ("nsec", "nsecs", "nanos", "nanosecond", "nanoseconds"),
    "us": ("usec", "usecs", "micros", "microsecond", "microseconds"),
    "ms": ("msec", "msecs", "millis", "millisecond", "milliseconds"),
    "s": ("sec", "secs", "seconds"),
    "min": ("mins", "minutes"),
    "h": ("hr", "hrs", "hours"),
    "d": ("days",),
}
SUFFIXES = {word: unit for unit, words in SPELLINGS.items() for word in (unit, *words)}
# After a sign or a space, in camelCase, or run together with a word for time.
BOUNDARY = r"[\W_]+|(?<=[a-z])(?=[A-Z])|(?i:(?<=duration)|(?<=elapsed)|(?<=time))(?=\w\w)"
UNIT_ENDING = re.compile(rf"(.*?)(?:{BOUNDARY})((?ai:{'|'.join(SUFFIXES)}))\W*")
MAX_NAME = 200  # a longer one is a line of a title


@dataclass(frozen=True)
class Column:
    """The sum of its terms, each a sign and a position in the header. Most have one."""

    terms: tuple[tuple[str, int], ...]
    name: str
    unit: str | None = None

    @property
    def position(self) -> int:
        return self.terms[0][1]

    def __str__(self) -> str:
        return self.name if self.unit is None else f"{self.name}:{self.unit}"


def fold(name: str) -> str:
    return re.sub(r"\s+", "_", name.strip().casefold())


def kind_of(field: str) -> str:
    return FIELDS.get(field, "text")


class Header:
    """Finds columns whatever their letter case and the spaces around them."""

    def __init__(self, names: Sequence[str]) -> None:
        self.names = [name.strip() for name in names]
        self.positions: dict[str, list[int]] = defaultdict(list)
        for position, name in enumerate(self.names):
            self.positions[fold(name)].append(position)
        self.dialect = dialect_of(self.positions)

    def __contains__(self, name: str) -> bool:
        return bool(name.strip()) and fold(name) in self.positions

    def find(self, name: str) -> int:
        if name not in self:
            raise InputError(f"there is no column {name!r}{suggest(name, filter(None, self.names))}")
        positions = self.positions[fold(name)]
        if len(positions) > 1:
            names = " and ".join(repr(self.names[position]) for position in positions[:2])
            raise InputError(f"the columns {names} have the same name; rename one")
        return positions[0]


def choose_columns(header: Header, asked: Mapping[str, str]) -> dict[str, Column]:
    """By field: what was asked for, else a column with its name, else the dialect's, else one like `wait_ms`."""
    fields = [_field(name) for name in asked]
    if len(set(fields)) < len(fields):
        raise InputError(f"--column: {max(fields, key=fields.count)!r} is given twice")
    asked = {field: text.strip() for field, text in zip(fields, asked.values(), strict=True)}
    chosen = {field: _parse(field, text, header) for field, text in asked.items() if text}
    taken = {position for column in chosen.values() for _, position in column.terms}
    is_spanned = "end" in chosen and "duration" not in asked
    for field, text in _candidates(header):
        if field not in chosen and field not in asked and not (field == "duration" and is_spanned):
            column = _parse(field, text, header)
            if column.position not in taken or text != header.names[column.position]:
                chosen[field] = column
    if "arrival" not in chosen and "start" in chosen:
        chosen["arrival"] = chosen.pop("start")
    if "start" in chosen and chosen["start"].terms == chosen["arrival"].terms:
        del chosen["start"]  # so that a logged wait comes off the duration
    if "duration" in chosen:
        chosen.pop("end", None)
        if "wait" in chosen:
            chosen.pop("start", None)
    _check_required(chosen, header)
    for field in ("start", "end"):
        if field in chosen and chosen[field].unit is None:
            chosen[field] = replace(chosen[field], unit=chosen["arrival"].unit)
    return {field: chosen[field] for field in dict.fromkeys(["arrival", "duration", *chosen]) if field in chosen}


def _field(name: str) -> str:
    name = name.strip()
    if name[:5].casefold() == "tags." and name[5:]:
        return f"tags.{name[5:]}"
    if fold(name) not in FIELDS:
        raise InputError(f"--column: unknown field {name!r}{suggest(name, [*FIELDS, 'tags.NAME'])}")
    return fold(name)


def _candidates(header: Header) -> list[tuple[str, str]]:
    found = [(_field(name), name) for name in header.names if fold(name) in FIELDS or re.match(r"(?i)tags\..", name)]
    known = {"warehouse": WAREHOUSES, **(header.dialect.fields if header.dialect else {})}
    for field, texts in known.items():
        for text in texts:
            names, colon, unit = text.partition(":")
            if present := [name for name in names.split("+") if name in header]:
                found.append((field, "+".join(present) + colon + unit))
    for name in header.names:
        stem, ending = _split_unit(name)
        if ending and FIELDS.get(fold(stem)) in TIMES:
            found.append((fold(stem), name))
    return found


def _parse(field: str, text: str, header: Header) -> Column:
    """`NAME`, or a sum such as `NAME+NAME-NAME`, with an optional `:UNIT`."""
    is_time, unit = kind_of(field) in TIMES, None
    if text not in header and ":" in text:
        text, _, unit = text.rpartition(":")
        unit = SUFFIXES.get(fold(unit), fold(unit))
        if not is_time:
            raise InputError(f"--column {field}: it is not a time, and so takes no unit")
        if unit not in UNITS or (unit == "serial" and kind_of(field) != "moment"):
            raise InputError(f"--column {field}: unknown unit {unit!r}; choose from ns, us, ms, s, min, h and d")
    parts = ["+", *re.split(r"([+-])", text)]
    if text in header or kind_of(field) != "duration" or not any(name in header for name in parts[1::2]):
        parts = ["+", text]
    terms = tuple((sign, header.find(name)) for sign, name in zip(parts[::2], parts[1::2], strict=True))
    names = [header.names[position] for _, position in terms]
    if is_time and unit is None:
        units = {_unit_of(name, header) for name in names}
        if len(units) > 1:
            raise InputError(f"--column {field}: the names in {text!r} suggest different units; add one, such as :ms")
        unit = units.pop()
    return Column(terms, "".join(sign + name for (sign, _), name in zip(terms, names, strict=True))[1:], unit)


def _unit_of(name: str, header: Header) -> str | None:
    """The unit that a column's name gives."""
    known = header.dialect.fields["duration"] if header.dialect else ()
    if fold(name) in MILLISECONDS or f"{fold(name)}:ms" in known:
        return "ms"
    return _split_unit(name)[1]


def _split_unit(name: str) -> tuple[str, str | None]:
    """`elapsed_ms`, `elapsedMs` and `Elapsed (ms)` are each a stem and a unit."""
    plain = name.replace("\N{MICRO SIGN}", "u").replace("\N{GREEK SMALL LETTER MU}", "u")
    found = UNIT_ENDING.fullmatch(plain) if len(plain) <= MAX_NAME else None
    return (found[1], SUFFIXES[found[2].lower()]) if found else (name, None)


def _check_required(chosen: Mapping[str, Column], header: Header) -> None:
    names = [repr(name[:40]) for name in header.names if name]
    listed = f"the columns are {', '.join(names[:20])}{', ...' if len(names) > 20 else ''}"
    if "duration" not in chosen and "end" not in chosen and "total_elapsed_time" in header:
        raise InputError(
            "total_elapsed_time includes queueing; export execution_time too, or to use it anyway give "
            "--column arrival=start_time --column duration=total_elapsed_time"
        )
    if "arrival" not in chosen:
        raise InputError(f"no column gives the arrival: name one with --column arrival=NAME[:UNIT]; {listed}")
    if "duration" not in chosen and "end" not in chosen:
        raise InputError(
            f"no column gives the duration: name one with --column duration=NAME[:UNIT] or --column end=NAME; {listed}"
        )
