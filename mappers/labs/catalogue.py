"""Which item or procedure a code names, and what a result is worth in the item's unit."""

import math
from collections.abc import Iterable, Sequence
from typing import Literal

from msgspec import Struct

from mappers.facts import Code, Comparator
from mappers.labs.growth import GrowthRules
from mappers.labs.numbers import DecimalMark, Number, read_number
from mappers.labs.spelling import grade_spelling, unit_spelling

# In a site's map, the key of a code that is known and of no use.
IGNORE = "ignore"

Specimen = Literal["", "blood", "urine", "stool"]

_SYSTEMS = {
    "ln": "loinc",
    "http://loinc.org": "loinc",
    "https://loinc.org": "loinc",
    "2.16.840.1.113883.6.1": "loinc",
    "urn:iso:std:iso:11073:10101": "mdc",
    "2.16.840.1.113883.6.24": "mdc",
}


class Item(Struct, frozen=True, kw_only=True, omit_defaults=True):
    """One input of the lab vector. It converts values by itself, so a bundle can carry it."""

    key: str
    name: str
    # As written in notes. Items may share a name, such as "neutrophils", and then the unit decides.
    names: tuple[str, ...] = ()
    # Empty for a vital sign.
    specimen: Specimen = ""
    unit: str
    # No living patient has a value outside these.
    low: float
    high: float
    loinc: tuple[str, ...] = ()
    # IEEE 11073-10101 codes and reference ids.
    mdc: tuple[str, ...] = ()
    # The item of which this is a special case. A result coded as both is this one.
    refines: str | None = None
    # By spelling, the factor and then the offset that lead to `unit`. Lower case matches any case.
    units: dict[str, tuple[float, float]] = {}
    # The grade of each phrase, for an ordinal item.
    scale: dict[str, float] = {}

    def convert(self, value: float, unit: str) -> float | None:
        """The value in the item's unit, or None if `unit` is not known to measure this item."""
        spelling = unit_spelling(unit)
        conversion = self.units.get(spelling) or self.units.get(spelling.lower())
        if conversion is None:
            return None
        if conversion != (1.0, 0.0):
            # Rounded, so that 98.6 °F and 37 °C are the same input.
            value = float(f"{value * conversion[0] + conversion[1]:.12g}")
        return value if math.isfinite(value) else None

    def grade(self, text: str) -> float | None:
        """The place of a phrase such as "trace", "2+" or "positive (++)" on the item's scale."""
        spelling = grade_spelling(text)
        if spelling in self.scale:
            return self.scale[spelling]
        word, _, sign = spelling.removesuffix(")").partition("(")
        grades = self.scale.get(word), self.scale.get(sign)
        if grades[0] is None or grades[1] is None or (grades[0] > 0) != (grades[1] > 0):
            return None
        return grades[1]


class Procedure(Struct, frozen=True, kw_only=True, forbid_unknown_fields=True):
    """Something that is ordered. A culture's result codes name it too."""

    key: str
    name: str
    names: tuple[str, ...] = ()
    culture: bool = False
    # It gives way when another code names a more particular procedure.
    general: bool = False
    # An order for one of these items is an order for this procedure.
    items: tuple[str, ...] = ()
    loinc: tuple[str, ...] = ()


class MappedCode(Struct, frozen=True, kw_only=True):
    """What a site has confirmed about one code."""

    # A feed's name, or empty for every feed.
    source: str = ""
    system: str
    code: str
    # An item, a procedure or IGNORE.
    key: str
    # The unit that each spelling stands for under this code, by `unit_spelling`.
    units: dict[str, str] = {}


class Reading(Struct, frozen=True, kw_only=True, gc=False):
    item: str | None = None
    value: float | None = None
    unit: str | None = None
    comparator: Comparator | None = None
    reason: str | None = None
    # What a site's code map could supply.
    unmapped: Literal["code", "unit"] | None = None


_UNMAPPED = Reading(reason="the code is not in the catalogue or a code map", unmapped="code")
_IGNORED = Reading(reason="a code map says to ignore the code")


def system_name(system: str) -> str:
    """One name for a coding system's HL7 v2 name, URL and OID."""
    name = system.strip().casefold().removeprefix("urn:oid:").rstrip("/")
    return _SYSTEMS.get(name, name)


