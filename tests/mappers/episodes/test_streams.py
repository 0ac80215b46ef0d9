import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from msgspec.structs import replace

from mappers.chart.resolve import resolve
from mappers.episodes.builder import StreamBuilder
from mappers.episodes.window import spans
from tests.hospital import Child
from tests.mappers.charts import builder_of, facts_of, numbers, streams_of

A = Child()
SERIES = [A.admit(), A.labs(10, crp=20), A.labs(20, crp=5), A.labs(30, crp=90), A.labs(40, crp=40)]


@pytest.mark.parametrize(("pick", "value"), [("first", 20), ("last", 40), ("minimum", 5), ("maximum", 90)])
def test_the_policy_picks_one_value_of_each_item(pick, value):
    assert numbers(streams_of(*SERIES, labs={"pick": pick})) == {"crp": value}
    assert numbers(streams_of(*SERIES, labs={"pick_by_item": {"crp": pick}})) == {"crp": value}


def test_age_and_sex_come_from_the_patient_and_missing_stays_missing():
    labs = streams_of(A.admit()).labs
    assert {key: round(lab.value, 2) for key, lab in labs.items()} == {"age": 6.12, "sex": 0}


def test_results_from_before_the_lookback_do_not_count():
    messages = A.admit(), A.labs(-200, crp=20), A.labs(-100, wbc=9)
    assert numbers(streams_of(*messages, labs={"lookback_hours": 2})) == {"wbc": 9}


def test_an_implausible_value_is_dropped_or_clipped():
    messages = A.admit(), A.labs(10, temperature=38), A.labs(20, temperature=385)
    assert numbers(streams_of(*messages)) == {"temperature": 38}
    clipped = streams_of(*messages, labs={"outliers": "clip"}).labs["temperature"]
    assert (clipped.value, clipped.clipped) == (builder_of().definition.items["temperature"].high, True)


@pytest.mark.parametrize(
    ("bounds", "expected"), [("limit", {"crp": 0.08}), ("half", {"crp": 0.04}), ("drop", {})]
)
def test_a_bound_follows_the_policy(bounds, expected):
    assert numbers(streams_of(A.admit(), A.labs(10, crp="<0.08"), labs={"bounds": bounds})) == expected


def test_preliminary_results_count_unless_the_task_refuses_them():
    messages = A.admit(), A.labs(10, crp=20, status="P")
    assert numbers(streams_of(*messages)) == {"crp": 20}
    assert numbers(streams_of(*messages, labs={"preliminary": False})) == {}


def test_a_coded_result_beats_a_later_extracted_one_and_each_says_which_it_is():
    streams = streams_of(
        A.admit(), A.labs(10, crp=20), A.note(20, "Wheeze. CRP 35 mg/L, hemoglobin 117 g/L.")
    )
    assert numbers(streams) == {"crp": 20, "hemoglobin": 117}
    assert (streams.labs["crp"].kind, streams.labs["hemoglobin"].kind) == ("coded", "extracted")
    assert (streams.labs["crp"].origin.message_id, streams.labs["hemoglobin"].origin.message_id) == (2, 3)
    assert streams.text == "Wheeze."


def test_a_retracted_result_does_not_come_back_from_a_note_that_quotes_it():
    retraction = A.labs(30, crp="", status="W", observed=10)
    assert (
        numbers(streams_of(A.admit(), A.labs(10, crp=35), A.note(20, "Wheeze. CRP 35 mg/L."), retraction))
        == {}
    )


def test_restricted_notes_stay_out_unless_the_task_admits_them():
    messages = A.admit(), A.document("T02", 10, "D1", "Low mood. CRP 35 mg/L.", confidentiality="R")
    assert (streams_of(*messages).text, numbers(streams_of(*messages))) == ("", {})
    assert streams_of(*messages, text={"restricted": True}).text == "Low mood."


def test_a_value_in_another_unit_than_the_definition_pins_is_missing():
    definition = builder_of().definition
    items = definition.items | {"crp": replace(definition.items["crp"], unit="mg/dL")}
    builder = StreamBuilder(replace(definition, items=items))
    assert numbers(streams_of(A.admit(), A.labs(10, crp=20, wbc=9), builder=builder)) == {"wbc": 9}


