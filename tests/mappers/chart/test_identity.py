from datetime import date

import pytest
from msgspec.structs import replace

from mappers.chart.census import census
from mappers.chart.resolve import resolve
from mappers.facts import Merge
from tests.hospital import Child
from tests.mappers.charts import LATER, chart_of, facts_of, stay_of, values

A, B, C = Child("1001"), Child("1002"), Child("1003")


def record_numbers(chart):
    return [[name.value for name in person.identity.identifiers] for person in chart.people]


def by_visit(chart):
    return {
        stay.visit.names[0]: (stay.person.identity.identifiers[0].value, values(stay)) for stay in chart.stays
    }


def test_one_number_under_two_authorities_is_two_patients():
    other = Child("1001")
    other.identifiers = "1001^^^CLINIC^MR"
    chart = chart_of(A.admit(), other.admit(), other.labs(10, crp=99))
    assert {stay.person.identity.identifiers[0].authority: values(stay) for stay in chart.stays} == {
        "HOSP": [],
        "CLINIC": [("crp", 99)],
    }


def test_several_repeats_of_pid_3_are_one_patient():
    by_lab_number = Child("1001")
    by_lab_number.identifiers = "L7^^^LAB^PI"
    stay = stay_of(by_lab_number.labs(10, crp=5), Child("1001", also="L7^^^LAB^PI").admit())
    assert values(stay) == [("crp", 5)]
    assert [name.value for name in stay.person.identity.identifiers] == ["1001", "L7"]


@pytest.mark.parametrize(
    "shared_number", ["123-45-6789^^^USSSA^SS", "77^^^INSURER^MB", "0000000000^^^NHS^NH"]
)
def test_twins_who_share_a_parents_number_or_a_placeholder_stay_apart(shared_number):
    chart = chart_of(Child("1001", also=shared_number).admit(), Child("1002", also=shared_number).admit())
    assert record_numbers(chart) == [["1001"], ["1002"]]
    assert not any(person.identity.held for person in chart.people)


def test_two_record_numbers_linked_by_a_mistyped_national_number_are_held_until_it_is_corrected():
    clash = [Child("1001", also="55^^^NHS^NH").admit(), Child("1002", also="55^^^NHS^NH").admit()]
    (person,) = chart_of(*clash).people
    assert "two record numbers" in person.identity.held

    settled = chart_of(*clash, Child("1002", also="56^^^NHS^NH").adt("A08", 30))
    assert record_numbers(settled) == [["1001", "55"], ["1002", "56"]]
    assert not any(person.identity.held for person in settled.people)


def test_a_merge_gives_the_visits_to_the_survivor_from_the_time_that_it_is_known():
    messages = [A.admit(), A.labs(10, crp=5), B.absorb(A, 60)]
    assert by_visit(chart_of(*messages, known_at=A.at(59))) == {"V1001": ("1001", [("crp", 5)])}
    assert by_visit(chart_of(*messages)) == {"V1001": ("1002", [("crp", 5)])}


def test_a_result_sent_under_the_retired_number_reaches_the_survivor():
    assert by_visit(chart_of(A.admit(), B.absorb(A, 60), A.labs(90, crp=5))) == {
        "V1001": ("1002", [("crp", 5)])
    }


def test_the_survivors_birth_date_stands_after_a_merge():
    unknown = Child("1001", born="19000101")
    stay = stay_of(unknown.admit(), B.absorb(unknown, 60), unknown.adt("A08", 90))
    assert (stay.person.birth_date, stay.person.identity.held) == (date(2020, 1, 15), None)


@pytest.mark.parametrize(
    ("merges", "survivor"),
    [
        pytest.param([B.absorb(A, 60), B.absorb(A, 70)], "1002", id="repeated"),
        pytest.param([A.absorb(A, 60)], "1001", id="into itself"),
        pytest.param([B.absorb(A, 60), C.absorb(B, 70)], "1003", id="chained"),
        pytest.param([C.absorb(B, 70), B.absorb(A, 60)], "1003", id="chained out of order"),
    ],
)
def test_harmless_merges_leave_one_survivor(merges, survivor):
    chart = chart_of(A.admit(), *merges)
    assert record_numbers(chart) == [[survivor]]
    assert chart.people[0].identity.held is None


def test_one_message_merges_several_pairs():
    d = Child("1004")
    pairs = B.message(
        "ADT^A40", 60, f"MRG|{A.identifiers}", f"PID|2||{d.identifiers}", f"MRG|{C.identifiers}"
    )
    assert by_visit(chart_of(A.admit(), C.admit(), pairs)) == {"V1001": ("1002", []), "V1003": ("1004", [])}


@pytest.mark.parametrize(
    ("merges", "reason"),
    [
        pytest.param([B.absorb(A, 60), A.absorb(B, 70)], "cycle", id="reversed"),
        pytest.param([B.absorb(A, 60), C.absorb(B, 70), A.absorb(C, 80)], "cycle", id="ring"),
        pytest.param([B.absorb(A, 60), C.absorb(A, 70)], "two record numbers", id="two survivors"),
    ],
)
def test_contradictory_merges_are_held_for_review(merges, reason):
    chart = chart_of(A.admit(), *merges)
    (presence,) = census(chart)
    assert reason in chart.people[0].identity.held
    assert reason in presence.problems[0]


