"""Pairs the names of items with their values."""

import re
from collections.abc import Iterator, Mapping, Sequence
from datetime import date
from typing import NamedTuple, cast, get_args

from mappers.facts import Comparator
from mappers.labs.catalogue import Item
from mappers.text.numbers.context import Context, DateFinder
from mappers.text.numbers.names import Name, Sense, SpecimenCue, vocabulary
from mappers.text.numbers.page import Page
from mappers.text.numbers.values import Value, ValueReader, skip_remarks
from mappers.text.phrases import Hit
from mappers.text.removal.cutting import Cut
from mappers.text.rules import BLOOD, Specimen, TextRules

_COMPARATORS = get_args(Comparator)
_FILLERS = " !:=()[]|*#+-~%≈【】"
_LONGEST_GAP = 20
_UNIT_FIRST = re.compile(r"[(\[]([^()\[\]\n]{1,16})[)\]]")
_PERCENT_FIRST = re.compile(r"(?<![\d.,<>≤≥~\-/])(?<![<>≤≥~\-] )(?<!\d to )\d{1,3}(?:\.\d{1,2})? ?% ?\Z")
_AFTER_NUMBER = re.compile(r"[\d/] ?\Z")
_NEXT_DOOR = 3


class Measurement(NamedTuple):
    amounts: tuple[tuple[str, float], ...]
    comparator: Comparator | None
    cut: Cut
    sentence: tuple[int, int]


class _Statement(NamedTuple):
    start: int
    value: Value
    comparator: Comparator | None = None
    # A short name and a bare whole number, such as "P 120".
    weak: bool = False


