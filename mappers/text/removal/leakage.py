"""Removes what a text says about a task's own target, and leaves every other statement as it was meant."""

from collections.abc import Iterator, Sequence

from mappers.text.phrases import Phrases, is_letter, listed
from mappers.text.removal.clauses import (
    JOINING_WORDS,
    LEADS,
    RESIDUE,
    RESULTS,
    STANCES,
    TERM,
    Clause,
    split_clauses,
)
from mappers.text.removal.cutting import Cut, cut_out
from mappers.text.rules import ClauseWords
from mappers.text.standardise import fold

# A longer term also finds its inflections. A shorter one, such as "MP", must not find "mph".
_STEMS_FROM = 6
_IN_LIST = ("conjunctions", "alternatives", "、")
_AFRESH = ("", ";")
_LONGEST_LIST = 40


class Concealer:
    def __init__(self, words: ClauseWords, terms: Sequence[str]) -> None:
        self._words = Phrases(listed(words))
        self._terms = Phrases(((term, TERM) for term in terms), stems_from=_STEMS_FROM)

    def mentions(self, folded: str) -> bool:
        return bool(self._terms.find(folded))

    def conceal(self, text: str) -> str:
        folded = fold(text)
        terms = self._terms.find(folded)
        if not terms:
            return text
        clauses = split_clauses(folded, self._words.find(folded), terms)
        return cut_out(text, _Removal(text, folded, clauses).cuts())


