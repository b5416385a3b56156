"""Huawei GaussDB(DWS): primary and elastic virtual warehouses (VWs)."""

from forebay.profiles.dws.profile import Dws, DwsSession

__all__ = ["Dws", "DwsSession"]
