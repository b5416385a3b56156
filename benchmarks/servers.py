"""The processes that the server's benchmarks talk to, and a light driver for a thousand sessions."""

import secrets
import selectors
import shutil
import socket
import subprocess
import sys
import time
from contextlib import ExitStack, suppress
from pathlib import Path

import pytest

from forebay._kernel import FrameReader, framed
from forebay.server.addresses import parse_addresses
from forebay.server.client.dialing import Dialer
from forebay.server.client.session import Session
from forebay.server.client.ticket import RemoteTicket
from forebay.server.host import clock
from forebay.server.messages import TO_CLIENT, Ping

ECHO = """
import asyncio, sys, uvloop
class Echo(asyncio.Protocol):
    def connection_made(self, transport): self.write = transport.write
    def data_received(self, data): self.write(data)
async def main():
    await (await asyncio.get_running_loop().create_unix_server(Echo, sys.argv[1])).serve_forever()
uvloop.run(main())
"""


def until(condition):
    """Waits for a true value, and returns it. A server that is not up yet counts as false."""
    deadline = time.monotonic() + 60
    while time.monotonic() < deadline:
        with suppress(OSError):
            if value := condition():
                return value
        time.sleep(0.005)
    raise TimeoutError


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as probe:
        return probe.getsockname()[1]


class Processes:
    """Starts servers in a folder, and has `stack` end them."""

    def __init__(self, stack: ExitStack, folder: Path):
        self.stack, self.folder = stack, folder

    def start(self, program, *arguments):
        if shutil.which(program) is None:
            pytest.skip(f"{program} is not installed")
        process = subprocess.Popen([program, *map(str, arguments)], stdout=subprocess.DEVNULL, stderr=subprocess.STDOUT)
        self.stack.callback(process.wait)
        self.stack.callback(process.kill)
        return process

    def forebay(self, policy, address, *options):
        (path := self.folder / f"{secrets.token_hex(4)}.toml").write_text(policy)
        return self.start(sys.executable, "-m", "forebay.cli", "serve", path, "--listen", address, *options)

    def echo(self):
        """A connection to a server that only sends back what it gets, on the event loop that forebay's uses."""
        self.start(sys.executable, "-c", ECHO, path := self.folder / "echo")
        connection = self.stack.enter_context(socket.socket(socket.AF_UNIX))
        until(lambda: connection.connect_ex(str(path)) == 0)
        return connection

    def redis(self):
        """The path of its socket. It stores nothing."""
        path = self.folder / "redis"
        self.start("redis-server", "--port", 0, "--unixsocket", path, "--save", "", "--dir", self.folder)
        until(path.exists)
        return str(path)

    def etcd(self):
        """Its port."""
        port, peer = free_port(), f"http://127.0.0.1:{free_port()}"
        url = f"http://127.0.0.1:{port}"
        clients = "--listen-client-urls", url, "--advertise-client-urls", url
        peers = "--listen-peer-urls", peer, "--initial-advertise-peer-urls", peer
        self.start("etcd", "--data-dir", self.folder / "etcd", *clients, *peers, "--initial-cluster", f"default={peer}")
        return port


class Crowd:
    """Real sessions on one thread. Whichever is granted releases and asks again, so the queue keeps its length."""

    def __init__(self, stack, address, connections, requests):
        self.selector, self.granted = stack.enter_context(selectors.DefaultSelector()), []
        self.members, self.next_tick = [], 0.0
        dialer = Dialer(parse_addresses(address), [], None, None)
        for _ in range(connections):
            member = Session(secrets.token_bytes(32), clock()), stack.enter_context(until(dialer.dial))
            member[1].setblocking(True)
            member[0].connected(clock())
            self.selector.register(member[1], selectors.EVENT_READ, (member, FrameReader(TO_CLIENT)))
            self.members.append(member)
            self.send(member)
        for number in range(requests):
            self.ask(self.members[number % connections])
            if number % 1000 == 0:
                self.read(0)

    def ask(self, member):
        ticket = RemoteTicket({"user": "dbt"})
        ticket._wake = lambda: self.granted.append((member, ticket))
        member[0].submit(ticket, clock())
        self.send(member)

    def send(self, member):
        session, connection = member
        if session.outbox:
            connection.sendall(framed(session.outbox))
            session.outbox = []

    def read(self, timeout):
        if clock() >= self.next_tick:
            self.next_tick = clock() + 1
            for member in self.members:
                member[0].outbox.append(Ping(clock()))  # as often as by default, whatever the timeout
                self.send(member)
        for key, _ in self.selector.select(timeout):
            (session, connection), frames = key.data
            session.receive(frames.read(connection.recv(65536)), clock())

    def hand_over(self, count):
        for _ in range(count):
            while not self.granted:
                self.read(0.5)
            member, ticket = self.granted.pop()
            assert ticket.state == "running"
            member[0].end(ticket, "finish", None, clock())
            self.ask(member)
