"""Replays a log: frames < numbers, texts < log, changes < batches < run, with summary < result."""
