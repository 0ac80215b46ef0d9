"""The points of one class's curves, and what each alert threshold would mean on the ward."""

from collections.abc import Iterable

import numpy as np
from msgspec import Struct
from scipy.stats import binomtest
from sklearn.metrics import precision_recall_curve, roc_curve

from inference.evaluation.bootstrap import Estimate, estimate, resamples
from inference.evaluation.statistics import BINS, ratio
from inference.inputs import Floats, Integers

Points = list[tuple[float, float]]

_THRESHOLDS = (0.001, 0.002, 0.005, 0.01, 0.02, 0.05, 0.1, 0.15, 0.2, 0.3, 0.4, 0.5, 0.6, 0.7, 0.8, 0.9)
_MOST_POINTS = 250
_ROWS_IN_BIN = 20
# A threshold that flags more than this share of patients chooses nobody.
_NEARLY_ALL = 0.98


class Bin(Struct, frozen=True, kw_only=True):
    """Rows of similar predicted risk, and the share of them that had the outcome."""

    rows: int
    predicted: float
    observed: Estimate


class Alerts(Struct, frozen=True, kw_only=True):
    """What flagging every probability from `threshold` up would do."""

    threshold: float
    per_100: Estimate | None
    sensitivity: Estimate | None
    specificity: Estimate | None
    ppv: Estimate | None
    npv: Estimate | None


class Curves(Struct, frozen=True, kw_only=True):
    name: str
    prevalence: float
    # (1 - specificity, sensitivity)
    roc: Points
    # (sensitivity, PPV)
    precision_recall: Points
    reliability: list[Bin]
    # (threshold, true alerts less false ones weighted by the threshold's odds, for each patient)
    net_benefit: Points
    alerts: list[Alerts]


def curves_of(
    name: str, truths: Floats, risks: Floats, patients: Integers, thresholds: Iterable[float], seed: int
) -> Curves:
    """`risks` has a row for each repeat. `thresholds` are listed even if they flag all or none."""
    pooled_truths, pooled = np.tile(truths, len(risks)), risks.ravel()
    precision, recall, _ = precision_recall_curve(pooled_truths, pooled)
    plausible = [one for one in _THRESHOLDS if one >= truths.mean() / 10]
    useful = [one for one in plausible if 0 < (pooled >= one).mean() <= _NEARLY_ALL]
    return Curves(
        name=name,
        prevalence=float(truths.mean()),
        roc=roc_points(truths, risks),
        # The last point is no threshold's, but one that scikit-learn adds.
        precision_recall=_thinned(recall[-2::-1], precision[-2::-1]),
        reliability=_reliability(pooled_truths, pooled, len(risks)),
        net_benefit=_net_benefit(pooled_truths, pooled),
        alerts=_alerts(truths, risks, patients, sorted({*useful, *thresholds}), seed),
    )


def roc_points(truths: Floats, risks: Floats) -> Points:
    return _thinned(*roc_curve(np.tile(truths, len(risks)), risks.ravel())[:2])


def _thinned(x: Floats, y: Floats) -> Points:
    """Points evenly spaced along the curve."""
    along = np.concatenate([[0], np.hypot(np.diff(x), np.diff(y)).cumsum()])
    marks = np.linspace(0, along[-1], _MOST_POINTS)
    # The point before each mark too, or a long straight stretch would lose its start.
    after = np.searchsorted(along, marks).clip(max=len(x) - 1)
    kept = np.unique([*after, *(after - 1).clip(0)])
    return list(zip(x[kept].round(4).tolist(), y[kept].round(4).tolist(), strict=True))


def _reliability(truths: Floats, risks: Floats, repeats: int) -> list[Bin]:
    """Bins of about equal size, with Wilson's intervals, which hold also where a bin has no case."""
    count = min(BINS, max(1, len(risks) // repeats // _ROWS_IN_BIN))
    bins = np.searchsorted(np.quantile(risks, np.arange(1, count) / count), risks)
    found = []
    for inside in (bins == index for index in np.unique(bins)):
        rows, share = max(1, round(inside.sum() / repeats)), float(truths[inside].mean())
        low, high = binomtest(round(share * rows), rows).proportion_ci(method="wilson")
        observed = Estimate(share, min(share, float(low)), max(share, float(high)))
        found.append(Bin(rows=rows, predicted=float(risks[inside].mean()), observed=observed))
    return found


def _net_benefit(truths: Floats, risks: Floats) -> Points:
    """Up to the threshold that almost no patient reaches."""
    top = min(0.95, max(float(np.quantile(risks, 0.995)), 2 * truths.mean()))
    thresholds = np.linspace(0, top, 61)
    gains = [(truths[risks >= one] - one).sum() / (1 - one) / len(risks) for one in thresholds]
    return list(zip(thresholds.round(5).tolist(), np.round(gains, 5).tolist(), strict=True))


def _alerts(
    truths: Floats, risks: Floats, patients: Integers, thresholds: list[float], seed: int
) -> list[Alerts]:
    flagged = [(risks >= one).mean(axis=0) for one in thresholds]
    table = np.array([np.ones(len(truths)), truths, *flagged, *(one * truths for one in flagged)])
    sums = np.hstack([table @ weights for weights in resamples(patients, len(truths), seed)])
    rows, cases = sums[:2]
    return [
        Alerts(
            threshold=threshold,
            per_100=estimate(100 * alerts / rows),
            sensitivity=estimate(ratio(hits, cases)),
            specificity=estimate(ratio(rows - cases - alerts + hits, rows - cases)),
            ppv=estimate(ratio(hits, alerts)),
            npv=estimate(ratio(rows - cases - alerts + hits, rows - alerts)),
        )
        for threshold, alerts, hits in zip(thresholds, *np.split(sums[2:], 2), strict=True)
    ]
