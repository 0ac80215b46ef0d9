"""Finds any number of phrases in one pass, in time linear in the text (Aho-Corasick)."""

import re
from collections import defaultdict
from collections.abc import Hashable, Iterable, Iterator
from itertools import product
from typing import Generic, NamedTuple, TypeVar

import ahocorasick
from msgspec import Struct
from msgspec.structs import asdict

from mappers.text.standardise import CJK, fold, standardise

Meaning = TypeVar("Meaning", bound=Hashable)

_CHANGE_OF_SCRIPT = re.compile(rf"(?<=[{CJK}]) ?(?=[a-z0-9])|(?<=[a-z0-9]) ?(?=[{CJK}])")


class Hit(NamedTuple, Generic[Meaning]):
    start: int
    end: int
    meanings: frozenset[Meaning]


def is_letter(character: str) -> bool:
    """Whether this is a letter of a script that puts spaces between its words."""
    return character.isalpha() and character < "\u2e80"


def spelling(phrase: str) -> str:
    return " ".join(fold(standardise(phrase)).replace("-", " ").split())


def listed(lists: Struct) -> Iterator[tuple[str, str]]:
    """Each phrase of a table of word lists, with the name of its list."""
    return ((phrase, name) for name, phrases in asdict(lists).items() for phrase in phrases)


class Phrases(Generic[Meaning]):
    """Case, hyphens and an initial's dot do not count. Of overlaps the first wins, then the longest."""

    def __init__(self, entries: Iterable[tuple[str, Meaning]], *, stems_from: int | None = None) -> None:
        """A phrase of at least `stems_from` characters also matches the start of a longer word."""
        meanings: defaultdict[str, set[Meaning]] = defaultdict(set)
        for phrase, meaning in entries:
            if key := spelling(phrase):
                for gap, dot in product(("", " "), (". ", ".", " ")):
                    meanings[_CHANGE_OF_SCRIPT.sub(gap, key).replace(". ", dot)].add(meaning)
        self._automaton = ahocorasick.Automaton()
        for key, meant in meanings.items():
            whole = is_letter(key[-1]) and (stems_from is None or len(key) < stems_from)
            self._automaton.add_word(key, (len(key), is_letter(key[0]), whole, frozenset(meant)))
        self._automaton.make_automaton()

    def find(self, folded: str) -> list[Hit[Meaning]]:
        if not len(self._automaton):
            return []
        text = folded.replace("-", " ") + " "
        longest: dict[int, Hit[Meaning]] = {}
        for last, (length, starts_word, ends_word, meanings) in self._automaton.iter(text):
            start = last + 1 - length
            if not (starts_word and is_letter(text[start - 1])) and not (
                ends_word and is_letter(text[last + 1])
            ):
                longest[start] = Hit(start, last + 1, meanings)
        hits: list[Hit[Meaning]] = []
        for start in sorted(longest):
            if not hits or start >= hits[-1].end:
                hits.append(longest[start])
        return hits
