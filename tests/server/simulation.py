"""The real server core and real client sessions, in virtual time, over a network and a store that misbehave.

One seed picks the workload and the faults. While faults happen, the work under way must stay within the pool's
capacity, and each rule that ensures that must hold after every step.
After them, each waiter must be served, and the server must end up holding nothing.
"""

import heapq
import random
from collections import Counter
from itertools import count
from math import inf

import msgspec

from forebay import Policy
from forebay._kernel import FrameReader, framed
from forebay.server.client.session import Session
from forebay.server.client.ticket import RemoteTicket
from forebay.server.core.server import Server, Terms
from forebay.server.core.sessions import session_key
from forebay.server.core.state import decode_state, encode_state
from forebay.server.messages import TO_CLIENT

CAPACITY, GRACE = 6, 1.0
FAULTS_END, WORK_ENDS, END = 80.0, 110.0, 200.0
POLICY = Policy.from_toml(f"""
    pools.main = {{ capacity = {CAPACITY}, max_queued = 30, rerun = "main" }}
    groups.api = {{ pool = "main", per = {{ key = "user", slots = 3 }} }}
    default_group = "api"
""")
FAULTS = ["crash", "damage", "freeze server", "full", "freeze", "kill", "reset", "part"]
GREETING = b"*2\r\n$7\r\nSESSION\r\n$1\r\n1\r\n"


class Wire:
    """One connection. Each direction keeps its order; a wire that is cut delivers nothing more, and tells nobody."""

    def __init__(self, world, client):
        self.world, self.client, self.core = world, client, world.core
        self.is_cut, self.arrivals = False, {}
        self.frames = FrameReader(TO_CLIENT)
        self.connection = self.core.connect(self, world.now, is_owner=True, pid=client.pid)
        self.core.receive(self.connection, GREETING, world.now)
        assert self.connection.take_output() == b"+OK\r\n"

    def send(self, receiver, data):
        """None closes the connection. Other data arrives in two pieces."""
        dice, cut = self.world.dice, self.world.dice.randrange(len(data or b" "))
        for piece in [None] if data is None else filter(None, [data[:cut], data[cut:]]):
            delay = dice.uniform(0, 6) if self.world.has_faults and dice.random() < 0.005 else dice.uniform(0, 0.01)
            arrival = self.arrivals[receiver] = max(self.arrivals.get(receiver, 0), self.world.now + delay)
            self.world.at(arrival, receiver, self._arrive, receiver, piece)

    def _arrive(self, receiver, data):
        if not self.is_cut:
            receiver.arrive(self, data)


class Actor:
    """A process. While it is frozen, what is meant for it waits."""

    frozen_until, alarm, is_dead = 0.0, inf, False

    def set_alarm(self, world, deadline):
        if deadline < self.alarm:
            self.alarm = deadline
            world.at(deadline + 1e-6, self, self._ring, deadline)

    def _ring(self, deadline):
        if deadline == self.alarm:
            self.alarm = inf
            self.tick()


