"""Reads scripts: tokens, then statements, with everything that is not about workload management left aside."""
