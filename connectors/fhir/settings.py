"""The `[sources.NAME]` and `[destinations.NAME]` tables of a FHIR server."""

import os
from datetime import UTC, tzinfo
from ipaddress import ip_address
from pathlib import Path
from typing import Annotated, Any, Literal, TypeVar, get_args
from urllib.parse import urlsplit
from zoneinfo import ZoneInfo

from msgspec import Meta
from msgspec.structs import asdict, replace

from mappers.errors import SettingsError
from mappers.task import Hours, Section

S = TypeVar("S", bound=Section)
Seconds = Annotated[float, Meta(gt=0, le=7 * 24 * 3600)]
# In the order in which they are read, so that a patient tends to arrive before the results.
ResourceType = Literal[
    "Patient",
    "Encounter",
    "Observation",
    "DocumentReference",
    "DiagnosticReport",
    "Condition",
    "ServiceRequest",
]


class Secret(Section, frozen=True, kw_only=True):
    """Where a secret is kept. It is read at each use, so a new one in the file needs no restart."""

    env: str | None = None
    file: str | None = None

    def __post_init__(self) -> None:
        if bool(self.env) == bool(self.file):
            raise ValueError("a secret names either an environment variable (env) or a file (file)")

    def read(self) -> str:
        place = f"the file {self.file}" if self.file else f"the environment variable {self.env}"
        try:
            text = Path(self.file).read_text("utf-8-sig") if self.file else os.environ.get(self.env or "", "")
        except (OSError, UnicodeDecodeError):
            raise SettingsError(f"{place} cannot be read as UTF-8 text") from None
        if not (text := text.strip()) or not text.isprintable():
            raise SettingsError(f"{place} must hold a secret, on one line")
        return text


class Bearer(Section, frozen=True, kw_only=True, tag_field="kind", tag="bearer"):
    token: Secret


class Basic(Section, frozen=True, kw_only=True, tag_field="kind", tag="basic"):
    username: str
    password: Secret


class OAuth(Section, frozen=True, kw_only=True, tag_field="kind"):
    client_id: str
    # Unset, a source asks to read what it reads and a destination to write what it writes.
    scope: str | None = None
    # Unset, it is discovered, and must then be on the FHIR server's own host.
    token_url: str | None = None

    def __post_init__(self) -> None:
        if self.token_url is not None:
            _check_url("token_url", self.token_url, secret=True)


class ClientSecret(OAuth, frozen=True, kw_only=True, tag="client_secret"):
    secret: Secret
    send_as: Literal["header", "form"] = "header"


class Smart(OAuth, frozen=True, kw_only=True, tag="smart"):
    key_file: str
    # The `kid` that the server has on file. Unset, it is the one in our JWK set.
    key_id: str | None = None


class Server(Section, frozen=True, kw_only=True):
    """How to reach a FHIR server."""

    base_url: str | None = None
    auth: Bearer | Basic | ClientSecret | Smart | None = None
    ca_file: str | None = None
    certificate_file: str | None = None
    certificate_key_file: str | None = None
    proxy: str | None = None
    timeout_seconds: Seconds = 30
    max_megabytes: Annotated[int, Meta(ge=1, le=512)] = 64
    timezone: str | None = None

    def __post_init__(self) -> None:
        if self.base_url is not None:
            _check_url("base_url", self.base_url, secret=self.auth is not None)
        elif self.auth:
            raise ValueError("auth needs base_url")
        if self.proxy is not None:
            _check_url("proxy", self.proxy, secret=False)
            urls = (self.base_url, self.auth.token_url if isinstance(self.auth, OAuth) else None)
            if any(urlsplit(url).scheme != "https" for url in urls if url):
                raise ValueError("a proxy can read plain http, so base_url and token_url must be https")
        if self.certificate_key_file and not self.certificate_file:
            raise ValueError("certificate_key_file needs certificate_file")
        if self.timezone is not None:
            try:
                ZoneInfo(self.timezone)
            except (KeyError, ValueError, OSError):
                raise ValueError("timezone must be an IANA name, such as Europe/Paris") from None

    @property
    def zone(self) -> tzinfo:
        return ZoneInfo(self.timezone) if self.timezone else UTC

    @property
    def max_bytes(self) -> int:
        return self.max_megabytes << 20


