"""Intervals from resampling patients, since the rows of one patient are not independent."""

from collections.abc import Iterator

import numpy as np
from msgspec import Struct

from inference.inputs import Floats, Integers

RESAMPLES = 1000
# Large samples take fewer resamples, down to this. Their intervals are narrow, and so is the error of one.
_FEWEST_RESAMPLES = 200
_CELLS = 20_000_000
_WEIGHTS_AT_ONCE = 1_000_000
# If more of the resamples leave a metric undefined, the rest are no fair picture of it.
_MOST_UNDEFINED = 0.1


class Estimate(Struct, frozen=True):
    """A value with its 95% interval. The bounds are None where too few patients allow none."""

    value: float
    low: float | None = None
    high: float | None = None


def resamples(patients: Integers, cells: int, seed: int) -> Iterator[Floats]:
    """Weights for the rows, a column for each resample. The very first column is the sample itself."""
    yield np.ones((len(patients), 1))
    _, patients = np.unique(patients, return_inverse=True)
    count, chance = patients.max() + 1, np.random.default_rng(seed)
    total = min(RESAMPLES, max(_FEWEST_RESAMPLES, _CELLS // cells))
    step = max(1, _WEIGHTS_AT_ONCE // len(patients))
    for start in range(0, total, step):
        draws = chance.integers(count, size=(min(step, total - start), count))
        yield np.stack([np.bincount(draw, minlength=count) for draw in draws], axis=1, dtype=float)[patients]


def estimate(values: Floats, is_distance: bool = False) -> Estimate | None:
    """From a metric's value in the sample, followed by its values in the resamples.

    The noise of resampling only ever adds to a distance, such as calibration error, so that is taken off.
    """
    value, others = float(values[0]), values[1:][~np.isnan(values[1:])]
    if np.isnan(value):
        return None
    # Ten hits out of ten are ten in every resample, which does not make them certain.
    if len(others) <= (1 - _MOST_UNDEFINED) * (len(values) - 1) or np.ptp(others) < 1e-12:
        return Estimate(value)
    if is_distance:
        others = (others - others.mean() + value).clip(0)
    low, high = np.quantile(others, [0.025, 0.975]).tolist()
    return Estimate(value, min(low, value), max(high, value))
