import math

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from mappers.facts import Code
from mappers.labs.catalogue import Item

POTASSIUM = "2823-3"


def read(catalogue, loinc, value, unit, mark=None):
    return catalogue.read([Code(loinc, "LN")], value, unit, decimal_mark=mark, source="lab")


@pytest.mark.parametrize(
    ("text", "value", "comparator"),
    [
        ("065.88", 65.88, None),
        ("+5", 5, None),
        (".5", 0.5, None),
        (" 5. ", 5, None),
        ("−2.5", -2.5, None),
        ("=5", 5, None),
        ("1.2E-1", 0.12, None),
        ("４．２", 4.2, None),
        ("<0.5", 0.5, "<"),
        ("< .5", 0.5, "<"),
        ("＜0.5", 0.5, "<"),
        ("≥3", 3, ">="),
        ("Greater than 10", 10, ">"),
        ("4.2 mEq/L", 4.2, None),
    ],
)
def test_a_number_is_read_with_its_comparator(catalogue, text, value, comparator):
    reading = read(catalogue, POTASSIUM, text, "mmol/L")
    assert (reading.value, reading.comparator, reading.reason) == (value, comparator, None)


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("1:160", "titre"),
        ("<1:160", "titre"),
        ("3-5", "range"),
        ("3 ~ 5", "range"),
        ("3–5", "range"),
        ("<>2", "inequality"),
        ("hemolyzed", "text"),
        ("NaN", "text"),
        ("inf", "text"),
        ("9" * 400, "text"),
        ("1e999", "finite"),
        ("", "no value"),
        ('""', "no value"),
        ("2+", "more than a number"),
        ("1_0", "more than a number"),
        ("1 200", "more than a number"),
        ("10⁹", "more than a number"),
        ("120/80", "more than a number"),
        ("5.9 hemolyzed", "more than a number"),
        ("16 mg/dL", "differs"),
        ("4.2.1", "ambiguous"),
    ],
)
def test_what_is_not_one_number_is_missing_with_a_reason(catalogue, text, reason):
    reading = read(catalogue, POTASSIUM, text, "mmol/L")
    assert (reading.item, reading.value, reading.unmapped) == ("potassium", None, None)
    assert reason in reading.reason
    assert not any(character.isdigit() for character in reading.reason)


@pytest.mark.parametrize(
    ("text", "unstated", "point", "comma"),
    [
        ("5,2", None, None, 5.2),
        ("5.2", 5.2, 5.2, 5.2),
        ("1,234", None, 1234, 1.234),
        ("1.234", 1.234, 1.234, None),
        ("0,123", None, None, 0.123),
        ("0.123", 0.123, 0.123, 0.123),
        ("1,234.5", None, 1234.5, None),
        ("1.234,5", None, None, 1234.5),
    ],
)
def test_the_feeds_decimal_mark_decides_what_a_comma_means(catalogue, text, unstated, point, comma):
    values = [read(catalogue, POTASSIUM, text, "mmol/L", mark).value for mark in (None, ".", ",")]
    assert values == [unstated, point, comma]


@pytest.mark.parametrize(
    "unit",
    [
        "10*9/L",
        "10^9/L",
        "x10*9/L",
        "×10⁹/L",
        "10E9/l",
        "10**9/L",
        "x10E3/uL",
        "10*3/µL",
        "K/uL",
        "G/L",
        "/nL",
        "giga.l-1",
        "E9/l",
        "10^9个/L",
        "10*3/uL{cells}",
        "10^3/mm³",
    ],
)
def test_every_spelling_of_a_cell_count_gives_the_same_value(catalogue, unit):
    assert read(catalogue, "6690-2", "7.5", unit).value == 7.5


