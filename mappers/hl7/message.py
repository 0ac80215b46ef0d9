"""One HL7 v2 message as facts, and as skips for the parts that gave none."""

import re
from collections.abc import Iterator

from mappers.errors import UnreadableError
from mappers.facts import Identifier
from mappers.hl7.ack import message_type, structure_fault, validation_failed
from mappers.hl7.er7 import Segment, read_segments
from mappers.hl7.incoming.filing import Filing, Message, Part
from mappers.hl7.incoming.groups import groups
from mappers.hl7.incoming.merges import file_merges
from mappers.hl7.incoming.patients import file_patient, identifier_field, identify
from mappers.hl7.incoming.results import file_groups
from mappers.hl7.incoming.visits import file_diagnoses, file_mention, file_visit_event
from mappers.hl7.strict import validate
from mappers.messages import Context, Mapped, Skip
from mappers.prediction import APPLICATION

# BAR carries the diagnoses that are coded after discharge.
_TYPES = frozenset({"ADT", "BAR", "MDM", "OMG", "OML", "ORM", "ORU", "OUL"})
_ABOUT_A_PATIENT = ("PID", "OBR", "OBX", "DG1")
_DAMAGED_PID = re.compile(r"^\W{0,9}PID\b", re.IGNORECASE | re.MULTILINE)
_CONTINUED = "the segment is continued in another message, and the two are not joined"
_NOT_READ = {
    "line": "the line is not a segment",
    "ADD": _CONTINUED,
}


def map_message(raw: bytes, context: Context) -> Mapped:
    """Raises UnreadableError, and nothing else, when the message as a whole cannot be read."""
    segments = read_segments(raw, context.charset)
    header = segments[0]
    names = [segment.name for segment in segments]
    if fault := structure_fault(header, several_headers="MSH" in names[1:], has_pid="PID" in names):
        raise UnreadableError(fault.text)
    if context.strict and (reason := validate(raw, context.charset)):
        raise UnreadableError(validation_failed(reason).text)
    if reason := _why_of_no_use(header, names, context):
        return Mapped(skips=(Skip("", reason),))

    message = Message(segments, context)
    # The value of a result that is cut off may lack its last digits.
    if "ADD" in names and (cut := segments[names.index("ADD") - 1]).name == "OBX":
        segments.remove(cut)
        message.skips.append(Skip(cut.where, _CONTINUED))
    identifiers: list[Identifier] | str = "no PID segment comes before it"
    for part in _parts(segments):
        if (pid := part.segments[0]).name == "PID":
            identifiers = identify(message, pid, identifier_field(pid))
        if isinstance(identifiers, str):
            message.skips += [Skip(s.where, identifiers) for s in part.segments if s.name in _ABOUT_A_PATIENT]
        else:
            _file(Filing(message, part, identifiers))
    skips = message.skips
    skips += [
        Skip(segment.where, _NOT_READ[segment.name]) for segment in segments if segment.name in _NOT_READ
    ]
    skips += [
        Skip(field, "the field is not a time, such as 20240131235900, or is a placeholder")
        for field in message.times.unreadable
    ]
    return Mapped(facts=tuple(message.facts), skips=tuple(skips))


def _why_of_no_use(header: Segment, names: list[str], context: Context) -> str | None:
    kind = message_type(header)[0]
    if header.get(11).upper() in ("T", "D") and not context.accept_test_data:
        return "MSH-11 marks the message as training or debugging, and this site takes no test data"
    if header.get(3).upper() == APPLICATION:
        return "the message is one of our own results"
    if kind not in _TYPES:
        return f"{kind} messages are not used"
    return None if "PID" in names else "the message names no patient"


def _parts(segments: list[Segment]) -> Iterator[Part]:
    """A part for each PID, and another for each further PV1 or MRG under it."""
    part = Part()
    for segment in segments:
        name = segment.name
        # A damaged PID must not leave its results to the patient before it.
        if name == "line" and any(map(_DAMAGED_PID.search, segment.fields)):
            segment, name = Segment(["PID"], segment.syntax, part["PID"].number + 1), "PID"
        if name == "PID" or (name in ("PV1", "MRG") and name in part.first):
            yield part
            part = Part(None if name == "PID" else part.first.get("PID"))
        part.segments.append(segment)
        part.first.setdefault(name, segment)
    yield part


def _file(filing: Filing) -> None:
    if filing.part.segments[0].name == "PID":
        file_patient(filing)
    if filing.message.kind == "ADT":
        merged = file_merges(filing)
        file_visit_event(filing, merged=merged)
    else:
        file_mention(filing)
    file_diagnoses(filing)
    file_groups(filing, groups(filing))
