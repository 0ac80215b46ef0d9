import json
import zipfile

from chartrisk.cli.model_options import overridden
from mappers.task import ModelChoice
from tests.chartrisk.tables.visits import read, save, visits


def test_with_no_family_named_train_says_what_it_kept_and_warns_of_a_leak(run, tmp_path):
    rows = [row | {"Days in ICU": 3 * (row["Outcome"] == "yes")} for row in visits()]
    table, model = save(tmp_path / "visits.csv", rows), tmp_path / "model"
    done = run(
        "train",
        "--table",
        table,
        "--label",
        "outcome",
        "--text",
        "note",
        "--encoder",
        "scratch",
        "--out",
        model,
    )
    assert done.status == 0, done.err
    with zipfile.ZipFile(model) as bundle:
        card, manifest = bundle.read("card.md").decode(), json.loads(bundle.read("manifest.json"))
    assert len(manifest["selection"]["candidates"]) == 8
    for place in (done.out, card):
        assert manifest["selection"]["reason"] in place
        assert all(one["family"] in place for one in manifest["selection"]["candidates"])
    warning = next(
        line for line in done.err.splitlines() if line.startswith("Warning") and "Days in ICU" in line
    )
    assert warning.removeprefix("Warning: ") in card

    assert run("predict", model, "--table", table, "--out", tmp_path / "risks.csv").status == 0
    found = [float(row["p_yes"]) > 0.5 for row in read(tmp_path / "risks.csv")]
    assert found == [row["Outcome"] == "yes" for row in rows]


def test_forcing_the_own_family_keeps_its_options_and_auto_frees_a_forced_one():
    own = ModelChoice(own_family="textcnn", options={"focal_gamma": 0})
    forced = overridden(own, "textcnn", None, {})
    assert (forced.family, forced.options) == ("textcnn", own.options)
    assert overridden(ModelChoice(family="textcnn", options=own.options), "auto", None, {}) == own
