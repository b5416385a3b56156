# The keywords of a request, by the table in forebay/_fields.py. `checked` turns what the host gave into a plain value,
# and may run the host's own code to do so. `encoded` turns that into the engine's number, and runs none.

from cpython.float cimport PyFloat_AS_DOUBLE
from cpython.long cimport PyLong_AsLongLongAndOverflow
from libc.math cimport INFINITY, llrint
from libc.string cimport memcpy

from base cimport NEVER, SECOND_US, UNLIMITED, i64, rarely, u8, usually
from engine.records cimport settings
from engine.routing.classify cimport MAX_TEXTS

import operator
import reprlib
import sys

from forebay import _bounds as bounds
from forebay._fields import KEYWORDS, RANGES
from forebay.errors import InputError, InputTypeError

cdef enum Kind:  # in the order of KINDS
    TEXT
    TEXTS
    TEXTS_BY_NAME
    COUNTS_BY_NAME
    ANYTHING
    GROUP_NAME
    POOL_NAME
    NODE_NAME
    ON_SPENT
    FLAG
    COUNT
    RANK
    AMOUNT
    UNIT_THRESHOLD
    TIMEOUT
    TERM
    UNIT_HOURS
    FACTOR
    KIND_COUNT

cdef enum:
    # A keyword's place is its position in KEYWORDS. The attributes that rules match come first, then ROLES and TAGS.
    ROLES = 6
    TAGS = 7
    NEEDS = 9
    MAX_KEYWORDS = 64  # a set of places is one 64-bit number

cdef struct Range:
    double least
    double most
    double scale
    bint or_inf
    i64 most_whole

KINDS = (
    "text", "texts", "texts_by_name", "counts_by_name", "anything", "group", "pool", "node", "when_spent", "flag",
    "count", "priority", "amount", "unit_threshold", "timeout", "term", "unit_hours", "factor",
)
FIELD_COUNT, FIRST_AMOUNT = settings.FIELD_COUNT, settings.FIRST_AMOUNT

cdef tuple KEYWORD_NAMES = tuple(map(sys.intern, KEYWORDS))
cdef dict KEYWORD_PLACES = {name: place for place, name in enumerate(KEYWORDS)}
cdef double MAX_SECONDS = bounds.MAX_SECONDS
cdef int[MAX_KEYWORDS] KEYWORD_KINDS
cdef int[MAX_KEYWORDS] KEYWORD_FIELDS
cdef Range[<int>KIND_COUNT] KIND_RANGES
cdef u8[1024] LIKELY_PLACES


cdef inline u8* likely_place(name) noexcept:
    # Python keeps one copy of each name that is written in a program, so its address nearly always tells its place.
    return &LIKELY_PLACES[(<size_t><void*>name >> 4) % 1024]


cdef index_keywords():
    for place, (kind, code) in enumerate(KEYWORDS.values()):
        likely_place(KEYWORD_NAMES[place])[0] = place
        KEYWORD_KINDS[place], KEYWORD_FIELDS[place] = KINDS.index(kind), code
    for kind in range(COUNT, KIND_COUNT):
        of_kind = RANGES[KINDS[kind]]
        KIND_RANGES[kind] = Range(
            of_kind.least, of_kind.most, of_kind.scale, of_kind.or_inf, of_kind.most if of_kind.whole else 0
        )


index_keywords()


cdef unexpected(error, name, expected, value):
    shown = "a larger number" if isinstance(value, int) and value.bit_length() > 128 else reprlib.repr(value)
    return error(f"{name}: expected {expected}, got {shown}")


cdef inline str checked_text(name, value):
    if usually(type(value) is str):
        return <str>value
    if isinstance(value, str):
        return str.__str__(value)
    raise unexpected(InputTypeError, name, "text", value)


cdef bint is_flag(value) except -1:
    return value is True or value is False or getattr(value, "dtype", None) == "bool" and not value.shape


cdef bint is_numpy_time(value) except -1:
    # One in nanoseconds converts to a float, which would be taken as seconds.
    return type(value) is not int and getattr(getattr(value, "dtype", None), "kind", None) in ("m", "M")


cdef double as_double(name, value) except? -1:
    cdef int overflow
    cdef i64 whole
    if type(value) is int:
        whole = PyLong_AsLongLongAndOverflow(value, &overflow)
        if not overflow:
            return <double>whole
    if is_flag(value) or is_numpy_time(value) or isinstance(value, (str, bytes)) or not hasattr(value, "__float__"):
        raise unexpected(InputTypeError, name, "a number", value)
    try:
        return float(value)
    except OverflowError:
        return -INFINITY  # outside every range
    except (TypeError, ValueError):
        raise unexpected(InputTypeError, name, "a number", value) from None


cdef inline double checked_number(name, value, double least, double most, bint or_inf) except? -1:
    cdef double number = <double>value if type(value) is float else as_double(name, value)
    if least <= number <= most or or_inf and number == INFINITY:
        return number + 0.0  # not -0.0, whose bits would sort first
    ends = f"from {least:g} up" if most == INFINITY else f"from {least:g} to {most:g}"
    raise unexpected(InputError, name, f"a number {ends}{', or inf' if or_inf else ''}", value)


