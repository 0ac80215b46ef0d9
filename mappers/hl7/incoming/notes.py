"""Text OBX as notes: a report over many lines is one note, replaced as a unit."""

from base64 import b64decode
from collections import Counter
from datetime import datetime

from mappers.attachments import attachment_text
from mappers.errors import UnreadableError
from mappers.facts import VOID, Code, Note, Status
from mappers.hl7.er7 import Segment
from mappers.hl7.incoming.filing import Filing, code_text, codes, key_of
from mappers.hl7.incoming.groups import Group, Result
from mappers.hl7.incoming.labs import CODED_TYPES, NO_OBSERVATION_TIME, WITHOUT_VALUE

CHIEF_COMPLAINT = Code("8661-1", "LN", "Chief complaint")
_COMMENT = Code("48767-8", "LN", "Annotation comment")
_TEXT_TYPES = ("TX", "FT", "ED")
_STRING_TYPES = ("ST", "")
_MAYBE_TEXT = CODED_TYPES | {*_TEXT_TYPES, *_STRING_TYPES}
# A longer string is prose. A shorter one may be the value of a test that the site has yet to map.
_LONGEST_VALUE = 60
# The standard's suffixes to OBX-3 for the parts of a narrative report.
_SECTIONS = {"GDT": "Findings", "IMP": "Impression", "REC": "Recommendation", "ADT": "Addendum"}
# HL7 tables 0272 and 0177: usual control. Every other code restricts.
_UNRESTRICTED = frozenset({"", "U", "UC", "N", "L", "M"})
# ED gives a media type's halves in HL7's own spelling, such as AP^PDF.
_MEDIA_TYPES = {
    "pdf": "application/pdf",
    "rtf": "text/rtf",
    "html": "text/html",
    "xml": "text/xml",
    "x-hl7-cda-level-one": "text/xml",
    **dict.fromkeys(("plain", "text", "txt", "tx", "ft"), "text/plain"),
}


def split_text(group: Group, results: list[Result]) -> tuple[list[Result], list[Result]]:
    """The lines of reports, and the measurements."""
    unknown = [r for r in results if r.type in _MAYBE_TEXT and not _is_catalogued(group.filing, r)]
    if not unknown:
        return [], results
    worded = [result for result in unknown if result.type not in CODED_TYPES]
    prose = {result.name for result in worded if _is_prose(group, result)}
    phrases = Counter(r.name for r in worded if " " in r.obx.raw(5).strip() and not r.obx.get(6))
    lines = {result for result in worded if result.name in prose or phrases[result.name] > 1}
    lines |= {result for result in unknown if result.name == CHIEF_COMPLAINT.code}
    measurements = [result for result in results if result not in lines]
    # A bare retraction does not show whether the string that it takes back was a value or a report.
    if not lines and all(r.status in VOID and r.type in _STRING_TYPES for r in results):
        return worded, measurements
    return [result for result in results if result in lines], measurements


def _is_catalogued(filing: Filing, result: Result) -> bool:
    """True for an item and for a code that the site ignores, but not for a procedure's report."""
    catalogue, source = filing.context.catalogue, filing.context.source
    mapped = any(catalogue.is_mapped(code, source) for code in result.codes)
    return mapped and (catalogue.knows(result.codes, source) or not catalogue.procedure(result.codes, source))


def _is_prose(group: Group, result: Result) -> bool:
    if len(result.obx.raw(5)) > _LONGEST_VALUE or group.txa.name or _section(result):
        return True
    return result.type in _TEXT_TYPES and not result.obx.get(6)


def _section(result: Result) -> str | None:
    return _SECTIONS.get(result.name.partition(result.obx.syntax.subcomponent)[2])


def is_restricted(segment: Segment, field: int) -> bool:
    return segment.get(field).upper() not in _UNRESTRICTED


def file_reports(group: Group, lines: list[Result]) -> None:
    """An order has one report. With no order, as in an ADT message, each code is a note of its own."""
    reports: dict[str, list[Result]] = {}
    for line in lines:
        reports.setdefault("" if group.obr.name else line.name, []).append(line)
    for name, report in reports.items():
        _file_report(group, name, report)


def _file_report(group: Group, name: str, lines: list[Result]) -> None:
    filing = group.filing
    observed = group.observed(lines[0])
    if observed is None:
        for line in lines:
            filing.skip(line.obx, NO_OBSERVATION_TIME)
        return
    status = report_status(lines)
    text = None if all(line.keeps_value for line in lines) else report_text(filing, lines)
    # An empty correction still has to take the place of the text that it corrects.
    if text == "" and status in ("registered", "preliminary", "final"):
        return
    # Each update of a visit repeats its untimed notes.
    repeated = not group.obr.name and not lines[0].obx.get(14) and (filing.visit or filing.account)
    when = "" if group.number else repeated or f"@{observed.timestamp():.0f}"
    coded = tuple(dict.fromkeys([*group.codes, *(code for line in lines for code in line.codes)]))
    key = filing.distinct(f"{group.key}|{key_of('report', name, when)}", observed, status in VOID)
    _add(group, key, coded, text, status, observed)


