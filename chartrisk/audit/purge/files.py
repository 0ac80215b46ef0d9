"""Takes patients out of the files that are ours: NDJSON results, and the done/ folders of feeds."""

import fcntl
import os
import re
import shutil
import stat
import tempfile
from collections.abc import Collection, Iterator, Mapping
from collections.abc import Set as AbstractSet
from contextlib import contextmanager
from functools import partial
from hashlib import sha256
from pathlib import Path
from typing import IO
from uuid import UUID, uuid4

from msgspec.structs import replace

from chartrisk.audit.purge.excision import hl7_without
from connectors.folder import CHUNK_BYTES
from connectors.mllp.admission import to_inbound
from connectors.mllp.feed import Feed
from mappers.errors import ChartriskError
from mappers.facts import Identifier
from mappers.hl7.files import split_messages
from mappers.messages import Context

_UUID = re.compile(rb"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}")


@contextmanager
def _cleaning(folder: Path) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        # A file's name may be a patient's.
        raise ChartriskError(f"The purge stopped at a file in {folder}: {error.strerror}.") from None


def _open_plain(path: str, flags: int) -> int:
    # Others can write to these folders, and must not be able to point us at another file.
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


def _sync(file: IO[bytes]) -> None:
    file.flush()
    os.fsync(file.fileno())


def clean_results(folder: Path, assessments: Collection[UUID]) -> None:
    wanted = {str(one).encode() for one in assessments}

    def is_kept(line: bytes) -> bool:
        return wanted.isdisjoint(_UUID.findall(line))

    with _cleaning(folder):
        for path in filter(_is_plain, sorted(folder.glob("*RiskAssessment-*.ndjson"))):
            with open(path, "r+b", opener=_open_plain) as file:
                fcntl.flock(file, fcntl.LOCK_EX)
                if all(map(is_kept, file)):
                    continue
                # In place, since a sender may have it open and be waiting for the lock. After a crash the
                # spare has every line, and later purges clean that too.
                spare = folder / f".{uuid4().hex[:8]}-{path.name}"
                with open(spare, "x+b", opener=_open_plain) as copy:
                    file.seek(0)
                    copy.writelines(line for line in file if is_kept(line))
                    _sync(copy)
                    copy.seek(0)
                    file.seek(0)
                    shutil.copyfileobj(copy, file)
                    file.truncate()
                    _sync(file)
                spare.unlink()


def _is_plain(path: Path) -> bool:
    return stat.S_ISREG(path.lstat().st_mode)


def clean_done(
    feed: Feed, copies: Mapping[bytes, bytes], names: AbstractSet[Identifier], context: Context
) -> None:
    """`copies` has what stays of each message that changes, by the SHA-256 of its stored bytes."""
    done = Path(feed.folder or "", "done")
    lenient = replace(feed, strict=False)

    def rest_of(raw: bytes) -> bytes:
        if len(raw) <= feed.max_message_bytes:
            return copies.get(sha256(raw).digest(), raw)
        # Only its start was stored, so the rest may be about anyone.
        rest = hl7_without(raw, names, context)
        is_purged = sha256(to_inbound(context.source, lenient, raw).raw).digest() in copies
        return b"" if is_purged and rest == raw else rest

    if not done.is_dir() or done.is_symlink():
        return
    with _cleaning(done), open(done / ".lock", "ab", opener=_open_plain) as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        for path in [Path(folder, name) for folder, _, listed in os.walk(done) for name in listed]:
            if _is_plain(path) and any(rest_of(raw) != raw for raw in _messages(path)):
                _rewrite(path, filter(None, map(rest_of, _messages(path))), names)


def _messages(path: Path) -> Iterator[bytes]:
    with open(path, "rb", opener=_open_plain) as file:
        yield from split_messages(iter(partial(file.read, CHUNK_BYTES), b""))


def _rewrite(path: Path, messages: Iterator[bytes], names: Collection[Identifier]) -> None:
    with tempfile.TemporaryDirectory(prefix=".", dir=path.parent) as folder:
        draft = Path(folder, "rest")
        with draft.open("wb") as file:
            file.writelines(raw if raw.endswith((b"\r", b"\n")) else raw + b"\r" for raw in messages)
            _sync(file)
        if not draft.stat().st_size:
            path.unlink()
            return
        shutil.copymode(path, draft)
        draft.replace(path)
    if any(name.value in path.name for name in names):
        path.rename(path.with_name(f"renamed-{uuid4().hex[:16]}.hl7"))
