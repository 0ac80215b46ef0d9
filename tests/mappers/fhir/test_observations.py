from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from mappers.facts import Code, Culture, Lab, Note
from tests.mappers.fhir.samples import (
    CHILD,
    at,
    bundle,
    concept,
    encounter,
    hour,
    meta,
    observation,
    pressure,
    quantity,
    reasons,
    ref,
    report,
    valued,
)

CRP, TEMPERATURE, URINE_PROTEIN, BLOOD_CULTURE = "1988-5", "8310-5", "20454-5", "600-7"
SNOMED = "http://snomed.info/sct"


def values(chart):
    return [lab.value for stay in chart.stays for lab in stay.labs]


def test_an_observation_becomes_a_lab_with_its_clocks_and_names(read):
    mapped = read(observation(meta=meta(3, 11), note=[{"text": "Crying."}]))
    (lab,) = mapped.facts
    assert (lab.subject, lab.visit, lab.key, lab.reference) == (
        CHILD,
        "Encounter/e",
        "ehr|Observation/o",
        "Observation/o",
    )
    assert (lab.item, lab.value, lab.unit, lab.comment) == ("heart_rate", 120, "/min", "Crying.")
    assert (lab.observed_at, lab.released_at, lab.version) == (hour(9), hour(10), (hour(11).timestamp(), 3))
    assert (mapped.skips, mapped.wanted) == ((), ("Patient/p", "Encounter/e"))


@pytest.mark.parametrize(
    ("code", "value", "expected"),
    [
        (TEMPERATURE, {"valueQuantity": quantity(98.6, "[degF]")}, (37, None)),
        (CRP, {"valueQuantity": quantity(0.5, "mg/dL", comparator="<")}, (5, "<")),
        (CRP, {"valueQuantity": quantity(0, "mg/L")}, (0, None)),
        (CRP, {"valueQuantity": quantity(0.00005, "g/L")}, (0.05, None)),
        (CRP, {"valueQuantity": quantity("12.5", "mg/L")}, (12.5, None)),
        (CRP, {"valueQuantity": {"value": 12, "unit": "mg/L"}}, (12, None)),
        (CRP, {"valueQuantity": quantity(12, "258796002", system=SNOMED, unit="mg/L")}, (12, None)),
        (CRP, {"valueQuantity": quantity(12, "{local}x", unit="mg/L")}, (12, None)),
        (CRP, {"valueString": "<5 mg/L"}, (5, "<")),
        (CRP, {"valueRange": {"high": quantity(5, "mg/L")}}, (5, "<=")),
        (URINE_PROTEIN, {"valueString": "2+"}, (2, None)),
        (URINE_PROTEIN, {"valueCodeableConcept": concept("260385009", SNOMED, "Negative")}, (0, None)),
        (URINE_PROTEIN, {"valueBoolean": False}, (0, None)),
        ("9269-2", {"valueInteger": 14}, (14, None)),
    ],
)
def test_each_kind_of_value_gives_the_right_number(read, code, value, expected):
    (lab,) = read(valued(code, **value)).facts
    assert (lab.value, lab.comparator) == expected


def test_a_json_number_has_a_decimal_point_whatever_the_feed_says(read):
    (lab,) = read(valued(CRP, valueQuantity=quantity(7.436, "mg/L")), decimal_mark=",").facts
    assert lab.value == 7.436


@pytest.mark.parametrize(
    ("value", "cause"),
    [
        ({}, "no value"),
        ({"dataAbsentReason": concept("not-performed", "")}, "absent (not-performed)"),
        ({"dataAbsentReason": {"text": "TEST CHILD refused"}}, "the value is absent"),
        ({"valueString": "hemolyzed"}, "text"),
        ({"valueRange": {"low": quantity(3, "mg/L"), "high": quantity(5, "mg/L")}}, "range"),
        ({"valueRatio": {"numerator": {"value": 1}, "denominator": {"value": 160}}}, "ratio"),
        ({"valueCodeableConcept": concept("260385009", SNOMED)}, "a code with no words"),
        ({"valueDateTime": "2016"}, "a time"),
        ({"valueTime": "10:00:00"}, "a time"),
        ({"valuePeriod": {"start": "2016"}}, "a time"),
        ({"valueSampledData": {"data": "1 2"}}, "waveform"),
        ({"valueQuantity": {"value": 5}}, "no unit"),
        ({"valueQuantity": quantity(5, "mg/L"), "status": "registered"}, "not yet available"),
    ],
)
def test_a_result_with_no_usable_value_is_a_fact_and_a_skip(read, value, cause):
    mapped = read(valued(CRP, **value))
    (lab,) = mapped.facts
    assert (lab.item, lab.value, lab.reason) == ("crp", None, reasons(mapped))
    assert cause in lab.reason
    assert "CHILD" not in lab.reason


