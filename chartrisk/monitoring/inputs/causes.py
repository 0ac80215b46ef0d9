"""Why a lab no longer reaches a model: its unit, its code, or values that no patient could have.

These show in the results themselves, so they need not wait for a window to close.
"""

from collections import defaultdict
from collections.abc import Collection, Sequence
from itertools import islice

from chartrisk.monitoring.cells import FEWEST_PATIENTS
from chartrisk.monitoring.findings import Finding
from chartrisk.monitoring.inputs.sample import Sampled, Sent
from mappers.facts import Code
from mappers.labs.catalogue import Catalogue, Item
from mappers.labs.suggest import Unmapped, suggest

# A cause that has struck half of this many of a lab's newest stays is a finding by itself.
_NEWEST = 2 * FEWEST_PATIENTS
# A code stands in for a lab if no more than this share of its stays have the lab too.
_MOST_SHARED = 0.1
# A lab has stopped once its absence is this unlikely.
_STOPPED = 1e-4
_MOST_CODES_NAMED = 3
_LONGEST_QUOTE = 60


class Causes:
    def __init__(
        self, stays: Sequence[Sampled], catalogue: Catalogue, old_codes: Collection[tuple[str, Code]]
    ) -> None:
        """`stays` come newest first. `old_codes` were unmapped before the model was trained."""
        self._stays = stays
        self._items = catalogue.items.values()
        by_code: dict[Sent, list[Sampled]] = defaultdict(list)
        for stay in stays:
            for sent in stay.unmapped:
                by_code[sent].append(stay)
        # What so many patients' messages share is no patient's data.
        self._by_code = {sent: own for sent, own in sorted(by_code.items()) if _are_many(own)}
        self._named = {sent: _likely_key(sent, catalogue) for sent in self._by_code}
        self._new = {
            sent for sent in self._by_code if (sent.source, Code(sent.code, sent.system)) not in old_codes
        }

    def of(self, item: Item, usually_missing: float, is_scarcer: bool) -> Finding | None:
        """Where the lab is known to have become scarcer, a cause may have struck only some of its stays."""
        key, depth = item.key, None if is_scarcer else _NEWEST
        having = [
            stay
            for stay in self._stays
            if key in stay.usable or key in stay.unconverted or key in stay.implausible
        ][:depth]
        if finding := _unit_finding(item, having) or _range_finding(item, having):
            return finding
        instead = [sent for sent in self._by_code if self._comes_instead(sent, key, depth)]
        codes = [sent for sent in instead if self._named[sent] == key]
        unnamed = [sent for sent in instead if sent in self._new and not self._named[sent]]
        if not (codes := codes or self._by_timing(item, unnamed, usually_missing, is_scarcer)):
            return None
        text = (
            f"{title(item)} seems to come under the unmapped code "
            f"{' or '.join(map(_described, codes[:_MOST_CODES_NAMED]))}, so the model lacks it. "
            "Map the code, or mark it as ignored: see `chartrisk codes`."
        )
        return Finding("code_unmapped", key, text)

    def _comes_instead(self, sent: Sent, key: str, depth: int | None) -> bool:
        """Judged on the newest stays, since those who were here at a change have results from both sides."""
        newest = self._by_code[sent][:_NEWEST]
        if sum(key in stay.usable for stay in newest) > _MOST_SHARED * len(newest):
            return False
        either = islice((stay for stay in self._stays if key in stay.usable or sent in stay.unmapped), depth)
        return _are_many([stay for stay in either if sent in stay.unmapped])

    def _by_timing(
        self, item: Item, codes: Sequence[Sent], usually_missing: float, is_scarcer: bool
    ) -> list[Sent]:
        """Of new codes whose names say nothing, those that came when the item went."""
        fitting = [sent for sent in codes if _takes(item, sent)]
        if is_scarcer:
            # A unit that another item takes says that the code is something else.
            return fitting or [sent for sent in codes if not any(_takes(one, sent) for one in self._items)]
        last = max((stay.usable.get(item.key, 0) for stay in self._stays), default=0)
        return [
            sent
            for sent in fitting
            if usually_missing ** sum(stay.unmapped[sent] > last for stay in self._by_code[sent]) < _STOPPED
        ]


def _unit_finding(item: Item, stays: Sequence[Sampled]) -> Finding | None:
    by_unit: dict[tuple[str, str], list[Sampled]] = defaultdict(list)
    for stay in stays:
        if sent := stay.unconverted.get(item.key):
            by_unit[sent.source, sent.unit].append(stay)
    for (source, unit), own in by_unit.items():
        if _are_many(own):
            how = f"in the unit {_quoted(unit)}, which cannot be converted to {item.unit}"
            text = (
                f"{title(item)} comes from {source} {how if unit.strip() else 'with no unit'}, "
                "so the model lacks it. Map the unit: see `chartrisk codes`."
            )
            return Finding("unit_unreadable", item.key, text)
    return None


def _range_finding(item: Item, stays: Sequence[Sampled]) -> Finding | None:
    if not _are_many([stay for stay in stays if item.key in stay.implausible]):
        return None
    text = (
        f"{title(item)} keeps coming outside its plausible range, {item.low:g} to {item.high:g} {item.unit}. "
        "Ask the lab whether its unit has changed."
    )
    return Finding("values_implausible", item.key, text)


def title(item: Item) -> str:
    return f"{item.name} ({item.key})"


def _are_many(stays: Sequence[Sampled]) -> bool:
    return len({stay.chart for stay in stays}) >= FEWEST_PATIENTS


def _takes(item: Item, sent: Sent) -> bool:
    return item.convert(1, sent.unit) is not None


def _likely_key(sent: Sent, catalogue: Catalogue) -> str:
    return suggest(
        Unmapped(sent.source, Code(sent.code, sent.system, sent.display), sent.unit, 0), catalogue
    ).key


def _described(sent: Sent) -> str:
    return f"{_quoted('^'.join((sent.code, sent.display, sent.system)).strip('^'))} from {sent.source}"


def _quoted(text: str) -> str:
    return repr(text[:_LONGEST_QUOTE])
