"""Reads a site's TOML files into typed records, with errors that name the file and the setting."""

import tomllib
from collections.abc import Collection, Iterable
from difflib import get_close_matches
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from mappers.errors import SettingsError

T = TypeVar("T")


def read_toml(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise SettingsError(f"{path}: {error.strerror}") from None
    except UnicodeDecodeError:
        raise SettingsError(f"{path} is not UTF-8. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise SettingsError(f"{path}: {error}") from None


def convert(table: object, shape: type[T], where: object) -> T:
    try:
        return msgspec.convert(table, shape)
    except (msgspec.ValidationError, SettingsError) as error:
        raise SettingsError(f"{where}: {str(error).replace('`$.', '`')}") from None


def require_known(what: str, names: Iterable[str], known: Collection[str]) -> None:
    for name in names:
        if name not in known:
            close = get_close_matches(name, list(known), n=3) or (list(known) if len(known) <= 12 else [])
            hint = f" Did you mean {' or '.join(close)}?" if close else ""
            raise SettingsError(f"{what}: there is no {name!r}.{hint}")
