"""Keeps small groups out of reports, since a figure about a few patients can give one away."""

from collections.abc import Mapping
from typing import TypeVar

FEWEST_PATIENTS = 10

Key = TypeVar("Key")


def shown(count: int) -> int | None:
    return None if 0 < count < FEWEST_PATIENTS else count


def shown_parts(counts: Mapping[Key, int]) -> set[Key]:
    """Of counts whose total is known, those that leave no small one to be worked out by subtraction."""
    parts, hidden = sorted((key for key in counts if counts[key]), key=lambda key: -counts[key]), 0
    while parts and (shown(counts[parts[-1]]) is None or shown(hidden) is None):
        hidden += counts[parts.pop()]
    return set(parts)
