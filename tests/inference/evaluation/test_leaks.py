import random

import pytest

from inference.evaluation.leaks import find_leaks
from mappers.streams import Example, LabValue, Passage, Streams
from tests.inference.evaluation import public


def found(*arguments):
    kinds = {}
    for caution in find_leaks(*arguments):
        kinds.setdefault(caution.kind, set()).update(caution.subjects)
    return kinds


def synthetic(labs=lambda ill, draw: {}, text=lambda ill, draw: "", patients=300, label="event"):
    """600 rows with a fair predictor, beside what `labs` and `text` add."""
    draw, examples = random.Random(0), []
    for row in range(600):
        ill = row % patients % 3 == 0
        values = {"marker": draw.gauss(ill, 1), "noise": draw.random()} | labs(ill, draw)
        words = f"{draw.choice(['dry', 'wet'])} {draw.randint(1, 9)} {text(ill, draw)}"
        streams = Streams(
            labs={name: LabValue(value=value) for name, value in values.items()},
            passages=(Passage(text=words),),
        )
        examples.append(Example(streams=streams, labels=(label,) * ill, group=str(row % patients)))
    inputs = {name: "" for example in examples for name in example.streams.labs}
    return found(examples, "binary", [label], inputs)


def test_a_fair_predictor_and_noise_raise_nothing():
    assert synthetic() == {}
    assert synthetic(lambda ill, draw: {f"code={n}": n == draw.randrange(50) for n in range(50)}) == {}


@pytest.mark.parametrize("rows", [0, 1, 50])
def test_too_few_rows_or_one_outcome_raise_nothing(rows):
    examples = [Example(streams=Streams(), labels=(), group=str(row)) for row in range(rows)]
    assert found(examples, "binary", ["event"], {"marker": "", "noise": ""}) == {}


def test_a_code_leaks_though_its_numbers_have_no_order():
    assert synthetic(lambda ill, draw: {"ward": 2 if ill else draw.choice([1, 3])}) == {"column": {"ward"}}


def test_columns_that_leak_only_together_are_named():
    def parts(ill, draw):
        return {"guess": (guess := draw.random() < 0.5), "was_right": guess == ill}

    assert synthetic(parts) == {"columns": {"guess", "was_right"}}


def test_a_test_that_is_ordered_only_for_the_ill_is_named():
    ordered = synthetic(
        lambda ill, draw: {"lactate": draw.random()} if draw.random() < 0.1 + 0.8 * ill else {}
    )
    assert list(ordered) == ["missingness"]
    assert "lactate" in ordered["missingness"]


def test_a_phrase_that_gives_away_or_names_the_class_is_quoted():
    assert synthetic(text=lambda ill, draw: "Sent to ICU" * (ill and draw.random() < 0.5)) == {
        "phrase": {"sent to icu"}
    }
    named = synthetic(text=lambda ill, draw: "Sepsis?" * (draw.random() < 0.06 + 0.3 * ill), label="sepsis")
    assert named == {"phrase": {"sepsis"}}


def test_the_words_of_a_few_patients_are_never_quoted_however_many_rows_they_have():
    assert synthetic(text=lambda ill, draw: "TEST CHILD" * ill, patients=45) == {}


@pytest.mark.parametrize(
    ("task", "leaking", "named"),
    [
        ("admission", public.AFTER_TRIAGE, {"Disposition", "Length of stay_min"}),
        ("admission", ["Length of stay_min"], {"Length of stay_min"}),
        ("urgency", public.AFTER_TRIAGE, {"KTAS_expert", "KTAS_RN", "mistriage"}),
        ("urgency", ["KTAS_RN"], {"KTAS_RN"}),
        ("admission", [], set()),
        ("urgency", [], set()),
    ],
)
def test_ktas_is_warned_of_only_with_what_was_recorded_after_triage(shared, tmp_path, task, leaking, named):
    assert set().union(*found(*public.ktas(shared, tmp_path, task, leaking)).values()) == named


@pytest.mark.parametrize("items", [None, public.PAPERS_FIVE])
def test_tongjis_last_labs_leak_and_its_first_day_does_not(shared, tmp_path, items):
    assert "column" in found(*public.tongji(shared, tmp_path, None, items))
    assert found(*public.tongji(shared, tmp_path, 24, items)) == {}


def test_ictcf_leaks_by_its_severity_and_its_gaps(shared, tmp_path):
    kinds = found(*public.ictcf(shared, tmp_path))
    assert (list(kinds), kinds["column"]) == (["column", "missingness"], {"morbodità"})


def test_vienna_is_clean_and_dxy_names_its_diagnoses(shared):
    assert found(*public.load(shared / "datasets/vienna/bacteremia.csv", "BloodCulture")) == {}
    assert (
        "肺炎"
        in found(*public.load(shared / "datasets/dxy/self_reports.jsonl", "diagnosis", ["text"]))["phrase"]
    )
