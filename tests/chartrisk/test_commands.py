import gzip
import json
import socket
import subprocess
import sys

import psycopg
import pytest

from db.server import embedded
from db.server.programs import installed_bin
from tests.chartrisk.sites import chartrisk, json_lines
from tests.hospital import Child

A = Child()
HL7 = [
    A.admit(0, "DG1|1||J18.9^^I10|||A"),
    A.labs(10, crp="<0.5", wbc="hemolyzed"),
    A.note(20, "Dry cough. T 38.5 C."),
]
FHIR = [A.patient(), A.encounter(), A.observation(10, "crp", 2.5, unit="mg/dL")]


def inspect(tmp_path, content, *options, name="sample", status=0):
    (tmp_path / name).write_bytes(content)
    return json_lines(chartrisk("inspect", name, "--json", *options, cwd=tmp_path, status=status).stdout)


def test_inspect_prints_the_documented_objects_with_no_site(tmp_path):
    rows = inspect(tmp_path, b"".join(HL7).replace(b"+0000", b""), "--timezone", "Asia/Shanghai")
    assert {row["source"] for row in rows} == {"sample"}
    by_kind = {row["kind"]: row for row in rows}
    assert by_kind.keys() >= {"patient", "encounter", "diagnosis", "lab", "note", "skipped"}
    lab = {
        "item": "crp",
        "value": 0.5,
        "unit": "mg/L",
        "comparator": "<",
        "status": "final",
        "observed_at": "2026-03-01T08:10:00+08:00",
    }
    assert by_kind["lab"].items() >= lab.items()
    assert (by_kind["note"]["text"], by_kind["skipped"]["where"]) == ("Dry cough. T 38.5 C.", "OBX[2]")
    assert list(tmp_path.iterdir()) == [tmp_path / "sample"]


NDJSON = "\n".join(map(json.dumps, FHIR)).encode()
BUNDLE = {"resourceType": "Bundle", "type": "collection", "entry": [{"resource": one} for one in FHIR]}


@pytest.mark.parametrize(
    "content",
    [
        pytest.param(NDJSON, id="ndjson"),
        pytest.param(b"\xef\xbb\xbf\r\n" + NDJSON.replace(b"\n", b"\r\n\r\n"), id="ndjson from Windows"),
        pytest.param(gzip.compress(NDJSON), id="gzip"),
        pytest.param(json.dumps(BUNDLE, indent=2).encode(), id="bundle"),
        pytest.param(json.dumps(FHIR).encode(), id="array"),
    ],
)
def test_fhir_files_read_alike_however_they_are_saved(tmp_path, content):
    rows = inspect(tmp_path, content)
    assert [(row["kind"], row.get("value")) for row in rows] == [
        ("patient", None),
        ("encounter", None),
        ("lab", 25),
    ]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (b"", "no message"),
        (b"hello", "MSH"),
        (b'{"resourceType": ', "JSON"),
        (HL7[0].decode().encode("utf-16"), "UTF-16"),
        (gzip.compress(NDJSON)[:-30], "cannot be read"),
    ],
)
def test_inspect_names_why_a_file_is_unreadable(tmp_path, content, cause):
    assert cause in inspect(tmp_path, content, status=1)[-1]["reason"]


def test_inspect_shows_a_tasks_streams_with_the_source_of_each_value(tmp_path):
    (row,) = inspect(tmp_path, b"".join(HL7), "--task", "mycoplasma")
    sources = {
        key: (lab["kind"], lab["origin"] and lab["origin"]["source"]) for key, lab in row["labs"].items()
    }
    assert sources == {
        "age": ("demographic", None),
        "sex": ("demographic", None),
        "temperature": ("extracted", "sample#3"),
        "crp": ("coded", "sample#2"),
    }
    assert (row["text"], row["reason"]) == (
        "Dry cough.",
        "fewer than 3 of the task's labs have a usable value",
    )
    assert (
        inspect(tmp_path, b"".join(HL7), "--task", "mycoplasma", "--at", "2026-03-01T08:15")[0]["text"] == ""
    )
    assert "sample#2" in chartrisk("inspect", "sample", "--task", "mycoplasma", cwd=tmp_path).stdout


def test_text_from_a_message_cannot_control_the_terminal(tmp_path):
    (tmp_path / "m").write_bytes(A.note(20, "Dry \x1b[2J cough [red]"))
    printed = chartrisk("inspect", tmp_path / "m").stdout
    assert "\x1b" not in printed
    assert "[red]" in printed


def test_only_training_and_scoring_import_torch():
    modules = "chartrisk.cli, chartrisk.serving.web, chartrisk.etl.sources, "
    modules += "chartrisk.etl.mapping, chartrisk.etl.scoring, chartrisk.etl.delivery"
    subprocess.run(
        [sys.executable, "-c", f"import sys, {modules}; assert 'torch' not in sys.modules"], check=True
    )