class Client(Actor):
    def __init__(self, world, number):
        self.world, self.dice = world, world.dice
        self.pid = number if self.dice.random() < 0.5 else None
        self.offset = self.dice.uniform(100, 1000)  # hosts' clocks share no origin
        self.key = session_key(secret := self.dice.randbytes(16))
        self.session = Session(secret, self.now, refuses=self.dice.random() < 0.2, policy=POLICY)
        self.wire, self.is_dialing = None, False
        self.working, self.excused = set(), set()
        world.later(0, self, self.submit)

    @property
    def now(self):
        return self.world.now + self.offset

    def submit(self):
        if self.world.now < WORK_ENDS:
            request = {"user": self.dice.choice("abc"), "units": self.dice.randint(1, 3)}
            request["queue_timeout"] = self.dice.choice([0, 2, 20, 20])
            request["run_timeout"] = self.dice.choice([3, inf, inf])
            ticket = RemoteTicket(request)
            self.wait_for(ticket)
            self.session.submit(ticket, self.now)
            if self.dice.random() < 0.1:
                self.world.later(self.dice.uniform(0, 1), self, self.end, ticket, "cancel")
            self.world.later(self.dice.expovariate(0.5), self, self.submit)

    def wait_for(self, ticket):
        def wake():
            if ticket.ended is None and self.now >= self.session.trusted_until:
                self.world.broken.add("a grant is handed out only while it is trusted")
            self.world.later(0, self, self.start, ticket)

        ticket._wake = wake

    def start(self, ticket):
        if ticket.ended is not None:
            return self.end(ticket, "cancel")
        self.working.add(ticket)
        self.world.seen["started"] += 1
        if ticket.state == "running":
            ticket._on_stop = [lambda: self.told(ticket)]
        else:
            self.told(ticket)
        self.world.later(self.dice.choice([0.1, 0.5, 1, 25]), self, self.end, ticket, "finish")

    def told(self, ticket):
        self.world.seen[f"told: {ticket.reason}"] += 1
        self.world.later(self.dice.uniform(0.8, 1) * self.world.stops_within, self, self.end, ticket, "fail")

    def end(self, ticket, how):
        was_working = ticket in self.working
        self.working.discard(ticket)
        if how == "fail" and was_working:
            if (rerun := self.session.fail(ticket, {}, lambda: None, self.now)) is not None:
                self.wait_for(rerun)
        else:
            self.session.end(ticket, how, None, self.now)

    def freeze(self, seconds):
        self.frozen_until = self.world.now + seconds
        if self.now + seconds >= self.session.trusted_until:  # nothing can bind work that is frozen past its deadline
            self.excused |= self.working
        self.excused |= {ticket for ticket in self.working if ticket.ended is not None}
        self.world.at(self.frozen_until, self, self.tick)

    def arrive(self, wire, data):
        if wire is self.wire:
            self.hang_up() if data is None else self.session.receive(wire.frames.read(data), self.now)

    def tick(self):
        self.session.tick(self.now)

    def dial(self):
        world, self.is_dialing = self.world, False
        if world.core is not None and max(world.host.frozen_until, world.apart_until.get(self, 0)) <= world.now:
            self.wire = Wire(world, self)
            self.session.connected(self.now)

    def hang_up(self):
        self.wire.send(self.world.host, None)
        self.wire = None
        self.session.disconnected("the wire is gone", self.now)

    def settle(self):
        if self.session.must_hang_up:
            self.hang_up()
        if self.wire is None and not self.is_dialing:
            self.is_dialing = True
            self.world.later(self.dice.uniform(0.01, 0.5), self, self.dial)
        elif self.wire is not None and self.session.outbox:
            self.wire.send(self.world.host, framed(self.session.outbox))
            self.session.outbox = []
        self.set_alarm(self.world, self.session.next_deadline() - self.offset)


class Host(Actor):
    """The server's process, through all its restarts."""

    def __init__(self, world):
        self.world, self.dice = world, world.dice
        self.disk, self.stored, self.full_until = None, decode_state(None), 0.0

    def start(self):
        world, stored = self.world, self.stored
        if not world.recovers:
            stored = msgspec.structs.replace(stored, sessions={}, is_complete=True)
        # A damaged state has lost the last timeout, so the promise then needs one that is no shorter.
        timeout = self.dice.choice([4.0, 8.0]) if stored.is_complete else 8.0
        terms = Terms(session_timeout=timeout, stop_grace=GRACE, pid_namespace="here")
        world.core = Server(POLICY, stored, terms, world.now, world.now)
        for pid in world.dead_pids:
            world.core.process_gone(pid, world.now)

    def crash(self, is_silent):
        for connection in self.world.core.peers:
            if not is_silent:
                connection.transport.send(connection.transport.client, None)
        self.world.core = None
        self.world.later(self.dice.choice([0.05, 0.5, 3, 10]), self, self.start)

    def arrive(self, wire, data):
        if (core := self.world.core) is wire.core:
            if data is None:
                core.disconnect(wire.connection, self.world.now)
            else:
                core.receive(wire.connection, data, self.world.now)

    def tick(self):
        if self.world.core is not None:
            self.world.core.tick(self.world.now, self.world.now)

    def bury(self, pid):
        if self.world.core is not None:
            self.world.core.process_gone(pid, self.world.now)

    def write(self, core, data):
        if core is self.world.core:
            is_full = self.world.now < self.full_until
            if not is_full or self.dice.random() < 0.1:  # a write that reports an error may yet have happened
                self.put(data)
            self.world.later(self.dice.uniform(0, 0.05), self, self.written, core, "full" if is_full else None)

    def put(self, data):
        self.disk, self.stored = data, decode_state(data)

    def written(self, core, error):
        if core is self.world.core:
            core.stored(error, self.world.now)

    def settle(self):
        world, core = self.world, self.world.core
        if core is None:
            return
        if (state := core.state_to_store(world.now)) is not None:
            world.later(self.dice.choice([0.01, 0.01, 0.5]), self, self.write, core, encode_state(state))
        while core.output:
            connection = core.output.pop()
            wire = connection.transport
            if data := connection.take_output():
                wire.send(wire.client, data)
            if connection.is_closed and connection in core.peers:
                wire.send(wire.client, None)
                core.disconnect(connection, world.now)
        self.set_alarm(world, core.next_deadline())