class FhirSource(Server, frozen=True, kw_only=True):
    """A source with no base_url can only push to the hook or be imported."""

    # After this long without a resource the source counts as down.
    quiet_minutes: Annotated[float, Meta(gt=0)] | None = None
    resources: Annotated[tuple[ResourceType, ...], Meta(min_length=1)] = get_args(ResourceType)
    # Without it the hook admits nobody.
    hook_secret: Secret | None = None
    subscribe: Literal["off", "rest-hook", "topic"] = "off"
    # The root of our HTTP port as the server sees it.
    public_url: str | None = None
    topics: tuple[str, ...] = ()
    heartbeat_seconds: Annotated[int, Meta(ge=1, le=24 * 3600)] = 300
    poll: Literal["off", "last_updated", "census"] = "off"
    interval_seconds: Seconds = 60
    # A slow transaction can show an old timestamp late. One server documents delays of two minutes.
    overlap_seconds: Seconds = 300
    # How far the first poll reaches back, and a census poll before the start of a stay.
    lookback_hours: Hours = 24
    # A census poll asks for Observations by category, because Epic refuses to list them all.
    categories: Annotated[tuple[str, ...], Meta(min_length=1)] = ("laboratory", "vital-signs")
    export_group: str | None = None
    # Other places that the files of a bulk export may come from, such as "https://files.example.org".
    export_hosts: tuple[str, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        if self.base_url is None and (self.poll, self.subscribe) != ("off", "off"):
            raise ValueError("poll and subscribe need base_url")
        if self.subscribe != "off":
            if not (self.base_url and self.public_url and self.hook_secret):
                raise ValueError("subscribe needs public_url and hook_secret")
            # The hook's secret travels to the one inside a Subscription, and back to the other.
            _check_url("base_url", self.base_url, secret=True)
            _check_url("public_url", self.public_url, secret=True)
        if (self.subscribe == "topic") != bool(self.topics):
            raise ValueError('subscribe = "topic" and a list of topics go together')
        for host in self.export_hosts:
            _check_url("export_hosts", host, secret=True)


class FhirDestination(Server, frozen=True, kw_only=True, tag_field="kind", tag="fhir"):
    base_url: str
    resource: Literal["RiskAssessment", "Observation"] = "RiskAssessment"
    scale: Literal["percent", "fraction"] = "percent"
    # Observations accumulate, so one whose band has not changed goes out only after this long.
    repeat_hours: Hours = 4
    # The FHIR source that is this same server, whose inputs and Encounters can be cited by reference.
    source: str | None = None


def rooted(section: S, folder: Path) -> S:
    """The same settings, with each relative file name taken from the site's folder."""
    changes: dict[str, Any] = {}
    for name, value in asdict(section).items():
        if isinstance(value, Section):
            changes[name] = rooted(value, folder)
        elif value and name.rpartition("_")[2] in ("file", "folder"):
            changes[name] = str(folder / Path(value).expanduser())
    return replace(section, **changes)


def _check_url(name: str, url: str, *, secret: bool) -> None:
    try:
        parts = urlsplit(url)
        plain = parts.scheme in ("http", "https") and parts.port != 0 and url.split() == [url]
    except ValueError:
        plain = False
    if not (plain and parts.hostname) or parts.username is not None or parts.fragment:
        raise ValueError(f"{name} must be an http or https URL with no user name or password in it")
    if parts.query and name != "token_url":
        raise ValueError(f"{name} must have no query")
    if secret and parts.scheme != "https" and not _is_loopback(parts.hostname):
        raise ValueError(f"{name} must be https, because credentials travel to it")


def _is_loopback(host: str) -> bool:
    try:
        return ip_address(host).is_loopback
    except ValueError:
        return host == "localhost"
