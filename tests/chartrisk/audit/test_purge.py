import json
from datetime import timedelta
from functools import partial
from pathlib import Path

import pytest
from sqlalchemy import text

from chartrisk.audit import anchors
from chartrisk.audit.jobs import audit_jobs
from chartrisk.audit.purge.plan import carry_out
from chartrisk.audit.purge.request import SharedChartError, check_reason, prepare
from chartrisk.audit.reproduction import reproduce
from chartrisk.etl.sources import store
from chartrisk.merges import undo_merge
from connectors.folder import sweep
from db import facts, messages, sources
from db.audit.purging import BusyError, Grounds
from mappers.errors import ChartriskError, SettingsError
from tests.chartrisk.audit.ward import program
from tests.hospital import Child

GROUNDS = Grounds(cause="request", actor="tester", reason="a test")


def traces(ward, *texts):
    """Those of the texts that are anywhere in the database or the site's files, short of Postgres's own."""
    dump = program("pg_dump", ward.urls["owner"])
    assert dump.returncode == 0, dump.stderr
    files = [path for path in ward.site.folder.rglob("*") if ward.site.state not in path.parents]
    everything = b"\n".join(
        [
            dump.stdout.encode(),
            *(bytes(path) + (path.read_bytes() if path.is_file() else b"") for path in files),
        ]
    )
    return [one for one in texts if one.encode() in everything or one.encode().hex().encode() in everything]


def prepared(ward, *numbers, also=()):
    with ward.engine.connect() as connection:
        return prepare(connection, ward.site, numbers, also)


def purge(ward, *numbers, also=()):
    carry_out(ward.engine, ward.site, prepared(ward, *numbers, also=also).plan, GROUNDS)


def record_of(ward, child):
    with ward.engine.connect() as connection:
        charts = facts.load_charts(connection, facts.charts_numbered(connection, child.number))
    delivered = """SELECT d.* FROM audit.deliveries d JOIN audit.predictions USING (prediction_id)
        WHERE patient_identifier = %s ORDER BY 1"""
    return (
        sorted(repr(fact) for own in charts.values() for fact in own),
        ward.folder.predictions(child),
        ward.sql(delivered, child.number),
        [line for line in ward.folder.results() if line["subject"]["identifier"]["value"] == child.number],
    )


def replay(ward):
    with ward.engine.begin() as connection:
        messages.replay(connection, messages.Filter(since=Child.here_now("").arrival, status="mapped"))
    ward.hear()


def together(first, *others):
    """One ORU with the results of several patients."""
    return first + b"".join(other[other.index(b"PID|") :] for other in others)


def bundle(*resources):
    return {"resourceType": "Bundle", "type": "collection", "entry": [{"resource": one} for one in resources]}


def allergy(child, substance):
    patient = {"reference": f"Patient/{child.fhir_id}"}
    return {"resourceType": "AllergyIntolerance", "patient": patient, "code": {"text": substance}}


def verdict(ward):
    with ward.engine.connect() as connection:
        return anchors.verify(connection, Path(ward.site.settings.audit.anchor_folder))


