"""`read_log`: a file to a workload. Every row is used, or is counted as left out, or stops it with its line."""

import reprlib
import zlib
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from forebay.bounds import MAX_LIST
from forebay.errors import InputError, suggest
from forebay.replaying.frames import Coded, Mask
from forebay.replaying.numbers import RANGES
from forebay.whatif.files import PathLike
from forebay.whatif.logs.columns import Column, Header, choose_columns, fold, kind_of
from forebay.whatif.logs.dialects import INCLUDE_WAITS
from forebay.whatif.logs.sources import Source, open_source
from forebay.whatif.logs.spellings import DATE_ORDERS, DECIMALS, Unclear
from forebay.whatif.logs.values import NULLS, Values, as_text, parse_nested
from forebay.whatif.sql import Database, database, literal
from forebay.whatif.workload import Origin, Workload

SERIAL_DATES = (36_526, 55_153)  # 2000 to 2050, as a spreadsheet counts days
IS_FAULTY = "fault IS NOT NULL"


class Fault(NamedTuple):
    rows: Mask
    field: str | None = None  # or else the record as a whole is at fault
    expected: str = ""


def read_log(
    path: PathLike,
    *,
    columns: Mapping[str, str] | None = None,
    where: Mapping[str, str | Collection[str]] | None = None,
    skip_invalid: bool = False,
    decimal: str | None = None,
    date_order: str | None = None,
    timezone: str = "UTC",
) -> Workload:
    """Reads CSV, TSV, JSON Lines, Parquet or Standard Workload Format. docs/logs.md describes the options."""
    for name, value, choices in (("decimal", decimal, DECIMALS), ("date order", date_order, DATE_ORDERS)):
        if value is not None and value not in choices:
            raise InputError(f"unknown {name} {value!r}; choose from {', '.join(choices)}")
    try:
        with database() as db:
            _set_zone(db, timezone)
            source = open_source(db, Path(path), lambda header: _fits(header, columns or {}))
            reader = Reader(source, choose_columns(source.header, columns or {}), where or {})
            try:
                return reader.read(str(path), skip_invalid, decimal, date_order)
            except Unclear as error:
                raise InputError(f"{source.place(error.row)}: {error}") from None
    except InputError as error:
        raise InputError(f"{path}: {error}") from None
    except UnicodeDecodeError as error:
        raise InputError(
            f"{path}: not UTF-8 text ({error.reason}); save it as UTF-8, or name it .gz or .parquet if it is one"
        ) from None
    except (OSError, EOFError, zlib.error) as error:
        raise InputError(f"{path}: {getattr(error, 'strerror', None) or error}") from error


def _set_zone(db: Database, timezone: str) -> None:
    if timezone != "UTC":
        zones = [name for (name,) in db.run("SELECT name FROM pg_timezone_names() WHERE name LIKE '%/%'")]
        if timezone not in zones:
            raise InputError(f"unknown time zone {timezone!r}; give an IANA name, such as Europe/Berlin")
        db.run("SET TimeZone = ?", timezone)


def _fits(header: Header, asked: Mapping[str, str]) -> bool:
    try:
        return bool(choose_columns(header, asked))
    except InputError:
        return False


