import shutil
from collections import Counter
from pathlib import Path

import pytest

from chartrisk.site.code_maps import Draft, write_draft
from chartrisk.site.knowledge import load_catalogue
from connectors.tables import read_table
from mappers.errors import SettingsError
from mappers.facts import Code
from mappers.labs.suggest import Unmapped

HEADER = "confirmed,source,system,code,item,sent_unit,unit\n"


@pytest.fixture
def etc(tmp_path):
    shutil.copytree(Path(__file__).parents[2] / "etc/catalogue", tmp_path / "catalogue")
    (tmp_path / "code-maps").mkdir()
    return tmp_path


@pytest.fixture
def site_map(etc):
    return etc / "code-maps/site.csv"


def read(catalogue, code, value, unit, source="lab"):
    return catalogue.read([code], value, unit, decimal_mark=None, source=source)


def rows_of(path):
    table = read_table(path)
    return [dict(zip(table.header, row, strict=True)) for row in table.rows]


def confirm_suggestions(path):
    header, *lines = path.read_text("utf-8").splitlines()
    path.write_text(
        "\n".join([header, *(line if line[1] == "," else f"yes{line}" for line in lines)]), "utf-8"
    )


def test_only_confirmed_rows_apply(etc, site_map):
    site_map.write_text(HEADER + "Yes,,L,K,Potassium,,\n,,L,NA,sodium,,\nno,,L,CL,anything,,\n")
    catalogue = load_catalogue(etc)
    items = [read(catalogue, Code(code, "L"), "4", "mmol/L").item for code in ("K", "NA", "CL")]
    assert items == ["potassium", None, None]


def test_a_feeds_own_row_comes_before_a_row_for_all_feeds(etc, site_map):
    site_map.write_text(HEADER + "yes,,L,PCT,procalcitonin,,\nyes,HAEM,L,PCT,plateletcrit,,\n")
    catalogue = load_catalogue(etc)
    items = [read(catalogue, Code("PCT", "L"), "1", "%", source).item for source in ("lab", "haem")]
    assert items == ["procalcitonin", "plateletcrit"]


def test_a_row_says_what_a_unit_stands_for_under_that_code_alone(etc, site_map):
    site_map.write_text(HEADER + "yes,,LN,4544-3,hematocrit,,L/L\nyes,,LN,4544-3,hematocrit,pc,%\n")
    catalogue = load_catalogue(etc)
    code = Code("4544-3", "http://loinc.org")
    assert [read(catalogue, code, *sent).value for sent in (("0.4", ""), ("40", "pc"), ("40", "%"))] == [
        40
    ] * 3
    assert read(catalogue, Code("20570-8", "LN"), "0.4", "").unmapped == "unit"


def test_a_row_can_name_a_procedure_or_ignore_a_code(etc, site_map):
    site_map.write_text(HEADER + "yes,,L,BC,blood_culture,,\nyes,,LN,2823-3,ignore,,\n")
    catalogue = load_catalogue(etc)
    assert catalogue.procedure([Code("BC", "L")], "lab").culture
    reading = read(catalogue, Code("2823-3", "LN"), "4", "mmol/L")
    assert (reading.value, reading.unmapped) == (None, None)


@pytest.mark.parametrize(
    ("row", "cause"),
    [
        ("yes,,L,CR,creatinin,,", "Did you mean creatinine"),
        ("yes,,L,CR,,,", "no item"),
        ("maybe,,L,CR,creatinine,,", "Write yes"),
        ("yes,,L,CR,creatinine,x,kg", "cannot be converted"),
        ("yes,,L,K,sodium,,", "potassium in .*line 2"),
        ("yes,,LN,May-88,crp,,", "spreadsheet"),
        ("yes,,L,1.23457E+11,crp,,", "spreadsheet"),
        ("yes,,L,2024-02-01,crp,,", "spreadsheet"),
    ],
)
def test_a_wrong_row_is_refused_by_file_and_line(etc, site_map, row, cause):
    site_map.write_text(f"{HEADER}yes,,L,K,potassium,,\n{row}\n")
    with pytest.raises(SettingsError, match=rf"site\.csv, line 3: .*{cause}"):
        load_catalogue(etc)


def test_a_map_without_a_confirmed_column_is_refused(etc, site_map):
    site_map.write_text("system,code,item\nL,K,potassium\n")
    with pytest.raises(SettingsError, match="no column named confirmed"):
        load_catalogue(etc)


@pytest.mark.parametrize(
    ("key", "settings", "cause"),
    [
        ("extra", 'unit = "furlong"', "not in units.toml"),
        ("extra", 'unit = "%"\nlonic = []', "lonic"),
        ("extra", 'unit = "%"\nloinc = ["2823-3"]', r"already belongs to \[potassium\]"),
        ("age", 'unit = "%"', "none of age"),
    ],
)
def test_a_wrong_item_is_refused_by_file_and_key(etc, key, settings, cause):
    (etc / "catalogue/items/site.toml").write_text(f'[{key}]\nname = "X"\nlimits = [0, 1]\n{settings}')
    with pytest.raises(SettingsError, match=rf"site\.toml, \[{key}\]: .*{cause}"):
        load_catalogue(etc)


