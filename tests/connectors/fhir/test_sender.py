import json
from concurrent.futures import ThreadPoolExecutor
from datetime import date, timedelta

import pytest
from msgspec.structs import replace

from connectors.delivery import DeliveryError
from mappers.facts import Identifier
from tests.connectors.fhir.charts import MRN, Child, ref
from tests.mappers.fhir.predictions import MOMENT
from tests.peers.ehr import outcome
from tests.peers.web import Response

GONE = ("entered-in-error", None)
KINDS = ["RiskAssessment", "Observation"]
FLAGS = ("conditionalCreate", "updateCreate", "conditionalUpdate")


def failure(send, *arguments):
    with pytest.raises(DeliveryError) as caught:
        send(*arguments)
    return caught.value


def writes(ehr, kind="RiskAssessment"):
    return [each for each in ehr.requests if each.method != "GET" and kind in each.path]


def test_one_risk_assessment_is_written_amended_and_withdrawn_in_place(chart, sender):
    child, send = Child(chart), sender(chart).send
    first = send(child.prediction, {})
    assert child.shown() == [("final", 12.34)]
    assert chart.read(first.location)["encounter"] == {"reference": ref(child.encounter)}
    second = send(child.revised(2, "amended"), first.placement)
    assert child.shown() == [("amended", 50)]
    third = send(child.revised(3, "withdrawn"), second.placement)
    assert child.shown() == [GONE]
    fourth = send(child.revised(4), third.placement)
    assert child.shown() == [("final", 50)]
    assert first.location == second.location == third.location == fourth.location


