from datetime import date

import pytest

from mappers.facts import ALWAYS, Identifier
from tests.mappers.fhir.samples import (
    CHILD,
    MRN,
    at,
    bundle,
    concept,
    condition,
    encounter,
    hour,
    meta,
    observation,
    patient,
    reasons,
    ref,
    request,
)

DUPLICATE = patient(id="q", identifier=[{"system": MRN, "value": "2002"}])
FINISHED = encounter(
    status="finished",
    meta=meta(5, 22),
    identifier=[{"value": "A7", "type": concept("AN", "")}, {"value": "V1"}],
    period={"start": at(8), "end": at(20)},
    classHistory=[{"class": {"code": "EMER"}, "period": {"start": at(8), "end": at(12)}}],
    location=[
        {"location": {"display": "ED"}},
        {"location": {"display": "ICU"}, "period": {"start": at(13)}},
        {"location": {"display": "Ward"}, "status": "planned"},
    ],
    hospitalization={"dischargeDisposition": concept("home", "")},
    **{"class": {"code": "IMP"}},
)


def link(kind, other):
    return [{"type": kind, "other": ref(other)}]


def numbers(chart):
    return [person.identity.identifiers[0].value for person in chart.people]


def test_a_patient_has_only_the_current_identifiers_that_name_one_person(read):
    identifiers = [
        {"system": "urn:national", "value": "N1"},
        {"system": MRN, "value": "1001", "type": concept("MR", "")},
        {"system": MRN, "value": "0900", "use": "old"},
        {"system": MRN, "value": "0901", "period": {"end": "2021-01-01"}},
        {"system": "http://hl7.org/fhir/sid/us-ssn", "value": "123"},
        {"system": "urn:insurer", "value": "77", "type": concept("MB", "")},
        {"value": "no-system"},
    ]
    (fact,) = read(patient(identifier=identifiers, meta=meta(1, 10))).facts
    assert fact.identifiers == (Identifier("HOSP", "1001"), Identifier("urn:national", "N1"))
    assert (fact.subject, fact.released_at, fact.registered) == (CHILD, ALWAYS, True)
    assert (fact.name, fact.birth_date, fact.sex) == ("TEST, CHILD", date(2020, 5, 6), "female")


def test_markup_in_a_name_stays_text(read):
    names = [{"use": "old", "text": "TEST"}, {"use": "official", "text": "<b>TEST</b> & 测试"}]
    assert read(patient(name=names)).facts[0].name == "<b>TEST</b> & 测试"


@pytest.mark.parametrize("birth_date", ["2020", "2020-05", "06/05/2020"])
def test_a_birth_date_that_names_no_day_is_left_out_and_the_patient_is_kept(read, birth_date):
    mapped = read(patient(birthDate=birth_date))
    assert mapped.facts[0].birth_date is None
    assert "birthDate" in reasons(mapped)


def test_a_death_has_its_time(read):
    (fact,) = read(patient(deceasedDateTime=at(15))).facts
    assert (fact.deceased, fact.died_at) == (True, hour(15))


@pytest.mark.parametrize(
    "linked",
    [DUPLICATE | {"link": link("replaced-by", "Patient/p")}, patient(link=link("replaces", "Patient/q"))],
)
def test_a_link_from_either_side_merges_and_its_removal_unmerges(chart, linked):
    merged, unmerged = linked | {"meta": meta(2, 12)}, linked | {"meta": meta(3, 14), "link": []}
    assert numbers(chart(patient(), DUPLICATE, merged, merged)) == ["1001"]
    assert numbers(chart(patient(), DUPLICATE, merged, unmerged)) == ["1001", "2002"]


@pytest.mark.parametrize(
    ("links", "cause"),
    [
        (link("seealso", "Patient/q"), "only the links"),
        (link("replaces", "RelatedPerson/q"), "does not name a Patient"),
        (link("replaced-by", "Patient/p"), "itself"),
    ],
)
def test_other_links_merge_nothing(read, links, cause):
    mapped = read(patient(link=links))
    assert len(mapped.facts) == 1
    assert cause in reasons(mapped)


def test_an_encounter_is_events_released_as_they_occurred(read):
    events = read(FINISHED).facts
    assert [(each.event, each.released_at.hour, each.patient_class or each.location) for each in events] == [
        ("register", 8, "emergency"),
        ("transfer", 8, "ED"),
        ("class_change", 12, "inpatient"),
        ("transfer", 13, "ICU"),
        ("discharge", 20, None),
    ]
    assert len({each.key for each in events}) == 5
    assert {(each.visit, each.aliases, each.account) for each in events} == {("Encounter/e", ("V1",), "A7")}


