"""The inbox: raw messages in, claimed for mapping, and marked with what came of them."""

import time
from collections.abc import Mapping, Sequence
from datetime import datetime
from hashlib import sha256
from typing import Any, Literal

import msgspec
import psycopg
from msgspec import Struct
from sqlalchemy import Connection, func, select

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
SELECT count(*), CASE WHEN %b THEN pg_notify('{Channel.INBOX}', '') END FROM stored
"""
_LONGEST_LABEL = 200
NOTIFY_SECONDS = 0.04


def _parameters(batch: Sequence[Inbound], imported: bool, salts: Mapping[Inbound, bytes] = {}) -> list[Any]:
    # One statement may not touch a row twice.
    once: dict[tuple[str, bytes], Inbound] = {}
    for message in batch:
        key = message.source, sha256(message.raw).digest() + (salts.get(message, b"") if salts else b"")
        if key not in once or message.refusal is None:
            once[key] = message
    rows = (
        (m.source, m.format, _label(m.control_id), _label(m.type), digest, m.raw, m.refusal)
        for (_, digest), m in once.items()
    )
    return [imported, *map(list, zip(*rows, strict=True)), True]


def _label(text: str) -> str:
    return text[:_LONGEST_LABEL].replace("\0", "\ufffd")


def store(connection: Connection, batch: Sequence[Inbound], imported: bool = False) -> int:
    """Returns how many were new."""
    row = driver(connection).execute(_STORE, _parameters(batch, imported)).fetchone() if batch else None
    return int(row[0]) if row else 0


_LAST_SEEN = """
SELECT last.id, last.raw = seen.raw
FROM unnest(%b::text[], %b::text[], %b::text[], %b::bytea[])
    WITH ORDINALITY AS seen (source, type, name, raw, place)
LEFT JOIN LATERAL (
    SELECT id, raw FROM engine.messages m
    WHERE (m.control_id, m.source, m.type) = (seen.name, seen.source, seen.type) ORDER BY id + 0 DESC LIMIT 1
) last ON true ORDER BY place
"""
# These are stored twice, before and after their attachments are fetched.
_DOCUMENTS = ("DocumentReference", "DiagnosticReport")


def store_as_read(connection: Connection, batch: Sequence[Inbound]) -> None:
    """For resources just read from a server. Where it sends no `meta`, a resource that changed and changed
    back, like a cancelled discharge, has its old bytes again and is news all the same."""
    undated = [
        m for m in batch if m.control_id and m.type not in _DOCUMENTS and b'"lastUpdated"' not in m.raw
    ]
    seen = [(m.source, _label(m.type), _label(m.control_id), m.raw) for m in undated]
    rows = driver(connection).execute(_LAST_SEEN, [*map(list, zip(*seen, strict=True))]) if seen else ()
    last = dict(zip(undated, rows, strict=True))
    salts = {message: str(last_id).encode() for message, (last_id, same) in last.items() if same is False}
    if changed := [message for message in batch if message not in last or not last[message][1]]:
        driver(connection).execute(_STORE, _parameters(changed, False, salts))


class Intake:
    """The listener's own connection: a batch is stored and committed in one round trip."""

    def __init__(self, url: str) -> None:
        self._url = url
        self._notified_at = 0.0
        self._connection: psycopg.AsyncConnection[Any] | None = None

    async def store(self, batch: Sequence[Inbound]) -> None:
        parameters = _parameters(batch, imported=False)
        # A mapper that has found work looks again shortly, so a busy feed need not wake it at every commit.
        now = time.monotonic()
        if now < self._notified_at + NOTIFY_SECONDS:
            parameters[-1] = False
        else:
            self._notified_at = now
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
                await self._connection.execute("SET plan_cache_mode = force_generic_plan")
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
_FLOOD = 100


def claim_pending(connection: Connection, limit: int) -> list[Pending]:
    # A mapping that is lost in a crash is done again, so its commit need not wait for the disk.
    driver(connection).execute("SET LOCAL synchronous_commit = off")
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
    driver(connection).execute(_MARK, [*map(list, zip(*rows, strict=True))])


def count_pending(connection: Connection) -> int:
    return connection.scalar(select(func.count()).where(messages.c.status == "pending")) or 0


def is_flooded(connection: Connection) -> bool:
    live = select(messages.c.id).where(messages.c.status == "pending", ~messages.c.imported)
    return connection.scalar(live.order_by(messages.c.id).offset(_FLOOD).limit(1)) is not None


def last_heard_from(connection: Connection, source: str) -> datetime | None:
    live = select(func.max(messages.c.received_at)).where(messages.c.source == source, ~messages.c.imported)
    heard: datetime | None = connection.scalar(live)
    return heard


def last_id(connection: Connection) -> int:
    return connection.scalar(select(func.max(messages.c.id))) or 0


def any_pending(connection: Connection, up_to: int) -> bool:
    first = select(messages.c.id).where(messages.c.status == "pending", messages.c.id <= up_to)
    return connection.scalar(first.order_by(messages.c.imported, messages.c.id).limit(1)) is not None


def count_imported(connection: Connection, after: int) -> dict[Status, int]:
    counted = select(messages.c.status, func.count()).where(messages.c.id > after, messages.c.imported)
    return dict(connection.execute(counted.group_by(messages.c.status)).all())
