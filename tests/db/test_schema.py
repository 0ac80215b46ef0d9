from pathlib import Path

import psycopg
import pytest
from alembic.autogenerate import compare_metadata
from alembic.config import Config
from alembic.migration import MigrationContext
from alembic.script import ScriptDirectory
from sqlalchemy import exc, text

from db.connection import REVISION, connect, make_engine
from db.tables import metadata
from mappers.errors import ChartriskError

VIEWS = ["messages", "predictions", "prediction_inputs", "deliveries", "model_events", "access"]


def test_the_code_expects_the_last_migration():
    config = Config(Path(__file__).parents[2] / "alembic.ini")
    assert ScriptDirectory.from_config(config).get_current_head() == REVISION


@pytest.mark.filterwarnings("ignore:Computed default")
def test_the_migrations_add_up_to_the_tables(engine, urls):
    owner = make_engine(urls["owner"])
    with owner.connect() as connection:
        options = {"include_schemas": True, "version_table": "chartrisk_version"}
        differences = compare_metadata(MigrationContext.configure(connection, opts=options), metadata)
    owner.dispose()
    assert differences == []


def test_a_schema_from_a_later_release_is_refused(engine, urls):
    with psycopg.connect(urls["owner"]) as owner:
        owner.execute("UPDATE chartrisk_version SET version_num = '9999'")
    with pytest.raises(ChartriskError, match="later chartrisk"), connect(urls["engine"], urls["owner"]):
        pass


def test_every_audit_view_and_each_of_its_columns_has_a_comment(engine):
    query = text("""
        SELECT relname || '.' || attname, obj_description(c.oid) || col_description(c.oid, attnum)
        FROM pg_class c JOIN pg_attribute ON attrelid = c.oid WHERE relnamespace = 'audit'::regnamespace""")
    with engine.connect() as connection:
        comments = dict(connection.execute(query).all())
    assert "predictions.probability" in comments
    assert [column for column, comment in comments.items() if not comment] == []


@pytest.mark.parametrize(
    "statement",
    [
        "SELECT log.hold_charts()",
        "SELECT FROM engine.messages",
        "SELECT FROM log.details",
        "DELETE FROM audit.messages",
        "INSERT INTO audit.access VALUES (now(), 'a', 'b', 'c')",
    ],
)
def test_the_auditor_reads_the_documented_views_and_nothing_else(engine, urls, statement):
    with psycopg.connect(urls["auditor"], autocommit=True) as auditor:
        for view in VIEWS:
            assert auditor.execute(f"SELECT * FROM audit.{view}").fetchall() == []
            assert auditor.execute("SELECT obj_description(%s::regclass)", [f"audit.{view}"]).fetchone()[0]
        auditor.execute("SET default_transaction_read_only = off")
        with pytest.raises(psycopg.errors.InsufficientPrivilege):
            auditor.execute(statement)


@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE engine.messages SET raw = ''",
        "DELETE FROM engine.facts",
        "DELETE FROM log.details",
        "ALTER TABLE log.entries DISABLE TRIGGER USER",
    ],
)
@pytest.mark.parametrize("role", ["engine", "superuser"])
def test_the_engine_cannot_alter_what_it_stored_whoever_it_connects_as(engine, urls, role, statement):
    with (
        connect(urls[role]) as pool,
        pool.connect() as connection,
        pytest.raises(exc.ProgrammingError) as refusal,
    ):
        connection.execute(text(statement))
    assert isinstance(refusal.value.orig, psycopg.errors.InsufficientPrivilege)


def test_commits_are_durable_even_if_the_database_says_otherwise(engine, urls):
    with psycopg.connect(urls["superuser"], autocommit=True) as superuser:
        superuser.execute(f"ALTER DATABASE {superuser.info.dbname} SET synchronous_commit = off")
    with connect(urls["engine"]) as pool, pool.connect() as connection:
        assert [connection.scalar(text(f"SHOW {name}")) for name in ("fsync", "synchronous_commit")] == [
            "on",
            "on",
        ]