def test_a_finished_encounter_tells_an_earlier_moment_nothing_of_what_followed(chart):
    early, late = (chart(FINISHED, known_at=time).stays[0].visit for time in (10, 21))
    assert (early.arrived_at, early.discharged_at, early.classes) == (
        hour(8),
        None,
        ((hour(8), "emergency"),),
    )
    assert (late.discharged_at, late.disposition, late.classes[-1][1]) == (hour(20), "home", "inpatient")


@pytest.mark.parametrize(
    ("change", "discharged"),
    [
        ({"period": {"start": at(8), "end": at(20)}}, None),
        ({"status": "finished", "meta": meta(2, 15)}, hour(15)),
        (
            {"status": "finished", "statusHistory": [{"status": "finished", "period": {"start": at(14)}}]},
            hour(14),
        ),
    ],
)
def test_a_visit_ends_when_it_is_finished_and_not_when_it_is_expected_to(chart, change, discharged):
    assert chart(encounter(**change)).stays[0].visit.discharged_at == discharged


def test_a_newer_version_takes_back_a_discharge(chart):
    assert chart(encounter(meta=meta(6, 23)), FINISHED).stays[0].visit.discharged_at is None


@pytest.mark.parametrize(
    "newer",
    [
        encounter(status="cancelled", meta=meta(2, 12)),
        encounter(status="entered-in-error", period=None),
        encounter(status="planned", meta=meta(2, 12)),
        {"resourceType": "Encounter", "id": "e", "status": "entered-in-error"},
        bundle({"request": {"method": "DELETE", "url": "Encounter/e"}}, kind="history"),
    ],
)
def test_a_planned_cancelled_or_deleted_encounter_is_no_stay(chart, newer):
    assert not chart(encounter(meta=meta(1, 8)), newer).stays


def test_an_encounter_with_no_start_opens_no_visit_but_gives_its_numbers(read, chart):
    startless = encounter(period=None, meta=meta(1, 9), identifier=[{"value": "V1"}])
    assert read(startless).facts[0].aliases == ("V1",)
    assert "does not say when it began" in reasons(read(startless))
    assert not chart(startless).stays


def test_a_result_joins_an_encounter_by_its_visit_number(chart):
    result = observation(encounter={"identifier": {"value": "V1"}}, effectiveDateTime=at(21), issued=None)
    assert len(chart(result, FINISHED).stays[0].labs) == 1


@pytest.mark.parametrize(
    ("change", "stage", "void"),
    [
        ({"category": [concept("encounter-diagnosis", "")]}, "final", False),
        ({"category": [concept("problem-list-item", "")]}, "working", False),
        ({"verificationStatus": concept("provisional", "")}, "working", False),
        ({"verificationStatus": concept("refuted", "")}, "final", True),
        ({"verificationStatus": concept("entered-in-error", ""), "code": None}, "final", True),
    ],
)
def test_only_a_settled_diagnosis_of_the_visit_is_final(read, change, stage, void):
    (diagnosis,) = read(condition(**change)).facts
    assert (diagnosis.stage, diagnosis.void, diagnosis.released_at) == (stage, void, hour(12))


def test_a_request_is_an_order_until_it_is_revoked(chart):
    versions = [encounter(), request(meta=meta(1, 9)), request(status="revoked", meta=meta(2, 12))]
    (order,) = chart(*versions, known_at=11).stays[0].orders
    assert (order.item, order.status, order.observed_at) == ("blood_culture", "active", hour(9))
    assert not chart(*versions).stays[0].orders


@pytest.mark.parametrize("change", [{"status": "draft"}, {"intent": "proposal"}, {"doNotPerform": True}])
def test_a_draft_a_proposal_or_a_prohibition_is_no_order(read, change):
    mapped = read(request(**change))
    assert (mapped.facts, len(mapped.skips)) == ((), 1)


@pytest.mark.parametrize(
    ("system", "types", "expected", "reported"),
    [
        ("urn:oid:9.9", ["Inpatient", "Hospital Encounter"], "inpatient", False),
        ("urn:oid:9.9", ["Inpatient", "Emergency"], "other", True),
        ("urn:oid:9.9", [], "other", True),
        ("http://terminology.hl7.org/CodeSystem/v3-ActCode", ["Inpatient"], "other", False),
    ],
)
def test_an_ehrs_own_class_is_read_from_the_types_or_reported(read, system, types, expected, reported):
    changes = {"class": {"system": system, "code": "VR"}, "type": [{"text": each} for each in types]}
    mapped = read(encounter(**changes))
    assert (mapped.facts[0].patient_class, "class" in reasons(mapped)) == (expected, reported)
