"""Alembic's entry point."""

import os

from alembic import context
from sqlalchemy import Connection, text

from db.connection import Lock, make_engine
from db.tables import metadata


def migrate(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=metadata,
        include_schemas=True,
        version_table="chartrisk_version",
    )
    connection.execute(text("SELECT pg_advisory_xact_lock(:lock)"), {"lock": Lock.MIGRATION.value})
    context.run_migrations()


engine = make_engine(context.config.attributes.get("url") or os.environ["CHARTRISK_DATABASE_URL"])
try:
    with engine.begin() as owner:
        migrate(owner)
finally:
    engine.dispose()
