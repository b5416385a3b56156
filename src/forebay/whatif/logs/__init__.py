"""Reads a log's file: dialects < columns < sources, spellings < values < faults, doubts < reading."""
