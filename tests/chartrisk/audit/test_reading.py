"""What an auditor does without changing anything: SQL, exports and reproduction."""

import csv
import io
import json
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import psycopg
import pytest
from arro3.io import read_parquet
from psycopg.conninfo import make_conninfo

from chartrisk.audit import export as exporting
from chartrisk.audit.export import export
from chartrisk.audit.reproduction import reproduce
from db.audit.logins import login_of, managing_logins
from db.audit.views import Selection, describe_views
from db.connection import connect
from db.log.chain import Entry, append
from db.server import embedded
from mappers.errors import ChartriskError, SettingsError
from tests.chartrisk.audit.ward import program
from tests.hospital import Child

MANUAL = (Path(__file__).parents[3] / "docs/auditing.md").read_text()
CHILD = Child.here_now("MRN7700001", born="20190423", visit="VISIT8800001")
NOTE = "=Cough since the Zanzibar holiday."


@pytest.fixture(scope="module", autouse=True)
def story(ward):
    """Returns a time between the child's first number and its correction."""
    first = CHILD.labs(10, crp=120, order="A")
    ward.hear(CHILD.admit(pid={5: "TESTNAME^CHILD"}), first, CHILD.note(12, NOTE))
    between = datetime.now(UTC)
    ward.hear(CHILD.labs(20, crp=12, order="A", observed=10, status="C"))
    namesake = Child.here_now(CHILD.number, visit="W1")
    namesake.identifiers = f"{CHILD.number}^^^CLINIC^MR"
    ward.hear(namesake.admit(), namesake.labs(10, crp=55), Child.here_now("NOLABS").admit())
    ward.hear(b"MSH|^~\\&|EHR|HOSP||20260301||ORU^R01|MRN7700001|P|2.5.1\r")
    late = Child.here_now("UNSENT")
    ward.hear(late.admit(), late.labs(10, crp=80), deliver=False)
    return between, first.split(b"|")[9].decode()


def test_the_manuals_questions_get_the_right_answers_from_plain_psql(ward, story):
    def ask(query, at):
        variables = [f"--set=patient={CHILD.number}", "--set=authority=HOSP", f"--set=at={at}"]
        done = program(
            "psql", "-X", "--csv", "--set=ON_ERROR_STOP=1", *variables, ward.urls["auditor"], input=query
        )
        assert done.returncode == 0, done.stderr
        return list(csv.DictReader(io.StringIO(done.stdout)))

    queries = re.findall(r"```sql\n(.*?)```", MANUAL, re.DOTALL)
    said, origins, corrected, unsent, silent, promoted = (ask(query, story[0]) for query in queries)
    first, second = [row for row in ward.folder.predictions(CHILD) if row["patient_authority"] == "HOSP"]
    sent = ward.folder.results()[0]["prediction"][0]["probabilityDecimal"]

    ((then,), (now,)) = said, ask(queries[0], "now")
    assert float(then["probability"]) == first["probability"] == pytest.approx(sent / 100, abs=1e-4)
    assert (json.loads(then["inputs"])["crp"], json.loads(now["inputs"])["crp"]) == (120, 12)
    assert list(json.loads(then["received_by"])) == ["results"]
    assert [(row["model_version"], row["reason"]) for row in promoted] == [(then["model_version"], "a test")]
    assert ("120", story[1]) in [(row["given"], row["control_id"]) for row in origins]
    assert [(float(row["said"]), row["action"], float(row["instead"])) for row in corrected] == [
        (first["probability"], "amended", second["probability"])
    ]
    assert [row["patient_identifier"] for row in unsent] == ["UNSENT"]
    assert [(row["action"], row["count"]) for row in silent] == [("abstained", "1")]


