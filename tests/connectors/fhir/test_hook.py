import hmac
import json

import pytest

from connectors.fhir.incoming.hook import receive
from connectors.fhir.settings import FhirSource, Secret
from mappers.errors import SettingsError

SECRET = "a-secret-for-the-tests"
SETTINGS = FhirSource(base_url="https://ehr.example/r4", hook_secret=Secret(env="TEST_HOOK"), max_megabytes=1)
PUSH_ONLY = FhirSource(hook_secret=Secret(env="TEST_HOOK"))
SIGNED = {"Authorization": f"Bearer {SECRET}"}
LAB = {"resourceType": "Observation", "id": "1", "status": "final"}


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("TEST_HOOK", SECRET)


def call(body, headers=SIGNED, heard=None, path=""):
    raw = body if isinstance(body, bytes) else json.dumps(body).encode()
    return receive("ehr", SETTINGS, headers, raw, heard or {}, path)


def notification(kind, count, numbers=(), resources=(), focus="Observation/1"):
    parameters = [
        {"name": "subscription", "valueReference": {"reference": "Subscription/s"}},
        {"name": "type", "valueCode": kind},
        {"name": "events-since-subscription-start", "valueString": str(count)},
    ]
    for number in numbers:
        about = [{"name": "focus", "valueReference": {"reference": focus}}] if focus else []
        event = [{"name": "event-number", "valueString": str(number)}, *about]
        parameters.append({"name": "notification-event", "part": event})
    entries = [{"resourceType": "Parameters", "parameter": parameters}, *resources]
    return {"resourceType": "Bundle", "type": "history", "entry": [{"resource": each} for each in entries]}


@pytest.mark.parametrize(
    "headers",
    [{}, {"Authorization": "Bearer "}, {"Authorization": f"Bearer {SECRET}é"}, {"X-Signature": "0" * 64}],
)
def test_a_call_without_the_secret_is_refused(headers):
    notice = call(LAB, headers)
    assert (notice.status, notice.store, notice.catch_up) == (401, (), False)


def test_a_source_with_no_secret_admits_nobody_and_a_weak_one_is_an_error(monkeypatch):
    assert receive("ehr", FhirSource(), {"Authorization": "Bearer "}, b"", {}).status == 401
    monkeypatch.setenv("TEST_HOOK", "short")
    with pytest.raises(SettingsError, match="at least 16"):
        call(LAB, {"Authorization": "Bearer short"})


def test_medplums_signature_admits_only_the_body_that_it_signs():
    body = json.dumps(LAB).encode()
    headers = {"x-signature": hmac.new(SECRET.encode(), body, "sha256").hexdigest()}
    assert (call(body, headers).status, call(body + b" ", headers).status) == (200, 401)


def test_one_version_gives_the_same_bytes_in_every_shape():
    notices = [
        call(LAB, path="Observation/1"),
        call(b"\xef\xbb\xbf" + json.dumps(dict(reversed(LAB.items())), indent=2).encode()),
        call(notification("event-notification", 1, [1], [LAB])),
    ]
    assert {(each.status, each.store, each.fetch, each.catch_up) for each in notices} == {
        (200, notices[0].store, (), False)
    }
    assert [(each.type, each.control_id) for each in notices[0].store] == [("Observation", "1")]


def test_a_bundle_whose_entries_need_it_is_stored_whole():
    linked = LAB | {"subject": {"reference": "urn:uuid:1"}}
    training = notification("event-notification", 1, [1], [LAB]) | {"meta": {"security": [{"code": "HTEST"}]}}
    transaction = {"resourceType": "Bundle", "type": "transaction", "entry": [{"resource": linked}]}
    for bundle in (transaction, training, notification("event-notification", 1, [1], [linked])):
        assert [json.loads(each.raw) for each in call(bundle).store] == [bundle]


def test_a_call_with_no_payload_starts_a_catch_up():
    assert call(b"").catch_up
    assert call(notification("event-notification", 1, [1], focus=None)).catch_up


def test_what_is_only_named_is_fetched():
    notices = [
        call(notification("event-notification", 1, [1])),
        call(b"", path="Observation/1"),
        call(b"{}", SIGNED | {"X-Medplum-Deleted-Resource": "Observation/1"}),
    ]
    assert {(each.store, each.fetch, each.catch_up) for each in notices} == {((), ("Observation/1",), False)}


def test_a_source_that_cannot_be_read_is_believed_about_a_deletion():
    notices = [
        receive("ehr", PUSH_ONLY, SIGNED, b"", {}, "Observation/1", "DELETE"),
        receive("ehr", PUSH_ONLY, SIGNED | {"X-Medplum-Deleted-Resource": "Observation/1"}, b"{}", {}),
    ]
    requests = [json.loads(each.store[0].raw)["entry"][0]["request"] for each in notices]
    assert requests == [{"method": "DELETE", "url": "Observation/1"}] * 2


def test_a_call_that_needs_a_read_is_refused_where_none_can_be_made():
    only_signed = {"x-signature": hmac.new(SECRET.encode(), b"", "sha256").hexdigest()}
    notices = [
        receive("ehr", PUSH_ONLY, SIGNED, b"", {}),
        receive("ehr", PUSH_ONLY, SIGNED, b"", {}, "Observation/1", "PUT"),
        receive("ehr", PUSH_ONLY, only_signed, b"", {}, "Observation/1", "DELETE"),
    ]
    assert {(each.status, each.store, "base_url" in each.reason) for each in notices} == {(400, (), True)}


def test_a_gap_in_the_event_numbers_starts_one_catch_up():
    steps = [
        (("handshake", 0), False),
        (("event-notification", 2, [1, 2]), False),
        (("heartbeat", 2), False),
        (("event-notification", 4, [4]), True),
        (("event-notification", 3, [3]), False),
        (("event-notification", 5, [5]), False),
        (("heartbeat", 6), True),
        (("heartbeat", 6), False),
        (("handshake", 0), True),
        (("event-notification", 1, [1]), False),
    ]
    heard = {}
    for arguments, gap in steps:
        notice = call(notification(*arguments), heard=heard)
        assert (arguments, notice.catch_up) == (arguments, gap)
        heard = json.loads(json.dumps(notice.heard))


@pytest.mark.parametrize(
    "body", [b"<Observation/>", b"[1]", b'{"id": "1"}', b"\xff", b'{"a": 1e9999999999999999999}']
)
def test_an_unreadable_body_is_kept_and_refused_with_the_cause(body):
    notice = call(body)
    assert (notice.status, [each.refusal for each in notice.store]) == (400, [notice.reason])


def test_no_depth_of_nesting_breaks_the_hook():
    bodies = (
        b'{"resourceType":"Basic","a":' + b"[" * depth + b"]" * depth + b"}" for depth in range(800, 1100)
    )
    assert {call(body).status for body in bodies} <= {200, 400}


def test_a_body_over_the_limit_is_refused_by_name():
    notice = call(b" " * (2 << 20))
    assert (notice.status, notice.store, "max_megabytes" in notice.reason) == (413, (), True)


def test_the_public_notifications_are_all_understood(shared):
    paths = [path for path in shared.glob("corpus/fhir/subscriptions-*/*") if "bundle" in path.name.lower()]
    assert len(paths) == 7
    for path in paths:
        notice = call(path.read_bytes())
        assert (notice.status, bool(notice.heard)) == (200, True), path.name
        assert bool(notice.store) == ("full" in path.name), path.name
        assert bool(notice.fetch) == ("id_only" in path.name or "-id" in path.name), path.name
