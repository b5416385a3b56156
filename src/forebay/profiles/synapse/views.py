"""Synapse's statistics view."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from forebay.profiles.history import History
from forebay.profiles.synapse.groups import Effective


def statistics(
    history: History, groups: Mapping[str, Effective], since: float, is_present: bool
) -> list[dict[str, Any]]:
    """Tickets from before `since` do not count. Work that is still stopping counts only in a view of the present."""
    counted = history.submitted & (history.replayed | (history["submitted"] >= since))
    completed = history.ended & (history["state"] == "finished")
    began = np.fmin(history["started"], history["ended"])
    counters = {
        "total_request_count": completed,
        "total_shared_resource_requests": completed & history["borrowed"],
        "total_queued_request_count": history.queued | (began > history["submitted"]),
        "total_request_execution_timeouts": (history["reason"] == "run_timeout") & (history.ended | is_present),
    }

    def row(name: str, effective: Effective) -> dict[str, Any]:
        own = counted & (history["group"] == name)
        return {
            "name": name,
            **{column: int((mask & own).sum()) for column, mask in counters.items()},
            "effective_min_percentage_resource": effective.minimum / 100,
            "effective_cap_percentage_resource": effective.cap / 100,
            "effective_request_min_resource_grant_percent": effective.request_min / 100,
            "effective_request_max_resource_grant_percent": effective.request_max / 100,
            "guaranteed_concurrency": effective.guaranteed_concurrency,
            "max_concurrency": effective.max_concurrency,
        }

    return [row(name, effective) for name, effective in groups.items()]
