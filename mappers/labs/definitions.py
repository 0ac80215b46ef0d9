"""The catalogue as its files state it, and the self-contained items that follow from them."""

from collections.abc import Iterator

from mappers.labs.catalogue import Item, Specimen
from mappers.labs.spelling import grade_spelling, unit_spelling
from mappers.task import Section


class UnitDefinition(Section, frozen=True, kw_only=True):
    """A value in this unit, times `size`, plus `zero`, is in the base unit of its kind."""

    size: float
    zero: float = 0
    spellings: tuple[str, ...] = ()
    # Spellings that mean something else in another letter case.
    exact: tuple[str, ...] = ()


class Grade(Section, frozen=True, kw_only=True):
    grade: float
    phrases: tuple[str, ...]


# By kind of quantity, then by UCUM code.
Units = dict[str, dict[str, UnitDefinition]]
Scales = dict[str, tuple[Grade, ...]]


class ItemDefinition(Section, frozen=True, kw_only=True):
    name: str
    names: tuple[str, ...] = ()
    specimen: Specimen = ""
    unit: str
    limits: tuple[float, float]
    loinc: tuple[str, ...] = ()
    mdc: tuple[str, ...] = ()
    refines: str | None = None
    # In g/mol. It joins mass and molar concentrations.
    molar_mass: float | None = None
    # It joins molar concentrations and equivalents.
    charge: int | None = None
    # Further units that hold for this item alone, each with its factor to `unit`.
    factors: dict[str, float] = {}
    # A word that may follow any of the units, such as FEU.
    unit_suffix: str = ""
    scale: str | None = None

    def __post_init__(self) -> None:
        if not self.limits[0] < self.limits[1]:
            raise ValueError("limits must be the lowest value and then the highest")
        given = [number for number in (self.molar_mass, self.charge) if number is not None]
        if not all(number > 0 for number in (*given, *self.factors.values())):
            raise ValueError("molar_mass, charge and factors must be above zero")


def build_item(key: str, definition: ItemDefinition, units: Units, scales: Scales) -> Item:
    """Raises ValueError if the definition names a unit or a scale that does not exist."""
    if definition.scale is not None and definition.scale not in scales:
        raise ValueError(f"the scale {definition.scale!r} is not in scales.toml")
    grades = scales[definition.scale] if definition.scale else ()
    return Item(
        key=key,
        name=definition.name,
        names=tuple(dict.fromkeys((definition.name, *definition.names))),
        specimen=definition.specimen,
        unit=definition.unit,
        low=definition.limits[0],
        high=definition.limits[1],
        loinc=definition.loinc,
        mdc=definition.mdc,
        refines=definition.refines,
        units={} if grades else _conversions(definition, units),
        scale={grade_spelling(phrase): step.grade for step in grades for phrase in step.phrases},
    )


def _conversions(definition: ItemDefinition, units: Units) -> dict[str, tuple[float, float]]:
    conversions = {}
    for code, unit, factor, offset in _convertible(definition, units):
        conversion = float(f"{factor:.15g}"), offset
        for spelling in (code, *unit.spellings):
            conversions[unit_spelling(spelling).lower()] = conversion
        for spelling in unit.exact:
            conversions[unit_spelling(spelling)] = conversion
    for spelling, factor in definition.factors.items():
        conversions[unit_spelling(spelling).lower()] = factor, 0.0
    if suffix := definition.unit_suffix.lower():
        for spelling, conversion in list(conversions.items()):
            for suffixed in (spelling + suffix, f"{spelling}({suffix})", spelling.replace("/", suffix + "/")):
                conversions[suffixed] = conversion
    return conversions


def _convertible(
    definition: ItemDefinition, units: Units
) -> Iterator[tuple[str, UnitDefinition, float, float]]:
    """Each unit that measures the item, with the factor and offset to the item's own."""
    kind = next((kind for kind, members in units.items() if definition.unit in members), None)
    if kind is None:
        raise ValueError(f"the unit {definition.unit!r} is not in units.toml")
    # How much of each kind's base unit one mol/L of the item is.
    per_mole = {"molar": 1, "mass": definition.molar_mass, "equivalents": definition.charge}
    bridges = {kind: 1.0}
    if own_per_mole := per_mole.get(kind):
        bridges = {other: own_per_mole / amount for other, amount in per_mole.items() if amount}
    own = units[kind][definition.unit]
    for other, bridge in bridges.items():
        for code, unit in units.get(other, {}).items():
            yield code, unit, unit.size * bridge / own.size, (unit.zero - own.zero) / own.size
