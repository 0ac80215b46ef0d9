"""What held-out rows are used for: calibration, blending, the choice of an epoch, and metrics."""

import numpy as np
from scipy.optimize import minimize
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from inference.bundle import Calibration
from inference.inputs import Floats
from inference.probability import log_loss, prior_logits, probabilities
from mappers.task import Shape

# Pulls a blend's weights towards each other, as a prior whose standard deviation is a quarter.
_EVENNESS = 16


def calibrate(logits: Floats, targets: Floats, shape: Shape, prevalence: Floats) -> Calibration:
    """Platt scaling, with one slope and an intercept for each class."""
    slopes, intercepts = stack(logits[None], targets, shape, prevalence)
    return Calibration(slope=float(slopes[0]), intercepts=tuple(intercepts.tolist()))


def stack(logits: Floats, targets: Floats, shape: Shape, prevalence: Floats) -> tuple[Floats, Floats]:
    """A weight for each model along the first axis, none negative, and an intercept for each class.

    `prevalence` holds the targets of all rows. Shrinking a useless model's logits then ends at the true
    share of each class, and a class with no held-out case stays near it.
    """
    count, centres, prior = len(logits), logits.mean(axis=1), prior_logits(prevalence, shape)
    spreads = (logits - centres[:, None]).reshape(count, -1)

    def objective(point: Floats) -> tuple[float, Floats]:
        weights, shifts = point[:count], point[count:]
        blended = (weights @ spreads).reshape(targets.shape) + prior + shifts
        error = probabilities(blended, shape) - targets
        # Weak priors keep rows that separate perfectly from giving certainty.
        excess, uneven = weights.sum() - 1, weights - weights.mean()
        penalty = (excess**2 + _EVENNESS * uneven @ uneven + shifts @ shifts / 10) / 2
        slopes = spreads @ error.ravel() + excess + _EVENNESS * uneven
        loss = log_loss(blended, targets, shape) * len(targets) + penalty
        return loss, np.concatenate([slopes, error.sum(axis=0) + shifts / 10])

    start = np.concatenate([np.full(count, 1 / count), np.zeros(len(prior))])
    bounds = [(0.05 if count == 1 else 0, None)] * count + [(None, None)] * len(prior)
    point = minimize(objective, start, jac=True, method="L-BFGS-B", bounds=bounds, options={"maxiter": 50}).x
    return point[:count], prior + point[count:] - point[:count] @ centres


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


def metrics(logits: Floats, targets: Floats, shape: Shape) -> dict[str, float]:
    """AUROC is the mean over the classes that have rows on both sides."""
    risks = probabilities(logits, shape)
    found = {"log_loss": log_loss(logits, targets, shape), "brier": float(((risks - targets) ** 2).mean())}
    if (varied := targets.min(axis=0) < targets.max(axis=0)).any():
        pairs = zip(targets.T[varied], risks.T[varied], strict=True)
        found["auroc"] = float(np.mean([roc_auc_score(*pair) for pair in pairs]))
    if shape == "multiclass":
        hits = np.take_along_axis(targets, np.argsort(-risks, axis=1), axis=1)
        found |= {"top1": float(hits[:, 0].mean()), "top3": float(hits[:, :3].sum(axis=1).mean())}
    return found
