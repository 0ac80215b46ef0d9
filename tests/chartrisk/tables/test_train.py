import json

import pytest

from chartrisk.tables.corpus import language_of
from chartrisk.tables.dataset import Roles, load_dataset
from chartrisk.tables.reading.sheet import Source
from inference.design import Design
from inference.training.run import Run
from tests.chartrisk.tables.visits import QUICK, changed, read, save, visits, without

BOTH = Design(text="tfidf", labs="raw")


@pytest.fixture
def train(run, tmp_path):
    def command(rows, *arguments, out="model"):
        return run("train", "--table", save(tmp_path / "t.csv", rows), "--out", tmp_path / out, *arguments)

    return command


@pytest.fixture
def predictions(run, tmp_path):
    def command():
        run("predict", tmp_path / "model", "--table", tmp_path / "t.csv", "--out", tmp_path / "p.csv")
        return read(tmp_path / "p.csv")

    return command


def test_training_accounts_for_every_column_and_row(train, tmp_path):
    rows = visits()
    rows[0]["Outcome"], rows[1]["Outcome"], rows[2]["CRP"] = "", "N/A", "clotted"
    done = train(rows, "--label", "OUTCOME", "--text", "note", "--drop", "heart_rate", *QUICK)
    assert done.err.splitlines()[:11] == [
        "Label: Outcome",
        "Text: Note",
        "Numbers: CRP, Smoker",
        "Categories: Sex (2)",
        "Left out, dropped: Heart rate",
        "Left out, ids (--number reads them as numbers): Patient ID",
        "Left out, dates: Seen",
        "Cells read as missing: CRP 9",
        "Of those, not readable or in another unit: CRP 1",
        "Rows: 90 read, 88 used, 2 left out with no label",
        "Classes (binary): no 59, yes 29",
    ]
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "t.csv"]


def test_the_order_of_columns_does_not_change_the_model(train):
    turned = [dict(reversed(row.items())) for row in visits()]
    first, second = (train(rows, "--label", "outcome", "--json", *QUICK).out for rows in (visits(), turned))
    assert json.loads(first)["version"] == json.loads(second)["version"]


def test_a_label_is_one_class_however_it_is_spelt(train, predictions):
    rows = visits()
    for row, spelling in zip(rows, ["YES", "0.0", "False", "1", "No", "n", "TRUE"], strict=False):
        row["Outcome"] = spelling
    assert "Classes (binary): no 60, yes 30" in train(rows, "--label", "outcome", *QUICK).err
    assert list(predictions()[0]) == ["row", "Patient ID", "p_no", "p_yes", "note"]


def test_each_class_has_a_probability_even_a_rare_one(train, predictions):
    rows = changed(visits(), "Outcome", {"yes": "10.0", "no": "2"}.get)
    rows[1]["Outcome"] = "3"
    assert "too few to learn or validate: 3" in train(rows, "--label", "outcome", *QUICK).err
    first = {name: float(cell) for name, cell in predictions()[0].items() if name.startswith("p_")}
    assert list(first) == ["p_2", "p_3", "p_10"]
    assert sum(first.values()) == pytest.approx(1)
    assert max(first, key=first.get) == "p_10"


def test_several_labels_are_multi_label(train, predictions):
    done = train(visits(), "--label", "outcome", "--label", "smoker", "--json", *QUICK)
    assert json.loads(done.out)["shape"] == "multilabel"
    assert list(predictions()[0])[2:4] == ["p_Outcome", "p_Smoker"]


def test_the_user_can_overrule_a_column_s_kind(tmp_path):
    rows = [row | {"Case": number, "Ward": number % 3} for number, row in enumerate(visits())]
    roles = Roles(labels=["outcome"], numbers=["case"], categories=["ward"])
    inputs = load_dataset(Source(save(tmp_path / "t.csv", rows)), roles, BOTH).layout.inputs
    assert {"Case", "Ward=0", "Ward=1", "Ward=2"} <= inputs.keys()


@pytest.mark.parametrize(
    ("ids", "groups"),
    [(["a", "b", "A", "", ""], [0, 1, 0, 3, 4]), (["1", "", "", "2", ""], [0, 0, 0, 3, 3])],
    ids=["on each row", "on the first row only"],
)
def test_a_patient_s_rows_share_a_group(tmp_path, ids, groups):
    rows = [row | {"Patient ID": own} for row, own in zip(visits(), ids, strict=False)]
    roles = Roles(labels=["outcome"], group="patient id")
    found = [one.group for one in load_dataset(Source(save(tmp_path / "t.csv", rows)), roles, BOTH).examples]
    assert [found.index(group) for group in found] == groups


def test_repeated_ids_ask_for_a_group(train):
    assert "give it as --group" in train(visits() * 2, "--label", "outcome", *QUICK).err


