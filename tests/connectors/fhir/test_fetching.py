import json
from base64 import b64encode

import pytest

from connectors.fhir.incoming.fetching import fetch
from connectors.fhir.incoming.polling import poll
from tests.connectors.fhir.charts import Child, ref
from tests.peers.web import Response, Web

TEXT = "Fièvre depuis deux jours."
BINARY = {"resourceType": "Binary", "contentType": "text/plain", "data": b64encode(TEXT.encode()).decode()}


def last(inbox):
    return list(inbox.messages.values())[-1]


def test_what_a_result_refers_to_is_fetched_as_a_poll_would_store_it(chart, source, inbox, mapped):
    child, ours = Child(chart), source(chart)
    lab = child.lab(encounter={"reference": ref(child.encounter)})
    fetch(ours, [ref(lab)], inbox.store)
    wanted = mapped(last(inbox)).wanted
    assert fetch(ours, wanted, inbox.store).done == [child.reference, ref(child.encounter)]
    poll(ours, *inbox.stateful)
    for each in (lab, child.patient, child.encounter):
        assert inbox.ids(each["resourceType"]).count(each["id"]) == 1


def test_an_attachment_on_an_outside_server_becomes_the_notes_text(chart, source, inbox, mapped):
    note = Child(chart).note(url=ref(chart.add(BINARY)))
    fetch(source(chart), [ref(note)], inbox.store)
    assert mapped(last(inbox)).facts[0].text == TEXT


@pytest.mark.parametrize("url", ["Binary/1", "/fhir/Binary/1", "{base}/Binary/1"])
@pytest.mark.parametrize(
    "answer",
    [
        Response(body=BINARY),
        Response(body=TEXT.encode("latin-1"), headers={"Content-Type": "text/plain; charset=ISO-8859-1"}),
        Response(body=f"<p>{TEXT}</p>".encode(), headers={"Content-Type": "text/html; charset=utf-8"}),
    ],
    ids=["Binary", "raw", "html"],
)
def test_an_attachment_is_read_whether_it_comes_raw_or_as_a_binary(ehr, source, inbox, mapped, url, answer):
    url = url.format(base=ehr.base_url)
    ehr.routes["/fhir/Binary/1"] = lambda _: answer
    note = Child(ehr).note(url=url)
    note = ehr.add(note | {"extension": [{"url": "urn:test:unknown", "valueDecimal": 1.5}]})
    for _ in range(2):
        assert fetch(source(ehr), [ref(note)], inbox.store).done == [ref(note)]
    (message,) = inbox.messages.values()
    assert json.loads(message.raw)["entry"][1]["fullUrl"] == url
    assert (mapped(message).facts[0].text, ref(note) in mapped(message).wanted) == (TEXT, False)


@pytest.mark.parametrize(
    "url", ["{other}/fhir/Binary/1", "{own}/admin", "../admin", "Binary/%2e%2e/%2e%2e/admin"]
)
def test_an_attachment_outside_the_configured_server_is_not_followed(ehr, source, inbox, mapped, stack, url):
    other = stack.enter_context(Web(lambda _: Response()))
    note = Child(ehr).note(url=url.format(other=other.url, own=ehr.url))
    fetched = fetch(source(ehr), [ref(note)], inbox.store)
    assert (fetched.done, fetched.reasons[ref(note)]) == (
        [ref(note)],
        "an attachment's URL is not under base_url",
    )
    assert (len(ehr.requests), other.requests) == (1, [])
    assert "could not be fetched" in mapped(last(inbox)).skips[0].reason


def test_a_document_waits_for_an_attachment_that_may_yet_come(ehr, source, inbox):
    note = Child(ehr).note(url=ref(ehr.add(BINARY)))
    ehr.fail(Response(503, headers={"Retry-After": 300}), kind="Binary")
    fetched = fetch(source(ehr), [ref(note), "Patient/1"], inbox.store)
    assert (fetched.retry, fetched.retry_after, inbox.messages) == ([ref(note), "Patient/1"], 300, {})


def test_only_a_deletion_retracts_and_only_plain_references_are_asked_for(ehr, source, inbox, mapped):
    lab = Child(ehr).lab()
    ehr.delete(ref(lab))
    ehr.fail(Response(403), kind="Condition")
    refused = ["Condition/1", "Patient/..", "Patient?name=x", "http://127.0.0.1:1/fhir/Patient/1"]
    fetched = fetch(source(ehr), [ref(lab), "Observation/never", *refused], inbox.store)
    assert (fetched.gone, fetched.refused) == ([ref(lab), "Observation/never"], refused)
    (message,) = inbox.messages.values()
    assert [(each.reference, each.status) for each in mapped(message).facts] == [
        (ref(lab), "entered-in-error")
    ]
    assert len(ehr.requests) == 3
