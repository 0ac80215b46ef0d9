"""Takes spans out of a text and mends the punctuation at each cut, leaving the rest as written."""

import re
from collections.abc import Iterable
from typing import NamedTuple

from mappers.text.standardise import CJK, fold, sentences

# From the weakest to the strongest. Of the marks on both sides of a cut the strongest stays.
_MARKS = " |/、,;:.。!?\n"
_LOOSE = _MARKS + "，；：！？"
_BRACKETS = {"(": ")", "[": "]", "【": "】", "*": "*"}
_BULLET = re.compile(r"(?:\A|\n)(?:[-*•#]{1,4}|\d{1,2}[.、)）]) ?\Z")
_CHINESE = re.compile(f"[{CJK}，、]")


class Cut(NamedTuple):
    start: int
    end: int
    # Set where a negation before the cut must not come to govern what follows it.
    barrier: bool = False
    # Where the two sides form one phrase, the word between them, or "" for none.
    joint: str | None = None


def cut_out(text: str, cuts: Iterable[Cut]) -> str:
    folded = fold(text)
    pieces: list[str] = []
    position = 0
    for start, end, barrier, joint in _widen(text, folded, sorted(cuts, key=lambda cut: cut.start)):
        pieces.append(text[position:start])
        pieces.append(
            _mark(text, folded, start, end, barrier) if joint is None else _word(text, start, end, joint)
        )
        position = end
    return ("".join(pieces) + text[position:]).strip()


def _widen(text: str, folded: str, cuts: list[Cut]) -> list[Cut]:
    """Each cut takes in the marks, bullet and emptied brackets around it, and the cuts that it meets."""
    wide: list[Cut] = []
    for start, end, barrier, joint in cuts:
        unclosed = folded.count("(", start, end) - folded.count(")", start, end)
        end += unclosed > 0 and folded.startswith(")", end)
        start -= unclosed < 0 and folded.endswith("(", 0, start)
        while True:
            floor = wide[-1].end if wide else 0
            while start > floor and text[start - 1] in _LOOSE:
                if bullet := _BULLET.search(text, max(start - 6, 0), start):
                    start = bullet.start() + 1
                start -= 1
            if wide and start <= floor:
                last = wide.pop()
                start, end, barrier = last.start, max(end, last.end), barrier or last.barrier
                joint = None
            while end < len(text) and text[end] in _LOOSE:
                end += 1
            if not (start and end < len(text) and _BRACKETS.get(folded[start - 1]) == folded[end]):
                break
            start, end = start - 1, end + 1
        wide.append(Cut(start, end, barrier, joint))
    return wide


def _word(text: str, start: int, end: int, word: str) -> str:
    chinese = _CHINESE.match(text, start - 1) or _CHINESE.match(text, end)
    return f" {word} " if word else "" if chinese else " "


def _mark(text: str, folded: str, start: int, end: int, barrier: bool) -> str:
    if start == 0 or folded[start - 1] in "([":
        return ""
    span = text[start:end]
    before = span[: len(span) - len(span.lstrip(_LOOSE))]
    after = span[len(span.rstrip(_LOOSE)) :]
    # A sentence that ended inside the cut still ends.
    after += "".join(span[stop - 1] for _, stop in list(sentences(folded[start:end]))[:-1])
    if folded[end : end + 1] in (")", "]"):
        return ""
    ends = any(stop in fold(after) for stop in ".。!?\n") or end == len(text)
    # A label keeps its colon only while something still follows it.
    marks = [mark for mark in before if not (ends and fold(mark) == ":")]
    if not any(fold(mark) in ".。!?\n" for mark in marks):
        marks += [mark for mark in after if fold(mark) != ":"]
    mark = max((mark for mark in marks if mark != "\n"), key=lambda m: _MARKS.index(fold(m)), default="")
    chinese = bool(_CHINESE.match(text, start - 1))
    if "\n" in before + after or end == len(text):
        return (mark if fold(mark) in ".。!?" else "") + "\n"
    if barrier and _MARKS.find(fold(mark)) < _MARKS.index(";"):
        mark = "；" if chinese else ";"
    if chinese and not mark and text[end].isalpha():
        mark = "，"
    spaced = mark.isascii() and mark != "/" and (" " in before + after or not chinese)
    return mark.strip() + " " * spaced
