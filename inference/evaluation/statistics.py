"""Every metric as a function of the rows' weights, so that many resamples cost one matrix product.

Weights have a row for each example and a column for each resample. An undefined metric is NaN here.
"""

import numpy as np
from scipy.optimize import minimize
from scipy.sparse import csc_array
from scipy.special import expit, logit

from inference.inputs import Floats, Integers
from mappers.task import Shape

BINS = 10
# Keeps the logit of a probability of 0 or 1 finite.
_EDGE = 1e-9
_AVERAGED = ("precision", "recall", "specificity", "f1", "auroc", "auprc")

Values = dict[str, Floats]


def ratio(above: Floats, below: Floats) -> Floats:
    quotient: Floats = above / np.where(below == 0, np.nan, below)
    return quotient


def bin_of(risks: Floats) -> Integers:
    """Bins of equal width, each closed above."""
    return np.searchsorted(np.linspace(0, 1, BINS + 1)[1:-1], risks)


def answers(risks: Floats, shape: Shape, threshold: float) -> Floats:
    """1 for each class that the model would name: the most probable, or all that reach the threshold."""
    if shape == "multiclass":
        named: Floats = np.eye(risks.shape[1])[risks.argmax(axis=1)]
        return named
    return (risks >= threshold).astype(float)


def _adder(buckets: Integers, count: int, values: Floats) -> csc_array:
    """Multiplied by weights, it gives each bucket's weighted sum of the values."""
    return csc_array((values, buckets, np.arange(len(buckets) + 1)), shape=(count, len(buckets)))


class Ranking:
    """AUROC and average precision of one class."""

    def __init__(self, truths: Floats, risks: Floats) -> None:
        # Only the cases' scores matter. From the top: other rows above one, level with it, and its cases.
        levels = np.unique(-risks[truths == 1])
        place = np.searchsorted(levels, -risks, "left") + np.searchsorted(levels, -risks, "right")
        buckets = place // 2 * 3 + place % 2 + truths.astype(np.int64)
        self._adder = _adder(buckets, 3 * len(levels) + 3, np.ones(len(risks)))

    def __call__(self, weights: Floats) -> tuple[Floats, Floats]:
        sums = self._adder @ weights
        level, cases = sums[1::3], sums[2::3]
        false, true = (sums[0::3] + level).cumsum(axis=0), cases.cumsum(axis=0)
        auroc = 1 - ratio((cases * (false - level / 2)).sum(axis=0), true[-1] * false[-1])
        precision = ratio((cases * true / np.maximum(true + false, 1)).sum(axis=0), true[-1])
        return auroc, precision


class _Recalibration:
    """The last coefficient of a logistic regression of the outcome on `terms`, beside an offset.

    A resample takes one Newton step from the fit to all rows, which is what makes it quick.
    """

    def __init__(self, truths: Floats, terms: Floats, offset: Floats | float) -> None:
        def loss(point: Floats) -> tuple[float, Floats]:
            logits = terms @ point + offset
            gradient = (expit(logits) - truths) @ terms / len(truths)
            return (np.logaddexp(0, logits) - truths * logits).mean(), gradient

        point = minimize(loss, np.zeros(terms.shape[1]), jac=True, options={"gtol": 1e-9}).x
        fitted = expit(terms @ point + offset)
        curvature = (terms.T * (fitted * (1 - fitted))) @ terms
        self._value: float = point[-1]
        self._influence: Floats = (truths - fitted) * (terms @ np.linalg.pinv(curvature)[-1])

    def __call__(self, weights: Floats) -> Floats:
        return self._value + self._influence @ weights


def _recalibrations(truths: Floats, risks: Floats) -> dict[str, _Recalibration]:
    logits, ones = logit(risks.clip(_EDGE, 1 - _EDGE)), np.ones((len(risks), 1))
    cases, others = logits[truths == 1], logits[truths == 0]
    if not len(cases) or not len(others):
        return {}
    found = {"calibration_intercept": _Recalibration(truths, ones, logits)}
    # Where the two sides do not overlap, the slope is infinite.
    if cases.min() < others.max() and others.min() < cases.max():
        found["calibration_slope"] = _Recalibration(truths, np.column_stack([ones, logits]), 0.0)
    return found


class Statistics:
    """Called with weights, it gives the overall metrics, and those of each class with a row a class."""

    def __init__(self, truths: Floats, risks: Floats, shape: Shape, threshold: float) -> None:
        self._shape = shape
        named = answers(risks, shape, threshold)
        self._by_class = [truths.T, named.T, (truths * named).T, risks.T]
        self._rankings = [Ranking(*pair) for pair in zip(truths.T, risks.T, strict=True)]
        self._recalibrations = _recalibrations(truths[:, 0], risks[:, 0]) if shape == "binary" else {}
        errors, right = (risks - truths) ** 2, named == truths
        if shape == "multiclass":
            self._by_row = {"accuracy": right.all(axis=1), "brier": errors.sum(axis=1)}
            if truths.shape[1] > 3:
                leading = np.argsort(-risks, axis=1, kind="stable")[:, :3]
                self._by_row["top3"] = np.take_along_axis(truths, leading, axis=1).sum(axis=1)
            stated = [(right.all(axis=1), risks.max(axis=1))]
        else:
            self._by_row = {"accuracy": right.mean(axis=1), "brier": errors.mean(axis=1)}
            if shape == "multilabel":
                self._by_row["exact_match"] = right.all(axis=1)
            stated = list(zip(truths.T, risks.T, strict=True))
        self._gaps = [_adder(bin_of(risk), BINS, risk - truth) for truth, risk in stated]

    def __call__(self, weights: Floats) -> tuple[Values, Values]:
        rows = weights.sum(axis=0)
        cases, named, hits, expected = (table @ weights for table in self._by_class)
        auroc, auprc = np.stack([ranking(weights) for ranking in self._rankings], axis=1)
        spreads = cases * (rows - cases), named * (rows - named)
        by_class = {
            "auroc": auroc,
            "auprc": auprc,
            "precision": ratio(hits, named),
            "recall": ratio(hits, cases),
            "specificity": ratio(rows - cases - named + hits, rows - cases),
            "f1": ratio(2 * hits, cases + named),
            "mcc": ratio(rows * hits - cases * named, np.sqrt(spreads[0] * spreads[1])),
            "observed_expected": ratio(cases, expected),
        }
        overall = {name: mean_of_defined(values) for name, values in by_class.items()}
        overall |= {name: values @ weights / rows for name, values in self._by_row.items()}
        overall["ece"] = np.mean([np.abs(gap @ weights).sum(axis=0) for gap in self._gaps], axis=0) / rows
        if self._shape == "binary":
            for name in ("calibration_slope", "calibration_intercept"):
                fit = self._recalibrations.get(name)
                overall[name] = fit(weights) if fit else np.full(len(rows), np.nan)
            return overall, {}
        overall |= {f"weighted_{name}": mean_of_defined(by_class[name], cases) for name in _AVERAGED}
        overall["observed_expected"] = ratio(cases.sum(axis=0), expected.sum(axis=0))
        if self._shape == "multiclass":
            # Both sums are the number of rows.
            del overall["observed_expected"]
            spread = np.sqrt(spreads[0].sum(axis=0) * spreads[1].sum(axis=0))
            overall["mcc"] = ratio((rows * hits - cases * named).sum(axis=0), spread)
        return overall, by_class


def mean_of_defined(values: Floats, weights: Floats | float = 1.0) -> Floats:
    """Over the first axis."""
    return ratio(np.nansum(values * weights, axis=0), (~np.isnan(values) * weights).sum(axis=0))
