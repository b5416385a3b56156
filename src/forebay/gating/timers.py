"""The thread that fires a gate's timers. It is there only while some are set."""

import threading
import time
import weakref
from contextlib import suppress
from queue import Empty, SimpleQueue

from forebay import _kernel

RETRY_SECONDS = 0.02


class TimerThread:
    """It refers to its gate weakly, and so ends with it."""

    def __init__(self, gate: _kernel.Gate) -> None:
        bell = self._bell = SimpleQueue[None]()  # safe to use from a finaliser
        self._gate = weakref.ref(gate, lambda _: bell.put(None))
        self._thread: threading.Thread | None = None

    def start(self) -> None:
        thread = threading.Thread(target=self._run, name="forebay-timers", daemon=True)
        thread.start()
        self._thread = thread

    def ring(self) -> None:
        """A timer is now due earlier than the thread knows."""
        self._bell.put(None)

    def join(self) -> None:
        """Briefly, because the thread may be in a callback that waits for the caller."""
        if self._thread is not None and self._thread is not threading.current_thread():
            self._thread.join(1)

    def _run(self) -> None:
        while True:
            try:
                if (seconds := self._poll()) is None:
                    return
                with suppress(Empty):
                    self._bell.get(timeout=seconds)
            except MemoryError:  # the gate counts on this thread, and has kept what it could not do
                time.sleep(RETRY_SECONDS)

    def _poll(self) -> float | None:
        gate = self._gate()
        if gate is None:
            return None
        try:
            gate.poll()
        except MemoryError:
            raise
        except BaseException:  # such as SystemExit from a callback; the timers must go on
            import logging

            logging.getLogger("forebay").exception("a gate's timer thread met an error")
        return gate._plan_sleep()
