import json

import msgspec
import numpy as np
import pytest
from scipy import stats
from scipy.special import expit, logit, softmax
from sklearn import metrics as sk
from sklearn.calibration import calibration_curve
from sklearn.linear_model import LogisticRegression

from inference.evaluation.metrics import Performance, compare, compare_splits, measure, point_metrics
from inference.evaluation.statistics import Statistics
from mappers.errors import ChartriskError


def binary(rows=400, seed=0, noise=0.0):
    chance = np.random.default_rng(seed)
    logits = chance.normal(-1, 1.5, rows)
    truths = (chance.random(rows) < expit(logits)).astype(int)
    # Rounded, so that scores tie.
    return truths, expit(logits + chance.normal(0, noise, rows)).round(2).clip(0.01, 0.99)


def multiclass(rows=300, classes=6):
    chance = np.random.default_rng(1)
    risks = softmax(chance.normal(0, 1.5, (rows, classes)) - [0, 0, 0, 1, 2, 4], axis=1)
    return np.array([chance.choice(classes, p=row) for row in softmax(np.log(risks) / 2, axis=1)]), risks


def test_binary_metrics_agree_with_scikit_learn():
    truths, risks = binary(noise=1)
    named = risks >= 0.5
    observed, stated = calibration_curve(truths, risks, n_bins=10)
    sizes = np.bincount(np.searchsorted(np.linspace(0, 1, 11)[1:-1], risks))
    refit = LogisticRegression(C=np.inf, tol=1e-10).fit(logit(risks)[:, None], truths)
    found = point_metrics(truths, risks)
    assert expit(logit(risks) + found.pop("calibration_intercept")).sum() == pytest.approx(truths.sum())
    assert found == pytest.approx(
        {
            "auroc": sk.roc_auc_score(truths, risks),
            "auprc": sk.average_precision_score(truths, risks),
            "accuracy": sk.accuracy_score(truths, named),
            "precision": sk.precision_score(truths, named),
            "recall": sk.recall_score(truths, named),
            "specificity": sk.recall_score(truths, named, pos_label=0),
            "f1": sk.f1_score(truths, named),
            "mcc": sk.matthews_corrcoef(truths, named),
            "brier": sk.brier_score_loss(truths, risks),
            "ece": np.average(np.abs(observed - stated), weights=sizes[sizes > 0]),
            "observed_expected": truths.sum() / risks.sum(),
            "calibration_slope": refit.coef_[0, 0],
        }
    )


def averages(truths, named, targets, risks):
    expected = {}
    for prefix, average in (("", "macro"), ("weighted_", "weighted")):
        scores = sk.precision_recall_fscore_support(truths, named, average=average, zero_division=np.nan)
        expected |= {prefix + name: scores[at] for at, name in enumerate(("precision", "recall", "f1"))}
        expected[f"{prefix}auroc"] = sk.roc_auc_score(targets, risks, average=average)
        expected[f"{prefix}auprc"] = sk.average_precision_score(targets, risks, average=average)
    return expected


def test_multiclass_metrics_agree_with_scikit_learn():
    truths, risks = multiclass()
    named, targets = risks.argmax(axis=1), np.eye(6)[truths]
    expected = averages(truths, named, targets, risks) | {
        "accuracy": sk.accuracy_score(truths, named),
        "top3": sk.top_k_accuracy_score(truths, risks, k=3),
        "mcc": sk.matthews_corrcoef(truths, named),
        "brier": sk.brier_score_loss(truths, risks),
    }
    found = measure(targets, risks, range(300), shape="multiclass", classes="abcdef")
    assert {name: found.metrics[name].value for name in expected} == pytest.approx(expected)
    recalls = [one.metrics["recall"].value for one in found.classes]
    assert recalls == pytest.approx(sk.recall_score(truths, named, average=None))
    assert found.baselines["commonest class"]["accuracy"].value == np.bincount(truths).max() / 300


def test_multilabel_metrics_agree_with_scikit_learn():
    truths, risks = np.stack([binary(seed=seed) for seed in range(3)], axis=-1)
    named = risks >= 0.5
    expected = averages(truths, named, truths, risks) | {
        "accuracy": 1 - sk.hamming_loss(truths, named),
        "exact_match": sk.accuracy_score(truths, named),
    }
    found = point_metrics(truths, risks, "multilabel")
    assert {name: found[name] for name in expected} == pytest.approx(expected)