class Catalogue:
    def __init__(
        self,
        items: Iterable[Item],
        procedures: Iterable[Procedure],
        growth: GrowthRules,
        mapped: Iterable[MappedCode] = (),
    ) -> None:
        self.items = {item.key: item for item in items}
        self.procedures = {procedure.key: procedure for procedure in procedures}
        self._growth = growth
        self._ordered_as = {key: p for p in self.procedures.values() for key in (p.key, *p.items)}
        entries: list[Item | Procedure] = [*self.items.values(), *self.procedures.values()]
        # A LOINC code with no system is LOINC. Under any other system it is somebody's own code.
        standard = [(s, code, entry) for entry in entries for code in entry.loinc for s in ("loinc", "")]
        standard += [("mdc", code, item) for item in self.items.values() for code in item.mdc]
        rows = [*(MappedCode(system=s, code=code, key=entry.key) for s, code, entry in standard), *mapped]
        self._codes = {(row.source.casefold(), system_name(row.system), row.code): row for row in rows}

    def read(
        self, codes: Sequence[Code], value: str, unit: str, *, decimal_mark: DecimalMark, source: str
    ) -> Reading:
        """A result in its item's unit, or the reason that it has no value. Limits are not applied."""
        rows = self._rows(codes, source)
        if not rows:
            return _UNMAPPED
        item = self.items.get(rows[0].key) if len(rows) == 1 else None
        if item is None:
            named = self._one_item(rows)
            if isinstance(named, Reading):
                return named
            item = named
        if value.strip() in ("", '""'):
            return Reading(item=item.key, reason="the result has no value")
        if item.scale:
            grade = item.grade(value)
            if grade is None:
                return Reading(item=item.key, reason="the value is not on the item's scale")
            return Reading(item=item.key, value=grade, unit=item.unit)
        number = read_number(value, decimal_mark)
        if isinstance(number, str):
            return Reading(item=item.key, reason=number)
        for row in rows:
            if row.units and unit_spelling(unit) in row.units:
                return _measure(item, number, row.units[unit_spelling(unit)])
        return _measure(item, number, unit)

    def knows(self, codes: Sequence[Code], source: str) -> bool:
        """Whether the codes name an item, so that even a value sent as text is a lab and not a note."""
        return any(row.key in self.items for row in self._rows(codes, source))

    def procedure(self, codes: Sequence[Code], source: str) -> Procedure | None:
        """The one procedure that the codes name."""
        keys = {row.key for row in self._rows(codes, source)}
        named = {self._ordered_as[key].key for key in keys if key in self._ordered_as}
        if len(named) > 1:
            named = {key for key in named if not self.procedures[key].general}
        return self.procedures[named.pop()] if len(named) == 1 and IGNORE not in keys else None

    def is_mapped(self, code: Code, source: str) -> bool:
        """Whether the code names an item or a procedure, or a code map says to ignore it."""
        return bool(self._rows((code,), source))

    def growth(self, finding: Code) -> bool | None:
        """Whether a culture's finding says that an organism grew. None if it says neither."""
        return self._growth.read(finding)

    def _rows(self, codes: Sequence[Code], source: str) -> list[MappedCode]:
        rows, source = [], source.casefold()
        for code in codes:
            # A result with a name and no code can still be mapped, by its name.
            system, name = system_name(code.system), (code.code or code.display).strip()
            if row := self._codes.get((source, system, name)) or self._codes.get(("", system, name)):
                rows.append(row)
        return rows

    def _one_item(self, rows: Sequence[MappedCode]) -> Item | Reading:
        keys = {row.key for row in rows}
        if IGNORE in keys:
            return _IGNORED
        items = [self.items[key] for key in sorted(keys) if key in self.items]
        if not items:
            return Reading(reason="the code names a procedure, not a measurement")
        general = {item.refines for item in items}
        items = [item for item in items if item.key not in general]
        if len(items) == 1:
            return items[0]
        names = " and ".join(item.key for item in items)
        return Reading(reason=f"the codes name different items: {names}", unmapped="code")


def _measure(item: Item, number: Number, unit: str) -> Reading:
    value = item.convert(number.value, number.rest or unit)
    if number.rest:
        if value is None or number.rest.isdigit():
            return Reading(item=item.key, reason="the value is more than a number and a unit of the item")
        if unit.strip() and item.convert(number.value, unit) != value:
            return Reading(item=item.key, reason="the unit in the value differs from the result's unit")
    if value is None:
        reason = f"the unit cannot be converted to {item.unit}" if unit.strip() else "the result has no unit"
        return Reading(item=item.key, reason=reason, unmapped="unit")
    return Reading(item=item.key, value=value, unit=item.unit, comparator=number.comparator)
