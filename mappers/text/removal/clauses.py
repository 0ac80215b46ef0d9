"""Divides a text into clauses and list entries, each with the words that shape its meaning."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

from mappers.text.phrases import Hit
from mappers.text.standardise import CJK, sentences

RESULTS = frozenset({"positive", "negative"})
LEADS = frozenset({"negations", "hedges"})
# A clause with one of these says for itself whether its subject is so.
STANCES = RESULTS | LEADS | {"affirmations", "reveals"}
# What is left of a statement about a test once the test's name is gone.
RESIDUE = STANCES | {"testing"}
JOINING_WORDS = frozenset({"conjunctions", "alternatives", "companions", "turns"})
TERM = "term"

_MARK = re.compile(rf"[;()、]|,(?!\d)|(?<!\d),|(?<=[{CJK}]) (?=[{CJK}])| -{{1,3}} |—")
# Bytes of a phrase that can stand by itself, about three words or five Chinese characters.
_PHRASE_BYTES = 15


@dataclass(slots=True)
class Clause:
    # Where its joiner starts, and where its own words start and end.
    opens: int
    start: int
    end: int
    # A mark, the name of a list of joining words, or "" at the start of a sentence.
    joiner: str
    # Whether a bracket lies between it and the clause before.
    bracketed: bool
    words: list[Hit[str]]

    def among(self, lists: frozenset[str] | set[str]) -> list[Hit[str]]:
        return [word for word in self.words if word.meanings & lists]

    def has(self, *lists: str) -> bool:
        return any(not word.meanings.isdisjoint(lists) for word in self.words)

    def is_only(self, lists: frozenset[str] | set[str], folded: str) -> bool:
        """Whether it has no letter outside phrases of these lists."""
        words = self.among(lists)
        starts, ends = [self.start, *(w.end for w in words)], [*(w.start for w in words), self.end]
        return not any(any(map(str.isalpha, folded[a:b])) for a, b in zip(starts, ends, strict=True))


def split_clauses(folded: str, words: Sequence[Hit[str]], terms: Sequence[Hit[str]]) -> list[Clause]:
    """No break falls inside one of `terms`, which join each clause's words with the meaning TERM."""
    in_term = {position for term in terms for position in range(term.start, term.end)}
    words = sorted([*terms, *(word for word in words if in_term.isdisjoint(range(word.start, word.end)))])
    breaks = {mark.start(): (mark.end(), mark[0]) for mark in _MARK.finditer(folded)}
    breaks |= {w.start: (w.end, min(kinds)) for w in words if (kinds := w.meanings & JOINING_WORDS)}
    breaks |= {end - 1: (end, "") for _, end in sentences(folded) if folded[end - 1] in ".。!?\n"}

    clauses: list[Clause] = []
    opens = start = taken = 0
    joiner, bracketed = "", False
    for position, (end, kind) in [*sorted(breaks.items()), (len(folded), (0, ""))]:
        if position in in_term or position < start:
            continue
        first = taken
        while taken < len(words) and words[taken].start < position:
            taken += 1
        if (own := folded[start:position]).strip():
            own_words = [word for word in words[first:taken] if word.start >= start]
            span = position - len(own.lstrip()), start + len(own.rstrip())
            clauses += _part_run_on(folded, Clause(opens, *span, joiner, bracketed, own_words))
            opens, joiner, bracketed = position, kind, False
        elif joiner not in ("", ";"):
            joiner = kind
        if kind in ("(", ")"):
            opens, bracketed = end, True
        start = end
    return clauses


def _part_run_on(folded: str, clause: Clause) -> Iterator[Clause]:
    """Parts a term from findings that no mark sets apart, as in "wheezing suspected X no rash"."""
    terms = clause.among({TERM})
    if not terms:
        yield clause
        return
    before = [word for word in clause.words if word.end <= terms[0].start]
    after = [word for word in clause.words if word.start >= terms[-1].end]
    start, end = clause.start, clause.end

    found = max((word.end for word in before if "findings" in word.meanings), default=None)
    lead = next((w for w in before if w.meanings & LEADS and w.start >= (found or 0)), None)
    if found:
        start = lead.start if lead else terms[0].start
    elif lead and len(folded[clause.start : lead.start].encode(errors="replace")) >= _PHRASE_BYTES:
        start = lead.start

    if finding := next((word for word in after if "findings" in word.meanings), None):
        denial = next((w for w in after if w.start < finding.start and "negations" in w.meanings), None)
        if denial or not any("negations" in word.meanings and word.start >= start for word in before):
            end = (denial or finding).start

    opens, joiner, bracketed = clause.opens, clause.joiner, clause.bracketed
    for left, right in ((clause.start, start), (start, end), (end, clause.end)):
        if left < right:
            words = [word for word in clause.words if left <= word.start < right]
            yield Clause(opens, left, left + len(folded[left:right].rstrip()), joiner, bracketed, words)
            opens, joiner, bracketed = right, "turns", False
