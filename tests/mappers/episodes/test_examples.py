from datetime import timedelta

import pytest

from mappers.episodes.examples import ever_in_cohort, examples
from tests.hospital import ARRIVAL, Child
from tests.mappers.charts import LATER, builder_of, etc, facts_of, numbers, stay_of

A = Child()
BEGINNING = [A.admit(), A.labs(10, crp=50)]


def outcome_of(*messages, now=LATER, **tables):
    (found,) = examples(builder_of(**tables), facts_of(*BEGINNING, *messages), now)
    return found if isinstance(found, str) else found.labels


def rule(horizon_hours=None, **conditions):
    return {"horizon_hours": horizon_hours, "classes": [{"key": "yes", "name": "Yes", **conditions}]}


def test_the_final_diagnosis_is_the_label():
    assert outcome_of(A.discharge(600, "R50", "J15.700")) == ("sick",)
    assert outcome_of(A.discharge(600, "J18.9")) == ()


@pytest.mark.parametrize(
    ("messages", "now"),
    [
        pytest.param([], LATER, id="not discharged"),
        pytest.param([A.discharge(600)], LATER, id="never coded"),
        pytest.param([A.discharge(600, "J18.9")], ARRIVAL + timedelta(days=3), id="not settled"),
    ],
)
def test_an_outcome_not_yet_knowable_is_no_label(messages, now):
    assert outcome_of(*messages, now=now) == "the outcome is not known"


def test_an_example_has_the_values_of_its_moment_and_not_their_later_corrections():
    later = A.labs(2000, crp=5, status="C", observed=10), A.labs(2100, wbc=9), A.discharge(3000, "J15.7")
    (example,) = examples(builder_of(), facts_of(*BEGINNING, *later), LATER)
    assert (numbers(example.streams), example.moment) == ({"crp": 50}, A.at(10))


def test_a_diagnosis_made_after_the_window_does_not_put_a_stay_into_the_cohort():
    assert "diagnoses" in outcome_of(A.discharge(3000, "J15.7"), cohort={"diagnoses": ["J15"]})


def test_merged_patients_are_one_group():
    survivor = Child("1002")
    stays = [
        *BEGINNING,
        A.discharge(600, "J13"),
        survivor.admit(),
        survivor.labs(5, crp=1),
        survivor.discharge(700, "J13"),
    ]
    found = examples(builder_of(), facts_of(*stays, survivor.absorb(A, 9000)), LATER)
    assert [example.group for example in found] == ["HOSP|1002", "HOSP|1002"]


@pytest.mark.parametrize(
    ("conditions", "event"),
    [
        ({"death": True}, lambda minute: A.adt("A08", minute, pid={29: A.stamp(minute), 30: "Y"})),
        ({"locations": ["ICU*"]}, lambda minute: A.adt("A02", minute, location="ICU")),
        ({"ordered": ["blood_culture"]}, A.order),
    ],
)
def test_an_event_counts_only_inside_the_horizon(conditions, event):
    assert outcome_of(event(100), outcome=rule(2, **conditions)) == ("yes",)
    assert outcome_of(event(130), outcome=rule(2, **conditions)) == ()


@pytest.mark.parametrize(
    ("finding", "status", "expected"),
    [
        ("Escherichia coli", "F", ("yes",)),
        ("Staphylococcus epidermidis", "F", ()),
        ("No growth", "F", ()),
        ("No growth", "P", "the outcome is not known"),
    ],
)
def test_a_culture_labels_by_what_grew(finding, status, expected):
    outcome = rule(120, culture="blood_culture", contaminants=["epidermidis"])
    messages = A.order(20), A.culture(4000, 20, finding, status)
    assert outcome_of(*messages, outcome=outcome, window={"anchor": "blood_culture"}) == expected


@pytest.mark.parametrize(
    ("codes", "expected"),
    [
        (["J45.9"], "asthma"),
        (["J45.901"], "bronchitis"),
        (["J00.x00"], "pharyngitis"),
        (["Z99", "J03.9", "J45"], "tonsillitis"),
        (["K21"], "other"),
    ],
)
def test_the_cough_task_settles_overlapping_codes(codes, expected):
    assert outcome_of(A.discharge(600, *codes), outcome=etc().tasks["cough"].outcome) == (expected,)


def test_a_following_task_is_given_the_true_class_in_training():
    builder = builder_of(follows="cough", outcome=rule(ordered=["blood_culture"]))
    (example,) = examples(
        builder, facts_of(*BEGINNING, A.discharge(600, "J45.9")), LATER, etc().tasks["cough"]
    )
    assert example.streams.given == ("Asthma",)


