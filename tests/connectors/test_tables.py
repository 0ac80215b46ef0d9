from datetime import datetime

import openpyxl
import pytest

from connectors import tables
from connectors.tables import read_table
from mappers.errors import SettingsError

HEADER = ("code", "name", "value")
ROWS = [("007", "Urée", "1,5"), ("8", "肌酐", "")]


@pytest.fixture
def saved(tmp_path):
    def save(text, encoding="utf-8"):
        path = tmp_path / "table.csv"
        path.write_bytes(text.encode(encoding))
        return path

    return save


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize(
    "text",
    [
        'code,name,value\n007,Urée,"1,5"\n8,肌酐,\n',
        "code;name;value\r\n007;Urée;1,5\r\n8;肌酐;",
        "code\tname\tvalue\r007\tUrée\t1,5\r8\t肌酐\r",
        "sep=|\ncode|name|value\n007|Urée|1,5\n8|肌酐|\n",
        "Lab codes, by ward\nExported:;today\n\ncode;name;value\n007;Urée;1,5\n;;\n8;肌酐;\n\n",
        ";Lab codes;;;\n;code;name;value;\n;007;Urée;1,5;\n;8;肌酐;;\n",
        ' code , name , value\n"007" , Urée , "1,5"\n8 ,肌酐\u00a0, \n',
    ],
)
def test_a_table_reads_the_same_however_it_was_saved(saved, text, encoding):
    table = read_table(saved(text, encoding))
    assert (table.header, table.rows) == (HEADER, ROWS)


def test_rows_keep_the_line_on_which_they_start(saved):
    table = read_table(saved('sep=,\nTitle\na,b\n1,"two\nlines"\n\n2,x\n'))
    assert (table.rows, table.lines, table.titles) == (
        [("1", "two\nlines"), ("2", "x")],
        [4, 7],
        [("Title",)],
    )


def test_a_row_index_may_have_no_heading(saved):
    assert read_table(saved(",a,b\n0,1,2\n1,3,4\n")).header == ("", "a", "b")


def test_one_column_is_a_table(saved):
    assert read_table(saved('note\n"cough; fever, rash"\nwell\n')).rows == [
        ("cough; fever, rash",),
        ("well",),
    ]


def test_known_columns_find_the_header_under_a_title_as_wide_as_it(saved):
    table = read_table(saved("Site,North\nSent Unit,Code\nmg,1\n"), columns=["code", "sent_unit"])
    assert table.rows == [("mg", "1")]


def test_another_encoding_is_read_only_when_it_is_named(saved):
    path = saved("a,b\n1,Urée\n", "latin-1")
    with pytest.raises(SettingsError, match="line 2 is not UTF-8"):
        read_table(path)
    assert read_table(path, encoding="latin-1").rows == [("1", "Urée")]


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("\n \n", "empty"),
        ('a,b\n1,"open\n2,3\n', "line 2 opens a quote"),
        ("a,b\n1,2\n1,2,3\n4,5\n", "line 3 has more cells"),
        ("a,b\n1,2\n1,2,3,4,5\n4,5\n", "line 3 has more cells"),
        ("a,a\n1,2\n", "columns 1 and 2"),
        ("a\0,\0b\0", "not UTF-8"),
    ],
)
def test_a_broken_table_is_refused_with_the_cause(saved, text, cause):
    with pytest.raises(SettingsError, match=rf"table\.csv: .*{cause}"):
        read_table(saved(text))


def test_a_table_past_the_limit_is_refused(saved, monkeypatch):
    monkeypatch.setattr(tables, "MAX_BYTES", 5)
    with pytest.raises(SettingsError, match="limit"):
        read_table(saved("a,b\n1,2\n"))


def test_a_workbook_gives_its_first_filled_sheet_as_text(tmp_path):
    workbook = openpyxl.Workbook()
    sheet = workbook.create_sheet("codes")
    for row in (
        [],
        ["Lab codes"],
        [],
        ["code", "value", "at"],
        [123, 1.5, datetime.fromisoformat("2024-01-02T03:04")],
    ):
        sheet.append(row)
    workbook.save(tmp_path / "table.xlsx")
    table = read_table(tmp_path / "table.xlsx")
    assert (table.rows, table.lines) == ([("123", "1.5", "2024-01-02 03:04:00")], [5])


def test_a_damaged_workbook_is_refused(tmp_path):
    (tmp_path / "table.xlsx").write_text("a,b")
    with pytest.raises(SettingsError, match="damaged"):
        read_table(tmp_path / "table.xlsx")


def test_public_data_sets_are_read_whole(shared):
    ktas = read_table(shared / "datasets/ktas/data.csv", encoding="latin-1")
    tongji = read_table(shared / "datasets/tongji/time_series_375.xlsx")
    assert (len(ktas.rows), ktas.header[6]) == (1267, "Chief_complain")
    assert (len(tongji.rows), tongji.header[0]) == (6120, "PATIENT_ID")
