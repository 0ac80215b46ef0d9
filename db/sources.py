"""The state of FHIR sources: cursors, and the resources still to be fetched."""

from collections.abc import Collection, Mapping
from datetime import datetime
from typing import Any
from uuid import uuid4

import msgspec
from sqlalchemy import Connection, func, select, text
from sqlalchemy.dialects.postgresql import insert as upsert

from db.connection import Channel, notify
from db.tables import cursors, fetches

# A document is wanted for its attachment, so having seen it before does not settle it.
_WANT = text("""
INSERT INTO engine.fetches (source, reference)
SELECT source, reference
FROM unnest(CAST(:sources AS text[]), CAST(:references AS text[])) AS w (source, reference)
WHERE :again OR reference ~ '^(DocumentReference|DiagnosticReport)/'
    OR NOT EXISTS (SELECT FROM engine.resources r WHERE (r.source, r.reference) = (w.source, w.reference))
ON CONFLICT (source, reference) DO UPDATE SET due_at = now() WHERE fetches.attempts = 0
""")


def want(connection: Connection, wanted: Collection[tuple[str, str]], again: bool = False) -> None:
    """Queues each (source, "Type/id") that we lack, or with `again` all of them."""
    if wanted:
        sources, references = zip(*sorted(wanted), strict=True)
        connection.execute(_WANT, {"sources": list(sources), "references": list(references), "again": again})
        notify(connection, Channel.FETCH)


def due_fetches(connection: Connection, source: str, limit: int) -> dict[str, datetime]:
    """Each reference with the time at which it came due, which tells if it is wanted anew meanwhile."""
    due = select(fetches.c.reference, fetches.c.due_at).where(
        fetches.c.source == source, fetches.c.due_at <= func.now()
    )
    return dict(connection.execute(due.order_by(fetches.c.due_at).limit(limit)).all())


def count_fetches(connection: Connection, source: str) -> int:
    return connection.scalar(select(func.count()).where(fetches.c.source == source)) or 0


def settle_fetches(
    connection: Connection, source: str, due: Mapping[str, datetime], retry: Collection[str], at_least: float
) -> None:
    """Postpones those in `retry` and finishes the rest, in the order that `want` locks them."""
    seconds = func.greatest(at_least, func.power(2, func.least(fetches.c.attempts, 9)))
    later = {"attempts": fetches.c.attempts + 1, "due_at": func.now() + seconds * text("interval '1 second'")}
    for reference, due_at in sorted(due.items()):
        own = fetches.c.source == source, fetches.c.reference == reference, fetches.c.due_at == due_at
        connection.execute(
            fetches.update().where(*own).values(later) if reference in retry else fetches.delete().where(*own)
        )


def load_cursor(connection: Connection, source: str, name: str) -> dict[str, Any]:
    state = connection.scalar(
        select(cursors.c.state).where(cursors.c.source == source, cursors.c.name == name)
    )
    return msgspec.json.decode(state, type=dict[str, Any]) if state else {}


def save_cursor(connection: Connection, source: str, name: str, state: dict[str, Any]) -> None:
    statement = upsert(cursors).values(source=source, name=name, state=state)
    connection.execute(
        statement.on_conflict_do_update(index_elements=["source", "name"], set_={"state": state})
    )


def ask_for_catch_up(connection: Connection, source: str) -> None:
    save_cursor(connection, source, "catch_up", {"asked": uuid4().hex})
    notify(connection, Channel.FETCH)
