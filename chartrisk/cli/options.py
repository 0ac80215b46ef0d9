"""The options that many commands share."""

import getpass
import os
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from mappers.errors import SettingsError

if TYPE_CHECKING:
    from chartrisk.site.folder import Site

SiteOption = Annotated[
    Path | None,
    typer.Option(
        "--site", envvar="CHARTRISK_SITE", metavar="DIR", help="The site's folder. By default, this one."
    ),
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print one JSON object a line.")]
LimitOption = Annotated[int, typer.Option(min=1, max=10**9, help="The most rows to list.")]


def choose_site(folder: Path | None) -> None:
    """Lets --site stand before a subcommand's name as well as after it."""
    if folder:
        os.environ["CHARTRISK_SITE"] = str(folder)


def open_site(folder: Path | None) -> "Site":
    from chartrisk import logs
    from chartrisk.site.folder import Site

    logs.configure()
    return Site(folder or Path.cwd())


def actor() -> str:
    """Who runs the command, for the log."""
    try:
        return os.environ.get("SUDO_USER") or getpass.getuser()
    except (KeyError, OSError):
        return f"uid {os.getuid()}"


def parse_time(text: str | None, option: str) -> datetime | None:
    """ISO 8601, in UTC unless it has an offset."""
    try:
        time = datetime.fromisoformat(text) if text else None
    except ValueError:
        raise SettingsError(f"{option} takes a time such as 2026-03-01 or 2026-03-01T14:30+08:00.") from None
    return time.replace(tzinfo=time.tzinfo or UTC) if time else None
