"""Acknowledgements: what is checked before one, what it says, and how to read someone else's."""

import re
from datetime import datetime
from typing import Literal

from msgspec import Struct

from mappers.errors import UnreadableError
from mappers.hl7.er7 import MISSING, CharsetError, Segment, decode, read_header, read_segments, trim
from mappers.hl7.times import format_time
from mappers.prediction import APPLICATION

AckMode = Literal["standard", "original", "enhanced", "never"]

# HL7 table 0357.
_CONDITIONS = {
    100: "Segment sequence error",
    101: "Required field missing",
    102: "Data type error",
    103: "Table value not found",
    200: "Unsupported message type",
    207: "Application internal error",
}
# HL7 table 0155: the outcomes for which a sender asks to be answered.
_ASKS = {"AL": (True, False), "SU": (True,), "ER": (False,), "NE": ()}
_NEEDS_PID = frozenset({"ADT", "MDM", "ORU"})
_TYPE = re.compile(r"[A-Z][A-Z0-9]{2}\b")
_LINE_END = re.compile(rb"[\r\n]")
# The standard's longest control id, which also bounds what a sender can put into an index.
_MAX_CONTROL_ID = 199


class Refusal(Struct, frozen=True):
    """Why a message gets a negative ACK. The text holds no patient data."""

    # From HL7 table 0357.
    code: int
    text: str
    # The fault is not in the content, so the same message may be taken later (AR rather than AE).
    rejected: bool = False


class Screening(Struct, frozen=True):
    control_id: str
    # Such as "ORU^R01".
    type: str
    refusal: Refusal | None
    header: Segment


class Ack(Struct, frozen=True):
    code: str
    # MSA-2: the message that it answers.
    control_id: str
    # The other system's words, which may hold patient data.
    text: str

    @property
    def accepted(self) -> bool:
        return self.code in ("AA", "CA")


def store_unavailable() -> Refusal:
    return Refusal(207, "the message could not be stored; send it again later", rejected=True)


def too_large(limit: int) -> Refusal:
    return Refusal(207, f"the message is larger than the limit of {limit} bytes")


def sender_not_allowed() -> Refusal:
    return Refusal(207, "this sender is not among the feed's allowed senders", rejected=True)


def validation_failed(reason: str) -> Refusal:
    return Refusal(102, f"strict validation failed: {reason}")


def screen(raw: bytes, *, charset: str, max_segments: int) -> Screening:
    """The few checks that come before an ACK. Never raises, and splits nothing but the header."""
    data = trim(raw)
    try:
        header = read_header(data, charset)
    except UnreadableError as error:
        return Screening("", "", Refusal(100, str(error)), MISSING)
    control_id = header.raw(10).strip()[:_MAX_CONTROL_ID]
    kind, event = message_type(header)
    refusal = _fault(data, header, max_segments)
    if refusal is None and not control_id:
        refusal = Refusal(101, "MSH-10 holds no control id")
    return Screening(control_id, f"{kind}^{event}" if event else kind, refusal, header)


def message_type(header: Segment) -> tuple[str, str]:
    """The type and the trigger event of MSH-9, each empty unless it looks like one."""
    text = header.raw(9).strip().upper().replace("_", "^")
    if not _TYPE.match(text):
        return "", ""
    return text[:3], text[4:7] if _TYPE.match(text, 4) else ""


def _fault(data: bytes, header: Segment, max_segments: int) -> Refusal | None:
    # A segment takes at least two bytes, so most messages need no counting.
    if len(data) > 2 * max_segments and _segment_ends(data) >= max_segments:
        return Refusal(207, f"the message has more than the limit of {max_segments} segments")
    try:
        text = decode(data, header)
    except CharsetError as error:
        return Refusal(error.code, str(error))
    bar = header.syntax.field
    several = text.find(f"MSH{bar}{header.syntax.encoding}", 1) > 0
    return structure_fault(header, several_headers=several, has_pid=f"PID{bar}" in text)


def _segment_ends(data: bytes) -> int:
    """Where CR ends the header, an LF is text."""
    first = _LINE_END.search(data)
    return data.count(first[0]) if first else 0


