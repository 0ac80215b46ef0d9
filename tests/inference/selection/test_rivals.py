import numpy as np
import pytest
from msgspec.structs import replace

from inference.bundle import Bundle
from inference.families import FAMILIES
from inference.models import load_members
from inference.models.rivals.terms import Terms
from inference.selection.lineup import RIVALS
from inference.training.cases import Cases
from inference.training.rivals import Texts, Trainer
from inference.training.run import Run
from mappers.streams import Example
from tests.inference.cohort import CLASSES, INPUTS, cohort, risks, streams, trained


def trainer(examples, family, shape="binary"):
    cases = Cases.of(examples, shape, CLASSES[shape], INPUTS)
    run = Run(stage="Test", seed=0)
    return cases, Trainer(cases, Texts(cases.texts), FAMILIES[family].design, "scratch", run)


@pytest.mark.parametrize("shape", CLASSES)
@pytest.mark.parametrize("family", RIVALS)
def test_a_rival_s_bundle_scores_as_the_fit_that_was_validated(family, shape):
    examples = [*cohort(40, shape), *cohort(8, shape, 1, text=False), *cohort(8, shape, 2, labs=False)]
    cases, own = trainer(examples, family, shape)
    rows = np.arange(len(examples))
    [member] = load_members(Bundle.from_files(trained(examples, family, shape).files))
    logits = member.logits(member.encode(cases.texts), cases.labs)
    assert logits == pytest.approx(own._fit(rows, rows)[1], abs=1e-4)
    assert np.ptp(logits, axis=0).min() > 0


@pytest.mark.parametrize("family", ["ngram_kernel", "ngram_bayes", "ngram_random_trees", "labs_kernel"])
def test_a_held_out_row_has_no_say_in_the_fit_that_scores_its_fold(family):
    examples = cohort(60)
    folds = np.arange(60) % 5
    other = replace(examples[0], streams=streams("unheard of wheezing", marker=900, age=90))
    other = replace(other, labels=() if other.labels else ("event",))
    before, after = (
        trainer([first, *examples[1:]], family)[1].validate(folds) for first in (examples[0], other)
    )
    assert after[5::5] == pytest.approx(before[5::5], abs=1e-5)
    assert after[1::5] != pytest.approx(before[1::5], abs=1e-5)


@pytest.mark.parametrize("family", RIVALS)
def test_a_rival_takes_rows_that_are_empty_odd_or_all_alike(family):
    alike = streams("a \ud800", marker=1)
    examples = [Example(streams=alike, labels=("event",) * (n % 2), group=f"TEST{n}") for n in range(30)]
    examples[0] = replace(examples[0], streams=streams("咳", marker=2))
    rows = [streams(), streams("\ud800 ?!"), streams("кашель", marker=1e300), alike]
    found = risks(trained(examples, family), rows)[:, 0]
    assert ((found > 0.05) & (found < 0.95)).all()
    assert found[-1] == pytest.approx(0.5, abs=0.05)


def test_the_share_of_letters_that_training_never_saw_is_reported():
    terms, _ = Terms.learn(["ab", "ba"])
    assert terms.read(["ab 咳嗽"])[1] == [(0, 0.5)]
