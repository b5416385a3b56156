"""Alibaba Hologres: Serverless Computing and query queues."""

from forebay.profiles.hologres.profile import Hologres, HologresSession

__all__ = ["Hologres", "HologresSession"]
