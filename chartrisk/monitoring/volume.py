"""How much a model has said lately: its results in each band, and why it gave none."""

from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import Connection

from chartrisk.monitoring.cells import shown, shown_parts
from db import monitoring

PERIOD = timedelta(days=30)


class BandVolume(Struct, frozen=True, kw_only=True):
    """The figures are None where too few patients are behind them."""

    # Of the leading class. None for a probability in no band.
    band: str | None
    results: int | None = None
    results_per_day: float | None = None
    # Those who were ever in the band, and their share of all whom the model assessed.
    patients: int | None = None
    per_100_patients: float | None = None


class Abstention(Struct, frozen=True, kw_only=True):
    # "abstained" or "withdrawn".
    action: str
    reason: str
    patients: int | None
    # Most stays begin with too little input, so what matters is for how many it stayed so.
    patients_still: int | None


class Volume(Struct, frozen=True, kw_only=True):
    days: float
    patients: int
    bands: list[BandVolume]
    abstentions: list[Abstention]


def volume(connection: Connection, version: str, now: datetime) -> Volume:
    total, *parts = monitoring.tallies(connection, version, now - PERIOD)
    # A first hour's results are no measure of a day's.
    days = max(1, (now - (total.since or now)) / timedelta(days=1))
    bands = [one for one in parts if one.said == "number"]
    visible = shown_parts({one.name: one.patients for one in bands})
    return Volume(
        days=days,
        patients=total.patients,
        bands=[
            BandVolume(
                band=one.name,
                results=one.statements,
                results_per_day=one.statements / days,
                patients=one.patients,
                per_100_patients=100 * one.patients / total.patients,
            )
            if one.name in visible
            else BandVolume(band=one.name)
            for one in bands
        ],
        abstentions=[
            Abstention(
                action=one.said,
                reason=one.name,
                patients=shown(one.patients),
                patients_still=shown(one.patients_at_last),
            )
            for one in parts
            if one.said and one.said != "number" and one.name
        ],
    )
