"""What a rest-hook call means, whichever shape it has. No I/O but for reading the secret."""

import hmac
from collections.abc import Mapping
from datetime import UTC, datetime

from msgspec import Struct

from connectors.fhir.incoming.source import State, deletion, inbound, inbound_bytes
from connectors.fhir.rest.resources import canonical, parse, part, parts, reference_to
from connectors.fhir.settings import FhirSource
from mappers.errors import SettingsError
from mappers.fhir.addresses import address
from mappers.fhir.notifications import Notification, read_notification
from mappers.messages import Inbound

_SHORTEST_SECRET = 16
_MOST_SUBSCRIPTIONS = 100


class Notice(Struct, frozen=True, kw_only=True):
    """Answer with `status` only once `store`, `fetch`, `catch_up` and `heard` are all committed."""

    status: int = 200
    reason: str = ""
    store: tuple[Inbound, ...] = ()
    fetch: tuple[str, ...] = ()
    catch_up: bool = False
    # The hook's new state, if it changed: each topic subscription's last event number and time.
    heard: State | None = None


def hook_secret(settings: FhirSource) -> str:
    secret = settings.hook_secret.read() if settings.hook_secret else ""
    if len(secret) < _SHORTEST_SECRET or not secret.isascii():
        raise SettingsError(f"hook_secret must be at least {_SHORTEST_SECRET} ASCII characters")
    return secret


def receive(
    name: str,
    settings: FhirSource,
    headers: Mapping[str, str],
    body: bytes,
    heard: State,
    path: str = "",
    method: str = "POST",
) -> Notice:
    """`path` is the "Type/id" after the hook's own URL, if any."""
    headers = {header.lower(): value for header, value in headers.items()}
    if len(body) > settings.max_bytes:
        return Notice(status=413, reason=f"the body is over max_megabytes ({settings.max_megabytes})")
    secret = hook_secret(settings) if settings.hook_secret else None
    if secret is None or not (_bears(secret, headers) or _is_signed(secret, headers, body)):
        return Notice(status=401, reason="the secret is missing or wrong")
    if body.strip() in (b"", b"{}"):
        deleted = path if method == "DELETE" else headers.get("x-medplum-deleted-resource", "")
        named = address(deleted or path)
        if settings.base_url:
            return Notice(fetch=(named.relative,)) if named else Notice(catch_up=True)
        # A signature covers neither the path nor the headers, so only a read could confirm its deletion.
        if deleted and named and _bears(secret, headers):
            return Notice(store=(deletion(name, named),))
        return Notice(status=400, reason="the call holds no resource, and the source has no base_url to ask")
    if notification := read_notification(body):
        return _topic_notice(name, notification, body, heard)
    message = inbound_bytes(name, body)
    return Notice(status=400 if message.refusal else 200, reason=message.refusal or "", store=(message,))


def _bears(secret: str, headers: Mapping[str, str]) -> bool:
    scheme, _, token = headers.get("authorization", "").partition(" ")
    return scheme.lower() == "bearer" and _same(token.strip(), secret)


def _is_signed(secret: str, headers: Mapping[str, str], body: bytes) -> bool:
    signature = headers.get("x-signature", "").lower()
    return bool(signature) and _same(signature, hmac.digest(secret.encode(), body, "sha256").hex())


def _same(given: str, expected: str) -> bool:
    return hmac.compare_digest(given.encode(errors="replace"), expected.encode())


def _topic_notice(name: str, notification: Notification, body: bytes, heard: State) -> Notice:
    last = heard.get(notification.subscription, {}).get("events", 0)
    numbers = set(notification.event_numbers)
    count = max([*numbers, notification.events_since_start or 0])
    events = notification.type in ("event-notification", "query-event")
    if events:
        gap = count - last > sum(number > last for number in numbers)
        # An event may come late or twice. Only a handshake or a heartbeat can set the count back.
        count = max(count, last)
    else:
        count = last if notification.events_since_start is None else count
        gap = count != last
    others = {key: value for key, value in heard.items() if key != notification.subscription}
    recent = sorted(others, key=lambda key: others[key]["at"])[-_MOST_SUBSCRIPTIONS:]
    latest = {"events": count, "at": datetime.now(UTC).isoformat()}
    return Notice(
        store=_resources(name, body),
        fetch=tuple(each for each in notification.focus if each not in notification.included),
        catch_up=gap or (events and not notification.focus) or notification.status in ("error", "off"),
        heard={key: others[key] for key in recent} | {notification.subscription: latest},
    )


def _resources(name: str, body: bytes) -> tuple[Inbound, ...]:
    """One by one, as a poll would store them, unless they need the Bundle's names or labels."""
    whole = inbound_bytes(name, body)
    if whole.refusal:
        return (whole,)
    bundle = parse(whole.raw)
    resources = [resource for entry in parts(bundle, "entry")[1:] if (resource := part(entry, "resource"))]
    labelled = parts(part(bundle, "meta"), "security") or parts(part(bundle, "meta"), "tag")
    if any(
        labelled or not reference_to(each) or b'"reference":"urn:' in canonical(each) for each in resources
    ):
        return (whole,)
    return tuple(inbound(name, resource) for resource in resources)
