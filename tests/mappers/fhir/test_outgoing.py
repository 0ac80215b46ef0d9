import json
from xml.etree import ElementTree
from zoneinfo import ZoneInfo

import pytest
from msgspec.structs import replace

from mappers.errors import ChartriskError
from mappers.fhir.outgoing import (
    Placing,
    device,
    identifier_of,
    observation,
    provenance,
    risk_assessment,
    validated,
)
from tests.mappers.fhir.predictions import EVENT, PREDICTIONS, SCORED

HERE = Placing(patient="Patient/7", encounter="Encounter/9", basis_source="ehr")
ELSEWHERE = Placing(patient="Patient/7", device="Device/2", scale="fraction")
both_kinds = pytest.mark.parametrize("render", [risk_assessment, observation])


def words(resource):
    return " ".join(ElementTree.fromstring(resource["text"]["div"]).itertext())


def every_resource(prediction):
    yield device(prediction)
    for placing in (HERE, ELSEWHERE):
        yield risk_assessment(prediction, placing)
        yield observation(prediction, placing)
        yield provenance(prediction, "RiskAssessment/1", placing.device)


def at(probability):
    return replace(SCORED, risks=(replace(EVENT, probability=probability),))


@pytest.mark.parametrize("name", PREDICTIONS)
def test_every_kind_and_action_passes_our_own_check(name):
    for resource in every_resource(PREDICTIONS[name]):
        assert validated(resource) is resource


def test_a_risk_has_its_outcome_percentage_period_and_the_sites_own_band():
    resource = risk_assessment(SCORED, HERE)
    (outcome,) = resource["prediction"]
    assert (resource["status"], resource["subject"]) == ("final", {"reference": "Patient/7"})
    assert resource["meta"]["security"][0]["code"] == "AIAST"
    assert outcome["outcome"]["coding"][0]["code"] == "32485007"
    assert outcome["probabilityDecimal"] == 12.34
    assert outcome["whenPeriod"] == {"start": "2024-03-01T14:05:00+00:00", "end": "2024-03-02T14:05:00+00:00"}
    assert [coding["system"] for coding in outcome["qualitativeRisk"]["coding"]] == ["urn:chartrisk:band"]


@both_kinds
def test_the_narrative_gives_percentage_recency_expiry_and_gaps_in_local_time(render):
    resource = render(SCORED, replace(ELSEWHERE, zone=ZoneInfo("America/New_York")))
    for text in (words(resource), resource["note"][0]["text"]):
        assert "Test event: 12.3% (band: high)" in text
        assert "newest data is from 2024-03-01 08:15 EST" in text
        assert "Expires 2024-03-02 09:05 EST" in text
        assert "Missing inputs: Wbc." in text
        assert "synthetic" not in text


def test_a_destination_can_ask_for_fractions():
    assert risk_assessment(SCORED, ELSEWHERE)["prediction"][0]["probabilityDecimal"] == 0.1234
    quantity = observation(SCORED, ELSEWHERE)["valueQuantity"]
    assert (quantity["value"], quantity["code"]) == (0.1234, "1")


@pytest.mark.parametrize(
    ("probability", "said", "number"),
    [
        (0.0, "less than 0.1%", 0.01),
        (0.0004, "less than 0.1%", 0.04),
        (0.001, ": 0.1%", 0.1),
        (0.9996, "more than 99.9%", 99.96),
        (1.0, "more than 99.9%", 99.99),
    ],
)
def test_rounding_never_makes_a_risk_impossible_or_certain(probability, said, number):
    resource = risk_assessment(at(probability), HERE)
    assert said in words(resource)
    assert resource["prediction"][0]["probabilityDecimal"] == number


@both_kinds
def test_an_amendment_and_synthetic_training_are_said_plainly(render):
    resource = render(PREDICTIONS["amended"], HERE)
    assert resource["status"] == "amended"
    assert "replaces an earlier result" in words(resource)
    assert "trained on synthetic data" in words(resource)


