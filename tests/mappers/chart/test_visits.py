from datetime import timedelta

import pytest
from msgspec.structs import replace

from mappers.chart.census import census
from mappers.chart.resolve import resolve
from tests.hospital import ARRIVAL, Child
from tests.mappers.charts import chart_of, facts_of, stay_of, values

A = Child()


def classes(stay):
    return list(dict.fromkeys(kind for _, kind in stay.visit.classes))


def test_a_result_before_its_admission_is_joined_once_both_are_there():
    assert chart_of(A.labs(10, crp=5)).stays == ()
    assert values(stay_of(A.labs(10, crp=5), A.admit())) == [("crp", 5)]


def test_a_result_that_states_the_admission_time_stands_in_for_the_admission():
    result = A.labs(10, crp=5).replace(b"V1001", b"V1001" + b"|" * 25 + A.stamp(0).encode())
    assert stay_of(result).arrived_at == ARRIVAL


@pytest.mark.parametrize("late", [A.adt("A08", 700), A.admit(700), A.adt("A02", 700)])
def test_nothing_but_a_cancellation_reopens_a_discharged_stay(late):
    resent = late.replace(b"EVN||" + A.stamp(700).encode(), b"EVN||" + A.stamp(0).encode())
    assert stay_of(A.admit(), A.discharge(600), resent).ended_at == A.at(600)


def test_an_admission_sent_again_with_a_new_event_time_does_not_reopen_the_stay():
    assert stay_of(A.admit(), A.discharge(600), A.admit(5000)).ended_at == A.at(600)


def test_a_cancelled_discharge_reopens_the_stay_even_if_updates_repeat_the_old_time():
    stale = A.adt("A08", 700, pv1={45: A.stamp(600)})
    assert stay_of(A.admit(), A.discharge(600), A.adt("A13", 650), stale).ended_at is None
    assert stay_of(A.admit(), A.discharge(600), A.adt("A13", 650), A.discharge(900)).ended_at == A.at(900)


@pytest.mark.parametrize("becomes", ["A01", "A06"])
def test_an_emergency_visit_that_becomes_an_admission_is_one_stay_from_its_arrival(becomes):
    admitted = A.adt(becomes, 120, pv1={44: A.stamp(120)})
    updated = A.adt("A08", 200, pv1={44: A.stamp(120)})
    stay = stay_of(A.adt("A04", kind="E"), A.labs(10, crp=5), admitted, updated)
    assert (stay.arrived_at, classes(stay), values(stay)) == (
        ARRIVAL,
        ["emergency", "inpatient"],
        [("crp", 5)],
    )


def test_an_admission_under_a_new_number_keeps_the_emergency_visits_results():
    ward = Child(visit="V2")
    change = ward.message("ADT^A06", 120, "MRG|||||V1001", "PV1|1|I|WARD" + "|" * 16 + "V2")
    stay = stay_of(A.adt("A04", kind="E"), A.labs(10, crp=5), change, ward.labs(130, wbc=9))
    assert (stay.visit.names, stay.arrived_at, values(stay)) == (("V2",), ARRIVAL, [("crp", 5), ("wbc", 9)])


def test_an_admission_after_the_emergency_rooms_discharge_continues_the_stay():
    messages = A.adt("A04", kind="E"), A.discharge(100), A.admit(110, pv1={44: A.stamp(110)})
    assert stay_of(*messages).ended_at is None


def test_a_cancelled_admission_is_no_stay_and_an_update_does_not_revive_it():
    assert chart_of(A.admit(), A.adt("A11", 30), A.adt("A08", 40), A.labs(50, crp=5)).stays == ()


def test_an_admission_entered_again_after_its_cancellation_stands():
    assert stay_of(A.admit(), A.adt("A11", 30), A.admit(40)).arrived_at == ARRIVAL


def test_cancelling_the_admission_leaves_the_emergency_visit_however_often_it_is_sent():
    cancel = A.adt("A11", 130)
    assert classes(stay_of(A.adt("A04", kind="E"), A.admit(120), cancel, cancel)) == ["emergency"]


def test_a_cancelled_transfer_takes_back_the_location():
    stay = stay_of(A.admit(), A.adt("A02", 60, location="ICU"), A.adt("A12", 70))
    assert {place for _, place in stay.visit.locations} == {"WARD"}


def test_a_planned_visit_begins_only_with_the_admission():
    assert chart_of(A.adt("A05", -600), A.adt("A08", -500)).stays == ()
    assert chart_of(A.adt("A05", -600), A.adt("A38", -500), A.adt("A08", -400)).stays == ()
    assert stay_of(A.adt("A05", -600, pv1={44: A.stamp(-100)}), A.admit()).arrived_at == ARRIVAL


def test_an_update_corrects_the_time_of_admission():
    assert stay_of(A.admit(), A.adt("A08", 30, pv1={44: A.stamp(-45)})).arrived_at == A.at(-45)


