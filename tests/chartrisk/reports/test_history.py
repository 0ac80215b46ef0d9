import json
import random
from datetime import timedelta

import pytest

from chartrisk.site.folder import create_site
from db.server import embedded
from tests.chartrisk.sites import FEVER
from tests.hospital import ARRIVAL, Child

DIAGNOSIS = FEVER.replace(
    "[[outcome.classes]]", '[outcome]\nshape = "multiclass"\n[[outcome.classes]]'
).replace("[model]", '[[outcome.classes]]\nkey = "other"\nname = "Anything else"\notherwise = true\n[model]')


def stays(numbers, days_back=0):
    """CRP is a weak guide to the outcome. The higher the number, the earlier the stay."""
    chance = random.Random(days_back)
    for number in numbers:
        arrival = ARRIVAL - timedelta(days=number + days_back)
        child = Child(
            f"H{number}", visit=f"V{number}-{days_back}", arrival=arrival, born=f"{2012 + number % 8}0115"
        )
        yield child.admit()
        yield child.labs(10, crp=round(max(1, chance.gauss(50 + 20 * (number % 2), 22))), wbc=9)
        yield child.discharge(3000, "J15.7" if number % 2 else "J13")


@pytest.fixture(scope="module")
def site(run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("history") / "site"
    create_site(folder, "production")
    tasks = {"fever": FEVER, "diagnosis": DIAGNOSIS, "follower": f'follows = "diagnosis"{FEVER}'}
    for name, text in tasks.items():
        (folder / f"etc/tasks/{name}.toml").write_text(text)
    # Held open, so that each command need not start it.
    with embedded.running(folder / "state"):
        load(run, folder, stays(range(120)))
        yield folder


def load(run, site, messages):
    (site / "history.hl7").write_bytes(b"\n".join(messages))
    assert run("import", site / "history.hl7", "--site", site).status == 0


def test_a_task_is_tested_on_its_latest_patients(evaluate, site):
    found = evaluate("fever", "--site", site)
    first, last = found.figures.period
    assert (found.figures.design, found.figures.subject.task) == ("time", "fever")
    assert (last.date(), (last - first).days + 1) == (ARRIVAL.date(), found.figures.performance.rows)
    assert "One prediction of each stay" in found.text
    assert "50% (band “raised”)" in found.text
    assert {one.by for one in found.figures.performance.subgroups} == {"age", "sex"}


def test_a_task_that_follows_another_is_tested_on_its_prediction_and_not_the_truth(evaluate, site):
    found = evaluate("follower", "--site", site, "--folds", "2", "--no-streams")
    # The true diagnosis is the outcome itself, and would give 1.
    assert 0.55 < found.figures.performance.metrics["auroc"].value < 0.85


def test_a_version_is_tested_only_on_patients_it_was_not_trained_on(evaluate, run, site):
    version, _, follower = (
        json.loads(run("train", task, "--json", "--site", site).out)["version"]
        for task in ("fever", "diagnosis", "follower")
    )
    early = run("evaluate", version[:6], "--site", site, "--out", site / "early.html")
    assert early.status == 1
    assert "0 with the outcome and 0 without" in early.err

    # Older than the model, but imported after it. Ten are further stays of known patients.
    load(run, site, stays(range(110, 150), days_back=30))
    task = site / "etc/tasks/fever.toml"
    task.write_text(FEVER.replace('"J15.7"', '"A00"'))
    found = evaluate(version[:6], "--site", site)
    task.write_text(FEVER)

    assert (found.figures.subject.version, found.figures.performance.events) == (version, {"sick": 15})
    assert "had a labelled stay when the model was trained: 130" in found.text
    assert evaluate(follower, "--site", site).figures.performance.metrics["auroc"].value < 0.95


def test_an_unknown_name_lists_the_tasks(run, site):
    done = run("evaluate", "fevre", "--site", site, "--out", site / "none.html")
    assert (done.status, "fever, follower" in done.err) == (2, True)
