"""Azure Synapse dedicated SQL pool: workload management, and distributions."""

from forebay.profiles.synapse.profile import Synapse, SynapseSession

__all__ = ["Synapse", "SynapseSession"]
