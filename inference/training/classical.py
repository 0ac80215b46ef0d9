"""Fits the classical models, one class against the rest, and takes the arrays out of the estimators."""

import warnings
from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.ensemble import AdaBoostClassifier, GradientBoostingClassifier
from sklearn.exceptions import ConvergenceWarning
from sklearn.linear_model import LogisticRegression
from sklearn.naive_bayes import BernoulliNB
from sklearn.neural_network import MLPClassifier
from sklearn.svm import LinearSVC
from sklearn.tree import DecisionTreeClassifier

from inference.design import Design, Learner
from inference.inputs import Floats
from inference.models.classical import Arrays, Classical, Features
from inference.models.forest import Forests
from inference.probability import prior_logits
from inference.training.cases import Cases
from inference.training.run import Run

_TREES = 100


def fit_classical(cases: Cases, held_out: Cases, design: Design, run: Run) -> tuple[Classical, Floats]:
    """Returns the model and its logits for the held-out rows."""
    run.report(0, 1)
    features = Features.fit(cases.texts, cases.labs, design)
    rows = features.matrix(features.encode(cases.texts), cases.labs)
    if design.learner == "lightgbm":
        model = Classical(
            features, Forests.fit(rows, cases.targets, cases.folds(run.seed), cases.shape, run.seed)
        )
    else:
        model = Classical(features, fit_arrays(design.learner, rows, cases.targets, run.seed))
    run.report(1, 1)
    return model, model.logits(model.encode(held_out.texts), held_out.labs)


def estimator(learner: Learner, seed: int) -> Any:
    return {
        "logistic": LogisticRegression(C=10, max_iter=300),
        "svm": LinearSVC(C=0.5, random_state=seed),
        "naive_bayes": BernoulliNB(),
        "mlp": MLPClassifier(
            (64,), alpha=0.03, batch_size="auto", learning_rate_init=0.005, max_iter=60, random_state=seed
        ),
        "adaboost": AdaBoostClassifier(
            DecisionTreeClassifier(max_depth=2, max_features=0.3), n_estimators=_TREES, random_state=seed
        ),
        "gbdt": GradientBoostingClassifier(
            n_estimators=_TREES, max_features=0.3, init="zero", random_state=seed
        ),
    }[learner]


def fit_arrays(learner: Learner, rows: Any, targets: Floats, seed: int) -> Arrays:
    """A class whose target never varies has no estimator, and keeps its share as a constant."""
    varied = targets.min(axis=0) < targets.max(axis=0)
    with warnings.catch_warnings():
        # The limits on iterations are meant: they bound the time, and regularise the MLP.
        warnings.simplefilter("ignore", ConvergenceWarning)
        if learner == "mlp":
            arrays = _mlp(estimator(learner, seed).fit(rows, targets[:, varied].squeeze()))
        else:
            fitted = [estimator(learner, seed).fit(rows, column) for column in targets.T[varied]]
            arrays = {"naive_bayes": _bayes, "adaboost": _adaboost, "gbdt": _gbdt}.get(learner, _linear)(
                fitted
            )
    weights, bias = np.zeros((len(arrays["weights"]), len(varied))), prior_logits(targets, "multilabel")
    weights[:, varied], bias[varied] = arrays["weights"], arrays["bias"]
    return arrays | {"weights": weights, "bias": bias}


def _linear(models: Sequence[Any]) -> Arrays:
    return {
        "weights": np.array([model.coef_[0] for model in models]).T,
        "bias": np.array([model.intercept_[0] for model in models]),
    }


def _mlp(model: Any) -> Arrays:
    (hidden, weights), (hidden_bias, bias) = model.coefs_, model.intercepts_
    return {"hidden": hidden, "hidden_bias": hidden_bias, "weights": weights, "bias": bias}


def _bayes(models: Sequence[Any]) -> Arrays:
    """Bernoulli naive Bayes is linear in which terms are present and which labs are above the median."""
    present = np.array([model.feature_log_prob_ for model in models])
    absent = np.log1p(-np.exp(present))
    priors = np.array([model.class_log_prior_ for model in models]) + absent.sum(axis=2)
    weights = np.diff(present - absent, axis=1)[:, 0].T
    return {
        "binarize": np.array([models[0].binarize]),
        "weights": weights,
        "bias": priors[:, 1] - priors[:, 0],
    }


def _adaboost(models: Sequence[Any]) -> Arrays:
    forests = []
    for model in models:
        votes = 2 * model.estimator_weights_ / model.estimator_weights_.sum()
        # Boosting ends early on a perfect fit, which leaves fewer trees than votes.
        pairs = zip(model.estimators_, votes, strict=False)
        forests.append(
            [(each.tree_, vote * (2 * each.tree_.value[:, 0].argmax(axis=1) - 1)) for each, vote in pairs]
        )
    return _trees(forests)


def _gbdt(models: Sequence[Any]) -> Arrays:
    return _trees(
        [
            [
                (each.tree_, model.learning_rate * each.tree_.value[:, 0, 0])
                for each in model.estimators_[:, 0]
            ]
            for model in models
        ]
    )


def _trees(forests: Sequence[Sequence[tuple[Any, Floats]]]) -> Arrays:
    """Joins each class's trees, with the value of every node. Node 0 is a leaf of 0 that fills the gaps."""
    roots = np.zeros((len(forests), _TREES), np.int64)
    nodes: list[tuple[Any, ...]] = [([0], [0.0], [[0, 0]], [0.0])]
    start = 1
    for row, forest in enumerate(forests):
        for column, (tree, values) in enumerate(forest):
            roots[row, column] = start
            children = np.stack([tree.children_left, tree.children_right], axis=1)
            children = np.where(children < 0, np.arange(tree.node_count)[:, None], children)
            nodes.append((np.maximum(tree.feature, 0), tree.threshold, children + start, values))
            start += tree.node_count
    joined = zip(("feature", "threshold", "children", "value"), zip(*nodes, strict=True), strict=True)
    arrays = {name: np.concatenate(parts) for name, parts in joined}
    return arrays | {"roots": roots, "weights": np.eye(len(forests)), "bias": np.zeros(len(forests))}
