"""JSON to the record of its resource type."""

from typing import get_args

import msgspec
from msgspec import Raw

from mappers.errors import UnreadableError
from mappers.fhir.decoding import decoded
from mappers.fhir.incoming.resources import (
    Binary,
    Bundle,
    BundleEntry,
    Condition,
    DiagnosticReport,
    DocumentReference,
    Element,
    Encounter,
    Meta,
    Observation,
    Patient,
    Resource,
    ServiceRequest,
    Text,
)


class Head(Element, frozen=True):
    resource_type: str = ""
    id: Text = ""


class Unread(Resource, frozen=True):
    """Stands for a resource of another type, or a malformed one."""

    type: str = ""
    fault: str = ""


class _Versioned(Element, frozen=True):
    meta: Meta = Meta()


_Known = (
    Observation
    | DiagnosticReport
    | DocumentReference
    | Binary
    | Patient
    | Encounter
    | Condition
    | ServiceRequest
    | Bundle
)


class _KnownEntry(BundleEntry, frozen=True):
    resource: _Known | None = None


class _AnyEntry(BundleEntry, frozen=True):
    resource: Raw = Raw()


_KNOWN_ENTRY = msgspec.json.Decoder(_KnownEntry)
_ANY_ENTRY = msgspec.json.Decoder(_AnyEntry)
_FAULTS = (msgspec.DecodeError, UnicodeDecodeError, RecursionError)
_KNOWN_NAMES = {kind.__name__.lower(): kind.__name__ for kind in get_args(_Known)}
_KNOWN: msgspec.json.Decoder[Resource | Bundle] = msgspec.json.Decoder(_Known)
_HEAD = msgspec.json.Decoder(Head)
_VERSIONED = msgspec.json.Decoder(_Versioned)
_LONGEST_TYPE = 64


def head(raw: bytes | Raw) -> Head:
    """Raises UnreadableError unless this is a JSON object that names its resource type."""
    found = decoded(raw, _HEAD)
    name = found.resource_type
    if (proper := _KNOWN_NAMES.get(name.strip().lower(), name)) != name:
        raise UnreadableError(f"not a FHIR resource: resourceType must be spelt exactly {proper}")
    if not (name.isascii() and name.isalpha() and name[0].isupper() and len(name) <= _LONGEST_TYPE):
        raise UnreadableError("not a FHIR resource: resourceType is missing or is not the name of a type")
    return found


def resource(raw: bytes | Raw) -> Resource | Bundle:
    """Raises UnreadableError as `head` does, or for a malformed Bundle or meta."""
    try:
        return _KNOWN.decode(raw)
    except _FAULTS:
        found = head(raw)
    if found.resource_type.lower() not in _KNOWN_NAMES:
        return Unread(id=found.id, type=found.resource_type)
    try:
        return decoded(raw, _KNOWN)
    except UnreadableError as error:
        if found.resource_type == "Bundle":
            raise
        meta = decoded(raw, _VERSIONED).meta
        return Unread(id=found.id, meta=meta, type=found.resource_type, fault=str(error))


def bundle_entry(raw: Raw) -> tuple[BundleEntry, Resource | Bundle | None]:
    """An entry and its resource, in one pass unless the resource is malformed or of another type."""
    try:
        known = _KNOWN_ENTRY.decode(raw)
    except _FAULTS:
        other = decoded(raw, _ANY_ENTRY)
        return other, resource(other.resource) if other.resource else None
    return known, known.resource
