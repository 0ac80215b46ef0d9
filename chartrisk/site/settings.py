"""A site's etc/settings.toml."""

import os
import re
from collections.abc import Collection
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal

from msgspec import Meta
from msgspec.structs import replace

from chartrisk.ehr.settings import Ehr
from chartrisk.site.toml_files import convert, read_toml, require_known
from connectors.fhir.settings import FhirDestination, FhirSource, Secret, rooted
from connectors.mllp.feed import Feed
from connectors.mllp.sender import OruDestination
from connectors.mllp.tls import ServerTls
from connectors.ndjson import FileDestination
from mappers.errors import SettingsError
from mappers.task import Section

Kind = Literal["production", "test", "demo"]
Destination = FhirDestination | OruDestination | FileDestination

_DEFAULT_PORTS = {"MLLP": 2575, "HTTP": 8575}
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


class Http(Section, frozen=True, kw_only=True):
    host: str = "127.0.0.1"
    port: Annotated[int, Meta(ge=0, le=65535)]
    tls: ServerTls | None = None
    # Declares that a proxy in front of this port provides TLS.
    behind_proxy: bool = False

    def __post_init__(self) -> None:
        if not (
            self.tls or self.behind_proxy or self.host == "localhost" or ip_address(self.host).is_loopback
        ):
            raise ValueError("serving beyond loopback needs `tls`, or `behind_proxy = true`")


Interval = Annotated[float, Meta(gt=0, le=24 * 366)]


class Audit(Section, frozen=True, kw_only=True):
    # The chain's head is appended to a file here. The database's administrator should not reach it.
    anchor_folder: str = "anchors"
    anchor_hours: Interval = 1
    # A patient is purged this long after the last message about them. By default, never.
    retention_days: Annotated[float, Meta(gt=0)] | None = None


class Monitoring(Section, frozen=True, kw_only=True):
    every_hours: Interval = 6
    # Trains each task that has a live model again this often, giving a shadow model. By default, never.
    retrain_days: Annotated[float, Meta(gt=0)] | None = None


class Alerts(Section, frozen=True, kw_only=True):
    webhook: Secret | None = None
    quiet_minutes: Interval = 60
    queue_minutes: Interval = 5
    destination_minutes: Interval = 5
    check_seconds: Interval = 30
    repeat_hours: Interval = 24


class Settings(Section, frozen=True, kw_only=True):
    format: Literal[1] = 1
    kind: Kind = "production"
    language: str = "en"
    http: Http
    alerts: Alerts = Alerts()
    audit: Audit = Audit()
    monitoring: Monitoring = Monitoring()
    ehr: Ehr = Ehr()
    authorities: dict[str, str] = {}
    feeds: dict[str, Feed] = {}
    sources: dict[str, FhirSource] = {}
    destinations: dict[str, Destination] = {}

    def __post_init__(self) -> None:
        inbound = [*self.feeds, *self.sources, "operator"]
        for name in (*inbound, *self.destinations):
            if not _NAME.fullmatch(name):
                raise ValueError(
                    f"{name!r} is no name for a feed, source or destination: use letters, digits, _ and -"
                )
        if len({name.casefold() for name in inbound}) < len(inbound):
            raise ValueError('each feed and source needs a name of its own, other than "operator"')
        if len(set(self.authorities.values())) < len(self.authorities):
            raise ValueError("two authorities have one system, which would make their patients one")
        for authority, system in self.authorities.items():
            if not re.fullmatch(r"[a-z][a-z0-9+.-]*:\S+", system):
                raise ValueError(
                    f'authorities.{authority} must be a URI, such as "urn:oid:1.2.3" or "https://..."'
                )
        for name, destination in self.destinations.items():
            if isinstance(destination, FhirDestination) and destination.source:
                require_known(f"destinations.{name}.source", [destination.source], self.sources)

    def feed_named(self, name: str | None) -> str:
        return _one_of(self.feeds, name, "feed")

    def source_named(self, name: str | None) -> str:
        return _one_of(self.sources, name, "source")

    def quiet_minutes(self, name: str) -> float | None:
        inbound = self.feeds.get(name) or self.sources.get(name)
        return inbound.quiet_minutes if inbound else None


def _one_of(known: Collection[str], name: str | None, what: str) -> str:
    """Each has its own time zone and identifiers, so of several none is taken by default."""
    if name is not None:
        require_known(f"{what}s in etc/settings.toml", [name], known)
        return name
    if not known:
        raise SettingsError(f"The site has no {what}. Add a [{what}s.NAME] table to etc/settings.toml.")
    if len(known) > 1:
        raise SettingsError(f"Say with --{what} which of {', '.join(known)} the messages came from.")
    return next(iter(known))


def default_port(protocol: Literal["MLLP", "HTTP"]) -> int:
    variable = f"CHARTRISK_{protocol}_PORT"
    text = os.environ.get(variable, "").strip() or str(_DEFAULT_PORTS[protocol])
    if not (text.isascii() and text.isdigit() and int(text) < 65536):
        raise SettingsError(f"{variable} must be a port number.")
    return int(text)


def load_settings(folder: Path) -> Settings:
    path = folder / "etc" / "settings.toml"
    settings = convert(_with_ports(read_toml(path), path), Settings, path)
    destinations = settings.destinations or {"results": FileDestination()}
    return replace(
        settings,
        http=replace(settings.http, tls=settings.http.tls and settings.http.tls.within(folder)),
        alerts=rooted(settings.alerts, folder),
        audit=rooted(settings.audit, folder),
        ehr=settings.ehr.within(folder, settings.sources),
        feeds={name: feed.within(folder) for name, feed in settings.feeds.items()},
        sources={name: rooted(source, folder) for name, source in settings.sources.items()},
        destinations={
            name: one.within(folder) if isinstance(one, OruDestination) else rooted(one, folder)
            for name, one in destinations.items()
        },
    )


def _with_ports(table: dict[str, Any], path: Path) -> dict[str, Any]:
    """Fills in the default ports. Each named table is checked here, where an error can give its name."""
    convert(table.setdefault("http", {}), dict[str, Any], f"{path}, [http]")
    table["http"].setdefault("port", default_port("HTTP"))
    for group, shape in (("feeds", Feed), ("sources", FhirSource), ("destinations", Destination)):
        for name, one in convert(table.get(group, {}), dict[str, Any], f"{path}, [{group}]").items():
            convert(one, shape, f"{path}, [{group}.{name}]")  # type: ignore[arg-type]
    portless = [feed for feed in table.get("feeds", {}).values() if not feed.keys() & {"port", "folder"}]
    if len(portless) > 1:
        raise SettingsError(
            f"{path}: only one feed can have the default port. Give the others a `port` or a `folder`."
        )
    for feed in portless:
        feed["port"] = default_port("MLLP")
    return table
