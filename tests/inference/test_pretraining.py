import shutil

import msgspec
import pytest
import safetensors.torch
import torch

from inference.pretraining import pretrain
from inference.scoring import Scorer
from mappers.errors import ChartriskError, SettingsError
from tests.inference.cohort import auroc, cohort, streams, trained

TEXTS = [example.streams.text for example in cohort(300, seed=7)]
FAMILY = {"masked": "attentive_fusion", "word2vec": "textcnn", "recurrent": "tabular_text"}


@pytest.fixture(scope="module", params=FAMILY)
def pretrained(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    return folder, pretrain(request.param, TEXTS, folder, encoder="scratch", epochs=3)


def test_pretraining_lowers_the_held_out_loss(pretrained):
    _, result = pretrained
    assert result.loss_after < 0.8 * result.loss_before
    assert (result.texts, result.held_out) == (len(set(TEXTS)), len(set(TEXTS)) // 10)


def test_a_model_trained_from_the_folder_no_longer_needs_it(pretrained, tmp_path):
    folder, result = pretrained
    copy = shutil.copytree(folder, tmp_path / "encoder")
    bundle = trained(cohort(), FAMILY[result.kind], encoder=str(copy), options={"members": 1, "epochs": 8})
    shutil.rmtree(copy)
    assert auroc(bundle, cohort(seed=1)) > 0.9


def test_an_encoder_that_cannot_read_the_text_is_refused(pretrained):
    folder, result = pretrained
    chinese = [msgspec.structs.replace(example, streams=streams("咳嗽三天，无发热")) for example in cohort()]
    with pytest.raises(ChartriskError, match="cannot read this text: 100%"):
        trained(chinese, FAMILY[result.kind], encoder=str(folder))


def test_the_recurrent_layers_thaw_from_the_top_down(tmp_path):
    pretrain("recurrent", TEXTS, tmp_path, epochs=1)
    start = safetensors.torch.load_file(tmp_path / "recurrent.safetensors")
    bundle = trained(
        cohort(), "awd_lstm", encoder=str(tmp_path), options={"members": 1, "epochs": 2, "select": "loss"}
    )
    weights = safetensors.torch.load(bundle.files["members/0/weights.safetensors"])
    names = ("layers.1.lstm.weight_hh_l0", "layers.0.lstm.weight_hh_l0", "embedding.weight")
    assert [torch.equal(start[name], weights[f"text.{name}"]) for name in names] == [False, True, True]


@pytest.mark.parametrize("kind", FAMILY)
def test_texts_longer_than_a_piece_are_read_whole(kind, tmp_path):
    texts = [f"{text} {'seen today ' * 70}" for text in TEXTS[:30]]
    result = pretrain(kind, texts, tmp_path, encoder="scratch", epochs=1)
    assert result.tokens > 140 * (result.texts - result.held_out)
    assert result.loss_after < result.loss_before


def test_a_wrong_request_is_refused_before_any_work(tmp_path):
    (tmp_path / "kept.txt").write_text("mine")
    with pytest.raises(SettingsError, match="not empty"):
        pretrain("word2vec", TEXTS, tmp_path)
    with pytest.raises(SettingsError, match="masked, word2vec, recurrent"):
        pretrain("glove", TEXTS, tmp_path / "new")
    with pytest.raises(ChartriskError, match="Too few texts"):
        pretrain("word2vec", ["the same text"] * 100, tmp_path / "new")
    assert [path.name for path in tmp_path.iterdir()] == ["kept.txt"]


def test_a_published_encoder_is_pretrained_further_and_fine_tuned(require, tmp_path):
    import transformers

    name = "google/bert_uncased_L-2_H-128_A-2"
    try:
        transformers.AutoConfig.from_pretrained(name)
    except OSError:
        require(False, "needs to download a small BERT")
    result = pretrain("masked", TEXTS, tmp_path, encoder=name, epochs=1)
    assert result.loss_after < result.loss_before
    bundle = trained(cohort(), "bert", encoder=str(tmp_path), options={"epochs": 5})
    assert auroc(bundle, cohort(seed=1)) > 0.75
    assert Scorer(bundle).score([streams("cough " * 1500)])[0].omitted_tokens == 0
