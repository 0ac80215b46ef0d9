import msgspec
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from mappers.errors import UnreadableError
from mappers.facts import Lab
from mappers.hl7.ack import acknowledge, expects_ack, screen
from mappers.hl7.strict import validate
from tests.mappers.hl7.samples import (
    BLOOD_CULTURE,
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
    segment,
    text_obx,
)


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (oru(obx(), f11="T"), "MSH-11"),
        (oru(obx(), f11="d^T"), "MSH-11"),
        (oru(obx(), f3="CHARTRISK"), "our own"),
        (oru(obx(), f9="SIU^S12"), "SIU messages are not used"),
        (message(msh("ORM^O01"), "ORC|CA|P1"), "no patient"),
    ],
)
def test_a_message_of_no_use_gives_one_skip(catalogue, raw, cause):
    result = mapped(catalogue, raw)
    assert (result.facts, [skip.where for skip in result.skips]) == ((), [""])
    assert cause in result.skips[0].reason


def test_a_test_site_takes_test_data(catalogue):
    assert only(catalogue, Lab, oru(obx(), f11="T"), accept_test_data=True).value == 5


@pytest.mark.parametrize("system", ["CHARTRISK", "urn:chartrisk:task"])
def test_our_own_score_among_other_results_is_left_out(catalogue, system):
    assert [lab.value for lab in facts(catalogue, Lab, oru(obx("40", f3=f"risk^^{system}"), obx("5")))] == [5]


def test_a_second_message_in_the_frame_is_not_read_under_the_firsts_header(catalogue):
    with pytest.raises(UnreadableError, match="more than one MSH"):
        mapped(catalogue, oru(obx()) + oru(obx(), f11="T"))


VALID = oru(obx(), "ZLB|1|local", f9="ORU^R01^ORU_R01")


@pytest.mark.parametrize("raw", [VALID, VALID.replace(b"\r", b"\r\n")])
def test_a_valid_message_passes_strict_validation(catalogue, raw):
    assert only(catalogue, Lab, raw, strict=True).value == 5


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (VALID.replace(b"20200102", b"SECRET"), r"PID\[1\]-7"),
        (VALID.replace(b"TEST^CHILD", b"SECRET" * 50), r"PID\[1\]-5"),
        (VALID.replace(b"TEST^CHILD", b""), "missing: PID.PID_5"),
        (VALID.replace(b"2.5.1", b"SECRET"), "MSH-12"),
        (VALID.replace(b"ORU^R01^ORU_R01", b"ORU^SECRET"), "structure"),
        (VALID + b"TXA|1|SECRET\r", "TXA"),
    ],
)
def test_strict_validation_names_the_fault_and_no_value(catalogue, raw, cause):
    with pytest.raises(UnreadableError, match=cause) as error:
        mapped(catalogue, raw, strict=True)
    assert "SECRET" not in str(error.value) + validate(raw, "utf-8")


SEEDS = [
    oru("NTE|1||a", obx("<^5", f2="SN", f14="202403011000+0100"), text_obx("^TEXT^^Base64^QUJD", f2="ED")),
    message(
        msh(),
        pid(f29="2024"),
        pv1(f44="202403"),
        obr(f4=BLOOD_CULTURE, f22="20240301"),
        text_obx("No growth"),
    ),
    adt(
        "A06",
        "MRG|9^^^A&1.2&ISO||A0||V0",
        pv1(f44="20240301", f45="2024030112"),
        "PV2|||^Fever",
        "DG1|1||J18",
    ),
    message(msh("MDM^T06"), pid(), segment("TXA", f2="HP", f8="2024~2023", f12="D1"), text_obx(r"a\X41\b")),
    message(msh("OML^O21"), pid(), "ORC|CA|P1", "TQ1|1", obr(), "SPM|1"),
]
DAMAGE = [
    b"",
    *b'| ^ ~ \\ & \r \n \0 "" 0 9999 -2400 +9999 \\X00\\ \\XEDA080\\ \xff D U \rOBX|1| \rPID|'.split(b" "),
]


@st.composite
def mutated(draw):
    raw = draw(st.sampled_from(SEEDS))
    for _ in range(draw(st.integers(1, 6))):
        start = draw(st.integers(0, len(raw)))
        raw = raw[:start] + draw(st.sampled_from(DAMAGE)) + raw[start + draw(st.integers(0, 12)) :]
    return raw


@settings(max_examples=1000)
@given(raw=mutated() | st.binary() | st.binary().map(b"MSH|^~\\&|".__add__))
def test_any_bytes_are_answered_and_either_mapped_or_unreadable(catalogue, raw):
    screening = screen(raw, charset="utf-8", max_segments=100)
    (reply,) = acknowledge(screening, mode="original", refusal=None, control_id="A", now=at(0))
    assert (reply.count(b"\r") in (2, 3), expects_ack(raw) in (True, False)) == (True, True)
    try:
        result = mapped(catalogue, raw)
    except UnreadableError:
        assert screening.refusal or b"PID" in raw
    else:
        assert result.facts or result.skips
        assert "\\u0000" not in msgspec.json.encode([result, screening.control_id]).decode().replace(
            "\\\\", ""
        )
