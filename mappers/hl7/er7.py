"""The reader of HL7's pipe-and-hat encoding. Components and escapes are read only when asked for."""

import re
from codecs import BOM_UTF8, BOM_UTF16_BE, BOM_UTF16_LE
from collections import defaultdict
from functools import lru_cache

from mappers.errors import UnreadableError

# What files and MLLP leave around a message: white space, frame bytes, NUL and the end-of-file mark of DOS.
PADDING = b" \t\r\n\x0b\x1c\x00\x1a"
# The pattern of a byte that may be a delimiter: ASCII punctuation.
DELIMITER = rb"[!-/:-@\[-`{-~]"
# A field that holds this asks for the stored value to be deleted.
NULL = '""'

# HL7 table 0211 and the IANA names that senders use instead, without case or punctuation.
_CODECS = {
    **dict.fromkeys(("UNICODEUTF8", "UTF8", "UNICODE"), "utf-8"),
    **dict.fromkeys(("GB180302000", "GB18030", "GBK", "GB2312"), "gb18030"),
    **dict.fromkeys(("WINDOWS1252", "CP1252"), "cp1252"),
    **{f"{iso}8859{part}": f"iso8859-{part}" for iso in ("", "ISO") for part in (*range(1, 10), 15)},
    "BIG5": "big5",
    "KSX1001": "euc-kr",
    "ISOIR87": "iso2022-jp",
    "ISOIR159": "iso2022-jp-2",
}
_HEADER = re.compile(rb"MSH(%b)((?:(?!\1)%b){2,5})\1[^\r\n]*" % (DELIMITER, DELIMITER))
_NAME = re.compile("[A-Z][A-Z0-9]{2}")
_READ_SEGMENTS = r"MSH|EVN|PID|MRG|PV[12]|DG1|ORC|OB[RX]|NTE|SPM|TXA|MSA|ERR|ADD|Z\w\w"
_FORMATTING = r"\.(?:br|ce|fi|nf|(?:sp|sk|in|ti) ?[+-]?\d{0,3})"
# Stands for a delimiter that the message does not declare. Decoded text never holds it.
_ABSENT = "\0"


class CharsetError(UnreadableError):
    """The character set is unknown, or the bytes are not in it. `code` is from HL7 table 0357."""

    def __init__(self, code: int, reason: str) -> None:
        super().__init__(reason)
        self.code = code


class Syntax:
    """A message's delimiters and character set, and the escapes that follow from them."""

    def __init__(self, field: str, encoding: str, codec: str) -> None:
        self.field = field
        self.encoding = encoding
        self.codec = codec
        # A backslash doubled by someone's string quoting counts once.
        declared = "".join(dict.fromkeys(encoding)).ljust(5, _ABSENT)
        self.component, self.repeat, self.escape, self.subcomponent = tuple(declared[:4])
        self._delimiters = {
            letter: character
            for letter, character in zip("FSRETP", field + declared, strict=True)
            if character != _ABSENT
        }
        mark, bar = re.escape(self.escape), re.escape(field)
        self._escapes = re.compile(
            rf"{mark}([{''.join(self._delimiters)}HN]|{_FORMATTING}){mark}"
            # One character may be spread over neighbouring hex escapes.
            rf"|(?:{mark}X(?:[0-9A-Fa-f]{{2}})++{mark})++"
        )
        self.next_segment = re.compile(rf"\n(?=(?:{_READ_SEGMENTS}){bar}{{1,3}}[^{bar}\r\n])")

    def unescape(self, text: str) -> str:
        """Decodes in one pass. Whatever is not an escape stays text."""
        return self._escapes.sub(self._decode, text) if self.escape in text else text

    def _decode(self, match: re.Match[str]) -> str:
        name = match[1]
        if name is None:
            try:
                data = bytes.fromhex(match[0].replace(self.escape, "").replace("X", ""))
                return data.decode(self.codec).replace("\0", "\ufffd")
            except UnicodeError:
                return match[0]
        if name.startswith((".br", ".sp", ".ce")):
            return "\n"
        return " " if name.startswith(".sk") else self._delimiters.get(name, "")

    def escaped(self, text: str) -> str:
        """Text that is safe inside one component. Line ends and other control characters become spaces."""
        table = dict.fromkeys(range(32), " ")
        for letter, character in self._delimiters.items():
            table[ord(character)] = " " if self.escape == _ABSENT else self.escape + letter + self.escape
        return text.translate(table)

    def value(self, text: str) -> str:
        """One component as a value: unescaped, trimmed, and empty for HL7's null."""
        text = text.strip()
        return "" if text == NULL else self.unescape(text)


