"""Removes what a text says about a task's own target, and leaves every other statement as it was meant."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field

from mappers.text.cutting import Cut, cut_out
from mappers.text.phrases import Hit, Phrases, is_letter, listed
from mappers.text.rules import ClauseWords
from mappers.text.standardise import CJK, fold, sentences

# "mycoplasma" also finds "mycoplasmal", but "MP" does not find "mph".
_STEMS_FROM = 6
_MARK = re.compile(rf"[;()、]|,(?!\d)|(?<!\d),|(?<=[{CJK}]) (?=[{CJK}])| -+ |—")
_JOINERS = frozenset({"conjunctions", "alternatives", "turns"})
_RESULTS = frozenset({"positive", "negative"})
_LEADS = frozenset({"negations", "hedges"})
_STANCES = _RESULTS | _LEADS | {"affirmations", "reveals"}
_RESIDUE = _STANCES | {"testing"}


@dataclass(slots=True)
class _Part:
    """A stretch of a sentence between marks and joining words."""

    # Where its joiner starts, and where its own words do.
    opens: int
    start: int
    end: int
    # A mark, the name of a word list, or "" at the start of a sentence.
    joiner: str
    words: list[Hit[str]] = field(default_factory=list)
    terms: list[Hit[str]] = field(default_factory=list)
    gone: bool = False

    def has(self, *lists: str) -> bool:
        return any(not word.meanings.isdisjoint(lists) for word in self.words)


class Concealer:
    def __init__(self, words: ClauseWords, terms: Sequence[str]) -> None:
        self._words = Phrases(listed(words))
        self._terms = Phrases(((term, "term") for term in terms), stems_from=_STEMS_FROM)

    def mentions(self, folded: str) -> bool:
        return bool(self._terms.find(folded))

    def conceal(self, text: str) -> str:
        folded = fold(text)
        terms = self._terms.find(folded)
        if not terms:
            return text
        parts = _parts(folded, self._words.find(folded), terms)
        for index, part in enumerate(parts):
            if part.terms:
                _condemn(folded, parts, index)
        return cut_out(text, _cuts(folded, parts))


def _parts(folded: str, words: list[Hit[str]], terms: list[Hit[str]]) -> list[_Part]:
    inside_term = {position for term in terms for position in range(term.start, term.end)}
    words = [word for word in words if inside_term.isdisjoint(range(word.start, word.end))]
    breaks = {mark.start(): (mark.end(), mark[0]) for mark in _MARK.finditer(folded)}
    for word in words:
        if kinds := word.meanings & _JOINERS:
            breaks[word.start] = word.end, min(kinds)
    for _, end in sentences(folded):
        if folded[end - 1] in ".。!?\n":
            breaks[end - 1] = end, ""

    parts, opens, start, joiner = [], 0, 0, ""
    for position, (end, kind) in sorted({len(folded): (0, ""), **breaks}.items()):
        if position in inside_term or position < start:
            continue
        if folded[start:position].strip():
            own = folded[start:position]
            parts.append(_Part(opens, position - len(own.lstrip()), start + len(own.rstrip()), joiner))
            opens, joiner = position, kind
        elif joiner not in ("", ";"):
            joiner = kind
        start = end

    for hits, own_hits in ((words, lambda p: p.words), (terms, lambda p: p.terms)):
        index = 0
        for hit in hits:
            while index < len(parts) - 1 and parts[index].end <= hit.start:
                index += 1
            if parts[index].start <= hit.start < parts[index].end:
                own_hits(parts[index]).append(hit)
    return parts


def _only(folded: str, part: _Part, lists: frozenset[str]) -> bool:
    """Whether a part has no letter outside phrases of these lists."""
    position = part.start
    for word in part.words:
        if not word.meanings.isdisjoint(lists):
            if any(character.isalpha() for character in folded[position : word.start]):
                return False
            position = word.end
    return not any(character.isalpha() for character in folded[position : part.end])


def _condemn(folded: str, parts: list[_Part], index: int) -> None:
    """Marks a part that names the target, and the parts around it that only carry its test and result."""
    part = parts[index]
    part.gone = True
    back = index
    while back and parts[back].joiner and not parts[back - 1].gone:
        if not _only(folded, parts[back - 1], _RESIDUE) or _serves_list(parts, index):
            break
        back -= 1
        parts[back].gone = True

    revealing = part.has("reveals")
    for after in range(index + 1, len(parts)):
        last, following = parts[after - 1], parts[after]
        if following.terms:
            break
        answer = folded[last.end - 1] == ":"
        revealing = revealing and following.joiner not in ("", ";") and not following.has("findings")
        residue = _only(folded, following, _RESIDUE) and not _leads_on(folded, parts, after)
        revealed = following.has("reveals") and following.words[0].start == following.start
        if not (answer or revealing or residue or revealed):
            break
        following.gone = True
        revealing = revealing or following.has("reveals")


def _serves_list(parts: list[_Part], index: int) -> bool:
    return index + 1 < len(parts) and parts[index + 1].joiner in ("alternatives", "、")


def _leads_on(folded: str, parts: list[_Part], index: int) -> bool:
    """Whether a part such as the "not" of "not with wheeze" belongs to what follows it."""
    following = parts[index + 1] if index + 1 < len(parts) else None
    return bool(following and following.joiner == "turns" and not parts[index].has(*_RESULTS))


def _cuts(folded: str, parts: list[_Part]) -> Iterator[Cut]:
    first = 0
    negated = False
    while first < len(parts):
        negated = negated and parts[first].joiner not in ("", ";")
        last = first
        if parts[first].gone:
            while last + 1 < len(parts) and parts[last + 1].gone and parts[last + 1].joiner:
                last += 1
            yield from _cut_run(folded, parts, first, last, negated=negated)
        else:
            negated = negated or parts[first].has("negations")
        first = last + 1


def _cut_run(folded: str, parts: list[_Part], first: int, last: int, *, negated: bool) -> Iterator[Cut]:
    """Cuts neighbouring condemned parts, sparing the words that they share with the parts that stay."""
    head, tail = parts[first], parts[last]
    before = parts[first - 1] if head.joiner else None
    after = parts[last + 1] if last + 1 < len(parts) and parts[last + 1].joiner else None
    run = parts[first : last + 1]
    terms = [term for part in run for term in part.terms]
    words = [word for part in run for word in part.words]
    start = head.start if head.joiner in ("", "(", ")") else head.opens
    end = tail.end
    if head.joiner == "(" and after and after.joiner not in (")", ""):
        end = after.start
    if not terms:
        yield Cut(start, end)
        return

    # "No X or Y": the negation passes to Y.
    leads = [word for word in words if word.end <= terms[-1].start and word.meanings & _LEADS]
    results = [word for word in words if word.start >= terms[-1].end and word.meanings & _RESULTS]
    if leads and after and not results and _continues_list(folded, parts, last + 1):
        lead_end = leads[-1].end
        if any(term.start < lead_end for term in terms):
            yield Cut(head.start, leads[-1].start)
        yield Cut(lead_end, after.start, tight=True)
        return

    # "X and Y negative": the result stays with X, or else X goes too, lest it read as present.
    listed_with = head.joiner in ("conjunctions", "alternatives", "、") or (
        head.joiner == "," and before is not None and _only(folded, before, frozenset({"tested"}))
    )
    if before and listed_with and results and not leads and not before.has(*_STANCES) and not negated:
        if before.has("tested"):
            shared = min(w.start for w in words if w.start >= terms[-1].end and w.meanings & _RESIDUE)
            yield Cut(head.opens, shared, tight=True)
            return
        if "negative" in results[-1].meanings and not before.has("findings"):
            start = before.start if before.joiner in ("", "(") else before.opens

    # With no punctuation to go by, findings on either side are told apart by their words.
    early = [word for word in head.words if word.end <= terms[0].start and "findings" in word.meanings]
    if early:
        stop = (word.start for word in head.words if word.start >= early[-1].end and word.meanings & _RESIDUE)
        start = min(next(stop, terms[0].start), terms[0].start)
    late = [word for word in tail.words if word.start >= terms[-1].end and "findings" in word.meanings]
    if late:
        denials = [
            w for w in tail.words if terms[-1].end <= w.start < late[0].start and "negations" in w.meanings
        ]
        if denials or not any("negations" in lead.meanings for lead in leads):
            end = (denials or late)[0].start
    elif after and after.joiner in _JOINERS and not before:
        end = after.start

    own_stance = any(word.meanings & _STANCES for word in words) or head.joiner in ("turns", ";")
    barrier = negated and own_stance and end < (after.end if after else tail.end)
    if barrier and after and after.joiner in _JOINERS:
        end = max(end, after.start) if end >= tail.end else end
    yield Cut(start, end, barrier)


def _continues_list(folded: str, parts: list[_Part], index: int) -> bool:
    """Whether this part is one more entry of a list, under the word that opened it."""
    part = parts[index]
    if part.has(*_STANCES):
        return part.joiner == "alternatives" and not part.has(*_LEADS)
    if part.joiner in ("conjunctions", "alternatives", "、"):
        return True
    # A comma ends a Chinese clause. In English it may part the entries of a list.
    if part.joiner != "," or not is_letter(folded[part.start]):
        return False
    if _only(folded, part, frozenset({"findings", "tested"})):
        return True
    for later in parts[index + 1 : index + 40]:
        if later.joiner != "," or later.has(*_STANCES):
            return later.joiner == "alternatives"
    return False
