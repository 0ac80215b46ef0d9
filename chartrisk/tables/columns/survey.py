"""Decides what a column that the user did not name is: numbers, categories, or nothing to learn from."""

import re
from collections import Counter

from chartrisk.tables.columns.inputs import Categories, Numbers
from chartrisk.tables.reading.cells import folded, is_date, truth, values_of
from chartrisk.tables.reading.measures import Measures
from chartrisk.tables.reading.sheet import Sheet
from mappers.errors import SettingsError

IDS = "ids"
FREE_TEXT = "free text or codes"
FEW_VALUES = 30
MAX_CATEGORIES = 200

_ID_NAME = re.compile(
    r"(^| )(id|ids|idx|pid|uid|uuid|guid|mrn|csn|ssn|eid|subjid|usubjid|identifier|zip|postcode|phone)"
    r" ?[0-9]*$"
    r"|^id |^(unnamed|column|index level) [0-9]+$|^(index|row|no|nr|key|seq|patient|subject|case|record|#)$"
    r"|(patient|subject|case|record|visit|encounter|admission|account|accession|sample|study|hospital"
    r"|chart|row|serial|episode|stay|nhs|zip|postal|phone) ?(id|no|nr|num|number|key|code|#)$"
    r"|编号|序号|住院号|门诊号|病案号|病历号|就诊号|身份证"
)
_DATE_NAME = re.compile(r"(^| )(date|dates|dob|datetime|timestamp|dt|at|datum|fecha)( |$)|date$|日期")
_COMPACT_DATE = re.compile(r"(19|20)[0-9]{2}(0[1-9]|1[0-2])[0-3][0-9]([0-9]{4}|[0-9]{6})?")
_SERIAL = re.compile(r"(?=.{1,40}$)([a-z]+ )?[-_a-z0-9]*[0-9][a-z]*")
_SPLITS = {"train", "training", "dev", "val", "valid", "validation", "test", "testing", "holdout"}
# A date as a spreadsheet's serial number or in Unix time is above this, and a count of days below it.
_SERIAL_DATE = 10_000
# 1990 to 2050 as serial numbers. No measurement keeps within so narrow a band of such size.
_RECENT_DATES = (32_874, 54_789)
# Fewer whole numbers than this can all differ by chance.
_MIN_IDS = 20


def survey(sheet: Sheet, heading: str) -> Numbers | Categories | str:
    """How to read the column, or what it holds that no model should learn from."""
    values = _values(sheet, heading)
    filled = values.total()
    if len(values) < 2:
        return "the same in every row" if values else "empty"
    if _are_answers(values):
        return Numbers(name=heading, answers=tuple(sorted(v for v in values if truth(v) is not None)))
    if values.keys() <= _SPLITS:
        return "the names of a split"
    words = " ".join(re.findall(r"[^\W_]+|#", folded(re.sub(r"(?<=[a-z])(?=[A-Z])", " ", heading))))
    if _ID_NAME.search(words) or _are_ids(values):
        return IDS
    if _most(
        sum(n for value, n in values.items() if is_date(value) or _COMPACT_DATE.fullmatch(value)), filled
    ):
        return "dates"

    measures = Measures(sheet, heading)
    numeric = sum(measures.counts[cell] for cell in measures.in_unit(measures.unit))
    is_few = len(values) <= FEW_VALUES and 3 * len(values) <= filled
    # Grades such as 0, 1, 2 and 3+ would lose a whole value as numbers.
    if _most(numeric, filled, 0.9 if is_few and len(values) < 8 else 0.5):
        numbers = as_numbers(sheet, heading)
        is_named = _DATE_NAME.search(words) and numbers.low > _SERIAL_DATE
        is_recent = _RECENT_DATES[0] <= numbers.low and numbers.high <= _RECENT_DATES[1]
        return "dates" if is_named or is_recent else numbers
    if is_few:
        return as_categories(sheet, heading)
    if _most(measures.with_number, filled):
        return "numbers in several units"
    is_serial = len(values) == filled and all(map(_SERIAL.fullmatch, values))
    return IDS if is_serial else FREE_TEXT


def as_numbers(sheet: Sheet, heading: str) -> Numbers:
    measures = Measures(sheet, heading)
    values = [number.value for number in measures.numbers(measures.unit).values()]
    if not values:
        raise SettingsError(f"{sheet.source.path}: the column {heading!r} has no numbers.")
    return Numbers(name=heading, unit=measures.unit, low=min(values), high=max(values))


def as_categories(sheet: Sheet, heading: str) -> Categories:
    values = _values(sheet, heading)
    commonest = sorted(values, key=lambda value: (-values[value], value))[:MAX_CATEGORIES]
    return Categories(name=heading, values=tuple(sorted(commonest)))


def _values(sheet: Sheet, heading: str) -> Counter[str]:
    """In the order of their first rows."""
    return Counter(filter(None, values_of(sheet.columns[heading])))


def _most(count: int, total: int, share: float = 0.5) -> bool:
    return count > share * total


def _are_answers(values: Counter[str]) -> bool:
    """Yes and no, with at most a slip of the pen. A 2 among 0s and 1s makes it a count."""
    others = {value: count for value, count in values.items() if truth(value) is None}
    has_both = {True, False} <= {truth(value) for value in values}
    is_count = any(character.isdigit() for value in others for character in value)
    return has_both and not is_count and not _most(sum(others.values()), values.total(), 0.02)


def _are_ids(values: Counter[str]) -> bool:
    """Whole numbers that count the rows, or that are as long and even as no measurement is."""
    if len(values) < _MIN_IDS or not all(value.isascii() and value.isdigit() for value in values):
        return False
    widths = {len(value) for value in values}
    # A count of cells is long too, but round.
    if min(widths) >= 6 and (len(widths) == 1 or min(widths) >= 7) and not all(v[-1] == "0" for v in values):
        return True
    if max(widths) > 18 or len(values) < values.total():
        return max(widths) > 18
    numbers = [int(value) for value in values]
    return max(numbers) - min(numbers) < 2 * len(numbers) or sorted(numbers) in (numbers, numbers[::-1])