@pytest.mark.parametrize(
    ("rows", "arguments", "status", "message"),
    [
        (visits(), ["--label", "outcme"], 2, "has no column 'outcme'. Did you mean 'Outcome'?"),
        (visits(), ["--label", "outcome", "--drop", "zzz"], 2, "has no column 'zzz'. It has 'Patient ID'"),
        (visits(), ["--label", "outcome", "--text", "outcome"], 2, "both --label and --text"),
        (visits(), ["--label", "crp"], 2, "not a measurement"),
        (visits(), ["--label", "outcome", "--label", "sex"], 2, "'Sex' is neither on line 2"),
        (visits(), ["--label", "outcome", "--option", "members"], 2, "NAME=VALUE"),
        (visits(), ["--label", "outcome", "--option", "epochs=2"], 2, "has no option 'epochs'"),
        (visits(), ["--label", "outcome", "sepsis"], 2, "--table does not go with a TASK"),
        (visits(), [], 2, "--label COL"),
        (visits(12), ["--label", "outcome"], 1, "Too few cases"),
        (changed(visits(), "Outcome", lambda _: "no"), ["--label", "outcome"], 1, "only one class"),
        (
            without(visits(), "Sex", "CRP", "Smoker", "Note", "Heart rate"),
            ["--label", "outcome"],
            2,
            "--text",
        ),
    ],
)
def test_what_cannot_be_trained_is_a_clear_error(train, tmp_path, rows, arguments, status, message):
    done = train(rows, *arguments, *QUICK)
    assert (done.status, message in done.err) == (status, True), done.err
    assert not (tmp_path / "model").exists()


@pytest.mark.parametrize(
    ("out", "message"), [("absent/m", "Cannot write"), (".", "folder"), ("t.csv", "input")]
)
def test_the_destination_is_checked_before_training(train, out, message):
    done = train(visits(), "--label", "outcome", *QUICK, out=out)
    assert done.status == 2
    assert done.err.startswith("Error")
    assert message in done.err


def test_an_interrupted_run_resumes_and_gives_the_same_model(train, tmp_path, monkeypatch):
    arguments = [
        "--label",
        "outcome",
        "--json",
        "--family",
        "tabular",
        "--option=members=1",
        "--option=epochs=3",
    ]
    whole = train(visits(), *arguments, out="whole").out
    steps = []

    def report(self, done, total):
        steps.append(done)
        if len(steps) == 12:
            raise KeyboardInterrupt

    monkeypatch.setattr(Run, "report", report)
    assert train(visits(), *arguments).status != 0
    assert train(visits(), *arguments).out == whole
    # An epoch has ten steps, and the first is not done again.
    assert steps[10:13] == [11, 12, 11]
    assert not (tmp_path / "model.checkpoints").exists()


def test_pre_trained_vectors_serve_as_an_encoder_for_their_own_language_only(run, train, tmp_path):
    (tmp_path / "notes.txt").write_text(
        "".join(f"{row['Note']} {n}\n" for n, row in enumerate(visits())), "utf-8"
    )
    done = run("pretrain", "word2vec", tmp_path / "notes.txt", "--out", tmp_path / "words", "--json")
    assert json.loads(done.out)["texts"] == 90
    arguments = ["--label", "outcome", "--text", "note", "--family", "cnn", "--encoder", tmp_path / "words"]
    arguments += ["--option=members=1", "--option=epochs=1"]
    assert train(visits(), *arguments).status == 0
    done = train(changed(visits(), "Note", lambda _: "发热咳嗽"), *arguments)
    assert done.status == 1
    assert "cannot read this text" in done.err


def test_pre_training_takes_a_text_from_each_cell_or_each_file_of_a_folder(run, tmp_path):
    (tmp_path / "notes").mkdir()
    for number in range(3):
        (tmp_path / "notes" / f"{number}.txt").write_text(f"first line {number}\nsecond line {number}")
    table = ["--table", save(tmp_path / "t.csv", visits()), "--text", "note"]
    assert ": 3 distinct" in run("pretrain", "word2vec", tmp_path / "notes", "--out", tmp_path / "a").err
    assert ": 4 distinct" in run("pretrain", "word2vec", *table, "--out", tmp_path / "a").err


@pytest.mark.parametrize(
    ("text", "language"),
    [
        ("fever for 3 days, 5 µg", "en"),
        ("发热三天，咳嗽，CRP 升高", "zh"),
        ("三日前から発熱と咳がある", "und"),
        ("головная боль", "und"),
        ("fièvre élevée", "und"),
    ],
)
def test_a_single_language_is_assumed_only_where_the_script_allows(text, language):
    assert language_of([text]) == language


def test_ktas_is_read_as_it_was_published(shared):
    source = Source(shared / "datasets/ktas/data.csv", "latin-1")
    dataset = load_dataset(source, Roles(labels=["ktas expert"], texts=["chief complain"]), BOTH)
    first = dataset.examples[0].streams.labs
    assert (len(dataset.examples), first["BT"].value, first["KTAS duration_min"].value) == (1267, 36.6, 5)
    assert any("NRS_pain 556, SBP 25" in line for line in dataset.account)
