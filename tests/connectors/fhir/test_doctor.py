from datetime import timedelta

import pytest

from connectors.fhir.doctor import check_destination, check_source
from connectors.fhir.settings import Bearer, FhirDestination, FhirSource, Secret
from tests.connectors.fhir.charts import Child
from tests.peers.web import Response

HOOK = {"subscribe": "rest-hook", "hook_secret": Secret(env="TEST_HOOK"), "public_url": "https://us.test"}


@pytest.fixture(autouse=True)
def secret(monkeypatch):
    monkeypatch.setenv("TEST_HOOK", "a-secret-for-the-tests")


def faults(findings):
    assert findings
    return " ".join(f"{each.what} {each.change}" for each in findings if not each.ok)


def as_source(chart, **settings):
    return faults(check_source("ehr", FhirSource(base_url=chart.base_url, **settings)))


def as_destination(chart, **settings):
    return faults(check_destination(FhirDestination(base_url=chart.base_url, **settings)))


def test_a_capable_server_has_no_fault(chart):
    Child(chart).lab()
    assert as_source(chart, poll="last_updated") == as_destination(chart) == ""


def test_the_checks_write_nothing(ehr):
    assert as_source(ehr, **HOOK) == as_source(ehr, poll="census") == as_destination(ehr) == ""
    assert {each.method for each in ehr.requests} == {"GET"}


def test_a_limited_server_is_told_what_does_work_there(epic):
    assert 'poll = "census"' in as_source(epic, poll="last_updated")
    assert "takes no Subscriptions" in as_source(epic, **HOOK)
    assert 'resource = "Observation"' in as_destination(epic)
    assert as_source(epic, poll="census") == as_destination(epic, resource="Observation") == ""


def test_ignored_parameters_and_a_wrong_clock_are_found(ehr):
    Child(ehr)
    ehr.ignored, ehr.clock_offset = {"identifier", "_lastUpdated"}, timedelta(minutes=10)
    assert "ignores _lastUpdated" in as_source(ehr, poll="last_updated")
    assert "ignores identifier" in as_destination(ehr)
    assert "clock" in as_destination(ehr)


def test_a_topic_that_the_server_lacks_is_found(sekmet):
    assert "patient-change" in as_source(
        sekmet, **HOOK | {"subscribe": "topic", "topics": ("urn:test:none",)}
    )


def test_each_failure_to_get_in_names_its_setting(ehr):
    assert "TEST_UNSET" in as_destination(ehr, auth=Bearer(token=Secret(env="TEST_UNSET")))
    assert "TEST_UNSET" in faults(check_source("ehr", FhirSource(hook_secret=Secret(env="TEST_UNSET"))))
    assert "ca_file" in as_destination(ehr, ca_file="absent.pem")
    ehr.fail(Response(401), kind="Patient")
    assert "Check auth" in as_destination(ehr)
    ehr.stop()
    assert "cannot be reached Check base_url" in as_destination(ehr)