class MeasurementFinder:
    def __init__(self, rules: TextRules, items: Mapping[str, Item]) -> None:
        self._vocabulary = vocabulary(rules, items)
        self._values = ValueReader(rules, items)
        self._dates = DateFinder(rules.dates)
        self._short = set(rules.short_names)
        self._short_folded = {name.lower() for name in rules.short_names}
        self._exact = {key for key, words in rules.items.items() if words.exact}
        self._only_blood = {key for key, words in rules.items.items() if words.any_specimen}
        self._blood_prefixes = rules.specimens.get(BLOOD, Specimen()).prefixes
        self._signed = {key for key, item in items.items() if item.low < 0}
        self._shares = {key for key, words in rules.items.items() if words.percent_first}
        self._kinds_of_blood = {key for key, kind in rules.specimens.items() if kind.blood_except is not None}

    def find(self, text: str, today: date) -> list[Measurement]:
        """The values that a standardised text, written on `today`, states as current."""
        page = Page(text, self._vocabulary)
        found = list(self._statements(page, Context(page, self._dates.find(page.folded, today))))
        measurements: list[Measurement] = []
        for index, (statement, barrier) in enumerate(found):
            start, end = statement.start, statement.value.end
            before = index > 0 and start - found[index - 1][0].value.end <= _NEXT_DOOR
            after = index + 1 < len(found) and found[index + 1][0].start - end <= _NEXT_DOOR
            if before or after or not statement.weak:
                joiner = page.hit_before(start)
                if joiner and _goes_too(page, joiner, measurements[-1].cut.end if measurements else None):
                    start = joiner.start
                cut = Cut(start, end, barrier)
                measurements.append(
                    Measurement(statement.value.amounts, statement.comparator, cut, page.sentence(start))
                )
        return measurements

    def _statements(self, page: Page, context: Context) -> Iterator[tuple[_Statement, bool]]:
        position = 0
        for hit in page.hits:
            if hit.start < position or not page.names_at(hit.start):
                continue
            context.move_to(hit.start)
            # "血Na" is of blood whatever came before.
            of_blood = page.folded.endswith(self._blood_prefixes, 0, hit.start) and not page.hit_before(
                hit.start
            )
            specimen = BLOOD if of_blood else context.specimen(hit.start)
            statement = self._statement(page, hit, specimen, position)
            if statement is None:
                continue
            position = statement.value.end
            item = statement.value.amounts[0][0]
            if item in self._only_blood and specimen not in self._kinds_of_blood:
                context.leave_specimen()
            negated = context.follows_negation(hit.start)
            denied = (before := page.hit_before(hit.start)) and "negations" in before.meanings
            threshold = statement.comparator and item in self._exact
            if context.is_current(hit.start) and not (
                denied or threshold or context.is_dated_after(position)
            ):
                yield statement, negated

    def _statement(self, page: Page, hit: Hit[Sense], specimen: str, floor: int) -> _Statement | None:
        if _is_another_test(page, hit, floor):
            return None
        names = self._names(page, hit, specimen)
        if not names:
            return None
        written = page.text[hit.start : hit.end]
        short = written in self._short
        forward = self._value_after(page, hit, names, specimen)
        if not short and (backward := self._percent_before(page, hit, names, floor, rival=bool(forward))):
            return backward
        if forward and short:
            # The L of "2 L 95%" is a litre.
            after_number = _AFTER_NUMBER.search(page.folded, max(hit.start - 2, floor), hit.start)
            if after_number and "other_units" in hit.meanings:
                return None
            return forward._replace(weak=not forward.value.marked)
        return forward

    def _names(self, page: Page, hit: Hit[Sense], specimen: str) -> list[Name]:
        written = page.text[hit.start : hit.end]
        if written.lower() in self._short_folded and written not in self._short:
            return []
        return [name for name in page.names_at(hit.start) if not name.specimens or specimen in name.specimens]

    def _value_after(
        self, page: Page, hit: Hit[Sense], names: list[Name], specimen: str
    ) -> _Statement | None:
        """Walks over what may stand between a name and its value: other names for it, links, a unit."""
        start, position = hit.start, hit.end
        finding = all(name.finding for name in names)
        if finding:
            start = position
        comparator: Comparator | None = None
        unit = ""
        for _ in range(_LONGEST_GAP):
            if position >= len(page.text):
                break
            if value := self._values.read(page, position, _preferred(names), unit):
                # In "BE - 3" the dash may or may not be a minus sign.
                if page.folded.endswith("- ", 0, position) and value.amounts[0][0] in self._signed:
                    break
                return self._complete(page, _Statement(start, value, comparator), names, position)
            word = page.hit_at(position)
            signs = [sign for sign in _COMPARATORS if word and sign in word.meanings]
            if word and (signs or "links" in word.meanings):
                comparator = cast(Comparator, signs[0]) if signs else comparator
                position = word.end
            elif (
                word
                and (again := _narrow(names, self._names(page, word, specimen)))
                and not (comparator or finding)
            ):
                names, position = again, word.end
            elif (first := _UNIT_FIRST.match(page.folded, position)) and self._values.is_unit(
                written := page.text[first.start(1) : first.end(1)], names
            ):
                unit, position = written, first.end()
            elif page.folded[position] in _FILLERS:
                position += 1
            else:
                break
        return None

    def _complete(self, page: Page, statement: _Statement, names: list[Name], value_start: int) -> _Statement:
        """Takes in what belongs to a value after it: a restatement, a bound, flags, a closing bracket."""
        value, comparator = statement.value, statement.comparator
        amounts, end = value.amounts, value.end
        opening = page.skip_space(end)
        if page.folded.startswith("(", opening):
            again = self._values.read(page, opening + 1, _preferred(names))
            if again and again.marked and page.folded.startswith(")", again.end):
                end = again.end + 1
                if again.amounts[0][0] != amounts[0][0] and not comparator:
                    amounts += again.amounts
        bound = page.word_at(page.skip_space(end + page.text.startswith(",", end)), _COMPARATORS)
        if bound and "after_value" in bound.meanings:
            comparator, end = next(s for s in _COMPARATORS if s in bound.meanings), bound.end
        end = skip_remarks(page, end)
        gap = page.folded[statement.start : value_start]
        for left, right in ("()", "[]"):
            if gap.count(left) > gap.count(right):
                if not page.folded.startswith(right, end):
                    # The bracket holds more than the value, so only the value goes.
                    start = statement.start + gap.rindex(left) + 1
                    return _Statement(start, Value(amounts, end, value.marked), comparator)
                end += 1
        return _Statement(statement.start, Value(amounts, end, value.marked), comparator)

    def _percent_before(
        self, page: Page, hit: Hit[Sense], names: Sequence[Name], floor: int, *, rival: bool
    ) -> _Statement | None:
        """Reads "45% neutrophils". With a value after the name too, the first must have no other owner."""
        percent = _PERCENT_FIRST.search(page.folded, max(hit.start - 9, floor), hit.start)
        if not percent or not any(name.item in self._shares for name in names):
            return None
        start = percent.start()
        lead = page.hit_before(start)
        previous = page.folded[max(start - 2, floor) : start].rstrip()[-1:]
        if previous.isalnum() or previous in (":", "="):
            owned = not (lead and lead.meanings & {"links", "joiners"})
            if owned and (rival or not previous.isascii() or previous in ":="):
                return None
        value = self._values.read(page, start, names)
        return _Statement(start, value._replace(end=hit.end)) if value else None


def _is_another_test(page: Page, hit: Hit[Sense], floor: int) -> bool:
    """Whether the value after a name may not be its own, as in "fetal HR" or "ALT and AST were 88"."""
    before = page.hit_before(hit.start)
    if before and "qualifiers" in before.meanings:
        return before.start >= floor
    if before and "joiners" in before.meanings:
        first = page.hit_before(before.start)
    else:
        first = page.hit_before(hit.start - 1) if page.folded.endswith(("/", "、"), 0, hit.start) else None
    if not first or first.start < floor:
        return False
    return any(not name.finding for name in page.names_at(first.start))


def _goes_too(page: Page, word: Hit[Sense], previous_end: int | None) -> bool:
    """Whether the word before a measurement is its specimen, or only joins it to the one before."""
    if previous_end is not None and word.start < previous_end:
        return False
    joins = previous_end is not None and word.start - previous_end <= 2 and "joiners" in word.meanings
    return joins or any(isinstance(meaning, SpecimenCue) for meaning in word.meanings)


def _preferred(names: Sequence[Name]) -> Sequence[Name]:
    return [name for name in names if name.preferred] or names


def _narrow(names: Sequence[Name], others: Sequence[Name]) -> list[Name]:
    """The meanings that two names in a row share, as in "oxygen saturation SO2"."""
    keys = {other.item for other in others}
    return [name for name in names if name.item in keys]
