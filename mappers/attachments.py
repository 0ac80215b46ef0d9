"""The text of an attachment: plain text, HTML, RTF, PDF or CDA."""

import base64
import codecs
import ctypes
import re
import threading
from collections.abc import Mapping
from email.message import Message
from typing import Any

from mappers.errors import UnreadableError

MAX_BYTES = 32 * 1024**2
MAX_PAGES = 500
MAX_NESTING = 1000

_PLAIN = ("text/plain", "text/markdown")
_HTML = ("text/html", "application/xhtml+xml", "application/xhtml")
_RTF = ("text/rtf", "application/rtf", "application/x-rtf")
_CDA = (
    "text/xml",
    "application/xml",
    "application/hl7-v3+xml",
    "application/hl7-cda+xml",
    "application/cda+xml",
)

# Marks where raised text starts. After a digit it becomes a caret, so that 10⁹ is not 109.
_RAISED = "\ue000"
_POWER = re.compile(rf"(?<=\d){_RAISED}+(?=[-+−]?\d)")

_HTML_CHARSET = re.compile(
    rb"<(?:meta\s[^>]*charset|\?xml\s[^>]*encoding)\s*=\s*[\"']?([\w-]+)", re.IGNORECASE
)
_RTF_CODE_PAGE = re.compile(rb"\\ansicpg(\d+)")
_RTF_RAISED = re.compile(r"\\(?:super|up[1-9]\d*)(?![a-z])(?:\s|\\[a-z]+-?\d*){0,40}+(?=[-+]?\d)")
_RTF_STRUCK = re.compile(
    r"(?<!\\)\{(?=(?:\\[a-z]+-?\d*\s*){0,40}?\\(?:deleted|strike)1?(?![a-z0-9])"
    r"(?:(?!\\(?:deleted0|strike0|plain))[^{}])*+\})"
)

# PDFium must not be entered from two threads at once.
_PDFIUM = threading.Lock()


def attachment_text(data: bytes, content_type: str) -> str:
    """The text, line by line. Raises UnreadableError if there is none to be had."""
    if len(data) > MAX_BYTES:
        raise UnreadableError(f"the attachment is larger than the limit of {MAX_BYTES // 1024**2} MB")
    header = Message()
    header["Content-Type"] = content_type
    media_type, charset = content_type.partition(";")[0].strip().lower(), header.get_content_charset()
    if media_type in _PLAIN:
        text = _decode(data, charset or "utf-8")
    elif media_type in _HTML:
        text = _html_text(data, charset)
    elif media_type in _RTF:
        text = _rtf_text(data, charset)
    elif media_type == "application/pdf":
        text = _pdf_text(data)
    elif media_type in _CDA:
        text = _cda_text(data, charset)
    else:
        name = (
            media_type if re.fullmatch(r"[a-z]{1,20}/[\w.+-]{1,80}", media_type) else "missing or malformed"
        )
        raise UnreadableError(f"the attachment's type ({name}) is not plain text, HTML, RTF, PDF or CDA")
    # RTF spells a character past U+FFFF as two surrogates. Postgres takes neither a lone one nor a NUL.
    text = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace").replace("\0", "\ufffd")
    text = _POWER.sub("^", text).replace(_RAISED, "")
    text = "\n".join(line.rstrip() for line in text.splitlines()).strip("\n")
    if not text:
        raise UnreadableError("the attachment has no text")
    return text


def _decode(data: bytes, charset: str) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        charset = "utf-16"
    try:
        return data.decode(charset).removeprefix("\ufeff")
    except UnicodeError:
        raise UnreadableError(f"the attachment is not {codecs.lookup(charset).name} text") from None
    except (LookupError, ValueError):
        raise UnreadableError("the attachment's character set is not known") from None


