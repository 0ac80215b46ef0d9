import random

import msgspec
import numpy as np
import pytest
import torch
from sklearn.metrics import matthews_corrcoef, roc_auc_score

from inference.models.classical import decide
from inference.models.forest import Forests
from inference.models.hub import default_encoder
from inference.probability import calibrated
from inference.training.cases import Cases
from inference.training.classical import estimator, fit_arrays
from inference.training.neural import focal_loss
from inference.training.text import augmented
from inference.training.validation import best_mcc, calibrate
from mappers.errors import ChartriskError, SettingsError
from mappers.streams import Example, Streams
from tests.inference.cohort import CLASSES, INPUTS, auroc, cohort, risks, streams, trained

replace = msgspec.structs.replace


class Interrupted(Exception):
    pass


@pytest.mark.parametrize("family", ["attentive_fusion", "textcnn", "abilstm_dae", "tabular_text", "lightgbm"])
def test_shuffled_labels_give_chance(family):
    def shuffled(examples):
        labels = random.Random(5).sample([example.labels for example in examples], len(examples))
        return [replace(example, labels=label) for example, label in zip(examples, labels, strict=True)]

    bundle = trained(shuffled(cohort(400)), family, options={"members": 1})
    assert bundle.manifest.validation["auroc"] < 0.68
    assert auroc(bundle, shuffled(cohort(500, seed=1))) == pytest.approx(0.5, abs=0.08)
    assert risks(bundle, [example.streams for example in cohort(seed=1)]).std() < 0.12


@pytest.mark.parametrize("family", ["attentive_fusion", "textcnn", "tabular_text"])
def test_a_resumed_run_equals_an_unbroken_one(family, tmp_path):
    def run(steps, stop=None, **others):
        def progress(stage, done, total):
            if stage.endswith("2 of 2") and done == stop:
                raise Interrupted
            steps.append(done)

        options = {"members": 2, "epochs": 3, "batch_size": 8}
        return trained(cohort(60), family, options=options, progress=progress, **others)

    all_steps, later_steps = [], []
    unbroken = run(all_steps)
    with pytest.raises(Interrupted):
        run([], stop=15, checkpoints=tmp_path)
    assert run(later_steps, checkpoints=tmp_path).version == unbroken.version
    assert len(later_steps) < len(all_steps) / 2


def test_checkpoints_of_other_data_are_not_resumed_and_a_damaged_one_is_named(tmp_path):
    options = {"members": 1, "epochs": 2}
    trained(cohort(60), "tabular", options=options, checkpoints=tmp_path)
    other = trained(cohort(60, seed=1), "tabular", options=options, checkpoints=tmp_path)
    assert other.version == trained(cohort(60, seed=1), "tabular", options=options).version
    for path in tmp_path.iterdir():
        path.write_bytes(path.read_bytes()[:100])
    with pytest.raises(ChartriskError, match=r"checkpoint .* is damaged"):
        trained(cohort(60), "tabular", options=options, checkpoints=tmp_path)


def test_the_seed_decides_the_model():
    first, again, other = (
        trained(cohort(60), "tabular", options={"epochs": 1}, seed=seed) for seed in (1, 1, 2)
    )
    assert first.version == again.version
    assert first.files["members/0/weights.safetensors"] != other.files["members/0/weights.safetensors"]


def test_training_stops_early():
    steps = []
    trained(
        cohort(), "tabular", options={"members": 1, "epochs": 500}, progress=lambda *step: steps.append(step)
    )
    assert len(steps) < steps[-1][2] / 10
    assert steps[-1][1] == steps[-1][2]


