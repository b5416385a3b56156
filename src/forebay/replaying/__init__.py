"""Replays a log: frames < numbers, texts < log, changes < batches < run, with summary < result."""

from forebay.replaying.result import Result
from forebay.replaying.run import replay
from forebay.replaying.summary import Summary

__all__ = ["Result", "Summary", "replay"]