cdef as_int(name, value):
    if not is_flag(value):
        try:
            return int(operator.index(value))
        except TypeError:
            if isinstance(value, float) and value.is_integer():
                return int(value)
    raise unexpected(InputTypeError, name, "a whole number", value)


cdef inline checked_count(name, value, i64 most):
    cdef int overflow
    count = value if type(value) is int else as_int(name, value)
    if 0 <= PyLong_AsLongLongAndOverflow(count, &overflow) <= most:  # -1 if it overflows
        return count
    raise unexpected(InputError, name, f"a whole number from 0 to {most}", value)


cdef inline i64 checked_time(name, value) except -1:
    cdef int overflow
    cdef double seconds = -1
    if type(value) is float:
        seconds = PyFloat_AS_DOUBLE(value)
    elif type(value) is int:
        seconds = PyLong_AsLongLongAndOverflow(value, &overflow)
    if rarely(not 0 <= seconds <= MAX_SECONDS):
        seconds = checked_number(name, value, 0, MAX_SECONDS, False)
    return llrint(seconds * SECOND_US)


cdef checked_length(name, values):
    if len(values) > MAX_TEXTS:
        raise InputError(f"{name}: there are {len(values):,}, and may be at most {<int>MAX_TEXTS:,}")
    return values


cdef dict checked_amounts(name, value):
    # A copy of `needs` or `used`.
    cdef dict found = {}
    if type(value) is not dict and not hasattr(value, "items"):
        raise unexpected(InputTypeError, name, "a dict of whole numbers", value)
    for key, count in checked_length(name, value).items():
        if count is not None:
            key = checked_text(name, key)
            found[key] = count if is_small_count(count) else checked_count(f"{name}.{key}", count, UNLIMITED)
    return found


cdef inline bint is_small_count(value) except -1:
    cdef int overflow
    return type(value) is int and PyLong_AsLongLongAndOverflow(value, &overflow) >= 0


cdef checked_rarely(name, int kind, value):
    if kind == TEXTS:
        if isinstance(value, str):
            return (checked_text(name, value),)
        if not isinstance(value, (list, tuple, set, frozenset)):
            raise unexpected(InputTypeError, name, "a list of texts", value)
        texts = []
        for text in checked_length(name, value):
            texts.append(checked_text(name, text))
        return checked_length(name, tuple(texts))
    if kind == TEXTS_BY_NAME:
        if not hasattr(value, "items"):
            raise unexpected(InputTypeError, name, "a dict of texts", value)
        return checked_length(name, {
            checked_text(name, key): checked_text(f"{name}.{key}", text)
            for key, text in checked_length(name, value).items()
            if text is not None
        })
    if kind == COUNTS_BY_NAME:
        return checked_amounts(name, value)
    if kind == FLAG:
        if not is_flag(value):
            raise unexpected(InputTypeError, name, "True or False", value)
        return bool(value)
    if kind == ON_SPENT:
        if checked_text(name, value) not in ("close", "refuse"):
            raise unexpected(InputError, name, "'close' or 'refuse'", value)
        return checked_text(name, value)
    return value


cdef inline checked(name, int kind, value):
    cdef const Range* allowed = &KIND_RANGES[kind]
    cdef double number
    if kind == TEXT or GROUP_NAME <= kind <= NODE_NAME:
        return checked_text(name, value)
    if kind < COUNT:
        return checked_rarely(name, kind, value)
    if allowed.most_whole:
        return checked_count(name, value, allowed.most_whole)
    number = checked_number(name, value, allowed.least, allowed.most, allowed.or_inf and allowed.most != INFINITY)
    return value if type(value) is int or type(value) is float else number


cdef inline i64 encoded(int kind, value) except? -1:
    # For every kind that has a field and is no name.
    cdef double number
    cdef i64 bits
    if kind == COUNT or kind == RANK or kind == FLAG:
        return value
    if kind == ON_SPENT:
        return value == "refuse"
    number = <double>value + 0.0
    if kind == AMOUNT:
        memcpy(&bits, &number, sizeof(bits))
        return bits
    if kind == UNIT_THRESHOLD:
        return UNLIMITED if number >= <double>UNLIMITED else <i64>number
    return NEVER if number == INFINITY else llrint(number * KIND_RANGES[kind].scale)


def encode(str keyword not None, value, str name=None):
    """The engine's number for a value of a keyword that is no text. An error calls it `name`."""
    cdef int kind = KEYWORD_KINDS[<int>KEYWORD_PLACES[keyword]]
    return encoded(kind, checked(name or keyword, kind, value))


def to_microseconds(str name not None, value, double least=0):
    """Checks a time in seconds, and rounds it."""
    return llrint(checked_number(name, value, least, MAX_SECONDS, False) * SECOND_US)


def to_amount(str name not None, value):
    """Checks a number that is not negative."""
    return checked_number(name, value, 0, INFINITY, False)


def to_amounts(str name not None, value):
    """Checks `needs` or `used`, and returns a plain copy."""
    return checked_amounts(name, value)
