"""Fits the rivals' heads. Each takes a fixed number of steps, so none needs rows to stop on."""

from typing import Any

import numpy as np
from msgspec import Struct
from scipy import sparse
from scipy.optimize import minimize

from inference.design import Design
from inference.inputs import Floats
from inference.models.forest import start_booster
from inference.models.rivals.heads import Arrays, Head, Kernel, Trees, waves
from inference.models.rivals.terms import tfidf
from inference.probability import log_loss, prior_logits, probabilities
from mappers.task import Shape

_STEPS = 40
# Many rows take fewer waves, which bounds the memory.
_MOST_WAVES, _FEWEST_WAVES, _WAVE_CELLS = 2048, 512, 50_000_000
# Of a sparse kernel: the most labs in one wave, and the degrees of freedom of its frequency.
_LABS_IN_WAVE, _TAILS = 6, 5
# The prior variance of the logit that each kind of feature gives.
_TERM_VARIANCE, _SENTENCE_VARIANCE, _LAB_VARIANCE = 8.0, 10.0, 3.0
# The inverse of the kernel's length, for a stream whose rows lie at a distance of 1 from their mean.
_SHARPNESS = 0.65
_BAYES_SMOOTHING = 0.03
_MOST_ROUNDS, _MOST_TREES = 300, 1500


class Rows(Struct, frozen=True, kw_only=True):
    # Counts of terms if there is an `idf`, else sentence vectors. An unread stream has no columns.
    text: Any
    idf: Floats | None
    labs: Floats
    targets: Floats
    shape: Shape


def fit_head(rows: Rows, design: Design, seed: int) -> Head:
    if design.learner in ("kernel", "sparse_kernel"):
        return Kernel(_kernel(rows, design.learner == "sparse_kernel", seed))
    if design.learner == "bayes":
        return Kernel(_bayes(rows))
    return Trees(_trees(rows, design.learner == "random_trees", seed))


