"""A site's code maps: drafted from unmapped results, confirmed by its team, then read with the catalogue."""

import csv
import difflib
import io
import re
from collections.abc import Iterator, Mapping, Sequence
from pathlib import Path

from msgspec import Struct, structs

from connectors.tables import WORKBOOKS, Table, column_name, read_table
from mappers.errors import ChartriskError, SettingsError
from mappers.labs.catalogue import IGNORE, Catalogue, Item, MappedCode, Procedure, system_name
from mappers.labs.spelling import unit_spelling
from mappers.labs.suggest import Unmapped, suggest

COLUMNS = ("confirmed", "item", "unit", "name", "sent_unit", "count", "source", "system", "code", "note")
_REQUIRED = ("confirmed", "item", "system", "code")
_SUFFIXES = (".csv", ".tsv", ".txt", *WORKBOOKS)

_YES = ("yes", "y", "true", "1", "x", "✓", "✔", "是")
_NO = ("", "no", "n", "false", "0", "否")

_MONTH = "(?:jan|feb|mar|apr|may|jun|jul|aug|sep|oct|nov|dec)[a-z]*"
# What a spreadsheet would take for a formula, a number, a date or a truth value. An apostrophe keeps it text.
_FRAGILE = re.compile(
    rf"[=+\-@'＝＋－＠].*|[\d.,($][\d .,:/%()+\-e]*|\d+[ /-]?{_MONTH}[\d /-]*|{_MONTH}[\d /-]+|true|false",
    re.IGNORECASE | re.DOTALL,
)
# What a spreadsheet makes of codes such as 1988-5, 2-1 and 123456789012.
_DAMAGED = re.compile(
    rf"\d(?:[.,]\d+)?e\+\d+|\d+-{_MONTH}(?:-\d+)?|{_MONTH}-\d\d|\d+月\d+日"
    r"|(?:\d{4}[/-]\d\d?[/-]\d\d?|\d\d?[/.]\d\d?[/.]\d{4})(?: [\d:]+)?",
    re.IGNORECASE,
)


class Draft(Struct, frozen=True):
    """How many rows a draft added, how many of those have a suggestion, and how many were there before."""

    added: int
    suggested: int
    kept: int


def read_code_maps(folder: Path, entries: Mapping[str, Item | Procedure]) -> list[MappedCode]:
    """The confirmed rows of every table in the folder, which may be absent."""
    mapped: dict[tuple[str, str, str], tuple[MappedCode, str]] = {}
    # Editors keep lock files such as ~$site.xlsx beside a table that is open.
    for path in sorted(path for path in folder.glob("[!.~]*") if path.suffix.lower() in _SUFFIXES):
        for line, row in _rows(read_table(path, columns=_REQUIRED)):
            place = f"{path}, line {line}"
            try:
                if code := _confirmed(row, entries):
                    identity = _code_of(code)
                    earlier, first_place = mapped.get(identity, (code, place))
                    mapped[identity] = _joined(earlier, code, first_place), first_place
            except ValueError as error:
                raise SettingsError(f"{place}: {error}") from None
    return [code for code, _ in mapped.values()]


def write_draft(path: Path, unmapped: Sequence[Unmapped], catalogue: Catalogue) -> Draft:
    """Adds an unconfirmed row for each code and unit that the map lacks, the most frequent first.

    The rows that are already there stay as they are, and so do the team's own columns.
    """
    table = Table(header=(), rows=[], lines=[], separator=",")
    if path.exists() and path.stat().st_size:
        table = read_table(path, columns=_REQUIRED)
    if table.separator is None or path.suffix.lower() in WORKBOOKS:
        raise SettingsError(f"{path}: a draft is written as CSV, so name a .csv file")
    listed = {
        _identity(*(_unguarded(row[column]) for column in ("source", "system", "code", "sent_unit")))
        for _, row in _rows(table)
    }
    added = [_draft_row(entry, catalogue) for entry in _ranked(unmapped, listed, catalogue)]
    if added:
        present = [column_name(heading) for heading in table.header]
        missing = [column for column in COLUMNS if column not in present]
        text = io.StringIO()
        writer = csv.writer(text, delimiter=table.separator)
        writer.writerows([*table.titles, (*table.header, *missing)])
        writer.writerows((*row, *[""] * len(missing)) for row in table.rows)
        writer.writerows([row.get(column, "") for column in (*present, *missing)] for row in added)
        _replace(path, text.getvalue())
    return Draft(len(added), sum(bool(row["item"]) for row in added), len(table.rows))


def confirm(path: Path, sent: Unmapped, item: str, unit: str, catalogue: Catalogue) -> None:
    """Adds one confirmed row to a map that only we write, unless it is wrong or contradicts another."""
    row = _draft_row(sent, catalogue) | {"confirmed": "yes", "item": item, "unit": _guarded(unit), "note": ""}
    entries: dict[str, Item | Procedure] = {**catalogue.items, **catalogue.procedures}
    try:
        added = _confirmed(row, entries)
        for other in read_code_maps(path.parent, entries):
            if added and _code_of(other) == _code_of(added):
                _joined(other, added, "a code map")
    except ValueError as error:
        raise SettingsError(f"It cannot be confirmed: {error}") from None
    text = io.StringIO()
    earlier = [one for _, one in _rows(read_table(path, columns=_REQUIRED))] if path.exists() else []
    csv.writer(text).writerows([COLUMNS, *([one[column] for column in COLUMNS] for one in (*earlier, row))])
    _replace(path, text.getvalue())


