"""Turns a stated sensitivity or alert rate into a threshold, from a model's held-out predictions."""

import math

import numpy as np
from msgspec.structs import replace

from inference.bundle import Quantiles
from inference.inputs import Floats
from mappers.task import Band, Presentation

_STEPS = 200


def quantiles_of(risks: Floats, targets: Floats) -> Quantiles:
    """Over all classes together, since a task's bands apply to each class alike."""
    levels = np.arange(_STEPS + 1) / _STEPS
    events = risks[targets == 1]
    everyone, of_events = (
        tuple(np.quantile(some, levels, method="inverted_cdf").tolist())
        # With no held-out event, only a threshold of 0 is sure to catch any.
        for some in (risks, events if len(events) else np.zeros(1))
    )
    return Quantiles(everyone=everyone, events=of_events)


def threshold(band: Band, quantiles: Quantiles) -> float:
    """Rounds so that the held-out sensitivity is at least the stated one, and the alert rate at most."""
    if band.sensitivity is not None:
        return quantiles.events[math.floor(round((1 - band.sensitivity) * _STEPS, 6))]
    if band.alert_rate is not None:
        highest_unflagged = quantiles.everyone[math.ceil(round((1 - band.alert_rate) * _STEPS, 6))]
        return math.nextafter(highest_unflagged, 1)
    return band.from_probability or 0.0


def with_thresholds(presentation: Presentation, quantiles: Quantiles) -> Presentation:
    """Every band gets its `from_probability`. One that a higher band overtakes is left out."""
    if all(band.from_probability is not None for band in presentation.bands):
        return presentation
    starts = [threshold(band, quantiles) for band in presentation.bands]
    bands = [
        Band(name=band.name, from_probability=starts[place])
        for place, band in enumerate(presentation.bands)
        if all(starts[place] < later for later in starts[place + 1 :])
    ]
    return replace(presentation, bands=tuple(bands))


def rates_at(start: float, quantiles: Quantiles) -> tuple[float, float]:
    """The held-out sensitivity and alert rate of a threshold, to half a point."""
    events, everyone = (
        np.mean(np.array(some[1:]) >= start) for some in (quantiles.events, quantiles.everyone)
    )
    return float(events), float(everyone)
