"""FHIR JSON as plain dicts, read without trusting its shape."""

from datetime import datetime
from decimal import Decimal
from typing import Any

import msgspec

from mappers.errors import UnreadableError
from mappers.fhir.addresses import address, is_id
from mappers.fhir.decoding import decoded, storable

Json = dict[str, Any]

# A FHIR decimal keeps its trailing zeros.
_DECODER = msgspec.json.Decoder(Json, float_hook=Decimal)
_ENCODER = msgspec.json.Encoder(order="sorted", decimal_format="number")


def parse(raw: bytes) -> Json:
    try:
        return decoded(storable(raw), _DECODER)
    except ArithmeticError:
        raise UnreadableError("not FHIR JSON: a number is out of range") from None


def canonical(resource: Json) -> bytes:
    """The same bytes for the same content, however the server spaced and ordered it."""
    return _ENCODER.encode(resource)


def part(element: Json, name: str) -> Json:
    value = element.get(name)
    return value if isinstance(value, dict) else {}


def parts(element: Json, name: str) -> list[Json]:
    value = element.get(name)
    return [each for each in (value if isinstance(value, list) else [value]) if isinstance(each, dict)]


def text(element: Json, name: str) -> str:
    value = element.get(name)
    return str(value) if isinstance(value, str | int) else ""


def reference_to(resource: Json) -> str:
    """Its "Type/id", or nothing when it has no id that is safe in a URL."""
    name = text(resource, "id")
    return f"{text(resource, 'resourceType')}/{name}" if is_id(name) else ""


def target(element: Json, base: str | None = None) -> str:
    """What a Reference points at, as "Type/id". With a `base`, one to another server gives nothing."""
    found = address(text(element, "reference"))
    return found.relative if found and (base is None or found.base in ("", base)) else ""


def identifier_values(resource: Json, system: str) -> list[str]:
    return [text(each, "value") for each in parts(resource, "identifier") if each.get("system") == system]


def escaped(value: str) -> str:
    """A search value in which FHIR's separators are only text."""
    for character in "\\|,$":
        value = value.replace(character, "\\" + character)
    return value


def token(system: str, value: str) -> str:
    return f"{escaped(system)}|{escaped(value)}"


def instant(value: str) -> datetime | None:
    """A time with its offset. Anything less precise names no one moment."""
    try:
        moment = datetime.fromisoformat(value)
    except ValueError:
        return None
    return moment if moment.tzinfo and moment.year > 1 else None
