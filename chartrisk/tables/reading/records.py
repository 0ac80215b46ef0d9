"""Parquet and JSON Lines, read into the same text cells as any other table."""

import json
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

from connectors.tables import MAX_BYTES, Table
from mappers.errors import SettingsError

PARQUET = (".parquet", ".pq")
JSON_LINES = (".jsonl", ".ndjson", ".json")
# A small Parquet file, or JSON whose records share no key, can unfold into a great many.
MAX_CELLS = 10**8

_PARQUET_MARK = b"PAR1"
_Record = tuple[int, Mapping[str, Any]]


def read_json_lines(path: Path, text: str) -> Table:
    """One object a line, or one array of objects."""
    try:
        return _table(path, _json_records(path, text))
    except RecursionError:
        raise SettingsError(f"{path}: the JSON is nested too deeply") from None


def _json_records(path: Path, text: str) -> Iterator[_Record]:
    is_array = text.lstrip().startswith("[")
    # Not splitlines, which also splits at characters that a JSON string may hold.
    for number, line in enumerate([text] if is_array else text.split("\n"), 1):
        try:
            # Not msgspec, which refuses the NaN that Python writes.
            found = json.loads(line) if line.strip() else []
        except ValueError as error:
            at = number + getattr(error, "lineno", 1) - 1
            raise SettingsError(f"{path}: line {at} is not JSON, or not a whole record") from None
        for position, record in enumerate(found if isinstance(found, list) else [found], number):
            if not isinstance(record, dict):
                raise SettingsError(f"{path}: record {position} is not a JSON object")
            yield position, record


def read_parquet(path: Path) -> Table:
    try:
        with path.open("rb") as file:
            marks = file.read(4)
            file.seek(max(0, path.stat().st_size - 4))
            marks += file.read()
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    damaged = SettingsError(f"{path} is not Parquet, or is damaged or cut short")
    if marks != _PARQUET_MARK * 2:
        raise damaged
    try:
        return _table(path, enumerate(_parquet_records(path), 1))
    except (SettingsError, KeyboardInterrupt):
        raise
    # The reader reports some damage as a Rust panic, which is no Exception.
    except BaseException:
        raise damaged from None


def _parquet_records(path: Path) -> Iterator[Mapping[str, Any]]:
    from arro3 import io
    from arro3.core import DataType

    size = 0
    for batch in io.read_parquet(path):
        size += batch.nbytes
        if size > MAX_BYTES:
            raise SettingsError(f"{path}: the table is larger than the limit of {MAX_BYTES // 1024**2} MB")
        # As text, a 32-bit 36.6 stays 36.6.
        columns = [
            (column if DataType.is_nested(column.type) else column.cast(DataType.string())).to_pylist()
            for column in batch.columns
        ]
        for row in zip(*columns, strict=True):
            yield dict(zip(batch.column_names, row, strict=True))


def _table(path: Path, records: Iterable[_Record]) -> Table:
    header: dict[str, None] = {}
    rows: dict[int, dict[str, str]] = {}
    for line, record in records:
        rows[line] = dict(_cells(record, ""))
        header |= dict.fromkeys(rows[line])
        if len(rows) * len(header) > MAX_CELLS:
            raise SettingsError(f"{path}: the table has more than the limit of {MAX_CELLS:,} cells")
    if not header:
        raise SettingsError(f"{path}: the table is empty")
    cells = [tuple([row.get(heading, "") for heading in header]) for row in rows.values()]
    return Table(header=tuple(header), rows=cells, lines=list(rows))


def _cells(record: Mapping[str, Any], prefix: str) -> Iterator[tuple[str, str]]:
    """{"labs": {"crp": 5}} has the column labs.crp."""
    for key, value in record.items():
        if isinstance(value, dict):
            yield from _cells(value, f"{prefix}{key}.")
        else:
            yield _text(prefix + key), _text(value)


def _text(value: object) -> str:
    if isinstance(value, list):
        return "; ".join(map(_text, value))
    if isinstance(value, dict):
        return _text(list(value.values()))
    # JSON can spell NUL and lone surrogates, which no text should hold.
    return "" if value is None else str(value).replace("\0", "").encode(errors="replace").decode().strip()
