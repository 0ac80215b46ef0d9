"""Reports and retraining on a site that runs well for a while, until its lab changes several things."""

import json
import re
import subprocess
import sys
import threading

import msgspec
import pytest
from msgspec.structs import replace
from structlog.testing import capture_logs

from chartrisk.alerts import monitoring_findings
from chartrisk.cli.monitor import print_report
from chartrisk.monitoring.candidate import train_candidate
from chartrisk.monitoring.jobs import monitoring_jobs
from chartrisk.monitoring.report import Report, report
from chartrisk.monitoring.retraining import retrain, why_not
from chartrisk.site.folder import Site
from chartrisk.site.settings import Monitoring
from db import models, reports
from tests.chartrisk.monitoring.ward import days_on, open_ward
from tests.chartrisk.sites import SiteFolder

WELL, CHANGED = 90, 40


def with_noise(message):
    """Every feed has codes that nobody has mapped, and this one has CRP's unit."""
    return message + b"OBX|9|NM|CYSC^Cystatin C^L||1|mg/L|||||F\r" if b"1988-5" in message else message


def after_the_change(message):
    message = re.sub(rb"(wbc\^LN\|\|\d+)\.", rb"\1", message)
    message = re.sub(rb"(temperature\^LN\|\|\d+)\.", rb"\1", message)
    message = message.replace(b"|g/L|", b"|arb/L|")
    return message.replace(b"1988-5^crp^LN", b"X77^Assay 77^L")


def admit(ward, count, change=bytes):
    """Each stay gets a first number from its vital signs alone, and more as its results come."""
    children = [ward.child() for _ in range(count)]
    messages = [[change(with_noise(one)) for one in ward.arrival(child)] for child in children]
    ward.hear(*(one for own in messages for one in own[:2]))
    ward.hear(*(one for own in messages for one in own[2:]))
    return children


def report_on(ward, days):
    return ward.ask(report, ward.site, ward.version, "live", days_on(days))


@pytest.fixture(scope="module")
def ward(tmp_path_factory):
    with open_ward(tmp_path_factory.mktemp("ward") / "site", history=120, spoil=with_noise) as ward:
        ward.promote(ward.version)
        ward.empty = report_on(ward, 0)
        ward.unchanged = train_candidate(retraining_site(ward), ward.engine, "fever")
        ward.children = admit(ward, WELL)
        ward.hear(*map(ward.leaving, ward.children), *(ward.child().admit() for _ in range(3)))
        ward.well = report_on(ward, 8)
        admit(ward, CHANGED, after_the_change)
        ward.at_once, ward.next_day = report_on(ward, 0), report_on(ward, 1.1)
        ward.hear(*(ward.child().admit() for _ in range(CHANGED)))
        ward.without_labs = report_on(ward, 1.1)
        yield ward


def retraining_site(ward, days=1e-9):
    site = Site(ward.site.folder)
    site.settings = replace(site.settings, monitoring=Monitoring(retrain_days=days))
    return site


def by_item(made):
    return {one.item: one for one in made.findings}


def test_a_model_that_has_scored_nobody_has_an_empty_report(ward):
    assert (ward.empty.findings, ward.empty.accuracy.scored, ward.empty.volume.patients) == ([], 0, 0)


def test_patients_like_those_of_training_raise_no_finding(ward):
    assert ward.well.findings == []
    series = {one.item: one for one in ward.well.drift}
    assert list(series) == [
        "age",
        "sex",
        "crp",
        "wbc",
        "temperature",
        "hemoglobin",
        "creatinine",
        "text",
        "results",
    ]
    # Every stay's first number lacked CRP and every last one had it. Half of training's moments did.
    assert series["crp"].recent.missing == pytest.approx(0.5, abs=0.15)
    assert series["crp"].reference.missing == pytest.approx(0.5, abs=0.15)
    assert series["wbc"].recent.median == pytest.approx(10, abs=1)


def test_a_report_measures_the_outcomes_and_counts_the_results(ward):
    accuracy, volume = ward.well.accuracy, ward.well.volume
    assert (accuracy.matured, accuracy.classes[0].events) == (WELL, sum(one.sick for one in ward.children))
    assert {"overall", "recent", "earlier", "sex female", "age 5 to 11"} <= {
        one.group for one in accuracy.groups
    }
    raised = SiteFolder(ward.site.folder).sql(
        """SELECT count(*) AS results, count(DISTINCT patient_identifier) AS patients FROM audit.predictions
        WHERE band = 'raised' AND model_version = %s AND patient_identifier = ANY (%s)""",
        ward.version,
        [child.number for child in ward.children],
    )[0]
    band = next(one for one in volume.bands if one.band == "raised")
    assert (volume.patients, band.results, band.patients) == (WELL + 3, raised["results"], raised["patients"])
    assert band.per_100_patients == pytest.approx(100 * band.patients / (WELL + 3))
    assert band.results_per_day == pytest.approx(band.results / 8, rel=0.01)
    assert [(one.action, one.patients) for one in volume.abstentions] == [("abstained", None)]


