"""Searching the long tables a stretch at a time, so that no page reads a whole one."""

from bisect import bisect_left
from collections.abc import Collection, Mapping
from datetime import datetime, timedelta
from typing import Any

import msgspec
from sqlalchemy import Column, Connection, func, select, text

from db.tables import access, entries, messages, reports
from mappers.facts import Identifier
from mappers.messages import Skip

Rows = list[dict[str, Any]]
# A table's counter, and its time, which rises with it.
Order = tuple[Column[Any], Column[Any]]

MESSAGES: Order = messages.c.id, messages.c.received_at
ENTRIES: Order = entries.c.seq, entries.c.logged_at
ACCESS: Order = access.c.id, access.c.accessed_at

# A row has its transaction's time, which can be earlier than that of the row before it.
_DISORDER = timedelta(minutes=15)


def id_range(connection: Connection, order: Order, since: datetime | None, until: datetime | None) -> range:
    """The ids among which the rows of that period lie."""
    whole = range(1, (connection.scalar(select(func.max(order[0]))) or 0) + 1)
    return range(
        _first_at(connection, order, whole, since - _DISORDER) if since else whole.start,
        _first_at(connection, order, whole, until + _DISORDER) if until else whole.stop,
    )


def _first_at(connection: Connection, order: Order, ids: range, time: datetime) -> int:
    """By bisection, as an index of times would cost every acknowledgement."""
    counter, clock = order

    def has_begun(number: int) -> bool:
        following = select(clock >= time).where(counter >= number).order_by(counter).limit(1)
        return connection.scalar(following) is not False

    return ids.start + bisect_left(ids, True, key=has_begun)


def _rows(connection: Connection, query: str, values: Mapping[str, object]) -> Rows:
    return [row._asdict() for row in connection.execute(text(query), values)]


def _given(tests: Mapping[str, object]) -> str:
    return "".join(f" AND {test}" for test, value in tests.items() if value is not None)


_PREDICTION = """prediction_id AS id, predicted_at, task, model_version, mode, action, patient_identifier,
    patient_authority, outcome, probability, band, reason, is_latest, purged"""


def search_predictions(
    connection: Connection,
    ids: range,
    limit: int,
    *,
    patients: Collection[Identifier] | None,
    since: datetime | None,
    until: datetime | None,
    task: str | None,
    mode: str | None,
    action: str | None,
) -> Rows:
    tests = {
        "patient_identifier = ANY (:numbers)": patients,
        "patient_authority || '|' || patient_identifier = ANY (:names)": patients,
        "predicted_at >= :since": since,
        "predicted_at < :until": until,
        "task = :task": task,
        "mode = :mode": mode,
        "action = :action": action,
    }
    values = {"task": task, "mode": mode, "action": action, "since": since, "until": until}
    named = {"numbers": [one.value for one in patients or ()], "names": list(map(str, patients or ()))}
    # The inner query finds the page, so that only its rows have their details read.
    query = f"""SELECT {_PREDICTION} FROM audit.predictions WHERE prediction_id = ANY (ARRAY(
        SELECT prediction_id FROM audit.predictions
        WHERE prediction_id >= :low AND prediction_id < :high {_given(tests)}
        ORDER BY prediction_id {"" if patients is None else "+ 0"} DESC LIMIT :limit
    )) ORDER BY id DESC"""
    return _rows(connection, query, {**values, **named, "low": ids.start, "high": ids.stop, "limit": limit})


def read_entry(connection: Connection, number: int) -> dict[str, Any] | None:
    """One prediction, with its hash and the other statements about its stay."""
    query = f"""SELECT {_PREDICTION}, assessment,
        (SELECT encode(hash, 'hex') FROM log.entries WHERE seq = prediction_id) AS hash,
        ARRAY(SELECT seq FROM log.entries e WHERE kind = 'prediction' AND e.assessment = p.assessment
            ORDER BY seq + 0) AS revisions
        FROM audit.predictions p WHERE prediction_id = :id"""
    return next(iter(_rows(connection, query, {"id": number})), None)


