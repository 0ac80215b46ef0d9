"""What held-out rows are used for: calibration, the choice of an epoch, and the manifest's metrics."""

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from inference.bundle import Calibration
from inference.inputs import Floats
from inference.probability import log_loss, prior_logits, probabilities
from mappers.task import Shape


def calibrate(logits: Floats, targets: Floats, shape: Shape, prevalence: Floats) -> Calibration:
    """Platt scaling, with one slope and an intercept for each class.

    `prevalence` holds the targets of all rows. Shrinking a useless model's logits then ends at the true
    share of each class, and a class with no held-out case stays near it.
    """
    centre, prior = logits.mean(axis=0), prior_logits(prevalence, shape)

    def objective(point: Floats) -> tuple[float, Floats]:
        slope, shifts = point[0], point[1:]
        spread = logits - centre
        scaled = slope * spread + prior + shifts
        error = probabilities(scaled, shape) - targets
        # Weak priors keep rows that separate perfectly from giving certainty.
        loss = log_loss(scaled, targets, shape) * len(logits) + (slope - 1) ** 2 / 2 + shifts @ shifts / 20
        return loss, np.array([(error * spread).sum() + slope - 1, *(error.sum(axis=0) + shifts / 10)])

    start = np.array([1.0, *np.zeros(len(prior))])
    bounds = [(0.05, None), *[(None, None)] * len(prior)]
    slope, *shifts = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds).x
    return Calibration(slope=float(slope), intercepts=tuple((prior + shifts - slope * centre).tolist()))


def best_mcc(logits: Floats, targets: Floats, shape: Shape) -> float:
    """Matthews correlation at the best threshold, since a rare outcome seldom reaches a risk of a half."""
    if shape == "multiclass":
        return float(matthews_corrcoef(targets.argmax(axis=1), logits.argmax(axis=1)))
    ranked = np.take_along_axis(targets, np.argsort(-logits, axis=0, kind="stable"), axis=0)
    rows, cases, flagged = len(ranked), ranked.sum(axis=0), np.arange(1, len(ranked) + 1)[:, None]
    spread = np.sqrt(cases * (rows - cases) * flagged * (rows - flagged))
    return float(
        ((rows * ranked.cumsum(axis=0) - flagged * cases) / np.maximum(spread, 1)).max(axis=0).mean()
    )


def metrics(risks: Floats, targets: Floats, shape: Shape) -> dict[str, float]:
    """AUROC is the mean over the classes that have rows on both sides."""
    found = {"brier": float(((risks - targets) ** 2).mean())}
    if (varied := targets.min(axis=0) < targets.max(axis=0)).any():
        pairs = zip(targets.T[varied], risks.T[varied], strict=True)
        found["auroc"] = float(np.mean([roc_auc_score(*pair) for pair in pairs]))
    if shape == "multiclass":
        hits = np.take_along_axis(targets, np.argsort(-risks, axis=1), axis=1)
        found |= {"top1": float(hits[:, 0].mean()), "top3": float(hits[:, :3].sum(axis=1).mean())}
    return found
