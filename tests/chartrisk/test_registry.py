"""`chartrisk models` and `chartrisk outcomes`, with the jobs stepped by hand."""

from datetime import UTC, datetime, timedelta

import pytest
from typer.testing import CliRunner

from chartrisk.cli import app
from chartrisk.database import open_database
from chartrisk.etl.training import corpus, gather_examples
from chartrisk.site.folder import Site
from mappers.errors import ChartriskError, SettingsError
from tests.chartrisk.sites import SiteFolder, json_lines
from tests.chartrisk.test_jobs import Jobs
from tests.hospital import Child

A = Child.here_now("1")


class Owner(Jobs):
    """Runs commands in this process, which is quicker."""

    def run(self, *arguments):
        arguments = [*map(str, arguments), "--site", str(self.folder.folder)]
        result = CliRunner().invoke(app, arguments, catch_exceptions=False)
        assert result.exit_code == 0, result.output
        self.score()
        return result

    def modes(self):
        return [row["mode"] for row in json_lines(self.run("models", "list", "--json").stdout)]

    def train(self, seed):
        return json_lines(self.run("train", "fever", "--seed", seed, "--json").stdout)[0]["version"]

    def last_live(self, child):
        row = [row for row in self.folder.predictions(child) if row["mode"] == "live"][-1]
        return row["action"], row["reason"] or row["model_version"]

    def events(self):
        return self.folder.sql("SELECT * FROM audit.model_events ORDER BY event_id")


@pytest.fixture
def owner(trained):
    with open_database(Site(trained.folder)) as database:
        owner = Owner(trained, database)
        owner.first = owner.events()[0]["model_version"]
        owner.hear(A.admit(), A.labs(10, crp=120))
        yield owner


def test_an_unmet_gate_stops_a_promotion_unless_it_is_overridden_with_a_reason(owner):
    owner.folder.edit("min_shadow_days = 0", "min_shadow_days = 14", "tasks/fever.toml")
    owner.train(1)
    with pytest.raises(ChartriskError, match="days in shadow"):
        owner.run("models", "promote", "fever", "--reason", "it looks fine")
    with pytest.raises(SettingsError, match="--reason"):
        owner.run("models", "promote", "fever", "--override")
    assert owner.modes() == ["live", "shadow"]

    assert "NO" in owner.run("models", "promote", "fever", "--override", "--reason", "the lab changed").stdout
    event = owner.events()[-1]
    assert (event["event"], event["reason"], bool(event["actor"])) == (
        "promoted_by_override",
        "the lab changed",
        True,
    )
    assert [gate["name"] for gate in event["evidence"] if not gate["met"]] == ["days in shadow"]


def test_gates_and_comparisons_rest_on_the_outcomes_of_stays_scored_in_shadow(owner, tmp_path):
    owner.folder.edit(
        "min_events = 0\nmin_auroc = 0\n", "min_events = 15\nmin_auroc = 0.7\n", "tasks/fever.toml"
    )
    second = owner.train(1)
    children = [Child.here_now(str(number)) for number in range(100, 140)]
    owner.hear(
        *(one for n, child in enumerate(children) for one in (child.admit(), child.labs(10, crp=10 + 3 * n)))
    )
    with pytest.raises(ChartriskError, match="events, AUROC"):
        owner.run("models", "promote", "fever")

    rows = [
        f"{child.number},{'yes' if (n >= 20 and n != 22) or n == 18 else 'no'}"
        for n, child in enumerate(children)
    ]
    (tmp_path / "outcomes.csv").write_text("\n".join(["patient,outcome", *rows]))
    owner.run("outcomes", "fever", tmp_path / "outcomes.csv")
    (compared,) = json_lines(owner.run("models", "compare", "fever", "--json").stdout)
    assert (compared["first"], compared["second"], compared["stays"]) == (second, owner.first, 40)
    assert (compared["rows"][0]["metric"], compared["rows"][0]["first"]) == (
        "auroc",
        pytest.approx(1 - 4 / 400),
    )
    (shown,) = json_lines(owner.run("models", "show", "fever", "--json").stdout)
    assert [gate["met"] for gate in shown["gates"]] == [True] * 4
    assert second in owner.run("models", "promote", "fever").stdout


def test_rollbacks_go_back_one_promotion_at_a_time_until_no_model_is_left(owner):
    second = owner.train(1)
    owner.run("models", "promote", second)
    assert owner.last_live(A) == ("scored", second)
    owner.run("models", "rollback", "fever")
    assert (owner.modes(), owner.last_live(A)) == (["live", "retired"], ("scored", owner.first))
    owner.run("models", "rollback", "fever")
    assert owner.last_live(A) == ("withdrawn", "the model is no longer in use")
    times = [
        row["predicted_at"] for row in owner.folder.predictions(A) if row["model_version"] == owner.first
    ]
    (shown,) = json_lines(owner.run("models", "show", owner.first, "--json").stdout)
    assert shown["gates"][-1]["found"] == pytest.approx((times[-2] - times[0]) / timedelta(days=1))
    with pytest.raises(ChartriskError, match="no live model"):
        owner.run("models", "rollback", "fever")


