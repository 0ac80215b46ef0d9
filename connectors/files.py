"""Reads the messages in files of history: HL7 files and batches, FHIR JSON and NDJSON, gzip, and folders."""

import codecs
import gzip
import zlib
from collections.abc import Iterable, Iterator
from io import BufferedReader
from pathlib import Path
from typing import BinaryIO, cast

import msgspec

from connectors.folder import read_messages
from mappers.errors import SettingsError, UnreadableError
from mappers.messages import Format

# One JSON document is read whole. NDJSON has no limit but this one for each line.
MAX_JSON_BYTES = 256 * 2**20


def list_files(paths: Iterable[Path]) -> list[Path]:
    """Folders are searched to any depth, less their hidden files."""
    found = []
    for path in paths:
        if path.is_dir():
            inside = (one for one in sorted(path.rglob("*")) if one.is_file())
            found += [
                one for one in inside if not any(part[0] == "." for part in one.relative_to(path).parts)
            ]
        elif path.exists():
            found.append(path)
        else:
            raise SettingsError(f"There is no file {path}.")
    if not found:
        raise SettingsError("There are no files to read.")
    return found


class MessageFile:
    """Iterates over (format, raw bytes). Whatever is not JSON is read as HL7."""

    def __init__(self, path: Path, max_hl7_bytes: int) -> None:
        self._path = path
        self._max_hl7_bytes = max_hl7_bytes
        # Bytes of the file on disk that have been read.
        self.position = 0

    def __iter__(self) -> Iterator[tuple[Format, bytes]]:
        try:
            with self._path.open("rb") as stored:
                zipped = stored.peek(2).startswith(b"\x1f\x8b")
                for message in self._read(
                    BufferedReader(gzip.GzipFile(fileobj=stored)) if zipped else stored
                ):
                    self.position = stored.tell() if stored.seekable() else 0
                    yield message
        except (OSError, EOFError, zlib.error) as error:
            raise UnreadableError(
                f"{self._path} cannot be read: {getattr(error, 'strerror', None) or error}"
            ) from None

    def _read(self, file: BufferedReader) -> Iterator[tuple[Format, bytes]]:
        if file.peek(3).startswith(codecs.BOM_UTF8):
            file.read(3)
        head = file.peek(1).lstrip()
        if head.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
            raise UnreadableError(f"{self._path} is UTF-16. Save it as UTF-8.")
        if head.startswith((b"{", b"[")):
            return (("fhir", raw) for raw in self._documents(file))
        return (("hl7", raw) for raw in read_messages(cast(BinaryIO, file), self._max_hl7_bytes))

    def _documents(self, file: BufferedReader) -> Iterator[bytes]:
        lines = (
            line
            for line in iter(lambda: self._limited(file.readline(MAX_JSON_BYTES + 1)), b"")
            if line.strip()
        )
        first = next(lines)
        by_name = {".ndjson", ".jsonl"} & {suffix.lower() for suffix in self._path.suffixes}
        if first.strip() != b"{" and first.lstrip().startswith(b"{") and (by_name or _is_json(first)):
            yield first.strip()
            yield from (line.strip() for line in lines)
            return
        whole = self._limited(first + file.read(MAX_JSON_BYTES + 1)).strip()
        if whole.startswith(b"[") and _is_json(whole):
            yield from map(bytes, msgspec.json.decode(whole, type=list[msgspec.Raw]))
        else:
            yield whole

    def _limited(self, data: bytes) -> bytes:
        if len(data) > MAX_JSON_BYTES:
            raise UnreadableError(
                f"{self._path} holds a JSON document of over {MAX_JSON_BYTES >> 20} MiB. Export it as NDJSON."
            )
        return data


def _is_json(data: bytes) -> bool:
    try:
        msgspec.json.decode(data, type=msgspec.Raw)
    except (msgspec.DecodeError, RecursionError):
        return False
    return True
