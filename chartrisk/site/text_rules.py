"""Loads a site's text rules from its etc folder."""

from collections.abc import Collection
from pathlib import Path
from typing import Any

from chartrisk.site.toml_files import convert, read_toml
from mappers.errors import SettingsError
from mappers.text.rules import TextRules


def load_text_rules(etc: Path, items: Collection[str] | None = None) -> TextRules:
    """Adds up the files of etc/text. Given the catalogue's `items`, it refuses a rule for any other."""
    folder = etc / "text"
    tables = {path: read_toml(path) for path in sorted(folder.glob("[!.]*.toml"))}
    if not tables:
        raise SettingsError(f"{folder} holds no text rules. `chartrisk init` makes a site that has them.")
    parts = {path: convert(table, TextRules, path) for path, table in tables.items()}
    merged: dict[str, Any] = {}
    for path, table in tables.items():
        _merge(merged, table, path)
    rules = convert(merged, TextRules, folder)
    for path, part in parts.items():
        sections = {kind.section for kind in part.note_types.values()}
        sections.update(*(section.subheading_of for section in part.sections.values()))
        if unknown := sections - rules.section_keys:
            raise SettingsError(f"{path}: no file defines the section {', '.join(sorted(unknown))}")
        if items is not None and (unknown := set(part.item_keys) - set(items)):
            raise SettingsError(f"{path}: the catalogue has no item {', '.join(sorted(unknown))}")
    return rules


def _merge(merged: dict[str, Any], table: dict[str, Any], path: Path, prefix: str = "") -> None:
    """Lists are joined. A single setting belongs to one file, so that the files' order does not matter."""
    for key, value in table.items():
        if isinstance(value, dict):
            _merge(merged.setdefault(key, {}), value, path, f"{prefix}{key}.")
        elif isinstance(value, list):
            merged.setdefault(key, []).extend(value)
        elif merged.setdefault(key, value) != value:
            raise SettingsError(f"{path}: another file gives {prefix}{key} another value. Change it there.")
