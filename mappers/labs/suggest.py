"""What an unmapped code probably is, from its name and unit. No suggestion is better than a wrong one."""

import re
from collections.abc import Iterable

from msgspec import Struct

from mappers.facts import Code
from mappers.labs.catalogue import Catalogue, Item
from mappers.labs.spelling import plain

_WORD = re.compile(r"血清|血浆|全血|测定|[a-z0-9]+|(?:(?!测定)[^\Wa-z0-9_])+")
_BRITISH = (("haem", "hem"), ("faec", "fec"), ("leuco", "leuko"), ("ised", "ized"))


def _words(name: str) -> frozenset[str]:
    name = plain(name).casefold()
    for british, american in _BRITISH:
        name = name.replace(british, american)
    return frozenset(word.removesuffix("s") if len(word) > 4 else word for word in _WORD.findall(name))


# Words that a name may add and still be the same test. Any other, such as "CSF" or "free", may change it.
_HARMLESS = _words(
    "level count concentration value result measurement test routine quantitative 测定 in of or by "
    "absolute abs per percent percentage mass moles volume enzymatic activity presence "
    "auto automated manual calc calculated mdrd ckd epi poc poct mdc"
)
_BLOOD = _words("serum plasma blood whole ser plas bld 血清 血浆 全血")

# A name this short, such as "WBC" or "PT", is too ambiguous without a unit that fits.
_ABBREVIATION = 4


class Unmapped(Struct, frozen=True):
    """A code, or its unit, that the catalogue could not read, and how many results had it."""

    source: str
    code: Code
    unit: str
    count: int


class Suggestion(Struct, frozen=True):
    # An item or a procedure.
    key: str = ""
    # What the unit as sent probably stands for.
    unit: str = ""
    # What the team still has to settle.
    note: str = ""


def suggest(unmapped: Unmapped, catalogue: Catalogue) -> Suggestion:
    code, unit = unmapped.code, unmapped.unit.strip()
    known = catalogue.read([code], "", unit, decimal_mark=None, source=unmapped.source).item
    if known:
        return _with_unit(catalogue.items[known], unit)
    name = code.display or code.code
    words = _words(name)
    named = [item for item in catalogue.items.values() if _is_named(words, item)]
    items = [item for item in named if _takes(item, unit)]
    # A unit that some other item takes is no strange spelling: it says that this is something else.
    strange = not unit or not any(_takes(item, unit) for item in catalogue.items.values())
    if not items and strange and len(name) > _ABBREVIATION:
        items = named
    found = [_with_unit(item, unit) for item in items]
    if not unit:
        procedures = catalogue.procedures.values()
        found += [Suggestion(p.key) for p in procedures if _matches(words, (p.name, *p.names), _HARMLESS)]
    if len(found) == 1:
        return found[0]
    return Suggestion(note=f"could be {' or '.join(one.key for one in found)}" if found else "")


def _is_named(words: frozenset[str], item: Item) -> bool:
    harmless = _HARMLESS | _BLOOD if item.specimen == "blood" else _HARMLESS
    return _matches(words, (*item.names, *item.mdc), harmless)


def _matches(words: frozenset[str], names: Iterable[str], harmless: frozenset[str]) -> bool:
    """All of one name is there, and the rest is harmless or from the other names."""
    spelled = [_words(name) for name in names]
    return any(name and name <= words for name in spelled) and words <= harmless.union(*spelled)


def _takes(item: Item, unit: str) -> bool:
    return not unit if item.scale else item.convert(1, unit) is not None


def _with_unit(item: Item, unit: str) -> Suggestion:
    if item.scale or _takes(item, unit):
        return Suggestion(item.key)
    if not unit and len(set(item.units.values())) == 1:
        return Suggestion(item.key, item.unit, "no unit is sent, and the item has only this one")
    problem = "the unit is not known for this item" if unit else "no unit is sent"
    return Suggestion(item.key, note=f"{problem}: fill in the unit column")
