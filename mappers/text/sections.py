"""Tells a note's type from its codes and title, and splits its text at its headings."""

import re
from collections.abc import Iterator
from typing import NamedTuple

from mappers.facts import Note
from mappers.text.phrases import Hit, Phrases
from mappers.text.rules import NARRATIVE, OTHER, NoteSection, NoteType, TextRules
from mappers.text.standardise import CJK, fold, standardise

# What may stand before a heading: Markdown, brackets, a bullet, "1." or "二、".
_OPENING = r"(?:[#*_=\-•>\[【〖<《 ]|\(?(?:\d{1,2}|[一二三四五六七八九十]{1,2}|[ivx]{1,4})[.、)]){0,12}"
_AT_LINE_START = re.compile(rf"\n{_OPENING}\Z")
_AFTER_STOP = re.compile(rf"(?:[\n。!?;]|\.(?= |[{CJK}]|\Z)){_OPENING}\Z")
_FIRST_WORDS = re.compile(rf"\n({_OPENING})(?:(?:[a-z'/&\-]{{1,16}} ){{1,2}}|[{CJK}]{{1,4}})\Z")
_DECORATION = "#*_[【〖<《 "
_BRACKETED = re.compile(r" ?[】〗》\]][*_ ]{0,4}:?")
_COLON = re.compile(r"[*_ ]{0,4}:[*_]{0,3}|(?= ?\([^()\n]{1,40}\)[*_ ]{0,4}:)")
_ALONE = re.compile(r"[*_#=>\- ]{0,12}(?=\n|\Z)| -{1,2} ")
_PERCENT = re.compile(r"\D{0,24}[\d.]{1,5} ?%")
_SPACE = re.compile(" ")
# One letter heads a part of a SOAP note, unless it names a vital sign or the A of an ABC survey.
_SOAP = re.compile(
    r"[*_ ]{0,4}:[*_]{0,3}(?! ?\d{2,3}(?!\d| ?-?(?:y|mo|day|week|岁))|[^\n]{0,200}\n\W{0,4}b\W{0,3}:)"
)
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


class _Sense(NamedTuple):
    section: str
    # Which list of the rules it is from. The lowest rank wins.
    rank: int


_OF_TYPE, _BEFORE_PERCENT, _WHOLE, _ENDING = range(4)


class Outline:
    """The sections of the notes of one type."""

    def __init__(self, rules: TextRules, note_type: NoteType) -> None:
        self._sections = {NARRATIVE: NoteSection(), **rules.sections}
        self._implied = note_type.section
        entries = [(heading, _Sense(note_type.section, _OF_TYPE)) for heading in note_type.headings]
        for key, section in rules.sections.items():
            entries += [(heading, _Sense(key, _WHOLE)) for heading in section.headings]
            entries += [(heading, _Sense(key, _BEFORE_PERCENT)) for heading in section.percent_headings]
            entries += [(ending, _Sense(key, _ENDING)) for ending in section.endings]
        self._headings = Phrases(entries)

    def split(self, text: str) -> Iterator[tuple[str, str]]:
        """Each section's key and its text, without the heading."""
        text = "\n" + text
        folded = fold(text)
        section, start = self._implied, 0
        for hit in self._headings.find(folded):
            percent = _PERCENT.match(folded, hit.end)
            meanings = [sense for sense in hit.meanings if percent or sense.rank != _BEFORE_PERCENT]
            # A complaint may be the one word "medication".
            if not meanings or hit.start < start or hit.end - hit.start == len(text) - 1:
                continue
            senses = sorted(meanings, key=lambda sense: (sense.rank, sense.section))
            span = _heading(folded, hit, start) if senses[0].rank != _ENDING else None
            key = senses[0].section
            if not span and senses[-1].rank == _ENDING:
                key = key if senses[0].rank == _OF_TYPE else senses[-1].section
                # A guessed heading never brings unsafe text back in.
                if self._sections[section].safe or not self._sections[key].safe:
                    span = _longer_heading(folded, hit, start)
            if span and (senses[0].rank == _OF_TYPE or section not in self._sections[key].subheading_of):
                yield section, text[start : span[0]].strip()
                section, start = key, span[1]
        yield section, text[start:].strip()


def _heading(folded: str, hit: Hit[_Sense], floor: int) -> tuple[int, int] | None:
    """The span of the heading with its marks, if these words are one here and not prose."""
    reach = max(hit.start - _REACH, 0)
    line = _AT_LINE_START.search(folded, reach, hit.start)
    opening = line or _AFTER_STOP.search(folded, reach, hit.start)
    marks = len(before := folded[reach : hit.start]) - len(before.rstrip(_DECORATION))
    start = max(opening.start() + 1 if opening else hit.start - marks, floor)
    chinese = folded[hit.start] >= CJK[0]

    if hit.end - hit.start == 1:
        soap = _SOAP.match(folded, hit.end) if line else None
        return (start, soap.end()) if soap else None
    if before[len(before) - marks :].strip() and (closing := _BRACKETED.match(folded, hit.end)):
        return start, closing.end()
    # After a word, "plan:" could end "has an asthma action plan:". After a number or a mark it cannot.
    apart = opening or start == floor or not folded[start - 1].isalpha() or (chinese and marks)
    closing = _COLON.match(folded, hit.end) if apart else None
    if line and not closing:
        closing = _ALONE.match(folded, hit.end) or (_SPACE.match(folded, hit.end) if chinese else None)
    return (start, closing.end()) if closing else None


def _longer_heading(folded: str, hit: Hit[_Sense], floor: int) -> tuple[int, int] | None:
    """Where a line starts that is a short label ending in this word. It stays, for what it adds."""
    first_words = _FIRST_WORDS.search(folded, max(hit.start - 2 * _REACH, floor - 1, 0), hit.start)
    if not first_words:
        return None
    marked = first_words[1].strip("- ") and _ALONE.match(folded, hit.end)
    closed = marked or _COLON.match(folded, hit.end) or _BRACKETED.match(folded, hit.end)
    return (first_words.start() + 1,) * 2 if closed else None
