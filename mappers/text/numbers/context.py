"""Follows what a text is speaking of: which specimen, and whether the patient as they are now."""

import re
from collections.abc import Iterator
from contextlib import suppress
from datetime import date
from typing import NamedTuple

from mappers.text.numbers.names import SpecimenCue
from mappers.text.numbers.page import Page
from mappers.text.phrases import is_letter, spelling
from mappers.text.rules import BLOOD, Dates

_NEVER = "(?!)"
_LABEL = re.compile(r"[^\n,.;:。\d]{0,16}(?:\([^()\n]{0,30}\))?[* ]{0,3}(?::|\n)")
_TO_CLOSING = re.compile(r"[^()\n]{0,80}\)")
_NEAR = re.compile(r"(?: [a-z\d]{1,12}){0,4}? ?(\()?")


class Cue(NamedTuple):
    start: int
    end: int
    # The name of a word list, "date" for another day than the note's, or a specimen.
    kind: str | SpecimenCue


class DateFinder:
    def __init__(self, dates: Dates) -> None:
        self._months = {spelling(name): number for name, number in dates.months.items()}
        months = "|".join(map(re.escape, self._months)) or _NEVER
        leads = "|".join(re.escape(spelling(lead)) for lead in dates.leads) or _NEVER
        self._pattern = re.compile(
            r"(?<![\d./])(?:"
            r"(?P<iso>(?:19|20)\d\d[-/.年]\d\d?[-/.月]\d\d?)"
            r"|(?P<either>\d\d?[-/.]\d\d?[-/.](?:19|20)\d\d|\d\d?/\d\d?/\d\d)"
            r"|(?P<day>\d\d?)(?=号|日[早上中下晚凌夜])"
            r"|(?P<chinese>\d\d?月\d\d?)(?=[日号])"
            rf"|\b(?:{leads}) (?:(?P<short>\d\d?/\d\d?)|(?P<year>(?:19|20)\d\d))(?![-/.]\d)"
            r"|(?:19|20)\d\d年"
            rf"|(?P<named>(?:\d\d?(?:st|nd|rd|th)?[ -])?\b(?P<month>{months})\b(?:\.?,?[ -]\d{{1,4}}){{0,2}})"
            r")(?!\d)"
        )

    def find(self, folded: str, today: date) -> Iterator[Cue]:
        """A day either side of the note's counts as its own, since time zones are unknown."""
        for match in self._pattern.finditer(folded):
            if match["named"] and match["named"] == match["month"] and len(match["month"]) <= 3:
                continue
            near = any(abs((day - today).days) <= 1 for day in self._readings(match, today))
            yield Cue(match.start(), match.end(), "present" if near else "date")

    def _readings(self, match: re.Match[str], today: date) -> Iterator[date]:
        numbers = [int(digits) for digits in re.findall(r"\d+", match[0])]
        days: list[tuple[int, int, int]] = []
        if match["iso"]:
            days = [(numbers[0], numbers[1], numbers[2])]
        elif match["either"] or match["short"] or match["chinese"]:
            year = 2000 + numbers[2] % 100 if match["either"] else today.year
            days = [(year, numbers[0], numbers[1])] + [(year, numbers[1], numbers[0])] * (
                not match["chinese"]
            )
        elif match["day"]:
            days = [(today.year, today.month, numbers[0])]
        elif match["named"] and numbers:
            days = [
                (
                    max(numbers) if max(numbers) > 1900 else today.year,
                    self._months[match["month"]],
                    numbers[0],
                )
            ]
        for day in days:
            with suppress(ValueError):
                yield date(*day)


class Context:
    """Is moved through a page from left to right."""

    def __init__(self, page: Page, dates: Iterator[Cue]) -> None:
        self._page = page
        words = [
            Cue(hit.start, hit.end, meaning)
            for hit in page.hits
            for meaning in hit.meanings
            if isinstance(meaning, str | SpecimenCue)
        ]
        self._cues = sorted([*words, *dates], key=lambda cue: (cue.start, str(cue.kind)))
        self._next = 0
        self._specimen, self._specimen_until = BLOOD, 0
        # How far the last cues reach. A word such as "now" ends the first kind only.
        self._past_until = self._void_until = self._negated_until = 0

    def move_to(self, position: int) -> None:
        while self._next < len(self._cues) and self._cues[self._next].end <= position:
            self._take(self._cues[self._next])
            self._next += 1

    def specimen(self, position: int) -> str:
        return self._specimen if position < self._specimen_until else BLOOD

    def leave_specimen(self) -> None:
        self._specimen_until = 0

    def is_current(self, position: int) -> bool:
        return position >= max(self._past_until, self._void_until)

    def follows_negation(self, position: int) -> bool:
        return position < self._negated_until

    def is_dated_after(self, end: int) -> bool:
        """Whether words right after a value put it in the past, as in "Hb 9 g/dL last month"."""
        folded = self._page.folded
        for cue in self._cues[self._next : self._next + 12]:
            if cue.start < end:
                continue
            gap = _NEAR.fullmatch(folded, end, cue.start)
            if not gap or cue.kind in ("contrasts", "present"):
                return False
            if cue.kind in ("earlier", "date", "extremes"):
                if gap[1]:
                    return folded.startswith(")", cue.end)
                # A time that leads into another value belongs to that one, as Chinese always has it.
                following = self._page.skip_space(cue.end)
                leads = self._page.names_at(following) or folded[following : following + 1].isdigit()
                return (
                    is_letter(folded[cue.start]) | (cue.kind == "date") and not leads and folded[end] == " "
                )
        return False

    def _take(self, cue: Cue) -> None:
        page = self._page
        if isinstance(cue.kind, SpecimenCue):
            labelled = _LABEL.match(page.folded, cue.end)
            self._specimen = cue.kind.specimen
            self._specimen_until = (
                page.panel_end(labelled.end() - 1) if labelled else page.sentence(cue.start)[1]
            )
        elif cue.kind == "present":
            self._past_until = 0
        elif cue.kind in ("earlier", "date", "other_people"):
            self._past_until = max(
                self._past_until, self._within_brackets(cue, page.statement_end(cue.start))
            )
        elif cue.kind == "intentions":
            self._void_until = max(
                self._void_until, self._within_brackets(cue, page.statement_end(cue.start))
            )
        elif cue.kind in ("references", "doses", "extremes"):
            self._void_until = max(self._void_until, self._within_brackets(cue, page.clause_end(cue.start)))
        elif cue.kind == "negations":
            self._negated_until = page.sentence(cue.start)[1]

    def _within_brackets(self, cue: Cue, end: int) -> int:
        """A remark in brackets ends with them, unless they only date the label of what follows."""
        folded = self._page.folded
        closing = _TO_CLOSING.match(folded, cue.end)
        if not closing or folded.startswith(":", closing.end()):
            return end
        opening = folded.rfind("(", max(cue.start - 80, 0), cue.start)
        after_value = any(character.isdigit() for character in folded[max(opening - 10, 0) : max(opening, 0)])
        return end if cue.kind == "date" and not after_value else min(end, closing.end())
