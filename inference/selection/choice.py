"""Weighs the candidates' held-out logits, and keeps the blend or one of them.

The best of several figures flatters its winner. So each way of choosing is judged on a fold that had no say
in the choice, and the safer way stands unless the other beats it by more than a standard error.
"""

from collections.abc import Sequence

import numpy as np
from msgspec import Struct
from msgspec.structs import replace

from inference.bundle import Calibration
from inference.inputs import Floats, Integers
from inference.probability import log_loss, log_losses, scaled
from inference.training.cases import Cases
from inference.training.entries import Entry
from inference.training.validation import calibrate, stack
from mappers.task import Shape

# A part that gives less of a blend's spread than this is not worth its time in service.
_LEAST_SHARE = 0.05


class Choice(Struct, frozen=True, kw_only=True):
    # For each entry, as in `Part`. One that is not kept has 0.
    weights: Floats
    shares: Floats
    calibration: Calibration
    # The held-out rows that it rests on, with their calibrated logits.
    rows: Integers
    logits: Floats
    reason: str = ""


def alone(entry: Entry, cases: Cases) -> Choice:
    calibration = calibrate(entry.logits, cases.targets[entry.rows], cases.shape, cases.targets)
    logits = scaled(entry.logits, calibration)
    return Choice(
        weights=np.ones(1), shares=np.ones(1), calibration=calibration, rows=entry.rows, logits=logits
    )


def choose(entries: Sequence[Entry], cases: Cases, seed: int) -> Choice:
    """Only the first entry may have held out fewer than all rows."""
    own, names = entries[0], [entry.part.family for entry in entries]
    if len(entries) == 1:
        return replace(alone(own, cases), reason=f"{names[0]} was the only candidate.")
    if len(own.rows) == len(cases.texts):
        return _among(names, np.array([entry.logits for entry in entries]), own.rows, cases, seed)

    rest = choose(entries[1:], cases, seed)
    rivals = rest.logits[own.rows]
    joint = _among([names[0], "the rivals"], np.array([own.logits, rivals]), own.rows, cases, seed)
    gain, error, (with_own, without) = _gain(joint.logits, rivals, cases.take(own.rows))
    figures = (
        f"{rest.reason} On the {len(own.rows)} rows that {names[0]} held out, the log loss was "
        f"{with_own:.3f} with it and {without:.3f} without (standard error of the gap {error:.4f})"
    )
    if gain <= error or not joint.weights[0]:
        reason = f"{figures}, which is no clear gain, so it is not used."
        return replace(rest, weights=np.r_[0, rest.weights], shares=np.r_[0, rest.shares], reason=reason)
    # The rivals' logits were calibrated already, which now folds into the one calibration of the whole.
    of_own, of_rivals = joint.weights * joint.calibration.slope
    slopes = np.r_[of_own, of_rivals * rest.calibration.slope * rest.weights]
    intercepts = np.add(joint.calibration.intercepts, of_rivals * np.array(rest.calibration.intercepts))
    shares = np.r_[joint.shares[0], joint.shares[1] * rest.shares]
    return _choice(slopes, intercepts, shares, own.rows, joint.logits, f"{figures}, so it is kept.")


def _among(names: Sequence[str], logits: Floats, rows: Integers, cases: Cases, seed: int) -> Choice:
    held_out = cases.take(rows)
    folds, targets = held_out.folds(seed), held_out.targets
    # By way of choosing: the best single candidate, then the blend.
    judged = np.zeros((2, *targets.shape))
    for unseen in (folds == fold for fold in np.unique(folds)):
        for way, (slopes, intercepts) in enumerate(_ways(logits[:, ~unseen], targets[~unseen], cases)):
            judged[way, unseen] = np.tensordot(slopes, logits[:, unseen], 1) + intercepts
    gain, error, (of_best, of_blend) = _gain(judged[0], judged[1], held_out)
    way = 0 if gain > error else 1
    slopes, intercepts = _ways(logits, targets, cases)[way]
    leader = names[int(slopes.argmax())]

    reason = f"On rows that had no say in the choice, blending gave a log loss of {of_blend:.3f} and "
    reason += f"taking the best single candidate {of_best:.3f} (standard error of the gap {error:.4f}). "
    if gain > error:
        reason += f"That is a clear lead, so {leader} is kept alone."
    elif np.count_nonzero(slopes) == 1:
        reason += f"The blend gave all its weight to {leader}."
    else:
        reason += "The blend is kept" + (", since so small a lead is within chance." if gain > 0 else ".")
    return _choice(slopes, intercepts, slopes * _spreads(logits, cases.shape), rows, judged[way], reason)


def _ways(logits: Floats, targets: Floats, cases: Cases) -> list[tuple[Floats, Floats]]:
    """The slopes and intercepts of the best single candidate on these rows, and of the blend."""
    calibrations = [calibrate(own, targets, cases.shape, cases.targets) for own in logits]
    slopes = np.array([one.slope for one in calibrations])
    intercepts = np.array([one.intercepts for one in calibrations])
    # Calibrated first, so that equal weights mean equal trust.
    singles = logits * slopes[:, None, None] + intercepts[:, None]
    best = np.eye(len(logits))[np.argmin([log_loss(own, targets, cases.shape) for own in singles])]
    single = best * slopes, best @ intercepts

    weights, shifts = stack(singles, targets, cases.shape, cases.targets)
    shares = weights * _spreads(singles, cases.shape)
    kept = shares > _LEAST_SHARE * shares.sum()
    if kept.sum() > 1 and weights[~kept].any():
        weights = np.zeros(len(logits))
        weights[kept], shifts = stack(singles[kept], targets, cases.shape, cases.targets)
    if kept.sum() == 1:
        return [single, (kept * slopes, kept @ intercepts)]
    return [single, (weights * slopes, shifts + weights @ intercepts) if weights.any() else single]


def _spreads(logits: Floats, shape: Shape) -> Floats:
    """How far each candidate's logits move the probabilities."""
    centred = logits - logits.mean(axis=1, keepdims=True)
    if shape == "multiclass":
        centred -= centred.mean(axis=2, keepdims=True)
    spreads: Floats = centred.std(axis=(1, 2)) + 1e-12
    return spreads


def _choice(
    slopes: Floats, intercepts: Floats, shares: Floats, rows: Integers, logits: Floats, reason: str
) -> Choice:
    return Choice(
        weights=slopes / slopes.sum(),
        shares=shares / shares.sum(),
        calibration=Calibration(slope=float(slopes.sum()), intercepts=tuple(intercepts.tolist())),
        rows=rows,
        logits=logits,
        reason=reason,
    )


def _gain(logits: Floats, others: Floats, cases: Cases) -> tuple[float, float, Floats]:
    """How much lower the first's log loss is, its standard error over patients, and both losses."""
    losses = np.array([log_losses(one, cases.targets, cases.shape) for one in (logits, others)])
    gains = losses[1] - losses[0]
    error = np.linalg.norm(np.bincount(cases.groups, gains - gains.mean())) / len(gains)
    return float(gains.mean()), float(error), losses.mean(axis=1)
