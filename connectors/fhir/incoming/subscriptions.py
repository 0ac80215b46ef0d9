"""Keeps our Subscriptions on a server: one for each type or topic, all of them active."""

from datetime import UTC, datetime, timedelta
from hashlib import sha256
from urllib.parse import quote

from msgspec import Struct

from connectors.fhir.incoming.hook import hook_secret
from connectors.fhir.incoming.source import Save, Source, State
from connectors.fhir.rest.client import FHIR_JSON
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.resources import Json, canonical, escaped, part, reference_to, text
from connectors.fhir.rest.search import Search

# By this we know ours from those that someone made by hand for the same hook.
_REASON = "chartrisk scores new notes and results"
_BACKPORT = "http://hl7.org/fhir/uv/subscriptions-backport/StructureDefinition/backport-"
_MISSED_HEARTBEATS = 2.5
# How long a server may take over a handshake before it is asked again.
_PENDING = timedelta(minutes=10)


class Subscribed(Struct, kw_only=True):
    # The server's status for each type or topic.
    statuses: dict[str, str] = {}
    # Changes may have gone unannounced, so poll.
    catch_up: bool = False
    problems: list[str] = []


def ensure_subscriptions(source: Source, state: State, save: Save, heard: State) -> Subscribed:
    """Creates, mends and reactivates. `heard` is the hook's state, which shows missed heartbeats."""
    subscribed = Subscribed()
    try:
        wanted = wanted_subscriptions(source)
        existing = our_subscriptions(source, state)
    except FhirError as error:
        return Subscribed(problems=[str(error)])
    kept: State = {}
    for criteria, resource in wanted.items():
        note = state.get(criteria, {})
        same = [each for each in existing if _criteria(each) == criteria]
        same.sort(key=lambda each: (each.get("status") != "active", reference_to(each) != note.get("at")))
        existing = [each for each in existing if not same or each is not same[0]]
        try:
            kept[criteria] = _ensure(source, resource, same[0] if same else None, note, heard, subscribed)
        except FhirError as error:
            kept[criteria] = note | {"active": False}
            subscribed.problems.append(f"{criteria.rstrip('?')}: {error}")
    for surplus in existing:
        try:
            source.client.request("DELETE", reference_to(surplus), "a delete of Subscription")
        except FhirError as error:
            subscribed.problems.append(str(error))
    if kept != state:
        save(kept)
    return subscribed


def _ensure(
    source: Source, resource: Json, stored: Json | None, note: State, heard: State, subscribed: Subscribed
) -> State:
    name = resource["criteria"].rstrip("?")
    now = datetime.now(UTC)
    # Servers hide the header when it is read, so a changed secret shows only against what was sent.
    digest = sha256(canonical(resource)).hexdigest()
    known = stored is not None and (note.get("at"), note.get("digest")) == (reference_to(stored), digest)
    if stored is None or not known or _fault(source, stored, note, heard, now, subscribed):
        if stored is None:
            location = source.client.write("POST", "Subscription", resource)[1]
        else:
            source.client.replace(stored, resource)
            location = reference_to(stored)
        note = {"at": location, "digest": digest, "asked": now.isoformat()}
        stored = source.client.read(location) if location else resource
    status = text(stored, "status")
    subscribed.statuses[name] = status if status in ("requested", "active", "off") else "error"
    if status not in ("requested", "active"):
        subscribed.problems.append(f"{name}: the server will not activate it; see its Subscription.error")
    # Whatever happened while it was not active was announced to nobody.
    subscribed.catch_up |= not (status == "active" and note.get("active"))
    return note | {"active": status == "active"}


def _fault(
    source: Source, stored: Json, note: State, heard: State, now: datetime, subscribed: Subscribed
) -> bool:
    """Whether the server must be asked for this Subscription again."""
    asked = datetime.fromisoformat(note["asked"])
    if stored.get("status") != "active":
        return stored.get("status") != "requested" or now - asked > _PENDING
    if source.settings.subscribe != "topic":
        return False
    last = max(asked, datetime.fromisoformat(heard.get(note["at"], {}).get("at", note["asked"])))
    silent = (now - last).total_seconds() > _MISSED_HEARTBEATS * source.settings.heartbeat_seconds
    if silent:
        subscribed.problems.append(f"{stored['criteria']}: its heartbeats do not arrive")
    return silent


def our_subscriptions(source: Source, state: State) -> list[Json]:
    endpoint = _endpoint(source)
    searchable = "url" in source.client.capabilities()["Subscription"].parameters
    listed = Search(source.client, "Subscription", {"url": escaped(endpoint)} if searchable else {}).all()
    found = {reference_to(each): each for each in listed if part(each, "channel").get("endpoint") == endpoint}
    # The search misses those made for an earlier public_url, and any that its index does not yet hold.
    for location in (note.get("at") for note in state.values()):
        if location and location not in found and (stored := source.client.read_if_there(location)):
            found[location] = stored
    return [each for each in found.values() if each.get("reason") == _REASON]


def wanted_subscriptions(source: Source) -> dict[str, Json]:
    settings = source.settings
    if settings.subscribe == "off":
        return {}
    if "create" not in source.client.capabilities()["Subscription"].interactions:
        raise FhirError("permanent", 'the server takes no Subscriptions; set subscribe = "off" and poll')
    channel: Json = {
        "type": "rest-hook",
        "endpoint": _endpoint(source),
        "payload": FHIR_JSON,
        "header": [f"Authorization: Bearer {hook_secret(settings)}"],
    }
    resource: Json = {
        "resourceType": "Subscription",
        "status": "requested",
        "reason": _REASON,
        "channel": channel,
    }
    if settings.subscribe == "topic":
        resource["meta"] = {"profile": [_BACKPORT + "subscription"]}
        channel["_payload"] = {"extension": [{"url": _BACKPORT + "payload-content", "valueCode": "id-only"}]}
        heartbeat = {"url": _BACKPORT + "heartbeat-period", "valueUnsignedInt": settings.heartbeat_seconds}
        channel["extension"] = [heartbeat]
    # A filter on status would hide retractions.
    criteria = settings.topics or [f"{kind}?" for kind in source.offered()]
    return {each: resource | {"criteria": each} for each in criteria}


def _endpoint(source: Source) -> str:
    return f"{(source.settings.public_url or '').rstrip('/')}/fhir-hook/{quote(source.name, safe='')}"


def _criteria(stored: Json) -> str:
    """A server may drop the question mark after a type."""
    criteria = text(stored, "criteria")
    return criteria + "?" if criteria.isalpha() else criteria
