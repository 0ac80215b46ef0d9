"""Sends a message to the mapper of its format."""

from mappers.fhir.incoming import map_resource
from mappers.hl7.message import map_message
from mappers.messages import Context, Format, Mapped


def read_message(format: Format, raw: bytes, context: Context) -> Mapped:
    return map_message(raw, context) if format == "hl7" else map_resource(raw, context)
