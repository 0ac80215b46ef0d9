"""Reads the value that stands at a position: a number with its unit, a pair, or a grade."""

import re
from collections.abc import Iterator, Mapping, Sequence
from typing import NamedTuple
from unicodedata import numeric

from mappers.labs.catalogue import Item
from mappers.text.numbers.names import Name
from mappers.text.numbers.page import Page
from mappers.text.phrases import is_letter
from mappers.text.rules import ItemWords, TextRules

_NUMBER = re.compile(r"([-+]?)([0-9]{1,9}(?:,[0-9]{3}){0,2}(?:[.。,点][0-9]{1,6})?)(?![0-9])")
_THOUSANDS = re.compile(r"[1-9]\d{0,2}(?:,\d{3})+(?:\.\d+)?")
_SECOND = re.compile(r" ?/ ?([0-9]{1,3}(?:\.[0-9])?)(?![0-9/])")
_TENTHS = re.compile(r"[0-9一二三四五六七八九](?![0-9.:十])")
_UNIT_TEXT = re.compile(r"(?:[^,;:()\n。、|=<>↑↓]){1,28}")
_UNIT_PART = re.compile(r"[a-zμ]+|[0-9]+|\S")
_UNIT_GOES_ON = re.compile(r" ?(?:[/^·]|per\b)(?! ?[a-z]+ \d)|[0-9]")
# After a bare number: a unit that is not the item's, a fraction, a time, a date, or more digits.
_NOT_BARE = re.compile(r"[a-zμ']| ?(?:[%°/^×\"]|[x*] ?\d|[a-zμ]+/)|[:.,_]\d|\+")
_VALUE_FOLLOWS = re.compile(r"[ :=]{0,3}\d")
_RANGE = re.compile(r" ?(?:-{1,2}>?|~|→|=>) ?[-+]?\d")
_REFERENCE = re.compile(
    r" ?[(\[](?:[^()\[\]\n\d]{0,20}?(?:[\d.]{1,8} ?[-~] ?|[<>≤≥] ?)[\d.]{1,8}[^()\[\]\n,;]{0,16})[)\]]"
)
# In a table: the rule between two cells, or a reference interval in a column of its own.
_COLUMN = re.compile(
    r" ?\|| [\d.]{1,8} ?(?:--?|~) ?[\d.]{1,8}(?= ?(?:[|\n]|\Z)| (?:[x×*]?10[\^*]|[a-zμ]{1,4}/|%))"
)
_GRADE_GOES_ON = re.compile(r"[+\-/]|\.?\d|[a-z]")


class Value(NamedTuple):
    """What one statement gives: one item, or the two of a pair."""

    amounts: tuple[tuple[str, float], ...]
    end: int
    # False for a whole number with no unit, which is weak evidence by itself.
    marked: bool = True


class ValueReader:
    def __init__(self, rules: TextRules, items: Mapping[str, Item]) -> None:
        self._items = items
        self._words = {key: rules.items.get(key, ItemWords()) for key in items}

    def read(self, page: Page, start: int, names: Sequence[Name], unit: str = "") -> Value | None:
        """The value at `start`, if it suits exactly one of the items. `unit` was written before it."""
        values = {value for name in names if (value := self._read(page, start, name, unit))}
        return values.pop() if len(values) == 1 else None

    def is_unit(self, text: str, names: Sequence[Name]) -> bool:
        return bool(text) and any(self._items[name.item].convert(1, text) is not None for name in names)

    def _read(self, page: Page, start: int, name: Name, unit: str) -> Value | None:
        item = self._items[name.item]
        if item.scale:
            return _grade(page, start, item)
        number = _NUMBER.match(page.folded, start)
        if not number or (number[1] and item.low >= 0):
            return None
        # A Chinese comma between digits more likely parts two numbers. "Pain 2" needs its "/10".
        if "，" in page.text[start : number.end()] or (
            name.finding and item.convert(1, "") and not _SECOND.match(page.folded, number.end())
        ):
            return None
        if name.partner:
            return self._pair(page, number, item, self._items[name.partner])
        return self._quantity(page, number[1], number[2], number.end(), item, unit)

    def _pair(self, page: Page, first: re.Match[str], item: Item, partner: Item) -> Value | None:
        second = _SECOND.match(page.folded, first.end())
        lower = second and self._quantity(page, "", second[1], second.end(), partner, "")
        if not second or not lower or not first[2].replace(".", "", 1).isdigit():
            return None
        # Both are in the same unit, and pressures convert by a factor alone.
        factor = lower.amounts[0][1] / (float(second[1]) or 1)
        upper = round(float(first[2]) * factor, 9)
        if upper <= lower.amounts[0][1]:
            return None
        return Value(((item.key, upper), *lower.amounts), lower.end)

    def _quantity(self, page: Page, sign: str, digits: str, end: int, item: Item, unit: str) -> Value | None:
        if _is_range(page, end):
            return None
        written = _unit(page, end, item) or _unit(page, skip_remarks(page, end), item)
        if written:
            unit, end = written
            if _is_range(page, end) or _has_remainder(page, end, item, unit):
                return None
        else:
            vague = page.word_at(page.skip_space(end), ("vague_units",))
            if vague:
                end = vague.end
                # 38度5 is 38.5 degrees.
                if digits.isdigit() and (tenths := _TENTHS.match(page.folded, end)):
                    # It could as well start "two days" or "one dose".
                    if not tenths[0].isdigit() and page.folded[tenths.end() : tenths.end() + 1].isalpha():
                        return None
                    digits, end = f"{digits}.{numeric(tenths[0]):.0f}", tenths.end()
            elif (top := _SECOND.match(page.folded, end)) and float(top[1]) == item.high:
                end = top.end() if item.convert(1, "") else end
            if not _stands_alone(page, end, after_unit=bool(vague)):
                return None
        numbers = [float(sign + reading) for reading in _readings(digits, unit)]
        converted = [self._convert(number, unit, item) for number in numbers]
        # In prose an impossible value is a slip or a misreading, which clipping would turn into a result.
        amounts = [amount for amount in converted if amount is not None and item.low <= amount <= item.high]
        if len(amounts) != 1:
            return None
        return Value(((item.key, amounts[0]),), end, marked=bool(unit) or not digits.isdigit())

    def _convert(self, number: float, unit: str, item: Item) -> float | None:
        if not unit:
            usual = (c.unit for c in self._words[item.key].customary if c.low <= number <= c.high)
            unit = next(usual, "")
        return item.convert(number, unit)


