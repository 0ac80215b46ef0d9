"""Which unmapped code is blamed for a missing lab, and when a cause is over."""

import pytest

from chartrisk.monitoring.inputs.causes import Causes
from chartrisk.monitoring.inputs.sample import Sampled, Sent
from mappers.facts import Code

NAMED = Sent("lab", "L1", "L", "C-reactive protein", "mg/L")
OPAQUE = Sent("lab", "X77", "L", "Assay 77", "mg/L")
OTHER_UNIT = Sent("lab", "X78", "L", "Assay 78", "fL")
STRANGE_UNIT = Sent("lab", "X79", "L", "Assay 79", "arb")


@pytest.fixture
def blamed(catalogue):
    def text_for(newest_first, *, scarcer=False, old=(), usually_missing=0.3):
        """Each stay is a list of "crp" and unmapped codes."""
        stays = [
            Sampled(
                chart=number,
                closed=False,
                streams=None,
                usable={"crp": number} if "crp" in results else {},
                unmapped={one: number for one in results if one != "crp"},
            )
            for number, results in enumerate(reversed(newest_first), 1)
        ][::-1]
        old_codes = {(one.source, Code(one.code, one.system)) for one in old}
        finding = Causes(stays, catalogue, old_codes).of(catalogue.items["crp"], usually_missing, scarcer)
        return finding and finding.text

    return text_for


WELL = [["crp"]] * 400


@pytest.mark.parametrize("code", [NAMED, OPAQUE])
def test_a_new_code_is_named_at_the_tenth_patient(blamed, code):
    assert blamed([[code]] * 9 + WELL) is None
    assert code.code in blamed([[code]] * 10 + WELL)


def test_a_code_that_the_lab_has_stopped_using_is_no_finding(blamed):
    assert blamed([["crp"]] * 11 + [[NAMED]] * 100 + WELL) is None


def test_a_new_test_is_not_taken_for_a_lab_that_still_comes_or_is_rare(blamed):
    assert blamed([["crp", OPAQUE]] * 30 + WELL) is None
    assert blamed([[OPAQUE], ["crp"], [OPAQUE]] * 30 + WELL) is None
    assert blamed([[OPAQUE]] * 30 + WELL, usually_missing=0.9) is None


def test_a_lab_that_has_gone_is_not_blamed_on_an_old_code_or_on_another_labs_unit(blamed):
    assert blamed([[OPAQUE, OTHER_UNIT]] * 400, scarcer=True, old=[OPAQUE]) is None
    assert "X79" in blamed([[OTHER_UNIT, STRANGE_UNIT]] * 30 + WELL, scarcer=True)


def test_a_code_that_only_one_analyser_uses_is_named_once_the_lab_is_scarcer(blamed):
    stays = [[OPAQUE], ["crp"], ["crp"]] * 30
    assert blamed(stays) is None
    assert "X77" in blamed(stays, scarcer=True)
