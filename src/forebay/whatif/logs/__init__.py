"""Reads a log's file: dialects < columns < sources, spellings < values < reading."""