def test_death_ends_the_stay():
    assert stay_of(A.admit(), A.adt("A08", 300, pid={29: A.stamp(280), 30: "Y"})).ended_at == A.at(280)


def test_merged_visits_are_one():
    twin = Child(visit="V2")
    merge = twin.message("ADT^A42", 60, f"MRG|{A.identifiers}||||V1001", "PV1|1|I" + "|" * 17 + "V2")
    stay = stay_of(A.admit(), A.labs(10, crp=5), twin.admit(), twin.labs(20, wbc=9), merge)
    assert (stay.visit.names, values(stay)) == (("V2",), [("crp", 5), ("wbc", 9)])


def test_merged_accounts_are_one_stay_where_accounts_name_the_visits():
    old, new = Child(visit=""), Child(visit="")
    old.account, new.account = "AC1", "AC2"
    messages = [old.admit(), old.labs(10, crp=5), new.admit(), new.labs(20, wbc=9)]
    assert sorted(map(values, chart_of(*messages).stays)) == [[("crp", 5)], [("wbc", 9)]]
    merge = new.message("ADT^A41", 60, f"MRG|{old.identifiers}||AC1")
    assert values(stay_of(*messages, merge)) == [("crp", 5), ("wbc", 9)]


def test_a_result_with_no_visit_number_joins_the_one_visit_that_fits_its_time():
    later = Child(visit="V2", arrival=ARRIVAL + timedelta(days=10))
    bare = Child(visit="")
    chart = chart_of(
        A.admit(), A.discharge(600), later.admit(), bare.labs(10, crp=5), bare.labs(14410, crp=70)
    )
    assert [values(stay) for stay in chart.stays] == [[("crp", 5)], [("crp", 70)]]


def test_a_result_that_fits_two_visits_joins_neither():
    chart = chart_of(A.admit(), Child(visit="V2").admit(), Child(visit="").labs(10, crp=5))
    assert [values(stay) for stay in chart.stays] == [[], []]
    assert len(chart.unplaced) >= 1


def test_a_result_of_another_visit_never_joins_this_one():
    assert values(stay_of(A.admit(), Child(visit="V2").labs(10, crp=5))) == []


def test_a_feed_with_no_visit_numbers_at_all_gives_one_stay_for_each_admission():
    first, second = Child(visit=""), Child(visit="", arrival=ARRIVAL + timedelta(days=10))
    messages = (
        first.admit(),
        first.labs(10, crp=5),
        first.discharge(600),
        second.admit(),
        second.labs(10, crp=70),
    )
    stays = chart_of(*messages).stays
    assert [(stay.ended_at, values(stay)) for stay in stays] == [
        (A.at(600), [("crp", 5)]),
        (None, [("crp", 70)]),
    ]


def test_a_later_list_of_diagnoses_replaces_the_earlier():
    stay = stay_of(A.admit(), A.discharge(600, "J18.9"), A.adt("A08", 900, "DG1|1||J15.7^^I10|||F"))
    assert [diagnosis.codes[0].code for diagnosis in stay.diagnoses] == ["J15.7"]


def test_a_fhir_encounter_that_changes_its_class_in_place_has_each_class_from_its_own_time():
    emergency = A.encounter(meta={"lastUpdated": A.at(1).isoformat()})
    emergency["class"]["code"] = "EMER"
    versions = A.patient(), A.encounter(meta={"lastUpdated": A.at(120).isoformat()}), emergency
    assert classes(stay_of(*versions, known_at=A.at(60))) == ["emergency"]
    assert (classes(stay_of(*versions)), stay_of(*versions).arrived_at) == (
        ["emergency", "inpatient"],
        ARRIVAL,
    )


def test_an_update_with_only_the_day_of_admission_leaves_its_time():
    day = {44: f"{ARRIVAL:%Y%m%d}"}
    assert stay_of(A.admit(pv1=day), A.adt("A08", 30, pv1=day)).arrived_at == ARRIVAL


def test_a_transfer_cancelled_late_leaves_the_discharge_and_the_change_of_class():
    moved = A.adt("A04", kind="E"), A.adt("A02", 30, kind="E", location="ICU")
    stay = stay_of(*moved, A.adt("A06", 60, location="ICU"), A.discharge(600), A.adt("A12", 700))
    assert (stay.ended_at, classes(stay)) == (A.at(600), ["emergency", "inpatient"])
    assert "ICU" not in [location for _, location in stay.visit.locations]


def test_cancelling_the_admission_leaves_an_emergency_visit_that_began_with_an_a01():
    stay = stay_of(A.admit(kind="E"), A.admit(120), A.adt("A11", 130))
    assert (stay.arrived_at, classes(stay)) == (ARRIVAL, ["emergency"])


@pytest.mark.parametrize("first", [A.adt("A04", kind="E"), A.adt("A04", kind="O"), A.admit()])
def test_a_number_used_again_weeks_after_a_discharge_starts_anew(first):
    again = Child(arrival=ARRIVAL + timedelta(days=30))
    stay = stay_of(first, A.discharge(300, "J15.7"), again.admit())
    assert (stay.arrived_at, stay.ended_at, classes(stay)) == (again.arrival, None, ["inpatient"])
    assert not stay.diagnoses


