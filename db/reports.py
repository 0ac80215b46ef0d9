"""Stored evaluations and monitoring reports."""

from datetime import datetime
from typing import Literal

from msgspec import Struct
from sqlalchemy import Connection, insert, select

from db.tables import reports

Kind = Literal["evaluation", "monitoring"]


class Stored(Struct, frozen=True, kw_only=True):
    id: int
    created_at: datetime
    kind: Kind
    task: str
    # None for an evaluation of how a task is trained, rather than of one model.
    model_version: str | None
    # JSON.
    body: bytes


def save_report(
    connection: Connection, kind: Kind, task: str, model_version: str | None, body: object
) -> None:
    connection.execute(insert(reports).values(kind=kind, task=task, model_version=model_version, body=body))


def newest_reports(connection: Connection, kind: Kind, model_version: str, limit: int = 1) -> list[Stored]:
    own = select(reports).where(reports.c.model_version == model_version, reports.c.kind == kind)
    return [
        Stored(**row._asdict()) for row in connection.execute(own.order_by(reports.c.id.desc()).limit(limit))
    ]
