from datetime import datetime
from zoneinfo import ZoneInfo

import pytest

from mappers.facts import Code, Lab, Note
from tests.mappers.hl7.samples import (
    CRP,
    WBC,
    adt,
    at,
    facts,
    mapped,
    message,
    msh,
    obr,
    obx,
    only,
    oru,
    pid,
    pv1,
    reasons,
    segment,
)


@pytest.mark.parametrize(
    ("kind", "sent", "value", "comparator"),
    [
        ("NM", "065.88", 65.88, None),
        ("NM", "+5", 5, None),
        ("NM", ".5", 0.5, None),
        ("NM", " 5 ", 5, None),
        ("NM", "5^", 5, None),
        ("NM", "<0.5", 0.5, "<"),
        ("ST", "12.5", 12.5, None),
        ("TX", ">= 12", 12, ">="),
        ("", "7", 7, None),
        ("", "<^7", 7, "<"),
        ("SN", "<^0.5", 0.5, "<"),
        ("SN", "=^5", 5, None),
        ("SN", "^5", 5, None),
        ("SN", "5", 5, None),
    ],
)
def test_a_number_is_read_with_its_comparator(catalogue, kind, sent, value, comparator):
    raw = oru(obx(sent, f2=kind))
    lab = only(catalogue, Lab, raw)
    assert (lab.value, lab.comparator, lab.unit) == (value, comparator, "mg/L")
    assert not reasons(catalogue, raw)


def test_an_off_scale_flag_makes_a_bound(catalogue):
    assert only(catalogue, Lab, oru(obx("200", f8=">"))).comparator == ">"


@pytest.mark.parametrize(
    ("kind", "sent", "cause"),
    [
        ("SN", "^1^:^160", "titre"),
        ("SN", "^3^-^5", "range"),
        ("SN", "<>^2", "inequality"),
        ("SN", "^1^/^2", "number"),
        ("SN", "^3^^5", "number"),
        ("SN", "^^-^5", "number"),
        ("SN", "3^5", "number"),
        ("NM", "60~120", "several values"),
        ("NM", "5,2", "ambiguous"),
        ("NM", "1,234", "ambiguous"),
        ("NM", "hemolyzed", "text"),
        ("ST", "see note", "text"),
        ("NM", '""', "no value"),
        ("CWE", "260415000^^SCT", "code with no text"),
        ("DT", "20240301", "value type"),
    ],
)
def test_what_is_not_one_number_is_missing_with_its_reason(catalogue, kind, sent, cause):
    raw = oru(obx(sent, f2=kind), obx("9", f3=WBC, f6="10*9/L"))
    bad, neighbour = facts(catalogue, Lab, raw)
    assert (bad.value, neighbour.value) == (None, 9)
    assert cause in bad.reason
    assert reasons(catalogue, raw) == {"OBX[1]": bad.reason}
    assert bad.key == only(catalogue, Lab, oru(obx("5"))).key


@pytest.mark.parametrize(
    ("sent", "mark", "value"), [("5,2", ",", 5.2), ("1,234", ",", 1.234), ("1,234", ".", 1234)]
)
def test_a_comma_follows_the_feeds_decimal_mark(catalogue, sent, mark, value):
    assert only(catalogue, Lab, oru(obx(sent)), decimal_mark=mark).value == value


def test_a_dipstick_follows_the_ordinal_scale(catalogue):
    def grade(kind, sent):
        return only(catalogue, Lab, oru(obx(sent, f2=kind, f3="20454-5^Urine protein^LN", f6=""))).value

    assert [grade("ST", sent) for sent in ("negative", "trace", "+", "2+")] == [0, 0.5, 1, 2]
    assert (grade("SN", "^2^+"), grade("CWE", "260385009^Negative^SCT")) == (2, 0)


@pytest.mark.parametrize(
    ("code", "sent", "unit", "same", "same_unit"),
    [
        *(
            (WBC, "7.5", unit, "7500", "/uL")
            for unit in (
                "10*9/L",
                "10^9/L",
                r"10\S\9/L",
                "10^9/L^10^9/L^L",
                "x10E3/uL",
                "K/uL",
                "G/L",
                "10^3/mm^3",
            )
        ),
        ("718-7^^LN", "120", "g/L", "12", "g/dL"),
        *(("2160-0^^LN", "88.4", unit, "1", "mg/dL") for unit in ("µmol/L", "umol/L", "UMOLL", "ummol/L")),
        ("2951-2^^LN", "140", "mEq/L", "140", "mmol/L"),
        ("8310-5^^LN", "98.6", "[degF]", "37", "Cel"),
        (CRP, "2", "258797006^mg/dL^SCT", "20", "mg/L"),
        (CRP, "2", "^mg/dL", "20", "mg/L"),
    ],
)
def test_units_are_converted_for_each_analyte(catalogue, code, sent, unit, same, same_unit):
    one, other = facts(catalogue, Lab, oru(obx(sent, f3=code, f6=unit), obx(same, f3=code, f6=same_unit)))
    assert other.value > 0
    assert (one.value, one.unit) == (pytest.approx(other.value, rel=1e-3), other.unit)