def test_a_merge_that_repeats_the_shared_national_number_keeps_it():
    old, new = Child("1001", also="55^^^NHS^NH"), Child("1002", also="55^^^NHS^NH")
    chart = chart_of(old.admit(), new.absorb(old, 60))
    assert (record_numbers(chart), chart.people[0].identity.held) == ([["1002", "55"]], None)


def test_changing_a_national_number_never_takes_over_the_patient_who_really_has_it():
    owner, mistyped = Child("1001", also="55^^^NHS^NH"), Child("1002", also="56^^^NHS^NH")
    chart = chart_of(owner.admit(), mistyped.admit(), mistyped.message("ADT^A47", 60, "MRG|55^^^NHS^NH"))
    assert all(
        stay.person.identity.held or stay.visit.names == (f"V{stay.person.identity.identifiers[0].value}",)
        for stay in chart.stays
    )
    assert len(chart.stays) == 2


def test_an_identifier_change_renumbers_the_patient():
    change = B.message("ADT^A47", 60, f"MRG|{A.identifiers}")
    assert by_visit(chart_of(A.admit(), A.labs(10, crp=5), change)) == {"V1001": ("1002", [("crp", 5)])}


def test_an_undone_merge_stays_undone_when_the_old_message_is_replayed():
    facts = facts_of(A.admit(), B.admit(), B.absorb(A, 60))
    (merge,) = [fact for fact in facts if isinstance(fact, Merge)]
    undoing = replace(merge, undone=True, version=(A.at(90).timestamp(),), message_id=4)
    chart = resolve([*facts, undoing, replace(merge, message_id=5)], LATER)
    assert by_visit(chart) == {"V1001": ("1001", []), "V1002": ("1002", [])}


def test_a_moved_visit_takes_its_results_and_leaves_the_others():
    second = Child("1001", visit="V9")
    move = B.message("ADT^A45", 60, f"MRG|{A.identifiers}||||V9", "PV1|1|I" + "|" * 17 + "V9")
    chart = chart_of(A.admit(), A.labs(10, crp=5), second.admit(), second.labs(20, crp=70), move)
    assert by_visit(chart) == {"V1001": ("1001", [("crp", 5)]), "V9": ("1002", [("crp", 70)])}


def test_a_result_with_the_right_number_and_another_birth_date_is_left_out_and_reported():
    chart = chart_of(A.admit(), A.labs(10, crp=5), Child("1001", born="19500101").labs(20, wbc=30))
    assert values(chart.stays[0]) == [("crp", 5)]
    assert census(chart)[0].problems == ("left out for another birth date: message 3",)


def test_results_survive_the_correction_of_a_birth_date():
    stay = stay_of(A.admit(), A.labs(10, crp=5), Child("1001", born="20200511").adt("A08", 30))
    assert (stay.person.birth_date, values(stay)) == (date(2020, 5, 11), [("crp", 5)])


def test_a_null_clears_a_stored_value_and_an_empty_field_does_not():
    assert stay_of(A.admit(), A.adt("A08", 30, pid={8: ""})).person.sex == "female"
    assert stay_of(A.admit(), A.adt("A08", 30, pid={8: '""'})).person.sex is None


def test_hl7_and_fhir_join_on_the_record_number():
    stay = stay_of(A.admit(), A.labs(10, crp=5), A.patient(), A.encounter(), A.observation(20, "wbc", 9))
    assert values(stay) == [("crp", 5), ("wbc", 9)]
    assert stay.visit.names == ("V1001", "Encounter/e1001")


def test_a_fhir_patient_with_the_same_number_and_another_birth_date_is_held():
    assert "birth dates" in stay_of(A.admit(), A.patient() | {"birthDate": "1950-01-01"}).person.identity.held


def test_an_observation_moved_to_another_patient_leaves_the_first():
    first = A.observation(20, "wbc", 9, meta={"lastUpdated": A.at(20).isoformat()})
    moved = B.observation(20, "wbc", 9, id=first["id"], meta={"lastUpdated": A.at(40).isoformat()})
    chart = chart_of(A.patient(), A.encounter(), B.patient(), B.encounter(), moved, first)
    assert by_visit(chart) == {"V1001": ("1001", []), "V1002": ("1002", [("wbc", 9)])}


@pytest.mark.parametrize("unknown", ["99991231", "00010101", "19000101"])
def test_a_placeholder_birth_date_casts_no_doubt_on_the_real_one(unknown):
    stay = stay_of(Child(born=unknown).admit(), Child().labs(10, crp=5))
    assert (str(stay.person.birth_date), values(stay)) == ("2020-01-15", [("crp", 5)])


def test_an_authority_of_the_site_is_the_same_in_any_letter_case():
    result = Child().labs(10, crp=5).replace(b"^HOSP^", b"^Hosp^")
    assert values(stay_of(Child().admit(), result)) == [("crp", 5)]
