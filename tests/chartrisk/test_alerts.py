import json
import re

import pytest
from prometheus_client import generate_latest
from prometheus_client.parser import text_string_to_metric_families

from chartrisk.alerts import Alerter
from chartrisk.database import open_database
from chartrisk.serving.metrics import SiteMetrics
from chartrisk.site.folder import Site
from db.connection import make_engine
from db.reports import save_report
from tests.chartrisk.sites import eventually
from tests.chartrisk.test_jobs import Jobs
from tests.hospital import Child
from tests.peers.web import Response, Web

CHILD = Child.here_now("7700001")


class Hook(Web):
    status = 200

    def __init__(self):
        super().__init__(lambda _: Response(self.status))

    def heard(self):
        bodies, self.requests[:] = [json.loads(request.body) for request in self.requests], []
        assert CHILD.number not in str(bodies)
        return sorted((body["status"], body["alert"], body["subject"]) for body in bodies)


@pytest.fixture
def hook(trained):
    with Hook() as hook:
        (trained.folder / "secrets/url").write_text(f"{hook.url}/hook")
        trained.configure('[alerts]\nwebhook = { file = "secrets/url" }\ncheck_seconds = 0.2')
        yield hook


@pytest.fixture
def jobs(trained, hook):
    with open_database(Site(trained.folder)) as database:
        jobs = Jobs(trained, database)
        jobs.hear(CHILD.admit(), CHILD.labs(10, crp=120))
        yield jobs


def check(jobs):
    Alerter(jobs.site.settings, jobs.engine).check()


def break_everything(jobs):
    for statement in (
        "UPDATE engine.messages SET received_at = now() - interval '2 hours'",
        "INSERT INTO engine.rescores (identifier_id, due_at) VALUES (1, now() - interval '10 minutes')",
        "UPDATE engine.outbox SET attempts = 3",
        "SET session_replication_role = replica;"
        "UPDATE log.entries SET logged_at = now() - interval '10 minutes'",
    ):
        jobs.folder.sql(statement, role="superuser")
    version = jobs.folder.predictions(CHILD)[0]["model_version"]
    with jobs.engine.begin() as connection:
        finding = {"kind": "shift", "item": "crp", "text": "CRP has shifted."}
        save_report(connection, "monitoring", "fever", version, {"findings": [finding]})


def test_each_alert_is_told_once_when_it_begins_and_once_when_it_ends(jobs, hook):
    check(jobs)
    assert hook.heard() == []
    break_everything(jobs)
    check(jobs)
    check(jobs)
    assert hook.heard() == [
        ("firing", "ageing_queue", "score"),
        ("firing", "drift", "fever shift crp"),
        ("firing", "failing_destination", "results"),
        ("firing", "quiet_feed", "main"),
    ]
    jobs.hear(CHILD.adt("A08", 20))
    check(jobs)
    assert hook.heard() == [("resolved", "ageing_queue", "score"), ("resolved", "quiet_feed", "main")]


def test_a_chart_that_cannot_be_scored_is_an_alert(jobs, hook):
    jobs.folder.sql("UPDATE engine.facts SET body = '[1]'", role="owner")
    jobs.hear(CHILD.labs(20, crp=5))
    check(jobs)
    assert hook.heard() == [("firing", "failing_scoring", "scorer")]


def test_an_alert_that_the_webhook_did_not_take_is_sent_again(jobs, hook):
    jobs.folder.sql("UPDATE engine.outbox SET state = 'dead', due_at = NULL", role="owner")
    for hook.status in (500, 200, 200):
        check(jobs)
    assert hook.heard() == [("firing", "dead_letters", "results")] * 2


def test_a_database_that_stays_down_is_told_once(trained, hook):
    nowhere = make_engine(f"host={trained.folder} dbname=none")
    alerter = Alerter(Site(trained.folder).settings, nowhere)
    for _ in range(4):
        alerter.check()
    assert hook.heard() == [("firing", "database_down", "database")]


def test_the_metrics_show_each_fault_and_the_shipped_rules_use_only_them(jobs):
    break_everything(jobs)
    families = text_string_to_metric_families(generate_latest(SiteMetrics(jobs.site, jobs.engine)).decode())
    samples = {(one.name, *one.labels.values()): one.value for family in families for one in family.samples}
    assert (
        samples["chartrisk_feed_silent_seconds", "main"]
        > samples["chartrisk_feed_quiet_after_seconds", "main"]
    )
    assert samples["chartrisk_queue_age_seconds", "score"] == pytest.approx(600, abs=60)
    assert samples["chartrisk_destination_failing_seconds", "results"] == pytest.approx(600, abs=60)
    assert samples["chartrisk_monitoring_findings", "shift", "fever"] == 1
    rules = (jobs.site.etc / "prometheus/chartrisk.rules.yml").read_text()
    assert set(re.findall(r"chartrisk_\w+", rules)) <= {name for name, *_ in samples}


def test_a_served_site_raises_its_alerts_by_itself(trained, hook):
    trained.edit("[feeds.main]\n", "[feeds.main]\nquiet_minutes = 0.001\n")
    trained.load([CHILD.admit()])
    trained.sql("UPDATE engine.messages SET imported = false", role="owner")
    with trained.serving("--role", "steward"):
        assert eventually(hook.heard) == [("firing", "quiet_feed", "main")]
