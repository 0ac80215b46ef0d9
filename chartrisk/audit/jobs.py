from sqlalchemy import Engine

from chartrisk.etl.scheduler import Job
from chartrisk.site import Site


def audit_jobs(site: Site, engine: Engine) -> list[Job]:
    return []
