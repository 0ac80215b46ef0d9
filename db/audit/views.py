"""Reading the `audit` views and the logged predictions, a batch at a time."""

from collections.abc import Generator, Iterator, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, Row, case, select, text

from db.log.chain import PURGED_ASSESSMENTS
from db.tables import details, entries
from mappers.errors import SettingsError

Logged = Row[*tuple[Any, ...]]

_BATCH = 500
# The column that says when. The views without one take the task and the time of their prediction.
_TIMES = {
    "messages": "received_at",
    "predictions": "predicted_at",
    "deliveries": "logged_at",
    "model_events": "logged_at",
    "purges": "logged_at",
    "access": "accessed_at",
}
_COLUMNS = text("""
SELECT table_name, column_name, udt_name FROM information_schema.columns
WHERE table_schema = 'audit' ORDER BY table_name, ordinal_position
""")


class Selection(Struct, frozen=True, kw_only=True):
    view: str
    task: str | None = None
    since: datetime | None = None
    until: datetime | None = None


def describe_views(connection: Connection) -> dict[str, dict[str, str]]:
    """Each view's columns in order, with Postgres's names of their types."""
    views: dict[str, dict[str, str]] = {}
    for view, column, kind in connection.execute(_COLUMNS):
        views.setdefault(view, {})[column] = kind
    return views


def read_view(connection: Connection, wanted: Selection) -> Generator[list[dict[str, Any]], None, None]:
    """In the order of the first column. JSON comes as bytes."""
    columns = describe_views(connection)[wanted.view]
    is_timed = wanted.view in _TIMES
    if wanted.task and is_timed and "task" not in columns:
        raise SettingsError(f"audit.{wanted.view} has no task to choose by.")
    time = _TIMES.get(wanted.view, "predicted_at")
    tests = {"task = :task": wanted.task, f"{time} >= :since": wanted.since, f"{time} < :until": wanted.until}
    condition = " AND ".join(test for test, value in tests.items() if value)
    if condition and not is_timed:
        condition = f"prediction_id IN (SELECT prediction_id FROM audit.predictions WHERE {condition})"
    query = text(f"SELECT * FROM audit.{wanted.view} WHERE {condition or 'true'} ORDER BY 1")
    values = {"task": wanted.task, "since": wanted.since, "until": wanted.until}
    with connection.execute(query.execution_options(yield_per=_BATCH), values) as rows:
        for batch in rows.mappings().partitions(_BATCH):
            yield list(map(dict, batch))


def read_predictions(connection: Connection, number: int | None) -> Iterator[Sequence[Logged]]:
    """One, or all by model. Each has `seq`, `model_version`, `summary`, `body` and `purged`."""
    purged = case((details.c.seq.is_(None), entries.c.assessment.in_(PURGED_ASSESSMENTS)))
    query = (
        select(
            entries.c.seq, entries.c.model_version, entries.c.summary, details.c.body, purged.label("purged")
        )
        .outerjoin(details)
        .where(entries.c.kind == "prediction", *([] if number is None else [entries.c.seq == number]))
        .order_by(entries.c.model_version, entries.c.seq)
    )
    with connection.execute(query.execution_options(yield_per=_BATCH)) as rows:
        yield from rows.partitions()
