"""The model registry. Bundles live here, so that every worker on every host has them."""

from collections import defaultdict
from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import Any, Literal, get_args

from msgspec import Raw, Struct
from sqlalchemy import Connection, func, insert, select, text

from db.connection import Lock, driver, lock
from db.log.events import log_model_event
from db.scoring import queue_recent_patients, queue_results_of
from db.tables import entries, models, pauses
from mappers.prediction import Mode

_PART_BYTES = 32 << 20


class Registered(Struct, frozen=True, kw_only=True):
    version: str
    task: str
    mode: Literal["shadow", "live", "retired", "recalled"]
    created_at: datetime
    manifest: bytes


_SUMMARY = select(*(models.c[name] for name in Registered.__struct_fields__)).order_by(models.c.created_at)


class Change(Struct, frozen=True):
    """Who changes the registry, and why."""

    actor: str
    reason: str = ""


def register(
    connection: Connection,
    *,
    version: str,
    task: str,
    manifest: object,
    definition: bytes,
    files: Mapping[str, bytes],
    actor: str,
    event: Literal["trained", "imported"] = "trained",
) -> None:
    """A new model starts in shadow, and so does a retired one that comes again. Any other stays as it is."""
    lock(connection, Lock.MODELS)
    mode = connection.scalar(select(models.c.mode).where(models.c.version == version))
    if mode is None:
        values = {"version": version, "task": task, "manifest": manifest, "definition": Raw(definition)}
        connection.execute(insert(models).values(mode="retired", **values))
        with driver(connection).cursor().copy("COPY engine.model_files FROM STDIN (FORMAT BINARY)") as copy:
            copy.set_types(["text", "text", "int4", "bytea"])
            for name, data in files.items():
                for part, start in enumerate(range(0, len(data) or 1, _PART_BYTES)):
                    copy.write_row((version, name, part, data[start : start + _PART_BYTES]))
    if mode in (None, "retired"):
        put_in_use(connection, task, version, "shadow", event, Change(actor))


def put_in_use(
    connection: Connection,
    task: str,
    version: str,
    mode: Mode,
    event: str,
    change: Change,
    evidence: object = None,
) -> None:
    """The caller holds Lock.MODELS, as for all changes here."""
    displaced = models.update().where(models.c.task == task, models.c.mode == mode).values(mode="retired")
    retired = connection.scalars(displaced.returning(models.c.version)).all()
    connection.execute(models.update().where(models.c.version == version).values(mode=mode))
    queue_recent_patients(connection)
    for old in retired:
        log_model_event(connection, "retired", task, old, change.actor, f"replaced by {version}")
    log_model_event(connection, event, task, version, change.actor, change.reason, evidence)


def take_out_of_use(
    connection: Connection, model: Registered, event: Literal["rolled_back", "recalled"], change: Change
) -> None:
    mode = "recalled" if event == "recalled" else "retired"
    connection.execute(models.update().where(models.c.version == model.version).values(mode=mode))
    if mode == "recalled":
        queue_results_of(connection, model.version)
    # Also for a result that a scorer is making with it just now.
    queue_recent_patients(connection)
    log_model_event(connection, event, model.task, model.version, change.actor, change.reason)


def set_paused(connection: Connection, task: str, paused: bool, change: Change) -> None:
    connection.execute(
        insert(pauses).values(task=task) if paused else pauses.delete().where(pauses.c.task == task)
    )
    queue_recent_patients(connection)
    version = versions_in_use(connection).get((task, "live"), "")
    log_model_event(connection, "paused" if paused else "resumed", task, version, change.actor, change.reason)


def list_models(connection: Connection) -> list[Registered]:
    return [Registered(**row._asdict()) for row in connection.execute(_SUMMARY)]


def versions_in_use(connection: Connection) -> dict[tuple[str, Mode], str]:
    in_use = select(models.c.task, models.c.mode, models.c.version).where(models.c.mode.in_(get_args(Mode)))
    return {(task, mode): version for task, mode, version in connection.execute(in_use)}


def recalled_versions(connection: Connection) -> frozenset[str]:
    return frozenset(connection.scalars(select(models.c.version).where(models.c.mode == "recalled")))


def paused_tasks(connection: Connection) -> frozenset[str]:
    return frozenset(connection.scalars(select(pauses.c.task)))


_EVENTS = text("""
SELECT logged_at, model_version, event, actor, reason FROM audit.model_events
WHERE task = :task
    AND model_version = ANY (ARRAY(SELECT version FROM engine.models WHERE task = :task) || ''::text)
ORDER BY event_id
""")


def events_of(connection: Connection, task: str) -> list[dict[str, Any]]:
    return [row._asdict() for row in connection.execute(_EVENTS, {"task": task})]


def time_scoring(connection: Connection, version: str) -> timedelta | None:
    """From its first look at an open window to its last. Amendments and withdrawals go on after that."""
    span = select(func.max(entries.c.logged_at) - func.min(entries.c.logged_at))
    own = entries.c.model_version == version, entries.c.kind == "prediction"
    found: timedelta | None = connection.scalar(
        span.where(*own, entries.c.action.in_(("scored", "abstained")))
    )
    return found


def load_description(connection: Connection, version: str) -> tuple[bytes, bytes]:
    """The manifest and the stream definition, as JSON."""
    query = select(models.c.manifest, models.c.definition).where(models.c.version == version)
    manifest, definition = connection.execute(query).one()
    return manifest, definition


_FILES = """
SELECT name, data FROM engine.model_files WHERE version = %s AND name = coalesce(%s, name) ORDER BY name, part
"""


def load_files(connection: Connection, version: str, only: str | None = None) -> dict[str, bytes]:
    parts = defaultdict(list)
    for name, data in driver(connection).cursor(binary=True).stream(_FILES, (version, only)):
        parts[name].append(data)
    return {name: b"".join(parts.pop(name)) for name in list(parts)}
