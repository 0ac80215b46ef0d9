"""Reads a column as numbers, settling its decimal mark and its unit from evidence."""

from collections import Counter
from collections.abc import Mapping

from chartrisk.tables.reading.cells import is_missing
from chartrisk.tables.reading.numbers import FLAGS, Mark, Readings, is_ambiguous, marks_in, readings, unit_of
from chartrisk.tables.reading.sheet import Sheet
from mappers.errors import SettingsError
from mappers.labs.numbers import Number


class Measures:
    """The column's distinct cells that are not missing, each with how often it occurs."""

    def __init__(self, sheet: Sheet, heading: str) -> None:
        self._sheet = sheet
        self._heading = heading
        self.counts = {cell: n for cell, n in Counter(sheet.columns[heading]).items() if not is_missing(cell)}
        self._readings = {cell: found for cell in self.counts if (found := readings(cell))}
        units: Counter[str] = Counter()
        for cell, found in self._readings.items():
            units[unit_of(next(iter(found.values())))] += self.counts[cell]
        # The commonest unit. Empty if most numbers have none.
        self.unit = min(units, key=lambda unit: (-units[unit], unit), default="")
        self.with_number = units.total()

    def in_unit(self, unit: str) -> dict[str, Readings]:
        """A bare number is in the column's unit. Beside mL, the L of 2 L is litres and not a flag."""
        return {
            cell: found
            for cell, found in self._readings.items()
            for number in [next(iter(found.values()))]
            if unit_of(number) in ("", unit) and not (unit and number.rest in FLAGS)
        }

    def numbers(self, unit: str) -> dict[str, Number]:
        """The number of each cell that has one in that unit."""
        found = self.in_unit(unit)
        unclear = [cell for cell, one in found.items() if is_ambiguous(one)]
        mark = self._mark(found, unclear) if unclear else "."
        return {cell: one.get(mark) or next(iter(one.values())) for cell, one in found.items()}

    def _mark(self, found: Mapping[str, Readings], unclear: list[str]) -> Mark:
        sheet = self._sheet
        own = marks_in(found.values())
        # These formats write a fraction with a point, whatever the language of their user.
        by_format = sheet.separator is None and any("." in cell for cell in unclear)
        if by_format:
            own.add(".")
        if len(own) == 1:
            return own.pop()
        if sheet.source.decimal:
            return sheet.source.decimal
        if not own:
            if sheet.separator == "," and not any("," in cell for cell in unclear) and "," not in sheet.marks:
                return "."
            # In a workbook, other columns show the format's mark and not that of whoever typed this text.
            if len(sheet.marks) == 1 and sheet.separator:
                return next(iter(sheet.marks))
        line = sheet.lines[sheet.columns[self._heading].index(unclear[0])]
        sign = "comma" if "," in unclear[0] else "point"
        raise SettingsError(
            f"{sheet.source.path}: in the column {self._heading!r}, as on line {line}, the {sign} could mark "
            "decimals or thousands. Name the decimal mark with --decimal . or --decimal ,"
        )