@both_kinds
@pytest.mark.parametrize("action", ["withdrawn", "abstained"])
def test_a_withdrawal_leaves_its_reason_and_no_number(render, action):
    resource = render(replace(SCORED, action=action, reason="too few results"), HERE)
    assert resource["status"] == "entered-in-error"
    assert "too few results" in words(resource)
    for trace in ("12.3", "%", "high", "mm[Hg]", "probability", "valueQuantity"):
        assert trace not in json.dumps(resource)


def test_only_inputs_from_the_same_server_are_cited_by_reference():
    basis = risk_assessment(SCORED, HERE)["basis"]
    cited = ["Observation/bp", None, "DocumentReference/triage", "DiagnosticReport/film"]
    assert [each.get("reference") for each in basis] == cited
    assert basis[1] == {"display": "Crp <5 mg/L (2024-03-01 13:15 UTC)"}
    assert [each.get("reference") for each in observation(SCORED, HERE)["derivedFrom"]] == [*cited[:3], None]
    assert not any("reference" in each for each in risk_assessment(SCORED, ELSEWHERE)["basis"])


@both_kinds
def test_note_text_is_never_copied_into_a_result(render):
    assert "Cough" not in json.dumps(render(SCORED, HERE))


def test_an_assessment_keeps_its_identifier_and_each_observation_has_its_own():
    revisions = [PREDICTIONS[name] for name in ("scored", "amended", "withdrawn")]
    assert {identifier_of(risk_assessment(each, HERE)) for each in revisions} == {
        ("urn:chartrisk:assessment", str(SCORED.assessment))
    }
    assert len({identifier_of(observation(each, HERE)) for each in revisions}) == 3
    assert identifier_of(device(SCORED)) == ("urn:chartrisk:model", "test_task.abc")


def test_the_device_is_contained_unless_the_destination_stores_it():
    contained, stored = risk_assessment(SCORED, HERE), risk_assessment(SCORED, ELSEWHERE)
    assert contained["performer"]["reference"] == "#" + contained["contained"][0]["id"]
    assert contained["contained"][0]["version"] == [{"value": "abc"}]
    assert stored["performer"]["reference"] == "Device/2"
    assert "contained" not in stored


def test_a_ranking_keeps_its_order_and_suggestions_are_not_orders():
    ranking = risk_assessment(PREDICTIONS["multiclass"], HERE)["prediction"]
    assert [(each["outcome"]["text"], each["probabilityDecimal"]) for each in ranking] == [
        ("First", 70),
        ("Second", 30),
    ]
    suggestions = observation(PREDICTIONS["multilabel"], HERE)
    assert [each["valueQuantity"]["value"] for each in suggestions["component"]] == [70, 30]
    assert "not orders" in words(suggestions)


@both_kinds
def test_markup_in_names_stays_text(render):
    resource = render(PREDICTIONS["markup"], HERE)
    tags = {element.tag.split("}")[1] for element in ElementTree.fromstring(resource["text"]["div"]).iter()}
    assert tags == {"div", "h3", "p", "ul", "li"}
    assert '<script>alert("x")</script> &amp; 发热 </div>' in words(resource)


@both_kinds
@pytest.mark.parametrize("probability", [-0.1, 2.5, float("nan")])
def test_a_probability_outside_its_range_is_refused(render, probability):
    with pytest.raises(ChartriskError):
        validated(render(at(probability), HERE))


@pytest.mark.parametrize(
    ("change", "cause"),
    [
        ({"status": "done"}, "status"),
        ({"occurrenceDateTime": "TEST CHILD"}, "occurrenceDateTime"),
        ({"surprise": "TEST CHILD"}, "surprise"),
        ({"resourceType": "Patient"}, "writes only"),
    ],
)
def test_an_invalid_resource_is_refused_by_place_and_not_by_value(change, cause):
    with pytest.raises(ChartriskError, match=cause) as refusal:
        validated(risk_assessment(SCORED, HERE) | change)
    assert "CHILD" not in str(refusal.value)


def test_every_kind_and_action_passes_the_three_outside_validators(validators):
    resources = [resource for prediction in PREDICTIONS.values() for resource in every_resource(prediction)]
    assert validators(resources) == []
