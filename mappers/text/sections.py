"""Tells a note's type from its codes and title, and splits its text at its headings."""

import re
from collections.abc import Iterator

from mappers.facts import Note
from mappers.text.phrases import Hit, Phrases
from mappers.text.rules import OTHER, NoteType, TextRules
from mappers.text.standardise import CJK, fold, standardise

# What may stand before a heading: Markdown, brackets, a bullet, "1." or "二、".
_OPENING = r"(?:[#*_=\-•>\[【〖<《 ]|\(?(?:\d{1,2}|[一二三四五六七八九十]{1,2}|[ivx]{1,4})[.、)]){0,12}"
_AT_LINE_START = re.compile(rf"\n{_OPENING}\Z")
_AFTER_STOP = re.compile(rf"(?:[\n。!?;]|\.(?= |[{CJK}]|\Z)){_OPENING}\Z")
_DECORATION = re.compile(r"[#*_\[【〖<《 ]{0,8}\Z")
_BRACKETED = re.compile(r" ?[】〗》\]][*_ ]{0,4}:?")
_COLON = re.compile(r"[*_ ]{0,4}:[*_]{0,3}|(?= ?\([^()\n]{1,40}\)[*_ ]{0,4}:)")
_ALONE = re.compile(r"[*_#=>\- ]{0,12}(?=\n|\Z)| -{1,2} ")
_REACH = 24


class NoteTypes:
    def __init__(self, rules: TextRules) -> None:
        self._types = rules.note_types
        self._by_code = {code.upper(): key for key, kind in self._types.items() for code in kind.codes}
        self._titles = Phrases((title, key) for key, kind in self._types.items() for title in kind.titles)

    def of(self, note: Note) -> str:
        """A code outranks a title, but any sign of an unsafe type outranks both."""
        keys = [key for code in note.codes if (key := self._by_code.get(code.code.strip().upper()))]
        keys += [key for hit in self._titles.find(label(note)) for key in sorted(hit.meanings)]
        return min(keys, key=lambda key: self._types[key].safe, default=OTHER)


def label(note: Note) -> str:
    """All that a note is called, folded."""
    return fold(standardise("\n".join([note.title, *(code.display for code in note.codes)])))


class Outline:
    """The sections of the notes of one type."""

    def __init__(self, rules: TextRules, note_type: NoteType) -> None:
        self._sections = rules.sections
        self._implied = note_type.section
        self._headings = Phrases(
            [(heading, key) for key, section in rules.sections.items() for heading in section.headings]
            + [(heading, "") for heading in note_type.headings]
        )

    def split(self, text: str) -> Iterator[tuple[str, str]]:
        """Each section's key and its text, without the heading."""
        folded = "\n" + fold(text)
        text = "\n" + text
        section, start = self._implied, 0
        for hit in self._headings.find(folded):
            if hit.start >= start and (heading := _heading(folded, hit, start)):
                key = self._implied if "" in hit.meanings else min(hit.meanings)
                if key in self._sections and section in self._sections[key].subheading_of:
                    continue
                yield section, text[start : heading[0]].strip()
                section, start = key, heading[1]
        yield section, text[start:].strip()


def _heading(folded: str, hit: Hit[str], floor: int) -> tuple[int, int] | None:
    """The span of the heading with its marks, if these words are one here and not prose."""
    reach = max(hit.start - _REACH, 0)
    line = _AT_LINE_START.search(folded, reach, hit.start)
    decoration = _DECORATION.search(folded, reach, hit.start)
    assert decoration is not None
    opening = line or _AFTER_STOP.search(folded, reach, hit.start)
    start = max(opening.start() + 1 if opening else decoration.start(), floor)
    chinese = folded[hit.start] >= CJK[0]

    if decoration[0].strip() and (closing := _BRACKETED.match(folded, hit.end)):
        return start, closing.end()
    # Without a stop before it, "plan:" could end "asthma action plan:". After a number it cannot.
    before = folded[decoration.start() - 1]
    apart = not before.isalpha() or (chinese and bool(decoration[0])) or start == floor
    # One letter, as in SOAP, is a heading only at the start of a line and never before a value.
    if hit.end - hit.start == 1 and not chinese:
        apart = bool(line) and not re.match(r" ?: ?\d{2,3}\b", folded[hit.end : hit.end + 8])
    elif opening:
        apart = True
    if apart and (closing := _COLON.match(folded, hit.end)):
        return start, closing.end()
    if line and hit.end - hit.start > 1:
        if closing := _ALONE.match(folded, hit.end):
            return start, closing.end()
        if chinese and folded[hit.end] == " ":
            return start, hit.end
    return None