def file_comments(group: Group) -> None:
    """The NTE of an order, which belong to none of its results."""
    if not (text := "\n".join(group.comments).strip()):
        return
    if observed := group.observed(group.results[0] if group.results else None):
        when = "" if group.number else f"@{observed.timestamp():.0f}"
        status: Status = "preliminary" if group.status == "registered" else group.status
        key = group.filing.distinct(f"{group.key}|comment|{when}", observed, False)
        _add(group, key, (*group.codes, _COMMENT), text, status, observed)
    else:
        group.filing.skip(group.obr, f"its comment is left out, since {NO_OBSERVATION_TIME}")


def _add(
    group: Group, key: str, coded: tuple[Code, ...], text: str | None, status: Status, observed: datetime
) -> None:
    stamp = group.filing.stamp(group.reported, otherwise=observed)
    stamp["released_at"] = max(stamp["released_at"], observed)
    group.filing.add(
        Note(
            **stamp,
            key=key,
            codes=coded,
            title=code_text(coded),
            text=text,
            status=status,
            observed_at=observed,
            restricted=is_restricted(group.orc, 28),
        )
    )


def report_status(lines: list[Result]) -> Status:
    statuses = {line.status or "registered" for line in lines}
    if statuses <= VOID:
        return max(statuses)
    if statuses & VOID:
        return "corrected"
    order: tuple[Status, ...] = ("corrected", "amended", "preliminary", "final")
    return next((status for status in order if status in statuses), "registered")


def report_text(filing: Filing, lines: list[Result]) -> str:
    """The lines in order, under their labels if those differ. A line that cannot be used is skipped."""
    passages: list[tuple[str, str]] = []
    used = []
    for line in lines:
        try:
            if line.status in WITHOUT_VALUE:
                raise UnreadableError(WITHOUT_VALUE[line.status])
            text = _line_text(line)
        except UnreadableError as error:
            if line.status != "entered-in-error":
                filing.skip(line.obx, str(error))
        else:
            used.append(line)
            passages.append((_section(line) or code_text(line.codes), "\n".join([text, *line.comments])))
    headed = len({label for label, text in passages if label and text.strip()}) > 1
    written, heading = [], ""
    for label, text in passages:
        if headed and text.strip() and label not in ("", heading):
            written.append(f"{label.rstrip(':')}:")
            heading = label
        written.append(text)
    try:
        return _plain("\n".join(written).strip())
    except UnreadableError as error:
        for line in used:
            filing.skip(line.obx, str(error))
        return ""


def _plain(text: str) -> str:
    # Some systems put RTF into TX or FT.
    if text.startswith("{\\rtf"):
        text = attachment_text(text.encode("cp1252", "replace"), "text/rtf").strip()
    if not text:
        raise UnreadableError("the report has no text")
    return text


def _line_text(line: Result) -> str:
    if line.type in CODED_TYPES:
        return code_text(codes(line.obx, 5))
    if line.type != "ED":
        return line.obx.text(5)
    return "\n".join(_embedded_text(line.obx, repeat) for repeat in line.obx.repeats(5))


def _embedded_text(obx: Segment, components: list[str]) -> str:
    syntax = obx.syntax
    _, kind, subtype, encoding, *_ = (syntax.value(part).lower() for part in [*components[:4], "", "", ""])
    payload = syntax.value(syntax.component.join(components[4:]))
    media_type = _MEDIA_TYPES.get((subtype or kind).rpartition("/")[2], f"{kind}/{subtype}")
    charset = syntax.codec
    if not payload:
        raise UnreadableError("the fifth component of the embedded document holds no data")
    try:
        if encoding == "base64":
            digits = "".join(payload.split()).rstrip("=^")
            data = b64decode(digits + "=" * (-len(digits) % 4), validate=True)
        elif encoding == "hex":
            data = bytes.fromhex(payload)
        elif encoding in ("a", ""):
            data, charset = payload.encode(), "utf-8"
        else:
            raise UnreadableError("the embedded document's encoding is not Base64, Hex or A")
    except ValueError:
        raise UnreadableError(f"the embedded document is not valid {encoding}") from None
    return attachment_text(
        data, f"{media_type}; charset={charset}" if media_type == "text/plain" else media_type
    )