def test_a_named_login_reads_through_the_loopback_port_and_can_write_nothing(ward):
    password = re.search("Password: (.*)", ward.run("audit", "logins", "add", "Kim").stdout)[1]
    command = [
        sys.executable,
        "-P",
        "-m",
        "chartrisk",
        "db",
        "listen",
        "--port=0",
        f"--site={ward.site.folder}",
    ]
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as listener:
        try:
            port = listener.stdout.readline().rpartition(":")[2].strip()

            def psql(password, statement):
                url = f"postgresql://auditor_kim:{password}@127.0.0.1:{port}/chartrisk"
                return program(
                    "psql", "-XAtq", url, "-c", "SET default_transaction_read_only = off", "-c", statement
                )

            assert psql(password, "SELECT count(*) FROM audit.predictions").stdout == "5\n"
            for statement in (
                "DELETE FROM audit.access",
                "UPDATE audit.messages SET status = 'pending'",
                "INSERT INTO audit.access VALUES (now(), 'a', 'b', 'c')",
                "TRUNCATE log.entries",
                "CREATE TABLE public.notes (a int)",
                "CREATE TEMP TABLE notes (a int)",
                "SELECT raw FROM engine.messages",
                "SET ROLE chartrisk_engine",
            ):
                assert "permission denied" in psql(password, statement).stderr, statement
            with embedded.running(ward.site.state) as server, managing_logins(server.superuser_url) as logins:
                renewed = logins.reset("auditor_kim")
                assert "authentication failed" in psql(password, "SELECT 1").stderr
                assert psql(renewed, "SELECT 1").stdout == "1\n"
                logins.remove("auditor_kim")
            assert "authentication failed" in psql(renewed, "SELECT 1").stderr
        finally:
            listener.terminate()
    assert listener.returncode == 0
    assert ward.sql("SELECT target FROM audit.access WHERE action = 'audit logins add'") == [
        {"target": "auditor_kim"}
    ]


def test_an_external_owner_manages_logins_only_where_it_may(ward):
    with (
        embedded.running(ward.site.state) as server,
        psycopg.connect(server.superuser_url, autocommit=True) as admin,
    ):
        admin.execute("CREATE ROLE hospital LOGIN PASSWORD 'test'")
        admin.execute("CREATE DATABASE external OWNER hospital")
        admin.execute("REVOKE ALL ON DATABASE external FROM PUBLIC")
        url = make_conninfo(server.superuser_url, user="hospital", password="test", dbname="external")
        with (
            connect(url),
            pytest.raises(ChartriskError, match="administrator run"),
            managing_logins(url) as logins,
        ):
            logins.add("auditor_lee")
        admin.execute("ALTER ROLE hospital CREATEROLE")
        admin.execute("GRANT chartrisk_auditor TO hospital WITH ADMIN OPTION")
    with managing_logins(url) as logins:
        own = make_conninfo(url, user="auditor_lee", password=logins.add(login_of(" Lee")))
        with psycopg.connect(own, autocommit=True) as lee:
            assert lee.execute("SELECT count(*) FROM audit.predictions").fetchone() == (0,)
            assert logins.names() == ["auditor_lee"]
            logins.remove("auditor_lee")
            with pytest.raises(psycopg.Error):
                lee.execute("SELECT count(*) FROM audit.predictions")
        with pytest.raises(ChartriskError, match="no login"):
            logins.remove("chartrisk_engine")
    with pytest.raises(SettingsError):
        login_of('x"; DROP ROLE y')


def exported(ward, path, view, identifiers=False, **filters):
    count = export(ward.site, ward.engine, Selection(view=view, **filters), path, identifiers, "tester")
    if path.suffix == ".parquet":
        rows = [row for batch in read_parquet(path) for row in batch.to_struct_array().to_pylist()]
    else:
        with path.open(encoding="utf-8-sig", newline="") as file:
            rows = list(csv.DictReader(file) if path.suffix == ".csv" else map(json.loads, file))
    assert len(rows) == count
    return rows


@pytest.mark.parametrize("ending", ["csv", "ndjson", "parquet"])
def test_a_pseudonymised_export_of_any_view_holds_nothing_that_names_a_patient(ward, story, tmp_path, ending):
    with ward.engine.connect() as connection:
        views = describe_views(connection)
    (age,) = ward.sql("SELECT max(value) FROM audit.prediction_inputs WHERE item = 'age'")
    telling = [CHILD.number, CHILD.visit, f"'{story[1]}'", "Zanzibar", str(age["max"])[:6], "RiskAssessment"]
    telling.append(str(ward.folder.predictions(CHILD)[0]["assessment"]))
    path = tmp_path / f"out.{ending}"
    full, disguised = ({view: exported(ward, path, view, flag) for view in views} for flag in (True, False))
    assert [text for text in telling if text not in str(full)] == []
    assert [text for text in (*telling, "TESTNAME", "20190423", "2019-04-23") if text in str(disguised)] == []
    assert [len(disguised[view]) for view in views if view != "access"] == [
        len(full[view]) for view in views if view != "access"
    ]
    assert [float(row["probability"] or 0) for row in disguised["predictions"]] == [
        row["probability"] or 0
        for row in ward.sql("SELECT probability FROM audit.predictions ORDER BY prediction_id")
    ]
    assert path.stat().st_mode & 0o077 == 0


