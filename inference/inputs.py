"""Streams as a model reads them, the same in training and in service."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from mappers.errors import ChartriskError
from mappers.streams import Streams

Floats = NDArray[np.float64]
Integers = NDArray[np.int64]


def text_of(streams: Streams) -> str:
    """Empty if there is none. What another task gave comes first, where no limit cuts it off."""
    return "\n".join((*streams.given, streams.text)).strip()


def lab_matrix(rows: Sequence[Streams], inputs: Mapping[str, str]) -> Floats:
    """A column for each input, with NaN for a missing value. Refuses a unit that is not the pinned one."""
    matrix = np.full((len(rows), len(inputs)), np.nan)
    for row, streams in enumerate(rows):
        for column, (item, unit) in enumerate(inputs.items()):
            lab = streams.labs.get(item)
            if lab is None:
                continue
            if lab.unit != unit:
                raise ChartriskError(
                    f"The model takes {item} in {unit!r} but was given {lab.unit!r}. "
                    "Restore the unit in the catalogue, or train the model again."
                )
            if math.isfinite(lab.value):
                matrix[row, column] = lab.value
    return matrix