def test_an_unmapped_code_or_unit_is_named_for_the_site(read):
    (code,) = read(observation(code=concept("HR", "urn:local"))).skips
    (unit,) = read(observation(valueQuantity=quantity(2, "furlong"))).skips
    assert (code.code, code.unit) == (Code("HR", "urn:local"), "/min")
    assert (unit.code.code, unit.unit) == ("8867-4", "furlong")


def test_a_local_code_may_come_before_the_loinc_code(read):
    codings = concept("HR", "urn:local")["coding"] + concept("8867-4")["coding"]
    assert read(observation(code={"coding": codings})).facts[0].value == 120


def test_blood_pressure_components_are_labs_with_keys_of_their_own(read):
    mapped = read(pressure())
    assert [(lab.key, lab.value, lab.reference) for lab in mapped.facts] == [
        ("ehr|Observation/o|8480-6", 95, "Observation/o"),
        ("ehr|Observation/o|8462-4", 60, "Observation/o"),
    ]
    assert not mapped.skips


def test_a_component_that_a_newer_version_lacks_is_gone(chart):
    newer = pressure(meta=meta(2, 12), component=pressure()["component"][:1], status="amended")
    assert values(chart(encounter(), newer, pressure(meta=meta(1, 10)))) == [95]


def test_a_correction_counts_only_from_when_it_was_made(chart):
    versions = [
        observation(meta=meta(2, 14), status="corrected", valueQuantity=quantity(100, "/min")),
        observation(meta=meta(1, 10)),
    ]
    assert values(chart(encounter(), *versions, known_at=9)) == []
    assert values(chart(encounter(), *versions, known_at=13)) == [120]
    assert values(chart(encounter(), *versions, known_at=14)) == [100]


def test_with_no_clock_for_its_versions_the_last_to_arrive_stands(chart):
    fixed = observation(issued=None, effectiveDateTime=at(8), valueQuantity=quantity(100, "/min"))
    assert values(chart(encounter(), observation(issued=None), fixed)) == [100]


@pytest.mark.parametrize(
    "newer",
    [
        pressure(status="entered-in-error"),
        pressure(status="cancelled", meta=meta(2, 12)),
        {"resourceType": "Observation", "id": "o", "status": "entered-in-error"},
        pressure(meta=meta(2, 12), modifierExtension=[{"url": "urn:local:negated"}]),
        pressure(meta=meta(2, 12), effectiveDateTime="01/03/2024"),
        pressure(meta=meta(2, 12), component="malformed"),
        pressure(meta=meta(2, 12), subject=ref("Patient/other")),
        bundle({"request": {"method": "DELETE", "url": "Observation/o"}}, kind="transaction"),
    ],
)
def test_a_retraction_deletion_or_unusable_version_takes_the_result_back(chart, newer):
    assert values(chart(encounter(), pressure())) == [95, 60]
    assert values(chart(encounter(), pressure(), newer)) == []
    assert values(chart(encounter(), newer, pressure())) == []


@pytest.mark.parametrize(
    ("times", "observed", "released"),
    [
        ({"effectiveDateTime": "2024-03-01T09:00:00+08:00"}, "2024-03-01T09:00+08:00", None),
        ({"effectiveDateTime": "2024-03-01T09:00"}, "2024-03-01T09:00-05:00", None),
        ({"effectiveDateTime": "2024-11-03T01:30:00"}, "2024-11-03T01:30-04:00", None),
        ({"effectiveDateTime": "2016-12-31T23:59:60Z"}, "2016-12-31T23:59:59Z", None),
        ({"effectiveInstant": "2024-03-01T09:00:00.1234567Z"}, "2024-03-01T09:00:00.123456Z", None),
        ({"effectiveDateTime": "2024-03-01"}, "2024-03-01T00:00-05:00", "2024-03-01T23:59:59-05:00"),
        ({"effectiveDateTime": "2024-02"}, "2024-02-01T00:00-05:00", "2024-02-29T23:59:59-05:00"),
        ({"effectivePeriod": {"start": at(7), "end": at(9)}}, at(7), at(9)),
        ({"effectiveTiming": {"event": [at(7)]}}, at(7), None),
        ({"issued": at(10)}, at(10), None),
        ({"effectiveDateTime": at(7), "meta": meta(1, 11)}, at(7), at(11)),
    ],
)
def test_times_of_any_form_are_read_and_never_release_a_result_early(read, times, observed, released):
    resource = observation(effectiveDateTime=None, issued=None) | times
    (lab,) = read(resource, zone=ZoneInfo("America/New_York")).facts
    assert lab.observed_at == datetime.fromisoformat(observed)
    assert lab.released_at == datetime.fromisoformat(released or observed)


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"effectiveDateTime": None, "issued": None, "meta": meta(1, 11)}, "neither an effective time"),
        ({"effectiveDateTime": "01/03/2024"}, "effective[x] is not a FHIR date"),
        ({"effectiveDateTime": "2024-02-30"}, "effective[x] is not a FHIR date"),
        ({"status": "done"}, "status"),
        ({"focus": [ref("Patient/fetus")]}, "focus"),
        ({"valueQuantity": None, "hasMember": [ref("Observation/m")]}, "a panel"),
    ],
)
def test_an_observation_that_cannot_be_placed_is_skipped(read, change, cause):
    mapped = read(observation(**change))
    assert not mapped.facts
    assert cause in reasons(mapped)


