"""Loads a site's lab catalogue and code maps from its etc folder."""

import re
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from chartrisk.site.code_maps import read_code_maps
from chartrisk.site.toml_files import convert, read_toml
from mappers.errors import SettingsError
from mappers.labs.catalogue import IGNORE, Catalogue, Item, Procedure
from mappers.labs.definitions import ItemDefinition, Scales, Units, build_item
from mappers.labs.growth import GrowthRules

T = TypeVar("T")

# Age and sex come from the patient.
_RESERVED = ("age", "sex", IGNORE)
_KEY = re.compile("[a-z][a-z0-9_]*")


def load_catalogue(etc: Path) -> Catalogue:
    """Reads etc/catalogue and the confirmed rows of every table in etc/code-maps."""
    folder = etc / "catalogue"
    units = _load(folder / "units.toml", Units)
    scales = _load(folder / "scales.toml", Scales)
    growth = _load(folder / "growth.toml", GrowthRules)
    claims: dict[str, str] = {}
    items, procedures = [], []
    for path in sorted((folder / "items").glob("[!.]*.toml")):
        for key, table in _load(path, dict[str, Any]).items():
            try:
                item = build_item(key, msgspec.convert(table, ItemDefinition), units, scales)
                _claim(item, path, claims)
            except (ValueError, msgspec.ValidationError) as error:
                raise SettingsError(f"{path}, [{key}]: {error}") from None
            items.append(item)
    if not items:
        raise SettingsError(f"{folder / 'items'} holds no items; `chartrisk init` makes a site with them")
    path = folder / "procedures.toml"
    for key, table in _load(path, dict[str, dict[str, Any]]).items():
        try:
            procedure = msgspec.convert({**table, "key": key}, Procedure)
            _claim(procedure, path, claims)
            if unknown := set(procedure.items) - {item.key for item in items}:
                raise ValueError(f"no item has the key {min(unknown)}")
        except (ValueError, msgspec.ValidationError) as error:
            raise SettingsError(f"{path}, [{key}]: {error}") from None
        procedures.append(procedure)
    entries: list[Item | Procedure] = [*items, *procedures]
    mapped = read_code_maps(etc / "code-maps", {entry.key: entry for entry in entries})
    return Catalogue(items, procedures, growth, mapped)


def _load(path: Path, shape: type[T]) -> T:
    return convert(read_toml(path), shape, path)


def _claim(entry: Item | Procedure, path: Path, claims: dict[str, str]) -> None:
    """Holds each key and each code to one entry."""
    if entry.key in _RESERVED or not _KEY.fullmatch(entry.key):
        raise ValueError(f"a key is lower-case letters, digits and _, and none of {', '.join(_RESERVED)}")
    codes = (*entry.loinc, *entry.mdc) if isinstance(entry, Item) else entry.loinc
    for name in (entry.key, *codes):
        if name in claims:
            raise ValueError(f"{name} already belongs to {claims[name]}")
        claims[name] = f"[{entry.key}] in {path.name}"
