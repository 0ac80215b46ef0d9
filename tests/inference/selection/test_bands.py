import msgspec
import numpy as np
import pytest

from inference.selection.bands import quantiles_of, rates_at, threshold, with_thresholds
from mappers.task import Band, Presentation

LOW = {"name": "low", "from_probability": 0}


def held_out(count, decimals=12):
    chance = np.random.default_rng(count)
    risks = chance.beta(1, 4, (count, 1)).round(decimals)
    return risks, (chance.random((count, 1)) < risks).astype(float)


def presentation(*bands):
    return msgspec.convert({"bands": bands}, Presentation)


@pytest.mark.parametrize("share", [0.003, 0.1, 0.333, 0.9, 0.95])
@pytest.mark.parametrize(("count", "decimals"), [(60, 12), (3000, 12), (3000, 1)])
def test_a_threshold_keeps_its_promise_on_the_held_out_rows_even_with_ties(count, decimals, share):
    risks, targets = held_out(count, decimals)
    quantiles = quantiles_of(risks, targets)
    caught = (risks[targets == 1] >= threshold(Band(name="x", sensitivity=share), quantiles)).mean()
    start = threshold(Band(name="x", alert_rate=share), quantiles)
    flagged = (risks >= start).mean()
    assert flagged <= share <= caught
    assert rates_at(start, quantiles) == pytest.approx(
        ((risks[targets == 1] >= start).mean(), flagged), abs=0.006
    )
    if (count, decimals) == (3000, 12):
        assert (flagged, caught) == pytest.approx((share, share), abs=0.008)


def test_each_band_gets_its_threshold():
    stated = presentation(LOW, {"name": "middle", "sensitivity": 0.9}, {"name": "high", "alert_rate": 0.1})
    found = with_thresholds(stated, quantiles_of(*held_out(3000)))
    assert [found.band(risk) for risk in (0.02, 0.3, 0.6)] == ["low", "middle", "high"]


def test_the_highest_risk_is_in_the_highest_band_when_thresholds_cross():
    stated = presentation(LOW, {"name": "middle", "sensitivity": 0.1}, {"name": "high", "alert_rate": 0.5})
    found = with_thresholds(stated, quantiles_of(*held_out(3000)))
    assert [found.band(risk) for risk in (0.02, 0.3, 0.99)] == ["low", "high", "high"]


def test_bands_at_stated_probabilities_may_come_in_any_order():
    stated = presentation({"name": "high", "from_probability": 0.5}, LOW)
    found = with_thresholds(stated, quantiles_of(*held_out(60)))
    assert [found.band(risk) for risk in (0.2, 0.5)] == ["low", "high"]


@pytest.mark.parametrize(
    ("bands", "message"),
    [
        ([{"name": "x"}], "one of from_probability"),
        ([{"name": "x", "sensitivity": 0.9, "alert_rate": 0.1}], "one of from_probability"),
        ([{"name": "x", "sensitivity": 90}], "<= 1"),
        ([{"name": "x", "alert_rate": 0.1}, LOW], "lowest risk to the highest"),
        (
            [{"name": "x", "sensitivity": 0.5}, {"name": "y", "sensitivity": 0.9}],
            "lowest risk to the highest",
        ),
    ],
)
def test_an_unclear_band_is_refused(bands, message):
    with pytest.raises(msgspec.ValidationError, match=message):
        presentation(*bands)
