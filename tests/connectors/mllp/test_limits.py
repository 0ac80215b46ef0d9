import base64
import socket
from contextlib import ExitStack

import pytest

from connectors.mllp.commits import BATCH_BYTES
from tests.connectors.mllp.rig import Line, eventually, framed, listening, message


def test_a_10_mb_pdf_is_accepted_and_keeps_its_place():
    large = message("1", base64.b64encode(bytes(10 * 2**20)).decode())
    with listening() as rig, Line(rig.port) as line:
        line.sendall(framed(large, message("2")))
        assert line.remaining() == [("AA", "1"), ("AA", "2")]
        assert rig.store.stored[0].raw == large


def test_an_oversize_message_is_refused_before_it_ends_and_the_connection_goes_on():
    with listening(max_message_bytes=100_000) as rig, Line(rig.port) as line:
        line.sendall(b"\x0b" + message("1", "x" * 200_000))
        ack = line.ack()
        assert (ack.code, ack.control_id, "100000 bytes" in ack.text) == ("AE", "1", True)
        line.sendall(b"x" * 2**20 + b"\x1c\r" + framed(message("2")))
        assert line.remaining() == [("AA", "2")]
        assert rig.store.stored[0].refusal == ack.text
        assert len(rig.store.stored[0].raw) < 100_000


def test_too_many_segments_are_refused_by_name():
    with listening(max_segments=10) as rig, Line(rig.port) as line:
        assert "10 segments" in line.ask(message("1") + b"NTE|1||more text\r" * 20).text


def test_a_connection_past_the_limit_is_refused_by_name_until_one_closes():
    with listening(max_connections=1) as rig:
        with Line(rig.port) as first, Line(rig.port) as second:
            assert first.ask(message("1")).accepted
            ack = second.ask(message("2"))
            assert (ack.code, ack.control_id, "limit of 1 connections" in ack.text) == ("AR", "2", True)
            assert second.reply() is None
            first.remaining()
        with Line(rig.port) as third:
            assert third.ask(message("3")).accepted
        assert rig.store.ids == ["1", "3"]


@pytest.mark.parametrize(("allowed", "code", "ids"), [("127.0.0.0/8", "AA", ["1"]), ("127.0.0.2", "AR", [])])
def test_only_allowed_senders_are_stored(allowed, code, ids):
    with listening(allowed_senders=("::1", allowed)) as rig, Line(rig.port) as line:
        assert line.ask(message("1")).code == code
        assert rig.store.ids == ids


def test_an_idle_connection_is_closed():
    with listening(max_idle_seconds=0.3) as rig, Line(rig.port) as line:
        assert line.ask(message("1")).accepted
        assert line.reply() is None


def test_a_frame_that_stalls_is_refused_by_name():
    with listening(max_stall_seconds=0.2) as rig, Line(rig.port) as line:
        line.sendall(b"\x0b" + message("1"))
        assert "not ended by 0x1C 0x0D" in line.ack().text
        assert line.ask(message("1")).accepted


def test_unfinished_frames_cannot_fill_memory():
    with listening(max_message_bytes=200_000) as rig, ExitStack() as stack:
        for number in range(12):
            stack.enter_context(Line(rig.port)).sendall(b"\x0b" + message(number, "x" * 190_000))
        eventually(lambda: rig.store.stored)
        assert "too many large messages" in rig.store.stored[0].refusal
        assert stack.enter_context(Line(rig.port)).ask(message("small")).accepted


def flood(line, data, limit):
    """Sends until the listener stops reading, which it must do within `limit` bytes."""
    line.settimeout(0.5)
    for _ in range(limit // len(data)):
        try:
            line.sendall(data)
        except TimeoutError:
            return
    pytest.fail("the listener read without limit")


@pytest.mark.parametrize("size", [10, 500_000])
def test_a_flood_is_held_back_while_the_store_is_slow(size):
    with listening() as rig:
        with Line(rig.port) as line:
            rig.store.held = True
            flood(line, framed(message("1", "x" * size)), limit=100 * 2**20)
            rig.store.held = False
        eventually(lambda: len(rig.store.calls) > 2)
    assert max(sum(len(inbound.raw) for inbound in call) for call in rig.store.calls) < 2 * BATCH_BYTES


def test_a_sender_that_never_reads_is_held_back_and_holds_up_no_other():
    with listening() as rig, Line(rig.port) as deaf, Line(rig.port) as other:
        deaf.setsockopt(socket.SOL_SOCKET, socket.SO_RCVBUF, 4096)
        flood(deaf, framed(message("1").replace(b"LAB", b"L" * 5000)), limit=100 * 2**20)
        assert other.ask(message("2")).accepted
