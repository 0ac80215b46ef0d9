"""What a cell says, however it is spelt: nothing, yes or no, a date, or one of a few values."""

import re
import unicodedata
from collections import Counter
from collections.abc import Iterable, Sequence

from mappers.labs.spelling import plain

# "None" is absent, since it is a grade of pain or of a finding.
_MISSING = re.compile(
    r"|[-.?/_*]+|[<(\[#]?(na|n[./]a\.?|nan|nat|null|missing|unknown|blank)[>)\]]?|\\n"
    r"|not (available|applicable|done|measured|recorded)|未知|未查|未检"
    # A spreadsheet's errors in any language, such as #NULL!, #DIV/0! and #NAME?.
    r"|#[^\s#]{1,15}[!?]|#nv|#n/d|#н/д|#{2,}"
)
_YES = {
    "1",
    "yes",
    "y",
    "true",
    "t",
    "positive",
    "pos",
    "+",
    "ja",
    "oui",
    "si",
    "sí",
    "sì",
    "да",
    "是",
    "阳性",
}
_NO = {"0", "no", "n", "false", "f", "negative", "neg", "-", "nein", "non", "нет", "否", "阴性"}
# How Excel writes TRUE and FALSE in other languages.
_YES |= {"wahr", "vrai", "verdadero", "vero", "истина"}
_NO |= {"falsch", "faux", "falso", "ложь"}
_WHOLE = re.compile(r"\+?(-?)0*([0-9]+)(?:[.,]0*)?")
_FRACTION = re.compile(r"(-?[0-9]+)[.,]([0-9]+)")
_MONTH = r"(jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*\.?"
_DATE = re.compile(
    r"[0-9]{1,4}([-/.])[0-9]{1,2}\1[0-9]{1,4}(?![0-9])|[0-9]{4}(年|-[01][0-9]$)|[0-9]{1,2}:[0-5][0-9]:[0-5][0-9]"
    rf"|[0-9]{{1,2}}[-. ]*{_MONTH}([-, ]+[0-9]|$)|{_MONTH}[- ][0-9]"
)
# Longer cells are none of the things that this module knows.
_SHORT = 40


def folded(text: str) -> str:
    return " ".join(plain(text).casefold().split())


def is_missing(cell: str) -> bool:
    return len(cell) < _SHORT and bool(_MISSING.fullmatch(folded(cell)))


def is_date(cell: str) -> bool:
    return len(cell) < _SHORT and bool(_DATE.match(folded(cell)))


def truth(value: str) -> bool | None:
    """`value` comes from `value_of`."""
    return True if value in _YES else False if value in _NO else None


def value_of(cell: str) -> str:
    """The form in which "Male" and "MALE", or 1 and 1.0, are one value."""
    text = folded(cell)
    if whole := _WHOLE.fullmatch(text):
        return whole[1] + whole[2]
    return f"{fraction[1]}.{fraction[2]}" if (fraction := _FRACTION.fullmatch(text)) else text.rstrip(".。")


def values_of(cells: Sequence[str], known: Iterable[str] = ()) -> list[str | None]:
    """None for a missing cell. Beside "+", here or among the `known` values, "-" is a result."""
    found = {cell: value_of(cell) for cell in set(cells)}
    signed = any(value.endswith("+") and len(value) <= 4 for value in (*found.values(), *known))
    kept = {cell: value for cell, value in found.items() if not is_missing(cell) or (signed and value == "-")}
    return [kept.get(cell) for cell in cells]


def usual_spelling(cells: Iterable[str]) -> str:
    """The commonest of one value's spellings, with 1.0 as 1."""
    counts = Counter(" ".join(cell.split()) for cell in cells)
    spelling = min(counts, key=lambda cell: (-counts[cell], cell))
    return re.sub(r"^(-?[0-9]+)[.,]0*$", r"\1", unicodedata.normalize("NFC", spelling))


def text_of(cell: str) -> str:
    """The same text whichever system saved it. Empty if it is missing."""
    lines = (" ".join(line.split()) for line in unicodedata.normalize("NFC", cell).splitlines())
    return "" if is_missing(cell) else "\n".join(filter(None, lines))