def test_either_triplet_names_the_test(catalogue):
    local_first = only(catalogue, Lab, oru(obx(f3=f"C1^Local CRP^L^{CRP}")))
    assert (local_first.value, local_first.item) == (5, only(catalogue, Lab, oru(obx())).item)


def test_an_unmapped_code_or_unit_is_reported_so_that_it_can_be_mapped(catalogue):
    raw = oru(
        obx(f3="C1^Local CRP^L"), obx(f6="furlongs"), obx(f2="TX", f3="C2^^L"), obx("Yes", f2="ST", f3="C3")
    )
    assert [(skip.code, skip.unit) for skip in mapped(catalogue, raw).skips] == [
        (Code("C1", "L", "Local CRP"), "mg/L"),
        (Code("1988-5", "LN", "C reactive protein"), "furlongs"),
        (Code("C2", "L"), "mg/L"),
        (Code("C3"), "mg/L"),
    ]


@pytest.mark.parametrize(
    ("letters", "status", "value"),
    [
        ("FBVf", "final", 5),
        ("PRS", "preliminary", 5),
        ("C", "corrected", 5),
        ("A", "amended", 5),
        ("DW", "entered-in-error", None),
        ("X", "cancelled", None),
        ("INO?", "registered", None),
    ],
)
def test_each_result_status(catalogue, letters, status, value):
    for letter in letters:
        lab = only(catalogue, Lab, oru(obx(f11=letter)))
        assert (lab.status, lab.value, lab.key) == (status, value, only(catalogue, Lab, oru(obx())).key)


def test_status_u_keeps_the_earlier_value(catalogue):
    raw = oru(obx("", f11="U"))
    lab = only(catalogue, Lab, raw)
    assert (lab.status, lab.keeps_value, reasons(catalogue, raw)) == ("final", True, {})


@pytest.mark.parametrize(
    ("letter", "status"),
    [("", "final"), ("P", "preliminary"), ("A", "preliminary"), ("S", "registered"), ("C", "corrected")],
)
def test_a_result_without_a_status_takes_its_orders(catalogue, letter, status):
    assert only(catalogue, Lab, message(msh(), pid(), obr(f25=letter), obx(f11=""))).status == status


@pytest.mark.parametrize(
    ("sent", "msh_7", "expected"),
    [
        ("20240301101530.25+0530", "20240302120000-0800", "2024-03-01T10:15:30.250000+05:30"),
        ("202403011015", "20240302120000-0800", "2024-03-01T10:15:00-08:00"),
        ("202403011015", "20240302120000", "2024-03-01T10:15:00-05:00"),
        ("2024070110", "20240702120000", "2024-07-01T10:00:00-04:00"),
        ("20240301", "20240302120000", "2024-03-01T00:00:00-05:00"),
        ("202403+0100", "20240302120000", "2024-03-01T00:00:00+01:00"),
        ("2024", "20240302120000", "2024-01-01T00:00:00-05:00"),
        ("202403012400", "20240302120000", "2024-03-02T00:00:00-05:00"),
        ("2024-03-01T10:15:00Z", "20240302120000", "2024-03-01T10:15:00+00:00"),
        ("202411030130", "202411030145-0500", "2024-11-03T01:30:00-05:00"),
        ("202411030130", "202411030145", "2024-11-03T01:30:00-04:00"),
    ],
)
def test_a_time_has_its_own_offset_else_msh_7s_else_the_feeds(catalogue, sent, msh_7, expected):
    raw = message(msh(f7=msh_7), pid(), obr(f7=""), obx(f14=sent))
    assert only(catalogue, Lab, raw, zone=ZoneInfo("America/New_York")).observed_at.isoformat() == expected


def test_the_collection_time_comes_from_obx_then_obr_then_spm(catalogue):
    raw = message(
        *(msh(), pid(), obr(), obx(f14="202403010900"), obx(), obx(f14="20240301")),
        *(obr(f3="F2", f7=""), obx(), segment("SPM", f17="202403010800^202403010805")),
    )
    assert [lab.observed_at for lab in facts(catalogue, Lab, raw)] == [at(9), at(10), at(10), at(8)]


