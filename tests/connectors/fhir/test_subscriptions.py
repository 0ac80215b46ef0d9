import threading
import time
from datetime import UTC, datetime, timedelta

import pytest

from connectors.fhir.incoming.fetching import fetch
from connectors.fhir.incoming.hook import receive
from connectors.fhir.incoming.polling import poll
from connectors.fhir.incoming.subscriptions import ensure_subscriptions
from connectors.fhir.rest.keys import generate_key
from connectors.fhir.settings import Secret, Smart
from tests.connectors.fhir.charts import Child, ref
from tests.peers import servers
from tests.peers.web import Response, Web

TOPIC = "http://sekmet.dev/fhir/SubscriptionTopic/patient-change"
HOOK = {"subscribe": "rest-hook", "hook_secret": Secret(env="TEST_HOOK"), "public_url": "https://us.test"}
TWO = HOOK | {"resources": ("Observation", "DocumentReference")}


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("TEST_HOOK", "a-secret-for-the-tests")


@pytest.fixture(scope="module")
def smart(peers, tmp_path_factory):
    """sekmet behind SMART, and a client of ours for each algorithm."""
    folder = tmp_path_factory.mktemp("keys")
    keys = {name: {"keys": [generate_key(folder / name, name)]} for name in ("RS384", "ES384")}
    with servers.sekmet(keys, subscriptions={"retries": 1}) as chart:
        yield chart, {name: Smart(client_id=name, key_file=str(folder / name)) for name in keys}


class Subscriber:
    """Our side of a subscription, on a real socket."""

    def __init__(self, make_source, chart, inbox, **settings):
        self.inbox, self.state, self.heard, self.notices = inbox, {}, {}, []
        self.lock = threading.Lock()
        self.web = Web(self.answer)
        self.source = make_source(chart, **HOOK | settings | {"public_url": self.web.url})

    def answer(self, request):
        path = request.path.removeprefix("/fhir-hook/ehr").lstrip("/")
        with self.lock:
            notice = receive("ehr", self.source.settings, request.headers, request.body, self.heard, path)
            self.inbox.store(notice.store)
            self.heard = notice.heard or self.heard
            self.notices.append(notice)
        return Response(notice.status)

    def ensure(self):
        return ensure_subscriptions(
            self.source, self.state, lambda new: setattr(self, "state", new), self.heard
        )


def eventually(condition):
    deadline = time.monotonic() + 60
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.02)


def ensure(ours, inbox, heard=None):
    return ensure_subscriptions(ours, inbox.state, inbox.save, heard or {})


def activate(ehr):
    for each in ehr.search("Subscription"):
        ehr.add(each | {"status": "active"})


def test_with_smart_a_rest_hook_delivers_and_is_reactivated_after_our_outage(smart, source, inbox, stack):
    chart, clients = smart
    us, child = Subscriber(source, chart, inbox, auth=clients["RS384"], **TWO), Child(chart)
    stack.enter_context(us.web)
    assert us.ensure().statuses == {"Observation": "active", "DocumentReference": "active"}
    assert not us.ensure().catch_up
    lab, note = child.lab(), child.note()
    chart.add(lab | {"status": "entered-in-error"})
    eventually(lambda: len(us.notices) == 3)
    assert (inbox.ids("Observation"), inbox.ids("DocumentReference")) == ([lab["id"]] * 2, [note["id"]])
    us.web.stop()
    missed = child.lab()
    eventually(lambda: chart.search("Subscription", status="error"))
    us.web.start()
    again = us.ensure()
    assert (again.catch_up, set(again.statuses.values())) == (True, {"active"})
    poll(us.source, *inbox.stateful)
    assert inbox.ids("Observation") == sorted([lab["id"], lab["id"], missed["id"]])
    assert len(chart.search("Subscription")) == 2
    ensure_subscriptions(
        source(chart, auth=clients["RS384"], **HOOK | {"resources": ("Condition",)}), us.state, inbox.save, {}
    )
    assert [each["criteria"] for each in chart.search("Subscription")] == ["Condition?"]