@pytest.mark.parametrize(
    ("item", "kind", "words"),
    [
        ("wbc", "values_shifted", "whether its unit has changed"),
        ("temperature", "values_implausible", "outside its plausible range"),
        ("hemoglobin", "unit_unreadable", "'arb/L', which cannot be converted to g/L"),
        ("crp", "code_unmapped", "code 'X77^Assay 77^L' from main,"),
    ],
)
def test_a_changed_lab_is_named_while_the_windows_are_still_open(ward, item, kind, words):
    for made in (ward.at_once, ward.next_day):
        finding = by_item(made)[item]
        assert finding.kind == kind
        assert ward.site.catalogue.items[item].name in finding.text
        assert words in finding.text


def test_labs_that_did_not_change_are_not_blamed(ward):
    assert set(by_item(ward.at_once)) == {"wbc", "temperature", "hemoglobin", "crp"}


def test_a_lab_feed_that_stops_shows_as_abstentions(ward):
    assert "abstentions_rose" in {one.kind for one in ward.without_labs.findings}
    assert "abstentions_rose" not in {one.kind for one in ward.next_day.findings}
    (abstention,) = ward.without_labs.volume.abstentions
    assert (abstention.patients_still, abstention.reason[:12]) == (CHANGED + 3, "fewer than 1")


def test_a_report_names_no_patient(ward, capsys):
    print_report(ward.next_day)
    print_report(ward.well)
    for said in (capsys.readouterr().out, msgspec.json.encode([ward.well, ward.next_day]).decode()):
        assert "X77" in said
        assert not re.search(r"(?<![\d.])V?700\d{3}\b|HOSP|CHILD|cough", said)


def test_the_schedule_stores_a_report_once_and_logs_its_findings(ward):
    (job,) = monitoring_jobs(ward.site, ward.engine, threading.Event())
    with capture_logs() as logged:
        job.step()
        job.step()
    (stored,) = ward.ask(reports.newest_reports, "monitoring", ward.version, 5)
    findings = msgspec.json.decode(stored.body, type=Report).findings
    assert findings == ward.at_once.findings
    assert ward.ask(lambda connection: len(list(monitoring_findings(connection)))) == len(findings)
    assert [
        (one["log_level"], one["event"], one["kind"], one["item"])
        for one in logged
        if one["version"] == ward.version
    ] == [("warning", "monitoring_finding", one.kind, one.item) for one in findings]


def test_the_command_reports_now_and_without_torch(ward):
    script = "import atexit, sys; from chartrisk.cli import main; import chartrisk.monitoring.jobs; "
    script += "atexit.register(lambda: print('torch' in sys.modules)); main()"
    command = [sys.executable, "-P", "-c", script, "monitor", "fever", "--json", "--site", ward.site.folder]
    live, *_, has_torch = subprocess.run(
        command, capture_output=True, text=True, check=True
    ).stdout.splitlines()
    assert json.loads(live)["findings"] == msgspec.to_builtins(ward.at_once.findings)
    assert has_torch == "False"


def test_unchanged_history_a_young_model_and_a_paused_task_are_not_trained_again(ward):
    assert ward.unchanged is None
    assert "too young" in ward.ask(why_not, retraining_site(ward, days=1), "fever")
    ward.alter("INSERT INTO engine.pauses VALUES ('fever')")
    reason = ward.ask(why_not, retraining_site(ward), "fever")
    ward.alter("DELETE FROM engine.pauses")
    assert reason == "it is paused"


def test_retraining_stops_with_the_role_and_else_yields_a_shadow_model_that_gets_its_time(ward):
    SiteFolder(ward.site.folder).configure("[monitoring]\nretrain_days = 1e-9\n")
    site, stop = Site(ward.site.folder), threading.Event()
    ward.add_history(5)
    threading.Timer(0.3, stop.set).start()
    with capture_logs() as logged:
        retrain(site, ward.engine, stop)
    assert [one["event"] for one in logged] == ["retraining_stopped"]
    assert ward.ask(models.versions_in_use) == {("fever", "live"): ward.version}

    monitoring_jobs(site, ward.engine, threading.Event())[1].step()
    in_use = ward.ask(models.versions_in_use)
    assert in_use["fever", "live"] == ward.version != in_use["fever", "shadow"]
    assert ward.ask(models.events_of, "fever")[-1]["actor"] == "schedule"
    assert "time in shadow" in ward.ask(why_not, site, "fever")
    site.tasks["fever"] = replace(
        site.tasks["fever"], gates=replace(site.tasks["fever"].gates, min_shadow_days=0)
    )
    assert ward.ask(why_not, site, "fever") is None