def test_a_stay_that_left_the_cohort_for_intensive_care_was_still_in_it():
    stay = stay_of(*BEGINNING, A.adt("A02", 100, location="ICU"))
    assert ever_in_cohort(builder_of(cohort={"excluded_locations": ["ICU*"]}), stay)
    assert not ever_in_cohort(builder_of(cohort={"classes": ["emergency"]}), stay)


def found_in(*messages, **tables):
    return list(examples(builder_of(**tables), facts_of(*messages), LATER))


@pytest.mark.parametrize(
    ("conditions", "event"),
    [
        ({"locations": ["ICU*"]}, A.adt("A02", 15, location="ICU")),
        ({"ordered": ["blood_culture"]}, A.order(15)),
        pytest.param({"ordered": ["blood_culture"]}, A.order(590, observed=15), id="told late"),
    ],
)
def test_an_example_is_never_taken_after_its_outcome(conditions, event):
    later = [*(A.labs(minute, crp=200) for minute in range(20, 500, 10)), A.discharge(600)]
    (example,) = found_in(*BEGINNING, event, *later, outcome=rule(**conditions))
    assert (example.labels, example.moment, numbers(example.streams)) == (("yes",), A.at(10), {"crp": 50})
    assert [type(one) for one in found_in(A.admit(), event, *later, outcome=rule(**conditions))] == [str]


def test_a_death_counts_if_only_a_fhir_discharge_tells_of_it():
    def ended(code):
        period = {"start": A.at(0).isoformat(), "end": A.at(600).isoformat()}
        leaving = {"dischargeDisposition": {"coding": [{"code": code}]}}
        return A.patient(), A.encounter(status="finished", period=period, hospitalization=leaving)

    assert outcome_of(*ended("exp"), outcome=rule(death=True)) == ("yes",)
    assert outcome_of(*ended("home"), outcome=rule(death=True)) == ()


@pytest.mark.parametrize(("disposition", "expected"), [("20", ("yes",)), ("01", ())])
def test_the_disposition_decides_a_death_that_is_dated_after_the_discharge(disposition, expected):
    left = A.adt("A03", 620, pv1={36: disposition, 45: A.stamp(600)}, pid={29: A.stamp(605), 30: "Y"})
    assert outcome_of(left, outcome=rule(death=True)) == expected


def test_a_death_does_not_label_an_old_walk_in_that_was_never_discharged():
    died = A.message("ADT^A31", 90_000, pid={29: A.stamp(90_000), 30: "Y"})
    messages = A.adt("A04", kind="E"), A.labs(10, crp=50), died
    assert found_in(*messages, outcome=rule(death=True)) == ["the outcome is not known"]
    within = [found_in(*messages, outcome=rule(hours, death=True))[0].labels for hours in (720, 2000)]
    assert within == [(), ("yes",)]


@pytest.mark.parametrize(
    "conditions", [{"death": True}, {"locations": ["ICU"]}, {"patient_class": "inpatient"}]
)
@pytest.mark.parametrize(("admitted_at", "expected"), [(200, ("yes",)), (5000, ())])
def test_an_emergency_visit_goes_on_in_the_admission_that_came_of_it(conditions, admitted_at, expected):
    ward = Child(arrival=A.at(admitted_at), visit="W1")
    found = found_in(
        A.adt("A04", kind="E"),
        A.labs(10, crp=50),
        A.adt("A03", 180, kind="E", pv1={45: A.stamp(180)}),
        ward.admit(),
        ward.adt("A02", 900, location="ICU"),
        ward.adt("A03", 3000, location="ICU", pv1={36: "20", 45: ward.stamp(3000)}),
        outcome=rule(720, **conditions),
    )
    assert found[0].labels == expected


@pytest.mark.parametrize(
    ("first", "expected"), [("No growth", "the outcome is not known"), ("Escherichia coli", ("yes",))]
)
def test_cultures_are_not_negative_while_one_is_pending(first, expected):
    messages = A.order(20), A.culture(4000, 20, first), A.culture(4000, 50, "No growth", "P")
    outcome = rule(120, culture="blood_culture")
    assert outcome_of(*messages, outcome=outcome, window={"anchor": "blood_culture"}) == expected


def test_the_class_for_all_other_stays_comes_last_wherever_it_is_listed():
    classes = [
        {"key": "home", "name": "Home", "otherwise": True},
        {"key": "icu", "name": "ICU", "locations": ["ICU"]},
    ]
    outcome = {"shape": "multiclass", "classes": classes}
    assert outcome_of(A.adt("A02", 100, location="ICU"), A.discharge(600), outcome=outcome) == ("icu",)
    assert outcome_of(A.discharge(600), outcome=outcome) == ("home",)


def test_word_of_an_undated_death_after_the_discharge_is_no_negative():
    messages = A.discharge(600), A.adt("A08", 9000, pid={30: "Y"})
    assert outcome_of(*messages, outcome=rule(death=True)) == "the outcome is not known"
