import pytest

from mappers.errors import UnreadableError
from mappers.hl7 import ack
from mappers.hl7.er7 import read_segments
from mappers.hl7.strict import validate
from tests.mappers.hl7.samples import at, message, msh, obr, obx, oru, pid, text_obx


def screen(raw):
    return ack.screen(raw, charset="utf-8", max_segments=10)


def answers(raw, mode="standard", refusal=None):
    return ack.acknowledge(screen(raw), mode=mode, refusal=refusal, control_id="A1", now=at(13))


def codes(raw, **options):
    return [ack.read_ack(reply).code for reply in answers(raw, **options)]


def test_a_good_message_passes_with_its_type_and_control_id():
    screening = screen(oru(obx(), f9="ORU^R01^ORU_R01"))
    assert (screening.control_id, screening.type, screening.refusal) == ("M1", "ORU^R01", None)


@pytest.mark.parametrize(
    ("raw", "code", "cause", "answer"),
    [
        (b"", 100, "MSH", "AE"),
        (message(pid()), 100, "MSH", "AE"),
        (b"BHS|^~\\&\r" + oru(), 100, "batch", "AE"),
        (oru() + oru(), 100, "more than one MSH", "AE"),
        (oru(f9=""), 200, "MSH-9", "AR"),
        (oru(f10=""), 101, "MSH-10", "AE"),
        (oru() + b"NTE|1||\xff", 102, "not valid utf-8", "AE"),
        (oru("NTE|1||é", f18="KLINGON"), 103, "MSH-18", "AE"),
        (oru(*[obx()] * 8), 207, "limit of 10 segments", "AE"),
        (oru(*[obx()] * 8).replace(b"\r", b"\n"), 207, "limit of 10 segments", "AE"),
        (message(msh(), obr(), obx()), 100, "no PID", "AE"),
    ],
)
def test_a_refusal_names_its_cause(raw, code, cause, answer):
    reply = ack.read_ack(*answers(raw))
    assert (screen(raw).refusal.code, reply.code) == (code, answer)
    assert cause in reply.text


@pytest.mark.parametrize(
    "raw", [oru(*[obx()] * 7), oru(text_obx("line\n" * 50)), message(msh("MFN^M02")), message(msh("ADT^A20"))]
)
def test_what_is_within_the_limits_or_needs_no_patient_passes(raw):
    assert screen(raw).refusal is None


@pytest.mark.parametrize(
    ("commit", "application", "stored", "outage"),
    [
        ("", "", ["AA"], ["AR"]),
        ("AL", "", ["CA"], ["CE"]),
        ("AL", "AL", ["CA"], ["CE"]),
        ("AL", "NE", ["CA"], ["CE"]),
        ("NE", "NE", [], []),
        ("NE", "AL", ["AA"], ["AR"]),
        ("", "AL", ["AA"], ["AR"]),
        ("ER", "NE", [], ["CE"]),
        ("SU", "NE", ["CA"], []),
        ("ER", "SU", ["AA"], ["CE"]),
        ("USA", "", ["AA"], ["AR"]),
    ],
)
def test_msh_15_and_16_decide_the_answer(commit, application, stored, outage):
    raw = oru(f15=commit, f16=application)
    assert codes(raw) == stored
    assert codes(raw, refusal=ack.store_unavailable()) == outage
    assert ack.expects_ack(raw) == bool(stored)


@pytest.mark.parametrize(("mode", "expected"), [("original", ["AA"]), ("enhanced", ["CA"]), ("never", [])])
@pytest.mark.parametrize("asked", ["AL", "NE"])
def test_a_feed_can_fix_its_mode(mode, expected, asked):
    assert codes(oru(f15=asked, f16=asked), mode=mode) == expected


def test_only_a_bad_type_is_a_commit_reject():
    assert codes(oru(f9="", f15="AL")) == ["CR"]
    assert codes(oru(f15="AL"), refusal=ack.sender_not_allowed()) == ["CE"]


def test_an_ack_is_not_answered():
    assert answers(*answers(oru())) == []


def test_the_ack_goes_back_to_the_sender():
    assert answers(oru(f11="T")) == [
        b"MSH|^~\\&|RISK|HERE|LAB|GENERAL|20240301130000+0000||ACK^R01^ACK|A1|T|2.5.1\rMSA|AA|M1\r"
    ]


@pytest.mark.parametrize("version", ["2.3.1", "2.4", "2.5.1", "2.6"])
@pytest.mark.parametrize("refusal", [None, ack.too_large(1000), ack.validation_failed("a|b^c")])
def test_the_ack_is_valid_in_the_senders_version(version, refusal):
    (reply,) = answers(oru(f12=version), refusal=refusal)
    assert validate(reply, "utf-8") is None
    assert ack.read_ack(reply).text == (refusal.text if refusal else "")


def test_the_ack_uses_the_senders_delimiters_and_character_set():
    raw = message(msh(f4="GÉNÉRAL", f18="8859/1"), pid(), encoding="latin-1")
    (reply,) = answers(raw.translate(bytes.maketrans(b"|^", b"#$")))
    assert reply.startswith(b"MSH#$~")
    assert read_segments(reply, "utf-8")[0].get(6) == "GÉNÉRAL"


def test_a_reason_is_read_from_err_despite_a_bad_byte():
    raw = message(msh("ACK"), "MSA|AE|M7", "ERR|||207^Error|E||||né pas", encoding="latin-1")
    assert ack.read_ack(raw) == ack.Ack("AE", "M7", "n\ufffd pas")


def test_a_reply_without_msa_is_no_ack():
    with pytest.raises(UnreadableError, match="MSA-1"):
        ack.read_ack(oru())