class Reader:
    def __init__(self, source: Source, columns: dict[str, Column], where: Mapping[str, str | Collection[str]]) -> None:
        self._source, self._db, self._columns = source, source.db, columns
        self._where: dict[int, list[str]] = {}
        for name, values in where.items():
            position = self._position(name)
            self._where.setdefault(position, []).extend([values] if isinstance(values, str) else map(str, values))

    def read(self, path: str, skip_invalid: bool, decimal: str | None, date_order: str | None) -> Workload:
        source, header = self._source, self._source.header
        source.load(sorted({*self._where, *(at for column in self._columns.values() for _, at in column.terms)}))
        total = self._pick()
        values = Values(source, self._columns, decimal, date_order)
        self._columns = values.columns
        fields = values.fetch(*["row"] * bool(self._where), *[IS_FAULTY] * source.has_faults)
        rows, count = fields.pop("row", None), len(fields["arrival"])
        faults = _check(fields)
        skipped, first = 0, None
        if faults:
            bad = np.logical_or.reduce([fault.rows for fault in faults])
            skipped, at = int(bad.sum()), int(bad.argmax())
            first = self._describe(next(f for f in faults if f.rows[at]), at if rows is None else int(rows[at]))
            if skipped == count:
                raise InputError(f"{first}. No row is valid")
            if not skip_invalid:
                raise InputError(f"{first}. --skip-invalid leaves out such rows ({skipped:,} of {count:,})")
            rows = np.flatnonzero(~bad) if rows is None else rows[~bad]
            fields = {field: column[~bad] for field, column in fields.items()}
        if self._columns["arrival"].position not in values.dates:
            self._refuse_serial_dates(fields["arrival"])
        origin = Origin(
            path=path,
            dialect=header.dialect.name if header.dialect else None,
            synthetic="synthetic" in header,
            columns={field: str(column) for field, column in self._columns.items() if field in fields},
            rows=total,
            filtered=total - count,
            skipped=skipped,
            title_lines=source.title_lines,
            warnings=[*self._warnings(fields), *[f"skipped {skipped:,} invalid; the first is {first}"] * bool(skipped)],
        )
        waits = _logged_waits(fields)
        return Workload(_keywords(fields), rows=rows, logged_waits=waits, wall_offset=source.wall_offset, origin=origin)

    def _position(self, name: str) -> int:
        """Of a column, or else of a field's."""
        header, fields = self._source.header, {fold(field): column for field, column in self._columns.items()}
        if name not in header and fold(name) not in fields:
            raise InputError(f"--where: there is no column {name!r}{suggest(name, [*header.names, *self._columns])}")
        return header.find(name) if name in header else fields[fold(name)].position

    def _pick(self) -> int:
        """Makes `picked`, and counts the rows that it is picked from. A broken record may be any row, so it stays."""
        [(total,)] = self._db.run("SELECT count(*) FROM logged")
        if not total:
            raise InputError("it has no rows")
        conditions = []
        for position, values in self._where.items():
            text = f"coalesce(trim({as_text(self._source, position)}), '')"
            wanted = [each for value in values for each in ([value.strip()] if value.strip() else NULLS)]
            conditions.append(f"lower({text}) IN ({', '.join(f'lower({literal(value)})' for value in wanted)})")
            for value in filter(str.strip, values):
                if not self._db.run(f"SELECT 1 FROM logged WHERE lower({text}) = lower(?) LIMIT 1", value.strip()):
                    common = f"SELECT {text} FROM logged GROUP BY ALL ORDER BY count(*) DESC, 1 LIMIT 500"
                    name, known = self._source.header.names[position], (text for (text,) in self._db.run(common))
                    raise InputError(f"--where: no row has {value!r} in {name!r}{suggest(value, known)}")
        self._db.run(f"CREATE VIEW picked AS FROM logged WHERE {IS_FAULTY} OR {' AND '.join(conditions) or 'true'}")
        if not self._db.run("SELECT 1 FROM picked LIMIT 1"):
            raise InputError("--where: no row meets all the conditions")
        return int(total)

    def _describe(self, fault: Fault, row: int) -> str:
        place = self._source.place(row)
        if fault.field is None:
            return f"{place}: {self._db.run('SELECT fault FROM logged WHERE row = ?', row)[0][0]}"
        column = self._columns[fault.field]
        cells = ", ".join(as_text(self._source, position) for _, position in column.terms)
        [texts] = self._db.run(f"SELECT {cells} FROM logged WHERE row = ?", row)
        shown = reprlib.Repr()
        shown.maxstring = 60
        found = " and ".join(shown.repr(text) if text and text.strip() else "empty" for text in texts)
        return f"{place}: {column.name!r} is {found}, and the {fault.field} must be {fault.expected}"

    def _refuse_serial_dates(self, arrivals: NDArray[np.float64]) -> None:
        column, (least, most) = self._columns["arrival"], SERIAL_DATES
        if column.unit is None and least <= arrivals[0] <= most and least <= arrivals.min() <= arrivals.max() <= most:
            raise InputError(
                f"{column.name!r} could be seconds or a spreadsheet's serial dates, such as {arrivals[0]:g}; "
                f"give --column arrival={column.name}:s or arrival={column.name}:serial"
            )

    def _warnings(self, fields: Mapping[str, Any]) -> list[str]:
        found = []
        if "duration" in self._columns and fold(self._columns["duration"].name) in INCLUDE_WAITS:
            found.append(f"{self._columns['duration'].name} includes the waits that the queries had")
        sample = np.rint(fields["arrival"][:1000] * 1e6).astype(np.int64)
        if len(sample) > max(2 * len(np.unique(sample)), 20) and (step := np.gcd.reduce(np.diff(sample)) / 1e6) >= 60:
            found.append(f"arrivals come in steps of {step:g} s; if they were rounded, replayed waits are too long")
        if (warehouses := fields.get("warehouse")) is not None:
            counts: dict[str, int] = {}
            for name, count in zip(warehouses.values, np.bincount(warehouses.codes + 1)[1:].tolist(), strict=False):
                if name and count:
                    counts[name] = counts.get(name, 0) + count
            names = sorted(counts, key=lambda name: -counts[name])
            if len(names) > 1:
                listed = ", ".join(f"{name!r} ({counts[name]:,})" for name in names[:5]) + ", ..." * (len(names) > 5)
                found.append(
                    f"the log mixes {len(names):,} warehouses, and is replayed as one load: {listed}; "
                    f"pick one with --where {self._columns['warehouse'].name}=NAME"
                )
        return found


