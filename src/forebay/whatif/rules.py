"""Finds the rules that can decide nothing.

A setting comes from the first matching rule that has it. So a rule is hidden if, for each of its settings, earlier
rules with that setting match all that it does. More attributes only ever match more rules, and so it is enough to try
the barest requests that a rule matches: one value for each of its conditions.
"""

from collections import defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import product
from math import prod

from forebay.policy import Match, Policy, times
from forebay.policy.schema import ATTRIBUTES, Settings

MAX_REQUESTS = 10_000  # that are tried for one rule
MAX_POSTINGS = 64
Conditions = dict[str, frozenset[str] | None]  # the values that each attribute may have; None is any
Term = tuple[str, str | None]


@dataclass(frozen=True)
class Reach:
    number: int
    conditions: Conditions
    hours: tuple[tuple[int, int], ...]
    settings: frozenset[str]

    def matches(self, request: Mapping[str, str | None]) -> bool:
        """In a request, None is a value that no rule names."""
        conditions = self.conditions.items()
        return all(name in request and (values is None or request[name] in values) for name, values in conditions)


def conditions(match: Match, ignore_case: bool) -> Conditions:
    listed = {name: getattr(match, name) for name in (*ATTRIBUTES, "roles")}
    listed |= {f"tags.{name}": values for name, values in (match.tags or {}).items()}
    found: Conditions = dict.fromkeys(match.given or ())
    for name, values in listed.items():
        if values:
            found[name] = frozenset(map(str.casefold, values) if ignore_case else values)
    return found


class Index:
    """Rules, under each combination of values of as many of their conditions as keeps those few."""

    def __init__(self) -> None:
        self._rules: dict[tuple[str, tuple[Term, ...]], list[Reach]] = defaultdict(list)
        self._names: dict[str, dict[tuple[str, ...], None]] = defaultdict(dict)  # of those conditions, by the first

    def add(self, reach: Reach) -> None:
        choices = sorted((terms for terms in _terms(reach) if terms[0][1] is not None), key=len)
        while len(choices) > 1 and prod(map(len, choices)) > MAX_POSTINGS:
            choices.pop()
        if names := tuple(terms[0][0] for terms in choices):
            self._names[names[0]][names] = None
        for key in product(reach.settings, product(*choices)):
            self._rules[key].append(reach)

    def matching(self, setting: str, request: Mapping[str, str | None]) -> Iterator[Reach]:
        for names in [(), *(names for first in request for names in self._names.get(first, ()))]:
            posted = self._rules.get((setting, tuple((name, request.get(name)) for name in names)), ())
            yield from (reach for reach in posted if reach.matches(request))


def idle_rules(policy: Policy) -> Iterator[tuple[int, list[int]]]:
    """Each rule that decides nothing, with the earlier ones that hide it; none if it has no setting."""
    earlier = Index()
    for number in range(len(policy.rules)):
        if (hiders := _hiders(reach := _reach(policy, number), earlier)) is None:
            earlier.add(reach)
        else:
            yield number, sorted(hiders)


def _reach(policy: Policy, number: int) -> Reach:
    rule = policy.rules[number]
    start, end = [times.time_of_day(text, "between") for text in rule.match.between or ()] or (0, times.DAY_US)
    hours = ((start, end),) if start < end else ((0, end), (start, times.DAY_US))
    settings = frozenset(key for key in ("group", *Settings.__struct_fields__) if getattr(rule, key) is not None)
    return Reach(number, conditions(rule.match, policy.ignore_case), hours, settings)


def _terms(reach: Reach) -> list[list[Term]]:
    return [[(name, value) for value in values or [None]] for name, values in reach.conditions.items()]


def _hiders(reach: Reach, index: Index) -> set[int] | None:
    choices = _terms(reach)
    if reach.settings and prod(map(len, choices)) > MAX_REQUESTS:
        return None
    hiders = set()
    for setting, terms in ((setting, terms) for setting in reach.settings for terms in product(*choices)):
        request, left = dict(terms), [(start, end) for start, end in reach.hours if start < end]
        for earlier in index.matching(setting, request):
            if (rest := _without(left, earlier.hours)) != left:
                hiders.add(earlier.number)
                if not (left := rest):
                    break
        if left:
            return None
    return hiders


def _without(spans: list[tuple[int, int]], cuts: tuple[tuple[int, int], ...]) -> list[tuple[int, int]]:
    for low, high in cuts:
        parts = (part for start, end in spans for part in ((start, min(end, low)), (max(start, high), end)))
        spans = [(start, end) for start, end in parts if start < end]
    return spans
