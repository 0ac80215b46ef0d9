from datetime import UTC, datetime

import pytest
from lxml import etree
from sklearn.metrics import roc_auc_score

from chartrisk.reports import plots
from chartrisk.reports.dates import read_dates
from chartrisk.tables.reading.sheet import Sheet, Source
from inference.bundle import Bundle
from mappers.errors import SettingsError
from tests.chartrisk.tables.visits import QUICK, changed, read, save, visits

TABLE = ("--label", "outcome", "--text", "note", *QUICK)
MARKUP = "<script>alert(1)</script>"


def kinds(found):
    return [caution.kind for caution in found.figures.cautions]


def test_a_table_gets_one_page_that_needs_nothing_else(evaluate, tmp_path):
    rows = [row | {"Age": 10 + number % 20} for number, row in enumerate(visits())]
    found = evaluate("--table", save(tmp_path / "t.csv", rows), *TABLE, "--folds", "3")

    figures = found.figures
    assert (figures.design, [one.tested for one in figures.splits]) == ("folds", [30, 30, 30])
    assert [one.reading for one in figures.streams] == ["text", "labs"]
    assert [one.name for one in figures.performance.subgroups] == [
        "5 to 11",
        "12 to 17",
        "18 to 44",
        "Female",
        "Male",
    ]
    assert "few_events" in kinds(found)
    assert "The outcome “Outcome” occurred in 30 (33%)" in found.text
    assert "Synthetic" not in found.text
    assert len(found.page.xpath("//figure/svg")) == 4
    assert not found.page.xpath("//script | //link | //img | //*[@src or @href or @style]")
    assert "TEST1" not in found.text + (tmp_path / "report.json").read_text("utf-8")


def test_a_split_by_time_tests_the_last_patients(evaluate, tmp_path):
    rows = changed(visits(112), "Seen", lambda day: f"{day[-2:]}/03/2026")
    rows.append(rows[0] | {"Seen": "28/03/2026"})
    rows.append(rows[1] | {"Seen": ""})
    table = save(tmp_path / "t.csv", rows)
    found = evaluate("--table", table, *TABLE, "--time", "seen", "--group", "patient id", "--synthetic")

    assert found.figures.period == (datetime(2026, 3, 22, tzinfo=UTC), datetime(2026, 3, 28, tzinfo=UTC))
    assert [(one.trained, one.tested) for one in found.figures.splits] == [(84, 28)]
    assert "Left out with no date: 1" in found.text
    assert "later rows of patients who were trained on: 1" in found.text
    assert "Synthetic data." in found.text


def test_rows_of_one_patient_are_warned_of_until_they_are_grouped(evaluate, tmp_path):
    options = ("--table", save(tmp_path / "t.csv", visits() * 2), *TABLE, "--folds", "2", "--no-streams")
    assert "overlap" in kinds(evaluate(*options))
    grouped = evaluate(*options, "--group", "Patient ID")
    assert "overlap" not in kinds(grouped)
    assert (grouped.figures.performance.patients, grouped.figures.streams) == (90, [])


def test_classes_get_a_confusion_matrix_and_their_names_stay_text(evaluate, tmp_path):
    rows = [
        row | {"Outcome": [MARKUP, "b", "c"][number % 3], f"<i>{MARKUP}": number % 3}
        for number, row in enumerate(visits())
    ]
    found = evaluate("--table", save(tmp_path / "<b>.csv", rows), *TABLE, "--folds", "2", "--repeats", "2")

    assert {name: sum(row.values()) for name, row in found.figures.confusion.items()} == {
        MARKUP: 30,
        "b": 30,
        "c": 30,
    }
    assert found.figures.cautions[0].subjects[0] == f"<i>{MARKUP}"
    assert "corrected for their overlap" in found.text
    assert f"1. {MARKUP}" in found.text
    assert not found.page.xpath("//script | //i")


def test_several_labels_are_measured_one_by_one(evaluate, tmp_path):
    found = evaluate(
        "--table", save(tmp_path / "t.csv", visits()), *TABLE, "--label", "smoker", "--no-streams"
    )
    outcome, smoker = (one.metrics["auroc"] for one in found.figures.performance.classes)
    assert smoker.high < 0.8 < outcome.value
    assert len(found.page.xpath("//figure/svg")) == 8


def test_a_saved_model_is_measured_on_what_predict_gives(evaluate, run, model, tmp_path):
    # Here "yes" is the commoner value, is spelt otherwise, and is sometimes wrong.
    rows = [row | {"Outcome": number % 3 == 0 or number % 2 == 0} for number, row in enumerate(visits(70))]
    table = save(tmp_path / "new.csv", [*rows, rows[0] | {"Outcome": "", "Patient ID": "TEST"}])
    run("predict", model, "--table", table, "--out", tmp_path / "p.csv")
    risks = [float(row["p_yes"]) for row in read(tmp_path / "p.csv")][:70]

    found = evaluate(model, "--table", table, "--label", "outcome")

    expected = roc_auc_score([row["Outcome"] for row in rows], risks)
    assert found.figures.performance.metrics["auroc"].value == pytest.approx(expected)
    assert (found.figures.design, found.figures.subject.version) == ("fixed", Bundle.load(model).version)
    assert kinds(found).count("miscalibrated") == 2
    assert "Left out with no label: 1" in found.text


