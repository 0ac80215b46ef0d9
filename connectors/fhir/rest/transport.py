"""HTTP within limits: TLS, time-outs and size. httpx's errors end here."""

import logging
import ssl
import time
from collections.abc import Iterator, Mapping
from contextlib import contextmanager

import httpx

from connectors.fhir.rest.replies import FhirError, Reply
from connectors.fhir.settings import Server
from mappers.errors import SettingsError

# A reply that trickles in never trips the time-out, so the whole of it gets this many time-outs.
_TIMEOUTS_A_REPLY = 10
_NOTHING_SENT = (httpx.ConnectError, httpx.ConnectTimeout, httpx.PoolTimeout, httpx.ProxyError)


class Transport:
    def __init__(self, server: Server) -> None:
        # These log URLs and headers, which hold identifiers.
        for name in ("httpx", "httpcore"):
            logging.getLogger(name).setLevel(logging.WARNING)
        self._server = server
        self._http = httpx.Client(
            verify=_tls(server),
            proxy=server.proxy,
            trust_env=False,
            timeout=server.timeout_seconds,
            headers={"User-Agent": "chartrisk"},
        )

    @contextmanager
    def open(
        self, method: str, url: httpx.URL, headers: Mapping[str, str], body: bytes | None, what: str
    ) -> Iterator[httpx.Response]:
        """One exchange, with the body left to be streamed. No redirect is followed."""
        try:
            with self._http.stream(method, url, headers=headers, content=body) as response:
                yield response
        except (httpx.HTTPError, httpx.InvalidURL, ssl.SSLError) as error:
            reason = f"{what} failed: {_cause(error)}"
            if method == "GET" or isinstance(error, _NOTHING_SENT):
                raise FhirError("transient", reason) from None
            # The server may still be at work on it, and a search would not yet show the result.
            wait = self._server.timeout_seconds if isinstance(error, httpx.TimeoutException) else None
            raise FhirError("unknown", reason, wait) from None

    def read(self, response: httpx.Response, what: str) -> Reply:
        deadline = time.monotonic() + _TIMEOUTS_A_REPLY * self._server.timeout_seconds
        body = bytearray()
        for chunk in response.iter_bytes():
            body += chunk
            if len(body) > self._server.max_bytes:
                limit = self._server.max_megabytes
                raise FhirError("permanent", f"the reply to {what} is over max_megabytes ({limit})")
            if time.monotonic() > deadline:
                raise httpx.ReadTimeout("the reply trickles")
        return Reply(response.status_code, response.headers, bytes(body))

    def close(self) -> None:
        self._http.close()


def origin(url: httpx.URL) -> tuple[str, str, int | None]:
    return url.scheme, url.host, url.port or {"http": 80, "https": 443}.get(url.scheme)


def resolved(base: httpx.URL, link: str, what: str) -> httpx.URL:
    try:
        url = base.join(link)
    except (httpx.InvalidURL, ValueError):
        url = None
    if url is None or url.userinfo:
        raise FhirError("permanent", f"{what} is not a usable URL")
    return url


def _tls(server: Server) -> ssl.SSLContext:
    context = ssl.create_default_context()
    try:
        if server.ca_file:
            context.load_verify_locations(server.ca_file)
    except OSError:
        raise SettingsError(f"ca_file: {server.ca_file} cannot be read as PEM certificates") from None
    try:
        if server.certificate_file:
            # With no password given, OpenSSL would wait for one at the terminal.
            context.load_cert_chain(server.certificate_file, server.certificate_key_file, password="")
    except OSError:
        raise SettingsError(
            f"certificate_file: {server.certificate_file} cannot be read as a PEM certificate with its"
            " unencrypted key, there or in certificate_key_file"
        ) from None
    return context


def _cause(error: Exception) -> str:
    if isinstance(error, httpx.TimeoutException):
        return "no answer within timeout_seconds"
    if "CERTIFICATE_VERIFY_FAILED" in str(error):
        return "the server's certificate is not trusted for this host name; name a private CA in ca_file"
    if "SSL" in str(error):
        return "TLS was refused; the server may want a client certificate (certificate_file)"
    if isinstance(error, _NOTHING_SENT):
        return "the server cannot be reached"
    return f"the connection broke ({type(error).__name__})"
