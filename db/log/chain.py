"""Appending to the chain, and checking it."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC
from hashlib import sha256
from typing import Any, Literal
from uuid import UUID

import msgspec
from msgspec import Raw, Struct
from sqlalchemy import Connection, insert, select

from db.connection import Lock, clock, lock
from db.tables import details, entries

_FIRST_LINK = bytes(32)


class Entry(Struct, frozen=True, kw_only=True):
    kind: Literal["prediction", "delivery", "model_event"]
    action: str
    task: str
    model_version: str
    assessment: UUID | None = None
    prediction: int | None = None
    # Chained for good, so nothing that identifies a patient goes here.
    summary: Mapping[str, object]
    detail: object


def append(connection: Connection, batch: Sequence[Entry]) -> list[int]:
    """Returns the entries' numbers. Every writer waits from here until the commit, so commit soon after."""
    if not batch:
        return []
    bodies = [(os.urandom(16), msgspec.json.encode(entry.detail)) for entry in batch]
    rows = [
        {
            **{name: getattr(entry, name) for name in Entry.__struct_fields__ if name != "detail"},
            "summary": Raw(msgspec.json.encode(entry.summary)),
            "detail_hash": sha256(salt + body).digest(),
        }
        for entry, (salt, body) in zip(batch, bodies, strict=True)
    ]
    lock(connection, Lock.CHAIN)
    last = select(entries.c.seq, entries.c.hash).order_by(entries.c.seq.desc()).limit(1)
    seq, previous = connection.execute(last).first() or (0, _FIRST_LINK)
    now = clock(connection)
    for row in rows:
        seq += 1
        row.update(seq=seq, logged_at=now)
        row["hash"] = previous = _link(previous, row)
    connection.execute(insert(entries), rows)
    connection.execute(
        insert(details),
        [
            {"seq": row["seq"], "salt": salt, "body": Raw(body)}
            for row, (salt, body) in zip(rows, bodies, strict=True)
        ],
    )
    return [row["seq"] for row in rows]


def _link(previous: bytes, row: Mapping[Any, Any]) -> bytes:
    """SHA-256 of the previous hash, the row's columns one a line, and the hash of its details."""
    columns = (
        row["seq"],
        row["logged_at"].astimezone(UTC).isoformat(timespec="microseconds"),
        *(
            row[name] or ""
            for name in ("kind", "action", "task", "model_version", "assessment", "prediction")
        ),
    )
    head = "".join(f"{column}\n" for column in columns).encode()
    return sha256(previous + head + bytes(row["summary"]) + row["detail_hash"]).digest()


class Verification(Struct, frozen=True, kw_only=True):
    entries: int
    # Entries whose details have been deleted.
    purged: int
    head: str
    problem: str | None = None


def verify(connection: Connection) -> Verification:
    query = select(entries, details.c.salt, details.c.body).outerjoin(details).order_by(entries.c.seq)
    previous, count, purged, problem = _FIRST_LINK, 0, 0, None
    with connection.execute(query.execution_options(yield_per=1000)) as rows:
        for row in rows.mappings():
            if row["seq"] != count + 1:
                problem = f"entry {count + 1} is missing"
            elif _link(previous, row) != row["hash"]:
                problem = f"entry {row['seq']} was altered"
            elif row["body"] is not None and sha256(row["salt"] + row["body"]).digest() != row["detail_hash"]:
                problem = f"the details of entry {row['seq']} were altered"
            if problem:
                break
            previous, count, purged = row["hash"], count + 1, purged + (row["body"] is None)
    return Verification(entries=count, purged=purged, head=previous.hex(), problem=problem)
