"""From logits to probabilities, for each shape of outcome. Targets are 0 or 1, a column for each class."""

import numpy as np

from inference.bundle import Calibration
from inference.inputs import Floats
from mappers.task import Shape


def probabilities(logits: Floats, shape: Shape) -> Floats:
    risks: Floats = np.exp(logits - _normaliser(logits, shape))
    return risks


def scaled(logits: Floats, calibration: Calibration) -> Floats:
    shifted: Floats = logits * calibration.slope + np.array(calibration.intercepts)
    return shifted


def calibrated(logits: Floats, shape: Shape, calibration: Calibration) -> Floats:
    return probabilities(scaled(logits, calibration), shape)


def log_losses(logits: Floats, targets: Floats, shape: Shape) -> Floats:
    """For each row, the sum over classes."""
    losses: Floats = _normaliser(logits, shape).sum(axis=-1) - (logits * targets).sum(axis=-1)
    return losses


def log_loss(logits: Floats, targets: Floats, shape: Shape) -> float:
    return float(log_losses(logits, targets, shape).mean())


def _normaliser(logits: Floats, shape: Shape) -> Floats:
    if shape != "multiclass":
        return np.logaddexp(0, logits)
    top = logits.max(axis=-1, keepdims=True)
    normaliser: Floats = top + np.log(np.exp(logits - top).sum(axis=-1, keepdims=True))
    return normaliser


def prior_logits(targets: Floats, shape: Shape) -> Floats:
    """The logits of each class's share, smoothed so that a class with no case stays finite."""
    share = (targets.sum(axis=0) + 0.5) / (len(targets) + 1)
    logits: Floats = np.log(share if shape == "multiclass" else share / (1 - share))
    return logits