def skip_remarks(page: Page, end: int) -> int:
    """Passes the flags and the reference interval that follow a number, as in "11.2 (H) (4-10)"."""
    for _ in range(6):
        start = page.skip_space(end)
        bracketed = page.folded.startswith(("(", "["), start)
        flag = page.word_at(start + bracketed, ("flags",))
        if flag and bracketed and page.folded.startswith((")", "]"), flag.end):
            end = flag.end + 1
        elif flag and not bracketed and (flag.end - flag.start == 1) and not _starts_value(page, flag.end):
            end = flag.end
        elif reference := _REFERENCE.match(page.folded, end) or _COLUMN.match(page.folded, end):
            end = reference.end()
    return end


def _starts_value(page: Page, position: int) -> bool:
    """Whether the letter before is a name, like the L of "L 45%", or part of a word or unit."""
    return is_letter(page.folded[position - 1]) and bool(
        re.match(r"[/%'\-]|:? ?(?!10[\^*])\d| [a-z]{2,}(?![a-z]*/)", page.folded[position : position + 12])
    )


def _readings(digits: str, unit: str) -> list[str]:
    """What the digits could mean. "1,200" has two meanings, except in a count, which has no fraction."""
    digits = digits.replace("。", ".").replace("点", ".")
    decimal = [digits.replace(",", ".")] if digits.count(",") + digits.count(".") <= 1 else []
    if not _THOUSANDS.fullmatch(digits):
        return decimal
    counted = unit.lower().removeprefix("cells").lstrip().startswith("/")
    return [digits.replace(",", ""), *([] if counted else decimal)]


def _prefixes(page: Page, start: int) -> Iterator[tuple[str, int]]:
    """The texts from `start` that end between words, longest first."""
    if window := _UNIT_TEXT.match(page.folded, start):
        ends = [part.end() for part in _UNIT_PART.finditer(page.folded, start, window.end())]
        yield from ((page.text[start:end], end) for end in reversed(ends[:10]))


def _unit(page: Page, position: int, item: Item) -> tuple[str, int] | None:
    for unit, end in _prefixes(page, page.skip_space(position)):
        # UCUM's unit "1" is only ever a number in prose.
        if unit != "1" and item.convert(1, unit) is not None:
            return (
                None if _UNIT_GOES_ON.match(page.folded, end) and not _slash_parts(page, end) else (unit, end)
            )
    return None


def _slash_parts(page: Page, end: int) -> bool:
    """Whether a slash after a unit only parts this measurement from the next."""
    slash = page.skip_space(end)
    after = page.skip_space(slash + 1)
    hit = page.hit_at(after)
    spaced = after > slash + 1
    return page.folded[slash] == "/" and (
        spaced or bool(hit and page.names_at(after) and hit.end > after + 1)
    )


def _is_range(page: Page, end: int) -> bool:
    word = page.word_at(page.skip_space(end), ("ranges",))
    if word:
        return bool(_NUMBER.match(page.folded, page.skip_space(word.end)))
    return bool(_RANGE.match(page.folded, end))


def _has_remainder(page: Page, end: int, item: Item, unit: str) -> bool:
    """Whether a smaller unit carries the same quantity on, as in "7 lb 8 oz"."""
    more = _NUMBER.match(page.folded, page.skip_space(end))
    smaller = more and _unit(page, more.end(), item)
    return bool(smaller and smaller[0] != unit and item.convert(0, smaller[0]) == item.convert(0, unit))


def _stands_alone(page: Page, end: int, *, after_unit: bool) -> bool:
    """Whether nothing after a number says that it counts something else."""
    following = page.skip_space(end)
    hit = page.hit_at(following)
    if hit and page.names_at(following) and _VALUE_FOLLOWS.match(page.folded, hit.end):
        return True
    if _is_range(page, end) or page.word_at(following, ("other_units",)):
        return False
    if page.folded.startswith(" / ", end) and page.names_at(end + 3):
        return True
    return not _NOT_BARE.match(page.folded, end) and not (after_unit and page.folded[end : end + 1].isdigit())


def _grade(page: Page, start: int, item: Item) -> Value | None:
    for text, end in _prefixes(page, start):
        grade = item.grade(text)
        if grade is None:
            continue
        following = page.skip_space(end)
        closed = page.names_at(following) or not page.folded[following : following + 1].isalnum()
        if not closed and (len(text) == 1 or _GRADE_GOES_ON.match(page.folded, end) or text.isalpha()):
            joined = page.word_at(following, ("links", "contrasts", "joiners"))
            if not joined or len(text) == 1:
                return None
        if _is_range(page, end) or page.folded.startswith(("~", "/", "+", "_"), end):
            return None
        # "positive (++)" says more than its first word.
        closing = page.folded.find(")", following, following + 7)
        if page.folded.startswith("(", following) and closing > 0:
            finer = item.grade(f"{text}({page.text[following + 1 : closing]})")
            if finer is not None:
                return Value(((item.key, finer),), closing + 1)
        return Value(((item.key, grade),), end)
    return None