def test_the_same_patient_by_hl7_by_fhir_and_in_other_units_has_the_same_streams():
    text = "Chief complaint: dry cough.\nPhysical examination: crackles."
    hl7 = [A.admit(), A.labs(10, crp=25, hemoglobin=117, temperature=37, creatinine=88.4), A.note(20, text)]
    same = {"crp": 25, "hemoglobin": 117, "temperature": 37, "creatinine": 88.4}
    resources = [A.patient(), A.encounter(), A.document_reference(20, text)]
    fhir = resources + [A.observation(10, key, value) for key, value in same.items()]
    other_units = [
        *resources,
        A.observation(10, "crp", 2.5, unit="mg/dL"),
        A.observation(10, "hemoglobin", 11.7, unit="g/dL"),
        A.observation(10, "temperature", 98.6, unit="[degF]"),
        A.observation(10, "creatinine", 1.0, unit="mg/dL", code="2160-0"),
    ]
    expected = streams_of(*hl7)
    assert numbers(expected) == same
    assert "dry cough" in expected.text
    for messages in (fhir, other_units, hl7 + fhir):
        streams = streams_of(*messages)
        assert streams.text == expected.text
        assert {key: (lab.value, lab.unit) for key, lab in streams.labs.items()} == {
            key: (pytest.approx(lab.value, rel=1e-3), lab.unit) for key, lab in expected.labs.items()
        }


KNOWN = [A.admit(), A.labs(10, crp=20, wbc=9), A.note(20, "Dry cough."), A.patient(), A.encounter()]
OTHER = Child("1002", born="20190101", visit="V1001")
RELEASED_LATER = [
    A.labs(61, hemoglobin=90, observed=15),
    A.labs(70, crp=200, status="C", observed=10),
    A.labs(80, wbc="", status="W", observed=10),
    A.note(90, "Mycoplasma confirmed. Temperature 40 C.", observed=5),
    A.note(95, "Wet cough.", status="C", observed=20),
    Child(born="20100101", sex="M").adt("A08", 100),
    OTHER.absorb(A, 110),
    A.adt("A11", 120),
    A.discharge(130, "J15.7"),
    A.observation(15, "creatinine", 300, issued=A.at(140).isoformat()),
]
BUILDER = builder_of()


@settings(max_examples=60)
@given(st.lists(st.sampled_from(RELEASED_LATER), min_size=1))
def test_facts_released_after_the_moment_change_no_stream(later):
    assert streams_of(*KNOWN, *later, minute=60, builder=BUILDER) == streams_of(
        *KNOWN, minute=60, builder=BUILDER
    )


def test_an_amendment_takes_later_versions_but_no_later_results():
    streams = streams_of(*KNOWN, *RELEASED_LATER[:5], minute=60, known_minute=100)
    assert (numbers(streams), streams.text) == ({"crp": 200}, "Wet cough.")


def test_a_value_that_was_only_pending_at_the_moment_does_not_enter_by_amendment():
    messages = A.admit(), A.labs(20, crp="", status="I", observed=10), A.labs(70, crp=20, observed=10)
    assert numbers(streams_of(*messages, minute=60, known_minute=100)) == {}


def test_a_release_time_ahead_of_our_clock_counts_from_its_arrival():
    messages = A.admit(), A.labs(500, crp=20, observed=10)
    facts = [replace(fact, received_at=A.at(30)) for fact in facts_of(*messages)]
    (stay,) = resolve(facts, A.at(31)).stays
    assert numbers(BUILDER.streams(stay, spans(BUILDER.task, stay)[0], A.at(31))) == {"crp": 20}


def test_a_task_anchored_on_an_order_can_stop_at_what_was_observed_by_then():
    window = {"anchor": "blood_culture", "closes_hours": 4, "inputs_end_at_anchor": True}
    messages = A.admit(), A.order(100), A.labs(130, crp=20, observed=90), A.labs(140, wbc=30)
    assert numbers(streams_of(*messages, minute=150, window=window)) == {"crp": 20}
