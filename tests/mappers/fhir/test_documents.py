import pytest

from mappers.fhir.incoming import attachment_urls
from tests.mappers.fhir.samples import (
    BASE,
    at,
    bundle,
    concept,
    document,
    encounter,
    hour,
    inline,
    meta,
    reasons,
    ref,
    report,
)

URL = f"{BASE}/Binary/b"
REMOTE = {"contentType": "text/plain", "url": URL}
SCAN = inline(b"\x89PNG\r\n\x1a\n", "image/png")
CDA = (
    '<ClinicalDocument xmlns="urn:hl7-org:v3"><component><structuredBody><component><section>'
    "<text>Febrile.</text></section></component></structuredBody></component></ClinicalDocument>"
)


def binary(text="Febrile.", **changes):
    return {"resourceType": "Binary", "id": "b", **inline(text), **changes}


def texts(chart):
    return [note.text for stay in chart.stays for note in stay.notes]


def test_a_document_becomes_a_note(read):
    (note,) = read(document()).facts
    assert (note.text, note.title, note.codes[0].code) == (
        "Cough for two days.",
        "Emergency department note",
        "34111-5",
    )
    assert (note.status, note.visit, note.restricted) == ("final", "Encounter/e", False)
    assert (note.observed_at, note.released_at) == (hour(10), hour(10))


def test_a_note_filed_late_is_as_old_as_the_care_that_it_describes(read):
    (note,) = read(document(context={"period": {"start": at(1), "end": at(2)}})).facts
    assert (note.observed_at, note.released_at) == (hour(2), hour(10))


@pytest.mark.parametrize(
    ("attachment", "text"),
    [
        (inline("Fièvre.".encode("latin-1"), "text/plain; charset=ISO-8859-1"), "Fièvre."),
        (inline("发热。".encode("gb18030"), "text/plain;charset=GB18030"), "发热。"),
        (inline("<html><body><p>Febrile.</p></body></html>", "text/html"), "Febrile."),
        (inline(r"{\rtf1\ansi Febrile.\par}", "application/rtf"), "Febrile."),
        (inline(CDA, "application/xml"), "Febrile."),
        ({"data": "RmVi\r\ncmlsZS4"}, "Febrile."),
    ],
)
def test_an_attachment_gives_its_text(read, attachment, text):
    assert read(document(attachment)).facts[0].text == text


def test_of_several_renditions_the_plainest_readable_one_is_taken(read):
    html, broken = inline("<p>As HTML.</p>", "text/html"), {"contentType": "text/plain", "data": "***"}
    assert [note.text for note in read(document(SCAN, html, inline("Plain."))).facts] == ["Plain."]
    mapped = read(document(broken, REMOTE, html))
    assert [note.text for note in mapped.facts] == ["As HTML."]
    assert "DocumentReference/d" not in mapped.wanted


@pytest.mark.parametrize(
    "resource",
    [
        document({"url": "#b"}, contained=[binary()]),
        bundle(document({"url": "Binary/b"}), binary()),
        bundle(document({"url": "urn:uuid:1"}), ("urn:uuid:1", binary())),
        bundle(document({"url": "files/get?id=1"}), ("files/get?id=1", binary(id="x"))),
        bundle(document(REMOTE), (URL, binary(contentType="application/octet-stream"))),
        bundle(report(presentedForm=[REMOTE]), (URL, binary())),
    ],
)
def test_a_binary_in_the_same_message_is_the_attachment(read, resource):
    mapped = read(resource)
    assert [note.text for note in mapped.facts] == ["Febrile."]
    assert mapped.wanted == ("Patient/p", "Encounter/e")


@pytest.mark.parametrize("resource", [document(REMOTE, meta=meta(2, 11)), report(presentedForm=[REMOTE])])
def test_an_attachment_by_url_is_wanted_once(read, resource):
    name = f"{resource['resourceType']}/{resource['id']}"
    mapped = read(resource)
    assert (mapped.facts, attachment_urls(resource)) == ((), [URL])
    assert name in mapped.wanted
    assert "yet to be fetched" in reasons(mapped)
    for stored in (bundle(resource), bundle(resource, (URL, binary(**SCAN)))):
        assert name not in read(stored).wanted
    assert "could not be fetched" in reasons(read(bundle(resource)))


