"""An operator's questions about stored messages, and replay."""

from collections.abc import Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, or_, select, text

from db.connection import Channel, notify
from db.inbox import Status
from db.tables import facts, identifiers, messages
from mappers.facts import Code
from mappers.labs.suggest import Unmapped


class Filter(Struct, frozen=True, kw_only=True):
    """All conditions must hold."""

    # Each an inclusive range.
    ids: Sequence[tuple[int, int]] = ()
    charts: Sequence[int] | None = None
    source: str | None = None
    control_id: str | None = None
    # "ADT" takes every event.
    type: str | None = None
    status: Status | None = None
    since: datetime | None = None
    until: datetime | None = None
    unmapped: bool = False


_HAS_UNMAPPED = text("EXISTS (SELECT FROM json_array_elements(skips) skip WHERE skip -> 'code' IS NOT NULL)")


def _conditions(wanted: Filter) -> list[Any]:
    column = messages.c
    equal = {column.source: wanted.source, column.control_id: wanted.control_id, column.status: wanted.status}
    conditions: list[Any] = [field == value for field, value in equal.items() if value is not None]
    if wanted.ids:
        conditions.append(or_(*(column.id.between(first, last) for first, last in wanted.ids)))
    if wanted.charts is not None:
        own = select(identifiers.c.id).where(identifiers.c.chart.in_(wanted.charts))
        conditions.append(column.id.in_(select(facts.c.message_id).where(facts.c.identifier_id.in_(own))))
    if wanted.type:
        pattern = wanted.type.replace("_", "^")
        conditions.append(column.type.istartswith(pattern, autoescape=True))
    if wanted.since:
        conditions.append(column.received_at >= wanted.since)
    if wanted.until:
        conditions.append(column.received_at < wanted.until)
    if wanted.unmapped:
        conditions.append(_HAS_UNMAPPED)
    return conditions


_LISTED = [
    messages.c[name] for name in ("id", "received_at", "source", "type", "control_id", "status", "reason")
]


def search(connection: Connection, wanted: Filter, limit: int) -> list[dict[str, Any]]:
    """Newest first."""
    query = select(*_LISTED).where(*_conditions(wanted)).order_by(messages.c.id.desc()).limit(limit)
    return [row._asdict() for row in connection.execute(query)]


def read_message(connection: Connection, message_id: int) -> dict[str, Any] | None:
    query = select(*_LISTED, messages.c.format, messages.c.skips, messages.c.raw).where(
        messages.c.id == message_id
    )
    row = connection.execute(query).first()
    return row._asdict() if row else None


def replay(connection: Connection, wanted: Filter) -> Sequence[int]:
    again = messages.update().where(*_conditions(wanted)).values(status="pending", reason=None)
    notify(connection, Channel.INBOX)
    return connection.scalars(again.returning(messages.c.id)).all()


def count_statuses(connection: Connection, ids: Sequence[int]) -> dict[str, int]:
    query = text("SELECT status, count(*) FROM engine.messages WHERE id = ANY (:ids) GROUP BY status")
    return dict(connection.execute(query, {"ids": list(ids)}).all())


_UNMAPPED = text("""
SELECT source, skip #>> '{code,0}' AS code, skip #>> '{code,1}' AS system,
    coalesce(skip ->> 'unit', '') AS unit,
    mode() WITHIN GROUP (ORDER BY skip #>> '{code,2}') AS display, count(*) AS times
FROM engine.messages, json_array_elements(skips) skip
WHERE skip -> 'code' IS NOT NULL
GROUP BY 1, 2, 3, 4 ORDER BY times DESC, 1, 2, 3, 4
""")


def count_unmapped(connection: Connection) -> list[Unmapped]:
    return [
        Unmapped(
            source=row.source, code=Code(row.code, row.system, row.display), unit=row.unit, count=row.times
        )
        for row in connection.execute(_UNMAPPED)
    ]
