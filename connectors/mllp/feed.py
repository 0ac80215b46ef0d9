"""The settings of one HL7 v2 feed."""

from datetime import UTC, tzinfo
from ipaddress import ip_network
from pathlib import Path
from typing import Annotated, Literal, Self
from zoneinfo import ZoneInfo

from msgspec import Meta
from msgspec.structs import replace

from connectors.mllp.tls import ServerTls
from mappers.hl7.ack import AckMode
from mappers.task import Section

Positive = Annotated[float, Meta(gt=0, le=1e9)]


class Feed(Section, frozen=True, kw_only=True):
    # Without one the feed has no listener. 0 takes any free port.
    port: Annotated[int, Meta(ge=0, le=65535)] | None = None
    host: Annotated[str, Meta(min_length=1)] = "127.0.0.1"
    # Addresses or networks, such as "10.1.0.0/16". Empty admits all.
    allowed_senders: tuple[str, ...] = ()
    tls: ServerTls | None = None
    ack_mode: AckMode = "standard"

    # A folder to take files from, each once it has not changed for `settle_seconds`.
    folder: Annotated[str, Meta(min_length=1)] | None = None
    settle_seconds: Annotated[float, Meta(ge=0, le=1e9)] = 5

    # What to assume where a message does not say.
    timezone: str = "UTC"
    charset: str = "utf-8"
    decimal_mark: Literal[".", ","] | None = None
    default_authority: str | None = None
    strict: bool = False
    # After this long with no message, the feed counts as down.
    quiet_minutes: Positive | None = None

    # Postgres holds up to 1 GB in a field, which a dump doubles.
    max_message_bytes: Annotated[int, Meta(ge=1, le=256 * 2**20)] = 32 * 2**20
    max_segments: Annotated[int, Meta(ge=1)] = 100_000
    max_connections: Annotated[int, Meta(ge=1)] = 256
    # How long a sender may be silent between messages, and in the middle of one.
    max_idle_seconds: Positive = 24 * 3600
    max_stall_seconds: Positive = 60

    def __post_init__(self) -> None:
        try:
            _ = self.zone
        except (KeyError, ValueError, OSError):
            raise ValueError(f'timezone "{self.timezone}" is not an IANA name like "Asia/Shanghai"') from None
        if not _extends_ascii(self.charset):
            raise ValueError(f'charset "{self.charset}" cannot be used: try "utf-8", "latin-1" or "gb18030"')
        for sender in self.allowed_senders:
            try:
                ip_network(sender)
            except ValueError as error:
                raise ValueError(f'allowed_senders: {error}; write "10.1.2.3" or "10.1.0.0/16"') from None

    @property
    def zone(self) -> tzinfo:
        return UTC if self.timezone == "UTC" else ZoneInfo(self.timezone)

    def within(self, site: Path) -> Self:
        """The same feed with its relative paths counted from the site folder."""
        return replace(
            self, folder=self.folder and str(site / self.folder), tls=self.tls and self.tls.within(site)
        )


def _extends_ascii(charset: str) -> bool:
    # The frame bytes and the header are read before anything is decoded.
    sample = "\x0bMSH|^~\\&|\r"
    try:
        return sample.encode().decode(charset, "replace") == sample
    except (LookupError, ValueError):
        return False
