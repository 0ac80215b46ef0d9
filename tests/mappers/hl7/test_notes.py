from base64 import b64encode

import pytest

from mappers.facts import Code, Lab, Note
from tests.mappers.hl7.samples import (
    adt,
    at,
    facts,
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
    text_obx,
)


def mdm(event, *segments, sent="20240301120000", **txa):
    document = segment("TXA", {1: "1", 2: "HP", 4: "202403010900", 12: "D1", 17: "AU"}, **txa)
    return message(msh(f"MDM^{event}", f7=sent), pid(), pv1(), document, *segments)


@pytest.mark.parametrize("kind", ["TX", "FT", "ST"])
def test_a_report_over_many_lines_and_repeats_is_one_note_in_order(catalogue, kind):
    lines = ["Cough for two days", "", "No fever~No rash", "Well"]
    raw = oru(*(text_obx(line, f2=kind, f4=str(number)) for number, line in enumerate(lines)))
    note = only(catalogue, Note, raw)
    assert note.text == "Cough for two days\n\nNo fever\nNo rash\nWell"
    assert note.codes == (Code("PANEL", "L", "Panel"), Code("RPT", "L", "Report"))
    assert (facts(catalogue, Lab, raw), reasons(catalogue, raw)) == ([], {})


def test_differing_labels_become_headings(catalogue):
    raw = oru(
        text_obx("a", f3="H^History"), text_obx("b", f3="H^History"), text_obx("c", f2="ST", f3="X&IMP")
    )
    assert only(catalogue, Note, raw).text == "History:\na\nb\nImpression:\nc"


def test_a_corrected_report_has_the_same_key_whatever_its_length(catalogue):
    first = only(catalogue, Note, oru(text_obx("a"), text_obx("b")))
    second = only(catalogue, Note, oru(text_obx("c", f11="C"), text_obx("b", f11="D")))
    assert (second.key, second.text, second.status) == (first.key, "c", "corrected")


@pytest.mark.parametrize(
    ("kind", "letter", "status", "text"),
    [
        ("TX", "D", "entered-in-error", ""),
        ("ST", "W", "entered-in-error", ""),
        ("TX", "C", "corrected", ""),
        ("TX", "U", "final", None),
    ],
)
def test_an_empty_line_can_retract_or_finalise_a_report(catalogue, kind, letter, status, text):
    note = only(catalogue, Note, oru(text_obx("", f2=kind, f11=letter)))
    assert (note.key, note.status, note.text) == (only(catalogue, Note, oru(text_obx("a"))).key, status, text)


def test_measurements_and_text_of_one_order_are_kept_apart(catalogue):
    raw = oru(obx("5", f2="TX"), text_obx("Smear reviewed"), "NTE|1||by a pathologist")
    assert only(catalogue, Lab, raw).value == 5
    assert only(catalogue, Note, raw).text == "Smear reviewed\nby a pathologist"


@pytest.mark.parametrize(
    "value",
    [
        "^TEXT^plain^Base64^" + b64encode("Fièvre".encode()).decode(),
        "^text^text/plain^base64^" + b64encode("Fièvre".encode()).decode().rstrip("="),
        "^TEXT^^Hex^" + "Fièvre".encode().hex(),
        "^TEXT^^A^Fièvre",
        "^TEXT^HTML^Base64^" + b64encode(b"<p>Fi&egrave;vre</p>").decode(),
        "^AP^RTF^Base64^" + b64encode(rb"{\rtf1\ansi Fi\'e8vre}").decode(),
    ],
)
def test_an_embedded_document_gives_its_text(catalogue, value):
    assert only(catalogue, Note, oru(text_obx(value, f2="ED"))).text == "Fièvre"


def test_rtf_sent_as_text_gives_its_text(catalogue):
    assert only(catalogue, Note, oru(text_obx(r"{\E\rtf1\E\ansi Fever}"))).text == "Fever"


