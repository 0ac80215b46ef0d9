from concurrent.futures import ThreadPoolExecutor
from uuid import uuid4

import psycopg
import pytest
from sqlalchemy import exc, text

from db.log.chain import Entry, append, verify

ASSESSMENT = uuid4()


def write(engine, count=3, assessment=ASSESSMENT):
    entry = Entry(
        kind="prediction",
        action="scored",
        task="test",
        model_version="v1",
        assessment=assessment,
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


def test_an_old_finding_hides_no_later_one(engine, urls):
    write(engine, 30)
    as_superuser(urls, "DELETE FROM log.entries WHERE seq IN (2, 3)")
    as_superuser(urls, "UPDATE log.entries SET task = 'x' WHERE seq > 10")
    problem = checked(engine).problem
    assert problem.startswith("entries 2 to 3 are missing; entry 11 was altered; ")
    assert problem.endswith("; and 11 more")


def log_purge(connection, assessment):
    summary = {"assessments": [assessment]}
    entry = Entry(kind="purge", action="request", task="", model_version="", summary=summary, detail={})
    return append(connection, [entry])[0]


PURGE = text("SELECT log.purge(:entry, CAST(:ids AS bigint[]), '{}', '{}', '{}')")


def test_the_chain_names_no_patient_and_verifies_after_a_logged_purge(engine, urls):
    write(engine)
    write(engine, assessment=uuid4())
    with psycopg.connect(urls["owner"]) as owner:
        assert "7700001" not in str(owner.execute("SELECT * FROM log.entries").fetchall())
        assert len(set(owner.execute("SELECT detail_hash FROM log.entries"))) == 6
    with engine.begin() as connection:
        connection.execute(PURGE, {"entry": log_purge(connection, ASSESSMENT), "ids": []})
    assert (checked(engine).purged, checked(engine).problem) == (3, None)

    as_superuser(urls, "DELETE FROM log.details WHERE seq = 5")
    assert checked(engine).problem == "the details of entry 5 were deleted with no logged purge"


@pytest.mark.parametrize("abuse", ["no purge", "an old purge", "an unlisted message"])
def test_the_engine_deletes_only_what_the_purge_that_it_is_logging_lists(engine, abuse):
    write(engine)
    with engine.connect() as connection:
        entry = write(engine)[0] if abuse == "no purge" else log_purge(connection, ASSESSMENT)
        if abuse == "an old purge":
            connection.commit()
        with pytest.raises(exc.ProgrammingError, match="must be logged first"):
            connection.execute(PURGE, {"entry": entry, "ids": [1] if abuse == "an unlisted message" else []})