def deliveries_of(connection: Connection, number: int) -> Rows:
    """The newest outcomes of one prediction, oldest first, and then where it still waits."""
    logged = """SELECT logged_at, destination, outcome, reason, location, payload FROM audit.deliveries
        WHERE prediction_id = :id ORDER BY delivery_id + 0 DESC LIMIT 20"""
    waiting = """SELECT NULL AS logged_at, destination, state AS outcome, reason,
            NULL AS location, NULL AS payload
        FROM engine.outbox WHERE prediction = :id
            AND assessment = (SELECT assessment FROM log.entries WHERE seq = :id)"""
    return [*reversed(_rows(connection, logged, {"id": number})), *_rows(connection, waiting, {"id": number})]


def search_access(
    connection: Connection,
    ids: range,
    limit: int,
    *,
    patients: Collection[int] | None,
    since: datetime | None,
    until: datetime | None,
    actor: str | None,
) -> Rows:
    tests = {
        "string_to_array(target, ', ') && CAST(:patients AS text[])": patients,
        "accessed_at >= :since": since,
        "accessed_at < :until": until,
        "lower(actor) = lower(:actor)": actor,
    }
    query = f"""SELECT * FROM log.access WHERE id >= :low AND id < :high {_given(tests)}
        ORDER BY id DESC LIMIT :limit"""
    values = {"low": ids.start, "high": ids.stop, "limit": limit, "since": since, "until": until}
    return _rows(
        connection, query, values | {"actor": actor, "patients": [f"patient {one}" for one in patients or ()]}
    )


# Of each assessment of the message's patients: the first statement that it was an input of, or else one
# that came so soon after that the message may have caused it, as an admission or a merge does.
_STATEMENTS_AFTER = """
SELECT next.* FROM engine.assessments a, LATERAL (
    SELECT * FROM (
        SELECT seq AS id, logged_at, task, summary ->> 'mode' AS mode, action, summary ->> 'reason' AS reason,
            EXISTS (
                SELECT FROM audit.prediction_inputs WHERE prediction_id = seq AND message_id = :id
            ) AS is_input
        FROM (
            SELECT * FROM log.entries
            WHERE kind = 'prediction' AND assessment = a.id AND logged_at - :received_at >= interval '0'
            ORDER BY seq + 0 LIMIT 5
        ) following
    ) judged
    WHERE is_input OR logged_at - :received_at < interval '2 minutes' ORDER BY is_input DESC, id LIMIT 1
) next
WHERE a.identifier_id = ANY (ARRAY(
    SELECT id FROM engine.identifiers WHERE chart = ANY (ARRAY(
        SELECT chart FROM engine.identifiers WHERE id = ANY (:patients)
    ))
)) ORDER BY next.id LIMIT 20
"""


def statements_after(
    connection: Connection, message_id: int, received_at: datetime, patients: Collection[int]
) -> Rows:
    values = {"id": message_id, "received_at": received_at, "patients": list(patients)}
    return _rows(connection, _STATEMENTS_AFTER, values)


def control_id_of(connection: Connection, message_id: int) -> str | None:
    found: str | None = connection.scalar(select(messages.c.control_id).where(messages.c.id == message_id))
    return found


def recent_skips(connection: Connection, count: int) -> list[tuple[str, Skip]]:
    """Of the newest `count` messages, each with its source."""
    first = id_range(connection, MESSAGES, None, None).stop - count
    skipping = select(messages.c.source, messages.c.skips).where(
        messages.c.id >= first, messages.c.skips.is_not(None)
    )
    decode = msgspec.json.Decoder(list[Skip] | None).decode
    return [(source, skip) for source, skips in connection.execute(skipping) for skip in decode(skips) or ()]


def evaluations_of(connection: Connection, task: str, version: str) -> Rows:
    """Of this model, and of how its task is trained. Newest first."""
    listed = select(reports.c.id, reports.c.created_at, reports.c.model_version).where(
        reports.c.kind == "evaluation",
        (reports.c.model_version == version) | (reports.c.model_version.is_(None) & (reports.c.task == task)),
    )
    return [row._asdict() for row in connection.execute(listed.order_by(reports.c.id.desc()).limit(20))]


def read_evaluation(connection: Connection, number: int) -> bytes | None:
    stored = select(reports.c.body).where(reports.c.id == number, reports.c.kind == "evaluation")
    body: bytes | None = connection.scalar(stored)
    return body