class _Narrative:
    """Collects the lines of HTML, or of a CDA narrative block, as an lxml parser target."""

    BLOCK = re.compile(
        "address|article|blockquote|br|caption|dd|div|dl|dt|fieldset|footer|h[1-6]|header|hr|legend|li|ol|p"
        "|pre|section|table|tr|ul|item|list|paragraph"
    )
    CELL_BREAK = "\x1f"
    # Struck-out text is what its author took back.
    UNSEEN = frozenset(["del", "s", "script", "strike", "style", "template", "title"])
    UNSEEN_STYLE = re.compile(r"display\s*:\s*none|line-through", re.IGNORECASE)
    RAISED_STYLE = re.compile(r"vertical-align\s*:\s*super", re.IGNORECASE)

    def __init__(self) -> None:
        self._parts: list[str] = []
        # For each open element: whether it is unseen, preformatted and inside a table's cell.
        self._open = [(False, False, False)]

    def start(self, tag: str, attributes: Mapping[str, str]) -> None:
        if len(self._open) > MAX_NESTING:
            raise UnreadableError(f"the attachment's elements nest deeper than the limit of {MAX_NESTING}")
        unseen, preformatted, in_cell = self._open[-1]
        style = attributes.get("style", "")
        unseen = unseen or tag in self.UNSEEN or bool(self.UNSEEN_STYLE.search(style))
        unseen = unseen or "hidden" in attributes or attributes.get("revised") == "delete"
        is_cell = tag in ("td", "th")
        self._open.append((unseen, preformatted or tag == "pre" or "pre-" in style, is_cell or in_cell))
        if unseen:
            return
        if is_cell:
            self._parts.append("\t")
        elif tag == "sup" or self.RAISED_STYLE.search(style):
            self._parts.append(_RAISED)
        elif self.BLOCK.fullmatch(tag):
            self._parts.append(self._break(tag))

    def end(self, tag: str) -> None:
        if self.BLOCK.fullmatch(tag) and not self._open[-1][0]:
            self._parts.append(self._break(tag))
        if len(self._open) > 1:
            self._open.pop()

    def data(self, text: str) -> None:
        unseen, preformatted, _ = self._open[-1]
        if not unseen:
            self._parts.append(text if preformatted else re.sub(r"\s+", " ", text))

    def close(self) -> str:
        lines = []
        for row in "".join(self._parts).splitlines():
            # The paragraphs of a cell are lines, but a cell's first and last do not split its row.
            cells = [filter(None, map(str.strip, cell.split(self.CELL_BREAK))) for cell in row.split("\t")]
            lines.append(re.sub("  +", " ", "\t".join("\n".join(cell) for cell in cells).strip()))
        return "\n".join(filter(None, lines))

    def _break(self, tag: str) -> str:
        return self.CELL_BREAK if self._open[-1][2] and tag not in ("table", "tr") else "\n"


def _html_text(data: bytes, charset: str | None) -> str:
    from lxml import etree

    declared = _HTML_CHARSET.search(data[:1024])
    text = _decode(data, charset or (declared[1].decode() if declared else "utf-8"))
    parser = etree.HTMLParser(target=_Narrative(), encoding="utf-8", huge_tree=True)
    return str(etree.fromstring(text.encode(errors="replace"), parser)) if text.strip() else ""


def _cda_text(data: bytes, charset: str | None) -> str:
    """The sections' titles and narratives. The header, which names the patient, is left out."""
    from lxml import etree

    try:
        parser = etree.XMLParser(
            encoding=charset, resolve_entities=False, remove_comments=True, remove_pis=True, huge_tree=True
        )
        document = etree.fromstring(data, parser)
    except (etree.XMLSyntaxError, LookupError, ValueError):
        raise UnreadableError("the attachment is not well-formed XML") from None
    if document.getroottree().docinfo.doctype:
        raise UnreadableError("the attachment has a document type declaration, which CDA does not allow")
    if etree.QName(document).localname != "ClinicalDocument":
        raise UnreadableError("the attachment is XML but not a CDA document")
    if (body := document.find("{*}component/{*}nonXMLBody/{*}text")) is not None:
        return _enclosed_text(body.text or "", body.attrib)
    narrative = _Narrative()
    for section in document.iter("{*}section"):
        for block in section.iterchildren("{*}title", "{*}text"):
            for event, element in etree.iterwalk(block, events=("start", "end")):
                tag = "p" if element is block else etree.QName(element).localname
                if event == "start":
                    narrative.start(tag, element.attrib)
                    narrative.data(element.text or "")
                else:
                    narrative.end(tag)
                    narrative.data("" if element is block else element.tail or "")
    return narrative.close()


