"""Puts labs of any unit and skew on one scale, learned from training rows."""

from statistics import NormalDist
from typing import Self

import numpy as np
import safetensors.numpy
from numpy.typing import NDArray

from inference.inputs import Floats
from inference.models import Files

_LEVELS = np.linspace(0.005, 0.995, 45)
_NORMAL = np.array([NormalDist().inv_cdf(level) for level in _LEVELS])
# With fewer gaps than this, nothing can be learned about what a gap means.
_MIN_GAPS = 10


class Scaling:
    def __init__(self, quantiles: Floats, gaps_known: NDArray[np.bool_]) -> None:
        self._quantiles = quantiles
        self._gaps_known = gaps_known
        self._curves = []
        for column in quantiles:
            values, tie = np.unique(column, return_inverse=True)
            self._curves.append((values, np.bincount(tie, _NORMAL) / np.bincount(tie)))
        self._medians = quantiles[:, len(_LEVELS) // 2]
        self.width = len(quantiles) + int(gaps_known.sum())

    @classmethod
    def fit(cls, labs: Floats) -> Self:
        missing = np.isnan(labs)
        measured = np.where(missing.all(axis=0), 0, labs)
        quantiles = np.nanquantile(measured, _LEVELS, axis=0, method="nearest").T
        # A rare value, such as the 1 of a flag, must stay apart from the usual one.
        flat = quantiles[:, 0] == quantiles[:, -1]
        quantiles[flat, 0] = np.nanmin(measured, axis=0)[flat]
        quantiles[flat, -1] = np.nanmax(measured, axis=0)[flat]
        gaps_known = (missing.sum(axis=0) >= _MIN_GAPS) & ~missing.all(axis=0)
        return cls(np.ascontiguousarray(quantiles), gaps_known)

    @classmethod
    def load(cls, files: Files) -> Self:
        return cls(**safetensors.numpy.load(files["scaling.safetensors"]))

    def files(self) -> Files:
        arrays = {"quantiles": self._quantiles, "gaps_known": self._gaps_known}
        return {"scaling.safetensors": safetensors.numpy.save(arrays)}

    def filled(self, labs: Floats) -> Floats:
        """For LightGBM, which would read a gap as 0 in an item that had none in training."""
        return np.where(np.isnan(labs) & ~self._gaps_known, self._medians, labs)

    def scaled(self, labs: Floats) -> Floats:
        """Normal scores of the values, with the median's for a gap, then a flag for each item with gaps."""
        missing = np.isnan(labs)
        values = np.where(missing, self._medians, labs)
        scores = [np.interp(column, *curve) for column, curve in zip(values.T, self._curves, strict=True)]
        return np.concatenate([np.array(scores).T, missing[:, self._gaps_known]], axis=1)
