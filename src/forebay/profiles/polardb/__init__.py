"""PolarDB for MySQL: elastic parallel query."""

from forebay.profiles.polardb.profile import PolarDB, PolarDBSession

__all__ = ["PolarDB", "PolarDBSession"]
