import json

import pytest
from msgspec.structs import replace

from tests.chartrisk.console.visitors import Console
from tests.chartrisk.ehr.hospital import FHIR_URL, latest, served
from tests.hospital import MRN_SYSTEM, Child
from tests.peers.programs import run_python

FHIRPY = """
import json, sys
from fhirpy import SyncFHIRClient
from fhirpy.base.exceptions import ResourceNotFound
url, authorization, patient = json.load(sys.stdin)
client = SyncFHIRClient(url, authorization=authorization)
search = client.resources("RiskAssessment").search(patient=patient).limit(2)
found = search.fetch_all()
try:
    client.reference("RiskAssessment", "none").to_resource()
except ResourceNotFound:
    read = client.reference("RiskAssessment", found[0].id).to_resource()
    print(json.dumps([len(search.fetch()), search.count(), [one.id for one in found], read.serialize()]))
"""


@pytest.fixture(scope="module")
def console(hospital):
    return hospital.console()


@pytest.fixture(scope="module")
def script(console):
    return console.script("clinician")


@pytest.fixture(scope="module")
def returning(hospital):
    """A child with five stays, each with a result."""
    child = hospital.child()
    for number in range(4):
        again = Child(
            child.number, arrival=child.arrival, born=child.born, sex=child.sex, visit=f"again{number}"
        )
        hospital.ward.hear(again.admit(), again.labs(30, order=f"order{number}", crp=5 + number))
    return child


def found(script, **terms):
    bundle = script.get("/fhir/RiskAssessment", params=terms).raise_for_status().json()
    return [entry["resource"] for entry in bundle.get("entry", [])]


def test_a_result_is_found_by_id_patient_and_encounter_and_each_view_is_logged(hospital, console, script):
    child, other = hospital.child(), hospital.child()
    logged, number = latest(console, child), f"{MRN_SYSTEM}|{child.number}"
    resource = script.get(f"/fhir/RiskAssessment/{logged.assessment}").json()
    assert resource["prediction"][0]["probabilityDecimal"] == round(logged.probability * 100, 2)
    assert resource["subject"]["reference"] == f"{FHIR_URL}/Patient/{child.fhir_id}"
    assert resource["subject"]["identifier"] == {"system": MRN_SYSTEM, "value": child.number}
    assert resource["encounter"]["reference"] == f"{FHIR_URL}/Encounter/e{child.number}"
    searches = [
        {"_id": logged.assessment},
        {"patient": child.fhir_id},
        {"subject": resource["subject"]["reference"]},
        {"patient.identifier": number, "encounter:identifier": child.visit},
        {"encounter": f"Encounter/e{child.number}"},
    ]
    assert [found(script, **terms) for terms in searches] == [[resource]] * len(searches)
    posted = script.post("/fhir/RiskAssessment/_search", data={"patient:identifier": number})
    assert posted.json()["entry"][0]["resource"] == resource
    assert found(script, patient=other.fhir_id, encounter=f"e{child.number}") == []
    assert found(script, patient=child.fhir_id, **{"encounter:identifier": other.visit}) == []
    query = "SELECT action FROM audit.access WHERE target LIKE :target ORDER BY action"
    seen = console.sql(query, target=f"prediction {logged.prediction_id}, patient %")
    assert seen == [("fhir read",), *[("fhir search",)] * 6]


def test_what_no_longer_stands_is_entered_in_error_and_shadow_is_never_served(hospital, console, script):
    survivor, retired = hospital.child(), hospital.child()
    hospital.map_only(survivor.absorb(retired, 50))
    for _ in ("before the scorer has caught up", "after"):
        [resource] = found(script, patient=retired.fhir_id)
        assert (resource["status"], "prediction" in resource) == ("entered-in-error", False)
        assert resource["subject"]["identifier"]["value"] == retired.number
        assert "%" not in json.dumps(resource)
        hospital.ward.hear()
    with hospital.model_as("recalled"):
        assert {one["status"] for one in found(script, patient=survivor.fhir_id)} == {"entered-in-error"}
    with hospital.model_as("shadow"):
        shadowed = hospital.child()
    unscored = hospital.ward.child()
    hospital.ward.hear(unscored.admit())
    assert found(script, patient=shadowed.fhir_id) == []
    for child in (shadowed, unscored):
        assert script.get(f"/fhir/RiskAssessment/{latest(console, child).assessment}").status_code == 404


