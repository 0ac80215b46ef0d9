"""The figures and findings that come of matured outcomes."""

from datetime import timedelta

import numpy as np
import pytest
from sklearn.metrics import roc_auc_score

from chartrisk.monitoring.accuracy import accuracy, accuracy_findings
from chartrisk.monitoring.cells import shown_parts
from chartrisk.monitoring.prospective import Observed, Row
from mappers.task import Gates
from tests.hospital import ARRIVAL


def observed_of(probabilities, labels, shape="binary", ages=None):
    rows = [
        Row(
            stay=str(number),
            group=str(number),
            probabilities=risks,
            labels=happened,
            age=ages[number] if ages else None,
            sex=None,
            predicted_at=ARRIVAL + timedelta(hours=4 * number),
        )
        for number, (risks, happened) in enumerate(zip(probabilities, labels, strict=True))
    ]
    counts = {"scored": len(rows), "matured": len(rows), "waiting": 0}
    return Observed(shape=shape, classes=tuple(probabilities[0]), rows=rows, **counts)


def binary(stated, true, **options):
    happened = np.random.default_rng(1).random(len(true)) < true
    return observed_of(
        [{"sick": risk} for risk in stated], [("sick",) * int(one) for one in happened], **options
    )


def risks(count):
    return np.random.default_rng(0).beta(0.4, 0.8, count)


def findings(seen):
    return {(one.kind, one.item) for one in accuracy_findings(accuracy(seen), Gates())}


def test_a_sound_model_has_no_finding_and_lies_on_the_diagonal():
    seen = binary(risks(600), risks(600))
    found = accuracy(seen)
    assert findings(seen) == set()
    assert [(one.group, one.stays) for one in found.groups] == [
        ("overall", 600),
        ("recent", 200),
        ("earlier", 400),
    ]
    auroc = roc_auc_score(np.ravel(seen.truths), np.ravel(seen.probabilities))
    assert found.groups[0].metrics["auroc"].value == pytest.approx(auroc)
    bins = found.classes[0].reliability
    assert [one.stays for one in bins] == [60] * 10
    assert sum(one.observed.value * one.stays for one in bins) == pytest.approx(found.classes[0].events)
    assert sum(one.observed.low <= one.predicted <= one.observed.high for one in bins) >= 9


def test_a_model_that_has_lately_failed_is_found_though_its_whole_record_is_good():
    true = np.concatenate([risks(1000)[:800], np.full(200, 0.33)])
    assert findings(binary(risks(1000), true)) == {
        ("discrimination_low", "recent"),
        ("discrimination_fell", "recent"),
        ("miscalibrated", "recent"),
    }


def test_a_rare_outcome_three_times_as_common_as_predicted_is_found():
    assert ("miscalibrated", "overall") in findings(binary(risks(1500) / 12, risks(1500) / 4))


def test_a_model_that_fails_one_age_is_found_and_a_small_group_cannot_be_worked_out():
    ages = [0.5] * 150 + [3] * 400 + [8] * 47 + [15] * 3
    seen = binary(risks(600), np.where(np.array(ages) < 1, 0.33, risks(600)), ages=ages)
    assert ("discrimination_low", "age under 1") in findings(seen)
    assert [one.group for one in accuracy(seen).groups[3:]] == ["age under 1", "age 1 to 4"]


def test_too_few_events_give_no_figures():
    found = accuracy(observed_of([{"sick": 0.1}] * 100, [("sick",)] * 9 + [()] * 91))
    assert (found.matured, found.groups, found.classes) == (100, [], [])


def test_several_classes_each_get_figures_unless_a_rare_one_would_show():
    labels = ["a"] * 40 + ["b"] * 30 + ["c"] * 20 + ["d"] * 2
    stated = [{key: 0.7 if key == label else 0.1 for key in "abcd"} for label in labels]
    found = accuracy(observed_of(stated, [(label,) for label in labels], "multiclass"))
    assert [(one.key, one.events, one.metrics["auroc"].value) for one in found.classes] == [
        ("a", 40, 1),
        ("b", 30, 1),
    ]


def test_parts_are_hidden_only_to_cover_a_small_one():
    assert shown_parts({"a": 50, "b": 10, "c": 0}) == {"a", "b"}
    assert shown_parts({"a": 50, "b": 6, "c": 7}) == {"a"}
    assert shown_parts({"a": 50, "b": 3}) == set()
