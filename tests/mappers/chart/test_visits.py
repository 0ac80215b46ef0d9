from datetime import timedelta

import pytest

from tests.hospital import ARRIVAL, Child
from tests.mappers.charts import chart_of, stay_of, values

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
