"""Embeds a `Scheduler` in a host's own loop. The clock and the work are simulated, so it runs at once."""

import math
from collections import deque
from dataclasses import dataclass

import forebay

POLICY = forebay.Policy.from_dict({"pools": {"main": {"capacity": 8, "queue_timeout": 20, "run_timeout": 60}}})


@dataclass(frozen=True)
class Job:
    name: str
    arrival: float
    duration: float
    units: int


JOBS = [
    Job("load", arrival=0, duration=10, units=6),
    Job("report", arrival=1, duration=500, units=4),
    Job("export", arrival=2, duration=5, units=8),
    Job("train", arrival=3, duration=5, units=64),
]


class Host:
    def __init__(self, jobs: list[Job]) -> None:
        self.scheduler = forebay.Scheduler(POLICY)
        self.arrivals = deque(jobs)
        self.ends: dict[forebay.Ticket, float] = {}

    def run(self) -> None:
        while (now := self.next_wake()) < math.inf:
            # Finishes go first, so that what they free is there for the rest of the instant.
            for ticket in [ticket for ticket, end in self.ends.items() if end <= now]:
                self.scheduler.finish(ticket, now)
                self.act(ticket, now)
            for event in self.scheduler.advance(now):
                if event.ticket is not None:
                    self.act(event.ticket, now)
            while self.arrivals and self.arrivals[0].arrival <= now:
                job = self.arrivals.popleft()
                self.act(self.scheduler.submit(now, units=job.units, data=job), now)

    def next_wake(self) -> float:
        """A real host would sleep until the scheduler's deadline, or until a job arrives or ends."""
        times = [self.scheduler.next_deadline(), self.arrivals[0].arrival if self.arrivals else None]
        return min((time for time in [*times, *self.ends.values()] if time is not None), default=math.inf)

    def act(self, ticket: forebay.Ticket, now: float) -> None:
        match ticket.state:
            case "running":
                self.ends[ticket] = now + ticket.data.duration
                news = f"starts with {ticket.granted} units"
            case "queued":
                news = f"waits: {ticket.reason}"
            case "stopping":
                del self.ends[ticket]
                self.scheduler.cancel(ticket, now)
                news = f"is stopped: {ticket.reason}"
            case "finished":
                del self.ends[ticket]
                news = "finishes"
            case _:
                news = f"is refused: {ticket.reason}"
        print(f"{now:3.0f} s  {ticket.data.name} {news}")


if __name__ == "__main__":
    Host(JOBS).run()
