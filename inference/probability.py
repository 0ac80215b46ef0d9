"""From logits to probabilities, for each shape of outcome. Targets are 0 or 1, a column for each class."""

import numpy as np

from inference.bundle import Calibration
from inference.inputs import Floats
from mappers.task import Shape


def probabilities(logits: Floats, shape: Shape) -> Floats:
    if shape == "multiclass":
        return np.exp(logits - np.logaddexp.reduce(logits, axis=-1, keepdims=True))
    return np.exp(-np.logaddexp(0, -logits))


def calibrated(logits: Floats, shape: Shape, calibration: Calibration) -> Floats:
    return probabilities(logits * calibration.slope + np.array(calibration.intercepts), shape)


def log_loss(logits: Floats, targets: Floats, shape: Shape) -> float:
    """The mean over rows of the sum over classes."""
    if shape == "multiclass":
        normaliser = np.logaddexp.reduce(logits, axis=-1)
    else:
        normaliser = np.logaddexp(0, logits).sum(axis=-1)
    return float((normaliser - (logits * targets).sum(axis=-1)).mean())


def prior_logits(targets: Floats, shape: Shape) -> Floats:
    """The logits of each class's share, smoothed so that a class with no case stays finite."""
    share = (targets.sum(axis=0) + 0.5) / (len(targets) + 1)
    logits: Floats = np.log(share if shape == "multiclass" else share / (1 - share))
    return logits
