"""Reads a table's column of dates, for a split by time."""

import re
from contextlib import suppress
from datetime import UTC, datetime, timedelta

from chartrisk.tables.reading.cells import folded, is_missing
from chartrisk.tables.reading.sheet import Sheet
from mappers.errors import SettingsError

_MONTHS = ("jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec")
_PART = r"([0-9]{1,4}|[a-z]{3,9})(?:st|nd|rd|th)?"
_WRITTEN = re.compile(
    rf"{_PART}[-/., 年]+{_PART}[-/., 月]+([0-9]{{1,4}})[日.]?"
    r"(?:[t, ]+([0-9]{1,2})[:.]([0-9]{2})(?::([0-9]{2})(?:\.[0-9]+)?)? ?([ap]m)?)?"
)
_COMPACT = re.compile(r"([0-9]{8})([0-9]{4}(?:[0-9]{2})?)")
_MONTH_OR_YEAR = re.compile(r"([12][0-9]{3})(?:[-/]([0-9]{1,2}))?")
# A spreadsheet counts days from here.
_SERIAL, _EPOCH = re.compile(r"[0-9]{5}(?:[.,][0-9]+)?"), datetime(1899, 12, 30, tzinfo=UTC)


def read_dates(sheet: Sheet, heading: str) -> list[datetime | None]:
    """The whole column settles whether the day or the month comes first. A time with no zone is UTC."""
    cells = sheet.columns[heading]
    distinct = [cell for cell in dict.fromkeys(cells) if not is_missing(cell)]
    readings = [{cell: _read(folded(cell), order) for cell in distinct} for order in ("dmy", "mdy", "ymd")]
    whole = [reading for reading in readings if None not in reading.values()]
    where = f"{sheet.source.path}: in the column {heading!r},"
    if not whole:
        best = min(readings, key=lambda reading: list(reading.values()).count(None))
        line = sheet.lines[cells.index(next(cell for cell in distinct if best[cell] is None))]
        raise SettingsError(f"{where} line {line} is not a date like the others. Write dates as 2026-03-14.")
    if any(reading != whole[0] for reading in whole):
        raise SettingsError(
            f"{where} the order of day, month and year is unclear. Write dates as 2026-03-14."
        )
    return [whole[0].get(cell) for cell in cells]


def _read(text: str, order: str) -> datetime | None:
    with suppress(ValueError, OverflowError):
        if _SERIAL.fullmatch(text):
            return _EPOCH + timedelta(seconds=round(float(text.replace(",", ".")) * 86400))
        if coarse := _MONTH_OR_YEAR.fullmatch(text):
            return datetime(int(coarse[1]), int(coarse[2] or 1), 1, tzinfo=UTC)
        if written := _WRITTEN.fullmatch(text):
            return _written(written, order)
        compact = _COMPACT.fullmatch(text)
        time = datetime.fromisoformat("T".join(compact.groups()) if compact else text.upper())
        return time.replace(tzinfo=time.tzinfo or UTC)
    return None


def _written(match: re.Match[str], order: str) -> datetime:
    """Raises ValueError if it is no date in that order."""
    *parts, hour, minute, second, half = match.groups("")
    if parts[0].isalpha():
        order = "mdy"
    elif len(parts[0]) == 4:
        order = "ymd"
    # Nobody writes the month first with points.
    elif parts[1].isalpha() or match[0].startswith(f"{parts[0]}."):
        order = "dmy"
    day, month, year = (parts[order.index(letter)] for letter in "dmy")
    if len(year) not in (2, 4):
        raise ValueError
    return datetime(
        # The rule of POSIX for a year of two digits.
        int(year) + (0 if len(year) == 4 else 2000 if int(year) < 69 else 1900),
        _MONTHS.index(month[:3]) + 1 if month.isalpha() else int(month),
        int(day),
        int(hour) % 12 + 12 * (half == "pm") if half else int(hour or 0),
        int(minute or 0),
        int(second or 0),
        tzinfo=UTC,
    )