def test_a_draft_is_ranked_and_applies_nothing(etc, site_map, catalogue):
    potassium = Code("K", "L", "Potassium")
    unmapped = [
        Unmapped("lab", potassium, "mmol/L", 3),
        Unmapped("lab", Code("Z", "L", "Zinc"), "umol/L", 5),
        Unmapped("lab", potassium, "mmol/L", 4),
        Unmapped("lab", Code("2823-3", "LN"), "mmol/L", 9),
    ]
    assert write_draft(site_map, unmapped, catalogue) == Draft(added=2, suggested=1, kept=0)
    assert [(row["code"], row["count"], row["item"]) for row in rows_of(site_map)] == [
        ("K", "7", "potassium"),
        ("Z", "5", ""),
    ]
    assert read(load_catalogue(etc), potassium, "4", "mmol/L").unmapped == "code"


def test_a_draft_keeps_what_the_team_wrote(site_map, catalogue):
    site_map.write_text("Our codes\nCode;System;Item;Confirmed;Checked by\nK;L;sodium;;ward 3\n")
    unmapped = [Unmapped("lab", Code("K", "L"), "", 3), Unmapped("lab", Code("C", "L", "CRP"), "mg/L", 1)]
    assert write_draft(site_map, unmapped, catalogue) == Draft(added=1, suggested=1, kept=1)
    written = site_map.read_text("utf-8-sig")
    assert written.startswith("Our codes\nCode;System;Item;Confirmed;Checked by;")
    assert "\nK;L;sodium;;ward 3;" in written
    assert "\nC;L;crp;;;" in written
    assert write_draft(site_map, unmapped, catalogue).added == 0


@pytest.mark.parametrize("code", ["007", "1988-5", "12E3", "MAR1", "1-Feb", "=1+1", "@K", "-K", "'K", "TRUE"])
def test_a_code_that_a_spreadsheet_would_change_is_kept_as_text(etc, site_map, catalogue, code):
    sent = Code(code, "L", "+Potassium")
    write_draft(site_map, [Unmapped("lab", sent, "mmol/L", 1)], catalogue)
    assert [(row["code"], row["name"]) for row in rows_of(site_map)] == [(f"'{code}", "'+Potassium")]
    confirm_suggestions(site_map)
    assert read(load_catalogue(etc), sent, "4", "mmol/L").value == 4


def test_simulated_hospitals_local_codes_are_read_once_the_draft_is_confirmed(
    etc, site_map, catalogue, shared
):
    sent = Counter()
    for path in (shared / "corpus/hl7/google-simhospital").glob("*ORU*"):
        for fields in (line.split("|") for line in path.read_text().splitlines() if line.startswith("OBX")):
            code, name, system = fields[3].split("^")[:3]
            sent[Code(code, system, name), fields[6]] += 1
    write_draft(site_map, [Unmapped("lab", *result, count) for result, count in sent.items()], catalogue)
    confirm_suggestions(site_map)
    confirmed = load_catalogue(etc)
    readings = {code.display: read(confirmed, code, "1", unit) for code, unit in sent}
    assert {name: reading.item for name, reading in readings.items() if reading.item} == {
        "Creatinine": "creatinine",
        "Potassium": "potassium",
        "Sodium": "sodium",
        "Urea": "urea",
        "eGFR (MDRD)": "egfr",
        "Haematocrit": "hematocrit",
        "Haemoglobin": "hemoglobin",
        "Red Cell Count": "rbc",
        "White Cell Count": "wbc",
        "Platelet Count": "platelets",
        "Mean Cell Volume": "mcv",
        "Mean Cell Haemoglobin": "mch",
        **{
            cells + sent_as: cells.lower() + key
            for cells in ("Neutrophils", "Lymphocytes", "Monocytes", "Eosinophils", "Basophils")
            for sent_as, key in (("", ""), (" per", "_percent"))
        },
        "Cholesterol": "cholesterol",
        "HDL Cholesterol": "hdl_cholesterol",
        "LDL Chol. (calc)": "ldl_cholesterol",
        "Triglyceride": "triglycerides",
        "MDC_PRESS_BLD_NONINV_SYS": "systolic_bp",
        "MDC_PRESS_BLD_NONINV_DIA": "diastolic_bp",
        "MDC_PULS_OXIM_SAT_O2": "spo2",
        "MDC_PULS_RATE_NON_INV": "heart_rate",
        "MDC_RESP_RATE": "respiratory_rate",
        "MDC_TEMP": "temperature",
        "PAIN LEVEL": "pain_score",
        "AVPU": "avpu",
    }
    assert [name for name, reading in readings.items() if reading.unmapped == "unit"] == ["Haematocrit"]
