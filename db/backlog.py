"""How much work waits in each queue."""

from datetime import timedelta

from sqlalchemy import Connection, text

# One statement, so that work on its way from one queue to the next is never missed.
_DEPTHS = text("""
SELECT (SELECT count(*) FROM engine.messages WHERE status = 'pending') AS map,
    (SELECT count(*) FROM engine.rescores WHERE due_at <= now() + :within) AS score,
    (SELECT count(*) FROM engine.outbox WHERE state = 'pending' AND due_at <= now() + :within) AS deliver
""")
_STUCK = text("""
SELECT (SELECT count(*) FROM engine.messages WHERE status = 'failed') AS failed_messages,
    count(*) FILTER (WHERE state = 'pending' AND attempts > 0) AS retrying_deliveries,
    count(*) FILTER (WHERE state = 'held') AS held_deliveries,
    count(*) FILTER (WHERE state = 'dead') AS dead_deliveries
FROM engine.outbox
""")


def depths(connection: Connection, within: timedelta = timedelta(0)) -> dict[str, int]:
    """The work that is due now, or will be within that time."""
    return connection.execute(_DEPTHS, {"within": within}).one()._asdict()


def stuck(connection: Connection) -> dict[str, int]:
    return connection.execute(_STUCK).one()._asdict()
