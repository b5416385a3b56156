"""Vendors' workload management, configured in the vendor's own terms and translated to an ordinary policy."""

from forebay.profiles.dws import Dws
from forebay.profiles.hologres import Hologres
from forebay.profiles.notice import Notice
from forebay.profiles.polardb import PolarDB
from forebay.profiles.synapse import Synapse

__all__ = ["Dws", "Hologres", "Notice", "PolarDB", "Synapse"]
