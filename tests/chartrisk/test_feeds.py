"""Feeds as a site configures them, through `serve` and the operator's commands."""

import csv
import os
import signal
from collections import Counter

import hl7.client
import psutil
import trustme

from connectors.files import MessageFile, list_files
from connectors.mllp.framing import frame
from mappers.hl7.ack import read_ack
from tests.chartrisk.sites import SiteFolder, eventually
from tests.hospital import Child

A = Child()


def mapped(site):
    eventually(lambda: not site.sql("SELECT FROM audit.messages WHERE status = 'pending'"))
    return site.sql("SELECT * FROM audit.messages ORDER BY message_id")


def facts(site, message, kind):
    (shown,) = site.rows("messages", "show", message["message_id"])
    return [fact for fact in shown["facts"] if fact["kind"] == kind]


def test_every_corpus_message_is_answered_and_accounted_for(shared, tmp_path):
    site = SiteFolder.init(tmp_path / "site", "--test")
    # A quarter of these samples ask for no acknowledgement, and this feed answers all the same.
    site.edit("[feeds.main]\n", '[feeds.main]\nack_mode = "original"\n')
    messages = [raw for path in list_files([shared / "corpus/hl7"]) for _, raw in MessageFile(path, 1 << 25)]
    with site.serving() as served, hl7.client.MLLPClient("127.0.0.1", served.ports["main"]) as client:
        codes = Counter(read_ack(client.send(frame(raw)).strip(b"\x0b\x1c\r")).code for raw in messages)
        served.settle()
        stored = mapped(site)
    assert len(messages) > 260
    assert codes == {"AA": len(messages)}
    assert len(stored) == len(set(messages))
    assert {row["status"] for row in stored} == {"mapped", "skipped"}
    assert all(row["reason"] for row in stored if row["status"] == "skipped")
    assert all(skip["reason"] for row in stored for skip in row["skips"] or ())
    assert site.sql("SELECT count(*) AS left FROM engine.patients", role="engine")[0]["left"] > 50


def test_local_codes_reach_the_lab_vector_by_report_map_and_replay(shared, tmp_path):
    site, corpus = SiteFolder.init(tmp_path / "site", "--test"), shared / "corpus/hl7/google-simhospital"
    with site.serving():
        site.run("import", corpus)
        report = site.rows("codes", "unmapped", "--write")
        assert (report[0]["name"], report[0]["unit"], report[0]["suggestion"]) == (
            "Creatinine",
            "UMOLL",
            "creatinine",
        )
        assert [row["count"] for row in report] == sorted((row["count"] for row in report), reverse=True)
        site.run("messages", "replay", "--unmapped")
        assert site.rows("codes", "unmapped") == report

        path = site.folder / "etc/code-maps/site.csv"
        rows = list(csv.DictReader(path.read_text("utf-8-sig").splitlines()))
        with path.open("w", newline="") as file:
            writer = csv.DictWriter(file, list(rows[0]), delimiter=";")
            writer.writeheader()
            writer.writerows(row | {"confirmed": "Yes"} for row in rows if row["item"] and row["sent_unit"])
        site.run("messages", "replay", "--unmapped")
    assert "Creatinine" not in {row["name"] for row in site.rows("codes", "unmapped")}
    labs = """SELECT fact ->> 'item' AS item FROM engine.facts f
        JOIN engine.messages m ON (m.id, m.mapping) = (message_id, f.mapping), json_array_elements(body) fact
        WHERE fact ->> 'kind' = 'lab'"""
    assert Counter(row["item"] for row in site.sql(labs, role="engine"))["creatinine"] >= report[0]["count"]
    vectors = [
        row["labs"]
        for row in site.rows("inspect", corpus, "--task", "mycoplasma")
        if row["kind"] == "streams"
    ]
    assert {"creatinine", "sodium", "wbc", "hemoglobin"} <= {item for labs in vectors for item in labs}


def test_each_feed_has_its_own_port_habits_and_tls(site, tmp_path):
    authority = trustme.CA()
    authority.cert_pem.write_to_path(site.folder / "ca.pem")
    for name in ("server", "client"):
        authority.issue_cert("127.0.0.1").private_key_and_cert_chain_pem.write_to_path(
            site.folder / f"{name}.pem"
        )
    site.configure("""
        [feeds.vienna]
        port = 0
        timezone = "Europe/Vienna"
        charset = "latin-1"
        decimal_mark = ","
        default_authority = "AKH"
        ack_mode = "enhanced"
        tls = { certificate = "server.pem", client_ca = "ca.pem" }
    """)
    local = A.oru(10, "OBX|1|NM|14682-9^Kreatinin^LN||61,5|µmol/L|||||F").decode()
    (tmp_path / "m.hl7").write_bytes(local.replace("+0000", "").replace("^^^HOSP^MR", "").encode("latin-1"))
    with site.serving() as served:
        secure = (
            tmp_path / "m.hl7",
            "--to",
            f"127.0.0.1:{served.ports['vienna']}",
            "--ca",
            site.folder / "ca.pem",
        )
        site.run("send", *secure, status=1)
        assert site.rows("send", *secure, "--certificate", site.folder / "client.pem")[0]["code"] == "CA"
        assert served.send(A.admit())[0].code == "AA"
        first, second = mapped(site)
    (lab,) = facts(site, first, "lab")
    assert (first["source"], second["source"]) == ("vienna", "main")
    assert (lab["value"], lab["observed_at"], lab["subject"]["authority"]) == (
        61.5,
        "2026-03-01T08:10:00+01:00",
        "AKH",
    )