@pytest.mark.parametrize(
    ("loinc", "text", "unit", "item", "value"),
    [
        ("6690-2", "7500", "{cells}/uL", "wbc", 7.5),
        ("789-8", "4.5", "T/L", "rbc", 4.5),
        ("789-8", "4.5", "10*6/uL", "rbc", 4.5),
        ("718-7", "120", "G/L", "hemoglobin", 120),
        ("718-7", "12", "g/dl", "hemoglobin", 120),
        ("59260-0", "7.5", "mmol/L", "hemoglobin", 120.9),
        ("4544-3", "0.42", "L/L", "hematocrit", 42),
        ("4544-3", "0.42", "{ratio}", "hematocrit", 42),
        ("1742-6", "30", "Intl Units/L", "alt", 30),
        ("5902-2", "12", "second(s)", "pt", 12),
        ("2160-0", "1", "mg/dL", "creatinine", 88.4),
        ("14682-9", "32", "ummol/L", "creatinine", 32),
        ("14682-9", "32", "UMOLL", "creatinine", 32),
        ("14682-9", "32", "µmol/L", "creatinine", 32),
        ("3094-0", "14", "mg/dL", "urea_nitrogen", 5),
        ("3091-6", "30", "mg/dL", "urea", 4.995),
        ("2345-7", "100", "mg/dL", "glucose", 5.55),
        ("2524-7", "18", "mg/dL", "lactate", 1.998),
        ("1975-2", "1", "mg/dL", "bilirubin", 17.1),
        ("3084-1", "1", "mg/dL", "uric_acid", 59.48),
        ("2093-3", "200", "mg/dL", "cholesterol", 5.17),
        ("2571-8", "100", "mg/dL", "triglycerides", 1.129),
        ("2951-2", "139", "mEq/L", "sodium", 139),
        ("1994-3", "2.5", "mEq/L", "ionized_calcium", 1.25),
        ("17861-6", "10", "mg/dL", "calcium", 2.495),
        ("1988-5", "1.2", "mg/dL", "crp", 12),
        ("48065-7", "500", "ng{FEU}/mL", "d_dimer", 0.5),
        ("48065-7", "0.5", "ug/mL FEU", "d_dimer", 0.5),
        ("1742-6", "0.5", "ukat/L", "alt", 30),
        ("2019-8", "5", "kPa", "pco2", 37.5),
        ("8480-6", "110", "MDC_DIM_MMHG", "systolic_bp", 110),
        ("8867-4", "120", "次/分", "heart_rate", 120),
        ("8310-5", "37", "℃", "temperature", 37),
        ("29463-7", "22", "[lb_av]", "weight", 9.979),
        ("11558-4", "7.4", "", "ph", 7.4),
        ("72514-3", "7/10", "", "pain_score", 7),
    ],
)
def test_units_are_converted_for_each_analyte(catalogue, loinc, text, unit, item, value):
    reading = read(catalogue, loinc, text, unit)
    assert (reading.item, reading.unit) == (item, catalogue.items[item].unit)
    assert reading.value == pytest.approx(value, rel=1e-3)


def test_conversion_leaves_no_rounding_noise(catalogue):
    assert read(catalogue, "8310-5", "98.6", "[degF]").value == 37
    assert read(catalogue, "718-7", "11.7", "g/dL").value == 117


@pytest.mark.parametrize(
    ("loinc", "unit"),
    [
        ("6690-2", "g/L"),
        ("6690-2", "%"),
        ("4544-3", ""),
        ("8310-5", ""),
        ("2160-0", "mg/g{creat}"),
        ("2345-7", "mEq/L"),
        ("2345-7", "mm"),
        ("48065-7", "ng/mL DDU"),
        ("788-0", "fL"),
    ],
)
def test_a_unit_is_never_guessed(catalogue, loinc, unit):
    reading = read(catalogue, loinc, "5", unit)
    assert (reading.value, reading.unmapped) == (None, "unit")


def test_limits_are_left_to_the_task(catalogue):
    assert read(catalogue, "11558-4", "74", "").value == 74


@pytest.mark.parametrize(
    ("text", "grade"),
    [
        ("Negative", 0),
        ("阴性(-)", 0),
        ("（－）", 0),
        ("trace", 0.5),
        ("±", 0.5),
        ("+", 1),
        ("2+", 2),
        ("Positive (+++)", 3),
        ("negative (++)", None),
        ("30", None),
        ("1+-2+", None),
    ],
)
def test_a_dipstick_is_read_on_its_scale(catalogue, text, grade):
    assert read(catalogue, "5804-0", text, "mg/dL").value == grade


@pytest.mark.parametrize(
    ("system", "item"),
    [
        ("LN", "potassium"),
        ("loinc", "potassium"),
        ("http://loinc.org", "potassium"),
        ("urn:oid:2.16.840.1.113883.6.1", "potassium"),
        ("", "potassium"),
        ("L", None),
        ("99LAB", None),
    ],
)
def test_a_loinc_code_under_another_system_is_not_loinc(catalogue, system, item):
    codes = [Code("K", "99LAB"), Code(POTASSIUM, system)]
    assert catalogue.read(codes, "4", "mmol/L", decimal_mark=None, source="").item == item
    assert catalogue.knows(codes, "") == bool(item)


