"""A thread's wait inside a coroutine blocks the event loop, and with it the tasks that could end the wait."""

import sys
import warnings


def is_on_event_loop() -> bool:
    if (get_running_loop := getattr(sys.modules.get("asyncio"), "get_running_loop", None)) is None:
        return False
    try:
        get_running_loop()
    except RuntimeError:
        return False
    return True


def warn_if_on_event_loop(stacklevel: int) -> None:
    """For a thread that is about to wait for a grant. `stacklevel` counts from the caller."""
    if is_on_event_loop():
        warn_of_blocked_loop(stacklevel + 1)


def warn_of_blocked_loop(stacklevel: int) -> None:
    warnings.warn(
        "this wait blocks the event loop, so its tasks cannot release their permits; "
        "in a coroutine, write `async with gate.admit(...)` or `await gate.acquire_async(...)`",
        RuntimeWarning,
        stacklevel + 1,
    )
