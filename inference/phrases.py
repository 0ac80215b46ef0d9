"""Cuts a text into the phrases whose effect on a prediction is measured."""

import re
from collections.abc import Sequence
from itertools import pairwise

Span = tuple[int, int]

# Most text encoders run once more for each, so this bounds the cost of a new note.
MOST_PHRASES = 24
# Not at commas, since "no fever, cough or wheeze" denies all three. A stop inside a number ends nothing.
_SENTENCE = re.compile(r"[<>≤≥+?(（-]?\w(?:[^.;!?\n。；！？]|\.(?=\w))*+[?？]?")


def phrases(text: str, start: int = 0) -> list[Span]:
    """The sentences from `start` on. In a long text, neighbours are joined."""
    sentences = [
        (found.start(), found.start() + len(found[0].rstrip())) for found in _SENTENCE.finditer(text, start)
    ]
    count = min(len(sentences), MOST_PHRASES)
    firsts = [len(sentences) * index // count for index in range(count)]
    return [
        (sentences[first][0], sentences[after - 1][1]) for first, after in pairwise([*firsts, len(sentences)])
    ]


def with_each_cut(text: str, spans: Sequence[Span]) -> list[str]:
    """The whole text, and then the text without each span."""
    return [text, *(text[:start] + text[end:] for start, end in spans)]