def test_a_group_lies_in_one_fold_and_every_fold_has_cases():
    examples = [replace(example, group=str(number // 3)) for number, example in enumerate(cohort(300))]
    cases = Cases.of(examples, "binary", CLASSES["binary"], INPUTS)
    folds = cases.folds(seed=0)
    assert (folds.reshape(-1, 3) == folds[::3, None]).all()
    with_event = np.bincount(folds[::3], cases.targets.reshape(-1, 3).max(axis=1))
    assert np.ptp(with_event) <= 1


def test_undersampling_is_recalibrated_to_the_true_prevalence():
    rows = cohort(1500, text=False)
    examples = [row for number, row in enumerate(rows) if not row.labels or number % 5 == 0]
    bundle = trained(examples, "abilstm_dae", options={"members": 1})
    prevalence = np.mean([len(example.labels) for example in examples])
    assert risks(bundle, [example.streams for example in examples]).mean() == pytest.approx(
        prevalence, abs=0.02
    )


def test_calibration_undoes_overconfidence_and_a_wrong_base_rate():
    draw = np.random.default_rng(0)
    true = draw.normal(-2, 1, (5000, 1))
    risk = 1 / (1 + np.exp(-true))
    targets = (draw.random(true.shape) < risk).astype(float)
    found = calibrated(3 * true + 4, "binary", calibrate(3 * true + 4, targets, "binary", targets))
    assert np.abs(found - risk).mean() < 0.01


def test_a_training_rows_leaves_come_from_trees_that_never_saw_it():
    draw = np.random.default_rng(0)
    labs = draw.normal(size=(400, 20))
    targets = (labs[:, :1] + 1.5 * draw.normal(size=(400, 1)) > 0).astype(float)
    folds = np.arange(400) % 5
    forests = Forests.fit(labs, targets, folds, "binary", seed=0)
    honest, flattered = (
        roc_auc_score(targets, forests.logits(forests.leaves(labs, given))) for given in (folds, None)
    )
    attainable = roc_auc_score(targets, labs[:, 0])
    assert honest < attainable + 0.01 < flattered - 0.05


@pytest.mark.parametrize("family", ["labs_lightgbm", "tabular"])
def test_a_lab_that_was_never_missing_in_training_is_not_read_as_zero(family):
    examples = cohort(text=False)
    median = np.median([example.streams.labs["marker"].value for example in examples])
    missing, zero, usual = risks(
        trained(examples, family),
        [streams(age=9, **marker) for marker in ({}, {"marker": 0}, {"marker": median})],
    )
    assert missing == pytest.approx(usual, abs=0.1)
    assert missing > zero + 0.1


def test_what_another_task_gave_is_read_as_text():
    examples = [
        Example(
            streams=Streams(given=("Alpha" if row % 2 else "Beta",)),
            labels=("event",) * (row % 2),
            group=str(row),
        )
        for row in range(40)
    ]
    assert auroc(trained(examples, "textcnn", options={"members": 1, "epochs": 3}), examples) == 1


def test_a_class_that_never_occurs_gets_a_small_probability():
    examples = [example for example in cohort(shape="multiclass") if example.labels != ("neither",)]
    for family in ("svm", "lightgbm", "tabular"):
        bundle = trained(examples, family, "multiclass", options={"members": 1})
        assert risks(bundle, [example.streams for example in examples])[:, 0].mean() < 0.02


@pytest.mark.parametrize(
    ("examples", "shape", "message"),
    [
        ([], "binary", "no labelled examples"),
        (cohort(20), "binary", r"Too few cases.*\d patients with the outcome"),
        ([replace(example, group="one") for example in cohort()], "binary", "Too few cases"),
        ([replace(example, labels=()) for example in cohort()], "binary", "same outcome"),
        (cohort(shape="multiclass"), "binary", "not one of the outcome's classes"),
        ([replace(example, labels=()) for example in cohort()], "multiclass", "exactly one label"),
    ],
)
def test_examples_that_cannot_be_learned_from_are_refused(examples, shape, message):
    with pytest.raises(ChartriskError, match=message):
        trained(examples, shape=shape)


@pytest.mark.parametrize("family", ["bert", "textcnn", "tabular_text"])
def test_a_folder_that_holds_no_encoder_is_named(family, tmp_path):
    with pytest.raises(SettingsError, match=tmp_path.name):
        trained(cohort(), family, encoder=str(tmp_path))


def test_the_default_encoder_follows_the_language():
    names = [default_encoder(language).rpartition("base-")[2] for language in ("en-GB", "zh_CN", "it")]
    assert names == ["uncased", "chinese", "multilingual-cased"]


@pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning")
@pytest.mark.parametrize("learner", ["logistic", "svm", "mlp", "naive_bayes", "adaboost", "gbdt"])
def test_stored_arrays_decide_as_scikit_learn_does(learner):
    draw = np.random.default_rng(0)
    rows, new = draw.normal(size=(150, 6)), draw.normal(size=(50, 6))
    targets = (rows[:, :1] * rows[:, 1:2] + draw.normal(size=(150, 1)) > 0).astype(float)
    model = estimator(learner, 0).fit(rows, targets[:, 0])
    if hasattr(model, "decision_function"):
        expected = model.decision_function(new)
    else:
        expected = np.diff(np.log(model.predict_proba(new)))[:, 0]
    assert decide(fit_arrays(learner, rows, targets, 0), new)[:, 0] == pytest.approx(expected, abs=1e-6)


def test_focal_loss_weights_an_easy_case_down():
    logits, targets = torch.tensor([[0.9, 0.1]]).log(), torch.tensor([[1.0, 0.0]])
    assert focal_loss(logits, targets, "multiclass", 2).item() == pytest.approx(
        -(0.1**2) * np.log(0.9), rel=1e-4
    )


def test_the_best_mcc_agrees_with_scikit_learn():
    draw = np.random.default_rng(0)
    logits = draw.normal(size=(40, 1))
    targets = (logits + draw.normal(size=(40, 1)) > 0.5).astype(float)
    expected = max(matthews_corrcoef(targets[:, 0], logits[:, 0] >= threshold) for threshold in logits[:, 0])
    assert best_mcc(logits, targets, "binary") == pytest.approx(expected)


def test_augmentation_swaps_the_most_telling_word_for_its_neighbour():
    common = list(range(9))
    vectors = torch.eye(12)
    vectors[10] += vectors[9]
    assert augmented([[*common, 9], [*common, 10], [11]], vectors) == [[*common, 10], [*common, 9], [11]]
