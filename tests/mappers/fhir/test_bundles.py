import copy
import json
from codecs import BOM_UTF8

import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mappers.errors import UnreadableError
from mappers.facts import AnyFact
from mappers.fhir import outgoing
from mappers.fhir.incoming import attachment_urls, describe
from mappers.fhir.incoming.entries import MAX_NESTING
from mappers.fhir.notifications import read_notification
from tests.mappers.fhir.predictions import SCORED
from tests.mappers.fhir.samples import (
    BASE,
    at,
    bundle,
    concept,
    condition,
    document,
    encounter,
    meta,
    observation,
    patient,
    pressure,
    quantity,
    reasons,
    ref,
    report,
    request,
    valued,
)

MODIFIED = {"modifierExtension": [{"url": "urn:local:negated", "valueBoolean": True}]}
TEST_LABEL = {"security": [{"code": "HTEST"}]}
OURS = outgoing.observation(SCORED, outgoing.Placing(patient="Patient/p"))
DELETE = {"request": {"method": "DELETE", "url": "Observation/o"}, "response": {"lastModified": at(12)}}


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (b"", "not FHIR JSON"),
        (b'{"resourceType": "Observation", "id": "TEST', "not FHIR JSON"),
        (b'<Patient xmlns="http://hl7.org/fhir"/>', "XML is not read"),
        (b"[]", "Expected object"),
        (b'{"resourceType": "BUNDLE"}', "spelt exactly Bundle"),
        (b"{}", "resourceType is missing"),
        (b'{"resourceType": "TEST CHILD"}', "resourceType is missing"),
        (b'{"resourceType": "Patient", "id": "\xe9"}', "UTF-8"),
        (b'{"resourceType": "Patient", "x": ' + b"[" * 100_000, "nested too deeply"),
    ],
    ids=range(9),
)
def test_an_unreadable_body_is_refused_with_the_cause(read, raw, cause):
    for reader in (read, describe):
        with pytest.raises(UnreadableError, match=cause) as refusal:
            reader(raw)
        assert "TEST" not in str(refusal.value)


def test_a_body_is_described_by_its_type_and_id():
    assert describe(json.dumps(observation()).encode()) == ("Observation", "o")
    assert describe(BOM_UTF8 + b'{"resourceType": "Bundle"}') == ("Bundle", "")


def test_what_editors_and_serialisers_add_changes_nothing(read):
    padded = observation(extension=[{"url": "urn:local:x"}], _status={"id": "1"}, modifierExtension=[])
    padded |= {"meta": None, "note": None, "valueString": None, "status": "Final"}
    raw = BOM_UTF8 + json.dumps(padded, indent=2).replace("\n", "\r\n").encode()
    assert read(raw) == read(observation())


def test_characters_that_postgres_refuses_are_replaced(read):
    (note,) = read(valued("8661-1", valueString="a\x00b \ud83d 😀 \\u0000")).facts
    assert note.text == "a\ufffdb \ufffd 😀 \\u0000"


@pytest.mark.parametrize(
    ("bad", "cause"),
    [
        (5, "Expected object"),
        ({"resource": "text"}, "Expected object"),
        ({"resource": None}, "holds no resource"),
        ({"fullUrl": "urn:uuid:1"}, "holds no resource"),
        ({"resource": observation(id="x", code="8867-4")}, "at $.code"),
        ({"resource": observation(id="x/y")}, "the id"),
        ({"resource": observation(id="x", **MODIFIED)}, "modifierExtension"),
        ({"resource": valued("X", id="x", component=[MODIFIED])}, "modifierExtension"),
        ({"resource": observation(id="x", implicitRules="urn:local")}, "implicitRules"),
        ({"resource": {"resourceType": "OperationOutcome"}}, "OperationOutcome"),
        ({"resource": {"resourceType": "Parameters"}}, "notification"),
        ({"resource": {"resourceType": "Immunization"}}, "Immunization resources are not read"),
        ({"request": {"method": "DELETE", "url": "Observation?code=x"}}, "does not name one resource"),
    ],
)
def test_an_entry_that_gives_nothing_says_why_and_costs_its_neighbours_nothing(read, bad, cause):
    entries = [{"resource": observation(id="a")}, bad, {"resource": observation(id="b")}]
    mapped = read({"resourceType": "Bundle", "type": "searchset", "entry": entries})
    assert [lab.reference for lab in mapped.facts] == ["Observation/a", "Observation/b"]
    assert [skip.where for skip in mapped.skips] == ["Bundle.entry[1]"]
    assert cause in reasons(mapped)


