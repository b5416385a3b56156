"""Finds the rules that can decide nothing.

A setting comes from the first matching rule that has it. So a rule is hidden if, for each of its settings, earlier
rules with that setting match all that it does. More attributes only ever match more rules, and so it is enough to try
the barest requests that a rule matches: one value for each of its conditions.
"""

from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from itertools import chain, product
from math import prod

from forebay.policy import Match, Policy, times
from forebay.policy.schema import ATTRIBUTES, Settings

MAX_REQUESTS = 10_000  # that are tried for one rule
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


def idle_rules(policy: Policy) -> Iterator[tuple[int, list[int]]]:
    """Each rule that decides nothing, with the earlier ones that hide it; none if it has no setting."""
    reaches = [_reach(policy, number) for number in range(len(policy.rules))]
    uses = Counter(term for reach in reaches for terms in _terms(reach) for term in terms)
    posted: dict[tuple[str, Term | None], list[Reach]] = defaultdict(list)
    for reach in reaches:
        hiders = _hiders(reach, posted)
        if hiders is not None:
            yield reach.number, sorted(hiders)
            continue
        rarest = sorted(_terms(reach), key=lambda terms: max(uses[term] for term in terms))[:1]
        for setting in reach.settings:
            for term in rarest[0] if rarest else [None]:
                posted[setting, term].append(reach)


def _reach(policy: Policy, number: int) -> Reach:
    rule = policy.rules[number]
    start, end = [times.time_of_day(text, "between") for text in rule.match.between or ()] or (0, times.DAY_US)
    hours = ((start, end),) if start < end else ((0, end), (start, times.DAY_US))
    settings = frozenset(key for key in ("group", *Settings.__struct_fields__) if getattr(rule, key) is not None)
    return Reach(number, conditions(rule.match, policy.ignore_case), hours, settings)


def _terms(reach: Reach) -> list[list[Term]]:
    return [[(name, value) for value in values or [None]] for name, values in reach.conditions.items()]


def _hiders(reach: Reach, posted: Mapping[tuple[str, Term | None], list[Reach]]) -> set[int] | None:
    choices = _terms(reach)
    if reach.settings and prod(map(len, choices)) > MAX_REQUESTS:
        return None
    hiders = set()
    for setting, terms in ((setting, terms) for setting in reach.settings for terms in product(*choices)):
        request, left = dict(terms), [(start, end) for start, end in reach.hours if start < end]
        keys = [None, *terms, *((name, None) for name in request)]
        for earlier in chain.from_iterable(posted.get((setting, key), ()) for key in keys):
            if earlier.matches(request) and (rest := _without(left, earlier.hours)) != left:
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
