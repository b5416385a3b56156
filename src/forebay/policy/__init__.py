"""A policy, and a typed constructor for each of its tables."""

from forebay.policy.policy import Policy
from forebay.policy.schema import (
    Budget,
    Divert,
    Group,
    Match,
    Node,
    Offload,
    Per,
    Plan,
    Pool,
    Price,
    Rule,
    Scale,
    Size,
    Suspend,
    Window,
)

__all__ = [
    "Budget",
    "Divert",
    "Group",
    "Match",
    "Node",
    "Offload",
    "Per",
    "Plan",
    "Policy",
    "Pool",
    "Price",
    "Rule",
    "Scale",
    "Size",
    "Suspend",
    "Window",
]
