"""A table's outcome: binary, multi-class or, from several columns, multi-label."""

import re
from collections.abc import Sequence

from msgspec import Struct

from chartrisk.tables.columns.survey import FEW_VALUES
from chartrisk.tables.reading.cells import truth, usual_spelling, values_of
from chartrisk.tables.reading.sheet import Sheet
from mappers.errors import ChartriskError, SettingsError
from mappers.task import Shape

MAX_CLASSES = 1000


class Labels(Struct, frozen=True, kw_only=True):
    shape: Shape
    classes: tuple[str, ...]
    # A binary label's other value.
    negative: str | None = None
    # The classes of each row. None if it has no label.
    rows: Sequence[tuple[str, ...] | None]


def read_labels(sheet: Sheet, headings: Sequence[str]) -> Labels:
    if len(headings) > 1:
        return _several(sheet, headings)
    heading = headings[0]
    values = values_of(sheet.columns[heading])
    if all(truth(value) is not None for value in set(values) if value):
        values = [value and ("1" if truth(value) else "0") for value in values]
    spellings: dict[str, list[str]] = {}
    for value, cell in zip(values, sheet.columns[heading], strict=True):
        if value:
            spellings.setdefault(value, []).append(cell)
    _check_classes(heading, {value: len(cells) for value, cells in spellings.items()})
    names = {value: usual_spelling(spellings[value]) for value in sorted(spellings, key=_natural)}
    if len(names) > 2:
        rows = [(names[value],) if value else None for value in values]
        return Labels(shape="multiclass", classes=tuple(names.values()), rows=rows)
    # The event is yes, or else the rarer value.
    no, yes = names if list(names) == ["0", "1"] else sorted(names, key=lambda value: -len(spellings[value]))
    classes: dict[str | None, tuple[str, ...]] = {no: (), yes: (names[yes],)}
    return Labels(
        shape="binary", classes=classes[yes], negative=names[no], rows=list(map(classes.get, values))
    )


def _several(sheet: Sheet, headings: Sequence[str]) -> Labels:
    columns = []
    for heading in headings:
        values = values_of(sheet.columns[heading])
        answers = [truth(value) if value else None for value in values]
        for line, value, answer in zip(sheet.lines, values, answers, strict=True):
            if value and answer is None:
                raise SettingsError(
                    f"With several labels, each is yes or no (or 1 or 0), and {heading!r} is neither "
                    f"on line {line}."
                )
        _check_classes(heading, {str(side): answers.count(side) for side in (True, False) if side in answers})
        columns.append(answers)
    rows = [
        None if None in row else tuple(heading for heading, yes in zip(headings, row, strict=True) if yes)
        for row in zip(*columns, strict=True)
    ]
    return Labels(shape="multilabel", classes=tuple(headings), rows=rows)


def _check_classes(heading: str, counts: dict[str, int]) -> None:
    if len(counts) < 2:
        found = f"has only one class, in {sum(counts.values())} rows" if counts else "is empty in every row"
        raise ChartriskError(f"The label {heading!r} {found}. Training needs at least two classes.")
    is_scattered = len(counts) > FEW_VALUES and 2 * len(counts) > sum(counts.values())
    if is_scattered or len(counts) > MAX_CLASSES:
        raise SettingsError(
            f"The label {heading!r} has {len(counts)} different values in {sum(counts.values())} rows. "
            f"A label is one of a few classes (at most {MAX_CLASSES}), not a measurement, an id or free text."
        )


def _natural(value: str) -> list[str]:
    """Sorts 2 before 10."""
    return [part.zfill(20) if part.isdigit() else part for part in re.split(r"([0-9]+)", value)]
