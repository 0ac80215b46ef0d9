import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mappers.chart.resolve import resolve
from mappers.episodes.window import spans
from tests.hospital import Child
from tests.mappers.charts import LATER, builder_of, facts_of, numbers, stay_of, values

A = Child()


def crp(minute, value, status):
    return A.labs(minute, crp=value, status=status, observed=10)


def texts(stay):
    return sorted(note.text for note in stay.notes)


@pytest.mark.parametrize(
    ("status", "value", "expected"),
    [
        *[(status, 7, [7]) for status in ("F", "C", "A", "B", "V")],
        *[(status, 7, [50]) for status in ("P", "R", "S")],
        *[(status, "", [50]) for status in ("U", "I", "N", "O")],
        *[(status, "", []) for status in ("D", "W", "X")],
        ("C", "hemolyzed", []),
        ("C", '""', []),
    ],
)
def test_each_status_does_to_a_final_result_what_the_standard_says(status, value, expected):
    stay = stay_of(A.admit(), crp(20, 50, "F"), crp(30, value, status))
    assert values(stay) == [("crp", number) for number in expected]


def test_status_u_makes_the_earlier_value_final():
    (lab,) = stay_of(A.admit(), crp(20, 50, "P"), crp(30, "", "U")).labs
    assert (lab.value, lab.status) == (50, "final")


def test_a_late_copy_of_the_original_does_not_undo_its_correction():
    assert values(stay_of(A.admit(), crp(30, 7, "C"), crp(20, 50, "F"))) == [("crp", 7)]


def test_a_correction_may_change_the_time_of_collection():
    messages = (
        A.labs(20, crp=50, order="O1", observed=10),
        A.labs(30, crp=7, order="O1", observed=12, status="C"),
    )
    assert values(stay_of(A.admit(), *messages)) == [("crp", 7)]


@pytest.mark.parametrize("status", ["F", "R"])
def test_a_monitors_readings_under_one_order_number_all_stand(status):
    readings = [A.labs(at, temperature=37 + at / 10, order="MONITOR", status=status) for at in (10, 20)]
    assert values(stay_of(A.admit(), *readings)) == [("temperature", 38), ("temperature", 39)]


@pytest.mark.parametrize(("status", "expected"), [("F", [("crp", 7)]), ("W", [])])
def test_a_version_with_another_time_replaces_all_its_preliminary_ones(status, expected):
    early = [A.labs(minute, crp=minute, order="O1", status="P") for minute in (20, 30)]
    assert values(stay_of(A.admit(), *early, A.labs(40, crp=7, order="O1", status=status))) == expected


@pytest.mark.parametrize(("first", "then", "expected"), [("F", "C", [7]), ("P", "F", [7]), ("F", "W", [])])
@pytest.mark.parametrize(
    ("old", "new"),
    [(b"O1001-10", b"OTHER"), (b"PANEL", b"CRP"), (b"^LN||", b"^LN|1|"), (b"|EHR|", b"|LIS|")],
)
def test_a_later_version_under_another_order_number_sub_id_or_sender_still_acts(
    first, then, expected, old, new
):
    stay = stay_of(A.admit(), crp(20, 50, first), crp(30, 7, then).replace(old, new))
    assert values(stay) == [("crp", number) for number in expected]


def test_a_cancelled_duplicate_test_leaves_the_one_that_was_done():
    duplicate = A.labs(30, crp="", status="X", order="OTHER", observed=10)
    assert values(stay_of(A.admit(), crp(20, 50, "F"), duplicate)) == [("crp", 50)]


@pytest.mark.parametrize(("status", "expected"), [("C", [("crp", 7)]), ("W", [])])
def test_a_correction_stands_when_the_clock_was_put_back_after_its_original(status, expected):
    assert values(stay_of(A.admit(), crp(70, 50, "F"), crp(30, 7, status))) == expected
    assert values(stay_of(A.admit(), crp(200, 50, "F"), crp(30, 7, status))) == [("crp", 50)]


@pytest.mark.parametrize(
    ("status", "listed", "expected"),
    [
        ("C", "Escherichia coli", ["Escherichia coli"]),
        ("C", "No growth", [None]),
        ("D", "", []),
        ("P", "No growth", ["Escherichia coli", "Staphylococcus aureus"]),
        ("U", "", ["Escherichia coli", "Staphylococcus aureus"]),
    ],
)
def test_isolates_with_no_sub_id_are_replaced_as_a_unit(status, listed, expected):
    code = "600-7^Blood culture^LN"
    both = [f"OBX|1|ST|{code}||{name}||||||F" for name in ("Escherichia coli", "Staphylococcus aureus")]
    stay = stay_of(A.admit(), A.oru(20, *both, observed=10, code=code), A.culture(30, 10, listed, status))
    assert [one.organism and one.organism.display for one in stay.cultures] == expected