def test_a_model_on_its_own_training_table_is_warned_of_and_its_card_is_inert(evaluate, model, tmp_path):
    bundle = Bundle.load(model)
    card = f"# Test card\n\n{MARKUP} ![x](x.png) [y](y.html)".encode()
    Bundle.build(bundle.manifest, bundle.files | {"card.md": card}).save(tmp_path / "m")
    found = evaluate(tmp_path / "m", "--table", save(tmp_path / "t.csv", visits()), "--label", "outcome")
    assert kinds(found)[0] == "overlap"
    assert "Test card" in found.page.xpath("//h3/text()")
    assert not found.page.xpath("//script | //img | //a")


def test_a_class_that_the_model_never_learned_counts_against_it(evaluate, run, tmp_path):
    rows = [{"Note": f"sign{number % 14}", "Outcome": f"class {number % 14}"} for number in range(280)]
    known = save(tmp_path / "t.csv", [row for row in rows if row["Outcome"] != "class 13"])
    assert run("train", "--table", known, *TABLE, "--out", tmp_path / "m").status == 0
    found = evaluate(tmp_path / "m", "--table", save(tmp_path / "new.csv", rows), "--label", "outcome")
    assert found.figures.performance.metrics["accuracy"].value == pytest.approx(13 / 14)
    assert "The commonest mistakes" in found.text


def test_a_table_with_no_case_gives_no_auroc(evaluate, model, tmp_path):
    table = save(tmp_path / "t.csv", changed(visits(), "Outcome", lambda _: "no"))
    found = evaluate(model, "--table", table, "--label", "outcome")
    assert found.figures.performance.metrics["auroc"] is None
    assert "no_better" in kinds(found)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ([], "--label COL"),
        (["--label", "outcome", "--out", "report.pdf"], "must end in .html"),
        (["--label", "outcome", "--time", "seen", "--folds", "3"], "--folds does not go with --time"),
        (["--label", "outcome", "--time", "note", *QUICK], "line 2 is not a date"),
        (["--label", "outcome", "--sex", "patient id", *QUICK], "too many values"),
        (["MODEL", "--label", "outcome", "--folds", "3"], "--folds does not go with a trained model"),
        (["MODEL", "--label", "sex"], "none of the model's classes in 90 rows, first on line 2"),
    ],
)
def test_wrong_usage_is_explained(run, model, tmp_path, monkeypatch, arguments, message):
    monkeypatch.chdir(tmp_path)
    arguments = [model if one == "MODEL" else one for one in arguments]
    done = run("evaluate", "--table", save(tmp_path / "t.csv", visits()), *arguments)
    assert (done.status, message in done.err) == (2, True), done.err
    assert [path.name for path in tmp_path.iterdir()] == ["t.csv"]


def dates(folder, *cells):
    return read_dates(Sheet(Source(save(folder / "d.csv", [{"n": 1, "d": cell} for cell in cells]))), "d")


@pytest.mark.parametrize(
    "cells",
    [
        ("2026-03-04 15:30", "2026-03-14"),
        ("2026-03-04T23:30:00+08:00", "20260314"),
        ("04/03/2026 15:30:00", "14/03/2026"),
        ("3/4/26 3:30 PM", "3/14/26 12:00 AM"),
        ("04.03.2026 15:30", "2026/3/14"),
        ("04-Mar-26 15:30", "March 14th, 2026"),
        ("2026年3月4日 15:30", "202603140000"),
        ("46085.6458333", "46095"),
    ],
)
def test_dates_are_read_as_people_write_them(tmp_path, cells):
    expected = [datetime(2026, 3, 4, 15, 30, tzinfo=UTC), datetime(2026, 3, 14, tzinfo=UTC), None]
    assert dates(tmp_path, *cells, "NA") == expected


@pytest.mark.parametrize(
    ("cells", "message"),
    [(("03/04/2026", "04/05/2026"), "unclear"), (("13/04/2026", "04/13/2026"), "line 3")],
)
def test_dates_of_unclear_order_are_refused(tmp_path, cells, message):
    with pytest.raises(SettingsError, match=message):
        dates(tmp_path, *cells)


def test_a_plot_is_well_formed_and_needs_no_style():
    plot = etree.fromstring(
        str(plots.roc_plot({MARKUP: [(0, 0), (0.2, 0.7), (1, 1)], "b": [(0, 0), (1, 1)]}))
    )
    assert MARKUP in plot.itertext()
    assert not plot.xpath("//*[@style or @id]")
    assert len(set(plot.xpath("//*[local-name() = 'polyline']/@stroke-dasharray"))) == 3
