import random

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chartrisk.tables.columns.inputs import Categories, Layout, Numbers, read_rows
from chartrisk.tables.columns.survey import as_numbers, survey
from chartrisk.tables.reading.numbers import readings
from chartrisk.tables.reading.sheet import Sheet, Source
from mappers.errors import SettingsError
from tests.chartrisk.tables.visits import save


@pytest.fixture
def sheet(tmp_path):
    def make(cells, name="x", other="a", separator=";", decimal=None, suffix=".csv"):
        rows = [{name: cell, "other": other} for cell in cells]
        return Sheet(Source(save(tmp_path / f"table{suffix}", rows, separator), decimal=decimal), [name])

    return make


def numbers(sheet, column=None):
    rows = read_rows(sheet, Layout(columns=(column or as_numbers(sheet, "x"),)))
    return [row.labs["x"].value if row.labs else None for row in rows.streams]


@pytest.mark.parametrize(
    ("cells", "expected"),
    [
        (["36,6", "1,234", "1.234", "1.234,5"], [36.6, 1.234, 1234, 1234.5]),
        (["36.6", "1,234", "1.234", "1,234.5"], [36.6, 1234, 1.234, 1234.5]),
        (["0,125", "1,234"], [0.125, 1.234]),
        (["1,234,567", "1,234"], [1234567, 1234]),
        (["1 234,5", "1\u00a0234", "1'234"], [1234.5, 1234, 1234]),
        (["36,5", "36.5", "36."], [36.5, 36.5, 36]),
        (["<0.08", "> 100", "≤5", "+5", "−2", ".5", "1e-3", "１２"], [0.08, 100, 5, 5, -2, 0.5, 0.001, 12]),
        (["98%", "97 %", "96"], [98, 97, 96]),
        (["5 mg/dL", "6mg/dl", "7 mmol/L"], [5, 6, None]),
        (["5", "7", "6 months"], [5, 7, None]),
        (["12.5 H", "3 L", "4↑", "5*"], [12.5, 3, 4, 5]),
        (["500 mL", "250 mL", "2 L"], [500, 250, None]),
        (["5", "120/80", "3-5", "1:160", "2+", "01.02.2026", "inf", "1e999"], [5, *[None] * 7]),
    ],
)
def test_a_cell_gives_its_number_or_none(sheet, cells, expected):
    assert numbers(sheet(cells)) == expected


@given(st.integers(-(10**11), 10**11), st.sampled_from([",.", ".,", " ,", "'."]))
def test_a_number_with_two_decimals_has_one_reading_in_any_locale(cents, marks):
    cell = f"{cents / 100:,.2f}".translate(str.maketrans(",.", marks))
    assert [number.value for number in readings(cell).values()] == [cents / 100]


@pytest.mark.parametrize(
    ("cell", "how", "expected"),
    [
        ("1,234", {"other": "36,6"}, 1.234),
        ("1,234", {"other": "36.6"}, 1234),
        ("1.234", {"other": "36,6"}, 1234),
        ("1.234", {"separator": ","}, 1.234),
        ("1,234", {"decimal": ","}, 1.234),
        ("1,234", {"decimal": "."}, 1234),
        (1.234, {"suffix": ".xlsx", "other": "36,6", "decimal": ","}, 1.234),
    ],
)
def test_the_table_or_the_option_settles_what_a_column_cannot(sheet, cell, how, expected):
    assert numbers(sheet([cell], **how)) == [expected]


@pytest.mark.parametrize("cells", [["7", "1,234"], ["7", "1.234"], ["1.5", "1,234", "1,5"]])
def test_an_ambiguous_mark_is_refused_by_column_and_line(sheet, cells):
    with pytest.raises(SettingsError, match=r"'x', as on line 3.*--decimal"):
        numbers(sheet(cells))


def test_spellings_of_missing_are_not_counted_as_junk(sheet):
    missing = [
        "",
        "NA",
        "n/a",
        "NaN",
        "null",
        "-",
        "—",
        "??",
        ".",
        "#NULL!",
        "#N/A",
        "#BOÞ!",
        "#DIV/0!",
        "<NA>",
    ]
    table = sheet([*missing, "hemolysed", 5, 6])
    rows = read_rows(table, Layout(columns=(survey(table, "x"),)))
    assert [bool(row.labs) for row in rows.streams] == [False] * 15 + [True] * 2
    assert rows.unread_counts() == {"x": 1}


def drawn(low, high, step=1):
    return random.Random(0).sample(range(low, high, step), 40)


