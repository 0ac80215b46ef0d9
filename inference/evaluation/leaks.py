"""Looks for inputs that tell the outcome too well to have been known before it.

Figures can only raise the suspicion. Whether an input leaks depends on when it is recorded.
"""

from collections.abc import Iterator, Mapping, Sequence
from typing import Literal

import numpy as np
from msgspec import Struct
from sklearn.ensemble import ExtraTreesRegressor

from inference.evaluation.phrases import MIN_PATIENTS, telling_phrases
from inference.evaluation.splits import targets_of
from inference.evaluation.statistics import Ranking
from inference.inputs import Floats, lab_matrix
from mappers.streams import Example
from mappers.task import Shape

# AUROCs. No one measurement foretells an outcome this well,
_COLUMN = 0.95
# nor does a grade of a few steps, unless it is someone's verdict on the same question,
_GRADE = 0.9
# nor do all of them together.
_TOGETHER = 0.99
# Halfway from chance to perfection.
_STRONG = 0.75
# Signs of illness move together, so one should not match this many others.
_MANY_COLUMNS = 10
_GRADE_STEPS = 12
_LARGEST_GROUP = 5
_MOST_PATIENTS = 20_000
_MOST_PHRASES = 5
_NAMED_COLUMNS = 6
_ASK = "If that is not known at the moment of prediction, leave it out."


class Caution(Struct, frozen=True, kw_only=True):
    """A reason to doubt a model's figures."""

    kind: Literal[
        "column", "columns", "phrase", "missingness", "overlap", "few_events", "no_better", "miscalibrated"
    ]
    # Whole sentences, with no patient's data.
    message: str
    # The columns or the phrase that it is about.
    subjects: tuple[str, ...] = ()


class _Column(Struct, frozen=True):
    name: str
    # Its places among the inputs: several for a category.
    places: list[int]
    # What it scores alone, for the class that it tells best.
    auroc: float
    target: int
    is_grade: bool


def find_leaks(
    examples: Sequence[Example],
    shape: Shape,
    classes: Sequence[str],
    inputs: Mapping[str, str],
    names: Sequence[str] = (),
) -> list[Caution]:
    """Pass no inputs, or examples with no text, for a stream that is not read.

    `names` are what people call the classes, where their keys (such as "1") do not say.
    """
    names = names or classes
    chance = np.random.default_rng(0)
    # One row of each patient, so that every count is of patients and no patient predicts themselves.
    by_patient = {examples[row].group: examples[row] for row in chance.permutation(len(examples))}
    sample = list(by_patient.values())[:_MOST_PATIENTS]
    targets = targets_of([example.labels for example in sample], classes)
    outcomes = ["the outcome"] if shape == "binary" else [f"the class “{name}”" for name in names]
    labs = lab_matrix([example.streams for example in sample], inputs)
    phrases = telling_phrases([example.streams.text for example in sample], targets, names)
    return [
        *_leaking_columns(labs, list(inputs), targets, outcomes),
        *(
            Caution(
                kind="phrase",
                subjects=(one.text,),
                message=f"The phrase “{one.text}” {'names' if one.is_name else 'gives away'} "
                f"{outcomes[one.target]}: it is in the text of {one.among_cases:.0%} of the patients who "
                f"have it, and {one.among_others:.0%} of the others. If it is written once the answer is "
                "known, remove it from the text.",
            )
            for one in phrases[:_MOST_PHRASES]
        ),
        *_telling_gaps(labs, list(inputs), targets, outcomes),
    ]


def _leaking_columns(
    labs: Floats, names: Sequence[str], targets: Floats, outcomes: Sequence[str]
) -> Iterator[Caution]:
    columns = [_alone(name, places, labs, targets) for name, places in _columns(names, labs).items()]
    columns.sort(key=lambda column: -column.auroc)
    leaking = [one for one in columns if one.auroc >= (_GRADE if one.is_grade else _COLUMN)]
    for target in dict.fromkeys(one.target for one in leaking):
        own = [one for one in leaking if one.target == target]
        listed = _listed([f"“{one.name}” (AUROC {one.auroc:.2f})" for one in own])
        subject = f"The input {listed} alone" if len(own) == 1 else f"Each of the inputs {listed} alone"
        yield Caution(
            kind="column",
            subjects=tuple(one.name for one in own),
            message=f"{subject} nearly settles {outcomes[target]}. {_ASK}",
        )

    rest = [one for one in columns if one not in leaking]
    if len(rest) > _MANY_COLUMNS and (best := rest[0]).auroc >= _STRONG:
        truths = targets[:, [best.target]]
        others = _together(_values(labs, rest[1:]), truths)[0][0]
        # Within one standard error, which is at most this.
        slack = np.sqrt(best.auroc * (1 - best.auroc) / min(truths.sum(), (1 - truths).sum()))
        if best.auroc >= others - slack and best.auroc > rest[1].auroc + 2 * slack:
            yield Caution(
                kind="column",
                subjects=(best.name,),
                message=f"The input “{best.name}” alone tells {outcomes[best.target]} as well as "
                f"{len(rest) - 1} others together (AUROC {best.auroc:.2f} against {others:.2f}). {_ASK}",
            )
    yield from _leaking_group([one for one in columns if one.auroc < _TOGETHER], labs, targets, outcomes)


