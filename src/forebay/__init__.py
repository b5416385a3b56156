"""Admission and placement: for each query or job, whether it runs now, where, and with how much."""

from forebay._kernel import Event, Permit, Ticket
from forebay.compiled import CompiledScheduler, get_include
from forebay.decisions import Decisions
from forebay.enums import EventKind, PoolState, Reason, Route, State
from forebay.errors import ForebayError, GateClosed, GateError, InputError, PolicyError, QueueTimeout, Rejected
from forebay.explain import Explanation
from forebay.gating import Gate
from forebay.policy import Group, Match, Policy, Pool, Rule
from forebay.replaying import Result, Summary, replay
from forebay.scheduler import Scheduler
from forebay.snapshot import Snapshot

__all__ = [
    "CompiledScheduler",
    "Decisions",
    "Event",
    "EventKind",
    "Explanation",
    "ForebayError",
    "Gate",
    "GateClosed",
    "GateError",
    "Group",
    "InputError",
    "Match",
    "Permit",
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
    "get_include",
    "replay",
]
