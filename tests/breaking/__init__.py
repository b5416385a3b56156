"""Attempts to break forebay. docs/testing.md describes them."""
