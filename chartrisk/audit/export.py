"""Writes an `audit` view to a file, a batch of rows at a time."""

import csv
import re
import tempfile
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta
from pathlib import Path
from typing import Any

import msgspec
from sqlalchemy import Engine

from chartrisk.audit.pseudonyms import Pseudonyms
from chartrisk.site.folder import Site
from chartrisk.site.toml_files import require_known
from chartrisk.tables.destination import check_destination
from db.audit.views import Selection, describe_views, read_view
from db.log.events import log_access
from mappers.errors import SettingsError

Batch = list[dict[str, Any]]
# Each column with Postgres's name of its type.
Columns = dict[str, str]

_FORMULA = re.compile(r"[\t\r]|\s*[=+\-@＝＋－＠]")
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_ROWS_IN_GROUP = 10_000


def export(site: Site, engine: Engine, wanted: Selection, out: Path, identifiers: bool, actor: str) -> int:
    """Returns the number of rows. The file is written whole or not at all."""
    write = _WRITERS.get(out.suffix.lower())
    if write is None:
        raise SettingsError("--out must end in .csv, .parquet or .ndjson, which picks the format.")
    check_destination(out)
    with engine.begin() as connection:
        views = describe_views(connection)
        require_known("view", [wanted.view], views)
        terms = [f"{name} {value}" for name, value in msgspec.to_builtins(wanted).items() if value]
        terms.append("with identifiers" if identifiers else "pseudonymised")
        log_access(connection, actor, "audit export", ", ".join(terms))
    pseudonyms = None if identifiers else Pseudonyms(site.folder, wanted.view)
    columns = pseudonyms.columns(views[wanted.view]) if pseudonyms else views[wanted.view]
    count = 0
    failures: list[BaseException] = []

    def batches(rows: Iterable[Batch]) -> Iterator[Batch]:
        nonlocal count
        try:
            for batch in rows:
                count += len(batch)
                yield list(map(pseudonyms.disguise, batch)) if pseudonyms else batch
        except (Exception, KeyboardInterrupt) as error:
            # The Parquet writer would turn it into an error of its own.
            failures.append(error)

    with (
        engine.connect() as connection,
        closing(read_view(connection, wanted)) as rows,
        tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as folder,
    ):
        partial = Path(folder, out.name)
        write(partial, columns, batches(rows))
        if failures:
            raise failures[0]
        partial.chmod(0o600)
        partial.replace(out)
    return count


def _text(value: object) -> str:
    if isinstance(value, bytes):
        return value.decode()
    return value.isoformat() if isinstance(value, datetime) else str(value)


def _cell(value: object) -> object:
    if isinstance(value, bool):
        return str(value).lower()
    if value is None or isinstance(value, int | float):
        return value
    text = _text(value)
    return f"'{text}" if _FORMULA.match(text) else text


def _write_csv(path: Path, columns: Columns, batches: Iterable[Batch]) -> None:
    # Excel reads UTF-8 only after a byte-order mark.
    with path.open("w", encoding="utf-8-sig", newline="") as file:
        writer = csv.writer(file)
        writer.writerow(columns)
        writer.writerows([_cell(row[name]) for name in columns] for batch in batches for row in batch)


def _write_ndjson(path: Path, columns: Columns, batches: Iterable[Batch]) -> None:
    with path.open("wb") as file:
        for row in (row for batch in batches for row in batch):
            values = {
                name: msgspec.Raw(row[name]) if isinstance(row[name], bytes) else row[name]
                for name in columns
            }
            file.write(msgspec.json.encode(values) + b"\n")


def _write_parquet(path: Path, columns: Columns, batches: Iterable[Batch]) -> None:
    from arro3.core import Array, DataType, Field, RecordBatch, RecordBatchReader, Schema
    from arro3.io import write_parquet

    time = DataType.timestamp("us", tz="UTC")
    plain = {
        "int4": DataType.int32(),
        "int8": DataType.int64(),
        "float8": DataType.float64(),
        "bool": DataType.bool(),
    }

    def array(kind: str, values: list[Any]) -> Array:
        if kind == "timestamptz":
            ticks = [value and (value - _EPOCH) // timedelta(microseconds=1) for value in values]
            return Array(ticks, DataType.int64()).cast(time)
        if kind in plain:
            return Array(values, plain[kind])
        return Array([None if value is None else _text(value) for value in values], DataType.string())

    schema = Schema([Field(name, array(kind, []).type, nullable=True) for name, kind in columns.items()])
    records = (
        RecordBatch.from_arrays(
            [array(kind, [row[name] for row in batch]) for name, kind in columns.items()], schema=schema
        )
        for batch in batches
    )
    write_parquet(
        RecordBatchReader.from_batches(schema, records),
        path,
        compression="zstd(3)",
        max_row_group_size=_ROWS_IN_GROUP,
    )


_WRITERS: dict[str, Callable[[Path, Columns, Iterable[Batch]], None]] = {
    ".csv": _write_csv,
    ".ndjson": _write_ndjson,
    ".jsonl": _write_ndjson,
    ".parquet": _write_parquet,
}
