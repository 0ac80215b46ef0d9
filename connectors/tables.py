"""Tables as people save them: delimited text and workbooks."""

import codecs
import csv
import io
import re
import zipfile
from collections import Counter
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from itertools import chain, islice
from pathlib import Path

from msgspec import Struct

from mappers.errors import SettingsError

WORKBOOKS = (".xlsx", ".xlsm", ".xls", ".ods")
# For a text file, and for a workbook once unpacked.
MAX_BYTES = 1024**3

_SEPARATORS = ",;\t|"
_DECLARED_SEPARATOR = re.compile(r'"?sep=(.)"?[,;\t ]*(?=[\r\n])', re.IGNORECASE)
_NUMBER = re.compile(r"[-+]?[0-9][0-9.,]*")
# The separator and the header are told from this many rows.
_SAMPLE = 100
# Follows the last line. If it does not come out as a row of its own, a quote was left open.
_END = "\0"

_Row = tuple[int, list[str]]


class Table(Struct, frozen=True, kw_only=True):
    """Cells are trimmed text, and every row is as wide as the header."""

    header: tuple[str, ...]
    rows: list[tuple[str, ...]]
    # Where each row starts in the file, counted from 1.
    lines: list[int]
    # The lines of rows whose cells are all empty, between the header and the last row.
    gaps: list[int] = []
    # The rows above the header.
    titles: list[tuple[str, ...]] = []
    # None for a workbook, whose numbers are written with a decimal point and dates as ISO 8601.
    separator: str | None = None


class EncodingError(SettingsError):
    """The file is not in the encoding that it was read with."""


def column_name(heading: str) -> str:
    """The form in which "Sent unit" and "sent_unit" are the same column."""
    return "_".join(heading.casefold().replace("-", " ").replace("_", " ").split())


def read_table(path: Path, *, encoding: str | None = None, columns: Collection[str] = ()) -> Table:
    """Reads delimited text, or the first visible sheet of a workbook that has cells.

    Text is UTF-8 unless `encoding` or a byte-order mark says otherwise. If the caller knows `columns`
    that the table must have, the header is the row that has them. Errors quote no cell.
    """
    wanted = {column_name(column) for column in columns}
    try:
        _check_size(path.stat().st_size)
        if path.suffix.lower() in WORKBOOKS:
            return _table(list(_sheet_rows(path)), wanted, None)
        text = _decode(path.read_bytes(), encoding)
        if declared := _DECLARED_SEPARATOR.match(text):
            text, separator = text[declared.end() :], declared[1]
        else:
            separator = max(_SEPARATORS, key=lambda separator: _fit(text, separator, wanted))
        return _table(list(_text_rows(text, separator)), wanted, separator)
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror or error}") from None
    except SettingsError as error:
        raise type(error)(f"{path}: {error}") from None


def _check_size(size: int) -> None:
    if size > MAX_BYTES:
        raise SettingsError(f"the table is larger than the limit of {MAX_BYTES // 1024**2} MB")


def _decode(data: bytes, encoding: str | None) -> str:
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        encoding = "utf-16"
    elif data.startswith(codecs.BOM_UTF8):
        encoding = "utf-8-sig"
    encoding = encoding or "UTF-8"
    advice = 'Save it as "CSV UTF-8" or as xlsx.'
    try:
        text = data.decode(encoding)
    except LookupError:
        raise SettingsError(f"{encoding!r} is not a known encoding") from None
    except UnicodeDecodeError as error:
        line = data.count(b"\n", 0, error.start) + 1
        raise EncodingError(f"line {line} is not {encoding} text. {advice}") from None
    if _END in text:
        raise EncodingError(f"the file is not {encoding} text. {advice}")
    return text


def _text_rows(text: str, separator: str) -> Iterator[_Row]:
    lines = chain(io.StringIO(text, newline=""), [_END])
    reader = csv.reader(lines, delimiter=separator, skipinitialspace=True)
    line = 1
    try:
        for cells in reader:
            if cells == [_END]:
                return
            if cells and cells[-1].endswith(_END):
                raise SettingsError(f"line {line} opens a quote that is never closed")
            yield line, cells
            line = reader.line_num + 1
    except csv.Error as error:
        raise SettingsError(f"line {line}: {error}. Is a quote left open?") from None


