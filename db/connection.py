"""Connections, the schema's version, and the locks and notifications that processes share."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from datetime import datetime
from enum import IntEnum, StrEnum
from pathlib import Path
from typing import Any

import msgspec
import psycopg
from psycopg.types.json import set_json_dumps, set_json_loads
from sqlalchemy import Connection, Engine, create_engine, func, select

from mappers.errors import ChartriskError

REVISION = "0001"

# An acknowledgement promises a durable commit, whatever the server's default. The owner of an external
# database works as the engine's role where it can, so that it too cannot alter the log.
SESSION_SETUP = """
SELECT set_config('TimeZone', 'UTC', false), set_config('jit', 'off', false),
    (SELECT set_config('synchronous_commit', 'on', false)
     WHERE current_setting('synchronous_commit') = 'off'),
    (SELECT set_config('role', rolname, false) FROM pg_roles
     WHERE rolname = 'chartrisk_engine' AND pg_has_role(oid, 'USAGE')
         AND has_schema_privilege(oid, 'engine', 'USAGE'))
"""
CONNECTION_OPTIONS: dict[str, Any] = {
    "connect_timeout": 10,
    "application_name": "chartrisk",
    "client_encoding": "UTF8",
}


class Lock(IntEnum):
    """Keys of advisory locks, far from the small numbers that another application would choose."""

    MIGRATION = 0x43520001
    CHAIN = 0x43520002
    IDENTITY = 0x43520003
    MODELS = 0x43520004
    JOB = 0x43520005
    DELIVERY = 0x43520006


class Channel(StrEnum):
    INBOX = "chartrisk_inbox"
    RESCORE = "chartrisk_rescore"
    OUTBOX = "chartrisk_outbox"
    FETCH = "chartrisk_fetch"


def make_engine(url: str, prepare: Callable[[psycopg.Connection[Any]], None] = lambda _: None) -> Engine:
    def connect() -> psycopg.Connection[Any]:
        connection = psycopg.connect(url, **CONNECTION_OPTIONS)
        prepare(connection)
        return connection

    return create_engine("postgresql+psycopg://", creator=connect, hide_parameters=True, max_overflow=-1)


def _prepare_session(connection: psycopg.Connection[Any]) -> None:
    """JSON columns take any msgspec value, and come back as bytes for the caller to decode."""
    set_json_dumps(msgspec.json.encode, connection)
    set_json_loads(lambda data: data, connection)
    # The queues swing between empty and huge, and a plan cached for one is ruinous for the other.
    connection.prepare_threshold = None
    connection.execute(SESSION_SETUP)
    connection.commit()


@contextmanager
def connect(url: str, owner_url: str | None = None) -> Iterator[Engine]:
    """The engine's pool, on a schema that the owner has brought up to date."""
    if _revision(url) != REVISION:
        upgrade(owner_url or url)
    engine = make_engine(url, _prepare_session)
    try:
        yield engine
    finally:
        engine.dispose()


def _revision(url: str) -> str | None:
    with psycopg.connect(url, **CONNECTION_OPTIONS) as connection:
        try:
            row = connection.execute("SELECT version_num FROM chartrisk_version").fetchone()
        except psycopg.errors.UndefinedTable:
            connection.rollback()
            return None
    if row and row[0] > REVISION:
        raise ChartriskError(f"The database has schema {row[0]}, from a later chartrisk. Upgrade this one.")
    return row[0] if row else None


def upgrade(owner_url: str) -> None:
    from alembic import command
    from alembic.config import Config

    config = Config(attributes={"url": owner_url})
    config.set_main_option("script_location", str(Path(__file__).with_name("migrations")).replace("%", "%%"))
    command.upgrade(config, "head")


def clock(connection: Connection) -> datetime:
    """The one clock that all hosts share."""
    now: datetime = connection.execute(select(func.clock_timestamp())).scalar_one()
    return now


def lock(connection: Connection, key: Lock, name: str = "") -> None:
    """Held until the transaction ends."""
    connection.execute(select(func.pg_advisory_xact_lock(key.value, func.hashtext(name))))


def try_lock(connection: Connection, key: Lock, name: str) -> bool:
    return bool(connection.scalar(select(func.pg_try_advisory_xact_lock(key.value, func.hashtext(name)))))


def notify(connection: Connection, channel: Channel) -> None:
    """Delivered when the transaction commits."""
    connection.execute(select(func.pg_notify(channel.value, "")))


def driver(connection: Connection) -> psycopg.Connection[Any]:
    """The psycopg connection of the same transaction, for COPY and for arrays sent in binary."""
    raw = connection.connection.driver_connection
    assert isinstance(raw, psycopg.Connection)
    return raw
