"""The steward's monitoring: a report on each model in use, and retraining where a site asks for it."""

import threading
from datetime import timedelta

import structlog
from msgspec.structs import asdict
from sqlalchemy import Engine, exc

from chartrisk.etl.periodic import periodic
from chartrisk.etl.scheduler import Job
from chartrisk.logs import describe
from chartrisk.monitoring.retraining import retrain
from chartrisk.site.folder import Site
from db import models, reports
from db.connection import clock
from mappers.prediction import Mode

log = structlog.get_logger()


def monitoring_jobs(site: Site, engine: Engine, stop: threading.Event) -> list[Job]:
    settings = site.settings.monitoring
    jobs = [periodic("monitor", timedelta(hours=settings.every_hours), engine, lambda: monitor(site, engine))]
    if settings.retrain_days:
        # A task that cannot be trained today is looked at again tomorrow, not a whole period later.
        interval = timedelta(days=min(settings.retrain_days, 1))
        jobs.append(periodic("retrain", interval, engine, lambda: retrain(site.reloaded(), engine, stop)))
    return jobs


def monitor(site: Site, engine: Engine) -> None:
    with engine.connect() as connection:
        in_use = models.versions_in_use(connection)
    site = site.reloaded()
    for (task, mode), version in sorted(in_use.items()):
        try:
            _store_report(site, engine, version, mode)
        except exc.OperationalError:
            raise
        except Exception as error:
            # One model's trouble must not leave the others unwatched.
            log.error("monitoring_failed", task=task, version=version, **describe(error))


def _store_report(site: Site, engine: Engine, version: str, mode: Mode) -> None:
    from chartrisk.monitoring.report import report

    with engine.begin() as connection:
        made = report(connection, site, version, mode, clock(connection))
        reports.save_report(connection, "monitoring", made.task, version, made)
    for finding in made.findings:
        log.warning("monitoring_finding", task=made.task, version=version, mode=mode, **asdict(finding))
