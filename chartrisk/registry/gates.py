"""Holds a model to its task's gates, on the outcomes of patients that it scored and was not trained on."""

from datetime import timedelta
from typing import TYPE_CHECKING

from msgspec import Struct
from sqlalchemy import Connection

from chartrisk.site.folder import Site
from db import models
from db.connection import clock
from mappers.task import Gates

if TYPE_CHECKING:
    from inference.evaluation.metrics import Performance


class Gate(Struct, frozen=True):
    name: str
    # None when there is nothing to measure yet.
    found: float | None
    needed: str
    met: bool


def gates_of(connection: Connection, site: Site, model: models.Registered) -> list[Gate]:
    """The gates are the site's policy, so they come from today's task file and never from a bundle."""
    gates = site.tasks[model.task].gates if model.task in site.tasks else Gates()
    scoring = models.time_scoring(connection, model.version)
    if scoring is None:
        return judge(gates, None, timedelta(0))
    from chartrisk.monitoring.prospective import observed, performance

    return judge(gates, performance(observed(connection, model.version, clock(connection))), scoring)


def judge(gates: Gates, found: "Performance | None", scoring: timedelta) -> list[Gate]:
    """What cannot be measured counts as the worst that it could be."""
    events = (
        max((min(count, found.rows - count) for count in found.events.values()), default=0) if found else 0
    )
    auroc, error = (found.metrics.get(name) if found else None for name in ("auroc", "ece"))
    low, ece = auroc.low if auroc else None, error.value if error else None
    days = scoring / timedelta(days=1)
    return [
        Gate("events", events, f"at least {gates.min_events}", events >= gates.min_events),
        Gate("AUROC's lower bound", low, f"at least {gates.min_auroc:g}", (low or 0) >= gates.min_auroc),
        Gate(
            "calibration error",
            ece,
            f"at most {gates.max_calibration_error:g}",
            (1 if ece is None else ece) <= gates.max_calibration_error,
        ),
        Gate("days in shadow", days, f"at least {gates.min_shadow_days:g}", days >= gates.min_shadow_days),
    ]
