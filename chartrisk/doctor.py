"""Checks a site's set-up. Nothing is written to any other system."""

import errno
import os
import socket
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from pathlib import Path

from sqlalchemy import text

from chartrisk.database import open_database
from chartrisk.site.folder import Site
from chartrisk.site.settings import Destination
from connectors.fhir.doctor import Finding, check_destination, check_source
from connectors.fhir.settings import FhirDestination
from connectors.mllp.client import Client
from connectors.mllp.feed import Feed
from connectors.mllp.sender import OruDestination
from connectors.mllp.tls import ServerTls
from db import backlog, models
from db.facts import authorities_seen, authorities_without_adt
from mappers.errors import ChartriskError
from mappers.facts import Identifier
from mappers.identifiers import is_resource_identifier


def examine(site: Site) -> Iterator[tuple[str, Finding]]:
    settings = site.settings
    checks: dict[str, Callable[[], Iterable[Finding]]] = {
        "etc": lambda: [
            Finding(True, f"{len(site.tasks)} tasks and {len(site.catalogue.items)} lab items load")
        ],
        "database": partial(_database, site),
        "http": partial(_listener, settings.http.host, settings.http.port, settings.http.tls),
        **{f"feed {name}": partial(_feed, feed) for name, feed in settings.feeds.items()},
        **{
            f"source {name}": partial(check_source, name, source) for name, source in settings.sources.items()
        },
        **{
            f"destination {name}": partial(_destination, site, one)
            for name, one in settings.destinations.items()
        },
    }
    for part, check in checks.items():
        try:
            for finding in check():
                yield part, finding
        except ChartriskError as error:
            yield part, Finding(False, str(error))


def _database(site: Site) -> Iterator[Finding]:
    with open_database(site) as database, database.engine.connect() as connection:
        durable = connection.scalar(text("SHOW fsync")) == "on"
        live = sorted(task for task, mode in models.versions_in_use(connection) if mode == "live")
        stuck, seen = backlog.stuck(connection), authorities_seen(connection)
        apart = authorities_without_adt(connection)
    yield Finding(
        durable, f"it answers, with fsync {'on' if durable else 'off'}", "" if durable else "Turn it on."
    )
    if apart and len(apart) < len(seen):
        what = f"results come under authorities that no ADT message uses: {', '.join(apart[:10])}"
        yield Finding(
            True, what, "They are other patients. If they should not be, set the feed's default_authority."
        )
    if live:
        yield Finding(True, f"{', '.join(live)}: a model is live")
    else:
        yield Finding(
            True,
            "no model is live, so no result reaches a chart",
            "Run `chartrisk train`, then `models promote`.",
        )
    for name, count in stuck.items():
        if count:
            command = "messages --status failed" if name == "failed_messages" else "deliveries list"
            yield Finding(
                True, f"{name.replace('_', ' ')}: {count}", f"`chartrisk {command}` gives the reasons."
            )
    if any(isinstance(one, FhirDestination) for one in site.settings.destinations.values()):
        named = [name for name in seen if not is_resource_identifier(Identifier(name, ""))]
        if lacking := [name for name in named if site.authorities.system(name) is None]:
            what = f"these assigning authorities have no FHIR system: {', '.join(lacking[:10])}"
            yield Finding(len(lacking) < len(named), what, "Add those of record numbers to [authorities].")


def _listener(host: str, port: int | None, tls: ServerTls | None) -> Iterator[Finding]:
    if tls:
        tls.context()
        yield Finding(True, "its certificate and key load")
    if port is not None:
        try:
            socket.create_server(
                (host, port), family=socket.AF_INET6 if ":" in host else socket.AF_INET
            ).close()
            yield Finding(True, f"port {port} on {host} is free")
        except OSError as error:
            in_use = error.errno == errno.EADDRINUSE
            change = "That is right if `serve` is running." if in_use else "Change its host or port."
            yield Finding(in_use, f"port {port} on {host}: {os.strerror(error.errno or 0)}", change)


def _feed(feed: Feed) -> Iterator[Finding]:
    yield from _listener(feed.host, feed.port, feed.tls)
    if feed.folder:
        yield _folder(Path(feed.folder))
    advice = "Set `timezone` if the sender's clock is local." if feed.timezone == "UTC" else ""
    yield Finding(True, f"times with no offset are read as {feed.timezone}", advice)


def _destination(site: Site, destination: Destination) -> Iterator[Finding]:
    if isinstance(destination, FhirDestination):
        yield from check_destination(destination)
        if site.settings.feeds and not site.settings.authorities:
            yield Finding(
                True,
                "[authorities] is empty",
                "Patients from HL7 are held until their authority has a system.",
            )
    elif isinstance(destination, OruDestination):
        with Client(
            destination.host, destination.port, destination.timeout_seconds, destination.tls
        ) as client:
            client.connect()
        yield Finding(True, f"{destination.host} port {destination.port} takes a connection")
    else:
        folder = Path(destination.folder)
        yield _folder(next(one for one in (folder, *folder.parents) if one.exists()))


def _folder(folder: Path) -> Finding:
    if folder.is_dir() and os.access(folder, os.R_OK | os.W_OK | os.X_OK):
        return Finding(True, f"{folder} can be read and written")
    return Finding(False, f"{folder} is not a folder that can be read and written", "Make it, for this user.")