@pytest.mark.parametrize("taken_back", [A.adt("A13", 700), A.adt("A08", 700, pv1={36: "01"})])
def test_a_death_that_only_a_disposition_gave_goes_with_the_disposition(taken_back):
    died = A.admit(), A.adt("A03", 600, pv1={36: "20", 45: A.stamp(600)})
    other_visit = Child(visit="V0", arrival=ARRIVAL - timedelta(days=9)).adt("A08", 20000, pv1={36: "01"})
    assert chart_of(*died, other_visit).people[0].died_at == A.at(600)
    assert chart_of(*died, taken_back).people[0].died_at is None
    assert chart_of(*died, A.adt("A08", 650, pid={29: A.stamp(590)}), taken_back).people[0].died_at


@pytest.mark.parametrize("visit", ["V2", ""])
def test_an_admission_whose_discharge_was_lost_takes_no_results_from_the_next(visit):
    first = Child(visit=visit and "V1")
    second = Child(visit=visit, arrival=ARRIVAL + timedelta(days=10))
    result = Child(visit="").labs(14410, crp=70)
    stays = chart_of(first.admit(), second.admit(), result, second.discharge(600)).stays
    assert [(values(stay), stay.ended_at) for stay in stays] == [([], None), ([("crp", 70)], second.at(600))]


def test_results_that_fit_no_visit_while_the_patient_is_here_are_shown_to_the_operator():
    stray = Child(visit="LAB7").labs(10, crp=5)
    assert census(chart_of(A.admit(), stray))[0].problems == ("left out for fitting no visit: message 2",)
    assert census(chart_of(A.admit(), A.discharge(5), stray))[0].problems == ()


def test_an_admission_that_is_hours_ahead_of_the_clock_is_shown_to_the_operator():
    facts = [replace(fact, received_at=A.at(-480)) for fact in facts_of(A.admit())]
    (problem,) = census(resolve(facts, A.at(-480)))[0].problems
    assert "timezone" in problem
    assert census(resolve(facts, A.at(-5)))[0].problems == ()


@pytest.mark.parametrize(
    "empty", ["00010101", "18991230000000", "190001010000", "19700101000000", "99991231"]
)
def test_a_databases_empty_time_is_no_arrival_discharge_death_or_report_time(empty):
    fields = {"pv1": {44: empty, 45: empty}, "pid": {29: empty}}
    corrected = A.labs(200, crp=7, observed=10, status="C")
    corrected = corrected.replace(f"|{A.stamp(200)}\r".encode(), f"|{empty}\r".encode())
    stay = stay_of(A.admit(**fields), A.adt("A08", 5, **fields), A.labs(10, crp=50), corrected)
    assert (stay.arrived_at, stay.ended_at, values(stay)) == (ARRIVAL, None, [("crp", 7)])


def part(name, start, end, kind):
    period = {"start": A.at(start).isoformat(), "end": A.at(end).isoformat()}
    whole = {"reference": "Encounter/e1001"}
    return A.encounter(id=name, identifier=[], status="finished", period=period, partOf=whole) | {
        "class": {"code": kind}
    }


def test_the_parts_of_an_encounter_are_one_stay_that_outlasts_them():
    in_ward = A.observation(70, "crp", 5, encounter={"reference": "Encounter/ward"})
    stay = stay_of(
        A.patient(), A.encounter(), part("ed", -90, 0, "EMER"), part("ward", 60, 90, "IMP"), in_ward
    )
    assert (stay.visit.names, stay.arrived_at, stay.ended_at) == (
        ("V1001", "Encounter/e1001"),
        A.at(-90),
        None,
    )
    assert (classes(stay), values(stay)) == (["emergency", "inpatient"], [("crp", 5)])


def test_a_newborns_encounter_is_its_own_though_it_is_part_of_the_mothers():
    baby = Child("2002")
    chart = chart_of(
        A.patient(), A.encounter(), baby.patient(), baby.encounter(partOf={"reference": "Encounter/e1001"})
    )
    assert [stay.visit.names[0] for stay in chart.stays] == ["V1001", "V2002"]


def test_an_encounter_with_another_number_is_the_hl7_visit_that_began_with_it():
    messages = A.admit(), A.labs(10, crp=5), A.patient(), A.observation(20, "wbc", 9)
    assert values(stay_of(*messages, A.encounter(identifier=[]))) == [("crp", 5), ("wbc", 9)]
    assert (
        len(chart_of(*messages, A.encounter(identifier=[], period={"start": A.at(300).isoformat()})).stays)
        == 2
    )


def test_a_result_with_only_a_date_joins_the_visit_of_that_day():
    dated = A.observation(20, "wbc", 9, effectiveDateTime="2026-03-01")
    del dated["encounter"]
    assert values(stay_of(A.admit(), A.patient(), dated)) == [("wbc", 9)]
