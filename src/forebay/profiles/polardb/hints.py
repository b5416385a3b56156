"""The optimiser hints that bear on parallel execution."""

import re
from typing import NamedTuple

from forebay.errors import InputError, InputTypeError
from forebay.profiles.polardb.variables import MAX_DEGREE

MAX_CHARACTERS = 10_000
HINT = re.compile(r"\b(\w+)\s*\(([^()]*)\)")


class Hints(NamedTuple):
    is_forced: bool = False
    degree: int | None = None  # 0 is serial
    variables: tuple[tuple[str, str], ...] = ()


def read_hints(text: str) -> Hints:
    """From what stands in `/*+ ... */`. Other hints are ignored, and the first of these two decides."""
    if not isinstance(text, str):
        raise InputTypeError(f"hint: expected text, got {type(text).__name__}")
    if len(text) > MAX_CHARACTERS:
        raise InputError(f"hint: may have at most {MAX_CHARACTERS:,} characters")
    found = [(name.upper(), inside.strip()) for name, inside in HINT.findall(text)]
    if "PARALLEL" in HINT.sub("", text).upper():
        raise InputError("hint: expected PARALLEL(n) or NO_PARALLEL(), with the brackets")
    pairs = (inside.partition("=") for name, inside in found if name == "SET_VAR")
    variables = tuple((name.strip(), value.strip().strip("'\"")) for name, _, value in pairs)
    for name, inside in found:
        if name == "NO_PARALLEL":
            return Hints(degree=0)
        if name == "PARALLEL":
            last = inside.split()[-1] if inside else ""  # a table's name may come first
            if not re.match(r"[-+.\d]", last):
                return Hints(True, None, variables)
            if not re.fullmatch(r"\d{1,4}", last, re.ASCII) or int(last) > MAX_DEGREE:
                raise InputError(f"hint: PARALLEL takes a degree from 0 to {MAX_DEGREE}, got {last[:40]!r}")
            return Hints(True, int(last), variables)
    return Hints(variables=variables)
