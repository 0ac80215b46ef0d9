from codecs import BOM_UTF8

import pytest
from hypothesis import given
from hypothesis import strategies as st

from mappers.errors import UnreadableError
from mappers.facts import Lab, Note, Patient
from mappers.hl7.er7 import STANDARD, read_segments
from tests.mappers.hl7.samples import mapped, message, msh, obr, obx, only, oru, pid, reasons, text_obx

CLEAN = oru(obx("5"), "NTE|1||checked", text_obx("Clear lungs"))


@pytest.mark.parametrize(
    "raw",
    [
        CLEAN.replace(b"\r", b"\n"),
        CLEAN.replace(b"\r", b"\r\n"),
        CLEAN.replace(b"\r", b"\r\r\n"),
        CLEAN.replace(b"\r", b"\n \n"),
        CLEAN.replace(b"\r", b"\r  "),
        CLEAN.replace(b"\rOBX", b"\nOBX"),
        CLEAN.rstrip(),
        BOM_UTF8 + CLEAN,
        b"\r\n\x0b" + CLEAN + b"\x1c\r\n\x00\x1a",
        CLEAN.translate(bytes.maketrans(b"|^~\\&", b"#$*@!")),
        CLEAN.replace(b"^~\\&", b"^~\\"),
        CLEAN.replace(b"^~\\&", b"^~\\&#"),
        CLEAN.replace(b"^~\\&", b"^~\\\\&"),
        CLEAN.replace(b"\rNTE", b"||||||||||||||||||||extra\rZLB|1|local\rPRT|1\rNTE"),
        *(CLEAN.replace(b"2.5.1", version) for version in (b"2.1", b"2.3.1", b"2.9", b"")),
    ],
)
def test_another_spelling_of_a_message_gives_the_same_facts(catalogue, raw):
    assert mapped(catalogue, raw) == mapped(catalogue, CLEAN)
    assert only(catalogue, Lab, raw).comment == "checked"


@pytest.mark.parametrize("last", ["second", "PID", "CBC", "MSH: 12 pg/mL"])
def test_a_lone_line_feed_in_a_field_is_text(catalogue, last):
    note = only(catalogue, Note, oru(text_obx(f"first\n{last}", f11="P")))
    assert (note.text, note.status) == (f"first\n{last}", "preliminary")


@pytest.mark.parametrize("end", [b"\n", b"\r\n"])
def test_text_broken_by_the_segment_end_itself_is_put_together(catalogue, end):
    note = only(catalogue, Note, oru(text_obx("first\rsecond", f11="P")).replace(b"\r", end))
    assert (note.text, note.status) == ("first\nsecond", "preliminary")


def test_a_line_that_is_no_segment_is_reported_and_changes_nothing(catalogue):
    raw = oru(obx("5"), "-- end of export --")
    assert only(catalogue, Lab, raw).value == 5
    assert list(reasons(catalogue, raw).values()) == ["the line is not a segment"]


@pytest.mark.parametrize(
    ("declared", "setting", "encoding", "name"),
    [
        ("8859/1", "utf-8", "latin-1", "TÉST"),
        ("UNICODE UTF-8", "latin-1", "utf-8", "TÉST"),
        ("utf8", "latin-1", "utf-8", "测试"),
        ("", "utf-8", "utf-8", "测试"),
        ("BIG-5", "utf-8", "big5", "測試"),
        ("KS X 1001", "utf-8", "euc-kr", "시험"),
        ("~ISO IR87", "utf-8", "iso2022-jp", "日本"),
        ("", "cp1252", "cp1252", "TŒST"),
        ("ASCII", "utf-8", "utf-8", "TÉST"),
        ("nonsense", "utf-8", "ascii", "TEST"),
    ],
)
def test_the_declared_character_set_wins_over_the_feeds(catalogue, declared, setting, encoding, name):
    raw = message(msh(f18=declared), pid(f5=name), encoding=encoding)
    assert only(catalogue, Patient, raw, charset=setting).name == name


@pytest.mark.parametrize(("declared", "setting"), [("GB 18030-2000", "utf-8"), ("", "gb18030")])
def test_a_chinese_trail_byte_is_not_a_delimiter(declared, setting):
    tricky = b"\x96|\x96^\x96~\x96\\".decode("gb18030")
    raw = message(msh(f4=tricky, f18=declared), pid(f5=tricky), encoding="gb18030")
    header, patient = read_segments(raw, setting)
    assert (header.get(4), header.get(10), patient.get(5), patient.get(7)) == (
        tricky,
        "M1",
        tricky,
        "20200102",
    )


@pytest.mark.parametrize(
    ("raw", "cause"),
    [
        (message(msh(), pid(f5="TÉST"), encoding="latin-1"), "not valid utf-8, which the feed's charset"),
        (message(msh(f18="UNICODE UTF-8"), pid(f5="TÉST"), encoding="latin-1"), "MSH-18 declares"),
        (message(msh(f18="KLINGON"), pid(f5="TÉST")), "unknown character set"),
        (message(msh(), pid(), encoding="utf-16"), "UTF-16"),
        (b"MSH|||LAB", "delimiters"),
        (message(pid(), obr()), "does not start with an MSH"),
    ],
)
def test_an_unreadable_message_fails_by_name(catalogue, raw, cause):
    with pytest.raises(UnreadableError, match=cause):
        mapped(catalogue, raw)


@pytest.mark.parametrize("kind", ["TX", "FT", "ST"])
@pytest.mark.parametrize(
    ("sent", "text"),
    [
        (r"a\.br\b\.sp 2\c", "a\nb\nc"),
        (r"a\X0D0A\b", "a\nb"),
        (r"\H\bold\N\ plain", "bold plain"),
        (r"\F\\S\\T\\R\\E\x", "|^&~\\x"),
        (r"\E\.br\E\ and \E\F\E\x", r"\.br\ and \F\x"),
        (r"C:\notes\today 1\2", r"C:\notes\today 1\2"),
        (r"a\b\.br\c", "a\\b\nc"),
        ("D&C, 10^9", "D&C, 10^9"),
        (r"caf\XC3\\XA9\ \XFF\.", r"café \XFF\."),
        ("a\0b\\X00\\", "a\ufffdb\ufffd"),
        ("one~two", "one\ntwo"),
    ],
)
def test_escapes_are_decoded_in_one_pass_and_the_rest_stays_text(catalogue, kind, sent, text):
    opening = "A report that is long enough to be prose, whatever its value type: "
    assert only(catalogue, Note, oru(text_obx(opening + sent, f2=kind))).text == opening + text


@given(st.text(alphabet="|^~\\&.brXFSE0D é"))
def test_escaped_text_reads_back_unchanged(text):
    note = read_segments(message(msh(), f"NTE|1||{STANDARD.escaped(text)}|end"), "utf-8")[1]
    assert (note.text(3), note.get(4)) == (text, "end")


def test_add_segments_continue_the_segment_before_them(catalogue):
    whole = oru(obx("125"), text_obx("Clear lungs"))
    cut = whole.replace(b"|125|", b"|1\rADD|2\rADD|5|").replace(b"Clear l", b"Clear \rADD|l")
    assert mapped(catalogue, cut) == mapped(catalogue, whole)


def test_a_segment_that_goes_on_in_another_message_gives_no_number(catalogue):
    raw = oru(obx("5"), "OBX|2|NM|2339-0^Glucose^LN||12", "ADD", "DSC|NEXT")
    assert only(catalogue, Lab, raw).value == 5
    assert "another message" in reasons(catalogue, raw)["OBX[2]"]