def _code_of(code: MappedCode) -> tuple[str, str, str]:
    return code.source.casefold(), system_name(code.system), code.code


def _rows(table: Table) -> Iterator[tuple[int, dict[str, str]]]:
    names = [column_name(heading) for heading in table.header]
    for line, cells in zip(table.lines, table.rows, strict=True):
        yield line, dict.fromkeys(COLUMNS, "") | dict(zip(names, cells, strict=True))


def _confirmed(row: dict[str, str], entries: Mapping[str, Item | Procedure]) -> MappedCode | None:
    answer = row["confirmed"].casefold()
    if answer in _NO:
        return None
    if answer not in _YES:
        raise ValueError(f"confirmed is {row['confirmed']!r}. Write yes, or leave it empty.")
    if not row["code"]:
        raise ValueError("the row is confirmed but has no code")
    if _DAMAGED.fullmatch(row["code"]):
        raise ValueError(
            f"the code {row['code']!r} looks as if a spreadsheet made it a date or a number. "
            "Type the code again with an apostrophe before it (twice, in the spreadsheet)."
        )
    key = column_name(row["item"])
    if not key:
        raise ValueError(f"the row is confirmed but has no item. Give a key of the catalogue, or {IGNORE}.")
    if key != IGNORE and key not in entries:
        close = difflib.get_close_matches(key, entries, n=1)
        hint = f" Did you mean {close[0]}?" if close else ""
        raise ValueError(f"{row['item']!r} is not an item or a procedure of the catalogue.{hint}")
    source, system, code, sent_unit, unit = (
        _unguarded(row[column]) for column in ("source", "system", "code", "sent_unit", "unit")
    )
    entry, units = entries.get(key), {}
    if unit and isinstance(entry, Item) and not entry.scale:
        if entry.convert(1, unit) is None:
            raise ValueError(f"{unit!r} cannot be converted to {entry.unit}, the unit of {key}")
        units = {unit_spelling(sent_unit): unit}
    return MappedCode(source=source, system=system, code=code, key=key, units=units)


def _joined(earlier: MappedCode, later: MappedCode, earlier_place: str) -> MappedCode:
    """One code has a row for each unit that it is sent with, and they must agree."""
    if earlier.key != later.key:
        raise ValueError(f"the code is {later.key} here, and {earlier.key} in {earlier_place}")
    if any(earlier.units.get(sent, unit) != unit for sent, unit in later.units.items()):
        raise ValueError(f"another row of this code gives the sent unit another meaning; see {earlier_place}")
    return structs.replace(earlier, units=earlier.units | later.units)


def _identity(source: str, system: str, code: str, unit: str) -> tuple[str, ...]:
    return source.casefold(), system_name(system), code.strip(), unit_spelling(unit)


def _ranked(
    unmapped: Sequence[Unmapped], listed: set[tuple[str, ...]], catalogue: Catalogue
) -> list[Unmapped]:
    """One entry for each code and unit that still cannot be read and has no row."""
    totals: dict[tuple[str, ...], Unmapped] = {}
    for entry in sorted(unmapped, key=lambda entry: -entry.count):
        code = entry.code.code or entry.code.display
        identity = _identity(entry.source, entry.code.system, code, entry.unit)
        if not code.strip() or identity in listed or ("", *identity[1:]) in listed:
            continue
        if catalogue.read([entry.code], "1", entry.unit, decimal_mark=None, source=entry.source).unmapped:
            first = totals.get(identity)
            totals[identity] = structs.replace(first, count=first.count + entry.count) if first else entry
    return sorted(totals.values(), key=lambda entry: (-entry.count, entry.source, entry.code.code))


def _draft_row(entry: Unmapped, catalogue: Catalogue) -> dict[str, str]:
    suggestion = suggest(entry, catalogue)
    cells = {
        "item": suggestion.key,
        "unit": suggestion.unit,
        "name": entry.code.display,
        "sent_unit": entry.unit,
        "source": entry.source,
        "system": entry.code.system,
        "code": entry.code.code or entry.code.display,
        "note": suggestion.note,
    }
    return {column: _guarded(cell.strip()) for column, cell in cells.items()} | {"count": str(entry.count)}


def _guarded(cell: str) -> str:
    return f"'{cell}" if _FRAGILE.fullmatch(cell) else cell


def _unguarded(cell: str) -> str:
    return cell.removeprefix("'")


def _replace(path: Path, text: str) -> None:
    """A reader sees the old map or the new one, never half of one."""
    partial = path.with_name(f".{path.name}.partial")
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Excel reads UTF-8 only after a byte-order mark.
        partial.write_text(text, encoding="utf-8-sig", newline="")
        partial.replace(path)
    except OSError as error:
        raise ChartriskError(f"{path} cannot be written: {error.strerror}") from None