@pytest.mark.parametrize(
    ("code", "change", "kind"),
    [
        (
            "X",
            {"valueString": "Patchy opacity in the right lower lobe, with no effusion on either side."},
            Note,
        ),
        ("8661-1", {"valueString": "Fever"}, Note),
        ("X", {"valueString": "Neck stiff", "category": [concept("exam", "")]}, Note),
        ("X", {"valueString": "positive"}, Lab),
        (CRP, {"valueString": "The sample was hemolyzed, and the ward has been asked for another."}, Lab),
    ],
)
def test_prose_and_complaints_are_notes_unless_the_code_names_a_lab(read, code, change, kind):
    (fact,) = read(valued(code, **change)).facts
    assert type(fact) is kind
    assert (fact.text if kind is Note else fact.sent_value) == change["valueString"]


@pytest.mark.parametrize(
    ("value", "growth", "organism"),
    [
        ({"valueString": "No growth after 5 days"}, False, None),
        ({"valueCodeableConcept": concept("3092008", SNOMED, "Staphylococcus aureus")}, True, "3092008"),
        ({}, None, None),
    ],
)
def test_a_culture_says_what_grew(read, value, growth, organism):
    mapped = read(valued(BLOOD_CULTURE, **value))
    (culture,) = mapped.facts
    assert (type(culture), culture.item, culture.growth) == (Culture, "blood_culture", growth)
    assert (culture.organism and culture.organism.code) == organism
    assert bool(mapped.skips) == (growth is None)


def test_an_isolate_that_a_culture_report_lists_is_of_that_culture(read):
    listed = report(code=concept(BLOOD_CULTURE), result=[ref("Observation/o"), ref("Observation/s")])
    isolate, susceptibility = (
        valued("X", valueString="Escherichia coli"),
        valued("Y", id="s", valueString="S"),
    )
    culture, lab = read(bundle(isolate, susceptibility, listed)).facts
    assert (culture.item, culture.growth, type(lab)) == ("blood_culture", True, Lab)


def test_a_result_takes_what_it_lacks_from_its_panel_and_report(read):
    bare = {"subject": None, "encounter": None, "effectiveDateTime": None, "issued": None}
    panel = observation(id="panel", valueQuantity=None, hasMember=[ref("Observation/o")], **bare)
    listed = report(result=[ref("Observation/panel"), ref("Observation/absent")])
    mapped = read(bundle(observation(**bare), panel, listed))
    (lab,) = mapped.facts
    assert (lab.subject, lab.visit, lab.observed_at, lab.released_at) == (
        CHILD,
        "Encounter/e",
        hour(9),
        hour(10),
    )
    assert set(mapped.wanted) == {"Observation/absent", "Patient/p", "Encounter/e"}


def test_a_result_takes_nothing_from_another_patients_report(read):
    other = observation(subject=ref("Patient/other"), encounter=None)
    (lab,) = read(bundle(other, report(result=[ref("Observation/o")]))).facts
    assert (lab.subject.value, lab.visit) == ("other", None)


def test_contained_results_stand_and_fall_with_their_report(read, chart):
    first = report(meta=meta(1, 10), contained=[observation(id="a", subject=None)], result=[ref("#a")])
    (lab,) = read(first).facts
    assert (lab.key, lab.reference, lab.subject) == ("ehr|DiagnosticReport/r|#a", "DiagnosticReport/r", CHILD)
    assert values(chart(encounter(), first)) == [120]
    assert (
        values(chart(encounter(), first, first | {"status": "entered-in-error", "meta": meta(2, 12)})) == []
    )
    assert values(chart(encounter(), first, report(meta=meta(2, 12)))) == []