class _Removal:
    def __init__(self, text: str, folded: str, clauses: list[Clause]) -> None:
        self._text = text
        self._folded = folded
        self._clauses = clauses
        self._gone = [clause.has(TERM) for clause in clauses]
        for index in [index for index, gone in enumerate(self._gone) if gone]:
            self._take_lead_in(index)
            self._take_result(index)

    def cuts(self) -> Iterator[Cut]:
        first, negated = 0, False
        while first < len(self._clauses):
            negated = negated and self._clauses[first].joiner not in _AFRESH
            last = first
            if self._gone[first]:
                while self._next(last) and self._gone[last + 1]:
                    last += 1
                yield from self._cut(first, last, negated=negated)
            else:
                negated = negated or self._clauses[first].has("negations")
            first = last + 1

    def _next(self, index: int) -> Clause | None:
        """The clause after this one in the same sentence."""
        following = self._clauses[index + 1] if index + 1 < len(self._clauses) else None
        return following if following and following.joiner else None

    def _take_lead_in(self, index: int) -> None:
        """The "PCR" of "PCR (X) positive" goes with X."""
        while self._clauses[index].joiner and not self._gone[index - 1]:
            index -= 1
            if not self._clauses[index].is_only(RESIDUE, self._folded):
                return
            self._gone[index] = True

    def _take_result(self, index: int) -> None:
        """A result goes with its test, even from the next sentence or line."""
        own = self._clauses[index]
        named = own.among({TERM})[-1].end
        labelled = ":" in self._folded[named : own.end] and not own.has(*RESULTS)
        revealing = labelled or any(word.start >= named for word in own.among({"reveals"}))
        for position in range(index + 1, len(self._clauses)):
            last, clause, following = (
                self._clauses[position - 1],
                self._clauses[position],
                self._next(position),
            )
            answers = self._folded[last.end - 1] == ":"
            revealing = revealing and clause.joiner not in _AFRESH and not clause.has("findings", "negations")
            reveals = any(word.start == clause.start for word in clause.among({"reveals"}))
            # The "not" of "not with wheeze" belongs to what follows it.
            leads_on = following and following.joiner in JOINING_WORDS and not clause.has(*RESULTS)
            residue = clause.is_only(RESIDUE, self._folded) and not leads_on
            denied_too = clause.joiner == "companions" and last.has("negations") and not clause.has(*STANCES)
            if clause.has(TERM) or not (answers or revealing or reveals or residue or denied_too):
                return
            self._gone[position] = True
            revealing = (revealing or reveals or answers) and not clause.has(*RESULTS)

    def _cut(self, first: int, last: int, *, negated: bool) -> Iterator[Cut]:
        """Cuts a run of clauses, sparing the words that they share with the clauses that stay."""
        head, tail, after = self._clauses[first], self._clauses[last], self._next(last)
        before = self._clauses[first - 1] if head.joiner and not head.bracketed else None
        beside = after if after and not after.bracketed else None
        words = [word for clause in self._clauses[first : last + 1] for word in clause.words]
        named = max((word.end for word in words if TERM in word.meanings), default=head.start)
        leads = [word for word in words if word.end <= named and word.meanings & LEADS]
        results = [word for word in words if word.start >= named and word.meanings & RESULTS]
        start, end = (head.opens if head.joiner else head.start), tail.end

        # In "no X or Y" the negation passes to Y.
        if leads and beside and not results and self._continues_list(last + 1, leads[-1].meanings):
            if any(TERM in word.meanings and word.start < leads[-1].start for word in words):
                yield Cut(head.start, leads[-1].start)
            yield Cut(leads[-1].end, beside.start, joint="")
            return

        # In "Y and X negative" the result stays with Y, or else Y goes too, lest it read as present.
        if before and results and not (leads or negated or before.has(*STANCES)):
            if before.has("tested") and head.joiner in (*_IN_LIST, ","):
                shared = min(word.start for word in words if word.start >= named and word.meanings & RESIDUE)
                yield from self._close_list(first)
                yield Cut(start, shared, joint="")
                return
            if head.joiner in _IN_LIST and "negative" in results[-1].meanings:
                start = self._start_of_list(first)

        plain = not any(word.meanings & STANCES for word in words)
        if before and plain and head.joiner in (*_IN_LIST, ","):
            if beside and beside.joiner in JOINING_WORDS:
                yield Cut(start, beside.opens, joint="")
                return
            yield from self._close_list(first)
        if before and head.joiner == "turns":
            start = self._without_lead(before)

        # In "no Y, suspected X, Z" the negation never reached Z.
        barrier = negated and beside is not None and (not plain or head.joiner == "turns")
        if beside and beside.joiner in JOINING_WORDS and (barrier or not before or head.joiner == ";"):
            end = beside.start
        yield Cut(start, end, barrier)

    def _close_list(self, last_entry: int) -> Iterator[Cut]:
        """When a list loses its last entry, its "or" moves back: "no A, B or X" is "no A or B"."""
        entry, before = self._clauses[last_entry], self._clauses[last_entry - 1]
        if entry.joiner in JOINING_WORDS and before.joiner == "," and not before.has(*STANCES):
            word = self._text[entry.opens : entry.start].strip(" ,")
            if word.isascii() and not before.bracketed and not self._gone[last_entry - 2]:
                yield Cut(before.opens, before.start, joint=word)

    def _start_of_list(self, index: int) -> int:
        """Where the entries begin that may share this clause's result."""
        for _ in range(_LONGEST_LIST):
            clause, before = self._clauses[index], self._clauses[index - 1]
            in_list = clause.joiner in _IN_LIST or (clause.joiner == "," and before.end - before.start < 16)
            if not in_list or clause.bracketed or before.has("findings", *STANCES):
                break
            index -= 1
        clause = self._clauses[index]
        return clause.opens if clause.joiner else clause.start

    def _without_lead(self, clause: Clause) -> int:
        """Where a clause ends without the words that led to the target: "cough is not" due to X."""
        end = clause.end
        for word in reversed(clause.words):
            if self._folded[word.end : end].strip() or not word.meanings & {*LEADS, "testing"}:
                break
            end = word.start
        return end

    def _continues_list(self, index: int, lead: frozenset[str]) -> bool:
        """Whether this clause is one more entry of a list, under the word that opened it."""
        clause = self._clauses[index]
        if clause.joiner == "alternatives":
            return not clause.has(*LEADS)
        # A finding beside a suspicion is not in doubt.
        if clause.has(*STANCES) or ("negations" not in lead and clause.has("findings")):
            return False
        if clause.joiner in _IN_LIST:
            return True
        # A comma ends a Chinese clause. In English it may part the entries of a list.
        if clause.joiner != "," or not is_letter(self._folded[clause.start]):
            return False
        if clause.is_only({"findings", "tested"}, self._folded):
            return True
        for later in self._clauses[index + 1 : index + _LONGEST_LIST]:
            if later.joiner != "," or later.has(*STANCES):
                return later.joiner == "alternatives"
        return False
