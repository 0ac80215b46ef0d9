"""The templates, and how they write times and numbers. Everything that they are given is escaped."""

from collections.abc import Mapping
from datetime import datetime, timedelta
from pathlib import Path

from jinja2 import Environment, FileSystemLoader, StrictUndefined

from chartrisk.console.access.viewer import ROLES
from mappers import wording

STATIC = Path(__file__).with_name("static")

# The parts of the console by role: each one's path and title.
SECTIONS: dict[str, list[tuple[str, str]]] = {
    "clinician": [("/ward", "Ward list")],
    "operator": [
        ("/status", "Status"),
        ("/messages", "Messages"),
        ("/deliveries", "Deliveries"),
        ("/codes", "Unmapped codes"),
        ("/identities", "Identities"),
    ],
    "model_owner": [("/models", "Models")],
    "auditor": [
        ("/predictions", "Predictions"),
        ("/access", "Access"),
        ("/chain", "Chain"),
        ("/export", "Export"),
    ],
    "administrator": [("/accounts", "Accounts")],
}


def span(time: timedelta) -> str:
    minutes = int(abs(time).total_seconds() // 60)
    if minutes < 1:
        return f"{int(abs(time).total_seconds())} s"
    if minutes < 120:
        return f"{minutes} min"
    return f"{minutes // 60} h" if minutes < 48 * 60 else f"{minutes // (24 * 60)} days"


def _clock(time: datetime, seconds: bool = False) -> str:
    """In the server's time zone, which each page names."""
    return f"{time.astimezone():%Y-%m-%d %H:%M:%S}"[: None if seconds else -3]


_templates = Environment(
    loader=FileSystemLoader(Path(__file__).with_name("templates")),
    autoescape=True,
    auto_reload=False,
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
    finalize=lambda value: "" if value is None else value,
)
_templates.globals.update(ROLES=ROLES, SECTIONS=SECTIONS, wording=wording)
_templates.filters.update(
    span=span,
    seconds=lambda count: span(timedelta(seconds=count)),
    clock=_clock,
    percentage=wording.percentage,
    number=lambda count: f"{count:,}",
    figure=lambda value: "not known" if value is None else f"{value:.3f}",
    words=lambda key: key.replace("_", " "),
)


def render(template: str, values: Mapping[str, object]) -> str:
    return _templates.get_template(template).render(values)