def _kernel(rows: Rows, is_sparse: bool, seed: int) -> Arrays:
    arrays: Arrays = {}
    blocks: dict[str, tuple[Any, float]] = {}
    streams = [(rows.labs, _lab_relevance(rows.labs, rows.targets))] if rows.labs.size else []
    if rows.idf is not None:
        arrays["idf"] = rows.idf * _term_relevance(rows.text, rows.targets)
        blocks["term_weights"] = tfidf(rows.text, arrays["idf"]), _TERM_VARIANCE
    elif rows.text.size:
        streams.insert(0, (rows.text, np.ones(rows.text.shape[1])))
    if streams:
        values = np.hstack([stream for stream, _ in streams], dtype=np.float32)
        scales = [weight / np.sqrt(max(stream.var(axis=0) @ weight**2, 1e-6)) for stream, weight in streams]
        scale, chance = np.concatenate(scales), np.random.default_rng(seed)
        count = min(_MOST_WAVES, max(_FEWEST_WAVES, _WAVE_CELLS // len(values)))
        draws = chance.normal(0, _SHARPNESS, (len(scale), count))
        if is_sparse:
            draws *= _few_at_a_time(values.var(axis=0) * scale**2 + 1e-9, count, chance)
        arrays["centre"] = values.mean(axis=0)
        arrays["frequencies"] = (draws * scale[:, None]).astype(np.float32)
        variance = _LAB_VARIANCE if values.shape == rows.labs.shape else _SENTENCE_VARIANCE
        blocks["weights"] = waves(values - arrays["centre"], arrays["frequencies"]), variance
    return arrays | _logistic(blocks, rows.targets, rows.shape)


def _few_at_a_time(energy: Floats, count: int, chance: np.random.Generator) -> Floats:
    """Factors that leave each wave a few labs, drawn by their energy, and make some waves far sharper."""
    ranks = np.argsort(np.argsort(-np.log(energy)[:, None] - chance.gumbel(size=(len(energy), count)), 0), 0)
    chosen = ranks < chance.integers(1, _LABS_IN_WAVE + 1, count)
    factors: Floats = chosen / np.sqrt(energy @ chosen * chance.chisquare(_TAILS, count) / _TAILS)
    return factors


def _term_relevance(counts: Any, targets: Floats) -> Floats:
    """Grows with how far from chance a term's presence is, in the class where it is farthest."""
    present, share = counts.sign(), (targets.sum(axis=0) + 0.5) / (len(targets) + 1)
    spread = present.getnnz(axis=0)[:, None]
    scores = np.abs(present.T @ targets - spread * share) / np.sqrt((spread + 2) * share * (1 - share))
    relevance: Floats = np.sqrt(scores.max(axis=1))
    return relevance


def _lab_relevance(labs: Floats, targets: Floats) -> Floats:
    """Grows with how well a value, or its distance from the middle, goes with the outcome."""
    centred = labs - labs.mean(axis=0)
    correlations = [_standard(form).T @ _standard(targets) / len(labs) for form in (centred, centred**2)]
    relevance: Floats = (np.square(correlations).sum(axis=0).mean(axis=1) + 1 / len(labs)) ** 0.25
    return relevance


def _standard(columns: Floats) -> Floats:
    standard: Floats = (columns - columns.mean(axis=0)) / np.maximum(columns.std(axis=0), 1e-6)
    return standard


def _logistic(blocks: dict[str, tuple[Any, float]], targets: Floats, shape: Shape) -> Arrays:
    """Logistic regression for any shape of outcome, with a Gaussian prior on each block's weights.

    scikit-learn's has one penalty for all columns, and no answer for a class that these rows lack.
    """
    prior = prior_logits(targets, shape)
    features = [block for block, _ in blocks.values()]
    means = [np.asarray(block.mean(axis=0)).ravel() for block in features]
    scales = [np.float32(variance**0.5) for _, variance in blocks.values()]
    ends = np.cumsum([len(mean) for mean in means])

    def unpack(point: Floats) -> tuple[list[Any], Floats]:
        *parts, shift = np.split(point.reshape(-1, len(prior)).astype(np.float32), ends)
        weights = [part * scale for part, scale in zip(parts, scales, strict=True)]
        # As if the columns were centred, which takes far fewer steps.
        return weights, prior + shift[0] - sum(map(np.matmul, means, weights))

    def objective(point: Floats) -> tuple[float, Floats]:
        weights, bias = unpack(point)
        logits = sum(block @ own for block, own in zip(features, weights, strict=True)) + bias
        error = (probabilities(logits, shape) - targets).astype(np.float32)
        total = error.sum(axis=0)
        slopes = [
            (block.T @ error - np.outer(mean, total)) * scale
            for block, mean, scale in zip(features, means, scales, strict=True)
        ]
        loss = log_loss(logits, targets, shape) * len(targets) + point @ point / 2
        return float(loss), np.vstack([*slopes, total]).ravel() + point

    start = np.zeros((ends[-1] + 1) * len(prior))
    options = {"maxiter": _STEPS, "maxcor": 5, "ftol": 1e-5}
    weights, bias = unpack(minimize(objective, start, jac=True, method="L-BFGS-B", options=options).x)
    return dict(zip(blocks, weights, strict=True)) | {"bias": bias}


def _bayes(rows: Rows) -> Arrays:
    """Multinomial naive Bayes on TF-IDF, smoothed towards each term's share of all text."""
    idf = np.asarray(rows.idf)
    terms = tfidf(rows.text, idf).T
    overall = np.asarray(terms.sum(axis=1))
    extra = _BAYES_SMOOTHING * (1 + len(overall) * overall / max(overall.sum(), 1e-6)) / 2

    def log_shares(targets: Floats) -> Floats:
        sums = terms @ targets + extra
        shares: Floats = np.log(sums / sums.sum(axis=0))
        return shares

    others = np.ones_like(rows.targets[:, :1]) if rows.shape == "multiclass" else 1 - rows.targets
    weights = log_shares(rows.targets) - log_shares(others)
    # No prior: rows of length 1 put the evidence on a scale of its own, and calibration adds the shares.
    return {"idf": idf, "term_weights": weights, "bias": np.zeros(weights.shape[1])}


def _trees(rows: Rows, at_random: bool, seed: int) -> Arrays:
    """Bagged boosting. Thresholds drawn at random give smoother trees, which few rows favour."""
    count, classes = rows.targets.shape
    prior = prior_logits(rows.targets, rows.shape)
    arrays: Arrays = {"bias": prior}
    features: Any = rows.labs.astype(np.float32)
    # The sum of the learning rates. More rows bear more, and so do weaker trees and sparser columns.
    reach = count ** (1 / 3) * (0.9 if at_random else 0.5)
    settings: dict[str, Any] = {"feature_fraction_bynode": 0.3}
    if rows.idf is not None:
        arrays["idf"] = rows.idf
        features = sparse.hstack([tfidf(rows.text, rows.idf.astype(np.float32)), features], format="csr")
        settings = {"feature_fraction": 0.3, "feature_fraction_bynode": 1, "min_data_in_leaf": 5}
        reach *= 2
    rounds = min(_MOST_ROUNDS, max(30, _MOST_TREES // classes))
    settings |= {"extra_trees": at_random, "bagging_fraction": 0.7, "bagging_freq": 1}
    settings |= {"num_class": classes, "learning_rate": min(0.3, reach / rounds), "seed": seed}
    if at_random and count > 3000:
        settings["num_leaves"] = 16

    def objective(scores: Floats, _: object) -> tuple[Floats, Floats]:
        risks = probabilities(scores.reshape(count, classes) + prior, rows.shape)
        return (risks - rows.targets).reshape(scores.shape), (risks * (1 - risks)).reshape(scores.shape)

    booster = start_booster(features, settings)
    for _ in range(rounds):
        booster.update(fobj=objective)
    return arrays | {"trees": np.frombuffer(booster.model_to_string().encode(), np.uint8)}
