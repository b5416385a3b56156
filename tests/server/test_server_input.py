"""Whatever bytes a client sends, the core raises nothing, keeps its memory, and goes on serving everyone else."""

import random
import tracemalloc

import msgspec
import pytest
from release.sizes import sized
from server.rig import packed

from forebay import Policy
from forebay._kernel import FrameReader, ProtocolError, framed
from forebay.server import messages
from forebay.server.core import server as core_module
from forebay.server.core.resp import CommandReader
from forebay.server.core.server import Server, Terms
from forebay.server.core.state import State
from forebay.server.messages import Admit, Call, Declare, End, Hello, Ping, View, encode

POLICY = Policy.from_toml('pools.main = { slots = 3, rerun = "main", watermarks = { cpu = 1 } }')
WORDS = [
    *[
        "ADMIT",
        "RELEASE",
        "RENEW",
        "STATUS",
        "HELLO",
        "AUTH",
        "PING",
        "CONFIG",
        "user",
        "units",
        "roles",
        "tags",
        "tags.a",
        "roles.a",
        "now",
        "data",
        "lease",
    ],
    *[
        "group",
        "main",
        "pinned",
        "true",
        "queue_timeout",
        "used.tokens",
        "needs.tokens",
        "0",
        "1",
        "3",
        "-1",
        "nan",
        "inf",
        "1e999",
    ],
    *["", "é\r\n+OK", "9" * 5000, "*99999999"],
]
VALUES = [None, True, 0, 1, 2, -1, 2**64 - 1, 0.5, float("nan"), "main", "", b"x", [], [[1]], {}, {"cpu": 2}, {1: 2}]
CALLS = [
    "renew",
    "resize",
    "fail",
    "stop",
    "explain",
    "report",
    "replica_ready",
    "snapshot",
    "tickets",
    "overview",
    "reconfigure",
    "resume",
    "nil",
]


def new_core():
    return Server(POLICY, State(), Terms(session_timeout=10, stop_grace=2, token="t"), 0.0, 0.0)


def exchange(core, connection, data, now=1.0):
    """Returns the bytes for that connection."""
    core.receive(connection, data, now)
    if core.state_to_store(now) is not None:
        core.stored(None, now)
    answer = b""
    while core.output:
        each = core.output.pop()
        output = each.take_output()
        answer += output if each is connection else b""
        if each.is_closed:
            core.disconnect(each, now)
    return answer


def mutated(dice, data):
    data = bytearray(data)
    for _ in range(dice.choice([0, 0, 1, 3])):
        at = dice.randrange(len(data) + 1)
        data[at : at + dice.randrange(3)] = dice.choice(
            [b"", b"*", b"$", b"-", b"\r\n", b"99999999", dice.randbytes(2)]
        )
    return bytes(data)


def commands(dice):
    return [packed(dice.choice(WORDS[:8]), *dice.choices(WORDS, k=dice.choice([0, 1, 2, 2, 4, 6]))) for _ in range(8)]


def frames(dice):
    def keywords():
        names = [*WORDS[8:], "granted", "nodes", "age", "rerun"]
        return msgspec.Raw(encode({dice.choice(names): dice.choice(VALUES) for _ in range(dice.randrange(3))}))

    def age():
        return dice.choice([0, 1.5, -1, float("nan"), 1e300])

    def view():
        state, granted = dice.choice(["queued", "running", "stopping", "failed"]), dice.choice([0, 1, -1, 2**63])
        return View(1, state, None, "home", None, "main", dice.choice(["main", "x"]), 0, granted, False, {})

    found = [Declare(tag, keywords(), age(), dice.choice([None, view()]), age()) for tag in range(dice.randrange(3))]
    found.append(Hello(dice.randbytes(16), 1, 2, True, 0.0))
    for tag in range(3, 9):
        options = {dice.choice(["reason", "now", "used"]): dice.choice(VALUES)}
        call = Call(tag, dice.choice(CALLS), dice.choices([*VALUES, 3, 3, 3], k=dice.randrange(4)))
        found += [Admit(tag, keywords()), dice.choice([End(tag - 1, "fail", options), Ping(age()), call, call])]
    return [packed("SESSION", messages.VERSION), *(framed([each]) for each in found)]


@pytest.mark.parametrize("pieces", [commands, frames])
def test_fuzzed_input_harms_nobody_else(pieces):
    dice, core, admitted, rounds = random.Random(1), new_core(), 0, sized(1000, 50_000)
    honest = core.connect(None, 0.0, is_owner=True)
    assert b"granted" in exchange(core, honest, packed("ADMIT", "user", "honest"))
    for now in range(20, 20 * rounds, 20):
        connection = core.connect(None, now, is_owner=True)
        connection.is_admin = False if dice.random() < 0.5 else connection.is_admin
        for piece in pieces(dice):
            exchange(core, connection, mutated(dice, piece) if dice.random() < 0.2 else piece, now)
        admitted += len(core.ledger.scheduler.tickets()) > 1
        core.disconnect(connection, now)
        core.tick(now + 15, now + 15)
        assert [ticket.user for ticket in core.ledger.scheduler.tickets()] == ["honest"]
    assert (honest.is_closed, admitted > rounds / 20) == (False, True)


