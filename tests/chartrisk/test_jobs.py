"""The ETL jobs, stepped by hand on a real database."""

import time
from concurrent.futures import ThreadPoolExecutor

import pytest
from msgspec.structs import replace

from chartrisk.database import open_database
from chartrisk.etl import mapping, scoring
from chartrisk.etl.sources import store
from chartrisk.site.folder import Site
from connectors.mllp.admission import to_inbound
from mappers.facts import Identifier
from tests.chartrisk.sites import eventually
from tests.hospital import Child


class Jobs:
    def __init__(self, folder, database):
        self.folder, self.engine, self.site = folder, database.engine, Site(folder.folder)
        self.scorer = scoring.ChartScorer(self.site, self.engine)

    def map(self, *messages):
        store(self.engine, [to_inbound("main", self.site.settings.feeds["main"], raw) for raw in messages])
        while mapping.Mapper(self.site, self.engine).map_batch():
            pass

    def score(self, scorer=None):
        while (wait := (scorer or self.scorer).run()) is not None and wait < 0.2:
            time.sleep(wait)

    def hear(self, *messages):
        self.map(*messages)
        self.score()

    def outbox(self):
        return self.folder.sql("SELECT * FROM engine.outbox", role="engine")


@pytest.fixture
def jobs(trained):
    with open_database(Site(trained.folder)) as database:
        yield Jobs(trained, database)


def arrival(child):
    return child.admit(), child.labs(10, crp=120)


def test_a_burst_for_one_stay_is_scored_once(jobs, trained):
    child = Child.here_now("1")
    for message in (child.admit(), *(child.labs(minute, crp=minute) for minute in range(10, 20))):
        jobs.map(message)
    jobs.score()
    assert [row["action"] for row in trained.predictions(child)] == ["scored"]


def test_several_mappers_and_scorers_score_each_stay_once(jobs, trained):
    children = [Child.here_now(str(number), also=f"N{number}^^^NHS^NH") for number in range(1, 121)]
    with ThreadPoolExecutor(4) as pool:
        list(pool.map(jobs.map, [message for child in children for message in arrival(child)]))
        list(pool.map(jobs.score, [scoring.ChartScorer(jobs.site, jobs.engine) for _ in range(3)]))
    logged = trained.sql("SELECT patient_identifier FROM audit.predictions")
    assert sorted(row["patient_identifier"] for row in logged) == sorted(child.number for child in children)
    assert trained.rows("audit", "verify")[0]["problem"] is None


def test_a_prediction_is_not_logged_unless_its_outbox_row_is_written(jobs, trained):
    child = Child.here_now("1")
    trained.sql("REVOKE INSERT ON engine.outbox FROM chartrisk_engine", role="owner")
    jobs.hear(*arrival(child))
    assert trained.predictions(child) == []
    trained.sql("GRANT INSERT ON engine.outbox TO chartrisk_engine", role="owner")
    trained.sql("UPDATE engine.rescores SET due_at = now()", role="owner")
    jobs.score()
    assert (
        [row["prediction"] for row in jobs.outbox()]
        == [row["prediction_id"] for row in trained.predictions(child)]
        != []
    )


def test_a_chart_that_cannot_be_scored_holds_up_no_other(jobs, trained):
    children = [Child.here_now(str(number)) for number in (1, 2, 3)]
    jobs.map(*(message for child in children for message in arrival(child)))
    damage = """UPDATE engine.facts SET body = '[1]'
        WHERE identifier_id = (SELECT id FROM engine.identifiers WHERE value = '2')"""
    trained.sql(damage, role="owner")
    jobs.score()
    assert [len(trained.predictions(child)) for child in children] == [1, 0, 1]


def test_a_message_that_the_database_refuses_fails_alone(jobs, trained, monkeypatch):
    read = mapping.read_message

    def spoil_one(format, raw, context):
        mapped = read(format, raw, context)
        if b"||2^^^" not in raw:
            return mapped
        return replace(
            mapped, facts=tuple(replace(fact, subject=Identifier("HOSP", "2\0")) for fact in mapped.facts)
        )

    monkeypatch.setattr(mapping, "read_message", spoil_one)
    jobs.map(*(Child(str(number)).admit() for number in (1, 2, 3)))
    live = trained.sql("SELECT status FROM audit.messages WHERE NOT imported ORDER BY message_id")
    assert [row["status"] for row in live] == ["mapped", "failed", "mapped"]


