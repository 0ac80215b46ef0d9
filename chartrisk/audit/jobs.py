"""The steward's jobs for the auditor: anchoring the chain, and retention."""

import threading
from datetime import timedelta
from pathlib import Path

import structlog
from sqlalchemy import Engine

from chartrisk.audit.anchors import anchor_head
from chartrisk.audit.purge.retention import apply_retention
from chartrisk.etl.periodic import periodic
from chartrisk.etl.scheduler import Job
from chartrisk.site.folder import Site
from mappers.errors import ChartriskError

log = structlog.get_logger()


def audit_jobs(site: Site, engine: Engine, stop: threading.Event | None = None) -> list[Job]:
    settings = site.settings.audit

    def anchor() -> None:
        with engine.connect() as connection:
            anchor_head(connection, Path(settings.anchor_folder))

    def retain() -> None:
        for progress in apply_retention(site, engine):
            log.info(
                "retention", patients=progress.patients, messages=progress.messages, spared=progress.spared
            )
            if stop and stop.is_set():
                raise ChartriskError("Retention was stopped, and will go on after the next start.")

    jobs = [periodic("anchor", timedelta(hours=settings.anchor_hours), engine, anchor)]
    if settings.retention_days:
        jobs.append(periodic("retention", timedelta(days=1), engine, retain))
    return jobs