@pytest.mark.parametrize("kind", KINDS)
def test_a_repeat_after_a_crash_doubles_nothing(chart, sender, kind):
    child = Child(chart)
    receipts = [sender(chart, resource=kind).send(child.prediction, {}) for _ in range(2)]
    assert receipts[0] == receipts[1]
    (result,) = child.results(kind)
    model = chart.read((result.get("performer") or result["device"])["reference"])
    assert len(chart.search("Device", identifier="{system}|{value}".format(**model["identifier"][0]))) == 1
    assert len(chart.search("Provenance", target=ref(result))) == 1


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("remembered", [True, False])
def test_an_older_revision_never_follows_a_newer(chart, sender, kind, remembered):
    child, send = Child(chart), sender(chart, resource=kind).send
    placement = send(child.revised(3), {}).placement if remembered else {}
    send(child.revised(3), placement)
    assert not send(child.prediction, placement).written
    assert not send(child.revised(2, "withdrawn"), placement).written
    assert child.shown(kind) == [("final", 50)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_withdrawal_finds_an_attempt_that_left_no_placement_though_the_patient_is_lost(chart, sender, kind):
    child, send = Child(chart), sender(chart, resource=kind).send
    send(child.prediction, {})
    chart.add(child.patient | {"identifier": [{"system": MRN, "value": f"{child.number}-renumbered"}]})
    assert send(child.revised(3, "withdrawn"), {}).written
    assert child.shown(kind) == [GONE]


@pytest.mark.parametrize("kind", KINDS)
def test_a_late_result_does_not_undo_its_withdrawal(chart, sender, kind):
    child, send = Child(chart), sender(chart, resource=kind).send
    send(child.prediction, {})
    send(child.revised(3, "withdrawn"), {})
    assert not send(child.revised(2), {}).written
    assert child.shown(kind) == [GONE]


def test_withdrawing_what_never_arrived_writes_nothing(chart, sender):
    child = Child(chart)
    assert not sender(chart).send(child.revised(2, "withdrawn"), {}).written
    assert child.shown() == []


@pytest.mark.parametrize("kind", KINDS)
def test_after_a_merge_the_old_resource_is_withdrawn_and_keeps_its_subject(chart, sender, kind):
    old, new, send = Child(chart), Child(chart), sender(chart, resource=kind).send
    first = send(old.prediction, {})
    for _ in range(2):
        second = send(old.revised(2, subject=new.subject), first.placement)
    assert second.location != first.location
    assert (old.shown(kind), new.shown(kind)) == ([GONE], [("final", 50)])


def test_observations_accumulate_until_an_amendment_or_withdrawal_takes_them_down(chart, sender):
    child, send = Child(chart), sender(chart, resource="Observation").send
    placement = send(child.prediction, {}).placement
    placement = send(child.revised(2, moment=MOMENT + timedelta(hours=1)), placement).placement
    assert child.shown("Observation") == [("final", 12.34), ("final", 50)]
    placement = send(child.revised(3, "amended", 0.25), placement).placement
    assert child.shown("Observation") == [("amended", 25), GONE, GONE]
    send(child.revised(4, "withdrawn"), placement)
    assert child.shown("Observation") == [GONE] * 3


def test_a_decoy_whose_id_is_another_patients_record_number_gets_nothing(chart, sender):
    child = Child(chart)
    decoy = Child(chart, id=child.number)
    sender(chart).send(child.prediction, {})
    assert (len(child.results()), decoy.results()) == (1, [])


def test_all_that_is_written_passes_the_outside_validators(ehr, sender, validators):
    for kind in KINDS:
        child, other, send = Child(ehr), Child(ehr), sender(ehr, resource=kind).send
        send(child.prediction, {})
        send(child.revised(2, "amended"), {})
        send(child.revised(3, subject=other.subject), {})
        send(child.revised(4, "withdrawn"), {})
    written = [json.loads(each.body) for each in writes(ehr, "")]
    assert {each["resourceType"] for each in written} == {*KINDS, "Device", "Provenance"}
    assert validators(written) == []


UNCERTAIN = {
    "no Patient": lambda ehr, child: ehr.delete(child.reference),
    "several": lambda ehr, child: Child(ehr, child.number, birthDate="2019-01-01"),
    "another birth date": lambda ehr, child: ehr.add(child.patient | {"birthDate": "2020-02"}),
    "no birth date": lambda ehr, child: ehr.add(child.patient | {"birthDate": ""}),
    "by the system": lambda ehr, child: ehr.fail(Response(400), kind="Patient"),
    "inactive": lambda ehr, child: ehr.add(child.patient | {"active": False}),
    "replaced": lambda ehr, child: ehr.add(child.patient | {"link": [{"type": "replaced-by"}]}),
}


@pytest.mark.parametrize("reason", UNCERTAIN)
def test_an_uncertain_patient_is_held_and_the_earlier_number_comes_down(ehr, sender, reason):
    child, send = Child(ehr), sender(ehr).send
    placement = send(child.prediction, {}).placement
    UNCERTAIN[reason](ehr, child)
    error = failure(send, child.revised(2, "amended"), placement)
    assert error.failure == "held"
    assert reason in str(error)
    assert str(error).endswith("the earlier result was withdrawn")
    assert child.shown() == [GONE]
    assert len(ehr.search("RiskAssessment")) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_held_result_goes_out_once_the_patient_is_put_right(ehr, sender, kind):
    child, send = Child(ehr), sender(ehr, resource=kind).send
    placement = send(child.prediction, {}).placement
    ehr.add(child.patient | {"birthDate": "2002-02-03"})
    assert failure(send, child.revised(2), placement).failure == "held"
    ehr.add(child.patient)
    send(child.revised(2), placement)
    assert [each for each in child.shown(kind) if each != GONE] == [("final", 50)]


@pytest.mark.parametrize(
    "change",
    [
        {"birth_date": None},
        {"birth_date": date(2020, 3, 2)},
        {"identifiers": (Identifier("UNMAPPED", "1"),)},
        {"identifiers": (Identifier("resource:ehr", "p1"),)},
    ],
)
def test_what_we_know_of_a_patient_must_be_enough_to_confirm_the_match(ehr, sender, change):
    child = Child(ehr, "1", id="p1")
    prediction = replace(child.prediction, subject=replace(child.subject, **change))
    assert failure(sender(ehr).send, prediction, {}).failure == "held"
    assert writes(ehr, "") == []


def test_a_twin_who_shares_only_a_lesser_identifier_gets_nothing(ehr, sender):
    shared = {"system": "urn:test:family", "value": "F1"}
    twin = Child(ehr, identifier=[{"system": MRN, "value": "twin"}, shared])
    identifiers = (Identifier("TEST", "absent"), Identifier("urn:test:family", "F1"))
    prediction = replace(twin.prediction, subject=replace(twin.subject, identifiers=identifiers))
    assert failure(sender(ehr).send, prediction, {}).failure == "held"
    ehr.add(twin.patient | {"identifier": [shared]})
    assert sender(ehr).send(prediction, {}).written


def test_the_survivor_of_a_merge_on_the_server_is_found_by_the_old_number(ehr, sender):
    retired = Child(ehr, active=False)
    survivor = Child(ehr, identifier=[{"system": MRN, "value": retired.number, "use": "old"}])
    sender(ehr).send(retired.prediction, {})
    assert (retired.shown(), len(survivor.shown())) == ([], 1)


@pytest.mark.parametrize("number", ["1,2", "1|2", "1$2", "1\\,2", "1&x=2 +%#儿"])
def test_separators_in_a_record_number_stay_text(ehr, sender, number):
    Child(ehr, "1")
    child = Child(ehr, number)
    receipt = sender(ehr).send(child.prediction, {})
    assert ehr.read(receipt.location)["encounter"] == {"reference": ref(child.encounter)}
    assert len(child.shown()) == 1


@pytest.mark.parametrize("kind", KINDS)
def test_a_server_that_ignores_every_search_parameter_gets_the_same_chart(ehr, sender, kind):
    ehr.ignored, ehr.page_size = {"identifier", "subject", "patient", "code", "target"}, 1
    others, send = [Child(ehr) for _ in range(3)], sender(ehr, resource=kind).send
    for child in others * 2:
        receipt = send(child.prediction, {})
        assert ehr.read(receipt.location)["encounter"] == {"reference": ref(child.encounter)}
    assert [child.shown(kind) for child in others] == [[("final", 12.34)]] * 3
    assert (len(ehr.search("Device")), len(ehr.search("Provenance"))) == (1, 3)


def test_an_encounter_is_cited_by_id_only_on_its_own_server_and_for_its_own_patient(ehr, sender):
    child, other = Child(ehr), Child(ehr)
    cases = [("ehr", child, True), ("elsewhere", child, False), ("ehr", other, False)]
    for revision, (source, owner, cited) in enumerate(cases, 1):
        subject = replace(child.subject, visits=(ref(owner.encounter),), visit_source="ehr")
        receipt = sender(ehr, source=source).send(child.revised(revision, subject=subject), {})
        assert ("encounter" in ehr.read(receipt.location)) == cited


def test_a_placement_that_now_names_someone_elses_resource_is_left_alone(ehr, sender):
    child, other, send = Child(ehr), Child(ehr), sender(ehr).send
    first = send(child.prediction, {})
    theirs = other.add("RiskAssessment", id=first.location.split("/")[1], status="final")
    send(child.revised(2), first.placement)
    assert (ehr.read(first.location), child.shown()) == (theirs, [("final", 50)])


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("flag", [*FLAGS, None])
def test_a_lost_reply_doubles_nothing_by_any_way_of_writing(ehr, sender, kind, flag):
    ehr.statement[kind] |= {each: each == flag for each in FLAGS}
    child, send = Child(ehr), sender(ehr, resource=kind).send
    ehr.fail("drop", "PUT" if flag in FLAGS[1:] else "POST", kind)
    assert failure(send, child.prediction, {}).failure == "unknown"
    assert sender(ehr, resource=kind).send(child.prediction, {}).written
    assert child.shown(kind) == [("final", 12.34)]
    (write,) = writes(ehr, kind)
    used = ("If-None-Exist" in write.headers, write.path.count("/") == 3, bool(write.query))
    assert used == tuple(each == flag for each in FLAGS)


def test_a_slow_server_doubles_nothing_and_is_given_time_before_the_next_look(ehr, sender):
    child = Child(ehr)
    ehr.fail(10, "POST", "RiskAssessment")
    error = failure(sender(ehr, timeout_seconds=1.5).send, child.prediction, {})
    assert (error.failure, error.retry_after) == ("unknown", 1.5)
    sender(ehr).send(child.prediction, {})
    assert child.shown() == [("final", 12.34)]


def test_a_server_that_is_down_or_busy_loses_nothing(ehr, sender):
    child, send = Child(ehr), sender(ehr).send
    ehr.stop()
    assert failure(send, child.prediction, {}).failure == "transient"
    ehr.start()
    ehr.fail(Response(429, headers={"Retry-After": 120}), "POST", "RiskAssessment")
    error = failure(send, child.prediction, {})
    assert (error.failure, error.retry_after) == ("transient", 120)
    send(child.prediction, {})
    assert child.shown() == [("final", 12.34)]


def test_a_way_of_writing_that_is_listed_but_refused_is_given_up(ehr, sender):
    send = sender(ehr).send
    ehr.fail(Response(400, outcome("not-supported")), "POST", "RiskAssessment")
    for child in (Child(ehr), Child(ehr)):
        send(child.prediction, {})
        assert len(child.shown()) == 1
    assert [each.method for each in writes(ehr)] == ["POST", "PUT", "PUT"]


def test_a_result_refused_in_every_way_is_permanent_and_costs_the_server_no_way(ehr, sender):
    child, send = Child(ehr), sender(ehr).send
    for method in ("POST", "PUT"):
        ehr.fail(Response(422, outcome("business-rule")), method, "RiskAssessment", times=2)
    assert failure(send, child.prediction, {}).failure == "permanent"
    send(child.prediction, {})
    assert "If-None-Exist" in writes(ehr)[-1].headers


def test_an_amendment_that_is_refused_still_takes_the_wrong_number_down(ehr, sender):
    child, send = Child(ehr), sender(ehr).send
    placement = send(child.prediction, {}).placement
    ehr.fail(Response(422), "PUT")
    assert failure(send, child.revised(2, "amended"), placement).failure == "permanent"
    assert child.shown() == [GONE]
    send(child.revised(2, "amended"), placement)
    assert child.shown() == [("amended", 50)]


def test_a_wrong_base_url_is_not_blamed_on_the_result(ehr, sender):
    ehr.base_url += "/wrong"
    assert failure(sender(ehr).send, Child(ehr).prediction, {}).failure == "transient"


def test_a_search_index_that_lags_doubles_nothing(ehr, sender):
    child, send = Child(ehr), sender(ehr).send
    send(child.prediction, {})
    ehr.fail(Response(body={"resourceType": "Bundle"}), "GET", "RiskAssessment")
    send(child.revised(2), {})
    assert child.shown() == [("final", 50)]


@pytest.mark.parametrize("kind", KINDS)
def test_a_duplicate_that_the_server_made_is_withdrawn_by_the_next_delivery(ehr, sender, kind):
    child, send = Child(ehr), sender(ehr, resource=kind).send
    first = send(child.prediction, {})
    ehr.add(ehr.read(first.location) | {"id": "double"})
    send(child.prediction, first.placement)
    assert child.shown(kind) == [GONE, ("final", 12.34)]


@pytest.mark.parametrize("kind", ["Device", "Provenance"])
@pytest.mark.parametrize("fault", [Response(403), Response(500), "drop"], ids=str)
def test_trouble_with_the_device_or_provenance_does_not_block_the_result(ehr, sender, kind, fault):
    child = Child(ehr)
    ehr.fail(fault, "POST", kind, times=1 + (kind == "Device" and fault == Response(403)))
    first = sender(ehr).send(child.prediction, {})
    assert ("contained" in ehr.read(first.location)) == (kind == "Device")
    sender(ehr).send(child.revised(2), first.placement)
    assert (len(ehr.search("Device")), len(ehr.search("Provenance"))) == (1, 1)


def test_an_update_takes_four_requests(ehr, sender):
    child, send = Child(ehr), sender(ehr).send
    placement = send(child.prediction, {}).placement
    ehr.requests.clear()
    send(child.revised(2), placement)
    assert len(ehr.requests) == 4
    assert ehr.requests[-1].headers["If-Match"] == 'W/"1"'


def test_threads_share_a_sender_and_one_device(ehr, sender):
    ehr.ignored = {"If-None-Exist"}
    children, send = [Child(ehr) for _ in range(16)], sender(ehr).send
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda child: send(child.prediction, {}), children))
    assert [len(child.shown()) for child in children] == [1] * 16
    assert len(ehr.search("Device")) == 1


