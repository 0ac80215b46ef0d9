"""Where a command's result goes: checked before the work, and written whole or not at all."""

import os
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from mappers.errors import ChartriskError, SettingsError


def check_destination(out: Path, *inputs: Path) -> None:
    try:
        if out.exists():
            if any(path.exists() and out.samefile(path) for path in inputs):
                raise SettingsError(f"--out {out} is an input of this command. Choose another file.")
            if not out.is_file():
                raise SettingsError(f"--out {out} is a folder or a device. Name a file.")
            if not os.access(out, os.W_OK):
                raise SettingsError(f"Cannot write {out}: it is read-only.")
        tempfile.TemporaryFile(dir=out.parent).close()
    except OSError as error:
        raise SettingsError(f"Cannot write {out}: {error.strerror}.") from None


def write_whole(out: Path, content: bytes) -> None:
    try:
        with tempfile.TemporaryDirectory(prefix=".", dir=out.parent) as folder:
            partial = Path(folder) / out.name
            partial.write_bytes(content)
            partial.replace(out)
    except OSError as error:
        raise ChartriskError(f"Cannot write {out}: {error.strerror}.") from None


@contextmanager
def checkpoints_beside(out: Path) -> Iterator[Path]:
    """A folder that outlives only a run that did not finish."""
    folder = Path(f"{out.resolve()}.checkpoints")
    yield folder
    with suppress(OSError):
        for path in [*folder.glob("*.checkpoint"), *folder.glob("*.partial")]:
            path.unlink()
        folder.rmdir()
