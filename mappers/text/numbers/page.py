"""A text with its phrases found, which the other readers walk through."""

import re
from bisect import bisect_left, bisect_right
from collections.abc import Container

from mappers.text.numbers.names import Name, Sense
from mappers.text.phrases import Hit, Phrases
from mappers.text.standardise import fold, sentences

_CLAUSE_END = re.compile(r";|,(?!\d)|(?<!\d),")
_LINE_END = re.compile("\n")
_PARAGRAPH_END = re.compile("\n\n")
_LABEL_END = re.compile(r":[* ]{0,4}\n")


class Page:
    def __init__(self, text: str, vocabulary: Phrases[Sense]) -> None:
        self.text = text
        self.folded = fold(text)
        self.hits = vocabulary.find(self.folded)
        self._starting = {hit.start: hit for hit in self.hits}
        self._ending = {hit.end: hit for hit in self.hits}
        self._sentences = [end for _, end in sentences(self.folded)]
        self._clauses = sorted([*self._sentences, *self._ends(_CLAUSE_END)])
        self._lines = self._ends(_LINE_END)
        self._paragraphs = self._ends(_PARAGRAPH_END)
        self._labels = set(self._ends(_LABEL_END))

    def _ends(self, pattern: re.Pattern[str]) -> list[int]:
        return [*(match.end() for match in pattern.finditer(self.folded)), len(self.text)]

    def hit_at(self, position: int) -> Hit[Sense] | None:
        return self._starting.get(position)

    def word_at(self, position: int, lists: Container[Sense]) -> Hit[Sense] | None:
        """The phrase that starts here, if it is in one of these word lists."""
        hit = self._starting.get(position)
        return hit if hit and any(meaning in lists for meaning in hit.meanings) else None

    def hit_before(self, position: int) -> Hit[Sense] | None:
        """The phrase that ends here, or a space or a hyphen earlier."""
        if position and self.folded[position - 1] in " -":
            position -= 1
        return self._ending.get(position)

    def names_at(self, position: int) -> list[Name]:
        hit = self._starting.get(position)
        return [meaning for meaning in hit.meanings if isinstance(meaning, Name)] if hit else []

    def skip_space(self, position: int) -> int:
        return position + self.folded.startswith(" ", position)

    def clause_end(self, position: int) -> int:
        return self._clauses[bisect_right(self._clauses, position)]

    def sentence(self, position: int) -> tuple[int, int]:
        index = bisect_right(self._sentences, position)
        return self._sentences[index - 1] if index else 0, self._sentences[index]

    def statement_end(self, position: int) -> int:
        """The end of the sentence or, where that is a label over a list, of the list."""
        end = self.sentence(position)[1]
        return self._paragraph_end(end) if end in self._labels else end

    def panel_end(self, position: int) -> int:
        """How far a label such as "Urinalysis:" that ends here reaches: its line, or the list under it."""
        end = self._lines[bisect_left(self._lines, position + 1, hi=len(self._lines) - 1)]
        alone = end in self._labels or (end - position < 6 and not self.folded[position:end].strip(" *\n"))
        return self._paragraph_end(end) if alone else end

    def _paragraph_end(self, position: int) -> int:
        return self._paragraphs[bisect_left(self._paragraphs, position + 2, hi=len(self._paragraphs) - 1)]