def test_a_cancelled_order_voids_its_results():
    cancelled = A.oru(30, order="O1", observed=10).rstrip(b"\r") + b"|||X\r"
    assert values(stay_of(A.admit(), A.labs(20, crp=50, order="O1", observed=10), cancelled)) == []


def test_an_order_stands_until_it_is_cancelled():
    assert [order.item for order in stay_of(A.admit(), A.order(10)).orders] == ["blood_culture"]
    assert stay_of(A.admit(), A.order(10), A.order(20, control="CA", observed=10)).orders == []


@pytest.mark.parametrize("corrected_by", ["hl7", "fhir"])
def test_a_result_that_came_both_ways_is_corrected_by_either(corrected_by):
    correction = A.observation(10, "crp", 7, status="corrected", meta={"lastUpdated": A.at(30).isoformat()})
    both = A.admit(), A.patient(), A.encounter(), crp(10, 50, "F"), A.observation(10, "crp", 50)
    assert values(stay_of(*both, crp(30, 7, "C") if corrected_by == "hl7" else correction)) == [("crp", 7)]


def test_an_observation_entered_in_error_is_retracted():
    retracted = A.observation(
        10, "crp", 50, status="entered-in-error", meta={"lastUpdated": A.at(30).isoformat()}
    )
    assert values(stay_of(A.patient(), A.encounter(), retracted, A.observation(10, "crp", 50))) == []


@pytest.mark.parametrize(
    ("later", "expected"),
    [
        pytest.param(
            [A.document("T06", 20, "D2", "Also wheeze.", parent="D1")],
            ["Also wheeze.", "Cough."],
            id="addendum",
        ),
        pytest.param([A.document("T10", 20, "D2", "Fever.", parent="D1")], ["Fever."], id="replacement"),
        pytest.param([A.document("T08", 20, "D1", "Dry cough.")], ["Dry cough."], id="edit"),
        pytest.param([A.document("T03", 20, "D1", completion="LA")], ["Cough."], id="status change"),
        pytest.param([A.document("T11", 20, "D1")], [], id="cancellation"),
        pytest.param(
            [A.document("T06", 20, "D2", "Also wheeze.", parent="D1"), A.document("T11", 30, "D1")],
            [],
            id="cancellation with its addendum",
        ),
    ],
)
def test_documents_follow_their_events(later, expected):
    assert texts(stay_of(A.admit(), A.document("T02", 10, "D1", "Cough."), *later)) == expected


def test_a_corrected_report_replaces_all_its_lines():
    corrected = A.note(20, "Clear.", status="C", observed=10)
    assert texts(stay_of(A.admit(), A.note(10, "Left.\nRight.\nBoth."), corrected)) == ["Clear."]


B = Child("1002", visit="V1001")
STORY = [
    A.adt("A04", kind="E"),
    A.labs(11, crp=50, wbc=9, status="P", observed=10),
    A.note(12, "Dry cough. Temperature 38.5 C."),
    A.labs(20, crp=52, wbc=9, observed=10),
    A.document("T02", 25, "D1", "Crackles."),
    A.admit(30),
    A.labs(40, crp=5.2, status="C", observed=10),
    A.labs(45, hemoglobin=110),
    B.absorb(A, 50),
    B.labs(55, hemoglobin=120, creatinine=40),
    A.labs(60, hemoglobin="", status="W", observed=45),
    B.document("T10", 65, "D2", "No crackles.", parent="D1"),
    B.discharge(600),
    B.adt("A13", 610),
]
BUILDER = builder_of(labs={"pick": "minimum"})


@settings(max_examples=150)
@given(st.lists(st.sampled_from(STORY), max_size=10).flatmap(lambda again: st.permutations(STORY + again)))
def test_any_order_and_repetition_of_messages_gives_the_same_streams(messages):
    (stay,) = resolve(facts_of(*messages), LATER).stays
    streams = BUILDER.streams(stay, spans(BUILDER.task, stay)[0], A.at(700))
    assert numbers(streams) == {
        "crp": 5.2,
        "wbc": 9,
        "temperature": 38.5,
        "hemoglobin": 120,
        "creatinine": 40,
    }
    assert streams.text == "No crackles.\nDry cough."
    assert (stay.person.identity.identifiers[0].value, stay.arrived_at, stay.ended_at) == (
        "1002",
        A.at(0),
        None,
    )
