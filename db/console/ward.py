"""What clinicians see. Nothing here returns a shadow result."""

from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from datetime import UTC, datetime, timedelta
from typing import Any
from uuid import UUID

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, Result, select, text

from db.tables import entries
from mappers.facts import AnyFact
from mappers.prediction import Prediction, Standing


class Live(Struct, frozen=True):
    """The last thing said about a stay, without its inputs."""

    patient: int
    chart: int
    standing: Standing


class Chance(Struct, frozen=True):
    key: str
    probability: float
    band: str | None


class Statement(Struct, frozen=True):
    seq: int
    at: datetime
    action: str
    reason: str | None
    risks: list[Chance]


_IS_LIVE = "standing #>> '{prediction,mode}' = 'live'"
_LIVE = f"""
SELECT identifier_id, chart, standing
FROM engine.assessments a JOIN engine.identifiers i ON i.id = identifier_id
WHERE {_IS_LIVE} AND """
_IS_RECENT = "standing #>> '{prediction,task}' = {task} AND standing #>> '{prediction,expires_at}' >= :since"
_WIDEST_OFFSET = timedelta(hours=12)
_decode_standing = msgspec.json.Decoder(Standing).decode


def _read(rows: Result[*tuple[Any, ...]]) -> list[Live]:
    return [Live(patient, chart, _decode_standing(standing)) for patient, chart, standing in rows]


def _as_indexed(time: datetime) -> str:
    """The index holds times as text in any zone, so it can only narrow the search."""
    return f"{time.astimezone(UTC) - _WIDEST_OFFSET:%Y-%m-%dT%H:%M}"


def live_of_task(connection: Connection, task: str, expiring_after: datetime) -> list[Live]:
    query = text(_LIVE + _IS_RECENT.replace("{task}", ":task"))
    rows = _read(connection.execute(query, {"task": task, "since": _as_indexed(expiring_after)}))
    return [one for one in rows if one.standing.prediction.expires_at > expiring_after]


def tasks_to_show(connection: Connection, expiring_after: datetime) -> Sequence[str]:
    """Those that have a live model, or lately had."""
    query = text(f"""
        SELECT DISTINCT task FROM engine.models WHERE mode = 'live' OR (
            SELECT true FROM engine.assessments WHERE {_IS_LIVE} AND {_IS_RECENT.replace("{task}", "task")}
            ORDER BY standing #>> '{{prediction,expires_at}}' LIMIT 1
        ) ORDER BY task""")
    return connection.scalars(query, {"since": _as_indexed(expiring_after)}).all()


def live_of_chart(connection: Connection, chart: int) -> list[Live]:
    return _read(connection.execute(text(_LIVE + "chart = :chart"), {"chart": chart}))


def live_assessment(connection: Connection, assessment: UUID) -> Live | None:
    return next(iter(_read(connection.execute(text(_LIVE + "a.id = :id"), {"id": assessment}))), None)


def statements(connection: Connection, last: Prediction, limit: int) -> list[Statement]:
    """Newest first, from `last` back."""
    own = select(entries).where(entries.c.kind == "prediction", entries.c.assessment == last.assessment)
    own = own.where(text("(summary ->> 'revision')::integer <= :last").bindparams(last=last.revision))
    # Ordering by seq itself could walk the whole chain.
    rows = connection.execute(own.order_by((entries.c.seq + 0).desc()).limit(limit))
    return [
        msgspec.convert(
            msgspec.json.decode(row.summary) | {"seq": row.seq, "at": row.logged_at, "action": row.action},
            Statement,
        )
        for row in rows
    ]


# A chart's results can run to thousands of messages, and say nothing of where the patient lies.
_MOVEMENTS = """
FROM engine.identifiers i JOIN engine.facts f ON f.identifier_id = i.id
JOIN engine.messages m ON (m.id, m.mapping) = (f.message_id, f.mapping)
WHERE chart = ANY (:charts) AND (type ILIKE 'ADT%' OR type IN ('Patient', 'Encounter', 'Bundle', 'unmerge'))
"""
_decode_facts = msgspec.json.Decoder(list[AnyFact]).decode


def charts_ever_at(connection: Connection, charts: Collection[int], place: str) -> frozenset[int]:
    query = text(f"""WITH moved AS MATERIALIZED (SELECT chart, body {_MOVEMENTS})
        SELECT chart FROM moved WHERE strpos(lower(body::text), lower(:written)) > 0""")
    written = '"location":' + msgspec.json.encode(place).decode().removesuffix('"')
    return frozenset(connection.scalars(query, {"charts": list(charts), "written": written}))


def load_movements(connection: Connection, charts: Collection[int]) -> Mapping[int, list[AnyFact]]:
    """The facts of registrations, transfers and merges."""
    query = text(f"SELECT chart, body, m.id, source, received_at {_MOVEMENTS}")
    loaded: dict[int, list[AnyFact]] = defaultdict(list)
    for row in connection.execute(query, {"charts": list(charts)}):
        arrival = {"message_id": row.id, "source": row.source, "received_at": row.received_at}
        loaded[row.chart] += [replace(fact, **arrival) for fact in _decode_facts(row.body)]
    return loaded
