"""Discrimination and calibration on the outcomes that have matured: overall, lately, and by age and sex."""

from collections.abc import Iterator, Sequence
from datetime import datetime, timedelta

import numpy as np
from msgspec import Struct
from msgspec.structs import replace
from scipy.stats import binomtest

from chartrisk.monitoring.cells import FEWEST_PATIENTS, shown_parts
from chartrisk.monitoring.findings import Finding
from chartrisk.monitoring.prospective import Observed, Row, performance
from inference.evaluation.bootstrap import Estimate
from inference.evaluation.metrics import Metrics, Performance
from mappers.task import Gates

# Those that need no threshold, since a site's bands are its own.
_METRICS = ("auroc", "auprc", "brier", "ece", "observed_expected", "calibration_slope", "top3")
_RECENT = timedelta(days=30)
_FEWEST_RECENT = 200
_MOST_BINS = 10
_STAYS_A_BIN = 2 * FEWEST_PATIENTS
# A rare outcome can be twice as common as predicted and still have a small calibration error.
_MOST_OBSERVED_TO_EXPECTED = 1.5


class Figures(Struct, frozen=True, kw_only=True):
    # "overall", "recent", "earlier", or such as "age 1 to 4" and "sex female".
    group: str
    stays: int
    # Empty while too few patients have the outcome, or too few lack it.
    metrics: dict[str, Estimate]


class Bin(Struct, frozen=True, kw_only=True):
    stays: int
    predicted: float
    observed: Estimate


class ClassFigures(Struct, frozen=True, kw_only=True):
    key: str
    events: int
    metrics: dict[str, Estimate]
    # Bins of equal size, from the lowest risk.
    reliability: list[Bin]


class Accuracy(Struct, frozen=True, kw_only=True):
    scored: int
    matured: int
    waiting: int
    # When the first of the recent stays was scored.
    recent_since: datetime | None = None
    groups: list[Figures] = []
    classes: list[ClassFigures] = []


def accuracy(seen: Observed) -> Accuracy:
    counts = Accuracy(scored=seen.scored, matured=seen.matured, waiting=seen.waiting)
    measurable = _measurable(seen.rows, seen.classes)
    if not measurable or (found := performance(seen)) is None:
        return counts
    if seen.shape == "multiclass":
        measurable = [key for key in measurable if key in shown_parts(found.events)]
    split = _first_recent(seen.rows)
    of_class = {one.name: one.metrics for one in found.classes}
    return replace(
        counts,
        recent_since=seen.rows[split].predicted_at,
        groups=[
            Figures(group="overall", stays=found.rows, metrics=_chosen(found.metrics)),
            _period("recent", seen, seen.rows[split:]),
            _period("earlier", seen, seen.rows[:split]),
            *_subgroups(found),
        ],
        classes=[
            ClassFigures(
                key=key,
                events=found.events[key],
                metrics=_chosen(of_class.get(key, found.metrics)),
                reliability=_reliability(seen.rows, key),
            )
            for key in measurable
        ],
    )


def accuracy_findings(found: Accuracy, gates: Gates) -> Iterator[Finding]:
    """Each needs a whole interval to lie on the wrong side, so a small sample alone raises none."""
    by_group = {one.group: one.metrics for one in found.groups if one.group != "earlier"}
    for group, metrics in by_group.items():
        if (auroc := metrics.get("auroc")) and auroc.high is not None and auroc.high < gates.min_auroc:
            text = f"AUROC ({group}) is {in_words(auroc)}, below the task's gate of {gates.min_auroc:g}."
            yield Finding("discrimination_low", group, text)
    recent, earlier = (_metric(found, group, "auroc") for group in ("recent", "earlier"))
    if recent and earlier and recent.high is not None and recent.high < (earlier.low or 0):
        text = f"AUROC has fallen from {in_words(earlier)} to {in_words(recent)}."
        yield Finding("discrimination_fell", "recent", text)
    for one in found.groups[:2]:
        if fault := _miscalibration(one, gates):
            yield Finding("miscalibrated", one.group, fault)


def in_words(estimate: Estimate) -> str:
    interval = "" if estimate.low is None else f" ({estimate.low:.2f} to {estimate.high:.2f})"
    return f"{estimate.value:.2f}{interval}"


def _metric(found: Accuracy, group: str, name: str) -> Estimate | None:
    return next((one.metrics.get(name) for one in found.groups if one.group == group), None)


def _miscalibration(figures: Figures, gates: Gates) -> str | None:
    ratio, error = figures.metrics.get("observed_expected"), figures.metrics.get("ece")
    if ratio and ratio.low and ratio.high and max(ratio.low, 1 / ratio.high) > _MOST_OBSERVED_TO_EXPECTED:
        return f"The outcome ({figures.group}) happens {in_words(ratio)} times as often as predicted."
    # In a small sample, noise alone makes a large calibration error.
    if error and figures.stays >= _FEWEST_RECENT and (error.low or 0) > gates.max_calibration_error:
        return (
            f"The calibration error ({figures.group}) is {in_words(error)}, "
            f"above the task's gate of {gates.max_calibration_error:g}."
        )
    return None


def _measurable(rows: Sequence[Row], classes: Sequence[str]) -> list[str]:
    """The classes that enough patients have, and enough lack."""
    return [
        key
        for key in classes
        if all(
            len({row.group for row in rows if (key in row.labels) == side}) >= FEWEST_PATIENTS
            for side in (True, False)
        )
    ]


def _first_recent(rows: Sequence[Row]) -> int:
    since = rows[-1].predicted_at - _RECENT
    recent = max(_FEWEST_RECENT, sum(row.predicted_at > since for row in rows))
    return len(rows) - min(recent, len(rows) // 2)


def _period(name: str, seen: Observed, rows: Sequence[Row]) -> Figures:
    # Without ages and sexes, no time goes on subgroups.
    part = replace(seen, rows=[replace(row, age=None, sex=None) for row in rows])
    found = performance(part) if _measurable(rows, seen.classes) else None
    return Figures(group=name, stays=len(rows), metrics=_chosen(found.metrics) if found else {})


def _subgroups(found: Performance) -> Iterator[Figures]:
    """They give no count of events, which the total would give away for those that are left out."""
    for one in found.subgroups:
        if one.name in shown_parts(
            {other.name: other.patients for other in found.subgroups if other.by == one.by}
        ):
            enough = any(min(count, one.rows - count) >= FEWEST_PATIENTS for count in one.events.values())
            yield Figures(
                group=f"{one.by} {one.name}", stays=one.rows, metrics=_chosen(one.metrics) if enough else {}
            )


def _chosen(metrics: Metrics) -> dict[str, Estimate]:
    return {name: estimate for name in _METRICS if (estimate := metrics.get(name))}


def _reliability(rows: Sequence[Row], key: str) -> list[Bin]:
    risks = np.array([row.probabilities[key] for row in rows])
    truths = np.array([key in row.labels for row in rows])
    bins = []
    count = min(_MOST_BINS, max(1, len(rows) // _STAYS_A_BIN))
    for members in np.array_split(np.argsort(risks, kind="stable"), count):
        test = binomtest(int(truths[members].sum()), len(members))
        observed = Estimate(float(test.statistic), *map(float, test.proportion_ci(method="wilson")))
        bins.append(Bin(stays=len(members), predicted=float(risks[members].mean()), observed=observed))
    return bins
