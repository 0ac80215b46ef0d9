import numpy as np
import pytest

from inference.bundle import Part
from inference.design import Design
from inference.probability import log_loss, scaled
from inference.selection.choice import alone, choose
from inference.training.cases import Cases
from inference.training.entries import Entry


def world(count, seed=0):
    """Two hidden causes, whose sum is the true logit."""
    chance = np.random.default_rng(seed)
    causes = chance.normal(0, 1.5, (2, count, 1))
    targets = (chance.random((count, 1)) < 1 / (1 + np.exp(1 - causes.sum(axis=0)))).astype(float)
    return Cases("binary", [""] * count, np.zeros((count, 0)), targets, np.arange(count)), causes, chance


def chosen(cases, *logits):
    entries = [
        Entry(
            part=Part(family=f"model{number}", encoder=None, design=Design()),
            rows=np.arange(len(own)),
            logits=own,
            members=list,
        )
        for number, own in enumerate(logits)
    ]
    singles = [alone(entry, cases) for entry in entries]
    return choose(entries, cases, 0), singles


def test_a_blend_of_two_halves_recovers_the_true_logit_whatever_their_scales_and_drops_noise():
    cases, (first, second), chance = world(4000)
    logits = np.array([first * 10 + 3, second / 5 - 7, chance.normal(size=first.shape)])
    choice, _ = chosen(cases, *logits)
    assert choice.shares == pytest.approx([0.5, 0.5, 0], abs=0.04)
    assert choice.weights[2] == 0
    served = scaled(np.tensordot(choice.weights, logits, 1), choice.calibration)
    assert np.abs(served - (first + second - 1)).mean() < 0.15


def test_a_clear_winner_is_kept_alone():
    cases, causes, chance = world(2000)
    truth = causes.sum(axis=0)
    choice, _ = chosen(cases, truth + chance.normal(0, 4, truth.shape), truth)
    assert choice.weights.tolist() == [0, 1]
    assert "model1" in choice.reason


def test_the_luckiest_of_many_useless_candidates_does_not_flatter_the_figure():
    luckiest, reported, by_chance = [], [], []
    for seed in range(8):
        cases, _, chance = world(100, seed)
        choice, singles = chosen(cases, *chance.normal(size=(8, 100, 1)))
        share = cases.targets.mean()
        by_chance.append(-share * np.log(share) - (1 - share) * np.log(1 - share))
        luckiest.append(min(log_loss(one.logits, cases.targets, "binary") for one in singles))
        reported.append(log_loss(choice.logits, cases.targets, "binary"))
    assert np.mean(luckiest) < np.mean(by_chance) < np.mean(reported)


def test_an_own_family_that_held_out_one_fold_joins_if_it_clearly_adds():
    cases, (first, second), chance = world(3000)
    logits = np.array([first * 4, second + chance.normal(0, 0.5, second.shape), second * 3 + 1])
    choice, _ = chosen(cases, logits[0, :600], *logits[1:])
    assert (len(choice.rows), choice.shares[0]) == (600, pytest.approx(0.5, abs=0.1))
    served = scaled(np.tensordot(choice.weights, logits, 1), choice.calibration)
    assert np.abs(served - (first + second - 1)).mean() < 0.35


def test_an_own_family_that_adds_nothing_on_its_fold_leaves_all_rows_to_the_rivals():
    cases, (first, second), chance = world(1000)
    choice, _ = chosen(cases, (first + chance.normal(0, 2, first.shape))[:200], first, second)
    assert (choice.weights[0], len(choice.rows)) == (0, 1000)
    assert "no clear gain" in choice.reason