def test_a_monitors_device_codes_are_read(catalogue):
    reading = catalogue.read([Code("150456", "MDC")], "97", "262688", decimal_mark=None, source="")
    assert (reading.item, reading.value) == ("spo2", 97)


def test_urine_is_never_read_as_blood(catalogue):
    urine_glucose, urine_sodium, urine_creatinine = "2350-7", "2955-3", "2161-8"
    for loinc in (urine_glucose, urine_sodium, urine_creatinine):
        assert read(catalogue, loinc, "5", "mmol/L").unmapped == "code"


def test_codes_that_name_different_items_give_no_value(catalogue):
    codes = [Code(POTASSIUM, "LN"), Code("2951-2", "LN")]
    reading = catalogue.read(codes, "4", "mmol/L", decimal_mark=None, source="")
    assert (reading.item, reading.value) == (None, None)
    assert "potassium and sodium" in reading.reason


def test_pulse_oximetry_wins_over_the_general_code_that_fhir_adds(catalogue):
    codes = [Code("2708-6", "http://loinc.org"), Code("59408-5", "http://loinc.org")]
    assert catalogue.read(codes, "97", "%", decimal_mark=".", source="").item == "spo2"


@pytest.mark.parametrize(
    ("codes", "key"),
    [
        (["600-7"], "blood_culture"),
        (["630-4"], "urine_culture"),
        (["6463-4"], "other_culture"),
        (["6463-4", "600-7"], "blood_culture"),
        (["630-4", "600-7"], None),
        (["58410-2"], "blood_count"),
        (["30522-7"], "crp_test"),
        ([POTASSIUM], None),
    ],
)
def test_codes_name_one_procedure(catalogue, codes, key):
    procedure = catalogue.procedure([Code(code, "LN") for code in codes], "")
    assert (procedure and procedure.key) == key


def test_an_item_converts_the_same_after_a_trip_through_json(catalogue):
    items = msgspec.json.decode(msgspec.json.encode(catalogue.items), type=dict[str, Item])
    assert items == catalogue.items
    assert items["temperature"].convert(212, "°F") == 100


def test_every_item_takes_its_own_unit_and_has_a_chinese_or_coded_name(catalogue):
    for item in catalogue.items.values():
        assert item.scale or item.convert(item.high, item.unit) == item.high
        assert item.loinc or not "".join(item.names).isascii()


def test_every_loinc_code_has_the_right_check_digit(catalogue):
    for entry in (*catalogue.items.values(), *catalogue.procedures.values()):
        for code in entry.loinc:
            digits = [int(digit) for digit in reversed(code.replace("-", ""))]
            assert sum(sum(divmod(digit * (1 + i % 2), 10)) for i, digit in enumerate(digits)) % 10 == 0, code


@given(st.text("0123456789.,+-<>=eE: ⁹٣ſ", max_size=12) | st.text(), st.sampled_from([None, ".", ","]))
def test_any_text_gives_a_finite_value_or_a_reason(catalogue, text, mark):
    reading = read(catalogue, "2160-0", text, "mg/dL", mark)
    assert reading.reason if reading.value is None else math.isfinite(reading.value)


def test_the_papers_items_are_all_there(catalogue):
    cells = ("neutrophils", "lymphocytes", "monocytes", "eosinophils", "basophils")
    others = """
        temperature heart_rate respiratory_rate systolic_bp diastolic_bp spo2 capillary_refill wbc crp mchc
        hemoglobin mcv rbc hematocrit reticulocytes_percent platelets plateletcrit amylase fibrinogen alt ast
        albumin total_protein urea creatinine ferritin urine_leukocyte_esterase ph pco2 po2 so2 potassium
        sodium lactate ionized_calcium bicarbonate base_excess chloride glucose ammonia urine_ph uric_acid
        urea_nitrogen urine_blood urine_protein urine_pus_cells urine_rbc urine_rbc_microscopy urine_rbc_grade
        urine_wbc urine_wbc_microscopy urine_wbc_grade urine_total_protein urine_albumin triglycerides
        bilirubin cholesterol complement_c3 complement_c4 stool_pus_cells stool_rbc stool_wbc
        stool_occult_blood procalcitonin"""
    # 74, since the paper's blood urea and urea of the kidney panel are one test.
    mycoplasma = {*cells, *(f"{name}_percent" for name in cells), *others.split()}
    blood_culture = {"pt", "pt_activity", "thrombin_time", "aptt", "fdp", "d_dimer", "rdw", "mpv"}
    assert len(mycoplasma) == 74
    assert mycoplasma | blood_culture <= catalogue.items.keys()
