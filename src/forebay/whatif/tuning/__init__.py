"""Finds the cheapest policy that meets some goals: grid, goals < sweep < outcome < search."""

from forebay.whatif.tuning.outcome import Tuning
from forebay.whatif.tuning.search import tune

__all__ = ["Tuning", "tune"]
