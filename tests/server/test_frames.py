"""What travels between the Python client and the server: frames, and the view of a ticket."""

import struct
from itertools import pairwise

import msgspec
import pytest

from forebay import Policy, Scheduler
from forebay._kernel import FrameReader, ProtocolError, framed, submit_claim, view_of
from forebay.server.messages import TO_CLIENT, InForce, Ready, View, encode


@pytest.mark.parametrize("size", [0, 200, 0x8180, 0x818283, 0x1020304])
def test_a_frame_begins_with_its_length(size):
    body = encode(messages := [InForce("x" * size)])
    assert framed(messages) == struct.pack("!I", len(body)) + body
    assert FrameReader(TO_CLIENT).read(framed(messages)) == messages


@pytest.mark.parametrize("step", [1, 3, 4, 5, 300, 10_000])
def test_messages_arrive_whole_and_in_order_however_the_bytes_are_cut(step):
    messages = [InForce(str(number)) for number in range(300)]
    data, reader = framed(messages) + framed([]) + framed([Ready()]), FrameReader(TO_CLIENT, 1000)
    cuts = pairwise(range(0, len(data) + step, step))
    assert [message for start, stop in cuts for message in reader.read(data[start:stop])] == [*messages, Ready()]


def test_the_end_of_a_frame_is_not_taken_for_a_whole_one():
    inner = framed([Ready()])
    data = framed([b"padding" + inner])
    reader = FrameReader(msgspec.msgpack.Decoder())
    assert (reader.read(data[: -len(inner)]), reader.read(inner)) == ([], [b"padding" + inner])


@pytest.mark.parametrize("cut", [0, 5])
def test_a_frame_may_be_as_long_as_the_limit(cut):
    data = framed([InForce("policy")])
    reader = FrameReader(TO_CLIENT, len(data))
    assert reader.read(data[:cut]) + reader.read(data[cut:]) == [InForce("policy")]
    with pytest.raises(ProtocolError, match=f"at most {len(data) - 1} bytes"):
        FrameReader(TO_CLIENT, len(data) - 1).read(data[: cut or None])


def test_a_view_has_its_ticket_s_attributes():
    scheduler = Scheduler(
        Policy.from_toml("""
        default_group = "guest"
        pools.main = { capacity = 4 }
        pools.small = { slots = 1, max_queued = 0, fallback = "spare" }
        pools.spare.nodes = { a = { capacity = 8 } }
        groups.guest = { pool = "main", reserve = 1, requeue = true }
        groups.owner = { pool = "main", reserve = 3, lend = true, preempt_after = 0 }
        """)
    )
    seen = set()

    def check(*tickets):
        for ticket in tickets:
            view = msgspec.msgpack.decode(encode(view_of(ticket)), type=View)
            fields = msgspec.structs.asdict(view)
            assert fields == {name: getattr(ticket, name) for name in fields}
            seen.update((name, str(value)) for name, value in fields.items())

    requests = [{"units": 4, "priority": 1}, {"units": 9}, {"group": "small"}, {"group": "small", "units": 2}]
    check(*(tickets := [scheduler.submit(0, **request) for request in requests]))
    check(owner := scheduler.submit(1, group="owner", units=3), tickets[0])
    scheduler.fail(tickets[0], 2)
    check(owner, tickets[0], tickets[0].rerun)
    assert [name for name in View.__struct_fields__ if sum(name == field for field, _ in seen) < 2] == []


def test_a_client_cannot_give_a_request_s_data():
    keywords = {"user": "dbt", "data": "the client's"}
    ticket = submit_claim(Scheduler(Policy.from_toml("pools.main = {}")), 0, keywords, "the server's")
    assert (ticket.user, ticket.data, keywords["data"]) == ("dbt", "the server's", "the client's")
