"""Encoders from a folder, and the edges of what a stream may hold."""

import os
import subprocess
import sys

import msgspec
import numpy as np
import pytest

from inference.models.hub import save_encoder
from inference.models.vocabulary import Vocabulary
from inference.scoring import Scorer
from mappers.errors import SettingsError
from tests.inference.cohort import cohort, risks, streams, trained

SMALL = {"hidden_size": 32, "num_hidden_layers": 1, "num_attention_heads": 2, "max_position_embeddings": 514}


def folder_of(kind, folder):
    import transformers

    vocabulary = Vocabulary.learn(example.streams.text for example in cohort())
    config = transformers.AutoConfig.for_model(kind, vocab_size=vocabulary.size, pad_token_id=0, **SMALL)
    save_encoder(folder, transformers.AutoModel.from_config(config), vocabulary)
    return str(folder)


@pytest.mark.parametrize("kind", ["distilbert", "electra", "roberta", "modernbert"])
def test_other_bert_like_encoders_train_and_score_in_both_precisions(kind, tmp_path):
    bundle = trained(cohort(60), encoder=folder_of(kind, tmp_path), options={"epochs": 1})
    rows = [streams("wheezing today " * 400, marker=60), streams("clear", marker=20)]
    assert risks(bundle, rows, "bf16") == pytest.approx(risks(bundle, rows), abs=0.01)


def test_a_model_that_is_no_encoder_is_refused(tmp_path):
    with pytest.raises(SettingsError, match="gpt2 model, not a BERT-like one"):
        trained(cohort(), encoder=folder_of("gpt2", tmp_path))


def test_the_hubs_telemetry_is_off_whichever_part_imports_it_first():
    code = "import inference.training.loop, huggingface_hub.constants as c; print(c.HF_HUB_DISABLE_TELEMETRY)"
    plain = {name: value for name, value in os.environ.items() if "TELEMETRY" not in name}
    assert subprocess.check_output([sys.executable, "-c", code], text=True, env=plain).strip() == "True"


def test_long_notes_are_learned_from_to_their_end():
    examples = [
        msgspec.structs.replace(
            example, streams=streams("seen today " * 150 + ("wheezing " if example.labels else "clear ") * 20)
        )
        for example in cohort(50)
    ]
    bundle = trained(examples, "bert", options={"epochs": 2})
    assert bundle.manifest.validation["auroc"] == 1


@pytest.mark.parametrize("family", ["attentive_fusion", "textcnn", "tabular_text", "lightgbm", "adaboost"])
def test_streams_with_almost_nothing_in_them_still_train(family):
    """Ten patients have one word each, and a flag is set once, so some fold sees it never vary."""
    examples = [
        msgspec.structs.replace(example, streams=streams("calm" * (row < 10), marker=float(row == 0)))
        for row, example in enumerate(cohort(100))
    ]
    options = {"members": 5} if family in ("lightgbm", "adaboost") else {"members": 5, "epochs": 1}
    found = Scorer(trained(examples, family, options=options)).score([streams(marker=0)])
    prevalence = np.mean([len(example.labels) for example in examples])
    assert found[0].probabilities["event"] == pytest.approx(prevalence, abs=0.1)
