"""The public sample files, read by us and by hl7apy."""

import re

import pytest
from hl7apy import SUPPORTED_LIBRARIES
from hl7apy.parser import parse_segment

from mappers.facts import Culture, Lab, Note
from mappers.hl7.ack import screen
from mappers.hl7.er7 import read_segments
from mappers.hl7.files import split_messages
from tests.mappers.hl7.samples import mapped


@pytest.fixture(scope="module")
def corpus(shared):
    paths = sorted((shared / "corpus" / "hl7").glob("*/*"))
    assert len(paths) > 200
    return [(path.name, raw) for path in paths for raw in split_messages([path.read_bytes()])]


def field(segment, number):
    return segment.raw(number).strip()


# For each reason, what must be so of the segment that it is given for.
TRUE_IF = {
    "not in the catalogue": lambda s: field(s, 3),
    "unit cannot be converted": lambda s: field(s, 6),
    "has no unit": lambda s: not field(s, 6),
    "has no value$": lambda s: not field(s, 5),
    "holds no identifier": lambda s: s.name != "PID" or not field(s, 3),
    "on no order or result": lambda s: s.name == "NTE",
    "could be obtained": lambda s: field(s, 11) == "X",
    "pending, not asked": lambda s: field(s, 11) in ("I", "N", "O"),
    "PID-7": lambda s: len(field(s, 7)) < 8 or field(s, 7) == "19000101",
    "detail of a culture": lambda s: "Bacteria identified" not in field(s, 3),
    "susceptibility": lambda s: re.search("Susceptibility|Islt", field(s, 3)),
    "not a time": lambda s: len(field(s, 14)) == 15,
    "not valid base64": lambda s: "<" in field(s, 5),
    "holds no data": lambda s: field(s, 5).endswith("Base64^"),
    "several values": lambda s: "~" in field(s, 5),
    "changes no visit": lambda s: s.get(9, 2) in ("A09", "A10", "A15", "A16", "A25", "A26", "A60"),
    "lacks the prior number": lambda s: not field(s, 3) or s.get(5) == "5001",
    "comments are left out": lambda s: s.name == "TXA",
}


def test_every_message_is_mapped_or_skipped_with_a_true_reason(catalogue, corpus):
    for name, raw in corpus:
        assert screen(raw, charset="utf-8", max_segments=1000).refusal is None, name
        result = mapped(catalogue, raw, accept_test_data=True)
        segments = {segment.where: segment for segment in read_segments(raw, "utf-8")}
        assert result.facts or result.skips, name
        for skip in result.skips:
            checks = [check for words, check in TRUE_IF.items() if re.search(words, skip.reason)]
            assert any(check(segments[skip.where.partition("-")[0]]) for check in checks), (name, skip)


def test_every_obx_is_a_fact_or_a_skip(catalogue, corpus):
    for name, raw in corpus:
        result = mapped(catalogue, raw, accept_test_data=True)
        skipped = {skip.where for skip in result.skips}
        codes = {c.code for fact in result.facts if isinstance(fact, Lab | Culture) for c in fact.codes}
        text = " ".join(fact.text or "" for fact in result.facts if isinstance(fact, Note))
        for obx in (segment for segment in read_segments(raw, "utf-8") if segment.name == "OBX"):
            assert obx.where in skipped or obx.get(3) in codes or obx.text(5).strip() in text, (
                name,
                obx.where,
            )


def test_the_reader_agrees_with_hl7apy_on_every_component(corpus):
    """hl7apy is given single segments, since it drops some from whole messages. It does not unescape."""
    compared = 0
    seen = set()
    for name, raw in corpus:
        ours = read_segments(raw, "utf-8")
        lines = [
            line for line in re.split("[\r\n]+", raw.decode(ours[0].syntax.codec).strip()) if line.strip()
        ]
        assert [segment.name for segment in ours] == [line[:3] for line in lines], name
        version = ours[0].get(12) if ours[0].get(12) in SUPPORTED_LIBRARIES else "2.5.1"
        for segment, line in zip(ours, lines, strict=True):
            # Segments that differ only in their digits and letters would test nothing new.
            shape = (segment.name, version, re.sub(r"[\w .]+", "x", line))
            if segment.name not in ("PID", "PV1", "MRG", "OBR", "OBX", "TXA", "DG1") or shape in seen:
                continue
            seen.add(shape)
            for number, component, value in first_components(parse_segment(line, version)):
                if "\\" not in value and value != '""':
                    read = segment.get(number, component)
                    # hl7apy writes a number back without its leading zeros.
                    assert value.strip() in (read, read.lstrip("0")), (name, segment.where, number)
                    compared += 1
    assert compared > 5000


def first_components(segment):
    """The field number, component number and first subcomponent of each component of each first repeat."""
    numbers = set()
    for element in segment.children:
        if element.name and (number := int(element.name.rpartition("_")[2])) not in numbers:
            numbers.add(number)
            for component in element.children:
                position = (component.name or "").rpartition("_")[2]
                # hl7apy forgets where the components that a version does not define were.
                if position.isdigit() or "^" not in element.to_er7():
                    yield number, int(position) if position.isdigit() else 1, component.to_er7().split("&")[0]
