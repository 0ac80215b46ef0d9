import threading

from sqlalchemy import Engine

from chartrisk.etl.scheduler import Job
from chartrisk.site import Site


def monitoring_jobs(site: Site, engine: Engine, stop: threading.Event) -> list[Job]:
    return []