def _check(fields: dict[str, Any]) -> list[Fault]:
    """Finds the invalid rows. On the way it parses nested text, and derives a duration from an end."""
    faults = [Fault(fields.pop(IS_FAULTY))] if IS_FAULTY in fields else []
    needed = ["arrival", "duration"] if "duration" in fields else ["arrival", "start", "end"]
    for field, column in fields.items():
        if field in ("roles", "tags"):
            fields[field], bad = parse_nested(field, column)
            faults.append(Fault(bad, field, f"a JSON {'list' if field == 'roles' else 'object'} of texts"))
        elif not isinstance(column, Coded) and (field in needed or field not in ("start", "wait")):
            fields[field] = column = np.ma.filled(column, np.nan) if field in needed else column
            faults += _out_of_range(field, column)
    if "end" in fields:
        begun = fields.get("start", fields["arrival"])
        waited = 0 if "start" in fields else np.nan_to_num(np.ma.filled(fields.get("wait", 0), 0)).clip(0)
        with np.errstate(invalid="ignore"):
            fields["duration"] = np.round(fields["end"] - begun - waited, 6)
        faults.append(Fault(fields["duration"] < 0, "end", "no earlier than the start"))
    return [fault for fault in faults if fault.rows.any()]


def _out_of_range(field: str, column: NDArray[Any]) -> list[Fault]:
    limits, values = RANGES[kind_of(field)], np.ma.getdata(column)
    needs_whole = limits.whole and values.dtype.kind == "f"
    if not needs_whole and limits.least <= values.min() and values.max() <= limits.most:
        return []
    good = (values >= limits.least) & (values <= limits.most) | (values == np.inf) & limits.or_inf
    if needs_whole:
        good &= (values == np.floor(values)) & (values <= 2**53)
    expected = limits.expected.replace(str(2**63 - 1), "2^53")
    if kind_of(field) == "moment":
        expected = "a date from 1970 on, with its year in full and no zone or a numeric one, or seconds up to 1e12"
    if limits.times:
        expected += f" (for another unit, --column {field}=NAME:ms)"
    return [Fault(~good & ~np.ma.getmaskarray(column), field, expected)]


def _logged_waits(fields: Mapping[str, Any]) -> NDArray[np.float64] | None:
    """They decide nothing, so one that makes no sense counts as not logged."""
    if "wait" not in fields and "start" not in fields:
        return None
    waits = np.ma.filled(fields["wait"] if "wait" in fields else (fields["start"] - fields["arrival"]).round(6), np.nan)
    waits = np.where((waits >= 0) & (waits <= RANGES["duration"].most), waits, np.nan)
    return None if np.isnan(waits).all() else waits


def _keywords(fields: Mapping[str, Any]) -> dict[str, Any]:
    """The columns of a replay. The warehouse is a tag, and each tag is a column."""
    found = {field: column for field, column in fields.items() if field not in ("start", "end", "wait", "tags")}
    if "warehouse" in found:
        found.setdefault("tags.warehouse", found.pop("warehouse"))
    if (tags := fields.get("tags")) is not None:
        names = dict.fromkeys(name for each in tags.values for name in each or ())
        if len(names) > MAX_LIST:
            raise InputError(f"its tags have {len(names):,} names, and may have at most {MAX_LIST:,}")
        for name in names:
            found.setdefault(f"tags.{name}", Coded(tags.codes, [(each or {}).get(name) for each in tags.values]))
    return found
