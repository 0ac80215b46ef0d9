import pytest

from mappers.chart.identity import identities
from mappers.facts import Identifier, Lab
from mappers.identifiers import resource_identifier
from tests.mappers.fhir.samples import (
    BASE,
    CHILD,
    MRN,
    bundle,
    concept,
    encounter,
    observation,
    patient,
    reasons,
    ref,
)

OTHER = "https://other.example.org/fhir"
NUMBER = Identifier("HOSP", "1001")
LONG_ID = "e" + "X3.-" * 30


def labs(mapped):
    return [fact for fact in mapped.facts if isinstance(fact, Lab)]


@pytest.mark.parametrize(
    ("subject", "expected", "wanted"),
    [
        (ref("Patient/p"), CHILD, ("Patient/p",)),
        (ref("Patient/p/_history/4"), CHILD, ("Patient/p",)),
        (ref(f"{BASE}/Patient/p"), CHILD, ("Patient/p",)),
        (ref("https://EHR.example.org:443/fhir/Patient/p/_history/4"), CHILD, ("Patient/p",)),
        (ref(f"Patient/{LONG_ID}"), resource_identifier("ehr", LONG_ID), (f"Patient/{LONG_ID}",)),
        (ref(f"{OTHER}/Patient/p"), resource_identifier(OTHER, "p"), ()),
        (ref(f"{BASE}-2/Patient/p"), resource_identifier(f"{BASE}-2", "p"), ()),
        ({"identifier": {"system": MRN, "value": "1001"}}, NUMBER, ()),
        ({"identifier": {"system": "urn:oid:9", "value": "1001"}}, Identifier("urn:oid:9", "1001"), ()),
        (ref(f"Patient?identifier={MRN}%7C1001"), NUMBER, ()),
    ],
)
def test_every_form_of_reference_names_the_right_patient(read, subject, expected, wanted):
    mapped = read(observation(subject=subject, encounter=None))
    assert (mapped.facts[0].subject, mapped.wanted) == (expected, wanted)


@pytest.mark.parametrize(
    ("subject", "cause"),
    [
        (None, "no subject"),
        ({"display": "TEST CHILD"}, "neither a reference nor an identifier"),
        (ref("Group/p"), "not a Patient"),
        ({"type": "Device", "identifier": {"system": MRN, "value": "1001"}}, "not a Patient"),
        (ref("urn:uuid:absent"), "not an address"),
        (ref("#absent"), "not an address"),
        (ref("Patient/.."), "not an address"),
        (ref("Patient/p?_format=xml"), "not an address"),
        (ref(f"Patient?identifier={MRN}|1001,{MRN}|1002"), "not an address"),
        ({"identifier": {"value": "1001"}}, "no system"),
        ({"identifier": {"system": MRN, "value": "UNKNOWN"}}, "does not name one patient"),
        (
            {"identifier": {"system": MRN, "value": "5", "type": concept("SS", "")}},
            "does not name one patient",
        ),
    ],
)
def test_a_subject_that_is_not_surely_one_patient_is_never_guessed(read, subject, cause):
    mapped = read(observation(subject=subject))
    assert not mapped.facts
    assert cause in reasons(mapped)


@pytest.mark.parametrize(
    ("reference", "visit"),
    [
        (ref(f"{BASE}/Encounter/e/_history/1"), "Encounter/e"),
        (ref(f"{OTHER}/Encounter/e"), f"{OTHER}/Encounter/e"),
        ({"identifier": {"value": "V1"}}, "V1"),
        (ref("#visit"), "V2"),
        (ref("EpisodeOfCare/e"), None),
        (None, None),
    ],
)
def test_a_visit_is_named_by_address_or_by_number(read, reference, visit):
    inner = encounter(id="visit", identifier=[{"value": "V2"}])
    assert read(observation(encounter=reference, contained=[inner])).facts[0].visit == visit