def test_an_unreadable_collection_time_is_not_replaced_by_a_guess(catalogue):
    raw = message(msh(), pid(), obr(f7=""), obx(f14="01/02/2024"))
    assert facts(catalogue, Lab, raw) == []
    assert "not a time" in reasons(catalogue, raw)["OBX[1]-14"]


@pytest.mark.parametrize(
    ("obr_22", "msh_7", "released"),
    [
        ("202403011100", "202403011200", at(11)),
        ("", "202403011200", at(12)),
        ("", "", at(10)),
        ("20240301", "202403011200", at(12)),
        ("20240301", "202403051200", at(23, 59, 59)),
        ("202403010900", "202403011200", at(10)),
    ],
)
def test_a_result_is_released_no_earlier_than_it_can_have_been(catalogue, obr_22, msh_7, released):
    assert only(catalogue, Lab, message(msh(f7=msh_7), pid(), obr(f22=obr_22), obx())).released_at == released


def test_versions_follow_the_report_time_and_then_the_message_time(catalogue):
    lab = only(catalogue, Lab, message(msh(), pid(), obr(f22="202403011100"), obx()))
    assert tuple(datetime.fromtimestamp(part, at(0).tzinfo) for part in lab.version) == (at(11), at(12))


def test_the_key_tells_sender_order_test_and_sub_id_apart(catalogue):
    def key(header=None, order=None, **result):
        return only(
            catalogue, Lab, message(msh(**header or {}), pid(), obr(**order or {}), obx(**result))
        ).key

    unnumbered = {"f2": "", "f3": ""}
    others = [key({"f3": "POC"}), key(order={"f3": "F2"}), key(order={"f4": "X"}), key(f3=WBC), key(f4="2")]
    others += [key(order=unnumbered), key(order=unnumbered, f14="202403011100")]
    assert len({key(), *others}) == len(others) + 1
    assert key() == key({"f10": "M2"}, {"f2": ""}, f1="7", f14="202403011100")


def test_two_results_with_one_key_and_time_both_survive(catalogue):
    one, two = facts(catalogue, Lab, oru(obx("1"), obx("2")))
    assert (one.value, two.value, one.key != two.key) == (1, 2, True)


def test_each_comment_goes_to_its_own_result_or_order(catalogue):
    raw = oru(
        "NTE|1||on the order", obx("1"), "NTE|1||a", "NTE|2||b", obx("2"), "SPM|1", "NTE|1||tube", obx("3")
    )
    assert [(lab.value, lab.comment) for lab in facts(catalogue, Lab, raw)] == [
        (1, "a\nb"),
        (2, None),
        (3, None),
    ]
    assert only(catalogue, Note, raw).text == "on the order\ntube"


def test_each_result_belongs_to_the_patient_and_visit_before_it(catalogue):
    raw = message(
        *(msh(), obx("0"), pid(), pv1(), obr(), obx("1"), pv1(f19="V2"), obr(f3="F2"), obx("2")),
        *(pid(f3=""), obr(), obx("3"), pid(f3="1002^^^GENERAL", f18="A7"), obr(), obx("4")),
    )
    found = [(lab.subject.value, lab.visit, lab.account, lab.value) for lab in facts(catalogue, Lab, raw)]
    assert found == [("1001", "V1", None, 1), ("1001", "V2", None, 2), ("1002", None, "A7", 4)]
    assert {"OBX[1]", "OBX[4]"} <= reasons(catalogue, raw).keys()


def test_a_vital_sign_in_an_adt_message_is_a_lab(catalogue):
    lab = only(catalogue, Lab, adt("A04", pv1(), obx("39", f3="8310-5^^LN", f6="Cel")))
    assert (lab.value, lab.observed_at, lab.visit) == (39, at(12), "V1")


def test_in_an_oul_the_specimen_comes_before_its_orders(catalogue):
    raw = message(
        *(msh("OUL^R22"), pid(), segment("SPM", f17="202403010800"), obr(f7=""), "ORC|SC", obx("1")),
        *(obr(f3="F2", f7=""), obx("2"), segment("SPM", f17="202403010900"), obr(f3="F3", f7=""), obx("3")),
    )
    assert [lab.observed_at for lab in facts(catalogue, Lab, raw)] == [at(8), at(8), at(9)]


@pytest.mark.parametrize("damaged", ["pid|1||1002^^^GENERAL", "#PID|1||1002^^^GENERAL", "PID 1 1002"])
def test_results_after_a_damaged_pid_do_not_go_to_the_patient_before_it(catalogue, damaged):
    raw = oru(obx("1"), damaged, obr(f3="F2"), obx("2"))
    assert only(catalogue, Lab, raw).value == 1
    assert "OBX[2]" in reasons(catalogue, raw)
