import numpy as np
import pytest

from inference.bundle import Bundle
from inference.families import FAMILIES, design_of
from inference.models import load_members
from inference.selection.lineup import RIVALS
from inference.training.entries import _fit
from mappers.errors import ChartriskError, SettingsError
from mappers.task import ModelChoice
from tests.inference.cohort import CLASSES, auroc, cohort, risks, streams, trained

FUSIONS = [name for name, family in FAMILIES.items() if family.design.text and family.design.labs]
SIGNS = [("wheezing", 65), ("clear", 65), ("wheezing", 15)]


def brief(family, epochs=1, **more):
    """The options for one member and few epochs, of those that the family takes."""
    wanted = {"members": 1, "epochs": epochs, **more}
    return {name: value for name, value in wanted.items() if name in FAMILIES[family].options}


@pytest.mark.parametrize("family", FUSIONS)
def test_a_fusion_family_uses_both_streams(family):
    bundle = trained(cohort(), family, options=brief(family, 8))
    # The outcome needs both signs, so neither stream alone can rank better than 0.85.
    assert auroc(bundle, cohort(seed=1)) > 0.87
    both, no_sign, low_marker = risks(
        bundle, [streams(f"seen {sign} today", marker=marker, age=9) for sign, marker in SIGNS]
    )
    assert both > max(no_sign, low_marker) + 0.05


@pytest.mark.parametrize("shape", CLASSES)
@pytest.mark.parametrize("family", [name for name in FAMILIES if name not in RIVALS])
def test_a_family_suits_every_shape_and_its_bundle_scores_as_the_trained_model(family, shape, monkeypatch):
    fitted = []

    def fit(cases, held_out, *others):
        member, logits = _fit(cases, held_out, *others)
        fitted.append((held_out, logits))
        return member, logits

    monkeypatch.setattr("inference.training.entries._fit", fit)
    examples = [*cohort(40, shape), *cohort(8, shape, 1, text=False), *cohort(8, shape, 2, labs=False)]
    bundle = Bundle.from_files(trained(examples, family, shape, options=brief(family, batch_size=4)).files)
    [(held_out, logits)] = fitted
    [member] = load_members(bundle)
    member.serve("fp32")
    assert member.logits(member.encode(held_out.texts), held_out.labs) == pytest.approx(logits, abs=1e-4)
    found = risks(bundle, [example.streams for example in examples])
    assert found.shape == (len(examples), len(CLASSES[shape]))
    assert ((found > 0) & (found < 1)).all()
    assert np.ptp(found, axis=0).min() > 0
    if shape == "multiclass":
        assert found.sum(axis=1) == pytest.approx(1)


@pytest.mark.parametrize("missing", ["text", "labs"])
@pytest.mark.parametrize("family", FUSIONS)
def test_a_fusion_family_learns_from_one_stream_when_no_example_has_the_other(family, missing):
    bundle = trained(cohort(100, **{missing: False}), family, options=brief(family, 4, batch_size=16))
    assert getattr(bundle.manifest.options, missing) is None
    assert auroc(bundle, cohort(seed=1)) > 0.7


@pytest.mark.parametrize(("family", "missing"), [("bert", "text"), ("labs_svm", "labs")])
def test_a_family_with_nothing_to_read_is_refused(family, missing):
    with pytest.raises(ChartriskError, match=f"The family {family} learns from"):
        trained(cohort(**{missing: False}), family)


def test_the_streams_option_leaves_a_stream_unread():
    bundle = trained(cohort(), "logistic", options={"streams": "text"})
    low, high = risks(bundle, [streams("wheezing", marker=15), streams("wheezing", marker=65)])
    assert (low, bundle.manifest.inputs) == (high, {})


@pytest.mark.parametrize(
    ("family", "options", "message"),
    [
        ("fusion", {}, "no model family 'fusion'.*attentive_fusion"),
        ("bert", {"epoch": 3}, "no option 'epoch'.*epochs"),
        ("svm", {"epochs": 3}, "no option 'epochs'"),
        ("bert", {"learner": "svm"}, "no option 'learner'"),
        ("bert", {"epochs": 0}, ">= 1.*`epochs`"),
        ("bert", {"dropout": "much"}, "`dropout`"),
        ("attentive_fusion", {"streams": "notes"}, "'notes'.*`streams`"),
    ],
)
def test_a_wrong_family_or_option_is_named(family, options, message):
    with pytest.raises(SettingsError, match=message):
        design_of(ModelChoice(family=family, options=options))


def test_options_may_come_as_strings():
    design = design_of(ModelChoice(own_family="bert", options={"epochs": "3", "fine_tune": "false"}))
    assert (design.epochs, design.fine_tune) == (3, False)
