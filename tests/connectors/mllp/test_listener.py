import asyncio
import random
import socket
import threading
from contextlib import ExitStack

import pytest
from structlog.testing import capture_logs

from connectors.mllp.admission import to_inbound
from connectors.mllp.feed import Feed
from connectors.mllp.listener import listen
from connectors.mllp.tls import ServerTls
from mappers.errors import SettingsError
from mappers.hl7.ack import read_ack
from mappers.hl7.files import split_messages
from tests.connectors.mllp.rig import Line, Store, eventually, framed, listening, message


@pytest.fixture
def rig():
    with listening() as rig:
        yield rig


@pytest.fixture
def line(rig):
    with Line(rig.port) as line:
        yield line


def test_a_frame_split_at_any_byte_is_stored_and_answered_once(rig, line):
    data = framed(message("1"))
    for cut in range(1, len(data)):
        line.sendall(data[:cut])
        threading.Event().wait(0.001)
        line.sendall(data[cut:])
        assert line.ack().code == "AA"
    assert line.remaining() == []
    assert [inbound.raw for inbound in rig.store.stored] == [message("1")] * (len(data) - 1)


def test_frames_sent_together_with_padding_are_answered_in_order(rig, line):
    ids = [str(number) for number in range(5000)]
    sender = threading.Thread(target=line.sendall, args=[b"\0\r\n".join(framed(message(i)) for i in ids)])
    sender.start()
    assert [line.ack().control_id for _ in ids] == rig.store.ids == ids
    sender.join()
    first = rig.store.stored[0]
    assert (first.source, first.format, first.type, first.refusal) == ("lab", "hl7", "ORU^R01", None)


def test_nothing_is_acknowledged_until_it_is_stored(rig, line):
    rig.store.held = True
    line.sendall(framed(message("1")))
    eventually(lambda: rig.store.calls)
    assert line.is_silent()
    rig.store.held = False
    assert line.ack().accepted


def test_messages_that_come_during_a_commit_share_the_next_one(rig, line):
    rig.store.held = True
    line.sendall(framed(message("first")))
    eventually(lambda: rig.store.calls)
    with ExitStack() as stack:
        others = [stack.enter_context(Line(rig.port)) for _ in range(5)]
        for number, other in enumerate(others):
            other.sendall(framed(message(number)))
        assert all(other.is_silent() for other in others)
        rig.store.held = False
        assert [other.ack().control_id for other in others] == list("01234")
    assert [len(call) for call in rig.store.calls] == [1, 5]


@pytest.mark.parametrize(("acks", "code"), [("|", "AR"), ("AL|AL", "CE")])
def test_a_failing_store_is_never_acknowledged_and_recovers(rig, line, acks, code):
    rig.store.broken = True
    with capture_logs() as logs:
        assert line.ask(message("1", acks=acks)).code == code
    assert "mllp_store_failing" in str(logs)
    assert "CHILD" not in str(logs)
    rig.store.broken = False
    assert line.ask(message("1", acks=acks)).accepted


def test_a_hung_store_is_given_up():
    with listening(store_timeout=0.3) as rig, Line(rig.port) as line:
        rig.store.held = True
        assert line.ask(message("1")).code == "AR"
        rig.store.held = False
        assert line.ask(message("2")).accepted
        assert line.remaining() == []


@pytest.mark.parametrize(
    ("mode", "acks", "codes"),
    [
        ("standard", "|", ["AA"]),
        ("standard", "AL|", ["CA"]),
        ("standard", "AL|AL", ["CA"]),
        ("standard", "NE|NE", []),
        ("original", "NE|NE", ["AA"]),
        ("enhanced", "|", ["CA"]),
        ("never", "|", []),
    ],
)
def test_the_ack_follows_the_standard_unless_the_feed_fixes_it(mode, acks, codes):
    with listening(ack_mode=mode) as rig, Line(rig.port) as line:
        line.sendall(framed(message("1", acks=acks)))
        assert [code for code, _ in line.remaining()] == codes
        assert rig.store.ids == ["1"]


def test_a_malformed_message_is_kept_and_refused_by_name(rig, line):
    ack = line.ask(b"PID|1")
    assert (ack.code, "MSH" in ack.text) == ("AE", True)
    assert (rig.store.stored[0].raw, rig.store.stored[0].refusal) == (b"PID|1", ack.text)
    assert line.ask(message("2")).accepted