def test_a_destination_can_ask_for_fractions(ehr, sender):
    child = Child(ehr)
    assert sender(ehr, scale="fraction").send(child.prediction, {}).scale == "fraction"
    assert child.shown() == [("final", 0.1234)]


def test_a_shadow_result_never_reaches_a_chart(ehr, sender):
    assert failure(sender(ehr).send, Child(ehr).revised(1, mode="shadow"), {}).failure == "permanent"
    assert ehr.requests == []


def test_a_server_without_risk_assessments_says_what_to_set(epic, sender):
    assert "set another `resource`" in str(failure(sender(epic).send, Child(epic).prediction, {}))


def test_a_flowsheet_that_drops_identifiers_is_not_doubled_and_is_corrected(epic, sender):
    child, send = Child(epic), sender(epic, resource="Observation").send
    child.lab(7, effectiveDateTime=MOMENT.isoformat())
    epic.fail("drop", "POST")
    assert failure(send, child.prediction, {}).failure == "unknown"
    placement = send(child.prediction, {}).placement
    later = MOMENT + timedelta(hours=1)
    epic.fail("drop", "POST")
    failure(send, child.revised(2, moment=later), placement)
    assert child.shown("Observation") == [("final", 12.34), ("final", 50), ("final", 7)]
    placement = send(child.revised(3, "amended", 0.25, moment=later), placement).placement
    assert child.shown("Observation") == [("amended", 25), GONE, GONE, ("final", 7)]
    epic.delete(child.reference)
    send(child.revised(4, "withdrawn"), placement)
    assert child.shown("Observation") == [GONE, GONE, GONE, ("final", 7)]


def test_a_flowsheet_entry_with_no_placement_is_withdrawn_through_its_patient(epic, sender):
    child, send = Child(epic), sender(epic, resource="Observation").send
    send(child.prediction, {})
    epic.delete(child.reference)
    assert failure(send, child.revised(2, "withdrawn"), {}).failure == "held"
    epic.add(child.patient)
    send(child.revised(2, "withdrawn"), {})
    assert child.shown("Observation") == [GONE]


def test_a_number_that_cannot_be_taken_down_is_reported_after_the_amendment_is_written(epic, sender):
    epic.statement["Observation"]["interaction"].remove({"code": "update"})
    child, send = Child(epic), sender(epic, resource="Observation").send
    placement = send(child.prediction, {}).placement
    for _ in range(2):
        error = failure(send, child.revised(2, "amended"), placement)
    assert (error.failure, "by hand" in str(error)) == ("permanent", True)
    assert child.shown("Observation") == [("amended", 50), ("final", 12.34)]