def _fit(text: str, separator: str, wanted: set[str]) -> tuple[bool, int, int]:
    """How well a separator suits the text: it shows the wanted columns, and most rows have one width."""
    rows: list[_Row] = []
    # The sample may end inside a quote. A true fault is reported when the whole file is read.
    with suppress(SettingsError):
        rows.extend(islice(_filled(_text_rows(text[: 2**20], separator)), _SAMPLE))
    widths = Counter(len(cells) for _, cells in rows)
    width, count = max(widths.items(), key=lambda pair: pair[::-1], default=(1, 0))
    return any(_has(cells, wanted) for _, cells in rows), count if width > 1 else 0, width


def _sheet_rows(path: Path) -> Iterator[_Row]:
    from python_calamine import CalamineError, CalamineWorkbook, SheetVisibleEnum

    try:
        if zipfile.is_zipfile(path):
            with zipfile.ZipFile(path) as archive:
                _check_size(sum(member.file_size for member in archive.infolist()))
        with CalamineWorkbook.from_path(path) as workbook:
            names = [s.name for s in workbook.sheets_metadata if s.visible == SheetVisibleEnum.Visible]
            for name in names:
                sheet = workbook.get_sheet_by_name(name, load_merged_cells=False)
                if sheet.start is not None:
                    for line, cells in enumerate(sheet.to_python(), sheet.start[0] + 1):
                        yield line, [_cell_text(cell) for cell in cells]
                    return
    except (CalamineError, zipfile.BadZipFile):
        raise SettingsError("the workbook is damaged, has a password or is in another format") from None


def _cell_text(cell: object) -> str:
    # A workbook stores the code 123 as the number 123.0.
    return repr(cell).removesuffix(".0") if isinstance(cell, float) else str(cell).replace("\0", "")


def _filled(rows: Iterable[_Row]) -> Iterator[_Row]:
    for line, cells in rows:
        trimmed = [cell.strip() for cell in cells]
        if any(trimmed):
            yield line, trimmed


def _has(cells: list[str], wanted: set[str]) -> bool:
    return wanted <= {column_name(cell) for cell in cells}


def _header_index(sample: list[_Row], wanted: set[str]) -> int:
    if wanted:
        for index, (_, cells) in enumerate(sample):
            if _has(cells, wanted):
                return index
        missing = min((wanted - {column_name(cell) for cell in cells} for _, cells in sample), key=len)
        raise SettingsError(f"the header has no column named {', '.join(sorted(missing))}")
    # A title leaves columns empty that most rows below it fill. Only a row index goes without a heading.
    used = [{column for column, cell in enumerate(cells) if cell} for _, cells in sample]
    for index, (_, cells) in enumerate(sample):
        below = Counter(column for row in used[index + 1 :] for column in row)
        usual = {column for column, count in below.items() if 2 * count > len(used) - index - 1}
        alone = len(used[index]) == 1 and any(len(row) > 1 for row in used[index + 1 : index + 3])
        if usual - {0} <= used[index] and not alone and not any(map(_NUMBER.fullmatch, cells)):
            return index
        if any(map(_NUMBER.fullmatch, cells)) and len(used[index]) > 2:
            break
    # The rows have begun, or the headings are numbers.
    return next((index for index, row in enumerate(used) if len(row) > 1), 0)


def _table(every: list[_Row], wanted: set[str], separator: str | None) -> Table:
    rows = list(_filled(every))
    if not rows:
        raise SettingsError("the table is empty")
    start = _header_index(rows[:_SAMPLE], wanted)
    (header_line, header), body = rows[start], rows[start + 1 :]
    width = max(index for index, heading in enumerate(header) if heading) + 1
    for line, cells in body:
        if any(cells[width:]):
            raise SettingsError(
                f"line {line} has more cells than the header on line {header_line}. "
                "Give each column a heading, and quote any cell that holds the separator."
            )
        cells += [""] * (width - len(cells))
    kept = [index for index in range(width) if header[index] or any(cells[index] for _, cells in body)]
    seen: dict[str, int] = {}
    for index in kept:
        if header[index] and seen.setdefault(header[index], index) != index:
            first = seen[header[index]]
            raise SettingsError(f"line {header_line}: columns {first + 1} and {index + 1} have one heading")
    # A blank line has no cells, unless there is only one column.
    empty = (
        line for line, cells in every if (len(cells) > 1 or width == 1) and not any(map(str.strip, cells))
    )
    return Table(
        header=tuple(header[index] for index in kept),
        rows=[tuple([cells[index] for index in kept]) for _, cells in body],
        lines=[line for line, _ in body],
        gaps=[line for line in empty if header_line < line < rows[-1][0]],
        titles=[tuple(cells) for _, cells in rows[:start]],
        separator=separator,
    )
