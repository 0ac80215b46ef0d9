import base64

import pytest

from mappers.attachments import MAX_BYTES, MAX_NESTING, MAX_PAGES, attachment_text
from mappers.errors import UnreadableError


def pdf(content, pages=1):
    """PDFium finds the objects of a file that has no cross-reference table."""
    kids = " ".join(f"{4 + page} 0 R" for page in range(pages))
    font = "<</Font<</F<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        "<</Type/Catalog/Pages 2 0 R>>",
        f"<</Type/Pages/Kids[{kids}]/Count {pages}>>",
        f"<</Length {len(content)}>>stream\n{content}\nendstream",
        *[f"<</Type/Page/Parent 2 0 R/MediaBox[0 0 600 800]/Contents 3 0 R/Resources{font}>>"] * pages,
    ]
    body = "".join(f"{number} 0 obj\n{text}\nendobj\n" for number, text in enumerate(objects, 1))
    return f"%PDF-1.4\n{body}trailer<</Root 1 0 R>>".encode()


def cda(body):
    patient = "<recordTarget><name>TEST CHILD</name></recordTarget>"
    document = f"<title>Note for TEST CHILD</title>{patient}<component>{body}</component>"
    return f'<ClinicalDocument xmlns="urn:hl7-org:v3">{document}</ClinicalDocument>'.encode()


@pytest.mark.parametrize(
    ("encoding", "content_type"),
    [
        ("utf-8", "text/plain"),
        ("utf-8-sig", "TEXT/PLAIN"),
        ("utf-16", "text/plain"),
        ("gb18030", 'text/plain; Charset="GB18030"'),
    ],
)
def test_plain_text_is_decoded_in_its_stated_character_set(encoding, content_type):
    assert attachment_text("咳嗽\r\n\r\n发热\r\n".encode(encoding), content_type) == "咳嗽\n\n发热"


def test_html_keeps_titles_lines_cells_and_powers():
    html = """<html><head><title>Viewer</title><style>p {}</style></head><body>
      <h2>Examination</h2>Throat <b>red</b>,
      no&nbsp;rash<br>CRP <0.5 mg/L, Ca<sup>2+</sup> normal<script>alert(1)</script>
      <table><tr><th>Test<th>Value</tr>
        <tr><td><p>WBC</p></td> <td><p>11</p></td><td>10<sup>9</sup>/L</td></tr></table>
      <pre>one\ntwo</pre><p>发热 <del>wheeze</del><span style="display: none">hidden</span>"""
    assert attachment_text(html.encode(), "text/html").splitlines() == [
        "Examination",
        "Throat red, no rash",
        "CRP <0.5 mg/L, Ca2+ normal",
        "Test\tValue",
        "WBC\t11\t10^9/L",
        "one",
        "two",
        "发热",
    ]


def test_a_title_inside_a_layout_table_is_a_line_of_its_own():
    html = b"<table><tr><td><h2>History</h2><p>Cough</p></td></tr></table>"
    assert attachment_text(html, "text/html") == "History\nCough"


def test_html_is_decoded_as_its_meta_element_says():
    assert attachment_text('<meta charset="gbk"><p>咳嗽'.encode("gbk"), "text/html") == "咳嗽"


def test_text_under_many_unclosed_tags_is_not_lost():
    assert attachment_text(b"<font>a" * 600 + b"<p>end", "text/html").endswith("a\nend")


def test_rtf_keeps_lines_cells_and_powers():
    rtf = (
        rb"{\rtf1\ansi\ansicpg936{\fonttbl{\f0 Arial;}}\b History\b0\par \'bf\'c8\'cb\'d4 "
        rb"\u-10179?\u-8704?\par "
        rb'{\field{\*\fldinst{HYPERLINK "x"}}{\fldrslt{see}}} this\par '
        rb"\trowd\cellx1\cellx2 WBC\cell 11 x10{\super\fs16 9}/L\cell\row}"
    )
    assert attachment_text(rtf, "application/rtf") == "History\n咳嗽 😀\nsee this\nWBC\t11 x10^9/L"