def test_a_pause_withdraws_results_until_the_task_is_resumed(owner):
    owner.run("models", "pause", "fever", "--reason", "a new analyser")
    assert owner.last_live(A) == ("withdrawn", "the task is paused")
    owner.run("models", "resume", "fever")
    assert owner.last_live(A) == ("scored", owner.first)
    assert [row["event"] for row in owner.events()[-2:]] == ["paused", "resumed"]


def test_a_recall_withdraws_even_a_discharged_patients_result_and_is_final(owner):
    owner.hear(A.discharge((datetime.now(UTC) - A.arrival) / timedelta(minutes=1)))
    owner.run("models", "recall", owner.first, "--reason", "wrong labels")
    assert owner.last_live(A) == ("withdrawn", "the model was recalled")
    with pytest.raises(ChartriskError, match="recalled"):
        owner.run("models", "promote", owner.first, "--override", "--reason", "after all")
    with pytest.raises(ChartriskError, match="no earlier one"):
        owner.run("models", "rollback", "fever")


def test_an_exported_model_gives_the_same_number_in_shadow_at_a_site_without_its_task(owner, tmp_path):
    assert "patient data" in owner.run("models", "export", "fever", "--out", tmp_path / "model").stderr
    other = SiteFolder.init(tmp_path / "other")
    with open_database(Site(other.folder)) as database:
        importer = Owner(other, database)
        importer.run("models", "import", tmp_path / "model")
        importer.hear(A.admit(), A.labs(10, crp=120))
        ((there,), (here,)) = other.predictions(A), owner.folder.predictions(A)
        assert (there["mode"], there["model_version"], there["probability"]) == (
            "shadow",
            owner.first,
            here["probability"],
        )

        with pytest.raises(ChartriskError, match="gates: events"):
            importer.run("models", "promote", "fever")

        (tmp_path / "cut").write_bytes((tmp_path / "model").read_bytes()[:-100])
        with pytest.raises(ChartriskError, match="damaged"):
            importer.run("models", "import", tmp_path / "cut")


def labels_of(owner):
    found, _ = gather_examples(owner.site, owner.engine, "fever", lambda *_: None)
    return {example.group: example.labels for example in found}


def test_a_table_of_outcomes_outranks_the_rules_and_can_be_taken_back(owner, tmp_path):
    table = tmp_path / "outcomes.csv"
    table.write_text(
        "Review\n\nPatient;Visit;Date;Outcome\nH0;VH0;;YES\n\nH1;;2026/2/28;0\n1;;;Test outcome\nH2;;;\n"
    )
    assert "3 stays" in owner.run("outcomes", "fever", table).stdout
    assert (
        labels_of(owner).items()
        >= {"HOSP|H0": ("sick",), "HOSP|H1": (), "HOSP|1": ("sick",), "HOSP|H2": ()}.items()
    )
    table.write_text("patient,outcome\nH0,unknown\n")
    owner.run("outcomes", "fever", table)
    assert labels_of(owner)["HOSP|H0"] == ()


def test_a_table_of_outcomes_with_wrong_rows_adds_nothing_and_names_each(owner, tmp_path):
    table = tmp_path / "outcomes.csv"
    table.write_text(
        "patient,date,outcome\nH0,,yes\nH0,,no\n999,,yes\nH2,01/02/2026,yes\nH4,,maybe\nH6,2020-01-01,yes\n"
    )
    with pytest.raises(SettingsError) as refusal:
        owner.run("outcomes", "fever", table)
    causes = [
        "line 3: line 2 gives",
        "line 4: no stay",
        "line 5: write the date",
        "line 6: the outcome",
        "line 7: the patient",
    ]
    assert [cause for cause in causes if cause not in str(refusal.value)] == []
    assert labels_of(owner)["HOSP|H0"] == ()


def test_a_table_of_outcomes_gives_no_label_that_it_may_not_mean(owner, tmp_path):
    table, old = tmp_path / "outcomes.csv", Child("2")
    owner.hear(old.adt("A04", kind="O"))
    table.write_text("patient,date,outcome\nH0,,None\n2,2026-04-01,yes\n")
    with pytest.raises(SettingsError, match=r"line 2: the outcome.*\n.*line 3: the patient has no such"):
        owner.run("outcomes", "fever", table)
    table.write_text("patient,outcome\nH0,yes\n")
    owner.run("outcomes", "fever", table)
    owner.folder.edit('key = "sick"', 'key = "ill"', "tasks/fever.toml")
    found, _ = gather_examples(Site(owner.folder.folder), owner.engine, "fever", lambda *_: None)
    assert {"HOSP|H0", "HOSP|H1"} & {example.group for example in found} == {"HOSP|H1"}


def test_the_notes_for_pretraining_come_with_their_flow(owner):
    said = []
    assert len(corpus(owner.site, owner.engine, lambda *_: None, None, said.append)) == 3
    assert said == ["Notes seen: 120", "      117 left out: another note has the same text", "Kept: 3"]
