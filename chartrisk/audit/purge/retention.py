"""Purges the patients about whom nothing has been heard for the site's retention period."""

from collections.abc import Iterator
from datetime import timedelta

from msgspec import Struct
from sqlalchemy import Engine

from chartrisk.audit.purge.plan import carry_out, make_plan, resolve_charts, still_in_care
from chartrisk.site.folder import Site
from db import inbox
from db.audit import purging
from db.connection import clock
from mappers.errors import ChartriskError

# Mapping and scoring wait while a batch is deleted.
_CHARTS_AT_ONCE = 200
_MESSAGES_AT_ONCE = 5000


class Progress(Struct, frozen=True):
    patients: int
    messages: int
    # Charts that are old enough, but that the engine is not finished with.
    spared: int = 0


def apply_retention(site: Site, engine: Engine) -> Iterator[Progress]:
    """Each batch is a purge of its own, so the work can stop between any two."""
    days = site.settings.audit.retention_days
    if days is None:
        return
    grounds = purging.Grounds(cause="retention", actor="chartrisk", reason=f"retention_days = {days:g}")
    with engine.connect() as connection:
        # No message is older than this, and a longer time has no date.
        cutoff = clock(connection) - timedelta(days=min(days, 365_000))
        due = purging.charts_silent_since(connection, cutoff)
    for start in range(0, len(due), _CHARTS_AT_ONCE):
        with engine.connect() as connection:
            # What waits in the inbox may be the news that one of them is back.
            if inbox.is_flooded(connection):
                raise ChartriskError("Retention waits until the mapper has caught up.")
            # One snapshot, so that the purge notices whatever is heard after these checks.
            connection.rollback()
            connection.execution_options(isolation_level="REPEATABLE READ")
            batch = purging.charts_silent_since(connection, cutoff, due[start : start + _CHARTS_AT_ONCE])
            spared = still_in_care(connection, resolve_charts(connection, batch))
            plan = make_plan(connection, site, [chart for chart in batch if chart not in spared])
        if plan.held.charts:
            carry_out(engine, site, plan, grounds)
        yield Progress(len(plan.people), len(plan.fates), len(spared))
    while True:
        with engine.connect() as connection:
            unfiled = frozenset(purging.unfiled_before(connection, cutoff, _MESSAGES_AT_ONCE))
            plan = make_plan(connection, site, (), condemned=unfiled)
        if not plan.fates:
            return
        carry_out(engine, site, plan, grounds)
        yield Progress(0, len(plan.fates))
