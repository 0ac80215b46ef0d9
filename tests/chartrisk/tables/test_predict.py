import shutil
import subprocess
import sys

import pytest

from tests.chartrisk.tables.visits import changed, read, save, visits, without


@pytest.fixture
def predict(run, model, tmp_path):
    def command(rows, *arguments, name="t.csv", **how):
        out = tmp_path / "p.csv"
        done = run("predict", model, "--table", save(tmp_path / name, rows, **how), "--out", out, *arguments)
        done.rows = read(out) if done.status == 0 else None
        return done

    return command


def risks(done):
    assert done.status == 0, done.err
    return [row["p_yes"] for row in done.rows]


def test_each_row_gets_both_probabilities_in_order_with_no_label_needed(model, tmp_path):
    table = save(tmp_path / "t.csv", without(visits(), "Outcome"))
    command = [
        sys.executable,
        "-m",
        "chartrisk",
        "predict",
        model,
        "--table",
        table,
        "--out",
        tmp_path / "p.csv",
    ]
    subprocess.run(command, check=True, capture_output=True)
    rows = read(tmp_path / "p.csv")
    assert [row["Patient ID"] for row in rows] == [row["Patient ID"] for row in visits()]
    assert [float(row["p_yes"]) > 0.5 for row in rows] == [row["Outcome"] == "yes" for row in visits()]
    assert [float(row["p_yes"]) + float(row["p_no"]) for row in rows] == pytest.approx([1] * 90)


@pytest.mark.parametrize(
    ("rows", "arguments", "how"),
    [
        (visits(), [], {"name": "t.xlsx"}),
        (visits(), [], {"name": "t.parquet"}),
        (visits(), [], {"name": "t.jsonl"}),
        (visits(), [], {"name": "t.tsv", "separator": "\t", "encoding": "utf-16"}),
        (visits(), ["--encoding", "cp1252"], {"encoding": "cp1252"}),
        (visits(), [], {"above": "Visits in March\n\n", "encoding": "utf-8-sig"}),
        (changed(visits(), "CRP", lambda value: str(value).replace(".", ",")), [], {"separator": ";"}),
        (changed(changed(visits(), "Smoker", int), "Sex", str.upper), [], {}),
        ([*visits(), dict.fromkeys(visits()[0]) | {"Patient ID": "Total", "CRP": 2500}], [], {}),
        ([*visits()[:5], dict.fromkeys(visits()[0]), *visits()[5:]], [], {}),
        ([row | {"CRP": row["CRP"] or "#N/A"} for row in visits()], [], {}),
        ([{k.upper().replace(" ", "_"): v for k, v in reversed(row.items())} for row in visits()], [], {}),
    ],
)
def test_the_same_table_saved_another_way_gives_the_same_numbers(predict, rows, arguments, how):
    assert risks(predict(rows, *arguments, **how)) == risks(predict(visits()))


def test_a_row_s_number_does_not_depend_on_its_neighbours(predict):
    assert risks(predict(visits()[5:6])) == risks(predict(visits()))[5:6]


def test_a_row_with_no_usable_input_has_a_reason_and_no_number(predict):
    rows = visits(3)
    rows[1] = dict.fromkeys(rows[1], "NA") | {"CRP": "clotted"}
    done = predict(rows)
    assert [bool(risk) for risk in risks(done)] == [True, False, True]
    assert done.rows[1]["note"] == "no usable input; read as missing: CRP"
    assert done.out.startswith("Scored 2 of 3 rows")


@pytest.mark.parametrize("name", ["t.csv", "t.xlsx", "t.jsonl"])
def test_an_empty_row_keeps_its_place_so_that_no_number_moves_to_another_patient(predict, name):
    first, second = without(visits(2), "Patient ID")
    one, two = risks(predict([first, second]))
    assert risks(predict([first, dict.fromkeys(first), second], name=name)) == [one, "", two]


def test_an_unseen_category_is_missing_and_reported(predict):
    row = visits(1)[0]
    done = predict([row | {"Sex": "other"}, row | {"Sex": ""}])
    assert risks(done)[0] == risks(done)[1]
    assert [row["note"] for row in done.rows] == ["read as missing: Sex", ""]
    assert "1 of Sex" in done.err


def test_a_text_in_an_unknown_script_is_left_out_of_its_row(predict):
    row = visits(1)[0]
    done = predict([row | {"Note": "发热"}, row | {"Note": ""}, row, row])
    assert risks(done)[0] == risks(done)[1] != risks(done)[2]
    assert done.rows[0]["note"] == "the model cannot read the text"


def test_copied_cells_cannot_be_formulas(predict):
    rows = [visits(1)[0] | {"Patient ID": cell, "=x": "-5"} for cell in ("=1+1", "@SUM(A1)", "-1+A1")]
    done = predict(rows, "--keep", "=x")
    assert [row["Patient ID"] for row in done.rows] == ["'=1+1", "'@SUM(A1)", "'-1+A1"]
    assert done.rows[0]["'=x"] == "-5"


@pytest.mark.parametrize(
    ("rows", "status", "message"),
    [
        (without(visits(), "CRP", "Note"), 2, "has no column 'Note', 'CRP'"),
        (changed(visits(), "Sex", len), 2, "no cell of the column 'Sex' is a value that the model learned"),
        (changed(visits(), "CRP", lambda value: value * 100), 2, "'CRP' lie far outside"),
        (changed(visits(), "Note", lambda _: "发热"), 1, "cannot read the text"),
    ],
)
def test_a_table_that_does_not_fit_is_refused_and_earlier_results_stay(
    predict, tmp_path, rows, status, message
):
    (tmp_path / "p.csv").write_text("earlier")
    done = predict(rows)
    assert (done.status, message in done.err) == (status, True), done.err
    assert (tmp_path / "p.csv").read_text() == "earlier"


@pytest.mark.parametrize("out", ["t.csv", "link.csv", "model", "p.xlsx"])
def test_the_output_is_never_an_input_or_misnamed(run, model, tmp_path, out):
    table = save(tmp_path / "t.csv", visits())
    (tmp_path / "link.csv").symlink_to(table)
    shutil.copy(model, tmp_path / "model")
    before = {path: path.read_bytes() for path in tmp_path.iterdir()}
    assert run("predict", tmp_path / "model", "--table", table, "--out", tmp_path / out).status == 2
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == before
