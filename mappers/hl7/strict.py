"""Validation against the standard's own message definitions, by hl7apy."""

import re
from bisect import bisect_left

from mappers.errors import UnreadableError
from mappers.hl7.er7 import Segment, read_segments

# hl7apy's messages quote the values that it refuses, so only the standard's names are taken from them.
_ELEMENT = re.compile(r"(?:^|[ <'])([A-Z][A-Z0-9]{1,2}(?:_[A-Z0-9]+)*(?:\.[A-Z0-9_]+)?)(?=$|[ >'])")
_FAULTS = {
    "Missing required child": "a required part is missing",
    "Child limit exceeded": "a part repeats too often",
    "Invalid children": "a part is out of place",
}


def validate(raw: bytes, charset: str) -> str | None:
    """Why the message is not valid in the version that it declares, or None. The reason holds no values."""
    from hl7apy import SUPPORTED_LIBRARIES
    from hl7apy.consts import VALIDATION_LEVEL
    from hl7apy.parser import parse_message

    try:
        segments = read_segments(raw, charset)
    except UnreadableError as error:
        return str(error)
    version = segments[0].get(12)
    if version not in SUPPORTED_LIBRARIES:
        return f"MSH-12 is not one of the versions {', '.join(sorted(SUPPORTED_LIBRARIES))}"
    if len(segments[0].syntax.encoding) != 4 and version < "2.7":
        return f"MSH-2 must hold four encoding characters in version {version}"
    # Local segments are outside the standard, which tells receivers to ignore them.
    segments = [segment for segment in segments if not segment.name.startswith("Z")]
    try:
        message = parse_message("\r".join(map(_line, segments)), validation_level=VALIDATION_LEVEL.STRICT)
        message.validate()
    # Bad input leaves hl7apy as its own errors, ValueError, KeyError, AttributeError and more.
    except Exception as error:
        return _reason(error, segments, version)
    # hl7apy leaves out the segments that it finds no place for, without a word.
    kept = [line[:3] for line in message.to_er7().split("\r")]
    for segment, name in zip(segments, [*kept, ""], strict=False):
        if segment.name != name:
            return f"{segment.where} is out of place"
    return None


def _line(segment: Segment) -> str:
    fields = segment.fields
    return segment.syntax.field.join([fields[0], *fields[2:]] if segment.name == "MSH" else fields)


def _reason(error: Exception, segments: list[Segment], version: str) -> str:
    text = str(error)
    for opening, fault in _FAULTS.items():
        if text.startswith(opening):
            return f"{fault}: {', '.join(_ELEMENT.findall(text))}"
    if field := _invalid_field(segments, version):
        return f"{field} does not fit its definition in version {version}"
    return f"the message does not fit its structure in version {version}"


def _invalid_field(segments: list[Segment], version: str) -> str | None:
    """hl7apy does not say where a bad value is, so each segment is tried with more and more of its fields."""
    from hl7apy.consts import VALIDATION_LEVEL
    from hl7apy.parser import parse_segment

    syntax = segments[0].syntax
    characters = (
        syntax.field,
        syntax.component,
        syntax.repeat,
        syntax.escape,
        syntax.subcomponent,
        "\r",
        "\r",
    )
    names = ("FIELD", "COMPONENT", "REPETITION", "ESCAPE", "SUBCOMPONENT", "SEGMENT", "GROUP")
    delimiters = dict(zip(names, characters, strict=True))

    def fails(fields: list[str]) -> bool:
        try:
            parse_segment(_line(Segment(fields, syntax)), version, delimiters, VALIDATION_LEVEL.STRICT)
        except Exception:
            return True
        return False

    for segment in segments:
        if fails(segment.fields):
            first = 3 if segment.name == "MSH" else 0
            field = bisect_left(
                range(len(segment.fields)), True, first, key=lambda n: fails(segment.fields[: n + 1])
            )
            return f"{segment.where}-{field}" if field else segment.where
    return None
