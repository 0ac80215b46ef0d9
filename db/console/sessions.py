"""Sessions, and the count of tries at a password that all processes share."""

from collections.abc import Mapping, Sequence
from datetime import timedelta

from sqlalchemy import ColumnElement, Connection, func, insert, select

from db.connection import Lock, lock
from db.console.tables import attempts, sessions

IDLE = timedelta(minutes=30)
LONGEST = timedelta(hours=12)
ATTEMPT_WINDOW = timedelta(minutes=15)

_OPEN: ColumnElement[bool] = (sessions.c.active_at > func.now() - IDLE) & (
    sessions.c.opened_at > func.now() - LONGEST
)


def insert_session(connection: Connection, digest: bytes, name: str, viewer: object) -> None:
    connection.execute(sessions.delete().where(~_OPEN))
    connection.execute(insert(sessions).values(digest=digest, name=name, viewer=viewer))


def resume_session(
    connection: Connection, digest: bytes, is_activity: bool
) -> tuple[bytes, str | None] | None:
    """The viewer as JSON, and the notice, which is given once."""
    own = sessions.c.digest == digest
    row = connection.execute(select(sessions.c.viewer, sessions.c.notice).where(own, _OPEN)).first()
    if row is None:
        return None
    if is_activity:
        connection.execute(sessions.update().where(own).values(active_at=func.now(), notice=None))
    return row.viewer, row.notice if is_activity else None


def leave_notice(connection: Connection, digest: bytes, notice: str) -> None:
    connection.execute(sessions.update().where(sessions.c.digest == digest).values(notice=notice))


def delete_session(connection: Connection, digest: bytes) -> None:
    connection.execute(sessions.delete().where(sessions.c.digest == digest))


def delete_sessions_of(connection: Connection, name: str) -> None:
    connection.execute(sessions.delete().where(sessions.c.name == name))


def count_attempt(connection: Connection, limits: Mapping[bytes, int]) -> Sequence[int]:
    """Counts one under each key and returns the rows' ids, or counts none if any key is at its limit."""
    lock(connection, Lock.JOB, "sign-in")
    connection.execute(attempts.delete().where(attempts.c.made_at < func.now() - ATTEMPT_WINDOW))
    made = select(attempts.c.key, func.count()).where(attempts.c.key.in_(limits)).group_by(attempts.c.key)
    if any(count >= limits[key] for key, count in connection.execute(made)):
        return ()
    new = insert(attempts).values([{"key": key} for key in limits])
    return connection.scalars(new.returning(attempts.c.id)).all()


def forget_attempt(connection: Connection, ids: Sequence[int]) -> None:
    connection.execute(attempts.delete().where(attempts.c.id.in_(ids)))
