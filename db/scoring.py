"""The scorer's state: which charts are due, what stands for each, and the census derived from them."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import datetime, timedelta

import msgspec
from msgspec.structs import replace
from sqlalchemy import Connection, func, insert, select, text
from sqlalchemy.dialects.postgresql import insert as upsert

from db.connection import Channel, driver, notify
from db.tables import assessments, entries, identifiers, patients, rescores
from mappers.chart.census import Presence
from mappers.facts import Identifier
from mappers.prediction import Standing, Subject
from mappers.streams import Streams

_QUEUE = """
INSERT INTO engine.rescores (identifier_id, backfill, due_at)
SELECT *, clock_timestamp() + %s FROM unnest(%b::bigint[], %b::boolean[])
"""


def queue_rescores(connection: Connection, touched: Mapping[int, bool], delay: timedelta) -> None:
    if touched:
        driver(connection).execute(_QUEUE, (delay, list(touched), list(touched.values())))
        notify(connection, Channel.RESCORE)


def queue_wakings(connection: Connection, times: Mapping[int, datetime]) -> None:
    if times:
        rows = [{"identifier_id": chart, "due_at": time} for chart, time in times.items()]
        connection.execute(insert(rescores), rows)


def queue_recent_patients(connection: Connection) -> None:
    """For a change of model, which concerns every window that may be open."""
    recent = select(patients.c.identifier_id, func.now()).where(patients.c.present_until > func.now())
    connection.execute(insert(rescores).from_select(["identifier_id", "due_at"], recent))
    notify(connection, Channel.RESCORE)


def queue_results_of(connection: Connection, version: str) -> None:
    """Every chart on which that model has said something."""
    said = select(entries.c.assessment).where(
        entries.c.model_version == version, entries.c.kind == "prediction"
    )
    charts = select(assessments.c.identifier_id, func.now()).where(assessments.c.id.in_(said))
    connection.execute(insert(rescores).from_select(["identifier_id", "due_at"], charts))
    notify(connection, Channel.RESCORE)


# The row of a chart's lowest identifier is its lock, which joining two charts also needs.
_CLAIM = text("""
WITH due AS MATERIALIZED (
    SELECT identifier_id, backfill, due_at FROM engine.rescores
    WHERE backfill = :backfill AND due_at <= now() ORDER BY due_at LIMIT :limit * 16
), charts AS MATERIALIZED (
    SELECT (SELECT chart FROM engine.identifiers WHERE id = identifier_id) AS id, min(due_at) AS due_at
    FROM due GROUP BY 1
)
SELECT root.id FROM charts JOIN engine.identifiers root USING (id)
WHERE root.chart = root.id ORDER BY charts.due_at LIMIT :limit FOR NO KEY UPDATE OF root SKIP LOCKED
""")
_DEQUEUE = text("""
DELETE FROM engine.rescores
WHERE identifier_id = ANY (ARRAY(SELECT id FROM engine.identifiers WHERE chart = ANY (:charts)))
""")


def claim_charts(connection: Connection, limit: int) -> Sequence[int]:
    """Load their facts after this, so that whatever arrives meanwhile stays queued."""
    for backfill in (False, True):
        if charts := connection.scalars(_CLAIM, {"limit": limit, "backfill": backfill}).all():
            connection.execute(_DEQUEUE, {"charts": list(charts)})
            return charts
    return ()


def seconds_until_due(connection: Connection) -> float | None:
    first = func.least(
        *(
            select(func.min(rescores.c.due_at)).where(rescores.c.backfill == one).scalar_subquery()
            for one in (False, True)
        )
    )
    wait = connection.scalar(select(first - func.clock_timestamp()))
    return None if wait is None else float(wait.total_seconds())


def load_standings(connection: Connection, charts: Collection[int]) -> Mapping[int, list[Standing]]:
    query = (
        select(identifiers.c.chart, assessments.c.standing)
        .join_from(identifiers, assessments, assessments.c.identifier_id == identifiers.c.id)
        .where(identifiers.c.chart.in_(charts))
        .order_by(assessments.c.id)
    )
    loaded = defaultdict(list)
    for chart, standing in connection.execute(query):
        loaded[chart].append(msgspec.json.decode(standing, type=Standing))
    return loaded


def save_standings(
    connection: Connection, standings: Sequence[Standing], ids: Mapping[Identifier, int]
) -> None:
    rows = [
        {
            "id": standing.prediction.assessment,
            "identifier_id": ids[standing.prediction.subject.identifiers[0]],
            # The log has the inputs.
            "standing": replace(standing, prediction=replace(standing.prediction, streams=Streams())),
        }
        for standing in standings
    ]
    if rows:
        statement = upsert(assessments)
        changed = {"standing": statement.excluded.standing}
        connection.execute(statement.on_conflict_do_update(index_elements=["id"], set_=changed), rows)


def replace_patients(connection: Connection, rows: Sequence[Presence], ids: Mapping[Identifier, int]) -> None:
    connection.execute(patients.delete().where(patients.c.identifier_id.in_(ids.values())))
    values = [
        {
            **msgspec.structs.asdict(row),
            "identifier_id": ids[row.subject.identifiers[0]],
            "problems": list(row.problems),
        }
        for row in rows
    ]
    if values:
        connection.execute(insert(patients), values)


def list_patients(connection: Connection, *, with_problems: bool) -> list[Presence]:
    """The patients that an operator should look at, or else those who are here now."""
    condition = text("problems <> '{}'") if with_problems else patients.c.present_until > func.now()
    return [
        Presence(
            subject=msgspec.json.decode(row.subject, type=Subject),
            present_since=row.present_since,
            present_until=row.present_until,
            problems=tuple(row.problems),
        )
        for row in connection.execute(select(patients).where(condition).order_by(patients.c.identifier_id))
    ]
