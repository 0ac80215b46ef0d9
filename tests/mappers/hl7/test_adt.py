from datetime import date

import pytest

from mappers.facts import Code, Diagnosis, Encounter, Identifier, Merge, Patient
from tests.mappers.hl7.samples import adt, at, facts, mapped, message, msh, only, pid, pv1, reasons, segment

OID = {"MAIN": "urn:oid:1.2.3"}


def registered(**fields):
    return message(msh("ADT^A31"), pid(**fields))


@pytest.mark.parametrize(
    ("sent", "settings", "expected"),
    [
        ("1^^^A", {}, ["A|1"]),
        ("1^^^B", {}, ["B|1"]),
        ("9^^^NHS^NH~1^^^A^MR~1^^^A", {}, ["A|1", "NHS|9"]),
        ("1^^^MAIN&9.9&ISO", {"authorities": OID}, ["MAIN|1"]),
        ("1^^^OTHER&1.2.3&ISO", {"authorities": OID}, ["MAIN|1"]),
        ("1^^^A&1.2.3&ISO", {}, ["urn:oid:1.2.3|1"]),
        (
            "1^^^&0A1B2C3D-0000-4000-8000-000000000000&UUID",
            {},
            ["urn:uuid:0a1b2c3d-0000-4000-8000-000000000000|1"],
        ),
        ("1^^^A&12D456&CLIA", {}, ["A|1"]),
        ("7~1^^^A", {}, ["A|1"]),
        ("7~1^^^^MR", {}, ["GENERAL|1"]),
        ("7~1", {"default_authority": "A"}, ["A|7"]),
        ("1~5^^^USSSA~6^^^X&2.16.840.1.113883.4.1&ISO~7^^^SSN&1.2&ISO~8^^^A^AN", {}, ["GENERAL|1"]),
        ("000000^^^A^MR~1^^^B", {}, ["B|1"]),
    ],
)
def test_a_patient_is_an_authority_and_a_number(catalogue, sent, settings, expected):
    patient = only(catalogue, Patient, registered(f3=sent), **settings)
    assert [str(name) for name in (patient.subject, *patient.identifiers)] == expected


def test_pid_2_stands_in_only_for_an_empty_pid_3(catalogue):
    assert only(catalogue, Patient, registered(f2="7^^^A", f3="^^^A")).subject == Identifier("A", "7")
    assert only(catalogue, Patient, registered(f2="7^^^A")).subject.value == "1001"


def test_a_number_with_no_authority_at_all_names_the_setting(catalogue):
    result = mapped(catalogue, message(msh("ADT^A31", f4=""), pid(f3="1")))
    assert result.facts == ()
    assert "default_authority" in result.skips[0].reason


def test_demographics_are_registered_by_adt_alone(catalogue):
    patient = only(catalogue, Patient, registered(f7="202001022330-0800"))
    assert (patient.name, patient.birth_date, patient.sex) == ("TEST, CHILD", date(2020, 1, 2), "female")
    assert patient.registered
    assert not only(catalogue, Patient, message(msh(), pid())).registered


def test_a_null_clears_and_an_empty_field_does_not(catalogue):
    patient = only(catalogue, Patient, registered(f5="", f7='""', f29='""'))
    assert (patient.cleared, patient.birth_date, patient.deceased) == (("birth_date", "died_at"), None, None)


def test_a_birth_year_alone_gives_no_age(catalogue):
    assert only(catalogue, Patient, registered(f7="2020")).birth_date is None
    assert "PID-7" in reasons(catalogue, registered(f7="2020"))["PID[1]"]


@pytest.mark.parametrize(
    ("raw", "deceased", "died_at"),
    [
        (registered(f29="202403011100"), True, at(11)),
        (registered(f29="20240301", f30="Y"), True, at(12)),
        (registered(f30="Y"), True, None),
        (registered(f30="N"), False, None),
        (adt("A03", pv1(f36="20", f45="202403011100")), True, at(11)),
        (adt("A03", pv1(f36="01")), False, None),
        (adt("A13", pv1(f36="20")), False, None),
    ],
)
def test_death_comes_from_pid_or_the_disposition(catalogue, raw, deceased, died_at):
    patient = only(catalogue, Patient, raw)
    assert (patient.deceased, patient.died_at) == (deceased, died_at)


@pytest.mark.parametrize(
    ("code", "event", "occurred"),
    [
        ("A01", "admit", at(10)),
        ("A02", "transfer", at(10)),
        ("A03", "discharge", at(9)),
        ("A04", "register", at(8)),
        ("A05", "preadmit", at(10)),
        ("A06", "class_change", at(10)),
        ("A08", "update", at(10)),
        ("A11", "cancel_admit", at(11)),
        ("A12", "cancel_transfer", at(11)),
        ("A13", "cancel_discharge", at(11)),
        ("A23", "delete", at(11)),
        ("A38", "cancel_preadmit", at(11)),
    ],
)
def test_each_event_has_its_best_time_and_a_resend_the_same_key(catalogue, code, event, occurred):
    segments = [
        segment("EVN", f2="202403011100", f6="202403011000"),
        pid(),
        pv1(f44="202403010800", f45="202403010900"),
    ]
    one, resent = (
        only(catalogue, Encounter, message(msh(f"ADT^{code}", f7=t), *segments))
        for t in ("202403011200", "202403021200")
    )
    assert (one.event, one.occurred_at, one.key) == (event, occurred, resent.key)
    assert (one.visit, one.patient_class, one.location, one.admitted_at) == ("V1", "inpatient", "WARD", at(8))