@pytest.mark.parametrize(
    ("name", "cells", "expected"),
    [
        ("x", range(1, 41), "ids"),
        ("x", drawn(1, 60), "ids"),
        ("x", sorted(drawn(1, 9000)), "ids"),
        ("x", drawn(10**6, 10**7) * 2, "ids"),
        ("x", [f"TEST-{n}" for n in range(40)], "ids"),
        ("hadmId", drawn(1, 9000), "ids"),
        ("Patient No.", drawn(1, 9000), "ids"),
        ("住院号", drawn(1, 9000), "ids"),
        ("x", ["2026-01-05", "05.02.2026", "1/2/26", "5 Jan 2026"] * 10, "dates"),
        ("x", [20260101, 20260102] * 20, "dates"),
        ("x", drawn(45000, 46000), "dates"),
        ("birth_date", drawn(12000, 46000), "dates"),
        ("x", [f"{n} days of cough and fever" for n in range(40)], "free text or codes"),
        ("x", [f"{100 + n}/80" for n in range(40)], "free text or codes"),
        ("x", [f"{n} {unit}" for n in range(2, 16) for unit in ("y", "mo", "d")], "numbers in several units"),
        ("x", ["train", "test"] * 20, "the names of a split"),
        ("x", ["5", "5.0"] * 20, "the same in every row"),
        ("x", ["NA"] * 40, "empty"),
    ],
)
def test_what_is_no_measurement_is_never_a_number(sheet, name, cells, expected):
    assert survey(sheet(cells, name), name) == expected


@pytest.mark.parametrize(
    ("name", "cells"),
    [
        ("Platelets", drawn(150_000, 450_000, 1000)),
        ("Patients number per hour", drawn(1, 200)),
        ("Shock index", [n / 100 for n in drawn(40, 140)]),
        ("Prothrombin time", drawn(10, 200)),
        ("PID", [0, 1] * 20),
        ("x", [*drawn(1, 200), "clotted", "see note"]),
    ],
)
def test_a_measurement_that_resembles_an_id_or_a_date_stays_a_number(sheet, name, cells):
    assert isinstance(survey(sheet(cells, name), name), Numbers)


@pytest.mark.parametrize(
    ("cells", "values"),
    [
        (["Male", "MALE", "female", "NA"], ("female", "male")),
        (["none", "mild", "severe"], ("mild", "none", "severe")),
        (["0", "1", "2", "3+"], ("0", "1", "2", "3+")),
        (["-", "+", "++"], ("+", "++", "-")),
    ],
)
def test_a_few_values_are_categories(sheet, cells, values):
    assert survey(sheet(cells * 10), "x") == Categories(name="x", values=values)


def test_yes_and_no_read_alike_in_every_spelling(sheet):
    column = survey(sheet(["yes", "No"] * 5), "x")
    assert numbers(sheet(["TRUE", "false", "1.0", "0", "Y", "maybe", "-"]), column) == [
        1,
        0,
        1,
        0,
        1,
        None,
        None,
    ]


def test_a_dash_alone_is_no_where_training_had_plus_and_minus(sheet):
    assert numbers(sheet(["-"]), survey(sheet(["+", "-"] * 5), "x")) == [0]


@pytest.mark.parametrize(
    ("trained", "given", "expected"),
    [(["90%", "99%"], 0.98, 98), ([0.9, 0.99], "98%", 0.98), ([90, 99], "98%", 98), (["0%", "45%"], 1, 1)],
)
def test_a_percentage_keeps_its_scale_between_a_workbook_and_its_csv(sheet, trained, given, expected):
    column = as_numbers(sheet(trained), "x")
    assert numbers(sheet([given]), column) == [expected]


def test_a_column_in_another_unit_is_refused(sheet):
    column = as_numbers(sheet(["5 mg/L", "9 mg/L"]), "x")
    with pytest.raises(SettingsError, match="'x' is in mg/dl, and the model learned it in mg/l"):
        numbers(sheet(["5 mg/dL"] * 5), column)


def test_json_has_a_column_for_each_nested_key(tmp_path):
    path = tmp_path / "table.jsonl"
    path.write_text('{"labs": {"crp": NaN}, "signs": ["a", "b"]}\r\n\r\n{"labs": {"crp": 5}}')
    assert Sheet(Source(path)).columns == {"labs.crp": ("nan", "5"), "signs": ("a; b", "")}


@pytest.mark.parametrize(
    ("name", "content", "message"),
    [
        ("t.jsonl", b'{"a": 1}\n{"a": ', "line 2 is not JSON"),
        ("t.jsonl", b"5", "not a JSON object"),
        ("t.jsonl", b"[" * 100_000, "nested too deeply"),
        ("t.jsonl", b'{"a": "\xe9"}', "--encoding"),
        ("t.jsonl", b"", "empty"),
        ("t.csv", b"a,b\n", "no rows"),
        ("t.csv", b"a,b\n1,\xe9", "--encoding"),
        ("t.parquet", b"PAR1 cut short", "damaged"),
        ("t.parquet", b"PAR1 spoilt inside PAR1", "damaged"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_a_broken_file_is_named_with_its_fault(tmp_path, name, content, message):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(SettingsError, match=message):
        Sheet(Source(tmp_path / name))
