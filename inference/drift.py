"""What a model's inputs looked like in training, and whether recent ones differ by more than chance."""

from collections.abc import Mapping, Sequence

import numpy as np
from msgspec import Struct
from numpy.typing import ArrayLike, NDArray
from scipy.stats import hypergeom

from inference.inputs import Floats, lab_matrix
from mappers.streams import Example, Streams

PROFILE = "inputs.json"
# With fewer values, a quantile says too much about one patient and too little about the rest.
FEWEST_VALUES = 20

_DECILES = np.arange(1, 10) / 10
# The newest 20 show an abrupt change however long all was well before, and the newest 500 a slight one.
_WINDOWS = (FEWEST_VALUES, 30, 50, 80, 130, 200, 500)
# The most that chance alone may give a report any change, over all its series, windows and thresholds.
_FALSE_ALARMS = 0.002
# With enough patients any difference is significant, so it must also be large: 50% to 75%, or 10% to 25%.
_LEAST_ODDS_RATIO = 3
_LEAST_GAP = 0.05


class Distribution(Struct, frozen=True, kw_only=True):
    rows: int
    # The share of the rows that have no value.
    missing: float
    # Empty where too few patients have a value.
    deciles: tuple[float, ...] = ()
    # The share of the values below each decile, and at or below it. Ties make these far from tenths.
    below: tuple[float, ...] = ()
    up_to: tuple[float, ...] = ()

    @property
    def median(self) -> float | None:
        return self.deciles[len(self.deciles) // 2] if self.deciles else None


class Profile(Struct, frozen=True, kw_only=True):
    inputs: dict[str, Distribution]
    # Of the text's length in characters.
    text: Distribution


class Change(Struct, frozen=True, kw_only=True):
    """How the newest `rows` differ: in a median, or in a share."""

    rows: int
    reference: float
    recent: float


def profile(examples: Sequence[Example], inputs: Mapping[str, str]) -> Profile:
    """Holds no minimum or maximum, nor anything else about one patient."""
    streams, patients = [one.streams for one in examples], [one.group for one in examples]
    columns = zip(inputs, lab_matrix(streams, inputs).T, strict=True)
    return Profile(
        inputs={key: distribution(column, patients) for key, column in columns},
        text=distribution(text_lengths(streams), patients),
    )


def text_lengths(rows: Sequence[Streams]) -> Floats:
    return np.array([len(streams.text) or np.nan for streams in rows], float)


def distribution(values: Floats, patients: ArrayLike) -> Distribution:
    """NaN is a missing value."""
    measured = ~np.isnan(values)
    missing = float(1 - measured.mean()) if len(values) else 1.0
    if len(np.unique(np.asarray(patients)[measured])) < FEWEST_VALUES:
        return Distribution(rows=len(values), missing=missing)
    deciles = tuple(_rounded(value) for value in np.quantile(values[measured], _DECILES))
    below, up_to = np.split(_sides(values[measured], deciles).mean(axis=0), 2)
    return Distribution(
        rows=len(values),
        missing=missing,
        deciles=deciles,
        below=tuple(below.tolist()),
        up_to=tuple(up_to.tolist()),
    )


def changed_values(reference: Distribution, newest_first: Floats, series: int) -> Change | None:
    """The medians, if the values that there are have moved. `series` counts all that a report tests."""
    if reference.median is None:
        return None
    values = newest_first[~np.isnan(newest_first)]
    shares, measured = [*reference.below, *reference.up_to], round(reference.rows * (1 - reference.missing))
    rows = _changed_window(np.array(shares), measured, _sides(values, reference.deciles), series)
    if rows is None:
        return None
    return Change(rows=rows, reference=reference.median, recent=_rounded(np.median(values[:rows])))


def changed_missing(reference: Distribution, newest_first: Floats, series: int) -> Change | None:
    """The missing shares, if more or fewer rows have a value."""
    missing = np.isnan(newest_first)
    rows = _changed_window(np.array([reference.missing]), reference.rows, missing[:, None], series)
    if rows is None:
        return None
    return Change(rows=rows, reference=reference.missing, recent=float(missing[:rows].mean()))


def _sides(values: Floats, deciles: Sequence[float]) -> NDArray[np.bool_]:
    return np.hstack([values[:, None] < np.array(deciles), values[:, None] <= np.array(deciles)])


def _changed_window(shares: Floats, total: int, flags: NDArray[np.bool_], series: int) -> int | None:
    """How many of the newest rows differ most surely from `total` rows that had each flag in these shares.

    Fisher's exact test, so that the noise of a small reference counts too.
    """
    if min(len(flags), total) < FEWEST_VALUES:
        return None
    rows = np.unique(np.minimum(_WINDOWS, len(flags)))[:, None]
    hits = flags[: _WINDOWS[-1]].cumsum(axis=0)[rows[:, 0] - 1]
    recent = hits / rows
    low, high = np.minimum(recent, shares), np.maximum(recent, shares)
    large = (high - low >= _LEAST_GAP) & (high * (1 - low) >= _LEAST_ODDS_RATIO * low * (1 - high))
    # A fault that has been mended stays in the longer windows for a while, but is no finding any more.
    lasting = np.abs(recent[0] - recent) < np.abs(recent[0] - shares)
    window, flag = np.nonzero(large & lasting)
    if not len(window):
        return None
    found, size = hits[window, flag], rows[window, 0]
    table = total + size, np.rint(shares[flag] * total) + found, size
    p = 2 * np.minimum(hypergeom.cdf(found, *table), hypergeom.sf(found - 1, *table))
    return int(size[p.argmin()]) if p.min() * series * len(_WINDOWS) * len(shares) < _FALSE_ALARMS else None


def _rounded(value: float) -> float:
    return float(f"{value:.4g}")