def test_a_resample_scores_as_its_rows_would_if_repeated():
    truths, risks = binary()
    weights = np.random.default_rng(0).poisson(1, len(truths))
    found, _ = Statistics(truths[:, None] * 1.0, risks[:, None], "binary", 0.5)(weights[:, None] * 1.0)
    for name, value in point_metrics(truths.repeat(weights), risks.repeat(weights)).items():
        assert found[name][0] == pytest.approx(value, abs=0.03 if name.startswith("calibration") else 1e-9)


def test_always_answering_yes_gets_the_f1_that_its_prevalence_gives():
    baselines = measure([1] * 370 + [0] * 170, [0.5] * 540, range(540)).baselines
    assert baselines["yes"]["f1"].value == pytest.approx(0.813, abs=5e-4)
    assert baselines["no"]["precision"] is None


def test_undefined_metrics_are_none_and_survive_json():
    found = measure([0] * 20, np.linspace(0, 0.4, 20), range(20), ages=[3] * 19 + [None], sexes=["f"] * 20)
    undefined = {name for name, value in found.metrics.items() if value is None}
    assert undefined >= {"auroc", "auprc", "precision", "recall", "f1", "mcc", "calibration_slope"}
    assert found.metrics["specificity"].low is None
    text = msgspec.json.encode(found)
    assert msgspec.json.decode(text, type=Performance) == found
    assert [(one["name"], one["rows"]) for one in json.loads(text)["subgroups"]] == [
        ("1 to 4", 19),
        ("unknown", 1),
        ("f", 20),
    ]


def test_an_interval_is_as_wide_as_theory_says_and_repeats_with_its_seed():
    truths, risks = binary(2000)
    found = measure(truths, risks, range(2000)).metrics
    accuracy = found["accuracy"]
    error = np.sqrt(accuracy.value * (1 - accuracy.value) / 2000)
    assert accuracy.high - accuracy.low == pytest.approx(2 * 1.96 * error, rel=0.1)
    assert found["calibration_slope"].low < 1 < found["calibration_slope"].high
    assert found == measure(truths, risks, range(2000)).metrics


def test_copies_of_a_patients_row_and_repeats_do_not_narrow_an_interval():
    truths, risks = binary(200)
    once = msgspec.structs.astuple(measure(truths, risks, range(200)).metrics["auroc"])
    copied = measure(truths.repeat(5), risks.repeat(5), np.arange(200).repeat(5))
    repeated = measure(truths, np.stack([risks[:, None]] * 3), range(200))
    assert msgspec.structs.astuple(copied.metrics["auroc"]) == pytest.approx(once)
    assert msgspec.structs.astuple(repeated.metrics["auroc"]) == pytest.approx(once)


def test_a_subgroup_is_measured_on_its_own_rows():
    truths, risks = binary()
    found = measure(truths, risks, range(400), ages=[17.9, 18] * 200).subgroups
    assert [one.name for one in found] == ["12 to 17", "18 to 44"]
    assert found[1].metrics["auroc"].value == pytest.approx(sk.roc_auc_score(truths[1::2], risks[1::2]))


def test_a_paired_comparison_tells_a_worse_model_from_an_equal_one():
    truths, good = binary(1000)
    worse = compare(truths, good, binary(1000, noise=1.5)[1], range(1000))["auroc"]
    equal = compare(truths, good, binary(1000, noise=0.02)[1], range(1000))["auroc"]
    assert worse.low > 0
    assert worse.p < 0.01
    assert equal.low < 0 < equal.high
    assert equal.p > 0.05


def test_overlapping_splits_widen_the_t_test():
    first, second = np.random.default_rng(0).normal([[0.81], [0.80]], 0.015, (2, 50)).tolist()
    plain = stats.ttest_rel(first, second)
    assert compare_splits(first, second, 0).p == pytest.approx(plain.pvalue)
    corrected = 2 * stats.t(49).sf(plain.statistic / np.sqrt(1 + 50 / 4))
    assert compare_splits(first, second, 1 / 4).p == pytest.approx(corrected)
    assert plain.pvalue < 0.05 < corrected
    assert compare_splits([0.8, None], [0.7, 0.6], 1) is None


@pytest.mark.parametrize(
    ("truths", "risks"), [([], []), ([0, 1], [0.5]), ([0, 2], [0.1, 0.2]), ([0, 1], [0.1, np.nan])]
)
def test_wrong_input_is_refused(truths, risks):
    with pytest.raises(ChartriskError):
        measure(truths, risks, range(len(truths)))
