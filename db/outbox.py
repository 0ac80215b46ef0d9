"""The outbox: one queue for each destination, and what each destination was last given."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Literal
from uuid import UUID

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, func, insert, select
from sqlalchemy.dialects.postgresql import insert as upsert

from db.connection import Channel, Lock, notify, try_lock
from db.tables import details, entries, outbox, placements

State = Literal["pending", "held", "dead"]


class Letter(Struct, frozen=True, kw_only=True):
    id: int
    destination: str
    assessment: UUID
    prediction: int
    state: State
    attempts: int
    due_at: datetime | None
    reason: str | None


class Placement(Struct, frozen=True, kw_only=True):
    prediction: int
    band: str
    sent_at: datetime
    state: dict[str, str]


def enqueue(
    connection: Connection, predictions: Sequence[tuple[int, UUID]], destinations: Sequence[str]
) -> None:
    rows = [
        {"destination": destination, "prediction": seq, "assessment": assessment}
        for seq, assessment in predictions
        for destination in destinations
    ]
    if rows:
        connection.execute(insert(outbox), rows)
        notify(connection, Channel.OUTBOX)


def claim_letter(connection: Connection, destination: str) -> Letter | None:
    due = select(outbox).where(outbox.c.destination == destination, outbox.c.due_at <= func.now())
    row = connection.execute(due.order_by(outbox.c.due_at).limit(1).with_for_update(skip_locked=True)).first()
    return Letter(**row._asdict()) if row else None


def become_only_writer(connection: Connection, letter: Letter) -> bool:
    return try_lock(connection, Lock.DELIVERY, f"{letter.destination} {letter.assessment}")


def siblings(connection: Connection, letter: Letter) -> list[tuple[Letter, str]]:
    """The other letters about this assessment to this destination, each with its action."""
    query = (
        select(outbox, entries.c.action)
        .join_from(outbox, entries, entries.c.seq == outbox.c.prediction)
        .where(outbox.c.assessment == letter.assessment, outbox.c.destination == letter.destination)
        .where(outbox.c.id != letter.id)
    )
    rows = (row._asdict() for row in connection.execute(query))
    return [(Letter(**{name: row[name] for name in Letter.__struct_fields__}), row["action"]) for row in rows]


def finish(connection: Connection, letter: Letter) -> None:
    connection.execute(outbox.delete().where(outbox.c.id == letter.id))


def wake(connection: Connection, letters: Sequence[Letter]) -> None:
    """A letter that is locked is in another sender's hands already."""
    if letters:
        free = select(outbox.c.id).where(outbox.c.id.in_([one.id for one in letters]))
        chosen = outbox.c.id.in_(free.with_for_update(skip_locked=True).scalar_subquery())
        connection.execute(outbox.update().where(chosen).values(due_at=func.now()))


def postpone(connection: Connection, letter: Letter, wait: timedelta) -> None:
    connection.execute(
        outbox.update().where(outbox.c.id == letter.id).values(due_at=func.clock_timestamp() + wait)
    )


def record_failure(
    connection: Connection, letter: Letter, state: State, reason: str, wait: timedelta | None
) -> None:
    due_at = None if wait is None else func.clock_timestamp() + wait
    changes = {"state": state, "reason": reason, "due_at": due_at, "attempts": letter.attempts + 1}
    connection.execute(outbox.update().where(outbox.c.id == letter.id).values(changes))


def load_placement(connection: Connection, letter: Letter) -> Placement | None:
    own = (placements.c.assessment == letter.assessment, placements.c.destination == letter.destination)
    row = connection.execute(select(placements).where(*own)).first()
    if row is None:
        return None
    return Placement(
        prediction=row.prediction, band=row.band, sent_at=row.sent_at, state=msgspec.json.decode(row.state)
    )


def save_placement(connection: Connection, letter: Letter, placement: Placement) -> None:
    values = msgspec.structs.asdict(placement)
    statement = upsert(placements).values(
        assessment=letter.assessment, destination=letter.destination, **values
    )
    connection.execute(
        statement.on_conflict_do_update(index_elements=["assessment", "destination"], set_=values)
    )


def list_letters(connection: Connection, state: State | None, limit: int) -> list[dict[str, object]]:
    query = (
        select(outbox.c.id, outbox.c.destination, outbox.c.state, outbox.c.attempts, outbox.c.due_at)
        .add_columns(entries.c.task, entries.c.action, details.c.patient_identifier, outbox.c.reason)
        .join_from(outbox, entries, entries.c.seq == outbox.c.prediction)
        .outerjoin(details)
        .order_by(outbox.c.id)
        .limit(limit)
    )
    return [
        row._asdict() for row in connection.execute(query.where(outbox.c.state == state) if state else query)
    ]


def retry(connection: Connection, ids: Sequence[int] | None) -> int:
    """Makes these letters, or all that have failed, due now."""
    chosen = outbox.c.attempts > 0 if ids is None else outbox.c.id.in_(ids)
    changed = connection.execute(outbox.update().where(chosen).values(state="pending", due_at=func.now()))
    notify(connection, Channel.OUTBOX)
    return changed.rowcount


def seconds_until_due(connection: Connection, destination: str) -> float | None:
    first = select(func.min(outbox.c.due_at) - func.clock_timestamp()).where(
        outbox.c.destination == destination
    )
    wait = connection.scalar(first)
    return None if wait is None else float(wait.total_seconds())
