"""A cell's number under each decimal mark, and which mark a column shows."""

import re
from collections.abc import Iterable, Mapping
from typing import Literal

from chartrisk.tables.reading.cells import is_date
from mappers.labs.numbers import LONGEST, Number, read_number
from mappers.labs.spelling import plain, unit_spelling

Mark = Literal[".", ","]
Readings = Mapping[Mark, Number]

# What a laboratory prints after a high or low result.
FLAGS = ("H", "L", "HH", "LL")

_DIGITS = re.compile(r"[.,]?[0-9](?:[0-9.,]|[ '’](?=[0-9]{3}(?![0-9])))*")
_OTHER_MARK: dict[Mark, Mark] = {".": ",", ",": "."}
_WRITTEN = {
    mark: re.compile(rf"([0-9]*|[1-9][0-9]{{0,2}}(?:[{other} '’][0-9]{{3}})+)(?:[{mark}]([0-9]*))?")
    for mark, other in _OTHER_MARK.items()
}
# Currency signs, arrows and stars, and the apostrophe that keeps a number as text in a spreadsheet.
_DECORATION = re.compile(r"^'|[$€£¥↑↓]|\*+$|\((?:H|L)\)$")
_UNIT = re.compile(r"(?:[^\W\d]|[%‰°×*]|/\D|10[*^])\S{0,19}(?: \S{1,5})?")


def readings(cell: str) -> Readings:
    """Empty if the cell is no number. Two different numbers if it is ambiguous, as 1,234 is."""
    if len(cell) > LONGEST:
        return {}
    if cell.isascii() and cell.isdigit():
        return dict.fromkeys(_WRITTEN, Number(float(cell)))
    text = _DECORATION.sub("", plain(cell))
    digits = _DIGITS.search(text)
    if not digits or is_date(text):
        return {}
    found = {}
    for mark, written in _WRITTEN.items():
        if parts := written.fullmatch(digits[0]):
            decimal = re.sub(r"\D", "", parts[1]) + "." + (parts[2] or "0")
            number = read_number(text[: digits.start()] + decimal + text[digits.end() :], None)
            if isinstance(number, Number) and (not number.rest or _UNIT.fullmatch(number.rest)):
                found[mark] = number
    return found


def is_ambiguous(found: Readings) -> bool:
    return len(found) == 2 and found["."].value != found[","].value


def marks_in(found: Iterable[Readings]) -> set[Mark]:
    """The marks of the cells that can be read in one way only, such as 36,6 and 1,234.5."""
    return {mark for one in found if len(one) == 1 for mark in one}


def shown_marks(cells: Iterable[str]) -> set[Mark]:
    """Empty if the column is not mostly numbers."""
    found = [readings(cell) for cell in set(cells) if cell]
    return marks_in(found) if 2 * sum(map(bool, found)) > len(found) else set()


def unit_of(number: Number) -> str:
    return "" if number.rest in FLAGS else unit_spelling(number.rest).casefold()
