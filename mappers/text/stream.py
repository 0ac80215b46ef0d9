"""Builds the text stream of a stay from its notes."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, date
from hashlib import blake2b
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache, cachedmethod
from msgspec import Struct

from mappers.facts import Comparator, Note
from mappers.labs.catalogue import Item
from mappers.streams import Origin, Passage
from mappers.task import TextPolicy
from mappers.text.limit import limit
from mappers.text.numbers.measurements import Measurement, MeasurementFinder
from mappers.text.removal.cutting import cut_out
from mappers.text.removal.leakage import Concealer
from mappers.text.rules import NARRATIVE, OTHER, NoteSection, NoteType, TextRules
from mappers.text.sections import NoteTypes, Outline, label
from mappers.text.standardise import fold, sentences, standardise, unwrap

_CACHED_CHARACTERS = 4_000_000
# A shorter sentence, such as "No fever." or "T 37.0", is often written afresh in the same words.
_COPIED_FROM_BYTES = 30


class Extracted(Struct, frozen=True, kw_only=True):
    item: str
    # In the item's unit, and within its plausibility limits.
    value: float
    comparator: Comparator | None = None
    origin: Origin


class TextStream(Struct, frozen=True, kw_only=True):
    passages: tuple[Passage, ...] = ()
    omitted_characters: int = 0
    extracted: tuple[Extracted, ...] = ()


class _Block(NamedTuple):
    """One section of one note."""

    section: str
    text: str
    sentences: tuple[str, ...]
    # The whole text and its long sentences, which a later note can only have copied.
    telltales: frozenset[str]
    # Each with the mark of its sentence, if that is long enough to know a copy by.
    measurements: tuple[tuple[Measurement, bytes | None], ...]


class _Reading(NamedTuple):
    blocks: tuple[_Block, ...]
    size: int
    # Orders notes of the same moment by what they say.
    content: str


_Notes = list[tuple[Origin, tuple[_Block, ...]]]


class TextReader:
    def __init__(self, rules: TextRules, items: Mapping[str, Item], policy: TextPolicy) -> None:
        rules.check_policy(policy)
        self._policy = policy
        self._types = {OTHER: NoteType(), **rules.note_types}
        self._sections = {NARRATIVE: NoteSection(), **rules.sections}
        self._note_types = NoteTypes(rules)
        self._outlines = {key: Outline(rules, kind) for key, kind in self._types.items()}
        self._finder = MeasurementFinder(rules, items)
        self._concealer = Concealer(rules.clauses, policy.remove_terms)
        self._readings: LRUCache[object, _Reading] = LRUCache(_CACHED_CHARACTERS, lambda read: read.size)
        self._lock = Lock()

    def read(self, notes: Sequence[Note]) -> TextStream:
        """The stream of these notes, which is the same in whatever order they are given."""
        readings = [
            (note, self._read(note.text or "", kind, note.observed_at.astimezone(UTC).date()))
            for note, kind in self._choose(notes)
        ]
        # Keys differ between HL7 and FHIR, so they only order notes that read the same.
        readings.sort(key=lambda pair: (pair[0].observed_at, pair[1].content, pair[0].key))
        read = [(Origin.of(note), reading.blocks) for note, reading in readings]
        passages, omitted = limit(_passages(read, 1 if self._policy.keep == "earliest" else -1), self._policy)
        return TextStream(passages=passages, omitted_characters=omitted, extracted=tuple(_extracted(read)))

    def _choose(self, notes: Sequence[Note]) -> Iterator[tuple[Note, str]]:
        by_key = {note.key: note for note in notes}
        for note in notes:
            # An addendum is no safer than the note that it adds to.
            family = [note, *filter(None, [by_key.get(note.appends_to or "")])]
            kinds = [kind for kind in map(self._note_types.of, family) if kind != OTHER]
            kind = min(kinds, key=lambda key: self._types[key].safe, default=OTHER)
            wanted = kind in self._policy.note_types if self._policy.note_types else self._types[kind].safe
            hidden = any(member.restricted for member in family) and not self._policy.restricted
            # The report of the confirming test may say no more than "Positive".
            if wanted and not hidden and not any(self._concealer.mentions(label(n)) for n in family):
                yield note, kind

    @cachedmethod(lambda self: self._readings, lock=lambda self: self._lock)
    def _read(self, text: str, kind: str, today: date) -> _Reading:
        blocks = []
        for key, body in self._outlines[kind].split(standardise(text)):
            section = self._sections[key]
            named = kind in self._policy.note_types and key == self._types[kind].section
            shown = key in self._policy.sections if self._policy.sections else section.safe or named
            if body and (shown or section.safe):
                blocks.append(self._block(key, unwrap(body), today, shown=shown and self._policy.enabled))
        content = [
            (b.section, b.text, [(m.amounts, m.comparator) for m, _ in b.measurements]) for b in blocks
        ]
        return _Reading(tuple(blocks), size=len(text) + 200, content=str(content))

    def _block(self, key: str, text: str, today: date, *, shown: bool) -> _Block:
        folded = fold(text)
        found = self._finder.find(text, today) if self._sections[key].measured else []
        # A confirming test may be a catalogue item. It stays in the text, to go with its clause.
        found = [m for m in found if not self._concealer.mentions(folded[m.cut.start : m.cut.end])]
        marks = {span: _mark(folded[span[0] : span[1]]) for span in {m.sentence for m in found}}
        rest = cut_out(text, (m.cut for m in found)) if shown else ""
        if rest and key not in self._policy.keep_terms_in:
            rest = self._concealer.conceal(rest)
        if rest != text and not any(map(str.isalnum, rest)):
            rest = ""
        kept = tuple(rest[start:end] for start, end in sentences(fold(rest)))
        telltales = frozenset({rest, *(part.strip() for part in kept if _is_long(part))})
        return _Block(key, rest, kept, telltales, tuple((m, marks[m.sentence]) for m in found))


def _passages(read: _Notes, step: int) -> list[Passage]:
    """Of text that was copied forward, the copy at the end that the policy keeps is the one to stay."""
    seen: defaultdict[str, set[str]] = defaultdict(set)
    passages = []
    for origin, blocks in read[::step]:
        for block in blocks[::step]:
            text, copied = block.text, block.telltales & seen[block.section]
            if copied:
                fresh = (part for part in block.sentences if part.strip() not in copied)
                text = "" if text in copied else "".join(fresh).strip()
            if text:
                passages.append(Passage(text=text, section=block.section, origin=origin))
        for block in blocks:
            seen[block.section] |= block.telltales
    return passages[::step]


def _is_long(sentence: str) -> bool:
    return len(sentence.strip().encode(errors="replace")) >= _COPIED_FROM_BYTES


def _mark(sentence: str) -> bytes | None:
    return blake2b(sentence.strip().encode(errors="replace")).digest()[:16] if _is_long(sentence) else None


def _extracted(read: _Notes) -> Iterator[Extracted]:
    """A value that was copied forward keeps the time of the note that first gave it."""
    seen: set[bytes | None] = set()
    for origin, blocks in read:
        found = [entry for block in blocks for entry in block.measurements]
        for measurement, mark in found:
            if mark is None or mark not in seen:
                for item, value in measurement.amounts:
                    yield Extracted(item=item, value=value, comparator=measurement.comparator, origin=origin)
        seen.update(mark for _, mark in found)