@pytest.mark.parametrize(
    "value", ["^AP^PDF^Base64^not base64!", "^AP^PDF^Base64^", "^IM^JPEG^Base64^AAAA", "x"]
)
def test_an_unreadable_attachment_does_not_cost_the_text_beside_it(catalogue, value):
    raw = oru(text_obx(value, f2="ED"), text_obx("Clear"))
    assert (only(catalogue, Note, raw).text, list(reasons(catalogue, raw))) == ("Clear", ["OBX[1]"])


def test_the_reason_for_a_visit_is_a_chief_complaint_that_updates_replace(catalogue):
    first = only(catalogue, Note, adt("A04", pv1(f44="202403010800"), "PV2|||^Fever"))
    second = only(catalogue, Note, adt("A08", pv1(), "PV2|||Fever and cough", f7="202403011300"))
    assert (first.text, first.codes[0].code, first.observed_at) == ("Fever", "8661-1", at(8))
    assert (second.text, second.key) == ("Fever and cough", first.key)


@pytest.mark.parametrize(("kind", "value"), [("ST", "Fever"), ("CWE", "^^^^^^^^Fever")])
def test_a_short_chief_complaint_in_an_obx_is_a_note(catalogue, kind, value):
    complaint = text_obx(value, f2=kind, f3="8661-1^^LN")
    first, second = (
        only(catalogue, Note, adt("A08", pv1(), complaint, f7=t)) for t in ("20240301", "20240302")
    )
    assert (first.text, first.key) == ("Fever", second.key)


def test_a_document_has_its_type_times_and_text(catalogue):
    note = only(
        catalogue, Note, mdm("T02", text_obx("Well", f2="ST"), f7="202403011000", f8="20240101~202403011100")
    )
    assert (note.text, note.status, note.restricted, note.codes[0].code) == ("Well", "final", False, "HP")
    assert (note.observed_at, note.released_at, note.visit) == (at(9), at(11), "V1")


@pytest.mark.parametrize(
    ("event", "txa", "status"),
    [
        ("T01", {"f17": "DI"}, "preliminary"),
        ("T03", {}, "final"),
        ("T03", {"f19": "OB"}, "cancelled"),
        ("T03", {"f19": "CA"}, "entered-in-error"),
        ("T07", {}, "amended"),
        ("T11", {}, "entered-in-error"),
    ],
)
def test_an_event_without_content_changes_only_the_status(catalogue, event, txa, status):
    original = only(catalogue, Note, mdm("T02", text_obx("Well"), f7="202403011000"))
    note = only(catalogue, Note, mdm(event, sent="20240301130000", **txa))
    assert (note.key, note.text, note.status) == (original.key, None, status)
    assert note.version > original.version


def test_an_addendum_and_a_replacement_name_their_parent(catalogue):
    parent = only(catalogue, Note, mdm("T02", text_obx("Well"))).key
    addendum, replacement = (
        only(catalogue, Note, mdm(e, text_obx("x"), f12="D2", f13="D1")) for e in ("T06", "T10")
    )
    assert (addendum.appends_to, addendum.replaces) == (parent, None)
    assert (replacement.appends_to, replacement.replaces) == (None, parent)


def test_an_addendum_under_its_documents_id_does_not_replace_it(catalogue):
    parent = only(catalogue, Note, mdm("T02", text_obx("Well"))).key
    addendum = only(catalogue, Note, mdm("T06", text_obx("More")))
    assert addendum.appends_to == parent != addendum.key


def test_documents_with_only_a_universal_id_are_told_apart(catalogue):
    one, two = (only(catalogue, Note, mdm("T02", text_obx("x"), f12=f"^^{number}")) for number in (1, 2))
    assert one.key != two.key


def test_a_restricted_document_keeps_its_orders_comment_restricted(catalogue):
    raw = mdm("T02", text_obx("Seen"), f18="R").replace(b"TXA", message(obr(), "NTE|1||Private") + b"TXA")
    note = only(catalogue, Note, raw)
    assert (note.text, note.restricted) == ("Private\nSeen", True)


def test_a_report_is_restricted_by_its_order(catalogue):
    raw = message(msh(), pid(), segment("ORC", f1="RE", f28="V"), obr(), text_obx("Seen"))
    assert only(catalogue, Note, raw).restricted
