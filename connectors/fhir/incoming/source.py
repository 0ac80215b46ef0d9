"""A FHIR server that we read from, and the form in which its resources are stored."""

from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Any

from msgspec.structs import replace

from connectors.fhir.rest.client import FhirClient
from connectors.fhir.rest.resources import Json, canonical, parse
from connectors.fhir.settings import FhirSource
from mappers.errors import UnreadableError
from mappers.fhir.addresses import Address
from mappers.fhir.incoming import describe
from mappers.messages import Inbound

Store = Callable[[Sequence[Inbound]], None]
# Plain JSON. Each kind of work has a state of its own, which starts empty and is never changed in place.
State = dict[str, Any]
Save = Callable[[State], None]

# A read waits out a Retry-After shorter than this, so that a rate limit does not restart a long search.
_PATIENCE_SECONDS = 61


class Source:
    """Threads may share it. Closing it ends their waits."""

    def __init__(self, name: str, settings: FhirSource, patience: float = _PATIENCE_SECONDS) -> None:
        self.name = name
        self.settings = settings
        self.client = FhirClient(settings, _scope(settings), patience)

    def offered(self) -> list[str]:
        """Those of the wanted types that the server can search."""
        capabilities = self.client.capabilities()
        return [kind for kind in self.settings.resources if "search-type" in capabilities[kind].interactions]

    def close(self) -> None:
        self.client.close()


def _scope(settings: FhirSource) -> str:
    kinds = dict.fromkeys(("Patient", "Encounter", *settings.resources, "Binary"))
    scopes = [f"system/{kind}.read" for kind in kinds]
    if settings.export_group:
        scopes.append("system/Group.read")
    if settings.subscribe != "off":
        scopes += ["system/Subscription.read", "system/Subscription.write"]
    return " ".join(scopes)


def inbound(source: str, resource: Json) -> Inbound:
    """One version gives the same bytes by every route, so seeing it again adds nothing."""
    return _described(source, canonical(resource))


def inbound_bytes(source: str, raw: bytes) -> Inbound:
    try:
        return inbound(source, parse(raw))
    except UnreadableError as error:
        return Inbound(source=source, format="fhir", raw=raw, refusal=str(error))


def deletion(source: str, deleted: Address) -> Inbound:
    """A resource's deletion, in the form in which a server's history gives it."""
    response = {"status": "410", "lastModified": datetime.now(UTC).isoformat()}
    entry = {"request": {"method": "DELETE", "url": deleted.relative}, "response": response}
    history = {"resourceType": "Bundle", "type": "history", "entry": [entry]}
    return replace(inbound(source, history), control_id=deleted.id)


def _described(source: str, raw: bytes) -> Inbound:
    try:
        kind, name = describe(raw)
    except UnreadableError as error:
        return Inbound(source=source, format="fhir", raw=raw, refusal=str(error))
    return Inbound(source=source, format="fhir", raw=raw, control_id=name, type=kind)


def stamp(moment: datetime) -> str:
    """In UTC and whole seconds, which every server reads."""
    return f"{moment.astimezone(UTC):%Y-%m-%dT%H:%M:%SZ}"
