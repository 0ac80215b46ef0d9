"""The engine's vital signs, for metrics, alerts and the console. None of them is about a patient."""

from collections.abc import Collection
from datetime import datetime, timedelta

from msgspec import Struct
from sqlalchemy import Connection, text

from db.connection import clock
from db.sources import load_cursor, save_cursor

_SCORING = "@schedule", "scoring"


class FeedHealth(Struct, frozen=True):
    # None if it has never sent a message.
    silent_seconds: float | None
    last_five_minutes: int


class DestinationHealth(Struct, frozen=True):
    pending: int = 0
    held: int = 0
    dead: int = 0
    # How long the oldest result has waited of those that the server failed to take.
    failing_seconds: float = 0


_FEEDS = text("""
SELECT name,
    (SELECT extract(epoch FROM now() - max(received_at))::float8 FROM engine.messages
     WHERE source = name AND NOT imported),
    (SELECT count(*) FROM engine.messages
     WHERE source = name AND NOT imported AND received_at > now() - interval '5 minutes')
FROM unnest(CAST(:names AS text[])) name
""")
# History and replays wait behind live work by design, so only what is live and new counts.
_AGES = text("""
SELECT
    (SELECT received_at FROM engine.messages
     WHERE status = 'pending' AND NOT imported AND mapping = 0 ORDER BY id LIMIT 1) AS map,
    (SELECT min(due_at) FROM engine.rescores WHERE NOT backfill) AS score,
    (SELECT min(due_at) FROM engine.outbox WHERE state = 'pending') AS deliver,
    now()
""")
_DESTINATIONS = text("""
SELECT destination,
    count(*) FILTER (WHERE state = 'pending'), count(*) FILTER (WHERE state = 'held'),
    count(*) FILTER (WHERE state = 'dead'),
    coalesce(
        extract(epoch FROM now() - min(logged_at) FILTER (WHERE state = 'pending' AND attempts > 0)), 0
    )::float8
FROM engine.outbox JOIN log.entries ON seq = outbox.prediction GROUP BY destination
""")


def feeds(connection: Connection, names: Collection[str]) -> dict[str, FeedHealth]:
    return {name: FeedHealth(*rest) for name, *rest in connection.execute(_FEEDS, {"names": list(names)})}


def note_scoring_failure(connection: Connection) -> None:
    save_cursor(connection, *_SCORING, {"failed_at": clock(connection).isoformat()})


def is_scoring_failing(connection: Connection) -> bool:
    """A chart that fails is tried again each minute, so it never makes the queue look old."""
    failed_at = load_cursor(connection, *_SCORING).get("failed_at")
    return failed_at is not None and clock(connection) - datetime.fromisoformat(failed_at) < timedelta(
        minutes=3
    )


def queue_ages(connection: Connection) -> dict[str, float]:
    """The seconds for which the oldest work in each queue has been due."""
    oldest = connection.execute(_AGES).one()._asdict()
    now = oldest.pop("now")
    return {queue: max((now - (since or now)).total_seconds(), 0) for queue, since in oldest.items()}


def destinations(connection: Connection, names: Collection[str]) -> dict[str, DestinationHealth]:
    """Also any that is no longer configured but still has results waiting."""
    waiting = {name: DestinationHealth(*rest) for name, *rest in connection.execute(_DESTINATIONS)}
    return dict.fromkeys(names, DestinationHealth()) | waiting
