"""Alembic's entry point."""

import os

from alembic import context
from sqlalchemy import Connection

from db.connection import Lock, lock, make_engine
from db.tables import metadata


def migrate(connection: Connection) -> None:
    context.configure(
        connection=connection,
        target_metadata=metadata,
        include_schemas=True,
        version_table="chartrisk_version",
    )
    lock(connection, Lock.MIGRATION)
    context.run_migrations()


engine = make_engine(context.config.attributes.get("url") or os.environ["CHARTRISK_DATABASE_URL"])
try:
    with engine.begin() as owner:
        migrate(owner)
finally:
    engine.dispose()
