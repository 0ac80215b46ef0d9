"""All that an evaluation found, as figures that can be stored as JSON. It holds no patient's row."""

from collections.abc import Iterator, Mapping, Sequence
from datetime import UTC, datetime
from typing import Literal

import numpy as np
from msgspec import Struct

from inference.evaluation.curves import Curves, Points, curves_of, roc_points
from inference.evaluation.leaks import Caution
from inference.evaluation.metrics import (
    Difference,
    Metrics,
    Performance,
    compare,
    compare_splits,
    measure,
    point_metrics,
)
from inference.evaluation.splits import numbered, targets_of
from inference.evaluation.trials import Reading, Trial
from inference.inputs import Floats, Integers
from mappers.streams import Example
from mappers.task import Band, Shape

# The usual advice for validating a risk model is this many with the outcome, and as many without.
ENOUGH_EVENTS = 100
_MOST_CURVES = 12
# Observed over expected, and the calibration slope, are tolerable within this factor of 1.
_TOLERATED = 1.25


class Subject(Struct, frozen=True, kw_only=True):
    """What was evaluated, and on what."""

    title: str
    # A table's file name, or None for a site's history.
    table: str | None = None
    task: str | None = None
    # None if a training procedure was evaluated, and no one model.
    version: str | None = None
    family: str
    shape: Shape
    # Each class's key, with the name that people know it by.
    classes: dict[str, str]
    synthetic: bool = False
    intended_use: str = ""
    bands: tuple[Band, ...] = ()
    # The bundle's card.md.
    card: str | None = None
    # Sentences on which prediction of each stay was evaluated, and how the test rows were chosen.
    notes: tuple[str, ...] = ()
    # Lines on the rows that were seen, left out and used.
    flow: tuple[str, ...] = ()


class SplitResult(Struct, frozen=True, kw_only=True):
    repeat: int
    trained: int
    tested: int
    family: str
    metrics: dict[str, float | None]


class StreamResult(Struct, frozen=True, kw_only=True):
    """The same procedure with one stream blanked."""

    reading: Reading
    metrics: Metrics
    # Empty unless the outcome is binary.
    roc: Points
    # Both streams less this one: by a bootstrap or, where splits were repeated, a corrected t-test.
    gain: dict[str, Difference | None]


class Evaluation(Struct, frozen=True, kw_only=True):
    format: int = 1
    created_at: datetime
    subject: Subject
    design: Literal["folds", "time", "fixed"]
    seed: int
    # The first and last moments of the tested rows, if they have any.
    period: tuple[datetime, datetime] | None
    splits: list[SplitResult]
    cautions: list[Caution]
    performance: Performance
    # For the commonest classes that have rows on both sides.
    curves: list[Curves]
    # Multi-class only: for each true class, how often each class was named, on average over the repeats.
    confusion: dict[str, dict[str, float]]
    streams: list[StreamResult]

    @property
    def repeats(self) -> int:
        return self.splits[-1].repeat + 1 if self.splits else 1


def assess(
    subject: Subject,
    examples: Sequence[Example],
    trials: Mapping[Reading, Trial],
    *,
    cautions: Sequence[Caution],
    ages: Sequence[float | None],
    sexes: Sequence[str | None],
    seed: int,
) -> Evaluation:
    """`ages` and `sexes` have an entry for each example, tested or not."""
    trial, shape, classes = trials["both"], subject.shape, list(subject.classes)
    tested = [examples[row] for row in trial.rows]
    targets = targets_of([example.labels for example in tested], classes)
    patients = numbered([example.group for example in tested])
    performance = measure(
        targets,
        trial.risks,
        patients,
        shape=shape,
        classes=classes,
        ages=[ages[row] for row in trial.rows],
        sexes=[sexes[row] for row in trial.rows],
        seed=seed,
    )
    cases = targets.sum(axis=0)
    plotted = [at for at in np.argsort(-cases, kind="stable") if 0 < cases[at] < len(targets)][:_MOST_CURVES]
    bands = [band.from_probability for band in subject.bands if band.from_probability]
    moments = [example.moment for example in tested if example.moment]
    return Evaluation(
        created_at=datetime.now(UTC),
        subject=subject,
        design="folds" if len(trial.splits) > 1 else "time" if trial.splits else "fixed",
        seed=seed,
        period=(min(moments), max(moments)) if moments else None,
        splits=_by_split(trial, targets, shape),
        cautions=[*cautions, *_doubts(performance)],
        performance=performance,
        curves=[
            curves_of(classes[at], targets[:, at], trial.risks[..., at], patients, bands, seed)
            for at in plotted
        ],
        confusion=_confusion(targets, trial.risks, classes) if shape == "multiclass" else {},
        streams=[
            StreamResult(
                reading=reading,
                metrics=measure(
                    targets, one.risks, patients, shape=shape, classes=classes, seed=seed
                ).metrics,
                roc=roc_points(targets[:, 0], one.risks) if shape == "binary" and plotted else [],
                gain=_gain(trial, one, targets, patients, shape, seed),
            )
            for reading, one in trials.items()
            if reading != "both"
        ],
    )