def structure_fault(header: Segment, *, several_headers: bool, has_pid: bool) -> Refusal | None:
    """What stops a message that decodes from being mapped."""
    kind, event = message_type(header)
    if not kind:
        return Refusal(200, "MSH-9 holds no message type", rejected=True)
    if several_headers:
        return Refusal(100, "there is more than one MSH segment; send each message in its own frame")
    # A20 is about a bed.
    if not has_pid and kind in _NEEDS_PID and event != "A20":
        return Refusal(100, f"the {kind} message has no PID segment")
    return None


def acknowledge(
    screening: Screening, *, mode: AckMode, refusal: Refusal | None, control_id: str, now: datetime
) -> list[bytes]:
    """The ACKs to send. `refusal` is the listener's own, and overrides the screening's.

    Never more than one: a send-and-wait client would take a second for the answer to its next message.
    """
    header = screening.header
    refusal = refusal or screening.refusal
    if mode == "standard":
        mode = _asked_for(header, accepted=refusal is None)
    if mode == "never":
        return []
    if refusal is None:
        code = "AA" if mode == "original" else "CA"
    elif mode == "original":
        code = "AR" if refusal.rejected else "AE"
    else:
        code = "CR" if refusal.code == 200 else "CE"
    return [_render(header, code, refusal, control_id, now)]


def _asked_for(header: Segment, *, accepted: bool) -> AckMode:
    commit, application = _ASKS.get(header.get(15).upper()), _ASKS.get(header.get(16).upper())
    if commit is None and application is None:
        # Answering an ACK would start an exchange without end.
        return "never" if header.get(9) == "ACK" else "original"
    if commit and accepted in commit:
        return "enhanced"
    if application and accepted in application:
        return "original"
    return "enhanced" if commit is None else "never"


def _render(header: Segment, code: str, refusal: Refusal | None, control_id: str, now: datetime) -> bytes:
    """In the sender's own delimiters, character set and version."""
    syntax, field = header.syntax, header.raw
    hat = syntax.component
    version = field(12) or "2.5.1"
    old = version < "2.5"
    event = message_type(header)[1]
    kind = hat.join(["ACK", event] if version < "2.3.1" else ["ACK", event, "ACK"]).rstrip(hat)
    msh = ["MSH", syntax.encoding, field(5) or APPLICATION, field(6), field(3), field(4), format_time(now)]
    msh += ["", kind, syntax.escaped(control_id), field(11) or "P", version]
    if field(18):
        msh += ["", "", "", "", "", field(18)]
    segments = [msh, ["MSA", code, field(10)]]
    if refusal:
        text = syntax.escaped(refusal.text)
        condition = [str(refusal.code), _CONDITIONS[refusal.code], "HL70357"]
        # MSA-3 is where most senders look, in every version.
        segments[1].append(text)
        if old:
            segments.append(["ERR", hat * 3 + syntax.subcomponent.join(condition).partition("\0")[0]])
        else:
            segments.append(["ERR", "", "", hat.join(condition), "E", "", "", "", text])
    return "".join([syntax.field.join(fields) + "\r" for fields in segments]).encode(syntax.codec, "replace")


def expects_ack(raw: bytes) -> bool:
    """Whether a receiver that follows the standard answers this message when it accepts it."""
    try:
        return _asked_for(read_header(trim(raw), "latin-1"), accepted=True) != "never"
    except UnreadableError:
        return True


def read_ack(raw: bytes) -> Ack:
    """Raises UnreadableError if the bytes are no acknowledgement."""
    # A stray byte in the reason must not hide the verdict.
    segments = read_segments(raw.decode("utf-8", "replace").encode(), "utf-8")
    msa = next((segment for segment in segments if segment.name == "MSA"), None)
    if msa is None or not msa.get(1):
        raise UnreadableError("the reply holds no acknowledgement code (MSA-1)")
    errors = (s.text(8) or s.text(7) or s.get(3, 2) or s.text(1) for s in segments if s.name == "ERR")
    return Ack(msa.get(1).upper(), msa.raw(2).strip(), msa.text(3) or "; ".join(filter(None, errors)))
