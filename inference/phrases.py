"""Cuts a text into the phrases whose effect on a prediction is measured."""

import re
from collections.abc import Sequence
from itertools import pairwise

Span = tuple[int, int]

# Most text encoders run once more for each, so this bounds the cost of a new note.
MOST_PHRASES = 24
# A mark inside a number, as in 1,5 or 10:30, ends nothing.
_CLAUSE = re.compile(r"\w(?:[^.,;:!?\n。，；：！？]|[.,:](?=\w))*+")


def phrases(text: str, start: int = 0) -> list[Span]:
    """The clauses from `start` on. In a long text, neighbours are joined."""
    clauses = [
        (found.start(), found.start() + len(found[0].rstrip())) for found in _CLAUSE.finditer(text, start)
    ]
    count = min(len(clauses), MOST_PHRASES)
    firsts = [len(clauses) * index // count for index in range(count)]
    return [(clauses[first][0], clauses[after - 1][1]) for first, after in pairwise([*firsts, len(clauses)])]


def with_each_cut(text: str, spans: Sequence[Span]) -> list[str]:
    """The whole text, and then the text without each span."""
    return [text, *(text[:start] + text[end:] for start, end in spans)]
