"""Each input and the text against training, and the model's results against its own first ones."""

from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
import numpy as np
from msgspec import Struct
from sqlalchemy import Connection

from chartrisk.monitoring.findings import Finding
from chartrisk.monitoring.inputs.causes import Causes, title
from chartrisk.monitoring.inputs.sample import Sampled, sample
from db import models, monitoring
from db.monitoring import Assessed
from inference import drift
from inference.drift import Change, Distribution, Profile
from inference.inputs import Floats, lab_matrix
from mappers.episodes.builder import Definition
from mappers.episodes.window import after
from mappers.labs.catalogue import Catalogue
from mappers.task import Window

_RECENT_STAYS = 200
_FIRST_STAYS = 500
# Seasons and case mix rarely move a median by such a factor, and units often do.
_LIKE_A_UNIT = 2.5


class Summary(Struct, frozen=True, kw_only=True):
    """A figure is None where too few patients are behind it."""

    missing: float | None = None
    deciles: tuple[float, ...] = ()
    median: float | None = None


class Series(Struct, frozen=True, kw_only=True):
    # An input's key, "text" for its length, or "results" for the probability.
    item: str
    unit: str
    reference: Summary
    recent: Summary


class _Watched(Struct, frozen=True, kw_only=True):
    item: str
    title: str
    unit: str
    # None for a model that carries no profile.
    reference: Distribution | None
    # For each stay, newest first. NaN is a missing value.
    values: Floats
    charts: Floats
    closed: list[bool]

    def series(self) -> Series:
        recent = drift.distribution(self.values[:_RECENT_STAYS], self.charts[:_RECENT_STAYS])
        settled = self.values[self.closed][:_RECENT_STAYS]
        reference = self.reference or Distribution(rows=0, missing=1)
        return Series(
            item=self.item,
            unit=self.unit,
            reference=_summary(reference, reference.missing, reference.rows),
            recent=_summary(recent, np.isnan(settled).sum() / max(len(settled), 1), len(settled)),
        )

    def changes(self, among: int) -> tuple[Change | None, Change | None]:
        """In the share that is missing, and in the values."""
        if self.reference is None:
            return None, None
        return (
            drift.changed_missing(self.reference, self.values[self.closed], 2 * among),
            drift.changed_values(self.reference, self.values, 2 * among),
        )


def changes(
    connection: Connection, version: str, definition: Definition, catalogue: Catalogue, now: datetime
) -> tuple[list[Series], list[Finding]]:
    assessed = monitoring.assessed_stays(connection, version)
    stays = sample(connection, definition, catalogue, assessed, now)
    stored = models.load_files(connection, version, drift.PROFILE).get(drift.PROFILE)
    profile = msgspec.json.decode(stored, type=Profile) if stored else None
    inputs = _inputs(definition, profile, [one for one in stays if one.streams])
    results = _results(assessed, definition.task.window, now)
    old_codes = monitoring.unmapped_before(connection, monitoring.trained_at(connection, version))
    causes = Causes(stays, catalogue, old_codes)

    findings: list[Finding] = []
    for one in inputs:
        missing, values = one.changes(len(inputs) + 1)
        cause = None
        if one.item in definition.task.labs.items:
            is_scarcer = missing is not None and missing.recent > missing.reference
            cause = causes.of(
                definition.items[one.item], one.reference.missing if one.reference else 1, is_scarcer
            )
        findings += [cause] if cause else [_missingness(one, missing)] if missing else []
        findings += [_shift(one, values, definition)] if values else []
    findings += _result_findings(*results.changes(len(inputs) + 1))
    return [one.series() for one in (*inputs, results)], findings


def _inputs(definition: Definition, profile: Profile | None, numbered: Sequence[Sampled]) -> list[_Watched]:
    streams = [one.streams for one in numbered if one.streams]
    charts, closed = np.array([one.chart for one in numbered], float), [one.closed for one in numbered]
    columns = lab_matrix(streams, definition.inputs).T
    watched = [
        _Watched(
            item=key,
            title=title(definition.items[key]) if key in definition.items else key.capitalize(),
            unit=unit,
            reference=profile.inputs[key] if profile else None,
            values=column,
            charts=charts,
            closed=closed,
        )
        for (key, unit), column in zip(definition.inputs.items(), columns, strict=True)
    ]
    text = _Watched(
        item="text",
        title="The text",
        unit="characters",
        reference=profile.text if profile else None,
        values=drift.text_lengths(streams),
        charts=charts,
        closed=closed,
    )
    return [*watched, text] if definition.task.text.enabled else watched


def _results(assessed: Sequence[Assessed], window: Window, now: datetime) -> _Watched:
    """Each stay's last number, once it can get no other. A stay that never got one counts as missing."""
    began_by = after(now, window.opens_hours - window.closes_hours)
    over = [one for one in assessed if one.since <= began_by]
    values = np.array([one.probability for one in over], float)
    charts = np.array([one.chart for one in over], float)
    split = len(over) - min(_FIRST_STAYS, len(over) // 2)
    return _Watched(
        item="results",
        title="The probability",
        unit="",
        reference=drift.distribution(values[split:], charts[split:]),
        values=values[:split],
        charts=charts[:split],
        closed=[True] * split,
    )


def _summary(values: Distribution, missing: float, rows: int) -> Summary:
    share = round(float(missing), 2) if rows >= drift.FEWEST_VALUES else None
    return Summary(missing=share, deciles=values.deciles, median=values.median)


def _missingness(watched: _Watched, change: Change) -> Finding:
    text = (
        f"{watched.title} is missing in {change.recent:.0%} of the last {change.rows} stays, "
        f"against {change.reference:.0%} in training."
    )
    return Finding("missingness_changed", watched.item, text)


def _shift(watched: _Watched, change: Change, definition: Definition) -> Finding:
    recent = f"{change.recent:g} {watched.unit}".strip()
    text = (
        f"{watched.title} has shifted: the median of the last {change.rows} stays that have it is {recent}, "
        f"against {change.reference:g} in training."
    )
    low, high = sorted((change.reference, change.recent))
    if low == high:
        text = f"{watched.title} has changed in spread over the last {change.rows} stays that have it."
    elif watched.item in definition.items and low > 0 and high / low >= _LIKE_A_UNIT:
        text += f" That is a factor of {high / low:.1f}. Ask the lab whether its unit has changed."
    return Finding("values_shifted", watched.item, text)


def _result_findings(missing: Change | None, values: Change | None) -> Iterator[Finding]:
    if missing and missing.recent > missing.reference:
        text = (
            f"The model gave no number for {missing.recent:.0%} of the last {missing.rows} stays, "
            f"against {missing.reference:.0%} of its first ones."
        )
        yield Finding("abstentions_rose", "results", text)
    if values:
        text = (
            f"The predicted probability has shifted: the median of the last {values.rows} stays is "
            f"{values.recent:.1%}, against {values.reference:.1%} in the model's first ones."
        )
        yield Finding("probability_shifted", "results", text)