def _enclosed_text(content: str, attributes: Mapping[str, str]) -> str:
    media_type = attributes.get("mediaType", "text/plain")
    if media_type.partition(";")[0].strip().lower() in _CDA or "compression" in attributes:
        raise UnreadableError("the CDA document's body is compressed or is another XML document")
    if attributes.get("representation") != "B64":
        return attachment_text(content.encode(), f"{media_type}; charset=utf-8")
    try:
        data = base64.b64decode("".join(content.split()), validate=True)
    except ValueError:
        raise UnreadableError("the CDA document's body is not base64") from None
    charset = attributes.get("charset")
    return attachment_text(data, f"{media_type}; charset={charset}" if charset else media_type)


def _rtf_text(data: bytes, charset: str | None) -> str:
    from striprtf.striprtf import rtf_to_text

    if not data.removeprefix(codecs.BOM_UTF8).lstrip().startswith(rb"{\rtf"):
        raise UnreadableError("the attachment is not RTF")
    page = _RTF_CODE_PAGE.search(data[:1024])
    # Latin-1 passes the bytes of a binary picture, which striprtf then skips by their count.
    encoding = "latin-1" if rb"\bin" in data else charset or f"cp{page[1].decode() if page else 1252}"
    source = _RTF_RAISED.sub(rf"\g<0>{_RAISED}", _decode(data, encoding))
    # The space hides fields from striprtf's search for links, which is slow and can swallow text.
    source = source.replace(r"{\field{", r"{\field {")
    # A struck-out run is made a group that readers may ignore.
    source = _RTF_STRUCK.sub(r"{\\*", source)
    source = re.sub(r"\\(?:nest)?cell(?![a-z])", r"\\tab", source)
    try:
        return str(rtf_to_text(source))  # type: ignore[no-untyped-call]
    except (ValueError, LookupError, TypeError, OverflowError):
        raise UnreadableError("the RTF is damaged or does not decode in its code page") from None


def _pdf_text(data: bytes) -> str:
    import pypdfium2

    with _PDFIUM:
        try:
            with pypdfium2.PdfDocument(data) as document:
                if len(document) > MAX_PAGES:
                    raise UnreadableError(f"the PDF has more pages than the limit of {MAX_PAGES}")
                text = "\n".join(_page_text(page) for page in document)
        except pypdfium2.PdfiumError:
            raise UnreadableError("the PDF is damaged or needs a password") from None
    if not text.strip():
        raise UnreadableError("the PDF has no text, as with a scan")
    return text


def _page_text(page: Any) -> str:
    from pypdfium2 import raw

    layer = page.get_textpage()
    text = "".join(chr(min(raw.FPDFText_GetUnicode(layer, i), 0x10FFFF)) for i in range(layer.count_chars()))

    def baseline(index: int) -> float:
        x, y = ctypes.c_double(), ctypes.c_double()
        raw.FPDFText_GetCharOrigin(layer, index, x, y)
        return y.value

    def join(gap: re.Match[str]) -> str:
        """PDFium may end a line at raised text, which is only a character set a little above the last."""
        before, after = gap.start() - 1, gap.end()
        _, bottom, right, top = layer.get_charbox(before, loose=True)
        left, low, _, high = layer.get_charbox(after, loose=True)
        height = max(top - bottom, high - low)
        rise, space = baseline(after) - baseline(before), left - right
        if abs(rise) > 0.6 * height or space < -0.3 * height:
            return gap[0]
        if rise > 0.12 * height and space < 0.5 * height:
            return _RAISED
        return " " if gap[0] and ("\n" not in gap[0] or space > 0.15 * height) else ""

    text = re.sub(r"(?<=\S) ?\r\n(?=\S)|(?<=10) ?(?=\d)", join, text)
    page.close()
    # PDFium puts U+0002 for a hyphen at the end of a line.
    return text.replace("\x02", "-")
