"""The inbox: raw messages in, claimed for mapping, and marked with what came of them."""

from collections.abc import Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any, Literal

import msgspec
import psycopg
from msgspec import Struct
from sqlalchemy import Connection, func, literal_column, select

from db.connection import CONNECTION_OPTIONS, SESSION_SETUP, Channel, driver
from db.tables import messages
from mappers.messages import Format, Inbound, Skip

Status = Literal["pending", "mapped", "skipped", "failed"]

# Bytes that were refused once and are accepted now, after a change of settings, must be mapped after all.
_STORE = f"""
WITH stored AS (
    INSERT INTO engine.messages AS m
        (source, format, control_id, type, digest, raw, reason, status, imported)
    SELECT *, CASE WHEN reason IS NULL THEN 'pending' ELSE 'failed' END, %b
    FROM unnest(%b::text[], %b::text[], %b::text[], %b::text[], %b::bytea[], %b::bytea[], %b::text[])
        AS sent (source, format, control_id, type, digest, raw, reason)
    ON CONFLICT (digest, source) DO UPDATE SET status = 'pending', reason = NULL
        WHERE m.status = 'failed' AND excluded.status = 'pending'
    RETURNING 1
)
SELECT count(*), pg_notify('{Channel.INBOX}', '') FROM stored
"""
_LONGEST_LABEL = 200


def _parameters(batch: Sequence[Inbound], imported: bool) -> list[Any]:
    # One statement may not touch a row twice.
    once: dict[tuple[str, bytes], Inbound] = {}
    for message in batch:
        key = message.source, sha256(message.raw).digest()
        if key not in once or message.refusal is None:
            once[key] = message
    rows = (
        (m.source, m.format, _label(m.control_id), _label(m.type), digest, m.raw, m.refusal)
        for (_, digest), m in once.items()
    )
    return [imported, *map(list, zip(*rows, strict=True))]


def _label(text: str) -> str:
    return text[:_LONGEST_LABEL].replace("\0", "\ufffd")


def store(connection: Connection, batch: Sequence[Inbound], imported: bool = False) -> int:
    """Returns how many were new."""
    row = driver(connection).execute(_STORE, _parameters(batch, imported)).fetchone() if batch else None
    return int(row[0]) if row else 0


class Intake:
    """The listener's own connection: a batch is stored and committed in one round trip."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._connection: psycopg.AsyncConnection[Any] | None = None

    async def store(self, batch: Sequence[Inbound]) -> None:
        parameters = _parameters(batch, imported=False)
        was_connected = self._connection is not None
        try:
            await self._execute(parameters)
        except psycopg.OperationalError:
            # The connection may have died while idle. Storing twice adds nothing.
            if not was_connected:
                raise
            await self._execute(parameters)

    async def _execute(self, parameters: list[Any]) -> None:
        try:
            if self._connection is None:
                connect = psycopg.AsyncConnection.connect
                self._connection = await connect(self._url, autocommit=True, **CONNECTION_OPTIONS)
                await self._connection.execute(SESSION_SETUP)
            await self._connection.execute(_STORE, parameters, prepare=True)
        except BaseException:
            await self.close()
            raise

    async def close(self) -> None:
        connection, self._connection = self._connection, None
        if connection is not None:
            await connection.close()


class Pending(Struct, frozen=True):
    id: int
    source: str
    format: Format
    imported: bool
    mapping: int
    raw: bytes


# Live messages go before imported ones. octet_length reads no large value, so a batch stays small in bytes.
_CLAIM = """
WITH claimed AS (
    SELECT id, source, format, imported, mapping, raw FROM engine.messages
    WHERE status = 'pending' ORDER BY imported, id LIMIT %s FOR NO KEY UPDATE SKIP LOCKED
), sized AS (
    SELECT *, sum(octet_length(raw)) OVER (ORDER BY imported, id) - octet_length(raw) AS before FROM claimed
)
SELECT id, source, format, imported, mapping, raw FROM sized WHERE before < %s
"""
_BATCH_BYTES = 16 << 20


def claim_pending(connection: Connection, limit: int) -> list[Pending]:
    return [Pending(*row) for row in driver(connection).execute(_CLAIM, (limit, _BATCH_BYTES), binary=True)]


class Verdict(Struct, frozen=True):
    message_id: int
    status: Status
    reason: str | None = None
    skips: tuple[Skip, ...] = ()


_MARK = """
UPDATE engine.messages m SET status = v.status, reason = v.reason, skips = v.skips::json,
    mapping = m.mapping + 1
FROM unnest(%b::bigint[], %b::text[], %b::text[], %b::text[]) AS v (id, status, reason, skips)
WHERE m.id = v.id
"""


def mark(connection: Connection, verdicts: Sequence[Verdict]) -> None:
    rows = (
        (
            one.message_id,
            one.status,
            one.reason,
            msgspec.json.encode(one.skips).decode() if one.skips else None,
        )
        for one in verdicts
    )
    driver(connection).execute(_MARK, [*map(list, zip(*rows, strict=True))], prepare=False)


def count_pending(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(messages.c.status == "pending")) or 0


def last_heard_from(connection: Connection, source: str) -> datetime | None:
    live = select(messages.c.received_at).where(messages.c.source == source, ~messages.c.imported)
    heard: datetime | None = connection.scalar(live.order_by(messages.c.id.desc()).limit(1))
    return heard


def last_id(connection: Connection) -> int:
    return connection.scalar(select(func.max(messages.c.id))) or 0


def any_pending(connection: Connection, up_to: int) -> bool:
    first = select(messages.c.id).where(
        messages.c.status == literal_column("'pending'"), messages.c.id <= up_to
    )
    return connection.scalar(first.order_by(messages.c.imported, messages.c.id).limit(1)) is not None


def count_imported(connection: Connection, after: int) -> dict[Status, int]:
    counted = select(messages.c.status, func.count()).where(messages.c.id > after, messages.c.imported)
    return dict(connection.execute(counted.group_by(messages.c.status)).all())
