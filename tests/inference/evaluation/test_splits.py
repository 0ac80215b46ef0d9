import random
from datetime import UTC, datetime, timedelta

import pytest

from inference.evaluation.splits import by_patient, by_time
from mappers.errors import ChartriskError
from mappers.streams import Example, Streams

START = datetime(2026, 1, 1, tzinfo=UTC)


def stays(count=400, patients=250, days=60):
    chance = random.Random(0)
    return [
        Example(
            streams=Streams(),
            labels=("rare",) * (patient < 20),
            group=str(patient),
            moment=START + timedelta(days=chance.randrange(days)),
        )
        for patient in (row % patients for row in range(count))
    ]


def patients(examples, rows):
    return {examples[row].group for row in rows}


def test_each_repeat_tests_every_row_once_and_keeps_patients_whole():
    examples = stays()
    splits = by_patient(examples, folds=5, repeats=2)
    for repeat in (0, 1):
        assert sorted(row for one in splits if one.repeat == repeat for row in one.test) == list(range(400))
    for split in splits:
        assert len(split.train) + len(split.test) == 400
        assert not patients(examples, split.train) & patients(examples, split.test)
        assert len(patients(examples, [row for row in split.test if examples[row].labels])) == 4
    assert list(splits[0].test) != list(splits[5].test)
    assert list(splits[0].test) == list(by_patient(examples)[0].test)


def test_a_split_by_time_trains_strictly_before_it_tests_and_on_other_patients():
    examples = stays()
    split = by_time(examples)
    assert max(examples[row].moment for row in split.train) < min(examples[row].moment for row in split.test)
    assert not patients(examples, split.train) & patients(examples, split.test)
    assert len(patients(examples, split.test)) == pytest.approx(250 / 4, abs=4)


def test_impossible_splits_are_refused():
    with pytest.raises(ChartriskError, match="3 patients cannot be divided into 5"):
        by_patient(stays(patients=3))
    with pytest.raises(ChartriskError, match="different times"):
        by_time(stays(days=1))
    with pytest.raises(ChartriskError, match="a date for every example"):
        by_time([*stays(), Example(streams=Streams(), labels=(), group="undated")])
