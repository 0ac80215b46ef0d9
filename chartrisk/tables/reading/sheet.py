"""A table in any of its formats, with columns found by name as people type them."""

import re
from collections import Counter
from collections.abc import Iterable, Sequence
from difflib import get_close_matches
from functools import cached_property
from itertools import takewhile
from pathlib import Path

from msgspec import Struct

from chartrisk.tables.reading import records
from chartrisk.tables.reading.cells import folded
from chartrisk.tables.reading.numbers import Mark, shown_marks
from connectors.tables import MAX_BYTES, EncodingError, Table, read_table
from mappers.errors import SettingsError
from mappers.labs.numbers import DecimalMark

_LISTED_HEADINGS = 12
_SUMMARY = re.compile(r"((grand )?totals?|sum|mean|average|median|合计|总计):?")


class Source(Struct, frozen=True):
    path: Path
    encoding: str | None = None
    decimal: DecimalMark = None


class Sheet:
    def __init__(self, source: Source, expected: Sequence[str] = ()) -> None:
        """`expected` names columns that help to tell the header from a title above it."""
        self.source = source
        table = _read(source, expected)
        if not table.rows:
            raise SettingsError(f"{source.path} has a header and no rows.")
        rows = table.rows[: len(table.rows) - _summaries(table.rows)]
        self.remarks = [f"Left out as a summary: line {line}" for line in table.lines[len(rows) :]]
        self.lines = table.lines[: len(rows)]
        self.gaps = [line for line in table.gaps if line < self.lines[-1]]
        self.separator = table.separator
        # A row index has no heading.
        header = [heading or f"column {number}" for number, heading in enumerate(table.header, 1)]
        self.columns: dict[str, Sequence[str]] = dict(zip(header, zip(*rows, strict=True), strict=True))
        self._by_key: dict[str, list[str]] = {}
        for heading in header:
            self._by_key.setdefault(name_key(heading), []).append(heading)

    def heading(self, name: str) -> str | None:
        """The column's heading in this table. Letter case and spaces count only between two that fit."""
        if name in self.columns:
            return name
        fitting = self._by_key.get(name_key(name), [])
        if len(fitting) > 1:
            raise SettingsError(f"{self.source.path}: {name!r} could be {' or '.join(map(repr, fitting))}.")
        return fitting[0] if fitting else None

    def headings(self, names: Iterable[str]) -> list[str]:
        found = {name: self.heading(name) for name in names}
        if absent := [name for name, heading in found.items() if heading is None]:
            raise SettingsError(self._absence(absent, set(found.values())))
        return [heading for heading in found.values() if heading]

    def _absence(self, absent: Sequence[str], taken: set[str | None]) -> str:
        free = {name_key(heading): heading for heading in self.columns if heading not in taken}
        message = f"{self.source.path} has no column {_listed(absent)}."
        close = [free[key] for name in absent for key in get_close_matches(name_key(name), free, n=1)]
        if close:
            return f"{message} Did you mean {_listed(close)}?"
        return f"{message} It has {_listed(list(self.columns))}."

    @cached_property
    def marks(self) -> set[Mark]:
        """The decimal marks that any of the columns shows."""
        return {mark for cells in self.columns.values() for mark in shown_marks(cells)}


def name_key(name: str) -> str:
    """The form in which "Heart rate", "heart_rate" and "HeartRate" are one name."""
    return "".join(folded(name).replace("_", " ").replace("-", " ").split()) or name


def read_text(path: Path, encoding: str | None) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise SettingsError(f"{path} is larger than the limit of {MAX_BYTES // 1024**2} MB.")
        return path.read_text(encoding or "utf-8").removeprefix("\ufeff")
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except LookupError:
        raise SettingsError(f"{encoding!r} is not a known encoding.") from None
    except UnicodeError:
        raise SettingsError(
            f"{path} is not {encoding or 'UTF-8'} text. Name its encoding with --encoding."
        ) from None


def _read(source: Source, expected: Sequence[str]) -> Table:
    path = source.path
    if path.suffix.lower() in records.JSON_LINES:
        return records.read_json_lines(path, read_text(path, source.encoding))
    if path.suffix.lower() in records.PARQUET:
        return records.read_parquet(path)
    try:
        return read_table(path, encoding=source.encoding, columns=expected)
    except EncodingError as error:
        raise SettingsError(f"{error} Or name its encoding with --encoding, such as cp1252.") from None
    except SettingsError:
        # A column may be spelt another way, or be absent. A fault of the file comes up again.
        return read_table(path, encoding=source.encoding)


def _summaries(rows: Sequence[Sequence[str]]) -> int:
    """How many of the last rows start with a word such as "Total" that no other row does, and have gaps."""
    starts = Counter(row[0] for row in rows)
    last = takewhile(
        lambda row: _SUMMARY.fullmatch(folded(row[0])) and starts[row[0]] == 1 and not all(row), rows[:1:-1]
    )
    return len(list(last))


def _listed(names: Sequence[str]) -> str:
    more = f" and {len(names) - _LISTED_HEADINGS} more" if len(names) > _LISTED_HEADINGS else ""
    return ", ".join(repr(name[:60]) for name in names[:_LISTED_HEADINGS]) + more
