"""Holds a stay's text to the length that its task allows."""

from collections.abc import Sequence

from msgspec.structs import replace

from mappers.streams import Passage
from mappers.task import TextPolicy
from mappers.text.standardise import fold, sentences


def limit(passages: Sequence[Passage], policy: TextPolicy) -> tuple[tuple[Passage, ...], int]:
    """The passages that fit, and how many characters did not. A cut between sentences loses no negation."""
    step = 1 if policy.keep == "earliest" else -1
    room = policy.max_characters
    kept: list[Passage] = []
    for passage in passages[::step]:
        if len(passage.text) > room:
            if text := _fit(passage.text, room, step, force=not kept):
                kept.append(replace(passage, text=text))
            break
        kept.append(passage)
        room -= len(passage.text) + 1
    omitted = sum(len(passage.text) for passage in passages) - sum(len(passage.text) for passage in kept)
    return tuple(kept[::step]), omitted


def _fit(text: str, room: int, step: int, *, force: bool) -> str:
    """Whole sentences from one end. With `force`, part of one where not even one fits."""
    room = max(room, 0)
    window = text[: room + 1] if step > 0 else text[len(text) - room - 1 :]
    spans = list(sentences(fold(window)))
    whole = window[: spans[-1][0]] if step > 0 else window[spans[0][1] :]
    if whole.strip() or not force:
        return whole.strip()
    return (window[:room] if step > 0 else window[1:]).strip()
