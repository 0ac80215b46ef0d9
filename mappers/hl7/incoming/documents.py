"""TXA: a document, and its addenda, edits, replacement and cancellation."""

from datetime import datetime

from mappers.facts import VOID, Code, Note, Status
from mappers.hl7.er7 import Segment
from mappers.hl7.incoming.filing import NO_TIME, code_name, code_text, codes, key_of
from mappers.hl7.incoming.groups import Group, Result
from mappers.hl7.incoming.notes import is_restricted, report_status, report_text
from mappers.hl7.times import best

_CHANGES = {
    **dict.fromkeys(("T03", "T04"), "status"),
    **dict.fromkeys(("T05", "T06"), "addendum"),
    **dict.fromkeys(("T07", "T08"), "edit"),
    **dict.fromkeys(("T09", "T10"), "replacement"),
    "T11": "cancellation",
}
# HL7 table 0271: dictated, documented, in progress, incomplete and pre-authenticated.
_UNSIGNED = frozenset({"DI", "DO", "IP", "IN", "PA"})


def file_document(group: Group, lines: list[Result], ordered: list[Code]) -> None:
    """`ordered` holds the codes of the orders that the document answers."""
    filing, txa = group.filing, group.txa
    message, read = filing.message, filing.times.read
    change = _CHANGES.get(message.event)
    first = read(lines[0].obx, 14) if lines else None
    time = best(read(txa, 4), read(txa, 6), first, read(txa, 7), message.sent)
    if time is None:
        for segment in (txa, *(line.obx for line in lines)):
            filing.skip(segment, NO_TIME)
        return
    kind = codes(txa, 2)
    name = _document_id(txa, 12) or txa.get(16) or f"{code_name(kind)}@{time.start.timestamp():.0f}"
    key = f"{message.sender}|{key_of('document', name)}"
    parent = f"{message.sender}|{key_of('document', _document_id(txa, 13) or name)}"
    stamp = filing.stamp(None if change else _written(group), otherwise=time.end)
    # An addendum that has no id of its own must not take the place of its document.
    if change == "addendum" and parent == key:
        key += f"|addendum|{(_written(group) or stamp['released_at']).timestamp():.0f}"
    text = None
    if not all(line.keeps_value for line in lines):
        text = "\n".join([*group.comments, report_text(filing, lines)]).strip()
    elif any(group.comments):
        filing.skip(txa, "its comments are left out, since the document's text is not sent")
    # A change of status with an empty OBX leaves the text as it was.
    if change == "status" and not text:
        text = None
    coded = tuple(dict.fromkeys([*kind, *ordered, *(code for line in lines for code in line.codes)]))
    filing.add(
        Note(
            **stamp,
            key=key,
            codes=coded,
            title=txa.text(25).strip() or code_text(coded),
            text=text,
            status=_status(txa, change, lines),
            observed_at=time.start,
            restricted=is_restricted(txa, 18),
            replaces=parent if change == "replacement" and parent != key else None,
            appends_to=parent if change == "addendum" else None,
        )
    )


def _document_id(txa: Segment, field: int) -> str:
    # Some senders leave the first components empty, and give the id as a universal one.
    return txa.get(field) or "^".join(filter(None, (txa.get(field, 2), txa.get(field, 3))))


def _written(group: Group) -> datetime | None:
    """The last of transcription, edit and authentication, and no later than the message."""
    txa, times = group.txa, group.filing.times
    edits = [times.parse(repeat[0]) for repeat in txa.repeats(8)]
    known = [
        times.surely_past(time) for time in (times.read(txa, 7), times.read(txa, 22, 15), *edits) if time
    ]
    if known and times.sent:
        return min(max(known), times.sent.end)
    return max(known, default=None)


def _status(txa: Segment, change: str | None, lines: list[Result]) -> Status:
    availability = txa.get(19).upper()
    status = report_status(lines) if lines else "final"
    if change == "cancellation" or availability == "CA":
        return "entered-in-error"
    if availability == "OB":
        return "cancelled"
    if status in VOID:
        return status
    if completion := txa.get(17).upper():
        status = "preliminary" if completion in _UNSIGNED else "final"
    return "amended" if change == "edit" and status == "final" else status
