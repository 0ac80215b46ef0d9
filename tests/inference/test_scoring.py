import threading
from concurrent.futures import ThreadPoolExecutor

import msgspec
import numpy as np
import pytest

from inference import scoring
from inference.bundle import Bundle
from inference.models.transformer import Transformer
from inference.scoring import Scorer
from mappers.errors import ChartriskError
from mappers.streams import LabValue, Streams
from tests.inference.cohort import cohort, risks, streams

ROWS = [example.streams for example in cohort(60, seed=1)]


@pytest.fixture
def encoded(monkeypatch):
    """The texts that have gone through the encoder."""
    seen, forward = [], Transformer.forward
    monkeypatch.setattr(
        Transformer, "forward", lambda self, texts: seen.extend(texts) or forward(self, texts)
    )
    return seen


def test_a_new_lab_rescores_without_the_encoder(fusion, encoded):
    scorer = Scorer(fusion)
    low, high = streams("wheezing today", marker=15), streams("wheezing today", marker=65)
    assert not scorer.is_cached(low)
    [before] = scorer.score([low])
    assert scorer.is_cached(high)
    assert scorer.is_cached(streams(marker=15))
    [after] = scorer.score([high])
    assert len(encoded) == 1
    assert after.probabilities["event"] > before.probabilities["event"] + 0.5
    assert Scorer(fusion).score([high]) == [after]


def test_the_cache_is_bounded_and_forgets_the_least_recent(fusion, monkeypatch):
    monkeypatch.setattr(scoring, "CACHE_BYTES", 5000)
    scorer = Scorer(fusion)
    scorer.score(ROWS)
    assert scorer.is_cached(ROWS[-1])
    assert not scorer.is_cached(ROWS[0])


def test_cached_text_is_scored_while_the_encoder_is_busy(fusion, monkeypatch):
    scorer = Scorer(fusion)
    expected = scorer.score(ROWS[:1])
    entered, release, forward = threading.Event(), threading.Event(), Transformer.forward

    def held(self, texts):
        entered.set()
        assert release.wait(30)
        return forward(self, texts)

    monkeypatch.setattr(Transformer, "forward", held)
    with ThreadPoolExecutor(1) as pool:
        note = pool.submit(scorer.score, ROWS[1:2])
        assert entered.wait(30)
        assert scorer.score(ROWS[:1]) == expected
        release.set()
        assert len(note.result()) == 1


@pytest.mark.parametrize("precision", ["fp32", "bf16"])
def test_a_row_does_not_depend_on_its_neighbours(fusion, precision):
    rows = [*ROWS[:8], streams("calm " * 300), streams(marker=60)]
    alone = np.concatenate([risks(fusion, [row], precision) for row in rows])
    assert risks(fusion, rows, precision) == pytest.approx(alone, abs=1e-5)


def test_bf16_stays_within_a_hundredth_of_fp32(fusion):
    assert Scorer(fusion, "bf16").precision == "bf16"
    assert 0 < np.abs(risks(fusion, ROWS, "bf16") - risks(fusion, ROWS)).max() < 0.01


@pytest.mark.parametrize(("drift", "precision"), [(0.001, "bf16"), (0.02, "fp32")])
def test_auto_takes_bf16_only_for_a_model_that_it_barely_moved(fusion, monkeypatch, drift, precision):
    monkeypatch.setattr("inference.models.transformer.bf16_pays", lambda *_: True)
    manifest = msgspec.structs.replace(fusion.manifest, bf16_drift=drift)
    assert Scorer(Bundle(files=fusion.files, version="", manifest=manifest)).precision == precision


def test_text_past_the_encoders_positions_still_counts(fusion):
    long = [streams("seen today " * 100 + f"{sign} " * 60, marker=60) for sign in ("clear", "wheezing")]
    clear, wheezing = Scorer(fusion).score(long)
    assert wheezing.probabilities["event"] > clear.probabilities["event"] + 0.05
    assert wheezing.omitted_tokens == 0


def test_text_past_the_limit_is_counted(fusion):
    at_limit, beyond = Scorer(fusion).score(
        [streams("calm " * 400), streams("calm " * 400 + "wheezing " * 25)]
    )
    assert (at_limit.omitted_tokens, beyond.omitted_tokens) == (0, 25)
    assert beyond.probabilities == pytest.approx(at_limit.probabilities)


def test_text_in_another_script_is_reported(fusion):
    known, foreign = Scorer(fusion).score([streams("wheezing today"), streams("咳嗽三天")])
    assert (known.unknown_share, foreign.unknown_share) == (0, 1)


def test_a_special_token_in_a_note_is_only_text(fusion):
    assert risks(fusion, [streams("calm [SEP]")]) == risks(fusion, [streams("calm [ sep ]")])


def test_another_unit_is_refused(fusion):
    with pytest.raises(ChartriskError, match="marker in 'mg/L' but was given 'mg/dL'"):
        Scorer(fusion).score([Streams(labs={"marker": LabValue(value=6, unit="mg/dL")})])


def test_empty_and_odd_input_gives_probabilities(fusion):
    rows = [
        streams(),
        streams(" \n"),
        streams("\u200b"),
        streams(marker=float("nan")),
        streams(marker=float("inf")),
    ]
    assert risks(fusion, rows) == pytest.approx(np.full((5, 1), risks(fusion, rows[:1]).item()))
    assert 0 < risks(fusion, [streams("calm \ud800\x00", marker=1e300)]).item() < 1
    assert Scorer(fusion).score([]) == []
