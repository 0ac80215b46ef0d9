"""Examples as arrays: checked, and dealt into folds by patient."""

import hashlib
from collections.abc import Mapping, Sequence
from typing import Self

import msgspec
import numpy as np
from msgspec import Struct

from inference.design import FOLDS
from inference.inputs import Floats, Integers, lab_matrix, text_of
from mappers.errors import ChartriskError
from mappers.streams import Example
from mappers.task import Shape

# Two for each fold.
MIN_CASES = 2 * FOLDS


class Cases(Struct, frozen=True):
    shape: Shape
    texts: list[str]
    labs: Floats
    targets: Floats
    groups: Integers

    @classmethod
    def of(
        cls, examples: Sequence[Example], shape: Shape, classes: Sequence[str], inputs: Mapping[str, str]
    ) -> Self:
        if len(set(classes)) != len(classes) or not classes or (shape == "binary" and len(classes) > 1):
            raise ChartriskError(
                "An outcome needs classes with distinct keys, and exactly one if it is binary."
            )
        columns = {key: column for column, key in enumerate(classes)}
        targets = np.zeros((len(examples), len(classes)))
        for row, example in enumerate(examples):
            if not columns.keys() >= set(example.labels):
                raise ChartriskError(
                    f"Example {row + 1} has a label that is not one of the outcome's classes."
                )
            if shape == "multiclass" and len(set(example.labels)) != 1:
                raise ChartriskError(
                    f"Example {row + 1} needs exactly one label, as the outcome is multi-class."
                )
            targets[row, [columns[label] for label in example.labels]] = 1
        numbers: dict[str, int] = {}
        groups = np.array([numbers.setdefault(example.group, len(numbers)) for example in examples], np.int64)
        streams = [example.streams for example in examples]
        cases = cls(shape, [text_of(row) for row in streams], lab_matrix(streams, inputs), targets, groups)
        cases._check_enough()
        return cases

    def _check_enough(self) -> None:
        if not self.texts:
            raise ChartriskError("There are no labelled examples to train on.")
        if (self.targets == self.targets[0]).all():
            raise ChartriskError(
                f"All {len(self.texts)} examples have the same outcome. Training needs more than one class."
            )
        sides = [[len(set(self.groups[column == side])) for side in (1, 0)] for column in self.targets.T]
        having, lacking = max(sides, key=min)
        if min(having, lacking) < MIN_CASES:
            raise ChartriskError(
                f"Too few cases to train on: {having} patients with the outcome and {lacking} without. "
                f"At least {MIN_CASES} of each are needed, and a useful model takes hundreds."
            )

    def take(self, rows: Integers) -> "Cases":
        texts = [self.texts[row] for row in rows]
        return Cases(self.shape, texts, self.labs[rows], self.targets[rows], self.groups[rows])

    def folds(self, seed: int) -> Integers:
        """A fold for each row. Groups are dealt out in the order of their rarest class, which stratifies."""
        _, groups = np.unique(self.groups, return_inverse=True)
        rarity = np.argsort(np.argsort(-self.targets.sum(axis=0), kind="stable")) + 1
        strata = np.zeros(groups.max() + 1)
        np.maximum.at(strata, groups, (self.targets * rarity).max(axis=1))
        order = np.lexsort((np.random.default_rng(seed).random(len(strata)), strata))
        folds: Integers = (np.argsort(order) % FOLDS)[groups]
        return folds

    def digest(self) -> str:
        texts = [text.encode(errors="surrogatepass") for text in self.texts]
        arrays = [array.tobytes() for array in (self.labs, self.targets, self.groups)]
        return hashlib.sha256(msgspec.msgpack.encode([self.shape, texts, arrays])).hexdigest()
