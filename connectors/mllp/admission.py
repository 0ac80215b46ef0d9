"""Turns raw bytes into what is stored, and decides whether they are refused."""

from msgspec import Struct

from connectors.mllp.feed import Feed
from connectors.mllp.framing import HEAD_BYTES, Fault
from mappers.hl7.ack import Refusal, Screening, screen, too_large, validation_failed
from mappers.messages import Inbound

_UNFRAMED = Refusal(100, "the bytes are not in an MLLP frame: send 0x0B, the message, then 0x1C 0x0D")
_REFUSALS: dict[Fault, Refusal] = {
    "unframed": _UNFRAMED,
    "noise": _UNFRAMED,
    "unfinished": Refusal(100, "the MLLP frame was not ended by 0x1C 0x0D", rejected=True),
    "overloaded": Refusal(207, "too many large messages are arriving; send it again later", rejected=True),
}
# Put before bytes that may be only part of a message. A replay then cannot read a value that was cut short,
# and the whole message, when it is sent again, is not taken for a repeat.
INCOMPLETE = b"[incomplete]\r"


class Admission(Struct, frozen=True):
    inbound: Inbound
    screening: Screening
    refusal: Refusal | None


def to_inbound(name: str, feed: Feed, raw: bytes) -> Inbound:
    """One message of the named feed, with a refusal if it is malformed or past a limit."""
    return admit(name, feed, raw).inbound


def admit(name: str, feed: Feed, raw: bytes, fault: Fault | None = None) -> Admission:
    if len(raw) > feed.max_message_bytes:
        raw, fault = raw[:HEAD_BYTES], "oversize"
    screening = screen(raw, charset=feed.charset, max_segments=feed.max_segments)
    refusal = screening.refusal
    if fault:
        raw = INCOMPLETE + raw
        refusal = too_large(feed.max_message_bytes) if fault == "oversize" else _REFUSALS[fault]
    elif feed.strict and not refusal:
        refusal = _validated(raw, feed)
    inbound = Inbound(
        source=name,
        format="hl7",
        raw=raw,
        control_id=screening.control_id,
        type=screening.type,
        refusal=refusal.text if refusal else None,
    )
    return Admission(inbound, screening, refusal)


def _validated(raw: bytes, feed: Feed) -> Refusal | None:
    from mappers.hl7.strict import validate

    reason = validate(raw, feed.charset)
    return validation_failed(reason) if reason else None