def test_an_admission_sorts_after_its_emergency_visit_and_before_its_cancellation(catalogue):
    def occurred(code, kind, recorded, sent):
        raw = message(
            msh(f"ADT^{code}", f7=sent), f"EVN||{recorded}", pid(), pv1(f2=kind, f44="202403010800")
        )
        return only(catalogue, Encounter, raw).occurred_at

    assert occurred("A04", "E", "202403010805", "202403010805") == at(8)
    assert occurred("A01", "I", "202403011100", "202403011101") == at(11)
    assert occurred("A11", "I", "202403010800", "202403011200") == at(12)


def test_an_admission_date_takes_its_time_from_the_event(catalogue):
    assert only(catalogue, Encounter, adt("A01", pv1(f44="20240301"))).admitted_at == at(12)


def test_a_planned_visit_is_not_an_arrival(catalogue):
    assert only(catalogue, Encounter, adt("A08", pv1(f2="P", f44="202404010800"))).event == "preadmit"


def test_version_2_1_has_its_event_in_evn(catalogue):
    assert only(catalogue, Encounter, message(msh("ADT"), "EVN|A03", pid(), pv1())).event == "discharge"


def test_a_result_mentions_its_visit_only_with_a_number_and_an_admission_time(catalogue):
    assert only(catalogue, Encounter, message(msh(), pid(), pv1(f44="202403010800"))).event == "mention"
    assert facts(catalogue, Encounter, message(msh(), pid(), pv1())) == []
    assert facts(catalogue, Encounter, message(msh(), pid(), pv1(f19="", f44="202403010800"))) == []


def test_an_event_that_we_do_not_act_on_gives_its_patient_and_says_so(catalogue):
    result = mapped(catalogue, adt("A21", pv1()))
    assert [type(fact) for fact in result.facts] == [Patient]
    assert "A21" in result.skips[0].reason


def test_a29_deletes_the_patient(catalogue):
    assert only(catalogue, Patient, adt("A29")).deleted


def test_diagnoses_are_a_snapshot_unless_they_carry_action_codes(catalogue):
    listed = facts(
        catalogue, Diagnosis, adt("A03", pv1(), "DG1|1|I10|J18.9|Pneumonia", "DG1|2||R50.9^Fever^I10|||A")
    )
    assert [(fact.codes, fact.stage, fact.snapshot) for fact in listed] == [
        ((Code("J18.9", "I10", "Pneumonia"),), "final", True),
        ((Code("R50.9", "I10", "Fever"),), "admitting", True),
    ]
    added = only(catalogue, Diagnosis, adt("A08", pv1(), segment("DG1", f3="J18.9", f20="7", f21="A")))
    deleted = only(catalogue, Diagnosis, adt("A08", pv1(), segment("DG1", f20="7", f21="D")))
    assert (added.snapshot, added.void, deleted.void, deleted.key) == (False, False, True, added.key)


OLD = (Identifier("GENERAL", "900"),)


@pytest.mark.parametrize(
    ("events", "mrg", "expected"),
    [
        ("A18 A30 A34 A39 A40 A43 A47", "900^^^GENERAL", [("patient", OLD, None, None)]),
        ("A36 A40", "900^^^GENERAL||A0", [("patient", OLD, None, None), ("account", (), None, "A0")]),
        ("A35 A41 A49 A06", "1001^^^GENERAL||A0", [("account", (), None, "A0")]),
        ("A42 A50 A06 A07", "1001^^^GENERAL||||V0", [("visit", (), "V0", None)]),
        ("A44", "900^^^GENERAL||A1", [("move", OLD, None, "A1")]),
        ("A45", "900^^^GENERAL||||V1", [("move", OLD, "V1", None)]),
        ("A45 A42", "900^^^GENERAL||||V0", [("move", OLD, "V0", None), ("visit", (), "V0", None)]),
    ],
)
def test_each_merge_event_and_its_repeat(catalogue, events, mrg, expected):
    for event in events.split():
        first, repeat = (
            facts(catalogue, Merge, message(msh(f"ADT^{event}", f7=time), pid(f18="A1"), f"MRG|{mrg}", pv1()))
            for time in ("20240301", "20240302")
        )
        assert [(m.scope, m.prior, m.prior_visit, m.prior_account) for m in first] == expected
        assert [merge.key for merge in first] == [merge.key for merge in repeat]


def test_one_message_can_merge_several_pairs(catalogue):
    raw = adt("A40", "MRG|900^^^GENERAL", pid(f3="1002^^^GENERAL~5^^^NHS"), "MRG|901^^^GENERAL~5^^^NHS")
    pairs = [([name.value for name in m.prior], m.subject.value) for m in facts(catalogue, Merge, raw)]
    assert pairs == [(["900"], "1001"), (["901"], "1002")]


def test_one_message_can_move_several_visits(catalogue):
    raw = adt("A45", "MRG|900^^^GENERAL||||V1", pv1(), "MRG|900^^^GENERAL||||V2", pv1(f19="V2"))
    assert [(m.scope, m.prior_visit) for m in facts(catalogue, Merge, raw)] == [
        ("move", "V1"),
        ("move", "V2"),
    ]


@pytest.mark.parametrize(
    ("segments", "cause"), [(["MRG|1001^^^GENERAL"], "repeats"), (["MRG||||1002"], "MRG-1"), ([], "no MRG")]
)
def test_a_merge_into_itself_or_of_nobody_is_skipped(catalogue, segments, cause):
    result = mapped(catalogue, adt("A40", *segments))
    assert [type(fact) for fact in result.facts] == [Patient]
    assert cause in result.skips[0].reason


def test_too_many_identifiers_are_refused_by_name(catalogue):
    raw = registered(f3="~".join(f"{number}^^^A" for number in range(1, 202)))
    assert "limit of 200 identifiers" in reasons(catalogue, raw)["PID[1]"]