_syntax = lru_cache(maxsize=64)(Syntax)
STANDARD = _syntax("|", "^~\\&", "utf-8")


class Segment:
    """Fields and components count from 1, as in the standard. Whatever is absent reads as empty."""

    __slots__ = ("fields", "name", "number", "syntax")

    def __init__(self, fields: list[str], syntax: Syntax, number: int = 1) -> None:
        self.fields = fields
        self.name = fields[0]
        self.syntax = syntax
        # Its place among the message's segments of this name.
        self.number = number

    @property
    def where(self) -> str:
        return f"{self.name}[{self.number}]"

    def raw(self, field: int) -> str:
        return self.fields[field] if field < len(self.fields) else ""

    def get(self, field: int, component: int = 1) -> str:
        """The first subcomponent of one component of the field's first repeat."""
        if field >= len(self.fields) or not (text := self.fields[field]):
            return ""
        if text.isalnum():
            return text if component == 1 else ""
        syntax = self.syntax
        parts = text.partition(syntax.repeat)[0].split(syntax.component, component)
        if len(parts) < component:
            return ""
        return syntax.value(parts[component - 1].partition(syntax.subcomponent)[0])

    def repeats(self, field: int) -> list[list[str]]:
        """The components of each repeat, still escaped so that subcomponents can be told apart."""
        text, syntax = self.raw(field), self.syntax
        return [repeat.split(syntax.component) for repeat in text.split(syntax.repeat) if repeat]

    def is_null(self, field: int) -> bool:
        return self.raw(field).strip() == NULL

    def text(self, field: int) -> str:
        """A text field. Repeats are lines, and a component or subcomponent mark is just a character."""
        text, syntax = self.raw(field), self.syntax
        if text == NULL:
            return ""
        if syntax.repeat in text:
            text = "\n".join(map(syntax.unescape, text.split(syntax.repeat)))
        else:
            text = syntax.unescape(text)
        return text.replace("\r\n", "\n").replace("\r", "\n")


# Stands in for a segment that the message lacks.
MISSING = Segment([""], STANDARD)


def trim(raw: bytes) -> bytes:
    return raw.lstrip(PADDING).removeprefix(BOM_UTF8).strip(PADDING)


def read_header(data: bytes, charset: str) -> Segment:
    """The MSH of trimmed bytes. It can be read, and so answered, even when the rest cannot."""
    match = _HEADER.match(data)
    if match is None:
        raise UnreadableError(_why_no_header(data))
    line, bar = match[0], match[1].decode()
    fields = line.decode("latin-1").split(bar)
    plain = line.isascii()
    # The second byte of a Chinese character can look like a bar, which moves MSH-18 to the right.
    codec = next(filter(None, map(_codec, fields[17 : 18 if plain else None])), charset)
    if not plain or b"\0" in line:
        fields = line.decode(codec, "replace").replace("\0", "\ufffd").split(bar)
    fields.insert(1, bar)
    return Segment(fields, _syntax(bar, match[2].decode(), codec))


