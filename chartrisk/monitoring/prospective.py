"""A model's logged predictions, joined to the outcomes that have become known since."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from datetime import datetime

import msgspec
from msgspec import Struct
from sqlalchemy import Connection

from db import facts, models, monitoring
from db.monitoring import FirstNumber
from inference.evaluation.metrics import Performance, measure
from mappers.chart.resolve import Stay, resolve
from mappers.episodes.builder import Definition
from mappers.episodes.decisions import CANCELLED, MERGED
from mappers.episodes.outcomes import labels, with_admission
from mappers.episodes.window import DAYS_A_YEAR, age_in_days, first_event, spans
from mappers.facts import AnyFact, Sex
from mappers.task import Shape, Task

CHARTS_AT_ONCE = 200
# Any other withdrawal leaves the number in: a move to intensive care may be the very outcome.
_VOIDING = (MERGED, CANCELLED)


class Row(Struct, frozen=True, kw_only=True):
    """One stay. `stay` and `group` hold record numbers, so they go into no report or log."""

    # The same for every model.
    stay: str
    group: str
    probabilities: dict[str, float]
    # The keys of the classes that happened.
    labels: tuple[str, ...]
    # In years, at the window's anchor.
    age: float | None
    sex: Sex | None
    predicted_at: datetime


class Observed(Struct, frozen=True, kw_only=True):
    shape: Shape
    classes: tuple[str, ...]
    # The matured stays, oldest prediction first.
    rows: list[Row]
    # Stays that were given a number: those whose outcome is known, and those whose outcome is not.
    scored: int
    matured: int
    waiting: int

    @property
    def truths(self) -> list[list[bool]]:
        return [[key in row.labels for key in self.classes] for row in self.rows]

    @property
    def probabilities(self) -> list[list[float]]:
        return [[row.probabilities[key] for key in self.classes] for row in self.rows]


def observed(connection: Connection, version: str, now: datetime) -> Observed:
    """Each stay's first number from the model, live or in shadow, so that nothing learned later helps it."""
    task = msgspec.json.decode(models.load_description(connection, version)[1], type=Definition).task
    trained_at = monitoring.trained_at(connection, version)
    by_chart: dict[int, list[FirstNumber]] = defaultdict(list)
    for first in monitoring.first_numbers(connection, version, now, _VOIDING):
        by_chart[first.chart].append(first)
    charts = list(by_chart)
    found = [
        row
        for start in range(0, len(charts), CHARTS_AT_ONCE)
        for chart, own in facts.load_charts(connection, charts[start : start + CHARTS_AT_ONCE]).items()
        for row in _rows(task, own, by_chart.pop(chart), trained_at, now)
    ]
    rows = sorted(filter(None, found), key=lambda row: (row.predicted_at, row.stay))
    return Observed(
        shape=task.outcome.shape,
        classes=tuple(outcome.key for outcome in task.outcome.classes),
        rows=rows,
        scored=len(found),
        matured=len(rows),
        waiting=len(found) - len(rows),
    )


def performance(observed: Observed) -> Performance | None:
    """None until an outcome is known."""
    if not observed.rows:
        return None
    return measure(
        observed.truths,
        observed.probabilities,
        [row.group for row in observed.rows],
        shape=observed.shape,
        classes=observed.classes,
        ages=[row.age for row in observed.rows],
        sexes=[row.sex for row in observed.rows],
    )


def _rows(
    task: Task, own: Sequence[AnyFact], firsts: Sequence[FirstNumber], trained_at: datetime, now: datetime
) -> Iterator[Row | None]:
    """One for each of the chart's stays that counts, and None while its outcome is not known."""
    stays = resolve(own, now).stays
    for stay in stays:
        person = stay.person
        first = next(
            (
                one
                for one in firsts
                if one.visit in names_of(stay) and one.patient in person.identity.identifiers
            ),
            None,
        )
        opened = [span for span in spans(task, stay) if first and span.opens_at <= first.moment]
        if first is None or not opened:
            continue
        if stay.arrived_at <= trained_at and _labelled(task, own, trained_at).intersection(names_of(stay)):
            continue
        course = with_admission(stay, stays)
        # Word of a transfer or an order can come after a number that it preceded.
        if (event := first_event(task, course)) and event <= first.moment:
            continue
        happened = None if person.identity.held else labels(task, course, opened[-1], now)
        if happened is None:
            yield None
            continue
        patient = str(person.identity.identifiers[0])
        yield Row(
            stay=f"{patient}|{stay.visit.names[0]}",
            group=patient,
            probabilities=first.probabilities,
            labels=happened,
            age=age_in_days(person.birth_date, opened[-1].anchor) / DAYS_A_YEAR
            if person.birth_date
            else None,
            sex=person.sex,
            predicted_at=first.moment,
        )


def _labelled(task: Task, own: Sequence[AnyFact], time: datetime) -> set[str]:
    """The names of the visits that training at that time could have learned from."""
    stays = resolve(own, time).stays
    return {
        name
        for stay in stays
        if (windows := spans(task, stay))
        and labels(task, with_admission(stay, stays), windows[0], time) is not None
        for name in names_of(stay)
    }


def names_of(stay: Stay) -> tuple[str, ...]:
    return *stay.visit.names, *stay.visit.retired_names
