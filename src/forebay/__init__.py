"""Admission and placement: for each query or job, whether it runs now, where, and with how much."""

from forebay._kernel import Event, Ticket
from forebay.enums import EventKind, PoolState, Reason, Route, State
from forebay.errors import ForebayError, InputError, PolicyError, QueueTimeout, Rejected
from forebay.explain import Explanation
from forebay.policy import Group, Match, Policy, Pool, Rule
from forebay.replaying import Result, Summary, replay
from forebay.scheduler import Scheduler
from forebay.snapshot import Snapshot

__all__ = [
    "Event",
    "EventKind",
    "Explanation",
    "ForebayError",
    "Group",
    "InputError",
    "Match",
    "Policy",
    "PolicyError",
    "Pool",
    "PoolState",
    "QueueTimeout",
    "Reason",
    "Rejected",
    "Result",
    "Route",
    "Rule",
    "Scheduler",
    "Snapshot",
    "State",
    "Summary",
    "Ticket",
    "replay",
]
