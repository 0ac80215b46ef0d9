"""How well probabilities match outcomes: overall, by class, by age and sex, and against trivial answers.

Truths (0 or 1) and probabilities have a row for each example and a column for each class, or are flat for
a binary outcome. Probabilities from repeated cross-validation have the repeats as a further, first axis.
"""

from collections.abc import Iterator, Sequence
from itertools import pairwise
from typing import Literal

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike
from scipy import stats

from inference.evaluation.bootstrap import Estimate, estimate, resamples
from inference.evaluation.splits import numbered
from inference.evaluation.statistics import Statistics, Values, mean_of_defined
from inference.inputs import Floats, Integers
from mappers.errors import ChartriskError
from mappers.task import Shape

THRESHOLD = 0.5
# In years: the usual stages of childhood, then of adult life.
_AGE_BANDS = (1, 5, 12, 18, 45, 65, 80)

# None where a metric is undefined, as precision is when nothing is flagged. With several classes, a plain
# name is the macro average over the classes that define it, and "weighted_" weighs them by their cases.
Metrics = dict[str, Estimate | None]


class ClassPerformance(Struct, frozen=True, kw_only=True):
    name: str
    events: int
    metrics: Metrics


class Subgroup(Struct, frozen=True, kw_only=True):
    by: Literal["age", "sex"]
    name: str
    rows: int
    patients: int
    events: dict[str, int]
    metrics: Metrics


class Performance(Struct, frozen=True, kw_only=True):
    shape: Shape
    rows: int
    patients: int
    # The rows that have each class.
    events: dict[str, int]
    # A class counts as named from this probability. A multi-class model names its most probable instead.
    threshold: float
    metrics: Metrics
    # What knowing only each class's share of these rows would score, by the answer that is always given.
    baselines: dict[str, Metrics]
    # Empty for a binary outcome.
    classes: list[ClassPerformance]
    subgroups: list[Subgroup]


class Difference(Struct, frozen=True, kw_only=True):
    """The first model's metric less the second's, with its 95% interval and two-sided p."""

    value: float
    low: float | None
    high: float | None
    p: float | None


def measure(
    truths: ArrayLike,
    probabilities: ArrayLike,
    groups: ArrayLike,
    *,
    shape: Shape = "binary",
    classes: Sequence[str] = ("event",),
    ages: Sequence[float | None] | None = None,
    sexes: Sequence[str | None] | None = None,
    threshold: float = THRESHOLD,
    seed: int = 0,
) -> Performance:
    """`groups` names each row's patient, and `ages` are in years. Raises ChartriskError with no rows."""
    targets, risks = _arrays(truths, probabilities)
    patients = numbered(groups)
    if len(classes) != targets.shape[1] or len(patients) != len(targets):
        raise ChartriskError("Each class needs a name, and each row a patient.")

    def events(rows: Floats) -> dict[str, int]:
        return dict(zip(classes, map(int, rows.sum(axis=0)), strict=True))

    overall, by_class = _resampled(targets, risks, patients, shape, threshold, seed)
    subgroups = [
        Subgroup(
            by=by,
            name=name,
            rows=len(rows),
            patients=len(set(patients[rows])),
            events=events(targets[rows]),
            metrics=_estimates(
                _resampled(targets[rows], risks[:, rows], patients[rows], shape, threshold, seed)[0]
            ),
        )
        for by, name, rows in _subgroups(ages, sexes)
    ]
    return Performance(
        shape=shape,
        rows=len(targets),
        patients=len(set(patients)),
        events=events(targets),
        threshold=threshold,
        metrics=_estimates(overall),
        baselines=trivial_baselines(targets, shape),
        classes=[
            ClassPerformance(
                name=name, events=count, metrics={key: estimate(one[row]) for key, one in by_class.items()}
            )
            for row, (name, count) in enumerate(events(targets).items())
            if by_class
        ],
        subgroups=subgroups,
    )


def point_metrics(
    truths: ArrayLike, probabilities: ArrayLike, shape: Shape = "binary", threshold: float = THRESHOLD
) -> dict[str, float | None]:
    """The overall metrics with no intervals, which is far quicker."""
    targets, risks = _arrays(truths, probabilities)
    found = _mean(
        [Statistics(targets, one, shape, threshold)(np.ones((len(targets), 1)))[0] for one in risks]
    )
    return {name: None if np.isnan(value[0]) else float(value[0]) for name, value in found.items()}


def trivial_baselines(targets: Floats, shape: Shape) -> dict[str, Metrics]:
    shares = np.broadcast_to(targets.mean(axis=0), targets.shape)
    rules = {"commonest class": 0.0} if shape == "multiclass" else {"no": np.inf, "yes": 0.0}
    return {
        answer: {
            name: None if value is None else Estimate(value)
            for name, value in point_metrics(targets, shares, shape, threshold).items()
        }
        for answer, threshold in rules.items()
    }


