"""The parts of a running site. Each runs until it is told to stop, and imports only what it needs."""

import asyncio
import os
import threading
from collections.abc import Callable
from contextlib import ExitStack, closing

from chartrisk.database import Database
from chartrisk.site.folder import Site
from db.connection import Channel

# Called once, with the address of each port that the role listens on.
Ready = Callable[[dict[str, str]], None]

_SENDS_AT_ONCE = 4
# When the cores are all busy, a sender's wait for its ACK comes before work that is safely queued.
_BEHIND_ACKNOWLEDGEMENTS = 10
_BEHIND_EVERYTHING = 15


def listener(site: Site, database: Database, stop: threading.Event, ready: Ready) -> None:
    from connectors.mllp.listener import listen
    from db.inbox import Intake

    async def serve() -> None:
        intake, feeds = Intake(database.urls["engine"]), site.settings.feeds
        try:
            async with listen(feeds, intake.store) as ports:
                ready({f"feed {name}": f"{feeds[name].host}:{port}" for name, port in ports.items()})
                while not stop.is_set():
                    await asyncio.sleep(0.1)
        finally:
            await intake.close()

    asyncio.run(serve())


def web(site: Site, database: Database, stop: threading.Event, ready: Ready) -> None:
    from chartrisk.serving.web import serve_http

    serve_http(site, database.engine, stop, lambda address: ready({"http": address}))


def poller(site: Site, database: Database, stop: threading.Event, ready: Ready) -> None:
    from chartrisk.etl.scheduler import run_jobs
    from chartrisk.etl.sources import source_jobs

    with source_jobs(site, database.engine, stop) as jobs:
        ready({})
        run_jobs(jobs, database.urls["engine"], stop)


def mapper(site: Site, database: Database, stop: threading.Event, ready: Ready) -> None:
    from chartrisk.etl.mapping import Mapper
    from chartrisk.etl.scheduler import Job, run_jobs

    os.nice(_BEHIND_ACKNOWLEDGEMENTS)
    job = Job(name="map", step=Mapper(site, database.engine).run, woken_by=Channel.INBOX)
    ready({})
    run_jobs([job], database.urls["engine"], stop)


def scorer(site: Site, database: Database, stop: threading.Event, ready: Ready) -> None:
    from chartrisk.etl.scheduler import Job, run_jobs
    from chartrisk.etl.scoring import ChartScorer

    os.nice(_BEHIND_ACKNOWLEDGEMENTS)
    charts = ChartScorer(site, database.engine)
    charts.warm_up()
    ready({})
    run_jobs([Job(name="score", step=charts.run, woken_by=Channel.RESCORE)], database.urls["engine"], stop)


def sender(site: Site, database: Database, stop: threading.Event, ready: Ready) -> None:
    from chartrisk.etl.delivery import Courier, make_sender
    from chartrisk.etl.scheduler import Job, run_jobs
    from connectors.fhir.settings import FhirDestination

    with ExitStack() as stack:
        jobs = []
        for name, destination in site.settings.destinations.items():
            sending = stack.enter_context(closing(make_sender(destination, site.authorities)))
            courier = Courier(name, destination, sending, database.engine)
            for number in range(_SENDS_AT_ONCE if isinstance(destination, FhirDestination) else 1):
                jobs.append(Job(name=f"deliver {name} {number}", step=courier.run, woken_by=Channel.OUTBOX))
        ready({})
        run_jobs(jobs, database.urls["engine"], stop)


def steward(site: Site, database: Database, stop: threading.Event, ready: Ready) -> None:
    from chartrisk.alerts import Alerter
    from chartrisk.audit.jobs import audit_jobs
    from chartrisk.etl.scheduler import run_jobs
    from chartrisk.monitoring.jobs import monitoring_jobs

    os.nice(_BEHIND_EVERYTHING)
    ready({})
    run_jobs(
        [
            Alerter(site.settings, database.engine).job(),
            *audit_jobs(site, database.engine, stop),
            *monitoring_jobs(site, database.engine, stop),
        ],
        database.urls["engine"],
        stop,
    )


ROLES = {role.__name__: role for role in (listener, web, poller, mapper, scorer, sender, steward)}


def roles_needed(site: Site) -> list[str]:
    feeds, sources = site.settings.feeds.values(), site.settings.sources.values()
    idle = {
        "listener": all(feed.port is None for feed in feeds),
        "poller": not any(feed.folder for feed in feeds) and not any(source.base_url for source in sources),
    }
    return [role for role in ROLES if not idle.get(role)]