def test_import_takes_a_folder_of_mixed_files_once_and_a_bad_one_costs_only_itself(site, tmp_path):
    folder = tmp_path / "history"
    (folder / "2026").mkdir(parents=True)
    (folder / "2026/adt.hl7.gz").write_bytes(gzip.compress(b"\n".join(HL7)))
    (folder / "export.ndjson").write_bytes(NDJSON + b"\n{broken\n")
    (folder / "cut.gz").write_bytes(gzip.compress(NDJSON)[:20])
    (folder / ".DS_Store").write_bytes(b"\0")
    done = site.run("import", folder, "--json", status=1)
    assert json_lines(done.stdout) == [{"read": 7, "known": 0, "mapped": 6, "skipped": 0, "failed": 1}]
    assert "cut.gz" in done.stderr
    assert site.rows("import", folder / "2026")[0]["known"] == 3


def test_a_site_is_private_and_init_never_overwrites_one(site):
    assert [path for path in (site.folder, *site.folder.rglob("*")) if path.stat().st_mode & 0o077] == []
    assert "not empty" in chartrisk("init", site.folder, status=2).stderr


def test_a_command_outside_a_site_says_how_to_name_one(tmp_path):
    assert "--site" in chartrisk("messages", cwd=tmp_path, status=2).stderr


@pytest.mark.parametrize(
    ("file", "old", "new", "words"),
    [
        ("settings.toml", 'timezone = "UTC"', 'timzone = "UTC"', ["settings.toml", "feeds.main", "timzone"]),
        ("settings.toml", 'host = "127.0.0.1"', 'host = "0.0.0.0"', ["beyond loopback"]),
        ("settings.toml", "format = 1", "format = ", ["settings.toml", "line 2"]),
        (
            "tasks/covid_icu.toml",
            '"creatinine"',
            '"creatinin"',
            ["covid_icu.toml", "Did you mean creatinine"],
        ),
        ("tasks/covid_icu.toml", "tabular_text", "tabulartext", ["covid_icu.toml", "tabulartext"]),
    ],
)
def test_serve_refuses_a_wrong_setting_by_name(site, file, old, new, words):
    site.edit(old, new, file)
    error = site.run("serve", status=2).stderr
    assert [word for word in words if word not in error] == []


def test_serve_names_a_port_that_is_in_use(site):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        site.env["CHARTRISK_MLLP_PORT"] = port = str(taken.getsockname()[1])
        assert port in site.run("serve", status=2).stderr


def test_the_url_works_in_psql_with_no_serve_running(site):
    url = site.run("db", "url").stdout.strip()
    query = "SELECT current_user, count(*) FROM audit.predictions"
    try:
        assert (
            subprocess.check_output([installed_bin() / "psql", url, "-Atc", query], text=True)
            == "chartrisk_auditor|0\n"
        )
    finally:
        site.run("db", "stop")
    with pytest.raises(psycopg.OperationalError):
        psycopg.connect(url)
    assert site.run("db", "shell", "--role", "owner", "-Atc", query).stdout == "chartrisk_owner|0\n"


def test_a_database_url_replaces_the_embedded_server(site, tmp_path):
    with embedded.running(tmp_path / "other") as server:
        site.env["CHARTRISK_DATABASE_URL"] = server.url("owner")
        assert site.load(HL7)["mapped"] == 3
        with psycopg.connect(server.url("auditor")) as auditor:
            assert auditor.execute("SELECT count(*) FROM audit.messages").fetchone() == (3,)
        password = psycopg.conninfo.conninfo_to_dict(server.url("owner"))["password"]
        assert password not in site.run("db", "url").stdout
    assert not (site.folder / "state").exists()
    assert password not in site.run("messages", status=1).stderr


def test_training_on_too_little_history_says_why_stays_were_left_out(site):
    site.load(HL7)
    assert "the outcome is not known" in site.run("train", "mycoplasma", status=1).stderr


def test_the_demo_runs_every_shipped_task_and_marks_each_result_synthetic(demo, validators):
    site, printed = demo, demo.printed
    scored = {
        row["task"] for row in site.sql("SELECT task FROM audit.predictions WHERE probability IS NOT NULL")
    }
    assert scored == {path.stem for path in (site.folder / "etc/tasks").iterdir()}
    assert all("synthetic" in result["text"]["div"] for result in site.results())
    assert validators(site.results()) == []
    assert site.sql("SELECT FROM audit.prediction_inputs WHERE kind = 'given'")
    assert printed.splitlines()[-1].endswith("chartrisk serve --site demo-site")
    assert not list(site.folder.rglob("postmaster.pid"))
