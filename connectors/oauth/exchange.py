"""One request to an issuer or its FHIR server, for a small JSON document."""

from collections.abc import Mapping
from contextlib import closing
from urllib.parse import urlencode

import httpx

from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.resources import Json
from connectors.fhir.rest.transport import Transport
from connectors.fhir.settings import Server
from mappers.errors import ChartriskError


class RefusedError(ChartriskError):
    """A token or a sign-in that is not accepted."""


class UnavailableError(ChartriskError):
    """The issuer or its FHIR server gave no usable answer."""


def fetch(
    server: Server,
    url: str,
    what: str,
    headers: Mapping[str, str] | None = None,
    form: Mapping[str, str] | None = None,
) -> Json:
    """Follows no redirect, so nothing goes anywhere but to `url`."""
    headers = {"Accept": "application/json", **(headers or {})}
    method, body = "GET", None
    if form:
        method, body = "POST", urlencode(form).encode()
        headers["Content-Type"] = "application/x-www-form-urlencoded"
    try:
        with (
            closing(Transport(server)) as transport,
            transport.open(method, httpx.URL(url), headers, body, what) as response,
        ):
            reply = transport.read(response, what)
        if reply.status == 200:
            return reply.json(what)
    except FhirError as error:
        raise UnavailableError(str(error)) from None
    failure = RefusedError if form and reply.status in (400, 401) else UnavailableError
    raise failure(f"the server answered {reply.status} to {what}")


def read_patient(server: Server, base_url: str, patient_id: str, access_token: str) -> Json:
    if not (access_token and access_token.isascii() and access_token.isprintable()):
        raise UnavailableError("there is no usable access token for the Patient")
    headers = {"Accept": "application/fhir+json", "Authorization": f"Bearer {access_token}"}
    return fetch(server, f"{base_url}/Patient/{patient_id}", "the read of the Patient", headers)
