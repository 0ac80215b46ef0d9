from codecs import BOM_UTF8
from itertools import pairwise, repeat

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mappers.hl7.files import split_messages
from tests.mappers.hl7.samples import obx, oru, text_obx

ONE, TWO = oru(obx("1"), f10="1"), oru(obx("2"), f10="2")
FHS, BHS = b"FHS|^~\\&|LAB\r", b"BHS|^~\\&|LAB\r"


@pytest.mark.parametrize(
    "content",
    [
        ONE + TWO,
        b"\n\n" + ONE + b"\r\n \n" + TWO + b"\x1a",
        BOM_UTF8 + ONE + BOM_UTF8 + TWO,
        b"\x0b" + ONE + b"\x1c\r\x00\n\x0b" + TWO + b"\x1c\r",
        FHS + BHS + ONE + TWO + b"BTS|2\rFTS|1",
        BHS + ONE + b"BTS\r" + BHS + TWO + b"BTS|1|a comment\rFTS",
    ],
)
def test_padding_and_envelopes_are_dropped(content):
    assert list(split_messages([content])) == [ONE, TWO]


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_a_message_keeps_its_own_line_ends(end):
    content = (FHS + BHS + ONE + TWO + b"BTS|2\rFTS|1\r").replace(b"\r", end)
    assert list(split_messages([content])) == [ONE.replace(b"\r", end), TWO.replace(b"\r", end)]


def test_files_joined_without_a_line_end_are_told_apart():
    assert list(split_messages([ONE.rstrip() + TWO])) == [ONE.rstrip(), TWO]


def test_what_is_no_message_is_yielded_too():
    content = b"Lab export\n" + BHS + b"PID|1\r" + ONE + b"MSH|broken\r" + b"BTS|1\rthe end"
    assert list(split_messages([content])) == [b"Lab export\n", b"PID|1\r", ONE, b"MSH|broken\r", b"the end"]


def test_text_that_resembles_a_header_or_trailer_stays_in_its_message():
    raw = oru(text_obx("Results\nMSH: 12 pg/mL\nBTS: see guideline\nMSH"))
    assert list(split_messages([raw + TWO])) == [raw, TWO]


def test_messages_come_before_the_file_ends():
    assert next(split_messages(repeat(ONE))) == ONE


PIECES = [ONE, TWO.rstrip(), FHS, BHS, BOM_UTF8, *b"BTS|1 FTS MSH MSH# #$* | x \x1c".split(b" ")]
PIECES += [b"\r", b"\n", b" ", b"\x0b"]


@given(st.lists(st.sampled_from(PIECES) | st.binary(max_size=4)).map(b"".join), st.data())
def test_any_chunking_gives_the_same_messages(content, data):
    cuts = sorted(data.draw(st.lists(st.integers(0, len(content)))))
    whole = list(split_messages([content]))
    assert list(split_messages(content[a:b] for a, b in pairwise([0, *cuts, len(content)]))) == whole
    assert list(split_messages(bytes([byte]) for byte in content)) == whole