@pytest.mark.parametrize(
    "resource",
    [
        observation(meta=TEST_LABEL),
        observation(meta={"tag": TEST_LABEL["security"]}),
        bundle(bundle(observation()), meta=TEST_LABEL),
    ],
)
def test_test_data_is_mapped_only_on_a_test_site(read, resource):
    mapped = read(resource)
    assert (mapped.facts, mapped.wanted) == ((), ())
    assert "HTEST" in reasons(mapped)
    assert read(resource, accept_test_data=True).facts[0].value == 120


@pytest.mark.parametrize(
    "resource",
    [
        OURS,
        OURS | {"identifier": []},
        OURS | {"code": concept("8867-4")},
        observation(code=concept("test_task", "CHARTRISK")),
    ],
)
def test_our_own_result_coming_back_is_skipped(read, resource):
    mapped = read(resource)
    assert (mapped.facts, reasons(mapped)) == ((), "the resource is one of our own results")


def test_bundles_nest_up_to_the_stated_limit(read):
    nested = observation()
    for _ in range(MAX_NESTING):
        nested = bundle(nested)
    assert read(nested).facts[0].value == 120
    assert f"more than {MAX_NESTING} deep" in reasons(read(bundle(nested)))


def test_a_history_is_read_from_its_end(chart):
    def standing(*history, known_at=23):
        stay = chart(encounter(), bundle(*history, kind="history"), known_at=known_at).stays[0]
        return [lab.value for lab in stay.labs]

    newer = observation(valueQuantity=quantity(100, "/min"))
    assert standing(newer, observation()) == [100]
    assert standing(DELETE, observation()) == []
    assert standing(DELETE, observation(), known_at=11) == [120]
    assert standing(newer, DELETE, observation()) == [100]


def test_a_deleted_patient_has_no_stays(chart):
    deletion = bundle({"request": {"method": "DELETE", "url": "Patient/p"}}, kind="transaction")
    assert chart(patient(), encounter()).stays
    assert not chart(patient(), encounter(), deletion).stays


PERIOD = {"start": at(8), "end": at(9)}
EVERYTHING = bundle(
    (f"{BASE}/Patient/p", patient(link=[{"type": "replaces", "other": ref("Patient/q")}])),
    encounter(
        classHistory=[{"class": {"code": "IMP"}, "period": PERIOD}], meta=meta(2, 9), status="finished"
    ),
    pressure(meta=meta(2, 11), hasMember=[ref("Observation/v")]),
    valued("600-7", id="v", valueString="No growth", subject=ref("#p"), contained=[patient()]),
    report(contained=[observation(id="a")], result=[ref("#a"), ref("Observation/o")], conclusion="Clear."),
    document(relatesTo=[{"code": "replaces", "target": ref("DocumentReference/x")}]),
    bundle(condition(), request(), DELETE),
)


def places(node, path=()):
    members = node.items() if isinstance(node, dict) else enumerate(node) if isinstance(node, list) else ()
    for name, value in members:
        yield (*path, name), value
        yield from places(value, (*path, name))


PATHS, PARTS = zip(*places(EVERYTHING), strict=True)
ODD = st.one_of(
    st.sampled_from(PARTS),
    st.sampled_from(
        [None, "", "#", [], {}, [[]], [None], True, -1, 1e308, 10**400, "9999-12-31", "\x00\ud800"]
    ),
    st.text(max_size=8),
)


@settings(max_examples=1000)
@given(st.lists(st.tuples(st.sampled_from(PATHS), ODD), min_size=1, max_size=8))
def test_mutated_json_never_crashes_and_its_facts_can_be_stored(read, mutations):
    body = json.loads(json.dumps(EVERYTHING))
    for path, value in sorted(mutations, key=lambda mutation: -len(mutation[0])):
        node = body
        for name in path[:-1]:
            node = node[name]
        node[path[-1]] = copy.deepcopy(value)
    raw = json.dumps(body).encode()
    assert read_notification(raw) is None
    for _, part in places(body):
        if isinstance(part, dict) and "resourceType" in part:
            assert all(isinstance(url, str) for url in attachment_urls(part))
    try:
        mapped = read(raw)
    except UnreadableError:
        assert any(len(path) == 1 for path, _ in mutations)
        return
    assert mapped.facts or mapped.skips
    stored = msgspec.json.encode(mapped.facts)
    assert msgspec.json.decode(stored, type=tuple[AnyFact, ...]) == mapped.facts
    assert b"\\u0000" not in stored
