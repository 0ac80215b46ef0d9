from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from connectors.mllp.framing import Deframer, Frame

PIECES = [b"\x0b", b"\x1c", b"\r", b"\n", b"\0", b"\x1c\r", b"\x0bMSH|", b"MSH", b"|", b"a", b"b" * 9]


def read(chunks, limit=1000):
    deframer = Deframer(limit)
    return [frame for chunk in chunks for frame in deframer.feed(chunk)] + deframer.finish()


@settings(max_examples=1500)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map(b"".join), st.sets(st.integers(0, 150)))
def test_any_split_of_any_stream_gives_the_same_frames(stream, cuts):
    chunks = [stream[start:end] for start, end in pairwise([0, *sorted(cuts), None])]
    bytewise = [bytes([byte]) for byte in stream]
    for limit in (12, 1000):
        assert read(chunks, limit) == read(bytewise, limit) == read([stream], limit)


@pytest.mark.parametrize(
    ("stream", "frames"),
    [
        (b"\0\r\n\x0bone\x1c\r\0\n \x0btwo\x1c\n", [Frame(b"one"), Frame(b"two")]),
        (b"\x0bline\x0bbreak\x1cmark\x1c\r", [Frame(b"line\x0bbreak\x1cmark")]),
        (b"\x0b\x0bMSH|a\x1c\r", [Frame(b"MSH|a")]),
        (b"\x0bMSH|a\x0bMSH|b\x1c\r", [Frame(b"MSH|a", "unfinished"), Frame(b"MSH|b")]),
        (b"\x0bMSH|a", [Frame(b"MSH|a", "unfinished")]),
        (b"MSH|a\r", [Frame(b"MSH|a\r", "unframed")]),
        (b"hello\x0bone\x1c\r", [Frame(b"hello", "noise"), Frame(b"one")]),
    ],
)
def test_frames_are_found(stream, frames):
    assert read([stream]) == frames


def test_a_frame_may_be_exactly_as_large_as_the_limit():
    assert read([b"\x0b1234\x1c\r\x0b12345\x1c\r"], limit=4) == [Frame(b"1234"), Frame(b"1234", "oversize")]


def test_the_rest_of_an_oversize_frame_is_not_kept():
    deframer = Deframer(100)
    assert [frame.fault for frame in deframer.feed(b"\x0b" + b"x" * 200)] == ["oversize"]
    assert deframer.feed(b"x" * 100_000) == []
    assert deframer.buffered < 10
    assert deframer.feed(b"\x1c\r\x0bnext\x1c\r") == [Frame(b"next")]
