"""Every error that forebay raises."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import islice
from typing import Any

from forebay.enums import Reason

MAX_SUGGESTED = 500  # names that a mistake is compared with, so that refusing it stays quick


class ForebayError(Exception):
    """The base of all of forebay's errors."""


class PolicyError(ForebayError, ValueError):
    """A policy is not valid. The message names the key."""


class InputError(ForebayError, ValueError):
    """An argument, or a value in a log, is not valid. Nothing has changed."""


class InputTypeError(InputError, TypeError):
    """An argument is unknown, missing or of the wrong type."""


class Rejected(ForebayError):
    """A request was refused. `retry_after` is in seconds, or None where it is not known."""

    def __init__(self, message: str, reason: Reason, retryable: bool, retry_after: float | None = None) -> None:
        super().__init__(message)
        self.reason = reason
        self.retryable = retryable
        self.retry_after = retry_after

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (str(self), self.reason, self.retryable, self.retry_after)


class QueueTimeout(Rejected):
    """A request waited for as long as it was allowed to."""


class GateClosed(Rejected):
    """A request came to a gate that is closed, or was waiting when it closed."""


class GateError(ForebayError, RuntimeError):
    """A gate was taken to another process."""


class MissingExtra(ForebayError, ImportError):
    """A feature needs a package that is not installed."""


@contextmanager
def needing(package: str, extra: str) -> Iterator[None]:
    """For the import of an optional package."""
    try:
        yield
    except ImportError as error:
        raise MissingExtra(
            f'this needs {package}: pip install {package}, or ".[{extra}]" in a clone of forebay'
        ) from error


def suggest(name: object, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest known one or, if none is near, the first few."""
    import difflib

    names = list(islice(known, MAX_SUGGESTED))
    by_folded = {candidate.casefold(): candidate for candidate in names}
    if nearest := difflib.get_close_matches(str(name)[:100].casefold(), by_folded, n=1):
        return f"; did you mean {by_folded[nearest[0]]!r}?"
    if not names:
        return "; there are none"
    return f"; choose from {', '.join(map(repr, names[:12]))}{', ...' if len(names) > 12 else ''}"
