"""Which version of each lab result and culture stands."""

from collections import defaultdict
from collections.abc import Sequence
from datetime import datetime
from typing import TypeVar

from msgspec.structs import replace

from mappers.chart.versions import (
    UNSETTLED,
    content,
    first_release,
    is_cancelled,
    known_since,
    rank,
    without_stale_twins,
)
from mappers.facts import VOID, Culture, Lab

Result = TypeVar("Result", Lab, Culture)
# The results of one key by their observed time, since a monitor sends many under one order number.
Series = dict[datetime | None, Result]

# Results of one message that would have the same key are numbered after this mark, from the second on.
POSITION = "|#"
_CORRECTIONS = frozenset({"amended", "corrected", "entered-in-error"})
_REVISIONS = _CORRECTIONS | VOID
_CLOCK_CHANGE_SECONDS = 3600


def current_results(versions: Sequence[Result], cancelled: frozenset[str]) -> list[Result]:
    """The standing version of each result. Its `released_at` is when it first had a value."""
    by_key: dict[str, Series[Result]] = defaultdict(dict)
    last_keys: dict[tuple[str | None, datetime], str] = {}
    with_original = set()
    for new in versions:
        series, measured = by_key[new.key], (new.item, new.observed_at)
        if isinstance(new, Lab) and new.item and not new.reference:
            other = by_key.get(last_keys.get(measured, ""), {})
            if not series and new.observed_at in other and _continues(new, other[new.observed_at]):
                series[new.observed_at] = other.pop(new.observed_at)
                with_original.add(new.key)
            last_keys[measured] = new.key
        if new.key in with_original or not _is_corrected_already(series, new):
            _apply(series, new)
            if new.status not in _REVISIONS and new.status != "registered":
                with_original.add(new.key)
    standing = [
        result
        for series in by_key.values()
        for result in series.values()
        if result.status not in VOID
        and not is_cancelled(result.key, cancelled)
        and not (POSITION in result.key and _is_no_longer_listed(result, by_key))
    ]
    return without_stale_twins(standing, versions)


def _continues(new: Result, old: Result) -> bool:
    """Whether a new key is a later version of the same measurement, with another order number or sub-id."""
    settles = new.status == "final" and old.status == "preliminary"
    return new.version > old.version and (settles or new.status in _CORRECTIONS)


def _is_corrected_already(series: Series[Result], new: Result) -> bool:
    """A correction with nothing before it is of the original that seems to follow: the clock was put back."""
    old = series.get(new.observed_at)
    return (
        old is not None
        and old.status in _CORRECTIONS
        and new.status == "final"
        and not new.keeps_value
        and 0 < new.version[0] - old.version[0] <= _CLOCK_CHANGE_SECONDS
    )


def _is_no_longer_listed(result: Result, by_key: dict[str, Series[Result]]) -> bool:
    """Results told apart only by their position are replaced as a unit."""
    firsts = by_key.get(result.key.rpartition(POSITION)[0])
    return bool(firsts and rank(firsts.get(result.observed_at) or _last(firsts)) > rank(result))


def _apply(series: Series[Result], new: Result) -> None:
    old = series.get(_slot(new))
    moved = old is None
    if moved and series and _revises_last(new, _last(series)):
        slot, old = series.popitem()
        # With no collection time, each preliminary version has the time of its own report.
        while new.status not in UNSETTLED and series and {old.status, _last(series).status} <= UNSETTLED:
            series.popitem()
        series[slot] = old
    if old is None:
        series[_slot(new)] = replace(new, released_at=known_since(new))
    elif new.keeps_value:
        series[_slot(old)] = old if old.status in VOID else replace(old, status=new.status)
    elif new.status in VOID:
        series[_slot(old)] = replace(old, status=new.status, version=new.version, message_id=new.message_id)
    elif _replaces(new, old):
        if moved:
            del series[_slot(old)]
        series[_slot(new)] = replace(new, released_at=first_release(old, new))


def _slot(result: Result) -> datetime | None:
    """A FHIR resource is one result, whatever its time."""
    return None if result.reference else result.observed_at


def _last(series: Series[Result]) -> Result:
    return next(reversed(series.values()))


def _revises_last(new: Result, last: Result) -> bool:
    """Whether a result with another time is a new version rather than a new reading."""
    # A monitor's readings are all unverified.
    if isinstance(new, Lab) and new.status == last.status == "preliminary":
        return new.observed_at < last.observed_at
    return new.status in _REVISIONS or new.keeps_value or last.status in UNSETTLED


def _replaces(new: Result, old: Result) -> bool:
    """A preliminary result never replaces a final one, and a pending one never replaces a value."""
    if new.status == "registered" and content(old) is not None:
        return False
    return new.status not in UNSETTLED or old.status in UNSETTLED | VOID