def test_pages_hold_each_result_once_and_their_links_name_no_patient(script, returning):
    url, ids = f"/fhir/RiskAssessment?patient={returning.fhir_id}&_count=2", []
    while url:
        page = script.get(url).json()
        ids += [entry["resource"]["id"] for entry in page["entry"]]
        url = next((link["url"] for link in page["link"] if link["relation"] == "next"), "")
        assert (page["total"], returning.number in url) == (5, False)
    assert ids == [one["id"] for one in found(script, patient=returning.fhir_id)]


def test_behind_a_proxy_no_link_leads_the_token_off_tls(hospital, returning):
    site = hospital.site("")
    site.settings = replace(site.settings, http=replace(site.settings.http, behind_proxy=True))
    script = Console(site, hospital.engine).script("clinician")
    page = script.get(f"/fhir/RiskAssessment?patient={returning.fhir_id}&_count=1").json()
    assert [link["url"].partition("/fhir/")[0] for link in page["link"]] == ["https://testserver"] * 2


def test_only_a_clinicians_token_gets_in(console, returning):
    clients = [console.stranger(), console.visitor("clinician"), console.script("operator", "auditor")]
    clients.append(console.stranger(headers={"Authorization": "Bearer none"}))
    for path in (f"?patient={returning.fhir_id}", f"/{latest(console, returning).assessment}"):
        assert [one.get(f"/fhir/RiskAssessment{path}").status_code for one in clients] == [401, 401, 403, 401]


@pytest.mark.parametrize(
    ("method", "path", "status", "words"),
    [
        ("GET", "RiskAssessment", 400, "a search needs"),
        ("GET", "RiskAssessment?patient=1&date=gt2020", 400, "only search parameters"),
        ("GET", "RiskAssessment?patient=1&subject=2", 400, "one value"),
        ("GET", "RiskAssessment?patient=1,2", 400, "one Patient"),
        ("GET", "RiskAssessment?patient=https://other.test/Patient/1", 400, "base_url"),
        ("GET", "RiskAssessment?patient:identifier=1", 400, "its system"),
        ("GET", "RiskAssessment?patient:identifier=a|%00", 400, "one line"),
        ("GET", "RiskAssessment?patient=1&_count=-1", 400, "whole number"),
        ("GET", "RiskAssessment?_page=1", 400, "search again"),
        ("GET", "RiskAssessment/%00", 404, "no such"),
        ("GET", "Patient/1", 404, "only RiskAssessment"),
        ("PUT", "RiskAssessment/1", 405, "only reads"),
    ],
)
def test_a_request_that_is_not_understood_gets_an_operation_outcome(script, method, path, status, words):
    refused = script.request(method, f"/fhir/{path}")
    assert (refused.status_code, refused.headers["content-type"]) == (status, "application/fhir+json")
    assert words in refused.json()["issue"][0]["diagnostics"]


def test_a_bare_id_is_refused_where_it_could_be_of_either_of_two_servers(hospital, returning):
    script = hospital.console("[sources.other]").script("clinician")
    assert script.get(f"/fhir/RiskAssessment?patient={returning.fhir_id}").status_code == 400
    assert len(found(script, patient=f"{FHIR_URL}/Patient/{returning.fhir_id}")) == 5


def test_every_kind_of_answer_passes_the_outside_validators(hospital, script, returning, validators):
    withdrawn = hospital.child(on_fhir=False)
    hospital.ward.hear(withdrawn.adt("A11", 45))
    [gone] = found(script, **{"patient:identifier": f"{MRN_SYSTEM}|{withdrawn.number}"})
    paths = [
        "metadata",
        "Patient",
        "RiskAssessment?patient=none",
        f"RiskAssessment?patient={returning.fhir_id}&_count=2",
    ]
    answers = [script.get(f"/fhir/{path}").json() for path in paths]
    assert [one["resourceType"] for one in answers] == [
        "CapabilityStatement",
        "OperationOutcome",
        "Bundle",
        "Bundle",
    ]
    assert validators([*answers, gone, *found(script, encounter=f"e{returning.number}")]) == []


def test_fhirpy_reads_and_pages(hospital, script, returning, peers):
    expected = found(script, patient=returning.fhir_id)
    with served(hospital, lambda _: "") as (_, url):
        given = [f"{url}/fhir", script.headers["authorization"], returning.fhir_id]
        answer = json.loads(run_python(FHIRPY, json.dumps(given)))
    assert answer == [2, 5, [one["id"] for one in expected], expected[0]]
