"""One spelling for what people type in many ways, and where its sentences end."""

import re
import unicodedata
from collections.abc import Iterator
from functools import cache

CJK = "\u3400-\u9fff"

# NFKC on a whole text would turn 10⁹ into 109, 1½ into 11⁄2, ①38 into 138 and № into "No".
# It is safe for these: ligatures, subscripts, squared units, full-width letters, digits and signs.
_COMPATIBLE = (
    *range(0xFB00, 0xFB07),
    *range(0x2080, 0x208A),
    *range(0x3380, 0x33E0),
    *range(0xFF01, 0xFF5F),
    *map(ord, "℃℉µ﹤﹥﹪"),
)
# These belong to Chinese prose, so the text keeps them and only matching sees their ASCII twins.
_PUNCTUATION = "，；：！？（）"
_SUPERSCRIPTS = str.maketrans("⁰¹²³⁴⁵⁶⁷⁸⁹", "0123456789")
_SPELLINGS: dict[int, str | None] = {
    **{point: unicodedata.normalize("NFKC", chr(point)) for point in _COMPATIBLE},
    **{ord(mark): mark for mark in _PUNCTUATION},
    **dict.fromkeys(map(ord, "\t\u00a0\u2002\u2003\u2007\u2009\u202f\u3000"), " "),
    **dict.fromkeys(map(ord, "\r\v\f\x85\u2028\u2029"), "\n"),
    **dict.fromkeys(map(ord, "\u00ad\u200b\u2060\ufeff")),
    **dict.fromkeys(map(ord, "‐‑−⁻"), "-"),
    **dict.fromkeys(map(ord, "✕✖╳"), "×"),
    **str.maketrans({"⁺": "+", "〜": "~", "≦": "≤", "≧": "≥", "’": "'", "︰": "：", "∶": ":"}),
}
_REWRITES = (
    (re.compile(r" {2,}"), " "),
    (re.compile(r" \n ?|\n "), "\n"),
    (re.compile(r"\n{3,}"), "\n\n"),
    (re.compile(r"[º˚](?= ?[CF]\b)"), "°"),
    # Plain text has lost the raised digits of "×10⁹/L".
    (re.compile(r"([×xX*] ?10) ?(9|12)(?= ?/ ?[lL])"), r"\1^\2"),
)
# Composed one letter at a time, since NFC takes quadratic time on a long run of accents.
_ACCENTED = re.compile(".[\u0300-\u036f]{1,4}")
_POWER = re.compile("(?<=10)[⁰¹²³⁴⁵⁶⁷⁸⁹]+")
_WRAPPED = re.compile(
    rf"(?<=[^\n]{{39}}[a-z,])\n(?=[a-z]{{2}})|(?<=[^\n]{{29}}[{CJK}，、])(\n)(?=[{CJK}])",
)
# The stop of "E. coli", "vs. last week" or "38。5℃" ends nothing.
_SENTENCE_END = re.compile(
    rf"[\n!?]|。(?!(?<=\d。)\d{{1,2}} ?[°度%a-z])|(?<=[{CJK}])\.|\.(?=[{CJK}])"
    r"|(?<!\b[a-z])(?<!\bvs)(?<!\bdr)\.(?!\S)|(?<=[\d°/][a-z])\.(?!\S)|(?<=[\d°] [a-z])\.(?!\S)"
)


def standardise(text: str) -> str:
    text = _ACCENTED.sub(lambda letter: unicodedata.normalize("NFC", letter[0]), text)
    text = text.replace("\r\n", "\n").translate(_SPELLINGS)
    text = _POWER.sub(lambda power: "^" + power[0].translate(_SUPERSCRIPTS), text)
    for pattern, replacement in _REWRITES:
        text = pattern.sub(replacement, text)
    return text.strip()


def unwrap(text: str) -> str:
    """Joins the lines that a sender broke at a fixed width, in the middle of a sentence."""
    return _WRAPPED.sub(lambda break_: "" if break_[1] else " ", text)


@cache
def _folding() -> dict[int, str]:
    lower = {point: chr(point).lower()[0] for point in range(0x2000) if chr(point).isupper()}
    return lower | str.maketrans(dict(zip(_PUNCTUATION + "–—²", ",;:!?()--2", strict=True)))


def fold(text: str) -> str:
    """Standardised text as the rules see it. Each character keeps its position."""
    return text.translate(_folding())


def sentences(folded: str) -> Iterator[tuple[int, int]]:
    """Spans that cover the text, each with its closing mark."""
    start = 0
    for stop in _SENTENCE_END.finditer(folded):
        yield start, stop.end()
        start = stop.end()
    if start < len(folded):
        yield start, len(folded)
