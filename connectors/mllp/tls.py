"""TLS settings for both ends of a connection. Each setting is the path of a PEM file."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Self

from msgspec.structs import asdict, replace

from mappers.errors import SettingsError
from mappers.task import Section

if TYPE_CHECKING:
    from ssl import SSLContext


class _Files(Section, frozen=True, kw_only=True):
    def within(self, site: Path) -> Self:
        return replace(self, **{name: str(site / path) for name, path in asdict(self).items() if path})


class ServerTls(_Files, frozen=True, kw_only=True):
    certificate: str
    # Not needed if the certificate's file holds it.
    key: str | None = None
    # If set, a sender must show a certificate that this authority issued.
    client_ca: str | None = None

    def context(self) -> "SSLContext":
        import ssl

        context = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
        _load_certificate(context, self.certificate, self.key)
        if self.client_ca is not None:
            context.verify_mode = ssl.CERT_REQUIRED
            with _loading(f"tls.client_ca {self.client_ca}"):
                context.load_verify_locations(self.client_ca)
        return context


class ClientTls(_Files, frozen=True, kw_only=True):
    # The authority that issued the receiver's certificate. By default, those that the system trusts.
    ca: str | None = None
    # Ours, for a receiver that asks for one.
    certificate: str | None = None
    key: str | None = None

    def __post_init__(self) -> None:
        if self.key and not self.certificate:
            raise ValueError("a key needs its certificate")

    def context(self) -> "SSLContext":
        import ssl

        with _loading(f"tls.ca {self.ca}"):
            context = ssl.create_default_context(cafile=self.ca)
        if self.certificate:
            _load_certificate(context, self.certificate, self.key)
        return context


def _load_certificate(context: "SSLContext", certificate: str, key: str | None) -> None:
    with _loading(f"tls.certificate {certificate} with the unencrypted key in {key or certificate}"):
        # Given no password, OpenSSL would wait for one at the terminal.
        context.load_cert_chain(certificate, key, password="")


@contextmanager
def _loading(what: str) -> Iterator[None]:
    try:
        yield
    except OSError as error:
        raise SettingsError(f"cannot load {what}: {error.strerror}") from None
