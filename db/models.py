"""The model registry. Bundles live here, so that every worker on every host has them."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime
from typing import Literal

from msgspec import Raw, Struct
from sqlalchemy import Connection, insert, select

from db.connection import Lock, driver, lock
from db.log.events import log_model_event
from db.scoring import queue_recent_patients
from db.tables import models
from mappers.prediction import Mode

_PART_BYTES = 32 << 20


class Registered(Struct, frozen=True, kw_only=True):
    version: str
    task: str
    mode: Literal["shadow", "live", "retired"]
    created_at: datetime
    manifest: bytes


_SUMMARY = select(*(models.c[name] for name in Registered.__struct_fields__)).order_by(models.c.created_at)


def register(
    connection: Connection,
    *,
    version: str,
    task: str,
    manifest: object,
    definition: bytes,
    files: Mapping[str, bytes],
    actor: str,
) -> None:
    """A new model starts in shadow. Training that gives a known model again changes nothing."""
    lock(connection, Lock.MODELS)
    if connection.scalar(select(models.c.version).where(models.c.version == version)):
        return
    values = {"version": version, "task": task, "manifest": manifest, "definition": Raw(definition)}
    connection.execute(insert(models).values(mode="retired", **values))
    with driver(connection).cursor().copy("COPY engine.model_files FROM STDIN (FORMAT BINARY)") as copy:
        copy.set_types(["text", "text", "int4", "bytea"])
        for name, data in files.items():
            for part, start in enumerate(range(0, len(data) or 1, _PART_BYTES)):
                copy.write_row((version, name, part, data[start : start + _PART_BYTES]))
    _put_in_mode(connection, version, task, "shadow", "trained", actor, "")


def promote(connection: Connection, model: Registered, actor: str, reason: str) -> None:
    lock(connection, Lock.MODELS)
    _put_in_mode(connection, model.version, model.task, "live", "promoted", actor, reason)


def _put_in_mode(
    connection: Connection, version: str, task: str, mode: Mode, event: str, actor: str, reason: str
) -> None:
    displaced = models.update().where(models.c.task == task, models.c.mode == mode).values(mode="retired")
    retired = connection.scalars(displaced.returning(models.c.version)).all()
    connection.execute(models.update().where(models.c.version == version).values(mode=mode))
    queue_recent_patients(connection)
    for old in retired:
        log_model_event(connection, "retired", task, old, actor, f"replaced by {version}")
    log_model_event(connection, event, task, version, actor, reason)


def list_models(connection: Connection) -> list[Registered]:
    return [Registered(**row._asdict()) for row in connection.execute(_SUMMARY)]


def versions_in_use(connection: Connection) -> dict[tuple[str, Mode], str]:
    in_use = select(models.c.task, models.c.mode, models.c.version).where(models.c.mode != "retired")
    return {(task, mode): version for task, mode, version in connection.execute(in_use)}


def load_description(connection: Connection, version: str) -> tuple[bytes, bytes]:
    """The manifest and the stream definition, as JSON."""
    query = select(models.c.manifest, models.c.definition).where(models.c.version == version)
    manifest, definition = connection.execute(query).one()
    return manifest, definition


def load_files(connection: Connection, version: str) -> dict[str, bytes]:
    parts = defaultdict(list)
    query = "SELECT name, data FROM engine.model_files WHERE version = %s ORDER BY name, part"
    for name, data in driver(connection).cursor(binary=True).stream(query, (version,)):
        parts[name].append(data)
    return {name: b"".join(parts.pop(name)) for name in list(parts)}
