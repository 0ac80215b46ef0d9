import numpy as np
import pytest
from msgspec.structs import replace
from sklearn import metrics as sk

from inference.evaluation.curves import curves_of
from inference.evaluation.splits import by_patient
from inference.evaluation.trials import Procedure, run_trials
from mappers.streams import LabValue, Passage, Streams
from mappers.task import ModelChoice
from tests.inference.cohort import INPUTS, cohort


def procedure(family="logistic", inputs=INPUTS):
    model = ModelChoice(family=family, options={"members": 1})
    return Procedure(shape="binary", classes=["event"], inputs=inputs, model=model, language="en")


def altered(examples, rows):
    """Those rows with the other label, new words, wild values and an input of their own."""
    labs = {"marker": LabValue(value=1e4, unit="mg/L"), "ward=new": LabValue(value=1)}
    streams = Streams(labs=labs, passages=(Passage(text="unheard of words"),))
    return [
        replace(one, streams=streams, labels=() if one.labels else ("event",)) if row in rows else one
        for row, one in enumerate(examples)
    ]


@pytest.mark.parametrize("family", ["logistic", "lightgbm"])
def test_no_test_row_influences_the_model_that_is_tested_on_it(family):
    examples = cohort(120)
    splits = by_patient(examples, folds=2)
    before = dict(run_trials(examples, procedure(family), splits))
    for fold, split in enumerate(splits):
        changed = procedure(family, INPUTS | {"ward=new": ""})
        after = dict(run_trials(altered(examples, split.test[::2]), changed, splits))
        assert list(after) == ["both", "text", "labs"]
        for reading, trial in after.items():
            assert trial.versions[fold] == before[reading].versions[fold]
            assert trial.versions[1 - fold] != before[reading].versions[1 - fold]


def test_a_stream_alone_knows_nothing_of_the_other():
    examples = cohort(120)
    splits = by_patient(examples, folds=2, repeats=2)
    trials = dict(run_trials(examples, procedure(), splits))
    muted = [replace(one, streams=replace(one.streams, passages=())) for one in examples]
    alone = dict(run_trials(muted, procedure(), splits))
    assert list(alone) == ["both"]
    assert np.array_equal(alone["both"].risks, trials["labs"].risks)
    truths = [bool(one.labels) for one in examples]
    aurocs = {name: sk.roc_auc_score(truths, trial.risks[1, :, 0]) for name, trial in trials.items()}
    assert aurocs["both"] > 0.9 > max(aurocs["text"], aurocs["labs"])


def test_curves_and_alerts_agree_with_counting():
    chance = np.random.default_rng(0)
    risks = chance.beta(1, 4, 5000)
    truths = (chance.random(5000) < risks) * 1.0
    found = curves_of("event", truths, risks[None], np.arange(5000), [0.25], 0)
    assert sk.auc(*zip(*found.roc, strict=True)) == pytest.approx(sk.roc_auc_score(truths, risks), abs=1e-3)
    row, flagged = next(one for one in found.alerts if one.threshold == 0.25), risks >= 0.25
    assert [
        one.value for one in (row.per_100, row.sensitivity, row.ppv, row.specificity, row.npv)
    ] == pytest.approx(
        [
            100 * flagged.mean(),
            sk.recall_score(truths, flagged),
            sk.precision_score(truths, flagged),
            sk.recall_score(truths, flagged, pos_label=0),
            sk.precision_score(truths, flagged, pos_label=0),
        ]
    )
    threshold, benefit = found.net_benefit[20]
    (_, false), (_, true) = sk.confusion_matrix(truths, risks >= threshold) / 5000
    assert benefit == pytest.approx(true - false * threshold / (1 - threshold), abs=1e-4)
    assert [one.rows for one in found.reliability] == [500] * 10
    assert sum(one.observed.low < one.predicted < one.observed.high for one in found.reliability) >= 8
