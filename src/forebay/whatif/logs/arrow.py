"""The units of a Parquet file's durations.

Parquet has no type for them. pandas, Polars and Arrow write plain integers, and keep the unit in an Arrow schema among
the metadata, which DuckDB does not read. That schema is a FlatBuffer; Arrow's Schema.fbs numbers its fields.
"""

import base64
import struct

from forebay.errors import InputError

DURATION = 18
UNITS = ("s", "ms", "us", "ns")


def duration_units(encoded: bytes) -> dict[str, str]:
    """By the name of each column that is a duration."""

    def read(layout: str, at: int) -> int:
        return int(struct.unpack_from(f"<{layout}", data, at)[0])

    def follow(at: int) -> int:
        return at + read("I", at)

    def field(table: int, number: int) -> int:
        """Where a field is, or 0 if it has its default."""
        offsets, at = table - read("i", table), 4 + 2 * number
        offset = read("H", offsets + at) if at < read("H", offsets) else 0
        return offset and table + offset

    units = {}
    try:
        data = base64.b64decode(encoded)
        data = data[8:] if data.startswith(b"\xff" * 4) else data[4:]
        columns = follow(field(follow(field(follow(0), 2)), 1))
        for number in range(read("I", columns)):
            column = follow(columns + 4 + 4 * number)
            if field(column, 2) and read("B", field(column, 2)) == DURATION:
                name, unit = follow(field(column, 0)), field(follow(field(column, 3)), 0)
                units[data[name + 4 : name + 4 + read("I", name)].decode()] = UNITS[read("h", unit) if unit else 1]
    except (struct.error, ValueError, IndexError) as error:
        raise InputError(f"its Arrow schema is damaged ({error})") from None
    return units