def test_a_new_model_runs_in_shadow_and_reaches_a_chart_only_once_promoted(jobs, trained):
    child = Child.here_now("1")
    trained.run("train", "fever", "--seed", "1")
    live, shadow = (row["version"] for row in trained.rows("models", "list"))
    jobs.hear(*arrival(child))
    assert [(row["mode"], row["model_version"]) for row in trained.predictions(child)] == [
        ("live", live),
        ("shadow", shadow),
    ]
    assert len(jobs.outbox()) == 1

    trained.run("models", "promote", shadow[:8], "--reason", "it validates better")
    jobs.score()
    newest = [row for row in trained.predictions(child) if row["mode"] == "live"][-1]
    assert (newest["mode"], newest["model_version"], newest["revision"], len(jobs.outbox())) == (
        "live",
        shadow,
        2,
        2,
    )
    events = trained.sql("SELECT event, model_version, reason FROM audit.model_events ORDER BY event_id")
    assert [tuple(row.values()) for row in events[-2:]] == [
        ("retired", live, f"replaced by {shadow}"),
        ("promoted", shadow, "it validates better"),
    ]


def test_a_model_trained_on_synthetic_data_goes_live_only_in_a_demo_site(trained):
    trained.edit('kind = "production"', 'kind = "demo"')
    trained.run("train", "fever")
    trained.edit('kind = "demo"', 'kind = "test"')
    assert (
        "synthetic"
        in trained.run("models", "promote", "fever", "--override", "--reason", "a test", status=1).stderr
    )


def test_a_later_edit_of_the_task_file_does_not_change_a_models_inputs(trained):
    child = Child.here_now("1")
    trained.edit('items = ["crp", "wbc", "temperature"]', 'items = ["wbc"]', "tasks/fever.toml")
    with open_database(Site(trained.folder)) as database:
        Jobs(trained, database).hear(*arrival(child))
    assert trained.predictions(child)[0]["probability"] > 0.5


def test_a_number_is_withdrawn_while_a_feed_that_it_needs_is_quiet(trained):
    trained.edit("[minimum]\n", '[minimum]\nfeeds = ["main"]\n', "tasks/fever.toml")
    trained.edit("[feeds.main]\n", "[feeds.main]\nquiet_minutes = 0.05\n")
    trained.run("train", "fever")
    trained.run("models", "promote", "fever")
    child = Child.here_now("1")
    with open_database(Site(trained.folder)) as database:
        jobs = Jobs(trained, database)
        jobs.scorer.warm_up()
        jobs.score()
        jobs.hear(*arrival(child))
        eventually(lambda: jobs.score() or len(trained.predictions(child)) == 2)
        eventually(lambda: jobs.hear(Child("2").admit()) or len(trained.predictions(child)) == 3)
    assert [(row["action"], row["reason"]) for row in trained.predictions(child)] == [
        ("scored", None),
        ("withdrawn", "the feed main has gone quiet"),
        ("scored", None),
    ]


def test_the_log_says_what_moved_a_prediction(jobs, trained):
    jobs.hear(*arrival(Child.here_now("1")))
    first = trained.sql("SELECT item, change FROM audit.prediction_factors WHERE rank = 1")
    assert [(row["item"], row["change"] > 0) for row in first] == [("crp", True)]


def test_a_note_that_the_model_cannot_read_withdraws_the_number_once(jobs, trained):
    child = Child.here_now("1")
    for messages in (arrival(child), [child.note(20, "Кашель и хрипы.")], [child.labs(30, wbc=9)]):
        jobs.hear(*messages)
    assert [row["action"] for row in trained.predictions(child)] == ["scored", "withdrawn"]


def test_a_damaged_model_leaves_no_stale_number(jobs, trained):
    child = Child.here_now("1")
    jobs.hear(*arrival(child))
    trained.sql("UPDATE engine.model_files SET data = '' WHERE name LIKE 'members/%'", role="owner")
    jobs.map(child.labs(20, crp=5))
    jobs.score(scoring.ChartScorer(jobs.site, jobs.engine))
    assert trained.predictions(child)[-1]["reason"] == "the model could not be run"
    assert len(jobs.outbox()) == 2