class World:
    """`recovers=False` and a `stops_within` above the grace are controls: each must break the limit for some seed."""

    def __init__(self, seed, recovers=True, stops_within=GRACE):
        self.dice, self.recovers, self.stops_within = random.Random(seed), recovers, stops_within
        self.now, self.events, self.order, self.pids = 0.0, [], count(), count(1)
        self.core, self.host, self.apart_until, self.dead_pids = None, Host(self), {}, []
        self.seen, self.peak, self.broken = Counter(), 0, set()
        self.faults = self.dice.sample(FAULTS, self.dice.choice([1, 2, 3, 8]))  # with all at once, little runs
        self.clients = [Client(self, next(self.pids)) for _ in range(self.dice.randint(2, 4))]
        self.later(0, self.host, self.host.start)
        self.later(1, None, self.fault)

    @property
    def has_faults(self):
        return self.now < FAULTS_END

    def at(self, time, actor, step, *arguments):
        heapq.heappush(self.events, (max(time, self.now), next(self.order), actor, step, arguments))

    def later(self, seconds, actor, step, *arguments):
        self.at(self.now + seconds, actor, step, *arguments)

    def fault(self):
        dice, client, host = self.dice, self.dice.choice(self.clients), self.host
        seconds = dice.choice([0.3, 2, 5, 12])
        kind = dice.choice(self.faults)
        self.seen[kind] += 1
        if kind in ("crash", "damage") and self.core is not None:
            host.crash(is_silent=dice.random() < 0.5)
            if kind == "damage" and host.disk is not None:
                host.put(host.disk[:-3])
        elif kind == "freeze server":
            host.frozen_until = max(host.frozen_until, self.now + seconds)
        elif kind == "full":
            host.full_until = self.now + seconds
        elif kind == "freeze" and client.frozen_until <= self.now:
            client.freeze(seconds)
        elif kind == "kill":
            client.is_dead = True
            self.clients[self.clients.index(client)] = Client(self, next(self.pids))
            if client.pid is not None:
                self.dead_pids.append(client.pid)
                self.later(0, host, host.bury, client.pid)
        elif kind in ("reset", "part") and client.wire is not None:
            client.wire.is_cut = True
            if kind == "reset":
                self.later(0, client, client.arrive, client.wire, None)
            else:
                self.apart_until[client] = self.now + seconds
        if self.has_faults:
            self.later(dice.expovariate(0.3), None, self.fault)

    def run(self):
        held = {}  # the events of frozen actors, in order
        while self.events and self.now < END:
            self.now, _, actor, step, arguments = heapq.heappop(self.events)
            if actor is None:
                step(*arguments)
            elif actor.is_dead:
                continue
            elif actor.frozen_until > self.now:
                held.setdefault(actor, []).append((step, arguments))
                self.at(actor.frozen_until, actor, int)
            else:
                for each, given in [*held.pop(actor, []), (step, arguments)]:
                    each(*given)
                    actor.settle()
            self.peak = max(self.peak, self.units_at_work())
            for client in self.clients:
                if work := client.working - client.excused:
                    self.broken.update(self.broken_rules(client, work))
        return self

    def broken_rules(self, client, work):
        """A broken rule lets the limit be passed, even if this seed's workload does not go on to pass it."""
        stored, session = self.host.stored, self.core and self.core.sessions.by_key.get(client.key)
        if stored.is_complete and client.key not in stored.sessions:
            yield "a holder is in the store"
        is_counted = session is not None and all(each._tag in session.claims for each in work)
        if self.core is not None and not self.core.sessions.is_recovering and not is_counted:
            yield "the server counts all work"
        if any(each.ended is None for each in work):
            stops_by = client.session.trusted_until - client.offset + GRACE - 1e-6
            if session is not None and stops_by > session.expires:
                yield "the client gives up first"
            if stored.timeout and stops_by > self.now + stored.timeout:
                yield "the next server would wait long enough"

    def units_at_work(self):
        return sum(ticket.granted for client in self.clients for ticket in client.working - client.excused)

    def leftovers(self):
        """What anyone still holds, once all work has ended."""
        sessions = self.core.sessions.by_key.values()
        return [
            *self.core.ledger.scheduler.tickets(),
            *(claim for session in sessions for claim in session.claims),
            *(ticket for client in self.clients for ticket in client.session.tickets.values()),
            *(client for client in self.clients if not client.session.is_ready),
            *list(sessions)[len(self.clients) :],
        ]
