import pytest

GOOD = {
    "resourceType": "RiskAssessment",
    "status": "final",
    "subject": {"reference": "Patient/1"},
    "occurrenceDateTime": "2026-03-01T08:00:00Z",
    "prediction": [{"probabilityDecimal": 12.5}],
}
BAD = {
    "no subject": {key: value for key, value in GOOD.items() if key != "subject"},
    "unknown status": GOOD | {"status": "done"},
    "unknown element": GOOD | {"score": 1},
    "probability over 100": GOOD | {"prediction": [{"probabilityDecimal": 250}]},
    "probability as text": GOOD | {"prediction": [{"probabilityDecimal": "12.5"}]},
    "time without a zone": GOOD | {"occurrenceDateTime": "2026-03-01T08:00:00"},
    "two occurrences": GOOD | {"occurrencePeriod": {"start": "2026-03-01"}},
    "one prediction outside a list": GOOD | {"prediction": {"probabilityDecimal": 12.5}},
}


def test_the_validators_pass_a_good_resource_and_reject_each_bad_one(validators):
    names = ["good", *BAD]
    problems = validators([GOOD, *BAD.values()])
    assert {names[problem.position] for problem in problems} == set(BAD)
    assert {problem.validator for problem in problems} == {"medplum", "fhir.js", "fhirkit"}


@pytest.mark.parametrize("name", ["sekmet", "medplum"])
def test_an_outside_server_finds_what_it_was_given(name, request):
    chart = request.getfixturevalue(name)
    added = [
        chart.add({"resourceType": "Patient", "identifier": [{"system": "urn:test:peers", "value": value}]})
        for value in "12"
    ]
    assert chart.search("Patient", identifier="urn:test:peers|2") == added[1:]


def test_a_node_script_can_use_the_npm_peers(node):
    script = "console.log(typeof require('@medplum/hl7').Hl7Client, process.argv[1])"
    assert node(script, 7) == "function 7\n"