def test_a_purge_leaves_no_trace_of_one_patient_and_takes_nothing_from_another(ward):
    gone = Child.here_now("GONE0001", born="20170923", visit="STAYQ1", also="NATIONAL77^^^NHS^NH")
    kept, retired = Child.here_now("KEPT0002"), Child.here_now("OLDNUMBER3", born=gone.born, visit="STAYQ2")
    feed = ward.site.settings.feeds["drop"]
    Path(feed.folder, "GONE0001.hl7").write_bytes(gone.admit(pid={5: "TESTGONE^CHILD"}))
    Path(feed.folder, "GONE0001-and-more.hl7").write_bytes(gone.labs(5, wbc=9) + kept.admit())
    Path(feed.folder, "both.hl7").write_bytes(together(gone.labs(10, crp=123.4), kept.labs(10, crp=56.7)))
    assert sweep("drop", feed, partial(store, ward.engine)) == 4
    attachment = {"resourceType": "Binary", "id": "b1", "contentType": "text/plain", "data": "UXVpbmNl"}
    document = gone.document_reference(15, "", content=[{"attachment": {"url": "Binary/b1"}}])
    ward.hear(
        retired.adt("A05"),
        gone.absorb(retired, 1),
        gone.note(12, "Cough since the Zanzibar holiday."),
        kept.note(12, "Cough since the Tasmania holiday."),
        gone.labs(13, crp=1, processing="T"),
        gone.admit(pid={5: "TESTGONE^CHILD"}).replace(b"TESTGONE", b"TESTGONE\xff"),
        kept.note(14, "Refused but precious.") + gone.note(14, "Two headers in one frame."),
        allergy(gone, "Rhubarb"),
        bundle(
            *(gone.patient(), kept.patient(), document, attachment, allergy(gone, "Kumquat")),
            *(gone.observation(20, "wbc", 8), kept.observation(20, "wbc", 7), allergy(kept, "Papaya")),
        ),
    )
    replay(ward)
    ward.hear(gone.labs(30, crp=99), deliver=False)
    with ward.engine.begin() as connection:
        sources.want(connection, [("fhir", f"Encounter/e{one.number}") for one in (gone, kept)])
        seen = {f"Patient/{one.fhir_id}": [f"Observation/seen{one.number}"] for one in (gone, kept)}
        sources.save_cursor(connection, "fhir", "census", {"seen": seen})
    theirs = [
        "GONE0001",
        "NATIONAL77",
        "OLDNUMBER3",
        "STAYQ1",
        "STAYQ2",
        "TESTGONE",
        "20170923",
        "2017-09-23",
    ]
    theirs += ["Zanzibar", "Two headers", "Rhubarb", "Kumquat", "UXVpbmNl", "|123.4|"]
    others = ["Tasmania", "Refused but precious", "Papaya", "|56.7|", "seenKEPT0002"]
    assert traces(ward, *theirs, *others) == [*theirs, *others]
    before, numbers = record_of(ward, kept), [row["prediction_id"] for row in ward.folder.predictions(gone)]
    assert all(before)
    assert ward.scorer._registry._scorers

    command = "audit", "purge", "GONE0001", "--reason", "request 14"
    refused = ward.run(*command, "--yes", status=1)
    assert "a stay has not ended" in refused.stderr
    assert "HOSP|GONE0001" in refused.stdout
    assert "2017-09-23" in refused.stdout
    assert "will stay" not in ward.run(*command, "--force", "--yes").stdout

    assert traces(ward, *theirs, *others) == others
    assert record_of(ward, kept) == before
    assert ward.sql("SELECT reference FROM engine.fetches", role="engine") == [
        {"reference": "Encounter/eKEPT0002"}
    ]
    assert sum(path.read_bytes().count(b"|KEPT0002^") for path in Path(feed.folder).rglob("*.hl7")) == 2
    ward.scorer.run()
    assert not ward.scorer._registry._scorers
    replay(ward)
    assert record_of(ward, kept) == before
    assert verdict(ward).problem is None
    results = {one.prediction_id: one.result for one in reproduce(ward.engine, None, "tester")}
    assert [number for number, result in results.items() if result == "purged"] == numbers != []
    assert set(results.values()) == {"purged", "reproduced"}
    assert ward.sql("SELECT cause, reason, patients, shared_messages FROM audit.purges") == [
        {"cause": "request", "reason": "request 14", "patients": 1, "shared_messages": 3}
    ]


def test_a_purge_needs_a_confirmation_a_clean_reason_and_a_number_that_means_one_patient(ward):
    one, other = Child("TWICE1"), Child("TWICE1", visit="W2")
    other.identifiers = "TWICE1^^^CLINIC^MR"
    ward.hear(
        one.admit(pid={5: "TESTONE^CHILD"}),
        one.discharge(60),
        other.admit(),
        other.labs(5, crp=1, processing="T"),
    )
    with pytest.raises(SettingsError, match="CLINIC, HOSP"):
        prepared(ward, "TWICE1")
    with pytest.raises(ChartriskError, match="Nothing is stored"):
        prepared(ward, "HOSP|NOBODY")
    for reason in (" ", "asked by twice1", "born 2020-01-15", "the child's father"):
        with pytest.raises(SettingsError):
            check_reason(reason, prepared(ward, "HOSP|TWICE1").plan)
    assert "--yes" in ward.run("audit", "purge", "HOSP|TWICE1", "--reason", "asked", status=1).stderr
    assert traces(ward, "TESTONE") == ["TESTONE"]
    purge(ward, "HOSP|TWICE1")
    assert traces(ward, "TESTONE") == []
    assert len(prepared(ward, "TWICE1").plan.fates) == 2