def _leaking_group(
    columns: Sequence[_Column], labs: Floats, targets: Floats, outcomes: Sequence[str]
) -> Iterator[Caution]:
    if len(columns) < 2:
        return
    aurocs, _ = _together(_values(labs, columns), targets)
    target = int(aurocs.argmax())
    if aurocs[target] < _TOGETHER:
        return
    truths = targets[:, [target]]
    weights = np.zeros(labs.shape[1])
    weights[[place for one in columns for place in one.places]] = _together(_values(labs, columns), truths)[1]
    ranked = sorted(columns, key=lambda one: -weights[one.places].sum())

    def settles(group: Sequence[_Column]) -> bool:
        return bool(_together(_values(labs, group), truths)[0][0] >= _TOGETHER)

    group = ranked
    if settles(leading := ranked[:_LARGEST_GROUP]):
        group = leading
        for column in reversed(leading):
            if len(group) > 2 and settles(fewer := [one for one in group if one is not column]):
                group = fewer
    yield Caution(
        kind="columns",
        subjects=tuple(one.name for one in group),
        message=f"Together, the inputs {_listed([f'“{one.name}”' for one in group])} settle "
        f"{outcomes[target]} (AUROC {_TOGETHER} or more). Leave out any that is recorded after the moment "
        "of prediction, or worked out from the outcome.",
    )


def _telling_gaps(
    labs: Floats, names: Sequence[str], targets: Floats, outcomes: Sequence[str]
) -> Iterator[Caution]:
    columns = _columns(names, labs)
    gaps = np.isnan(labs[:, [places[0] for places in columns.values()]])
    if not gaps.any():
        return
    aurocs, weights = _together(gaps.astype(float), targets)
    if (auroc := aurocs.max()) >= _STRONG:
        leading = [list(columns)[at] for at in np.argsort(-weights, kind="stable")[:3] if weights[at]]
        yield Caution(
            kind="missingness",
            subjects=tuple(leading),
            message=f"Which inputs are missing tells {outcomes[int(aurocs.argmax())]} without their values "
            f"(AUROC {auroc:.2f}), above all for {_listed([f'“{name}”' for name in leading])}. A model can "
            "live on what clinicians chose to order, and will fail when that habit changes.",
        )


def _columns(names: Sequence[str], labs: Floats) -> dict[str, list[int]]:
    """The inputs "grade=a" and "grade=b", each 0 or 1, are the one column "grade"."""
    columns: dict[str, list[int]] = {}
    for place, name in enumerate(names):
        is_category = np.isin(np.nan_to_num(labs[:, place]), (0, 1)).all()
        columns.setdefault((is_category and name.partition("=")[0]) or name, []).append(place)
    return columns


def _values(labs: Floats, columns: Sequence[_Column]) -> Floats:
    return labs[:, [place for one in columns for place in one.places]]


def _alone(name: str, places: list[int], labs: Floats, targets: Floats) -> _Column:
    measured = ~np.isnan(labs[:, places[0]])
    values = np.nan_to_num(labs[measured][:, places]) @ np.arange(1, len(places) + 1)
    truths = targets[measured]
    steps, step = np.unique(values, return_inverse=True)
    is_grade = len(places) > 1 or len(steps) <= _GRADE_STEPS
    aurocs = np.zeros(targets.shape[1])
    if len(places) == 1:
        ordered = _aurocs(truths, np.broadcast_to(values[:, None], truths.shape))
        aurocs = np.where(ordered < 0, 0, np.maximum(ordered, 1 - ordered))
    if is_grade:
        # Codes have no order, so each stands for its rate of the outcome among the other rows.
        rates, fold = np.zeros(truths.shape), np.arange(len(truths)) % 5
        for own in (fold == index for index in range(5)):
            sums = np.zeros((len(steps), truths.shape[1]))
            np.add.at(sums, step[~own], truths[~own])
            sizes = np.bincount(step[~own], minlength=len(steps))[:, None]
            rates[own] = ((sums + truths.sum(axis=0) / max(1, len(truths))) / (sizes + 1))[step[own]]
        aurocs = np.maximum(aurocs, _aurocs(truths, rates))
    return _Column(name, places, float(aurocs.max()), int(aurocs.argmax()), is_grade)


def _together(values: Floats, targets: Floats) -> tuple[Floats, Floats]:
    """A small forest's AUROC for each class, on rows that each tree did not see, and each input's weight."""
    if len(values) < 2 * MIN_PATIENTS:
        return np.zeros(targets.shape[1]), np.zeros(values.shape[1])
    forest = ExtraTreesRegressor(
        60,
        min_samples_leaf=3,
        max_features=min(values.shape[1], max(5, round(values.shape[1] ** 0.5))),
        max_samples=min(len(values), 1500),
        bootstrap=True,
        oob_score=True,
        random_state=0,
    )
    # Trees work in 32 bits.
    forest.fit(values.clip(-1e30, 1e30), targets if targets.shape[1] > 1 else targets[:, 0])
    return _aurocs(targets, forest.oob_prediction_.reshape(targets.shape)), forest.feature_importances_


def _aurocs(targets: Floats, scores: Floats) -> Floats:
    """-1 for a class with too few patients on either side to judge."""
    weights = np.ones((len(targets), 1))
    return np.array(
        [
            Ranking(truths, own)(weights)[0][0]
            if MIN_PATIENTS <= truths.sum() <= len(truths) - MIN_PATIENTS
            else -1
            for truths, own in zip(targets.T, scores.T, strict=True)
        ]
    )


def _listed(names: Sequence[str]) -> str:
    if len(names) > _NAMED_COLUMNS:
        names = [*names[: _NAMED_COLUMNS - 1], f"{len(names) - _NAMED_COLUMNS + 1} more"]
    return " and ".join(filter(None, [", ".join(names[:-1]), names[-1]]))