def test_only_urls_that_can_be_fetched_are_listed():
    held = [{"url": "#b"}, {"url": "urn:uuid:1"}, inline("Here.") | {"url": "Binary/copy"}]
    listed = document({"contentType": "application/pdf", "url": "Binary/pdf"}, *held, REMOTE, REMOTE)
    assert attachment_urls(listed) == [URL, "Binary/pdf"]
    assert attachment_urls({"resourceType": "DocumentReference", "content": 5}) == attachment_urls({}) == []


@pytest.mark.parametrize(
    ("attachment", "cause"),
    [(SCAN, ""), ({"data": "Not base64!"}, "not base64"), (inline("  "), "no text"), ({}, "no content")],
)
def test_an_attachment_with_no_text_is_skipped(read, attachment, cause):
    mapped = read(document(attachment))
    assert (mapped.facts, len(mapped.skips)) == ((), 1)
    assert cause in reasons(mapped)


@pytest.mark.parametrize(
    "change", [{"status": "superseded"}, {"status": "entered-in-error"}, {"docStatus": "entered-in-error"}]
)
def test_a_superseded_or_retracted_note_is_gone_from_when_it_was_changed(read, chart, change):
    first, newer = document(meta=meta(1, 10)), document(REMOTE, meta=meta(2, 14), **change)
    assert texts(chart(encounter(), newer, first, known_at=13)) == ["Cough for two days."]
    assert texts(chart(encounter(), newer, first)) == []
    assert "DocumentReference/d" not in read(newer).wanted


@pytest.mark.parametrize(
    ("code", "status", "expected"),
    [
        ("replaces", "current", ["New."]),
        ("appends", "current", ["Cough for two days.", "New."]),
        ("replaces", "entered-in-error", ["Cough for two days."]),
    ],
)
def test_a_note_replaces_or_appends_to_another(chart, code, status, expected):
    relation = {"code": code, "target": ref(f"{BASE}/DocumentReference/d")}
    later = document(inline("New."), id="d2", date=at(11), status=status, relatesTo=[relation])
    assert texts(chart(encounter(), document(), later)) == expected


@pytest.mark.parametrize(
    ("resource", "restricted"),
    [
        (document(securityLabel=[concept("R", "")]), True),
        (document(meta={"security": [{"code": "PSY"}]}), True),
        (bundle(report(conclusion="Clear."), meta={"security": [{"code": "V"}]}), True),
        (document(securityLabel=[concept("N", "")]), False),
    ],
)
def test_security_labels_restrict_a_note(read, resource, restricted):
    assert read(resource).facts[0].restricted is restricted


@pytest.mark.parametrize(
    ("forms", "text"),
    [
        (None, "No effusion."),
        ([SCAN], "No effusion."),
        ([inline("Clear lungs.")], "Clear lungs.\nNo effusion."),
        ([inline("Clear lungs. No  effusion.")], "Clear lungs. No  effusion."),
    ],
)
def test_a_report_is_one_note_that_gives_its_conclusion_once(read, forms, text):
    (note,) = read(report(presentedForm=forms, conclusion="No effusion.", status="partial")).facts
    assert (note.text, note.status) == (text, "preliminary")


def test_a_culture_reports_coded_conclusions_are_its_isolates(read):
    isolates = [{"text": "Escherichia coli"}, {"text": "Staphylococcus aureus"}]
    cultures = read(report(code=concept("600-7"), conclusionCode=isolates)).facts
    assert [culture.organism.display for culture in cultures] == [each["text"] for each in isolates]
    assert len({culture.key for culture in cultures}) == 2


def test_a_new_version_whose_text_can_never_be_fetched_takes_back_the_old(read):
    mapped = read(document({"url": "Binary/1"}, meta=meta(2, 11)), base_url=None)
    assert ([fact.status for fact in mapped.facts], "no base_url" in reasons(mapped)) == (
        ["entered-in-error"],
        True,
    )


def test_a_report_with_a_local_code_is_known_by_its_category(read):
    category = [concept("RAD", "http://terminology.hl7.org/CodeSystem/v2-0074")]
    (note,) = read(report(code=concept("X17", "urn:local"), category=category, conclusion="Clear.")).facts
    assert [code.code for code in note.codes] == ["X17", "RAD"]
