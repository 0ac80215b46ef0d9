"""What the mappers of all segments share: the message, the patient, and the way that keys are made."""

from datetime import datetime
from functools import lru_cache
from hashlib import blake2s
from typing import TypedDict

from mappers.chart.results import POSITION
from mappers.facts import ALWAYS, AnyFact, Code, Identifier
from mappers.hl7.ack import message_type
from mappers.hl7.er7 import MISSING, Segment, Syntax
from mappers.hl7.times import Times, best
from mappers.messages import Context, Skip

NO_TIME = "neither it nor MSH-7 gives a time"
_LONGEST_KEY_PART = 80


class Message:
    """The header's values, and the facts and skips so far."""

    def __init__(self, segments: list[Segment], context: Context) -> None:
        self.context = context
        self.header = header = segments[0]
        self.evn = next((segment for segment in segments[1:6] if segment.name == "EVN"), MISSING)
        self.kind, event = message_type(header)
        # Version 2.1 has the event in EVN-1 only.
        self.event = event or self.evn.get(1).upper()
        self.sender = key_of("^".join(header.get(field) or header.get(field, 2) for field in (3, 4)))
        self.times = Times(header, context.zone)
        self.sent = best(self.times.sent, self.times.read(self.evn, 2))
        self.facts: list[AnyFact] = []
        self.skips: list[Skip] = []


class Part:
    """The segments about one patient and visit."""

    def __init__(self, pid: Segment | None = None) -> None:
        self.segments: list[Segment] = []
        self.first = {"PID": pid} if pid else {}

    def __getitem__(self, name: str) -> Segment:
        return self.first.get(name, MISSING)


class Stamp(TypedDict):
    subject: Identifier
    visit: str | None
    account: str | None
    released_at: datetime
    version: tuple[float, ...]


class Filing:
    """Where the facts of one part go."""

    def __init__(self, message: Message, part: Part, identifiers: list[Identifier]) -> None:
        self.message = message
        self.part = part
        self.context = message.context
        self.times = message.times
        self.subject, *self.other_identifiers = identifiers
        self.visit = number(part["PV1"], 19)
        self.account = number(part["PID"], 18)
        self.add = message.facts.append
        self._used: dict[tuple[str, datetime, bool], int] = {}

    def skip(self, segment: Segment, reason: str, code: Code | None = None, unit: str | None = None) -> None:
        self.message.skips.append(Skip(segment.where, reason, code, unit))

    def stamp(self, released: datetime | None = None, *, otherwise: datetime = ALWAYS) -> Stamp:
        """The fields that every fact has. It was released when it says, else when the message was sent."""
        sent = self.message.sent
        released = released or (sent.end if sent else otherwise)
        return {
            "subject": self.subject,
            "visit": self.visit,
            "account": self.account,
            "released_at": released,
            "version": (released.timestamp(), (sent.end if sent else released).timestamp()),
        }

    def distinct(self, key: str, observed: datetime, void: bool) -> str:
        """Two results of one message are two results, even if the sender left out their sub-ids."""
        use = key, observed, void
        count = self._used[use] = self._used.get(use, 0) + 1
        return key if count == 1 else f"{key}{POSITION}{count}"


def key_of(*parts: str) -> str:
    """Parts are hashed where needed, so that a key stays short and no part can pass for two."""
    key = "|".join(parts)
    if len(key) <= _LONGEST_KEY_PART and key.count("|") < len(parts):
        return key
    return "|".join(
        [
            part if len(part) <= _LONGEST_KEY_PART and "|" not in part else blake2s(part.encode()).hexdigest()
            for part in parts
        ]
    )


def number(segment: Segment, field: int) -> str | None:
    """A visit, account or order number. Zeros stand for none, and would join things that are not one."""
    text = segment.get(field)
    return key_of(text) if text.strip("0") else None


def codes(segment: Segment, field: int) -> tuple[Code, ...]:
    """The triplets of a coded field's first repeat."""
    text, syntax = segment.raw(field), segment.syntax
    # A feed names the same few tests over and over.
    return (_remembered_codes if len(text) < 500 else read_codes)(text.partition(syntax.repeat)[0], syntax)


def read_codes(repeat: str, syntax: Syntax) -> tuple[Code, ...]:
    parts = [syntax.value(part) for part in repeat.split(syntax.component)[:12]]
    parts += [""] * (12 - len(parts))
    # Component 9 is the text that the sender's user saw.
    parts[1] = parts[1] or parts[8]
    return tuple(
        Code(parts[at], parts[at + 2], parts[at + 1]) for at in (0, 3, 9) if parts[at] or parts[at + 1]
    )


_remembered_codes = lru_cache(maxsize=8192)(read_codes)


def code_name(coded: tuple[Code, ...]) -> str:
    """What tells one coded thing from another in a key."""
    for code in coded:
        if code.code:
            return code.code
    return coded[0].display if coded else ""


def code_text(coded: tuple[Code, ...]) -> str:
    """A coded value in words. A code of a named system is not words, and must never be read as a number."""
    return next(
        (c.display for c in coded if c.display), coded[0].code if coded and not coded[0].system else ""
    )
