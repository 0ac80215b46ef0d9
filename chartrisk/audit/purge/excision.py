"""Cuts some patients' parts out of a message, which need not be one that can be mapped."""

import re
from collections.abc import Iterator
from collections.abc import Set as AbstractSet
from contextlib import suppress
from urllib.parse import unquote

from connectors.fhir.rest.resources import Json, canonical, parse, part, parts, text
from mappers.errors import UnreadableError
from mappers.facts import Identifier
from mappers.fhir.addresses import address, base_of, normal_base
from mappers.hl7.er7 import read_segments
from mappers.hl7.incoming.filing import Message
from mappers.hl7.incoming.patients import identifier_field, identify
from mappers.identifiers import resource_identifier
from mappers.messages import Context

# Before each header, and before each line that is a PID or was meant to be one.
_BOUNDARY = re.compile(rb"(?=MSH\|\^~\\&)|(?<=[\r\n])(?=MSH[^\w\s]|[^\w\r\n]{0,9}(?i:PID)\b)")
_PID = re.compile(rb"\W{0,9}PID\b", re.IGNORECASE)
_NAMING = re.compile(rb"(?:^|[\r\n])[ \t]*((?:PID|MRG)[^\r\n]*)")
_USUAL_HEADER = b"MSH|^~\\&|"
# The elements by which R4's resources say whose they are.
_OWNERS = ("subject", "patient", "beneficiary", "for")


def hl7_without(raw: bytes, names: AbstractSet[Identifier], context: Context) -> bytes:
    """The same bytes if no PID or MRG names them, and none if no other patient's PID is left."""
    kept: list[bytes] = []
    pending: list[bytes] = []
    header, is_cut = _USUAL_HEADER, False
    for piece in filter(None, _BOUNDARY.split(raw)):
        if piece.startswith(b"MSH"):
            header = piece.splitlines()[0]
            pending = [*(() if is_cut else pending), piece]
        elif not _PID.match(piece):
            pending.append(piece)
        elif any(names & _named_by(header, line, context) for line in _NAMING.findall(piece)):
            is_cut = True
        else:
            kept += [*pending, piece]
            pending = []
    return b"".join(kept) if is_cut else raw


def _named_by(header: bytes, line: bytes, context: Context) -> set[Identifier]:
    whole = header + b"\r" + line
    # A name in the wrong character set, or a damaged header, does not hide the number.
    for attempt in (whole, whole.decode("ascii", "ignore").encode(), _USUAL_HEADER + b"\r" + line):
        with suppress(UnreadableError):
            segments = read_segments(attempt, context.charset)
            segment = segments[-1]
            field = identifier_field(segment) if segment.name == "PID" else 1
            found = identify(Message(segments, context), segment, field)
            return set() if isinstance(found, str) else set(found)
    return set()


def fhir_without(raw: bytes, names: AbstractSet[Identifier], context: Context) -> bytes:
    """The same bytes if no resource is theirs, and none if no other patient's is left."""
    try:
        body = parse(raw)
        rest = _Patients(names, context).without(body)
    except (UnreadableError, RecursionError):
        return raw
    return raw if rest is body else canonical(rest) if rest else b""


class _Patients:
    def __init__(self, names: AbstractSet[Identifier], context: Context) -> None:
        self._names = names
        self._context = context

    def without(self, resource: Json) -> Json | None:
        if resource.get("resourceType") != "Bundle":
            return None if self._owns(resource, set(), {""}) else resource
        entries = parts(resource, "entry")
        # As in mapping, a Bundle's first server is taken for the source if none is plainly the source.
        bases = [base for entry in entries if (base := base_of(text(entry, "fullUrl")))]
        homes = {"", *(() if normal_base(self._context.base_url or "") in bases else bases[:1])}
        aliases = {
            alias
            for entry in entries
            if _is_patient(own := part(entry, "resource")) and self._owns(own, set(), homes)
            for alias in _addresses(entry)
        }
        kept, gone = [], []
        for entry in entries:
            own = part(entry, "resource")
            rest = self.without(own) if own.get("resourceType") == "Bundle" else own
            if rest is None or self._owns(own, aliases, homes):
                gone.append(entry)
            else:
                kept.append(entry if rest is own else entry | {"resource": rest})
        if not gone and kept == entries:
            return resource
        if not any(_has_owner(part(entry, "resource")) for entry in kept):
            return None
        # A link can repeat the search that named them.
        outer = {
            name: value for name, value in resource.items() if name not in ("link", "total", "signature")
        }
        return outer | {"entry": _without_strays(kept, gone)}

    def _owns(self, resource: Json, aliases: set[str], homes: set[str]) -> bool:
        if _is_patient(resource):
            own = resource_identifier(self._context.source, text(resource, "id"))
            return own in self._names or any(map(self._is_named, parts(resource, "identifier")))
        contained = {
            f"#{text(one, 'id')}"
            for one in parts(resource, "contained")
            if _is_patient(one) and self._owns(one, set(), homes)
        }
        references = [one for element in _OWNERS for one in parts(resource, element)]
        return any(self._refers(one, aliases | contained, homes) for one in references)

    def _refers(self, reference: Json, aliases: set[str], homes: set[str]) -> bool:
        url = text(reference, "reference")
        if (found := address(url)) and found.type == "Patient":
            is_home = found.base in homes or found.base == normal_base(self._context.base_url or "")
            if resource_identifier(self._context.source if is_home else found.base, found.id) in self._names:
                return True
        system, _, value = unquote(url.partition("Patient?identifier=")[2]).rpartition("|")
        return url in aliases or any(
            map(self._is_named, [{"system": system, "value": value}, part(reference, "identifier")])
        )

    def _is_named(self, identifier: Json) -> bool:
        authority = self._context.authorities.named(text(identifier, "system").strip())
        return Identifier(authority, str(identifier.get("value", "")).strip()) in self._names


def _without_strays(kept: list[Json], gone: list[Json]) -> list[Json]:
    """Of what names no patient, such as a Binary or a Provenance, drops all that only they were tied to."""
    removed = {name for entry in gone for name in _addresses(entry)}
    needed = {link for entry in kept if _has_owner(part(entry, "resource")) for link in _links(entry)}
    theirs = {link for entry in gone for link in _links(entry)} - needed
    return [
        entry
        for entry in kept
        if _has_owner(part(entry, "resource"))
        or (theirs.isdisjoint(_addresses(entry)) and removed.isdisjoint({*_links(entry), *_addresses(entry)}))
    ]


def _is_patient(resource: Json) -> bool:
    return resource.get("resourceType") == "Patient"


def _has_owner(resource: Json) -> bool:
    return resource.get("resourceType") in ("Patient", "Bundle") or any(name in resource for name in _OWNERS)


def _addresses(entry: Json) -> set[str]:
    resource = part(entry, "resource")
    relative = text(resource, "id") and f"{text(resource, 'resourceType')}/{text(resource, 'id')}"
    return {text(entry, "fullUrl"), relative} - {""}


def _links(element: object) -> Iterator[str]:
    if isinstance(element, dict):
        for name, value in element.items():
            if name in ("reference", "url") and isinstance(value, str):
                yield value
                if found := address(value):
                    yield found.relative
            else:
                yield from _links(value)
    elif isinstance(element, list):
        for value in element:
            yield from _links(value)