def _by_split(trial: Trial, targets: Floats, shape: Shape) -> list[SplitResult]:
    return [
        SplitResult(
            repeat=split.repeat,
            trained=len(split.train),
            tested=len(split.test),
            family=family,
            metrics=point_metrics(targets[rows], trial.risks[split.repeat, rows], shape),
        )
        for split, family in zip(trial.splits, trial.families, strict=True)
        for rows in [np.searchsorted(trial.rows, split.test)]
    ]


def _gain(
    both: Trial, alone: Trial, targets: Floats, patients: Integers, shape: Shape, seed: int
) -> dict[str, Difference | None]:
    if len(both.risks) == 1:
        return compare(targets, both.risks, alone.risks, patients, shape=shape, seed=seed)
    first, second = _by_split(both, targets, shape), _by_split(alone, targets, shape)
    share = sum(one.tested for one in first) / sum(one.trained for one in first)
    return {
        name: compare_splits(
            [one.metrics[name] for one in first], [one.metrics[name] for one in second], share
        )
        for name in first[0].metrics
    }


def _confusion(targets: Floats, risks: Floats, classes: Sequence[str]) -> dict[str, dict[str, float]]:
    counts = np.zeros((len(classes), len(classes)))
    for repeat in risks:
        np.add.at(counts, (targets.argmax(axis=1), repeat.argmax(axis=1)), 1)
    return {
        truth: {named: count / len(risks) for named, count in zip(classes, row, strict=True) if count}
        for truth, row in zip(classes, counts.tolist(), strict=True)
    }


def _doubts(performance: Performance) -> Iterator[Caution]:
    rows, metrics = performance.rows, performance.metrics
    scarce = [key for key, count in performance.events.items() if min(count, rows - count) < ENOUGH_EVENTS]
    if scarce:
        cases = performance.events[scarce[0]]
        finding = (
            f"The test had {cases} rows with the outcome and {rows - cases} without. About "
            f"{ENOUGH_EVENTS} of each are needed for steady figures"
            if performance.shape == "binary"
            else f"{len(scarce)} of the {len(performance.events)} classes had fewer than the {ENOUGH_EVENTS} "
            "tested rows, with the class and without, that steady figures need"
        )
        yield Caution(kind="few_events", message=f"{finding}, so read the intervals and not just the values.")
    if (auroc := metrics["auroc"]) is None or (auroc.value if auroc.low is None else auroc.low) <= 0.5:
        yield Caution(
            kind="no_better", message="The test does not show that the model does better than chance."
        )
    for name, meaning in (
        ("observed_expected", "The outcome was {:.2f} times as common as the model predicted."),
        ("calibration_slope", "The calibration slope is {:.2f}, where 1 is right."),
    ):
        found = metrics.get(name)
        if found and found.low is not None and found.high is not None:
            is_far = not 1 / _TOLERATED <= found.value <= _TOLERATED
            if is_far and not found.low <= 1 <= found.high:
                message = f"{meaning.format(found.value)} Do not take its percentages at face value."
                yield Caution(kind="miscalibrated", subjects=(name,), message=message)