def compare(
    truths: ArrayLike,
    first: ArrayLike,
    second: ArrayLike,
    groups: ArrayLike,
    *,
    shape: Shape = "binary",
    threshold: float = THRESHOLD,
    seed: int = 0,
) -> dict[str, Difference | None]:
    """Two models' probabilities for the same rows, by each metric, on the same resamples of patients."""
    patients = numbered(groups)
    one, other = (
        _resampled(*_arrays(truths, risks), patients, shape, threshold, seed)[0] for risks in (first, second)
    )
    return {name: _paired(one[name] - other[name]) for name in one}


def compare_splits(
    first: Sequence[float | None], second: Sequence[float | None], test_to_train: float
) -> Difference | None:
    """A paired t-test on a metric's values in overlapping splits, with Nadeau and Bengio's correction.

    `test_to_train` is the ratio of a split's two sizes, 1/4 in five folds. Splits share training rows, so
    without it more repeats would make any difference significant.
    """
    gaps = np.array([a - b for a, b in zip(first, second, strict=True) if a is not None and b is not None])
    if len(gaps) < 2:
        return None
    mean, error = float(gaps.mean()), float(np.sqrt((1 / len(gaps) + test_to_train) * gaps.var(ddof=1)))
    if error < 1e-12:
        return Difference(value=mean, low=None, high=None, p=None)
    student = stats.t(len(gaps) - 1)
    reach = float(student.ppf(0.975)) * error
    return Difference(
        value=mean, low=mean - reach, high=mean + reach, p=float(2 * student.sf(abs(mean) / error))
    )


def _arrays(truths: ArrayLike, probabilities: ArrayLike) -> tuple[Floats, Floats]:
    targets, risks = np.asarray(truths, float), np.asarray(probabilities, float)
    if not targets.size:
        raise ChartriskError("There are no labelled predictions to measure.")
    targets = targets.reshape(len(targets), -1)
    if risks.shape[-2:] != targets.shape and (targets.shape[1], *risks.shape) != (1, len(targets)):
        raise ChartriskError("The truths and the probabilities differ in size.")
    if not np.isin(targets, (0, 1)).all() or not ((risks >= 0) & (risks <= 1)).all():
        raise ChartriskError("A truth is 0 or 1, and a probability lies between them.")
    return targets, risks.reshape(-1, *targets.shape)


def _resampled(
    targets: Floats, risks: Floats, patients: Integers, shape: Shape, threshold: float, seed: int
) -> tuple[Values, Values]:
    """The metrics overall and by class, each the mean over the repeats, with resamples as the last axis."""
    repeats = [Statistics(targets, one, shape, threshold) for one in risks]
    overall, by_class = [], []
    for weights in resamples(patients, targets.size, seed):
        found = [statistics(weights) for statistics in repeats]
        overall.append(_mean([one for one, _ in found]))
        by_class.append(_mean([one for _, one in found]))
    return _joined(overall), _joined(by_class)


def _mean(repeats: Sequence[Values]) -> Values:
    return {name: mean_of_defined(np.stack([one[name] for one in repeats])) for name in repeats[0]}


def _joined(parts: Sequence[Values]) -> Values:
    return {name: np.concatenate([part[name] for part in parts], axis=-1) for name in parts[0]}


def _estimates(values: Values) -> Metrics:
    return {name: estimate(one, is_distance=name == "ece") for name, one in values.items()}


def _paired(gaps: Floats) -> Difference | None:
    if (found := estimate(gaps)) is None:
        return None
    drawn = gaps[1:][~np.isnan(gaps[1:])]
    p = min(1.0, 2 * (int(min((drawn <= 0).sum(), (drawn >= 0).sum())) + 1) / (len(drawn) + 1))
    return Difference(value=found.value, low=found.low, high=found.high, p=None if found.low is None else p)


def _subgroups(
    ages: Sequence[float | None] | None, sexes: Sequence[str | None] | None
) -> Iterator[tuple[Literal["age", "sex"], str, Integers]]:
    if ages is not None and not np.isnan(years := np.array(ages, float)).all():
        names = [f"{low} to {high - 1}" for low, high in pairwise(_AGE_BANDS)]
        names = [f"under {_AGE_BANDS[0]}", *names, f"{_AGE_BANDS[-1]} and over", "unknown"]
        bands = np.where(np.isnan(years), len(names) - 1, np.searchsorted(_AGE_BANDS, years, "right"))
        yield from (("age", names[band], np.flatnonzero(bands == band)) for band in np.unique(bands))
    if sexes is not None and any(sexes):
        stated = np.array([sex or "unknown" for sex in sexes])
        yield from (("sex", str(sex), np.flatnonzero(stated == sex)) for sex in np.unique(stated))