def test_unframed_bytes_are_answered_by_name(line):
    line.sendall(message("1"))
    ack = line.ack()
    assert (ack.accepted, ack.control_id, "MLLP frame" in ack.text) == (False, "1", True)
    assert line.ask(message("2")).accepted


def test_noise_before_a_frame_is_kept_but_does_not_take_its_answer(rig, line):
    line.sendall(b"hello" + framed(message("1")))
    assert line.remaining() == [("AA", "1")]
    assert rig.store.stored[0].raw.endswith(b"hello")


def test_a_frame_cut_off_by_a_close_is_kept_but_cannot_be_replayed_as_whole(rig, line):
    line.sendall(b"\x0b" + message("1")[:-12])
    line.close()
    eventually(lambda: rig.store.stored)
    (kept,) = rig.store.stored
    assert (kept.control_id, "not ended" in kept.refusal) == ("1", True)
    assert kept.raw.endswith(message("1")[:-12])
    assert to_inbound("lab", Feed(), kept.raw).refusal


def test_a_batch_in_one_frame_is_split_and_answered_by_a_batch(rig, line):
    header = b"FHS|^~\\&|LAB\rBHS|^~\\&|LAB|GENERAL|||||||B7\r"
    line.sendall(framed(header + message("1") + message("") + b"BTS|2\rFTS|1\r", message("3")))
    reply = line.reply()
    assert reply.split(b"\r")[0].split(b"|")[11] == b"B7"
    assert [read_ack(ack).code for ack in split_messages([reply])] == ["AA", "AE"]
    assert reply.endswith(b"BTS|2\r")
    assert line.remaining() == [("AA", "3")]
    assert [inbound.raw for inbound in rig.store.stored] == [message("1"), message(""), message("3")]


def test_strict_validation_refuses_by_name_and_keeps_the_order():
    with listening(strict=True) as rig, Line(rig.port) as line:
        line.sendall(framed(message("1"), message("2").replace(b"OBX|1|", b"OBX|one|"), message("3")))
        assert line.remaining() == [("AA", "1"), ("AE", "2"), ("AA", "3")]
        assert "strict" in rig.store.stored[1].refusal


def test_arbitrary_bytes_never_stop_the_listener(rig):
    chance = random.Random(7)
    pieces = [b"\x0b", b"\x1c\r", b"\x1c\r\x0b", b"MSH|^~\\&|", b"BHS|", b"|", b"\r", b"\0", b"\xff", b"\\"]
    for _ in range(200):
        data = bytearray(framed(*[message("1", acks="AL||CHN|GB18030")] * 5))
        for _ in range(chance.randrange(40)):
            at = chance.randrange(len(data) + 1)
            data[at : at + chance.randrange(4)] = chance.choice([*pieces, chance.randbytes(3)])
        with Line(rig.port) as line:
            line.sendall(data)
            line.shutdown(socket.SHUT_WR)
            list(iter(line.reply, None))
    with Line(rig.port) as line:
        assert line.ask(message("last")).accepted
    for inbound in rig.store.stored:
        assert b"\0" not in f"{inbound.control_id}{inbound.type}{inbound.refusal}".encode()


def test_leaving_answers_what_has_arrived(rig, line):
    rig.store.held = True
    line.sendall(framed(message("1")) + b"\x0b" + message("2"))
    eventually(lambda: rig.store.calls)
    rig.leave()
    assert line.is_silent()
    rig.store.held = False
    assert [line.ack().code, line.ack().code, line.reply()] == ["AA", "AR", None]


def open_feeds(feeds):
    async def enter():
        async with listen(feeds, Store()) as ports:
            return ports

    return asyncio.run(enter())


def test_only_feeds_with_a_port_listen():
    assert list(open_feeds({"adt": Feed(port=0), "files": Feed(), "lab": Feed(port=0)})) == ["adt", "lab"]


def test_a_port_in_use_names_the_feed(rig):
    with pytest.raises(SettingsError, match=rf'feed "second" .* {rig.port}: Address already in use$'):
        open_feeds({"first": Feed(port=0), "second": Feed(port=rig.port)})


def test_a_bad_certificate_names_the_feed_and_the_file():
    with pytest.raises(SettingsError, match=r'feed "lab": cannot load tls\.certificate .*test_listener'):
        open_feeds({"lab": Feed(port=0, tls=ServerTls(certificate=__file__))})
