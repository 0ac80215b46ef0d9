"""Telling a changed input from sampling noise."""

import msgspec
import numpy as np
import pytest

from inference.drift import changed_missing, changed_values, distribution, profile
from mappers.streams import Example, LabValue, Passage, Streams

INPUTS = 75
SERIES = 2 * INPUTS


def draw(chance, count, spread=0.5, missing=0.3):
    """A lab whose logarithm to base ten has this spread. CRP, among the widest, has about 0.5."""
    values = np.round(10 ** chance.normal(1, spread, count), 1)
    return np.where(chance.random(count) < missing, np.nan, values)


def reference_of(values):
    return distribution(values, np.arange(len(values)))


def after_months(chance, newest):
    return np.concatenate([newest, draw(chance, 5000)])


@pytest.mark.parametrize("trained_on", [100, 5000])
def test_sampling_noise_across_75_inputs_is_no_change(trained_on):
    chance = np.random.default_rng(trained_on)
    for _report in range(20):
        stays = chance.integers(20, 700)
        for spread, missing in zip(np.linspace(0.002, 0.6, INPUTS), chance.random(INPUTS), strict=True):
            reference = reference_of(draw(chance, trained_on, spread, missing))
            recent = draw(chance, stays, spread, missing)
            assert changed_values(reference, recent, SERIES) is None
            assert changed_missing(reference, recent, SERIES) is None


@pytest.mark.parametrize("factor", [10, 0.1])
def test_a_tenfold_shift_shows_in_30_values_after_months_of_normal_ones(factor):
    chance = np.random.default_rng(0)
    for _ in range(20):
        reference = reference_of(draw(chance, 1000))
        change = changed_values(reference, after_months(chance, factor * draw(chance, 30, missing=0)), SERIES)
        assert change.recent / change.reference == pytest.approx(factor, rel=1.5)
        assert (change.recent > change.reference) == (factor > 1)


def test_a_lab_that_stops_shows_in_20_stays_and_a_rare_one_in_more():
    chance = np.random.default_rng(0)
    common, rare = (reference_of(draw(chance, 1000, missing=share)) for share in (0.3, 0.85))
    change = changed_missing(common, after_months(chance, np.full(20, np.nan)), SERIES)
    assert (change.rows, change.recent, change.reference) == (20, 1, pytest.approx(0.3, abs=0.05))
    assert changed_missing(rare, np.full(20, np.nan), SERIES) is None
    assert changed_missing(rare, np.full(130, np.nan), SERIES).recent == 1


def test_a_change_ends_soon_after_it_is_mended():
    chance = np.random.default_rng(0)
    reference, broken = reference_of(draw(chance, 1000)), 100 * draw(chance, 500)
    assert changed_values(reference, broken, SERIES)
    assert changed_values(reference, np.concatenate([draw(chance, 30), broken]), SERIES) is None


def test_a_slight_shift_is_no_change_however_sure():
    chance = np.random.default_rng(0)
    assert changed_values(reference_of(draw(chance, 50_000)), 1.4 * draw(chance, 500, missing=0), 1) is None


@pytest.mark.parametrize(("usual", "other"), [(0, 1), (100, 90)])
def test_a_value_that_hardly_varies_may_leave_in_either_direction(usual, other):
    reference = reference_of(np.array([usual] * 490 + [other] * 10, float))
    assert changed_values(reference, np.full(40, float(usual)), SERIES) is None
    assert changed_values(reference, np.full(40, float(other)), SERIES).recent == other


def test_a_profile_holds_nothing_about_one_patient():
    def example(number, group):
        labs = {"crp": LabValue(value=987 if number == 0 else number)}
        labs |= {"rare": LabValue(value=555)} if group == "often here" else {}
        passages = (Passage(text="cough"),) if number % 2 else ()
        return Example(streams=Streams(labs=labs, passages=passages), labels=(), group=group)

    examples = [example(number, str(number) if number < 75 else "often here") for number in range(100)]
    made = profile(examples, {"crp": "", "rare": "", "never": ""})
    assert [one.missing for one in (*made.inputs.values(), made.text)] == [0, 0.75, 1, 0.5]
    assert [one.median for one in (*made.inputs.values(), made.text)] == [50.5, None, None, 5]
    assert not any(secret in msgspec.json.encode(made) for secret in (b"987", b"555", b"cough", b"often"))
