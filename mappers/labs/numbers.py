"""The number in a result's text, or why it has none."""

import math
import re
from typing import Literal, NamedTuple

from mappers.facts import Comparator
from mappers.labs.spelling import plain

DecimalMark = Literal[".", ","] | None

LONGEST = 100

_COMPARATORS: dict[str, Comparator | None] = {
    "": None,
    "=": None,
    "<": "<",
    "<=": "<=",
    "=<": "<=",
    "less than": "<",
    "小于": "<",
    ">": ">",
    ">=": ">=",
    "=>": ">=",
    "greater than": ">",
    "大于": ">",
}
_RESULT = re.compile(
    rf"({'|'.join(_COMPARATORS)})\s*([+-]?)\s*([.,]?[0-9][0-9.,]*)(e[+-]?[0-9]+)?\s*(.*)", re.DOTALL | re.I
)
_SECOND_NUMBER = re.compile(r"(:|-|~|to|至)\s*[+-]?[.,]?[0-9]")
_GROUPED = {
    ".": re.compile(r"[1-9][0-9]{0,2}(,[0-9]{3})+(\.[0-9]*)?"),
    ",": re.compile(r"[1-9][0-9]{0,2}(\.[0-9]{3})+(,[0-9]*)?"),
}


class Number(NamedTuple):
    value: float
    comparator: Comparator | None = None
    # What follows the number, which may be its unit.
    rest: str = ""


def read_number(text: str, decimal_mark: DecimalMark) -> Number | str:
    """The number, or a reason that does not quote the text."""
    if len(text) > LONGEST:
        return "the value is text, not a number"
    if decimal_mark != "," and text.isascii() and text.replace(".", "", 1).isdigit():
        return Number(float(text))
    text = plain(text)
    if text.startswith(("<>", "!=", "≠")):
        return "the value is an inequality, not one number"
    match = _RESULT.fullmatch(text)
    if not match or match[1].lower() not in _COMPARATORS:
        return "the value is text, not a number"
    comparator, sign, digits, exponent, rest = match.groups("")
    if second := _SECOND_NUMBER.match(rest):
        return f"the value is a {'titre or ratio' if second[1] == ':' else 'range'}, not one number"
    decimal = _with_point(digits, decimal_mark)
    if decimal is None:
        if decimal_mark is None:
            return "the value's decimal mark is ambiguous: set the feed's decimal_mark"
        return "the value is ambiguous under the feed's decimal_mark"
    value = float(sign + decimal + exponent)
    if not math.isfinite(value):
        return "the value is not a finite number"
    return Number(value, _COMPARATORS[comparator.lower()], rest)


def _with_point(digits: str, mark: DecimalMark) -> str | None:
    """The digits as Python reads them, or None if they could mean two numbers or none."""
    if mark == "." and _GROUPED["."].fullmatch(digits):
        return digits.replace(",", "")
    if mark == "," and _GROUPED[","].fullmatch(digits):
        # HL7's own numbers have a point whatever the feed's locale, so 7.436 could be either.
        if "," not in digits and digits.count(".") == 1:
            return None
        return digits.replace(".", "").replace(",", ".")
    if mark == ",":
        digits = digits.replace(",", ".")
    return digits if "," not in digits and digits.count(".") <= 1 else None