def test_uuid_references_resolve_within_the_bundle_and_nothing_is_wanted(read):
    result = observation(subject=ref("urn:uuid:1"), encounter=ref("urn:uuid:2"))
    mapped = read(bundle(result, ("urn:uuid:1", patient()), ("urn:uuid:2", encounter())))
    assert [(lab.subject, lab.visit) for lab in labs(mapped)] == [(CHILD, "Encounter/e")]
    assert mapped.wanted == ()


@pytest.mark.parametrize("own_id", [None, "1"])
def test_a_posted_patient_goes_by_its_record_number_since_its_id_is_not_the_servers(read, own_id):
    def posted(number):
        resource = patient(id=own_id, identifier=[{"system": MRN, "value": number}])
        entry = {
            "fullUrl": "urn:uuid:a",
            "resource": resource,
            "request": {"method": "POST", "url": "Patient"},
        }
        return read(bundle(entry, observation(subject=ref("urn:uuid:a")), kind="transaction"))

    assert {fact.subject for fact in posted("1001").facts} == {NUMBER}
    assert {fact.subject for fact in posted("1002").facts} == {Identifier("HOSP", "1002")}


def test_a_contained_patient_goes_by_its_record_number_and_never_by_its_local_id(read):
    lab, inner = read(observation(subject=ref("#p"), contained=[patient()])).facts
    assert (lab.subject, inner.subject, inner.registered, inner.reference) == (NUMBER, NUMBER, False, None)
    nameless = read(observation(subject=ref("#p"), contained=[patient(identifier=None)]))
    assert not nameless.facts
    assert "no identifier" in reasons(nameless)


@pytest.mark.parametrize("base_url", [BASE, None])
def test_another_servers_entries_are_not_taken_for_this_ones(read, base_url):
    both = bundle((f"{BASE}/Observation/o", observation()), (f"{OTHER}/Observation/o", observation()))
    mapped = read(both, base_url=base_url)
    ours, theirs = mapped.facts
    assert (ours.subject, ours.reference) == (CHILD, "Observation/o")
    assert (theirs.subject, theirs.reference) == (resource_identifier(OTHER, "p"), None)
    assert (theirs.key, theirs.visit) == (f"{OTHER}|Observation/o", f"{OTHER}/Encounter/e")


def test_a_server_behind_a_proxy_may_give_its_inner_address_in_its_own_replies(read):
    entry = ("http://inner:8080/Observation/o", observation(subject=ref("http://inner:8080/Patient/p")))
    assert read(bundle(entry, kind="searchset")).facts[0].subject == CHILD
    assert read(bundle(entry, kind="collection")).facts[0].subject != CHILD


def test_a_resource_with_no_id_is_keyed_by_its_identifier_or_its_content(read):
    def key(**changes):
        (lab,) = read(observation(id=None, **changes)).facts
        assert lab.reference is None
        return lab.key

    numbered = {"identifier": [{"system": "urn:lab", "value": "A1"}]}
    assert key(**numbered) == key(**numbered, status="corrected") != key(**numbered, code=concept("9279-1"))
    assert key() == key() != key(effectiveDateTime="2024-03-02")


def test_a_record_number_beside_the_id_names_a_patient_who_cannot_be_fetched(read):
    lab = observation(subject=ref("Patient/p") | {"identifier": {"system": MRN, "value": "1001"}})
    (pushed,) = identities(read(lab, base_url=None).facts)
    assert pushed.identifiers == (NUMBER, CHILD)
    assert [one.identifiers for one in identities(read(lab).facts)] == [(CHILD,)]

    registered = read(patient(identifier=[{"system": MRN, "value": "2002"}])).facts
    (contradicted,) = identities([*registered, *read(lab, base_url=None).facts])
    assert (pushed.held, "two record numbers" in contradicted.held) == (None, True)


def test_the_sites_own_authority_gives_the_record_number(read):
    numbers = [{"system": "urn:oid:9.9", "value": "E1"}, {"system": MRN, "value": "1001"}]
    assert identities(read(patient(identifier=numbers)).facts)[0].identifiers[0] == NUMBER
