"""A closed-loop simulation in Numba: each client thinks, submits, waits, runs, and thinks again.

A replay cannot show this, because here a delay holds back the client's next request. It needs `pip install numba`.
"""

import heapq

import numba
import numpy as np

import forebay
import forebay.numba

RUNNING, STARTED = forebay.numba.code(forebay.State.RUNNING), forebay.numba.code(forebay.EventKind.STARTED)
THINKING = -1  # in the place of a ticket
SLOTS, THINK_SECONDS, RUN_SECONDS = 4, 10.0, 1.0


@numba.njit(cache=True, nogil=True)
def simulate(scheduler: forebay.CompiledScheduler, clients: int, requests: int) -> tuple[float, float]:
    """Returns requests a second, and the mean wait."""
    np.random.seed(1)
    due = [(np.random.exponential(THINK_SECONDS), THINKING) for _ in range(clients)]
    heapq.heapify(due)
    finished, waited, now = 0, 0.0, 0.0
    while finished < requests:
        now, ticket = heapq.heappop(due)
        if ticket == THINKING:
            decision = scheduler.submit(now)
            if decision.state == RUNNING:
                heapq.heappush(due, (now + np.random.exponential(RUN_SECONDS), decision.ticket))
        else:
            scheduler.finish(ticket, now)
            finished += 1
            heapq.heappush(due, (now + np.random.exponential(THINK_SECONDS), THINKING))
        event = scheduler.next_event()
        while event.event == STARTED:
            waited += event.started - event.submitted
            heapq.heappush(due, (now + np.random.exponential(RUN_SECONDS), event.ticket))
            event = scheduler.next_event()
    return finished / now, waited / finished


def main() -> None:
    policy = forebay.Policy(pools={"main": forebay.Pool(slots=SLOTS)})
    print("clients  requests a second  mean wait (s)")
    for clients in (10, 40, 80):
        rate, wait = simulate(forebay.CompiledScheduler(policy), clients, 1_000_000)
        print(f"{clients:7}  {rate:17.3f}  {wait:13.3f}")


if __name__ == "__main__":
    main()
