from concurrent.futures import ThreadPoolExecutor

import psycopg
import pytest

from db.log.chain import Entry, append, verify


def write(engine, count=3):
    entry = Entry(
        kind="prediction",
        action="scored",
        task="test",
        model_version="v1",
        summary={"probability": 1e-05, "band": "élevé"},
        detail={"subject": {"identifiers": [["HOSP", "7700001"]]}},
    )
    with engine.begin() as connection:
        return append(connection, [entry] * count)


def checked(engine):
    with engine.connect() as connection:
        return verify(connection)


def as_superuser(urls, statement):
    with psycopg.connect(urls["superuser"]) as superuser:
        superuser.execute("SET session_replication_role = replica")
        superuser.execute(statement)


def test_writers_at_once_make_one_unbroken_chain(engine):
    with ThreadPoolExecutor(4) as pool:
        numbers = [seq for batch in pool.map(write, [engine] * 20) for seq in batch]
    assert sorted(numbers) == list(range(1, 61))
    assert (checked(engine).entries, checked(engine).problem) == (60, None)


@pytest.mark.parametrize("role", ["engine", "owner"])
@pytest.mark.parametrize(
    "statement",
    [
        "UPDATE log.entries SET task = 'x'",
        "DELETE FROM log.entries",
        "TRUNCATE log.entries CASCADE",
        "UPDATE log.details SET body = '{}'",
        "DELETE FROM log.access",
    ],
)
def test_the_database_refuses_to_change_the_log(engine, urls, role, statement):
    write(engine)
    with psycopg.connect(urls[role]) as connection, pytest.raises(psycopg.errors.InsufficientPrivilege):
        connection.execute(statement)


@pytest.mark.parametrize(
    ("tampering", "problem"),
    [
        ("UPDATE log.entries SET summary = '{\"probability\": 0.9}' WHERE seq = 2", "entry 2 was altered"),
        (
            "UPDATE log.entries SET logged_at = logged_at - interval '1 s' WHERE seq = 2",
            "entry 2 was altered",
        ),
        ("DELETE FROM log.entries WHERE seq = 2", "entry 2 is missing"),
        ("UPDATE log.details SET body = '{}' WHERE seq = 3", "the details of entry 3 were altered"),
    ],
)
def test_a_superusers_change_is_found(engine, urls, tampering, problem):
    write(engine)
    as_superuser(urls, tampering)
    assert checked(engine).problem == problem


def test_the_chain_names_no_patient_and_verifies_without_the_details(engine, urls):
    write(engine)
    with psycopg.connect(urls["owner"]) as owner:
        assert "7700001" not in str(owner.execute("SELECT * FROM log.entries").fetchall())
        assert len(set(owner.execute("SELECT detail_hash FROM log.entries"))) == 3
        owner.execute("DELETE FROM log.details WHERE patient_identifier = '7700001'")
    assert (checked(engine).purged, checked(engine).problem) == (3, None)
