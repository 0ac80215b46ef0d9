"""Appending to the chain, and checking it."""

import os
from collections.abc import Mapping, Sequence
from datetime import UTC
from hashlib import sha256
from typing import Any, Literal
from uuid import UUID

import msgspec
from msgspec import Raw, Struct
from sqlalchemy import ARRAY, BigInteger, Connection, Uuid, case, func, insert, literal, select

from db.connection import Lock, clock, lock
from db.tables import details, entries

_FIRST_LINK = bytes(32)
_MOST_FINDINGS = 10
# No purge has a model, which lets the index of models find them.
_IS_PURGE = (entries.c.model_version == "") & (entries.c.kind == "purge")
PURGED_ASSESSMENTS = (
    select(func.json_array_elements_text(entries.c.summary.op("->")("assessments")).cast(Uuid))
    .where(_IS_PURGE)
    .correlate(None)
)


class Entry(Struct, frozen=True, kw_only=True):
    kind: Literal["prediction", "delivery", "model_event", "purge"]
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
    seq, previous = head(connection)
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


def head(connection: Connection) -> tuple[int, bytes]:
    last = select(entries.c.seq, entries.c.hash).order_by(entries.c.seq.desc()).limit(1)
    seq, link = connection.execute(last).first() or (0, _FIRST_LINK)
    return seq, link


def hashes_at(connection: Connection, numbers: Sequence[int]) -> dict[int, bytes]:
    wanted = func.unnest(literal(numbers, ARRAY(BigInteger)))
    return dict(
        connection.execute(
            select(entries.c.seq, entries.c.hash).where(entries.c.seq.in_(select(wanted)))
        ).all()
    )


def last_purge(connection: Connection) -> int:
    # max(seq) alone would walk the primary key back through every entry since.
    return connection.scalar(select(func.max(entries.c.seq + 0)).where(_IS_PURGE)) or 0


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
    lines = "".join(f"{column}\n" for column in columns).encode()
    return sha256(previous + lines + bytes(row["summary"]) + row["detail_hash"]).digest()


class Verification(Struct, frozen=True, kw_only=True):
    # The number of the last entry.
    entries: int
    # Entries whose details a logged purge has deleted.
    purged: int
    head: str
    # The first few findings, and a count of the rest.
    problem: str | None = None


def verify(connection: Connection, after: int = 0) -> Verification:
    """Checks the entries past `after`. It goes on after a finding, so that an old one hides no new one."""
    # One statement, so that a purge which commits meanwhile is seen whole or not at all.
    excused = case((details.c.seq.is_(None), entries.c.assessment.in_(PURGED_ASSESSMENTS)))
    query = select(entries, details.c.salt, details.c.body, excused.label("excused")).outerjoin(details)
    query = (query.where(entries.c.seq > after) if after else query).order_by(entries.c.seq)
    last, previous = after, hashes_at(connection, [after]).get(after, _FIRST_LINK)
    findings: list[str] = []
    found = purged = 0
    with connection.execute(query.execution_options(yield_per=1000)) as rows:
        for row in rows.mappings():
            if finding := _finding(row, last, previous):
                found += 1
                findings += [finding] if found <= _MOST_FINDINGS else []
            last, previous, purged = row["seq"], row["hash"], purged + bool(row["excused"])
    if found > _MOST_FINDINGS:
        findings.append(f"and {found - _MOST_FINDINGS} more")
    return Verification(entries=last, purged=purged, head=previous.hex(), problem="; ".join(findings) or None)


def _finding(row: Mapping[Any, Any], last: int, previous: bytes) -> str | None:
    seq = row["seq"]
    if seq > last + 1:
        return (
            f"entry {last + 1} is missing"
            if seq == last + 2
            else f"entries {last + 1} to {seq - 1} are missing"
        )
    if seq <= last or _link(previous, row) != row["hash"]:
        return f"entry {seq} was altered"
    if row["body"] is None:
        return None if row["excused"] else f"the details of entry {seq} were deleted with no logged purge"
    if sha256(row["salt"] + row["body"]).digest() != row["detail_hash"]:
        return f"the details of entry {seq} were altered"
    return None