def test_with_smart_a_topic_shakes_hands_beats_and_names_what_to_fetch(smart, source, inbox, stack):
    chart, clients = smart
    settings = {"subscribe": "topic", "topics": (TOPIC,), "heartbeat_seconds": 1, "auth": clients["ES384"]}
    us = Subscriber(source, chart, inbox, **settings)
    stack.enter_context(us.web)
    us.ensure()
    eventually(lambda: len(us.notices) >= 2)
    child = Child(chart)
    eventually(lambda: any(notice.fetch for notice in us.notices))
    wanted = [each for notice in us.notices for each in notice.fetch]
    assert fetch(us.source, wanted, inbox.store).done == [child.reference]
    assert chart.read(us.state[TOPIC]["at"])["status"] == "active"
    chart.http.delete(us.state[TOPIC]["at"])


def test_with_smart_a_result_is_written(smart, sender):
    chart, clients = smart
    child = Child(chart)
    receipt = sender(chart, auth=clients["ES384"]).send(child.prediction, {})
    assert child.shown() == [("final", 12.34)]
    assert len(chart.search("Provenance", target=receipt.location)) == 1


def test_a_lost_reply_or_lost_state_makes_no_second_subscription(ehr, source, inbox):
    ours = source(ehr, **TWO)
    ehr.fail("drop", "POST")
    assert len(ensure(ours, inbox).problems) == 1
    ensure(ours, inbox)
    inbox.save({})
    ensure(ours, inbox)
    assert sorted(each["criteria"] for each in ehr.search("Subscription")) == [
        "DocumentReference?",
        "Observation?",
    ]


def test_a_catch_up_is_asked_for_until_the_subscription_has_been_seen_active(ehr, source, inbox):
    ours = source(ehr, **TWO)
    assert ensure(ours, inbox).catch_up
    activate(ehr)
    ehr.requests.clear()
    assert [ensure(ours, inbox).catch_up for _ in range(2)] == [True, False]
    assert {each.method for each in ehr.requests} == {"GET"}


def test_our_doubles_are_removed_and_other_peoples_subscriptions_are_left(ehr, source, inbox):
    ours = source(ehr, **TWO)
    ensure(ours, inbox)
    first, second = ehr.search("Subscription")
    ehr.add(first | {"id": "double"})
    by_hand = ehr.add(first | {"id": "by-hand", "reason": "Made by the integration team"})
    ensure(ours, inbox)
    assert list(map(ref, ehr.search("Subscription"))) == [ref(first), ref(second), ref(by_hand)]


def test_a_new_secret_or_address_is_put_into_the_same_subscriptions(ehr, source, inbox, monkeypatch):
    ensure(source(ehr, **TWO), inbox)
    activate(ehr)
    monkeypatch.setenv("TEST_HOOK", "another-secret-for-the-tests")
    assert ensure(source(ehr, **TWO | {"public_url": "https://new.test/"}), inbox).catch_up
    channels = [
        (each["channel"]["endpoint"], *each["channel"]["header"]) for each in ehr.search("Subscription")
    ]
    assert (
        channels
        == [("https://new.test/fhir-hook/ehr", "Authorization: Bearer another-secret-for-the-tests")] * 2
    )
    assert "secret" not in str(inbox.state)


@pytest.mark.parametrize(("minutes", "missed"), [(6, False), (20, True)])
def test_missed_heartbeats_start_a_catch_up_and_a_new_handshake(ehr, source, inbox, minutes, missed):
    ours = source(ehr, **HOOK | {"subscribe": "topic", "topics": (TOPIC,)})
    ensure(ours, inbox)
    activate(ehr)
    ensure(ours, inbox)
    note = inbox.state[TOPIC]
    note["asked"] = (datetime.now(UTC) - timedelta(days=1)).isoformat()
    heard = {note["at"]: {"events": 0, "at": (datetime.now(UTC) - timedelta(minutes=minutes)).isoformat()}}
    subscribed = ensure(ours, inbox, heard)
    assert (subscribed.catch_up, bool(subscribed.problems)) == (missed, missed)
    assert ehr.read(note["at"])["status"] == ("requested" if missed else "active")


def test_a_server_without_subscriptions_says_to_poll(epic, source, inbox):
    assert "and poll" in ensure(source(epic, **HOOK), inbox).problems[0]
