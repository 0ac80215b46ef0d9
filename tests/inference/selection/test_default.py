"""Training with no family forced. No download can succeed here unless a test gives an encoder."""

import numpy as np
import pytest
from msgspec.structs import replace

from inference.bundle import CARD, Bundle
from inference.evaluation.metrics import point_metrics
from inference.models import hub
from inference.models.rivals.sentences import Sentences
from inference.models.rivals.terms import Terms
from inference.scoring import Scorer
from inference.training import train
from mappers.errors import ChartriskError, SettingsError
from mappers.task import ModelChoice
from tests.inference.cohort import CLASSES, INPUTS, auroc, cohort, risks, streams


@pytest.fixture(autouse=True)
def _no_download(monkeypatch, tmp_path):
    monkeypatch.setattr("inference.selection.lineup._SENTENCE_ENCODERS", {"en": str(tmp_path / "absent")})
    monkeypatch.setattr(hub, "default_encoder", lambda _: str(tmp_path / "absent"))


def default(examples, shape="binary", seed=0, progress=None, **choice):
    return train(
        examples,
        shape=shape,
        classes=CLASSES[shape],
        inputs=INPUTS,
        model=ModelChoice(**choice),
        language="en",
        seed=seed,
        check_leaks=False,
        progress=progress,
    )


def candidates(bundle):
    return {one.family: one for one in bundle.manifest.selection.candidates}


def noisy(count, seed=0, flipped=0.15):
    flips = np.random.default_rng(seed).random(count) < flipped
    return [
        replace(one, labels=("event",) * (bool(one.labels) != bool(flip)))
        for one, flip in zip(cohort(count, seed=seed), flips, strict=True)
    ]


@pytest.mark.parametrize("shape", CLASSES)
def test_the_default_learns_from_both_streams_with_no_download_and_says_what_it_left_out(shape):
    bundle = Bundle.from_files(default(cohort(120, shape), shape).files)
    assert auroc(bundle, cohort(shape=shape, seed=1)) > 0.95
    assert "could not be downloaded" in candidates(bundle)["embedding_kernel"].left_out
    assert candidates(bundle)["labs_boosting"].held_out == 120
    assert "embedding_kernel was left out" in bundle.files[CARD].decode()


def test_a_seed_gives_one_model():
    first, again, other = (default(noisy(80), seed=seed, encoder="scratch").version for seed in (1, 1, 2))
    assert first == again != other


def test_a_blend_is_calibrated_on_new_patients_and_reads_a_known_text_once(monkeypatch):
    bundle = default(noisy(400), encoder="scratch")
    assert (bundle.manifest.family, len(bundle.manifest.parts) > 1) == ("blend", True)
    assert {name.rpartition(".")[2] for name in bundle.files} <= {"json", "safetensors", "txt", "md"}
    unseen = noisy(1500, seed=1)
    found = risks(bundle, [one.streams for one in unseen])[:, 0]
    truths = np.array([len(one.labels) for one in unseen])
    measured = point_metrics(truths, found)
    assert measured["calibration_slope"] == pytest.approx(1, abs=0.3)
    assert measured["observed_expected"] == pytest.approx(1, abs=0.1)

    scorer = Scorer(bundle)
    [low] = scorer.score([streams("seen wheezing", marker=15)])
    for reader in (Terms, Sentences):
        monkeypatch.delattr(reader, "read")
    [high] = scorer.score([streams("seen wheezing", marker=65)])
    assert high.probabilities["event"] > low.probabilities["event"] + 0.3


def test_shuffled_labels_validate_at_chance_and_give_the_prevalence():
    examples = noisy(200, flipped=0.5)
    bundle = default(examples)
    assert bundle.manifest.validation["auroc"] < 0.58
    found = risks(bundle, [one.streams for one in cohort(seed=1)])
    assert found.mean() == pytest.approx(np.mean([len(one.labels) for one in examples]), abs=0.02)
    assert found.std() < 0.07


def test_a_patient_s_repeated_rows_do_not_validate_each_other():
    assert default(noisy(50, flipped=0.5) * 4).manifest.validation["auroc"] < 0.8


def test_rivals_read_only_the_streams_of_the_own_family():
    bundle = default(cohort(80), own_family="labs_logistic")
    assert {name.partition("_")[0] for name in candidates(bundle)} == {"labs"}
    assert bundle.manifest.options.text is None


def test_with_no_text_the_default_needs_no_encoder():
    found = candidates(default(cohort(80, text=False)))
    assert set(found) == {"labs_kernel", "labs_sparse_kernel", "labs_random_trees", "labs_boosting"}
    assert not any(one.left_out for one in found.values())


def test_a_forced_family_has_no_rivals():
    manifest = default(cohort(80), family="logistic", own_family="textcnn").manifest
    assert (manifest.family, len(manifest.parts), manifest.selection) == ("logistic", 1, None)


@pytest.mark.parametrize(("steps", "members", "epochs"), [(4, 1, 2), (45, 2, 11)])
def test_the_own_network_keeps_within_the_budget(steps, members, epochs):
    stages = {}

    def progress(stage, _, total):
        stages[stage] = total

    bundle = default(cohort(400), own_family="tabular", steps=steps * 5, progress=progress)
    taken = [total for stage, total in stages.items() if "tabular" in stage]
    assert taken == [epochs * 10] * members
    assert candidates(bundle)["tabular"].held_out == 80 * members


def test_an_own_network_that_the_budget_cannot_cover_is_left_out():
    bundle = default(cohort(80), own_family="tabular", steps=9)
    assert "budget of 9 steps" in candidates(bundle)["tabular"].left_out


def test_an_own_family_whose_default_encoder_is_out_of_reach_is_left_out():
    assert candidates(default(cohort(80), own_family="attentive_fusion"))["attentive_fusion"].left_out


def test_an_encoder_that_the_user_named_must_load(tmp_path):
    with pytest.raises(SettingsError, match="Cannot load the encoder"):
        default(cohort(80), encoder=str(tmp_path / "misspelt"))


def test_an_error_from_the_caller_s_progress_function_ends_training():
    def progress(*_):
        raise ChartriskError("stop")

    with pytest.raises(ChartriskError, match="stop"):
        default(cohort(80), progress=progress)
