"""A blocking client for one FHIR server. It may be shared by threads, and talks to no other host."""

import threading
import time
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from urllib.parse import quote, urlencode

import httpx

from connectors.fhir.rest.auth import Credentials
from connectors.fhir.rest.capabilities import Capabilities, read_capabilities
from connectors.fhir.rest.replies import FhirError, Reply, refusal
from connectors.fhir.rest.resources import Json, canonical, part, reference_to, text
from connectors.fhir.rest.transport import Transport, origin, resolved
from connectors.fhir.settings import Server
from mappers.errors import SettingsError
from mappers.fhir.addresses import address, normal_base

FHIR_JSON = "application/fhir+json"
_REDIRECTS = (301, 302, 303, 307, 308)
_MOST_TRIES = 6
_STATEMENT_SECONDS = 3600


class FhirClient:
    """`scope` is asked for unless the settings name one. A read that is told to come back within
    `patience` seconds waits and tries again; any other failure is the caller's to retry."""

    def __init__(self, server: Server, scope: str = "", patience: float = 0) -> None:
        if server.base_url is None:
            raise SettingsError("this FHIR source has no base_url, so nothing can be asked of it")
        self.base_url = normal_base(server.base_url)
        self._base = httpx.URL(self.base_url + "/")
        self._patience = patience
        self._transport = Transport(server)
        self._credentials = Credentials(server, self._base, self._transport, scope)
        self._closed = threading.Event()
        self._capabilities: tuple[float, Capabilities] | None = None

    def capabilities(self) -> Capabilities:
        if self._capabilities is None or time.monotonic() > self._capabilities[0]:
            what = "the request for its CapabilityStatement"
            try:
                statement = self.request("GET", "metadata", what).json(what)
            except FhirError as error:
                # No result is at fault, so none should be given up on.
                raise FhirError("transient", str(error), error.retry_after, error.status) from None
            if statement.get("resourceType") != "CapabilityStatement":
                raise FhirError("transient", "base_url/metadata is not a FHIR R4 CapabilityStatement")
            self._capabilities = time.monotonic() + _STATEMENT_SECONDS, read_capabilities(statement)
        return self._capabilities[1]

    def read(self, reference: str) -> Json:
        kind = reference.partition("/")[0]
        what = f"a read of {kind}"
        resource = self.request("GET", reference, what).json(what)
        if resource.get("resourceType") != kind or not reference_to(resource):
            raise FhirError("permanent", f"the reply to {what} is not a {kind} with an id")
        return resource

    def read_if_there(self, reference: str) -> Json | None:
        try:
            return self.read(reference)
        except FhirError as error:
            if error.status in (404, 410):
                return None
            raise

    def write(
        self, method: str, path: str, resource: Json, headers: Mapping[str, str] = {}
    ) -> tuple[int, str]:
        """The status, and the "Type/id" that the server says it wrote, if it says."""
        kind = resource["resourceType"]
        what = f"a write of {kind}"
        headers = {"Content-Type": FHIR_JSON, "Prefer": "return=representation", **headers}
        reply = self.request(method, path, what, headers, canonical(resource))
        link = reply.headers.get("Location") or reply.headers.get("Content-Location", "")
        # Some servers give the path from the host's root, which is no FHIR reference.
        found = address("/".join(link.partition("/_history/")[0].split("/")[-2:]))
        if found and found.type == kind:
            return reply.status, found.relative
        try:
            written = reply.json(what)
        except FhirError:
            if reply.body.lstrip().startswith(b"<") and "html" in reply.headers.get("Content-Type", ""):
                raise FhirError("unknown", f"the reply to {what} is a web page") from None
            written = {}
        return reply.status, reference_to(written) if written.get("resourceType") == kind else ""

    def replace(self, stored: Json, resource: Json) -> None:
        """Updates a resource, unless it has changed since `stored` was read."""
        version = text(part(stored, "meta"), "versionId")
        headers = {"If-Match": f'W/"{quote(version)}"'} if version else {}
        self.write("PUT", reference_to(stored), resource | {"id": text(stored, "id")}, headers)

    def request(
        self, method: str, link: str, what: str, headers: Mapping[str, str] = {}, body: bytes | None = None
    ) -> Reply:
        """A successful reply. `what` names the request in errors, since its URL must not."""
        with self.stream(method, link, what, headers, body) as response:
            return self._transport.read(response, what)

    @contextmanager
    def stream(
        self,
        method: str,
        link: str,
        what: str,
        headers: Mapping[str, str] = {},
        body: bytes | None = None,
        *,
        signed: bool = True,
        other_hosts: Iterable[str] = (),
    ) -> Iterator[httpx.Response]:
        allowed = {origin(self._base), *(origin(httpx.URL(host)) for host in other_hosts)}
        url = resolved(self._base, link, f"the address of {what}")
        renewed = False
        for tries_left in reversed(range(_MOST_TRIES)):
            if origin(url) not in allowed:
                place = f"{url.scheme}://{url.netloc.decode()}"
                raise FhirError("permanent", f"{what} leads to {place}, which the settings do not name")
            if self._closed.is_set():
                raise FhirError("transient", "chartrisk is stopping")
            authorization = self._credentials.header() if signed else None
            # HAPI answers a repeated search from a cache unless it is told not to.
            sent = {"Accept": FHIR_JSON, "Cache-Control": "no-cache", **headers}
            if authorization:
                sent["Authorization"] = authorization
            with self._transport.open(method, url, sent, body, what) as response:
                if response.is_success:
                    yield response
                    return
                reply = self._transport.read(response, what)
            error = refusal(reply, what, writing=method != "GET")
            wait = 1.0 if error.retry_after is None and reply.status == 429 else error.retry_after
            if reply.status == 401 and signed and not renewed and self._credentials.forget(authorization):
                renewed = True
            elif method != "GET" or not tries_left:
                break
            elif reply.status in _REDIRECTS and "Location" in reply.headers:
                onward = resolved(url, reply.headers["Location"], f"the redirect of {what}")
                signed, url = signed and origin(onward) == origin(url), onward
            elif error.failure == "transient" and wait is not None and wait < self._patience:
                self.pause(wait)
            else:
                break
        raise error

    def holds(self, link: str) -> bool:
        """Whether a URL lies under base_url, and not merely on its host."""
        url = resolved(self._base, link, "the address")
        below = url.path.lower().startswith(self._base.path.lower())
        return origin(url) == origin(self._base) and below and ".." not in url.path and "\\" not in url.path

    def pause(self, seconds: float) -> None:
        """Sleeps, until the client is closed at the latest."""
        self._closed.wait(seconds)

    def close(self) -> None:
        self._closed.set()
        self._transport.close()


def query(parameters: Mapping[str, str]) -> str:
    return urlencode(parameters, quote_via=quote)
