import json

import pytest

from connectors.fhir.incoming.bulk import BATCH_RESOURCES, export
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.settings import Bearer, Secret
from tests.connectors.fhir.charts import Child
from tests.peers.ehr import outcome
from tests.peers.web import Response, Web

UNTIL = "2026-01-02T03:04:05.678+01:00"
COUNT = 2 * BATCH_RESOURCES + 7


def ndjson(resources):
    return "".join(json.dumps(each, ensure_ascii=False) + "\r\n" for each in resources).encode()


LABS = ndjson({"resourceType": "Observation", "id": str(n), "valueString": "a\u2028b"} for n in range(COUNT))


def offer(ehr, files=None, **changes):
    """Makes the server export these files, by default one of Observations."""
    for name, body in (files or {"labs": LABS}).items():
        ehr.routes[f"/files/{name}"] = lambda _, body=body: Response(body=body)
    manifest = {
        "transactionTime": UNTIL,
        "requiresAccessToken": True,
        "output": [file(ehr, "labs")],
    } | changes
    ehr.routes["/fhir/Patient/$export"] = lambda _: Response(
        202, headers={"Content-Location": f"{ehr.url}/job"}
    )
    ehr.routes["/job"] = lambda _: Response(body=manifest)


def file(server, name, **elements):
    return {"type": "Observation", "url": f"{server.url}/files/{name}"} | elements


def kick_offs(ehr):
    return [each.query for each in ehr.requests if each.path.endswith("$export")]


def test_an_outside_servers_group_is_exported_and_then_only_what_changed(sekmet, source, inbox):
    child = Child(sekmet)
    members = [{"entity": {"reference": child.reference}}]
    group = sekmet.add({"resourceType": "Group", "type": "person", "actual": True, "member": members})
    ours, first = source(sekmet, export_group=group["id"]), child.lab()
    assert export(ours, *inbox.stateful).stored == 3
    second = child.lab()
    assert export(ours, *inbox.stateful).stored == 1
    assert [each.control_id for each in inbox.messages.values()] == [
        each["id"] for each in (child.patient, child.encounter, first, second)
    ]


def test_files_are_stored_in_bounded_batches_and_the_job_is_cleaned_up(ehr, source, inbox):
    offer(ehr)
    ehr.fail(Response(202, headers={"Retry-After": 0}), after=2)
    ehr.fail(Response(429, headers={"Retry-After": 0}))
    told = []
    assert export(source(ehr), *inbox.stateful, told.append).complete
    assert inbox.batches == told == [BATCH_RESOURCES, BATCH_RESOURCES, 7]
    assert len(inbox.ids("Observation")) == COUNT
    assert (ehr.requests[-1].method, ehr.requests[-1].path) == ("DELETE", "/job")
    export(source(ehr), *inbox.stateful)
    export(source(ehr, resources=("Patient",)), *inbox.stateful)
    assert [each.get("_since") for each in kick_offs(ehr)] == [None, UNTIL, None]


def test_after_a_crash_the_same_job_goes_on_from_the_last_batch(ehr, source, inbox):
    def store_once(batch):
        if inbox.batches:
            raise ConnectionError
        inbox.store(batch)

    offer(ehr)
    with pytest.raises(ConnectionError):
        export(source(ehr), store_once, {}, inbox.save)
    assert "since" not in inbox.state
    assert export(source(ehr), *inbox.stateful).stored == COUNT - BATCH_RESOURCES
    assert (len(inbox.messages), len(kick_offs(ehr))) == (COUNT, 1)


@pytest.mark.parametrize("expired", [False, True])
def test_a_download_that_breaks_off_stores_no_half_line(ehr, source, inbox, expired):
    offer(ehr)
    ehr.fail(Response(body=LABS[:-100], headers={"Content-Length": len(LABS)}), after=3)
    with pytest.raises(FhirError, match="connection broke"):
        export(source(ehr), *inbox.stateful)
    ehr.fail(Response(404), times=expired)
    export(source(ehr), *inbox.stateful)
    assert (len(inbox.messages), len(kick_offs(ehr))) == (COUNT, 1 + expired)


def test_a_file_shorter_than_promised_does_not_count_as_exported(ehr, source, inbox):
    offer(ehr, output=[file(ehr, "labs", count=COUNT + 1)])
    with pytest.raises(FhirError, match="promised"):
        export(source(ehr), *inbox.stateful)
    assert "since" not in inbox.state


@pytest.mark.parametrize(("code", "kept"), [("transient", True), ("exception", False)])
def test_a_job_is_given_up_only_when_the_server_says_that_it_failed(ehr, source, inbox, code, kept):
    offer(ehr)
    ehr.fail(Response(500, outcome(code)), after=2)
    with pytest.raises(FhirError):
        export(source(ehr), *inbox.stateful)
    assert ("job" in inbox.state) == kept


@pytest.mark.parametrize(("severity", "complete"), [("warning", True), ("error", False)])
def test_reported_errors_are_counted_and_the_time_is_covered_again(ehr, source, inbox, severity, complete):
    offer(
        ehr,
        {"labs": LABS, "errors": ndjson([outcome("processing", severity)] * 2)},
        error=[file(ehr, "errors")],
    )
    exported = export(source(ehr), *inbox.stateful)
    assert (exported.issues, exported.complete) == ({f"{severity} processing": 2}, complete)
    assert ("since" in inbox.state) == complete


def test_deletions_retract_and_a_bad_line_costs_no_neighbour(ehr, source, inbox, mapped):
    entry = {"request": {"method": "DELETE", "url": "Observation/9"}}
    deleted = ndjson([{"resourceType": "Bundle", "type": "transaction", "entry": [entry]}])
    lab = b'{"resourceType":"Observation","id":"%d"}'
    labs = b"\xef\xbb\xbf" + lab % 1 + b"\n\n{oops\n" + lab % 2
    offer(ehr, {"labs": labs, "deleted": deleted}, deleted=[file(ehr, "deleted")])
    export(source(ehr), *inbox.stateful)
    first, bad, second, deletion = inbox.messages.values()
    assert (first.control_id, bad.raw, bool(bad.refusal), second.control_id) == ("1", b"{oops", True, "2")
    assert mapped(deletion).facts[0].status == "entered-in-error"


@pytest.mark.parametrize(("required", "redirected"), [(True, False), (False, False), (True, True)])
def test_another_file_host_needs_allowing_and_gets_the_token_only_if_it_must(
    ehr, source, inbox, stack, monkeypatch, required, redirected
):
    monkeypatch.setenv("TEST_TOKEN", "t")
    auth, host = (
        Bearer(token=Secret(env="TEST_TOKEN")),
        stack.enter_context(Web(lambda _: Response(body=LABS))),
    )
    offer(ehr, output=[file(ehr if redirected else host, "labs")], requiresAccessToken=required)
    ehr.routes["/files/labs"] = lambda _: Response(307, headers={"Location": host.url})
    with pytest.raises(FhirError, match="the settings do not name"):
        export(source(ehr, auth=auth), *inbox.stateful)
    assert host.requests == []
    assert export(source(ehr, auth=auth, export_hosts=(host.url,)), *inbox.stateful).stored == COUNT
    assert ("Authorization" in host.requests[0].headers) == (required and not redirected)
    assert len(kick_offs(ehr)) == 1


def test_a_line_over_the_limit_is_refused(ehr, source, inbox):
    offer(ehr, {"labs": b"x" * (2 << 20)})
    with pytest.raises(FhirError, match="max_megabytes"):
        export(source(ehr, max_megabytes=1), *inbox.stateful)