def test_rtf_leaves_out_what_its_author_struck_out():
    rtf = rb"{\rtf1 No {\deleted\b wheeze }rash{\strike , fever}, {\strike0 cough}}"
    assert attachment_text(rtf, "text/rtf") == "No rash, cough"


def test_a_pdf_keeps_lines_cells_and_powers():
    content = (
        "BT /F 12 Tf 50 700 Td (Results) Tj 0 -14 Td (PLT 109) Tj 100 0 Td (10) Tj 40 0 Td (2) Tj "
        "-140 -14 Td (WBC 11 x10) Tj /F 8 Tf 5 Ts (9) Tj /F 12 Tf 0 Ts (/L) Tj ET"
    )
    assert attachment_text(pdf(content), "application/pdf") == "Results\nPLT 109 10 2\nWBC 11 x10^9/L"


def test_cda_gives_its_sections_and_not_its_header():
    body = """<structuredBody><component><section><title>Chief complaint</title>
      <text>Cough <content revised="delete">and rash </content>for<!-- x --> 3 days
        <list><item>WBC 11 x10<sup>9</sup>/L</item></list></text>
      <entry><act><text>coded twin</text></act></entry>
      <component><section><title>Examination</title><text><table><tbody>
        <tr><td>HR</td><td>120</td></tr></tbody></table></text></section></component>
    </section></component></structuredBody>"""
    text = attachment_text(cda(body), "application/hl7-v3+xml")
    assert text == "Chief complaint\nCough for 3 days\nWBC 11 x10^9/L\nExamination\nHR\t120"


def test_cda_with_an_enclosed_document_gives_that_documents_text():
    content = base64.encodebytes(pdf("BT /F 12 Tf 50 700 Td (Cough) Tj ET")).decode()
    body = f'<nonXMLBody><text mediaType="application/pdf" representation="B64">{content}</text></nonXMLBody>'
    assert attachment_text(cda(body), "text/xml") == "Cough"


def test_a_document_with_entities_is_refused(tmp_path):
    (tmp_path / "other.txt").write_text("another file")
    doctype = f'<!DOCTYPE x [<!ENTITY other SYSTEM "{(tmp_path / "other.txt").as_uri()}">]>'.encode()
    with pytest.raises(UnreadableError, match="document type"):
        attachment_text(doctype + cda("<section><text>&other;</text></section>"), "text/xml")


def test_text_is_fit_for_postgres():
    assert attachment_text(b"a\0b", "text/plain") == "a\ufffdb"
    assert attachment_text(rb"{\rtf1 a\u-10179?b}", "text/rtf") == "a\ufffdb"


@pytest.mark.parametrize(
    ("data", "content_type", "cause"),
    [
        pytest.param(pdf("0 0 9 9 re f"), "application/pdf", "scan", id="scan"),
        pytest.param(pdf("", MAX_PAGES + 1), "application/pdf", "more pages", id="pages"),
        pytest.param(b"<div>" * (MAX_NESTING + 1), "text/html", "nest", id="nesting"),
        (b"%PDF-1.4", "application/pdf", "damaged"),
        (b"GIF89a", "image/gif", "image/gif"),
        (b"text", "", "missing"),
        (b"\xe9", "text/plain", "not utf-8"),
        (b"text", "text/plain; charset=unheard-of", "character set"),
        (b" \r\n", "text/plain", "no text"),
        (b"<!-- -->", "text/html", "no text"),
        (b"text", "text/rtf", "not RTF"),
        (b"<a>", "text/xml", "well-formed"),
        (b"<a/>", "text/xml", "not a CDA"),
    ],
)
def test_an_attachment_without_readable_text_is_refused_with_the_cause(data, content_type, cause):
    with pytest.raises(UnreadableError, match=cause):
        attachment_text(data, content_type)


def test_an_attachment_past_the_size_limit_is_refused():
    with pytest.raises(UnreadableError, match="32 MB"):
        attachment_text(bytes(MAX_BYTES + 1), "text/plain")
