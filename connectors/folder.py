"""Takes HL7 files from a watched folder, and moves each to done/ once all its messages are stored."""

import fcntl
import os
import re
import stat
import tempfile
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from functools import lru_cache
from pathlib import Path
from typing import BinaryIO

import structlog

from connectors.mllp.admission import to_inbound
from connectors.mllp.feed import Feed
from mappers.errors import SettingsError
from mappers.hl7.files import split_messages
from mappers.messages import Inbound

log = structlog.get_logger()

Store = Callable[[Sequence[Inbound]], None]

CHUNK_BYTES = 256 * 1024
BATCH_MESSAGES = 500
BATCH_BYTES = 4 * 2**20
# The names under which editors, browsers and file transfer programs write a file until it is whole.
_TEMPORARY = re.compile(r"^[.~]|~$|\.(?:tmp|temp|part|partial|filepart|crdownload|swp|lock)$", re.IGNORECASE)
_HEADER = re.compile(rb"MSH[^\w\s+/=]")
_HEADER_BEGUN = re.compile(rb"MSH|MS?\Z")


class _LeftError(Exception):
    """The file stays where it is, for a later sweep."""


def sweep(name: str, feed: Feed, store: Store) -> int:
    """Stores the files that have settled, oldest first, and returns the number of messages.

    A file that is interrupted is read again from its start, which is harmless: a repeat adds nothing.
    """
    if feed.folder is None:
        return 0
    folder = Path(feed.folder)
    done = folder / "done"
    with ExitStack() as stack:
        try:
            done.mkdir(mode=0o700, exist_ok=True)
            lock = stack.enter_context(open(done / ".lock", "ab", opener=_open_plain))
            fcntl.flock(lock, fcntl.LOCK_EX | fcntl.LOCK_NB)
            # The file server's clock, which may differ from ours.
            os.utime(lock.fileno())
            settled = _settled(folder, os.fstat(lock.fileno()).st_mtime - feed.settle_seconds)
        except BlockingIOError:
            return 0
        except OSError as error:
            raise SettingsError(f'feed "{name}" cannot use the folder {folder}: {error.strerror}') from None
        count = 0
        for path, seen in settled:
            try:
                for batch in _batches(name, feed, path, seen):
                    store(batch)
                    count += len(batch)
                _archive(path, seen, done)
            except _LeftError as error:
                _report(name, seen.st_ino, str(error))
        return count


def read_messages(file: BinaryIO, limit: int) -> Iterator[bytes]:
    """A file's messages. One that is far past `limit` is cut short, though never to within the limit."""
    unsplit = 0

    def chunks() -> Iterator[bytes]:
        nonlocal unsplit
        last = b""
        while chunk := file.read(CHUNK_BYTES):
            if unsplit > limit + CHUNK_BYTES and not _HEADER_BEGUN.search(last[-16:]):
                # Padding at its end would be trimmed, and what is left might pass for whole.
                yield b"\r[cut]\r"
                while not (header := _HEADER.search(chunk)):
                    if not (more := file.read(CHUNK_BYTES)):
                        return
                    chunk = chunk[-3:] + more
                chunk = chunk[header.start() :]
            unsplit += len(chunk)
            last = chunk
            yield chunk

    for message in split_messages(chunks()):
        unsplit = 0
        yield message


def _settled(folder: Path, before: float) -> list[tuple[Path, os.stat_result]]:
    files = []
    for path in folder.iterdir():
        with suppress(FileNotFoundError):
            seen = path.lstat()
            # A copy keeps the original's mtime, but no program can set ctime. An empty file awaits its bytes.
            if seen.st_size and seen.st_ctime <= before and not stat.S_ISDIR(seen.st_mode):
                files.append((path, seen))
    wanted = [(path, seen) for path, seen in files if not _TEMPORARY.search(path.name)]
    return sorted(wanted, key=lambda file: (file[1].st_mtime_ns, file[0]))


def _batches(name: str, feed: Feed, path: Path, seen: os.stat_result) -> Iterator[list[Inbound]]:
    batch: list[Inbound] = []
    size = 0
    try:
        with open(path, "rb", opener=_open_plain) as file:
            for raw in read_messages(file, feed.max_message_bytes):
                if len(batch) >= BATCH_MESSAGES or size >= BATCH_BYTES:
                    yield batch
                    batch, size = [], 0
                batch.append(to_inbound(name, feed, raw))
                size += len(raw)
            # Only the last message can be half written.
            if _version(os.fstat(file.fileno())) != _version(seen):
                raise _LeftError("it is still being written")
    except OSError as error:
        raise _LeftError(f"it cannot be read: {error.strerror}") from None
    if batch:
        yield batch


def _archive(path: Path, seen: os.stat_result, done: Path) -> None:
    try:
        if _version(path.lstat()) != _version(seen):
            raise _LeftError("it is still being written")
        # Senders reuse names, so a second file of one name goes into a folder of its own.
        place = (
            Path(tempfile.mkdtemp(prefix="again-", dir=done)) if os.path.lexists(done / path.name) else done
        )
        moved = path.rename(place / path.name)
        if _version(moved.lstat()) != _version(seen):
            # It changed in the instant before the move.
            moved.rename(path.with_name(f"changed-{os.urandom(8).hex()}.hl7"))
    except OSError as error:
        raise _LeftError(f"it cannot be moved to done/: {error.strerror}") from None


def _version(seen: os.stat_result) -> tuple[int, int, int]:
    return seen.st_ino, seen.st_size, seen.st_mtime_ns


def _open_plain(path: str, flags: int) -> int:
    # Whoever can write to the folder must not be able to point us at another file.
    return os.open(path, flags | os.O_NOFOLLOW | os.O_NONBLOCK, 0o600)


@lru_cache(maxsize=1024)
def _report(feed: str, inode: int, reason: str) -> None:
    """Once, not at every sweep. A file's name may be a patient's, so it is known by its inode (`ls -i`)."""
    log.warning("folder_file_left", feed=feed, inode=inode, reason=reason)