def test_commands_read_the_same_however_they_are_cut():
    dice = random.Random(2)
    sent = [dice.choices(WORDS, k=dice.randint(1, 5)) for _ in range(300)]
    data, reader, read = b"".join(packed(*words) for words in sent), CommandReader(), []
    while data:
        size = dice.choice([1, 2, 7, 900])
        reader.feed(data[:size])
        data = data[size:]
        read += iter(reader.next_command, None)
    assert read == sent


@pytest.mark.parametrize(
    ("data", "message"),
    [
        (b"*99999999\r\n", "from 1 to 8,192 words"),
        (b"*1\r\n*99999999\r\n", "array of bulk strings"),
        (b"*1\r\n$99999999\r\n", "at most 65,536 bytes"),
        (b"*" + b"9" * 30, "array of bulk strings"),
        (b"GET / HTTP/1.1\r\n", "array of bulk strings"),
        (b"*1\r\n$1\r\nab\r\n", "longer than its stated length"),
        (b"*1\r\n$1\r\n\xff\r\n", "UTF-8"),
    ],
)
def test_a_bad_command_gets_an_error_and_a_closed_connection_and_takes_no_memory(data, message):
    core = new_core()
    connection = core.connect(None, 0.0, is_owner=False)
    tracemalloc.start()
    answer, (_, peak) = exchange(core, connection, data), tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert (answer[:19], message in answer.decode(), connection.is_closed) == (b"-ERR Protocol error", True, True)
    assert peak < 2**20


@pytest.mark.parametrize("data", [b"\x7f\xff\xff\xff", b"\0\0\0\5\xdd\x05\xff\xff\xff"], ids=["frame", "list"])
def test_a_frame_that_declares_a_great_size_takes_no_memory(data):
    tracemalloc.start()
    with pytest.raises(ProtocolError):
        FrameReader(messages.TO_SERVER, 2**24).read(data)
    _, peak = tracemalloc.get_traced_memory()
    tracemalloc.stop()
    assert peak < 2**20


def test_commands_behind_a_waiting_admit_keep_their_order_within_a_limit():
    core = new_core()
    holder, waiter, flood = (core.connect(None, 0.0, is_owner=True) for _ in range(3))
    exchange(core, holder, packed("ADMIT") * 3)
    assert exchange(core, waiter, packed("ADMIT") + packed("PING")) == b""
    exchange(core, flood, packed("ADMIT"))
    assert b"may wait behind an ADMIT" in b"".join(exchange(core, flood, packed("PING") * 50_000) for _ in range(3))
    core.disconnect(holder, 1.0)
    answer = exchange(core, waiter, b"")
    assert (b"granted" in answer, answer[-7:], len(core.ledger.scheduler.tickets())) == (True, b"+PONG\r\n", 1)


def test_a_connection_that_gives_no_token_is_closed_in_time_and_connections_are_limited(monkeypatch):
    monkeypatch.setattr(core_module, "MAX_CONNECTIONS", 2)
    core = new_core()
    silent, known, excess = (core.connect(None, 0.0, is_owner=False) for _ in range(3))
    assert b"at most 2 connections" in exchange(core, excess, b"")
    assert exchange(core, known, packed("AUTH", "t")) == b"+OK\r\n"
    core.tick(10.0, 10.0)
    assert (silent.is_closed, known.is_closed) == (True, False)


def test_a_repeated_command_and_a_late_greeting_change_nothing():
    core, request = new_core(), msgspec.Raw(encode({}))
    new, late, stranger = (core.connect(None, 0.0, is_owner=True) for _ in range(3))
    for connection in (new, late, stranger):
        exchange(core, connection, packed("SESSION", messages.VERSION))
    exchange(core, new, framed([Hello(b"s" * 16, 2, 0, False, 0.0)]))
    once = [Admit(1, request), Admit(2, request), End(1, "finish")]
    exchange(core, new, framed(once + once))
    exchange(core, late, framed([Hello(b"s" * 16, 1, 0, False, 0.0)]))
    exchange(core, stranger, framed([Hello(b"x" * 16, 3, 0, False, 0.0), End(2, "finish")]))
    assert ([ticket.id for ticket in core.ledger.scheduler.tickets()], late.is_closed, new.is_closed) == (
        [2],
        True,
        False,
    )
