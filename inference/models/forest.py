"""Cross-fitted LightGBM forests: one for each fold, fitted to the rows of the other folds.

A tree flatters the rows that it was fitted to, so whatever learns from a training row's leaves takes them
from the one forest that never saw it. A new row passes through all the forests.
"""

from typing import Any, Self

import lightgbm
import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from inference.design import FOLDS
from inference.inputs import Floats, Integers
from inference.models import Files
from inference.probability import log_loss, prior_logits, probabilities
from mappers.task import Shape

LEAVES = 8
_PATIENCE = 20
_ROWS_AT_ONCE = 512
_SETTINGS = {
    "objective": "none",
    "num_leaves": LEAVES,
    "learning_rate": 0.08,
    "min_data_in_leaf": 10,
    "lambda_l2": 5.0,
    "max_delta_step": 4.0,
    "feature_fraction_bynode": 0.5,
    "feature_pre_filter": False,
    "max_bin": 63,
    "deterministic": True,
    "force_col_wise": True,
    "num_threads": 1,
    "verbosity": -1,
}


def start_booster(features: Any, changes: dict[str, Any]) -> lightgbm.Booster:
    """A booster with no trees yet, for an objective of our own."""
    settings, rows = _SETTINGS | changes, features.shape[0]
    data = lightgbm.Dataset(features, np.zeros(rows), params=settings).construct()
    if all(data.feature_num_bin(column) < 2 for column in range(features.shape[1])):
        # LightGBM fails if nothing varies. It gets a stand-in that it may not split, and so adds nothing.
        settings["min_data_in_leaf"] = rows
        data = lightgbm.Dataset(np.indices(features.shape)[0], np.zeros(rows), params=settings)
    return lightgbm.Booster(settings, data)


class Forests:
    """They share one booster, with an output for each fold and class, so that scoring is one call."""

    def __init__(self, text: str, prior: Floats) -> None:
        self._text = text
        self._booster = lightgbm.Booster(model_str=text)
        self.prior = prior
        trees = [
            line.partition("=")[2].split() for line in text.splitlines() if line.startswith("leaf_value=")
        ]
        # By the number of a leaf, which is LEAVES times its tree's plus its own.
        self.values: Floats = np.array([tree + ["0"] * (LEAVES - len(tree)) for tree in trees], float).ravel()
        self._first_leaves = np.arange(0, len(self.values), LEAVES, dtype=np.int32)

    @classmethod
    def fit(cls, features: Any, targets: Floats, folds: Integers, shape: Shape, seed: int) -> Self:
        """Adds trees while the loss falls on the rows that each forest does not see."""
        rows, classes = targets.shape
        prior = prior_logits(targets, shape)
        seen = (folds[:, None] != np.arange(FOLDS))[..., None]
        losses: list[float] = []

        def objective(scores: Floats, _: object) -> tuple[Floats, Floats]:
            logits = scores.reshape(rows, FOLDS, classes) + prior
            losses.append(log_loss(logits[np.arange(rows), folds], targets, shape))
            risks = probabilities(logits, shape)
            gradient, hessian = (risks - targets[:, None]) * seen, risks * (1 - risks) * seen
            return gradient.reshape(rows, -1), hessian.reshape(rows, -1)

        booster = start_booster(features, {"num_class": FOLDS * classes, "seed": seed})
        # Each class adds a tree to every round, and a row's leaves must stay few enough to embed.
        for _ in range(min(300, max(40, 3000 // classes))):
            if booster.update(fobj=objective) or len(losses) - np.argmin(losses) > _PATIENCE:
                break
        return cls(booster.model_to_string(num_iteration=max(1, int(np.argmin(losses)))), prior)

    @classmethod
    def load(cls, files: Files) -> Self:
        return cls(
            files["forests.txt"].decode(), safetensors.numpy.load(files["forests.safetensors"])["prior"]
        )

    def files(self) -> Files:
        prior = safetensors.numpy.save({"prior": self.prior})
        return {"forests.txt": self._text.encode(), "forests.safetensors": prior}

    def leaves(self, features: Any, folds: Integers | None = None) -> NDArray[np.int32]:
        """Numbers of leaves by row, round, forest and class. Training rows come with their folds."""
        parts = []
        for start in range(0, features.shape[0], _ROWS_AT_ONCE):
            rows = slice(start, start + _ROWS_AT_ONCE)
            own = np.asarray(self._booster.predict(features[rows], pred_leaf=True, num_threads=1))
            found = own.reshape(-1, len(self._first_leaves)) + self._first_leaves
            found = found.reshape(len(found), -1, FOLDS, len(self.prior))
            parts.append(
                found if folds is None else np.take_along_axis(found, folds[rows, None, None, None], 2)
            )
        return np.concatenate(parts)

    def logits(self, leaves: NDArray[np.int32]) -> Floats:
        logits: Floats = self.values[leaves].sum(axis=1).mean(axis=1) + self.prior
        return logits
