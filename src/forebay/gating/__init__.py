"""The gate: a scheduler for threads and event loops."""

from forebay.gating.gate import Gate

__all__ = ["Gate"]
