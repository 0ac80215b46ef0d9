import pytest

from mappers.facts import Code, Culture, Lab, Note, Order
from tests.mappers.hl7.samples import (
    BLOOD_CULTURE,
    at,
    facts,
    message,
    msh,
    obr,
    obx,
    only,
    oru,
    pid,
    reasons,
    segment,
    text_obx,
)


def placed(kind="ORM^O01", control="NW", **order):
    orc = segment("ORC", f1=control, f2="P1", f9="202403010900")
    return message(msh(kind, f3="EHR"), pid(), orc, obr(**{"f3": "", "f4": BLOOD_CULTURE} | order))


def culture(*segments, **order):
    return message(msh(), pid(), obr(**{"f4": BLOOD_CULTURE} | order), *segments)


def finding(value, **fields):
    return obx(value, **{"f2": "CWE", "f3": BLOOD_CULTURE, "f6": ""} | fields)


@pytest.mark.parametrize("kind", ["ORM^O01", "OML^O21", "OMG^O19"])
def test_an_order_has_its_procedure_and_its_collection_or_order_time(catalogue, kind):
    order = only(catalogue, Order, placed(kind))
    assert (order.item, order.status, order.observed_at) == ("blood_culture", "active", at(10))
    assert only(catalogue, Order, placed(kind, f7="")).observed_at == at(9)


def test_a_procedure_is_one_order_from_placing_to_result_or_cancellation(catalogue):
    life = [
        placed(),
        placed(control="SC", f3="F1"),
        culture(finding("^No growth"), f25="F"),
        placed(control="CA"),
    ]
    orders = [order for raw in life for order in facts(catalogue, Order, raw) if order.item]
    assert [order.status for order in orders] == ["active", "active", "completed", "cancelled"]
    assert len({order.key for order in orders}) == 1


@pytest.mark.parametrize(
    "cancellation", [[obr(f25="X")], ["ORC|OC", obr()], ["ORC|SC||||CA", obr(f2="")], ["ORC|OC|P1|F1"]]
)
def test_a_cancelled_order_is_the_prefix_of_its_results_only(catalogue, cancellation):
    raw = oru("NTE|1||tube", obx(), text_obx("text"), obr(f3="F11"), obx())
    orders = facts(catalogue, Order, message(msh(), pid(), *cancellation))
    prefixes = tuple(order.key + "|" for order in orders if order.status == "cancelled")
    assert [fact.key.startswith(prefixes) for fact in facts(catalogue, Lab | Note, raw)] == [
        True,
        True,
        True,
        False,
    ]


def test_a_discontinued_order_keeps_its_results(catalogue):
    assert only(catalogue, Order, placed(control="DC")).status == "completed"


def test_each_isolate_is_a_culture_and_susceptibilities_are_skipped(catalogue):
    raw = culture(
        finding("ECOL^E coli^L^112283007^Escherichia coli^SCT", f4="1"),
        "NTE|1||aerobic bottle",
        text_obx("Gram negative rods", f3="GS^Gram stain^L"),
        finding("3092008^Staphylococcus aureus^SCT", f4="2"),
        obr(f4="MIC^Panel^L", f26="600-7&&LN^1"),
        obx("<=^2", f2="SN", f3="AMP^Ampicillin^L", f8="S"),
    )
    one, two = facts(catalogue, Culture, raw)
    assert (one.item, one.growth, one.comment) == ("blood_culture", True, "aerobic bottle")
    assert (one.organism, two.organism.code) == (Code("112283007", "SCT", "Escherichia coli"), "3092008")
    assert one.key != two.key
    assert facts(catalogue, Lab | Note, raw) == []
    assert "detail of a culture" in reasons(catalogue, raw)["OBX[2]"]
    assert "susceptibility" in reasons(catalogue, raw)["OBX[4]"]


def test_no_growth_the_first_isolate_and_a_retraction_are_versions_of_one_result(catalogue):
    lines = [text_obx("No growth", f11="P"), text_obx("after 48 hours", f11="P")]
    reports = [lines, [finding("^Escherichia coli", f4="1")], [text_obx("", f11="D")]]
    cultures = [only(catalogue, Culture, culture(*report)) for report in reports]
    assert [(c.growth, c.status) for c in cultures] == [
        (False, "preliminary"),
        (True, "final"),
        (None, "entered-in-error"),
    ]
    assert len({c.key for c in cultures}) == 1


def test_a_microbiology_order_is_a_culture_only_with_an_organism(catalogue):
    local = {"f4": "WCX^Wound^L", "f24": "MB"}
    isolate = only(catalogue, Culture, culture(finding("^Escherichia coli", f3="ORG^Organism^L"), **local))
    assert (isolate.item, isolate.growth) == (None, True)
    assert facts(catalogue, Culture, culture(finding("^Detected", f3="FLU^Influenza PCR^L"), **local)) == []


def test_a_finding_that_says_nothing_is_reported(catalogue):
    raw = culture(finding("^Pending"))
    assert only(catalogue, Culture, raw).growth is None
    assert "neither" in reasons(catalogue, raw)["OBX[1]"]