def test_a_pseudonym_follows_the_patient_and_the_sites_key(ward, tmp_path):
    def pseudonyms():
        return [row["patient_identifier"] for row in exported(ward, tmp_path / "a.ndjson", "predictions")]

    before = pseudonyms()
    assert before[0] == before[1]
    assert len(set(before)) == 4
    assert pseudonyms() == before
    (ward.site.folder / "secrets/pseudonyms").unlink()
    assert set(pseudonyms()).isdisjoint(before)


def test_an_export_is_filtered_logged_and_safe_in_a_spreadsheet(ward, story, tmp_path):
    out = tmp_path / "inputs.CSV"
    options = "--task", "fever", "--until", story[0].isoformat(), "--identifiers"
    ward.run("audit", "export", "audit.prediction_inputs", "--out", out, *options)
    rows = list(csv.DictReader(io.StringIO(out.read_text("utf-8-sig"))))
    assert [row["value"] for row in rows if row["item"] == "crp"] == ["120.0"]
    assert [row["text"] for row in rows if row["text"]] == [f"'{NOTE}"]
    logged = ward.sql("SELECT target FROM audit.access ORDER BY accessed_at DESC")[0]["target"]
    assert re.fullmatch("view prediction_inputs, task fever, until .*, with identifiers", logged)
    later = exported(ward, tmp_path / "a.parquet", "predictions", since=story[0])
    assert [row["predicted_at"] for row in later] == [
        row["predicted_at"] for row in ward.sql("SELECT * FROM audit.predictions ORDER BY 1")[1:]
    ]
    assert exported(ward, tmp_path / "a.parquet", "deliveries", task="other") == []
    for name, view, task in [
        ("a.xlsx", "access", None),
        ("a.csv", "x; --", None),
        ("a.csv", "messages", "fever"),
    ]:
        with pytest.raises(SettingsError):
            exported(ward, tmp_path / name, view, task=task)
    assert sorted(path.name for path in tmp_path.iterdir()) == ["a.parquet", "inputs.CSV"]


def test_an_export_that_fails_midway_leaves_no_file(ward, tmp_path, monkeypatch):
    read = exporting.read_view

    def cut_off(connection, wanted):
        yield from read(connection, wanted)
        raise ConnectionError

    monkeypatch.setattr(exporting, "read_view", cut_off)
    with pytest.raises(ConnectionError):
        exported(ward, tmp_path / "a.parquet", "predictions")
    assert list(tmp_path.iterdir()) == []


def test_predictions_reproduce_within_the_tolerance_of_their_precision_or_are_named(ward):
    assert ward.run("audit", "reproduce", "--all").stdout == "no number: 1, reproduced: 4\n"
    assert {"target": "all"} in ward.sql("SELECT target FROM audit.access WHERE action = 'audit reproduce'")
    first = ward.folder.predictions(CHILD)[0]
    (logged,) = ward.sql("SELECT body FROM log.details WHERE seq = %s", first["prediction_id"], role="owner")

    def result(precision, drift):
        summary = {
            "precision": precision,
            "risks": [{"key": "sick", "probability": first["probability"] - drift}],
        }
        entry = Entry(
            kind="prediction",
            action="scored",
            task="fever",
            model_version=first["model_version"],
            summary=summary,
            detail=logged["body"],
        )
        with ward.engine.begin() as connection:
            (number,) = append(connection, [entry])
        return next(reproduce(ward.engine, number, "tester")).result

    cases = [("fp32", 0), ("fp32", 0.004), ("bf16", 0.004), ("bf16", 0.02)]
    assert [result(*case) for case in cases] == ["reproduced", "differs", "reproduced", "differs"]
    ward.tamper("UPDATE engine.model_files SET data = data || 'x' WHERE name = 'manifest.json'")
    assert (
        "failed (The model is damaged"
        in ward.run("audit", "reproduce", first["prediction_id"], status=1).stdout
    )
