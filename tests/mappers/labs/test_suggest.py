import pytest

from mappers.facts import Code
from mappers.labs.suggest import Unmapped, suggest


def suggestion(catalogue, name, unit):
    return suggest(Unmapped("lab", Code("X1", "99LAB", name), unit, 1), catalogue)


@pytest.mark.parametrize(
    ("name", "unit", "key"),
    [
        ("CREATININE, SERUM", "mg/dL", "creatinine"),
        ("Sodium [Moles/volume] in Serum or Plasma", "mmol/L", "sodium"),
        ("C-Reactive Protein (CRP)", "mg/L", "crp"),
        ("Neutrophils", "%", "neutrophils_percent"),
        ("Neutrophils", "10^9/L", "neutrophils"),
        ("PCT", "%", "plateletcrit"),
        ("PCT", "ng/mL", "procalcitonin"),
        ("Bilirubin, direct", "umol/L", "direct_bilirubin"),
        ("Protein, urine", "", "urine_protein"),
        ("血清肌酐测定", "μmol/L", "creatinine"),
        ("Blood Culture, Routine", "", "blood_culture"),
    ],
)
def test_the_name_and_unit_suggest_an_item(catalogue, name, unit, key):
    assert suggestion(catalogue, name, unit).key == key


@pytest.mark.parametrize(
    ("name", "unit"),
    [
        ("Glucose (CSF)", "mmol/L"),
        ("Urine creatinine", "umol/L"),
        ("尿肌酐", "umol/L"),
        ("Haemoglobin A1c", "%"),
        ("Non-HDL cholesterol", "mmol/L"),
        ("CK-MB", "U/L"),
        ("Pulse pressure", "mmHg"),
        ("Albumin", "%"),
        ("Neutrophils", ""),
        ("WBC", ""),
        ("Culture", ""),
        ("", "mmol/L"),
    ],
)
def test_a_doubtful_name_gets_no_suggestion(catalogue, name, unit):
    assert suggestion(catalogue, name, unit).key == ""


def test_a_missing_unit_is_suggested_only_where_there_is_one_choice(catalogue):
    assert suggestion(catalogue, "Respiratory rate", "").unit == "/min"
    haematocrit = suggestion(catalogue, "Haematocrit", "")
    assert (haematocrit.key, haematocrit.unit) == ("hematocrit", "")
    assert "unit" in haematocrit.note