def _why_no_header(data: bytes) -> str:
    if data.startswith((BOM_UTF16_LE, BOM_UTF16_BE, b"M\0S\0H")):
        return "the message is in UTF-16; send it as UTF-8"
    if data.startswith((b"FHS", b"BHS")):
        return "this is a batch; send its messages one by one, or as a file"
    if data.startswith(b"MSH"):
        return "MSH-1 and MSH-2 do not hold the delimiters, such as |^~\\&"
    return "the message does not start with an MSH segment"


@lru_cache(maxsize=64)
def _codec(declared: str) -> str | None:
    # Japanese senders name their set in a second repeat, after an empty first one.
    names = (re.sub("[^A-Z0-9]", "", name) for name in declared.upper().split("~"))
    return next(filter(None, map(_CODECS.get, names)), None)


def decode(data: bytes, header: Segment) -> str:
    """The text of trimmed bytes. Delimiters are looked for only after this."""
    declared, codec = header.raw(18), header.syntax.codec
    # Every set agrees on ASCII, so a name that we do not know matters only for other bytes.
    if declared and not data.isascii() and not _codec(declared) and "ASCII" not in declared.upper():
        raise CharsetError(103, "MSH-18 names an unknown character set")
    try:
        return data.decode(codec).replace("\0", "\ufffd")
    except UnicodeDecodeError as error:
        origin = "MSH-18 declares" if _codec(declared) else "the feed's charset setting names"
        raise CharsetError(102, f"byte {error.start + 1} is not valid {codec}, which {origin}") from None


def read_segments(raw: bytes, charset: str) -> list[Segment]:
    """Every segment, MSH first. A line that belongs to no segment comes as one named "line"."""
    data = trim(raw)
    header = read_header(data, charset)
    syntax = header.syntax
    bar = syntax.field
    segments = [header]
    counts = {"MSH": 1}
    strays: list[str] = []
    continued: dict[int, list[str]] = defaultdict(list)
    for line in _lines(decode(data, header), syntax)[1:]:
        fields = line.split(bar)
        name = fields[0]
        if name not in counts or len(fields) == 1:
            name = fields[0] = name.strip()
            if len(fields) == 1 or not _NAME.fullmatch(name):
                if line.strip():
                    strays.append(line)
                continue
            # ADD carries on the segment before it. After MSH, or empty, it belongs with another message.
            if name == "ADD" and fields[1:] != [""] and len(segments) > 1 and not strays:
                continued[len(segments) - 1].append(line.partition(bar)[2])
                continue
        if strays:
            _place(strays, segments)
        number = counts[name] = counts.get(name, 0) + 1
        segments.append(Segment(fields, syntax, number))
    if strays:
        _place(strays, segments)
    for index, rest in continued.items():
        segments[index].fields[-1:] = "".join([segments[index].fields[-1], *rest]).split(bar)
    return segments


def _lines(text: str, syntax: Syntax) -> list[str]:
    if "\n" not in text:
        return text.split("\r")
    if not 0 <= text.find("\r") < text.find("\n"):
        return text.replace("\r", "\n").split("\n")
    # Where CR ends the header, a lone LF is part of the text unless a segment plainly follows it.
    return [line.strip("\n") for line in syntax.next_segment.sub("\r", text).split("\r")]


def _place(strays: list[str], segments: list[Segment]) -> None:
    """Lines that carry on with more fields are the rest of a segment whose text held a line end."""
    last = segments[-1]
    if len(strays) == 1 and _NAME.fullmatch(strays[0].strip()):
        segments.append(Segment([strays[0].strip()], last.syntax))
    else:
        rest, *fields = "\n".join(strays).split(last.syntax.field)
        if (last.name, len(last.fields)) == ("NTE", 4) or (
            fields and last.name == "OBX" and len(last.fields) == 6
        ):
            last.fields[-1:] = [f"{last.fields[-1]}\n{rest}", *fields]
        else:
            segments.append(Segment(["line", rest, *fields], last.syntax, len(segments) + 1))
    strays.clear()
