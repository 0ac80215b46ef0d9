import json

import pytest

from mappers.fhir.notifications import Notification, read_notification

BASE = "https://ehr.example.org/fhir/"
FOCUS = [BASE + "Observation/a/_history/2", "urn:uuid:b", "Observation/c"]
PARAMETERS = {
    "resourceType": "Parameters",
    "parameter": [
        {"name": "subscription", "valueReference": {"reference": BASE + "Subscription/1"}},
        {"name": "status", "valueCode": "active"},
        {"name": "type", "valueCode": "event-notification"},
        {"name": "events-since-subscription-start", "valueString": "7"},
        *(
            {
                "name": "notification-event",
                "part": [
                    {"name": "event-number", "valueString": str(number)},
                    {"name": "focus", "valueReference": {"reference": focus}},
                ],
            }
            for number, focus in enumerate(FOCUS, 5)
        ),
    ],
}
STATUS = {
    "resourceType": "SubscriptionStatus",
    "subscription": {"reference": "Subscription/1"},
    "status": "active",
    "type": "event-notification",
    "eventsSinceSubscriptionStart": "7",
    "notificationEvent": [
        {"eventNumber": number, "focus": {"reference": focus}} for number, focus in enumerate(FOCUS, 5)
    ],
}


def bundle(*entries):
    return json.dumps({"resourceType": "Bundle", "type": "history", "entry": entries}).encode()


@pytest.mark.parametrize("status", [PARAMETERS, STATUS])
def test_both_forms_give_the_counters_and_what_is_held_in_full(status):
    raw = bundle(
        {"resource": status},
        {"fullUrl": BASE + "Observation/a", "resource": {"resourceType": "Observation", "id": "a"}},
        {"fullUrl": "urn:uuid:b", "resource": {"resourceType": "Observation", "id": "b"}},
        {"fullUrl": BASE + "Observation/c"},
    )
    assert read_notification(raw) == Notification(
        type="event-notification",
        subscription="Subscription/1",
        status="active",
        events_since_start=7,
        event_numbers=(5, 6, 7),
        focus=("Observation/a", "Observation/b", "Observation/c"),
        included=("Observation/a", "Observation/b"),
    )


@pytest.mark.parametrize(
    "raw",
    [
        b"",
        b"[]",
        b'{"resourceType": "Observation"}',
        bundle(),
        bundle({"resource": {"resourceType": "Observation"}}),
        bundle(
            {"resource": {"resourceType": "Parameters", "parameter": [{"name": "type", "valueCode": "x"}]}}
        ),
    ],
)
def test_anything_else_is_not_a_notification(raw):
    assert read_notification(raw) is None


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("candle/Bundle-notification-handshake", ("handshake", 0, (), 0, 0)),
        ("candle/Bundle-notification-id", ("event-notification", 1, (1,), 1, 0)),
        ("inferno/heartbeat_bundle_example", ("heartbeat", 2, (), 0, 0)),
        ("inferno/empty_notification_bundle_example", ("event-notification", 1, (1,), 0, 0)),
        ("inferno/id_only_notification_bundle_example", ("event-notification", 1, (1,), 1, 0)),
        ("inferno/full_resource_notification_bundle_example", ("event-notification", 1, (1,), 1, 1)),
    ],
)
def test_other_servers_notifications_are_read(shared, name, expected):
    read = read_notification((shared / f"corpus/fhir/subscriptions-{name}.json").read_bytes())
    counts = (len(read.focus), len(read.included))
    assert (read.type, read.events_since_start, read.event_numbers, *counts) == expected