def test_records_that_were_once_merged_are_purged_only_together(ward):
    first, second = Child("UNDONE1"), Child("UNDONE2")
    ward.hear(first.admit(), second.admit(), first.absorb(second, 5))
    assert len(prepared(ward, "UNDONE2").plan.people) == 1
    with ward.engine.begin() as connection:
        undo_merge(connection, "UNDONE2", None, "tester", "two children")
    ward.hear()
    with pytest.raises(SharedChartError) as refusal:
        prepared(ward, "UNDONE1")
    assert refusal.value.others == "'HOSP|UNDONE2'"
    purge(ward, "UNDONE1", "UNDONE2")
    assert traces(ward, "UNDONE1", "UNDONE2") == []


def test_a_message_that_only_mentions_the_number_is_listed_and_goes_only_if_named(ward):
    child, mother = Child("INFANT5"), Child("MOTHER6")
    ward.hear(
        child.admit(),
        mother.admit(0, "NK1|1|TEST^CHILD|CHD|INFANT5"),
        b"garbled INFANT5",
        Child("INFANT55").admit(),
    )
    before, request = record_of(ward, mother), prepared(ward, "INFANT5")
    assert (len(request.mentions), len(request.plan.fates)) == (2, 1)
    with pytest.raises(SettingsError, match="holds none"):
        prepared(ward, "INFANT5", also=[1])
    purge(ward, "INFANT5", also=request.mentions)
    replay(ward)
    assert traces(ward, "INFANT5^", "|INFANT5\r", " INFANT5", "INFANT55") == ["INFANT55"]
    assert record_of(ward, mother) == before


def test_what_an_earlier_mapping_filed_under_another_authority_goes_too(ward):
    ward.hear(Child("REFILED8").admit())
    ward.tamper("UPDATE engine.identifiers SET authority = 'WRONG' WHERE value = 'REFILED8'")
    replay(ward)
    purge(ward, "HOSP|REFILED8")
    assert traces(ward, "REFILED8") == []


def test_a_purge_gives_way_to_news_of_the_patient_and_to_a_sender_at_work(ward):
    child = Child.here_now("BUSY9")
    ward.hear(child.admit())
    stale = prepared(ward, "BUSY9").plan
    ward.hear(child.labs(10, crp=50), deliver=False)
    with pytest.raises(BusyError):
        carry_out(ward.engine, ward.site, stale, GROUNDS)
    with ward.engine.begin() as sender:
        sender.execute(text("SELECT FROM engine.outbox FOR UPDATE"))
        with pytest.raises(BusyError):
            purge(ward, "BUSY9")
    ward.hear()
    assert all(record_of(ward, child))


def leaves_long_ago(child):
    """Corrects the stay to one that ended a week ago, which withdraws its result."""
    week = -7 * 24 * 60
    return child.adt("A03", 40, pv1={44: child.stamp(week - 60), 45: child.stamp(week)})


def test_retention_takes_the_long_gone_and_spares_whoever_the_engine_is_not_finished_with(ward):
    old, staying, unsent, recent = (
        Child.here_now(name) for name in ("OLD11", "STAYING12", "UNSENT13", "RECENT14")
    )
    ward.hear(
        *(one for child in (old, staying, unsent, recent) for one in (child.admit(), child.labs(10, crp=90)))
    )
    ward.hear(leaves_long_ago(old), leaves_long_ago(recent), b"old rubbish")
    ward.hear(leaves_long_ago(unsent), deliver=False)
    ward.sql("UPDATE engine.messages SET received_at = received_at - %s", timedelta(days=31), role="owner")
    ward.hear(recent.adt("A08", 50, pv1={44: ""}), b"new rubbish", deliver=False)
    before = [record_of(ward, child) for child in (staying, unsent, recent)]

    for job in audit_jobs(ward.site, ward.engine):
        job.step()

    assert traces(ward, "OLD11", "old rubbish", "new rubbish") == ["new rubbish"]
    assert ward.sql("SELECT * FROM audit.messages WHERE imported") == []
    assert [record_of(ward, child) for child in (staying, unsent, recent)] == before
    assert (verdict(ward).problem, verdict(ward).anchors) == (None, 1)
    assert "retention_days = 30" in json.dumps(ward.sql("SELECT reason FROM audit.purges"))
