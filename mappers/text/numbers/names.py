"""Every phrase that bears on a measurement: the names of items and the words around them."""

from collections.abc import Iterator, Mapping
from typing import NamedTuple

from mappers.labs.catalogue import Item
from mappers.text.phrases import Phrases, listed, spelling
from mappers.text.rules import BLOOD, ItemWords, TextRules


class Name(NamedTuple):
    item: str
    # The specimens under discussion in which the phrase has this meaning. Empty for all.
    specimens: frozenset[str] = frozenset()
    # Set when a specimen's own rule gives the meaning.
    preferred: bool = False
    finding: bool = False
    # The second item of a pair.
    partner: str | None = None


class SpecimenCue(NamedTuple):
    specimen: str


# A plain string is the name of a word list, or a comparator.
Sense = Name | SpecimenCue | str


def vocabulary(rules: TextRules, items: Mapping[str, Item]) -> Phrases[Sense]:
    entries: list[tuple[str, Sense]] = [*listed(rules.numbers)]
    for item in items.values():
        entries += _names(rules, item)
    for pair in rules.pairs.values():
        if pair.items and all(key in items for key in pair.items):
            entries += [(phrase, Name(pair.items[0], partner=pair.items[1])) for phrase in pair.names]
    for key, specimen in rules.specimens.items():
        entries += [(cue, SpecimenCue(key)) for cue in specimen.cues]
        for item_key in specimen.names.keys() & items.keys():
            name = Name(item_key, frozenset({key}), preferred=True)
            entries += [(phrase, name) for phrase in specimen.names[item_key]]
    entries += [(phrase, "negations") for phrase in rules.clauses.negations]
    entries += [(phrase, "joiners") for phrase in (*rules.clauses.conjunctions, *rules.clauses.companions)]
    entries += [(phrase, sign) for sign, phrases in rules.comparators.items() for phrase in phrases]
    return Phrases(entries)


def _names(rules: TextRules, item: Item) -> Iterator[tuple[str, Name]]:
    words = rules.items.get(item.key, ItemWords())
    home = rules.specimens.get(item.specimen)
    prefixes = tuple(map(spelling, home.prefixes)) if home else ()
    kinds_of_blood = {BLOOD} | {
        key
        for key, specimen in rules.specimens.items()
        if specimen.blood_except is not None and item.key not in specimen.blood_except
    }
    for phrase in {item.name, *item.names, *words.names}:
        if not item.specimen or words.any_specimen or spelling(phrase).startswith(prefixes):
            specimens: set[str] = set()
        elif item.specimen != BLOOD and phrase in rules.short_names:
            specimens = {item.specimen}
        else:
            specimens = {item.specimen, *kinds_of_blood}
        yield phrase, Name(item.key, frozenset(specimens))
    yield from ((phrase, Name(item.key, finding=True)) for phrase in words.findings)
