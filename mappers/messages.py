"""A message on its way in: its raw bytes, how to read it, and what came of reading it."""

from datetime import UTC, tzinfo
from typing import Literal

from msgspec import Struct

from mappers.facts import AnyFact, Code
from mappers.identifiers import Authorities
from mappers.labs.catalogue import Catalogue

Format = Literal["hl7", "fhir", "operator"]


class Inbound(Struct, frozen=True, kw_only=True):
    """What a connector hands over to be stored."""

    # The name of the feed or FHIR source.
    source: str
    format: Format
    raw: bytes
    # MSH-10, or a resource's id.
    control_id: str = ""
    # "ORU^R01", or a resource type.
    type: str = ""
    # Why it was refused. It is kept as failed, and can be replayed.
    refusal: str | None = None


class Instruction(Struct, frozen=True, kw_only=True):
    """The body of a message in the format "operator"."""

    actor: str
    reason: str
    facts: tuple[AnyFact, ...]


class Context(Struct, frozen=True, kw_only=True):
    """What a mapper must know about the site and the sender."""

    catalogue: Catalogue
    authorities: Authorities
    source: str = ""
    # A FHIR source's own address, so that absolute references to it read as relative ones.
    base_url: str | None = None
    zone: tzinfo = UTC
    charset: str = "utf-8"
    decimal_mark: Literal[".", ","] | None = None
    default_authority: str | None = None
    accept_test_data: bool = False
    strict: bool = False


class Skip(Struct, frozen=True, omit_defaults=True):
    """A part of a message that gave no usable fact. The reason holds no patient data."""

    # "OBX[3]", "Bundle.entry[2]", or "" for the whole message.
    where: str
    reason: str
    # Set for a code or unit that the catalogue lacks, so that the site can count and map them.
    code: Code | None = None
    unit: str | None = None


class Mapped(Struct, frozen=True, kw_only=True):
    """The outcome of reading one message. A message that cannot be read raises UnreadableError instead.

    A result with no usable value is both a fact, since it may replace an earlier value, and a skip.
    """

    facts: tuple[AnyFact, ...] = ()
    skips: tuple[Skip, ...] = ()
    # Resources ("Patient/7") that it refers to but does not hold, to be fetched from its source.
    wanted: tuple[str, ...] = ()