def test_a_watched_folder_takes_a_batch_file(site):
    (site.folder / "drop").mkdir()
    site.configure('[feeds.files]\nfolder = "drop"\nsettle_seconds = 0')
    with site.serving():
        batch = b"FHS|^~\\&\rBHS|^~\\&\r" + A.admit() + A.labs(10, crp=5) + b"BTS|2\rFTS|1\r"
        (site.folder / "batch").write_bytes(batch)
        (site.folder / "batch").rename(site.folder / "drop/batch.hl7")
        eventually((site.folder / "drop/done/batch.hl7").exists)
        assert [(row["source"], row["status"]) for row in mapped(site)] == [("files", "mapped")] * 2


def test_a_message_in_the_wrong_character_set_is_replayed_after_the_setting_is_fixed(site):
    assert site.load([A.admit(), A.note(10, "Fièvre.").decode().encode("latin-1")], status=1)["failed"] == 1
    (failed,) = site.rows("messages", "--status", "failed", "--type", "oru", "--since", "2026-01-01")
    site.run("messages", "replay", "--failed", status=1)

    site.edit("[feeds.main]\n", '[feeds.main]\ncharset = "latin-1"\n')
    assert "1 mapped" in site.run("messages", "replay", f"{failed['id']}-{failed['id'] + 5}").stdout
    assert facts(site, mapped(site)[1], "note")[0]["text"] == "Fièvre."
    assert [row["action"] for row in site.sql("SELECT * FROM audit.access")] == ["messages show"]


def test_a_message_that_was_refused_is_mapped_when_it_is_sent_again_and_accepted(site):
    site.edit("[feeds.main]\n", "[feeds.main]\nmax_segments = 3\n")
    message = A.labs(10, crp=5)
    assert site.load([message], status=1)["failed"] == 1
    site.edit("max_segments = 3\n", "")
    site.load([message])
    assert [row["status"] for row in mapped(site)] == ["mapped"]


def postmaster_of(site):
    return psutil.Process(int(next((site.folder / "state").rglob("postmaster.pid")).read_text().split()[0]))


def test_what_was_acknowledged_survives_a_killed_postgres_and_the_engine_goes_on(site):
    with site.serving() as served:
        before = served.send(*(A.labs(minute, crp=5) for minute in range(50)))
        postmaster = postmaster_of(site)
        for process in (postmaster, *postmaster.children()):
            process.kill()
        after = eventually(lambda: [ack for ack in served.send(A.admit()) if ack.accepted])
        stored = {row["control_id"] for row in mapped(site)}
    assert {ack.control_id for ack in before + after} <= stored


def test_the_listener_never_acknowledges_what_the_database_did_not_take(site):
    with site.serving("--role", "listener") as served:
        site.sql("REVOKE INSERT ON engine.messages FROM chartrisk_engine", role="owner")
        assert served.send(A.admit())[0].code == "AR"
        site.sql("GRANT INSERT ON engine.messages TO chartrisk_engine", role="owner")
        assert served.send(A.admit())[0].code == "AA"
        assert [row["status"] for row in site.sql("SELECT status FROM audit.messages")] == ["pending"]


def test_a_killed_role_is_restarted_and_a_killed_serve_leaves_nothing_running(site):
    with site.serving() as served:
        roles = [
            child for child in psutil.Process(served.process.pid).children() if "--role" in child.cmdline()
        ]
        next(child for child in roles if "mapper" in child.cmdline()).kill()
        served.send(A.admit())
        assert [row["status"] for row in mapped(site)] == ["mapped"]
        started = [*psutil.Process(served.process.pid).children(), postmaster_of(site)]
        os.kill(served.process.pid, signal.SIGKILL)
        served.process.wait()
    eventually(
        lambda: not [one for one in started if one.is_running() and one.status() != psutil.STATUS_ZOMBIE]
    )


def test_doctor_notices_results_whose_authority_no_admission_uses(site):
    site.load([A.admit(), A.labs(10, crp=5).replace(b"^^^HOSP^MR", b"^^^LAB^MR")])
    assert [row["what"][-5:] for row in site.rows("doctor") if "no ADT" in row["what"]] == [": LAB"]
