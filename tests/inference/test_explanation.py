import random

import numpy as np
import pytest
from msgspec.structs import replace

from inference.phrases import MOST_PHRASES, phrases
from inference.scoring import Scorer
from mappers.streams import Passage
from tests.inference.cohort import cohort, streams, trained


def punctuated(row):
    """The cohort's words, three to a sentence."""
    words = row.text.split()
    clauses = [" ".join(words[start : start + 3]) for start in range(0, len(words), 3)]
    return replace(row, passages=(Passage(text=". ".join(clauses)),))


def examples(**options):
    return [replace(example, streams=punctuated(example.streams)) for example in cohort(**options)]


def without(row, item=None, text=None):
    if item:
        return replace(row, labs={key: lab for key, lab in row.labs.items() if key != item})
    return replace(row, passages=(Passage(text=row.text.replace(text, "", 1)),))


@pytest.fixture(scope="module", params=["attentive_fusion", "textcnn", "logistic", "auto"])
def scorer(request):
    options = {"attentive_fusion": {"epochs": 6}, "textcnn": {"members": 1, "epochs": 6}}.get(request.param)
    return Scorer(trained(examples(), request.param, options=options, encoder="scratch"), "fp32")


def test_removing_the_input_named_first_moves_the_prediction_more_than_removing_a_random_one(scorer):
    chance, named, others = random.Random(0), [], []
    for row in (example.streams for example in examples(count=40, seed=1)):
        explained = scorer.explain(row)
        inputs = [{"item": key} for key in row.labs] + [{"text": row.text[a:b]} for a, b in phrases(row.text)]
        for factor in explained.factors[:1]:
            rest = [one for one in inputs if one not in ({"item": factor.item}, {"text": factor.text})]
            rows = [row, without(row, factor.item, factor.text), without(row, **chance.choice(rest))]
            whole, less_named, less_other = (score.probabilities["event"] for score in scorer.score(rows))
            assert explained.probabilities["event"] == pytest.approx(whole, abs=1e-5)
            # In the direction that the factor states.
            named.append((whole - less_named) * np.sign(factor.change))
            others.append(abs(whole - less_other))
    assert len(named) > 30
    assert np.mean(named) > 2 * np.mean(others)


def test_a_new_lab_is_explained_without_reading_the_note_again(scorer, monkeypatch):
    row = streams("seen today, wheezing")
    scorer.explain(row)
    for member in scorer._members:
        for method in ("encode", "encode_parts"):
            monkeypatch.setattr(member, method, None)
    low, high = (scorer.explain(replace(row, labs=streams(marker=value).labs)) for value in (20, 60))
    assert low.probabilities["event"] < high.probabilities["event"]


@pytest.mark.parametrize("text", ["", "...", "calm", "calm. " * 700])
def test_any_text_is_explained_with_the_probability_that_scoring_gives(scorer, text):
    row = replace(streams(text, marker=1), given=("Asthma",))
    explained = scorer.explain(row)
    assert explained.probabilities == pytest.approx(scorer.score([row])[0].probabilities, abs=1e-5)
    assert all(factor.item or factor.text in text for factor in explained.factors)


def test_phrases_keep_their_meaning_and_are_few_enough():
    text = "No fever, cough or wheeze. -ve for rash; <1.5 feeds.\nPneumonia? 咳嗽3天，无发热。"
    assert [text[start:end] for start, end in phrases(text)] == [
        "No fever, cough or wheeze",
        "-ve for rash",
        "<1.5 feeds",
        "Pneumonia?",
        "咳嗽3天，无发热",
    ]
    long = phrases("calm. " * 700)
    assert (len(long), long[0][0], long[-1][1]) == (MOST_PHRASES, 0, 6 * 700 - 2)
