"""Divides examples into those to train on and those to test on. No patient is ever on both sides."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike

from inference.inputs import Floats, Integers
from mappers.errors import ChartriskError
from mappers.streams import Example

TEST_SHARE = 0.25


class Split(Struct, frozen=True, kw_only=True):
    """Positions among the examples, in rising order."""

    train: Integers
    test: Integers
    repeat: int = 0


def numbered(groups: ArrayLike) -> Integers:
    """A number for each row's patient, from 0, in the order of their first rows."""
    numbers: dict[object, int] = {}
    names = np.asarray(groups, dtype=object).tolist()
    return np.array([numbers.setdefault(name, len(numbers)) for name in names], np.int64)


def targets_of(labels: Sequence[Sequence[str]], classes: Sequence[str]) -> Floats:
    """Each row's labels as 0 or 1, with a column for each class."""
    return np.array([[name in own for name in classes] for own in labels], float).reshape(-1, len(classes))


def by_patient(examples: Sequence[Example], folds: int = 5, repeats: int = 1, seed: int = 0) -> list[Split]:
    """Stratified k-fold: each repeat tests every row once.

    Patients are dealt out in the order of their rarest class, which suits every shape of outcome.
    """
    patients = numbered([example.group for example in examples])
    count = len(set(patients))
    if not 2 <= folds <= count:
        raise ChartriskError(f"{count} patients cannot be divided into {folds} folds.")
    sizes = Counter(label for example in examples for label in example.labels)
    rarity = {label: rank for rank, label in enumerate(sorted(sizes, key=lambda one: (-sizes[one], one)), 1)}
    strata = np.zeros(count, np.int64)
    np.maximum.at(strata, patients, [max(map(rarity.__getitem__, one.labels), default=0) for one in examples])
    chance = np.random.default_rng(seed)
    splits = []
    for repeat in range(repeats):
        dealt = (np.argsort(np.lexsort((chance.random(count), strata))) % folds)[patients]
        splits += [
            Split(train=np.flatnonzero(dealt != fold), test=np.flatnonzero(dealt == fold), repeat=repeat)
            for fold in range(folds)
        ]
    return splits


def by_time(examples: Sequence[Example], test_share: float = TEST_SHARE) -> Split:
    """Tests the patients who came last, and trains on what lies strictly before the first of them.

    The later rows of a patient who came earlier are on neither side.
    """
    times = np.array([example.moment.timestamp() for example in examples if example.moment])
    if len(times) < len(examples) or not examples:
        raise ChartriskError("A split by time needs a date for every example.")
    patients = numbered([example.group for example in examples])
    first_seen = np.full(patients.max() + 1, np.inf)
    np.minimum.at(first_seen, patients, times)
    cuts, arrivals = np.unique(first_seen, return_counts=True)
    if len(cuts) < 2:
        raise ChartriskError("A split by time needs patients who came at different times.")
    # Whole days tie, so take the cut that comes nearest to the share.
    later = 1 - arrivals.cumsum()[:-1] / len(first_seen)
    cut = cuts[1:][np.abs(later - test_share).argmin()]
    return Split(train=np.flatnonzero(times < cut), test=np.flatnonzero(first_seen[patients] >= cut))
