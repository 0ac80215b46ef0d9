"""Adds outcomes that the feeds lack, from a table. Each is stored as a message, so a replay keeps it."""

import re
from collections.abc import Mapping
from datetime import date, datetime
from pathlib import Path

import msgspec
from sqlalchemy import Connection

from connectors.tables import column_name, read_table
from db import facts, inbox
from db.connection import clock
from mappers.chart.resolve import Stay, resolve
from mappers.chart.visits import LONGEST_WALK_IN
from mappers.errors import SettingsError
from mappers.facts import Label
from mappers.messages import Inbound, Instruction
from mappers.task import Task

_YES = ("yes", "y", "true", "1", "1.0", "positive", "是")
_NO = ("no", "n", "false", "0", "0.0", "negative", "否")
_NOT_KNOWN = ("", "na", "n/a", "#n/a", "nan", "null", "?", "-")
_TAKE_BACK = "unknown"
_DATE = re.compile(r"(\d{4})(?:[-/.](\d\d?)[-/.](\d\d?)|(\d\d)(\d\d))(?:[T ].*)?")
_MOST_PROBLEMS_SHOWN = 20


def add_outcomes(
    connection: Connection, task: Task, path: Path, encoding: str | None, actor: str
) -> tuple[int, int]:
    """Stores all of the table or none. Returns how many stays got a label, and how many rows had none."""
    table = read_table(path, encoding=encoding, columns=("patient", "outcome"))
    names = [column_name(heading) for heading in table.header]
    now = clock(connection)
    found: dict[tuple[object, str], tuple[Label, int]] = {}
    problems, empty = [], 0
    for line, cells in zip(table.lines, table.rows, strict=True):
        row = dict(zip(names, cells, strict=True))
        if row["outcome"].casefold() in _NOT_KNOWN:
            empty += 1
            continue
        try:
            label = _label(task, _stay(connection, row, now), _classes(task, row["outcome"]), now)
            first, first_line = found.setdefault((label.subject, label.key), (label, line))
            if first.classes != label.classes:
                raise ValueError(f"line {first_line} gives the same stay another outcome")
        except ValueError as error:
            problems.append(f"  line {line}: {error}")
    if problems:
        more = len(problems) - _MOST_PROBLEMS_SHOWN
        shown = [*problems[:_MOST_PROBLEMS_SHOWN], *([f"  and {more} more"] if more > 0 else [])]
        raise SettingsError("\n".join([f"{path}: nothing was added, because of these rows.", *shown]))
    if not found:
        raise SettingsError(f"{path}: no row has an outcome.")
    # A message each, so that purging one patient takes nothing from another.
    bodies = (
        Instruction(actor=actor, reason="a table of outcomes", facts=(label,)) for label, _ in found.values()
    )
    raws = map(msgspec.json.encode, bodies)
    inbox.store(
        connection,
        [Inbound(source="operator", format="operator", type="outcome", raw=raw) for raw in raws],
        True,
    )
    return len(found), empty


def _stay(connection: Connection, row: Mapping[str, str], now: datetime) -> Stay:
    number = f"{row['authority']}|{row['patient']}" if row.get("authority") else row["patient"]
    charts = facts.load_charts(connection, facts.charts_numbered(connection, number))
    stays = [
        stay
        for own in charts.values()
        for stay in resolve(own, now).stays
        if any(
            number in (name.value, str(name))
            for name in (*stay.person.identity.identifiers, *stay.person.identity.retired)
        )
    ]
    if not stays:
        raise ValueError(
            "no stay is known under that patient's number; has a spreadsheet dropped its leading zeros?"
        )
    if len({stay.person.identity.identifiers for stay in stays}) > 1:
        raise ValueError("several authorities have that number; add a column `authority`")
    if visit := row.get("visit"):
        stays = [stay for stay in stays if visit in (*stay.visit.names, *stay.visit.retired_names)]
    if text := row.get("date"):
        day = _date(text)
        stays = [stay for stay in stays if stay.arrived_at.date() <= day <= _last_day(stay, now)]
    if len(stays) != 1:
        raise ValueError(
            "several stays fit; give `visit` or `date`" if stays else "the patient has no such stay"
        )
    return stays[0]


def _last_day(stay: Stay, now: datetime) -> date:
    """A walk-in that was never discharged does not fit every later day."""
    if stay.visit.discharged_at or stay.visit.admitted:
        return (stay.ended_at or now).date()
    return (min(stay.arrived_at, now) + LONGEST_WALK_IN).date()


def _date(text: str) -> date:
    if match := _DATE.fullmatch(text):
        return date(*(int(part) for part in match.groups() if part))
    raise ValueError(
        "write the date with the year first, as 2026-03-01, since day and month could be either way round"
    )


def _classes(task: Task, text: str) -> tuple[str, ...] | None:
    outcome, said = task.outcome, text.casefold()
    keys = {name.casefold(): one.key for one in outcome.classes for name in (one.name, one.key)}
    if said in keys:
        return (keys[said],)
    if said == _TAKE_BACK:
        return None
    if outcome.shape == "binary" and said in _YES:
        return (outcome.classes[0].key,)
    # In a column of yes and no, "None" is more likely a program's word for an empty cell.
    if (outcome.shape != "multiclass" and said in _NO) or (outcome.shape, said) == ("multilabel", "none"):
        return ()
    parts = [part.strip() for part in re.split("[;,|]", said) if part.strip()]
    if outcome.shape == "multilabel" and parts and all(part in keys for part in parts):
        return tuple(sorted({keys[part] for part in parts}))
    allowed = ["yes", "no"] if outcome.shape == "binary" else [one.key for one in outcome.classes]
    raise ValueError(f"the outcome must be one of {', '.join([*allowed, _TAKE_BACK])}")


def _label(task: Task, stay: Stay, classes: tuple[str, ...] | None, now: datetime) -> Label:
    visit = stay.visit.names[0]
    return Label(
        subject=stay.person.identity.identifiers[0],
        key=f"{task.name}|{visit}",
        released_at=now,
        version=(now.timestamp(),),
        visit=visit,
        task=task.name,
        classes=classes,
        observed_at=stay.arrived_at,
    )
