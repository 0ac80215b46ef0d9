"""The status that opens a topic-based notification (the Subscriptions R5 Backport guide)."""

import msgspec
from msgspec import Raw, Struct

from mappers.errors import UnreadableError
from mappers.fhir.addresses import address
from mappers.fhir.decoding import decoded, storable

_LONGEST_COUNT = 19


class Notification(Struct, frozen=True, kw_only=True):
    # handshake, heartbeat, event-notification, query-status or query-event.
    type: str
    # References to resources are all "Type/id", whichever base the server gave them.
    subscription: str = ""
    status: str = ""
    events_since_start: int | None = None
    event_numbers: tuple[int, ...] = ()
    # What the events are about. An empty payload has none.
    focus: tuple[str, ...] = ()
    # Those of `focus` that the Bundle holds in full.
    included: tuple[str, ...] = ()


class _Reference(Struct):
    reference: str = ""


class _Parameter(Struct, rename="camel"):
    name: str = ""
    value_code: str = ""
    value_string: str | int = ""
    value_unsigned_int: int | None = None
    value_integer: int | None = None
    value_reference: _Reference | None = None
    part: list["_Parameter"] = []


class _Event(Struct, rename="camel"):
    event_number: str | int = ""
    focus: _Reference | None = None


class _Status(Struct, rename="camel"):
    """R4B's and R5's SubscriptionStatus. R4 has none, and says the same in a Parameters."""

    type: str = ""
    status: str = ""
    subscription: _Reference | None = None
    events_since_subscription_start: str | int = ""
    notification_event: list[_Event] = []
    parameter: list[_Parameter] = []


class _Entry(Struct, rename="camel"):
    full_url: str = ""
    resource: Raw = Raw(b"{}")


class _Resource(Struct, rename="camel"):
    resource_type: str = ""
    id: str | int = ""
    entry: Raw = Raw(b"[]")


_RESOURCE = msgspec.json.Decoder(_Resource)
_ENTRIES = msgspec.json.Decoder(list[_Entry])
_STATUS = msgspec.json.Decoder(_Status)


def read_notification(raw: bytes) -> Notification | None:
    """None for anything that is not a readable notification Bundle. Never raises."""
    try:
        bundle = decoded(storable(raw), _RESOURCE)
        entries = decoded(bundle.entry, _ENTRIES) if bundle.resource_type == "Bundle" else []
        if not entries or _head(entries[0]).resource_type not in ("Parameters", "SubscriptionStatus"):
            return None
        status = decoded(entries[0].resource, _STATUS)
    except UnreadableError:
        return None
    if status.parameter:
        status = _from_parameters(status.parameter)
    if not (status.type and status.subscription):
        return None
    # A focus may name its entry by fullUrl, which can be a urn:uuid.
    held = {}
    for entry in entries[1:]:
        if (head := _head(entry)).resource_type:
            name = f"{head.resource_type}/{head.id}"
            held[entry.full_url or name] = held[name] = name
    urls = [event.focus.reference for event in status.notification_event if event.focus]
    focus = [name for name in dict.fromkeys(held.get(url) or _relative(url) for url in urls) if name]
    numbers = [_count(event.event_number) for event in status.notification_event]
    return Notification(
        type=status.type,
        subscription=_relative(status.subscription.reference),
        status=status.status,
        events_since_start=_count(status.events_since_subscription_start),
        event_numbers=tuple(number for number in numbers if number is not None),
        focus=tuple(name for name in focus if address(name)),
        included=tuple(name for name in focus if name in held and address(name)),
    )


def _head(entry: _Entry) -> _Resource:
    try:
        return decoded(entry.resource, _RESOURCE)
    except UnreadableError:
        return _Resource()


def _from_parameters(parameters: list[_Parameter]) -> _Status:
    values = _values(parameters)
    events = [_values(each.part) for each in parameters if each.name == "notification-event"]
    return _Status(
        type=values.get("type", ""),
        status=values.get("status", ""),
        subscription=_Reference(values["subscription"]) if "subscription" in values else None,
        events_since_subscription_start=values.get("events-since-subscription-start", ""),
        notification_event=[
            _Event(event.get("event-number", ""), _Reference(event.get("focus", ""))) for event in events
        ],
    )


def _values(parameters: list[_Parameter]) -> dict[str, str]:
    """Versions of the guide differ in the types of these values, so all are read as text."""
    values = {}
    for each in parameters:
        reference = each.value_reference.reference if each.value_reference else ""
        forms = (reference, each.value_code, each.value_string, each.value_unsigned_int, each.value_integer)
        values[each.name] = next((str(form) for form in forms if form not in ("", None)), "")
    return values


def _relative(url: str) -> str:
    found = address(url)
    return found.relative if found else ""


def _count(value: str | int) -> int | None:
    text = str(value)
    return int(text) if text.isdecimal() and len(text) <= _LONGEST_COUNT else None
