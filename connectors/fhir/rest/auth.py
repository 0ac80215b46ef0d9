"""The Authorization header of one server, renewed when its token runs out."""

import threading
import time
from base64 import b64encode
from collections.abc import Callable
from contextlib import suppress
from urllib.parse import quote_plus, urlencode

import httpx

from connectors.fhir.rest.keys import assertion
from connectors.fhir.rest.replies import FhirError, Reply, retry_after
from connectors.fhir.rest.resources import Json, parts, text
from connectors.fhir.rest.transport import Transport, origin, resolved
from connectors.fhir.settings import Basic, Bearer, ClientSecret, Server, Smart
from mappers.errors import SettingsError

_WHAT = "the request for an access token"
# RFC 6749, 5.2. The description beside it is free text.
_OAUTH_ERRORS = ("invalid_request", "invalid_client", "invalid_grant", "unauthorized_client", "invalid_scope")
_USUAL_LIFETIME = 300


class Credentials:
    def __init__(self, server: Server, base: httpx.URL, transport: Transport, scope: str) -> None:
        self._auth = server.auth
        self._base = base
        self._transport = transport
        self._scope = scope
        self._lock = threading.Lock()
        self._header = ""
        self._renew_at = 0.0
        self._token_url = ""

    def header(self) -> str | None:
        """A failure here is always transient: nothing was written, and the results can wait for a fix."""
        try:
            match self._auth:
                case None:
                    return None
                case Bearer(token=token):
                    return _bearer(token.read())
                case Basic(username=username, password=password):
                    return _basic(username, password.read())
                case auth:
                    with self._lock:
                        if time.monotonic() >= self._renew_at:
                            self._renew(auth)
                        return self._header
        except (FhirError, SettingsError) as error:
            raise FhirError("transient", str(error), getattr(error, "retry_after", None)) from None

    def forget(self, header: str | None) -> bool:
        """Drops a token that the server refused, and says whether another can be had."""
        with self._lock:
            if header == self._header:
                self._renew_at = 0
        return isinstance(self._auth, ClientSecret | Smart)

    def _renew(self, auth: ClientSecret | Smart) -> None:
        self._token_url = self._token_url or auth.token_url or self._discover()
        form = {
            "grant_type": "client_credentials",
            "scope": self._scope if auth.scope is None else auth.scope,
        }
        headers = {"Accept": "application/json", "Content-Type": "application/x-www-form-urlencoded"}
        if isinstance(auth, Smart):
            form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            form["client_assertion"] = assertion(auth, self._token_url)
        elif auth.send_as == "form":
            form |= {"client_id": auth.client_id, "client_secret": auth.secret.read()}
        else:
            # RFC 6749, 2.3.1: both are form-encoded first.
            headers["Authorization"] = _basic(quote_plus(auth.client_id), quote_plus(auth.secret.read()))
        body = urlencode({name: value for name, value in form.items() if value}).encode()
        asked_at = time.monotonic()
        with self._transport.open("POST", httpx.URL(self._token_url), headers, body, _WHAT) as response:
            reply = self._transport.read(response, _WHAT)
        answer = _json_or_empty(reply)
        if reply.status != 200 or not text(answer, "access_token"):
            code = f" ({answer['error']})" if answer.get("error") in _OAUTH_ERRORS else ""
            reason = f"the server answered {reply.status}{code} and no token to {_WHAT}"
            raise FhirError("transient", reason, retry_after(reply))
        seconds = text(answer, "expires_in")
        lifetime = int(seconds) if seconds.isdecimal() and len(seconds) < 10 else _USUAL_LIFETIME
        self._header = _bearer(answer["access_token"])
        self._renew_at = asked_at + lifetime - min(30, lifetime / 10)

    def _discover(self) -> str:
        documents: dict[str, Callable[[Json], str]] = {
            ".well-known/smart-configuration": lambda document: text(document, "token_endpoint"),
            "metadata": _token_url_in_statement,
        }
        what = "the discovery of the token endpoint"
        for path, find in documents.items():
            headers = {"Accept": "application/json"}
            with self._transport.open("GET", self._base.join(path), headers, None, what) as response:
                link = find(_json_or_empty(self._transport.read(response, what)))
            if link:
                url = resolved(self._base, link, "the token endpoint")
                if origin(url) != origin(self._base):
                    raise SettingsError(f"the token endpoint is on {url.host}; to trust it, set token_url")
                # The assertion's audience must be spelt as the server spells it.
                return link if httpx.URL(link).is_absolute_url else str(url)
        raise SettingsError("the server names no token endpoint; set token_url")


def _token_url_in_statement(statement: Json) -> str:
    """Where servers older than SMART 2 name it."""
    for rest in parts(statement, "rest"):
        for security in parts(rest, "security"):
            for uris in parts(security, "extension"):
                for uri in parts(uris, "extension"):
                    if uri.get("url") == "token":
                        return text(uri, "valueUri")
    return ""


def _json_or_empty(reply: Reply) -> Json:
    with suppress(FhirError):
        return reply.json(_WHAT)
    return {}


def _bearer(token: str) -> str:
    header = f"Bearer {token}"
    if not (header.isascii() and header.isprintable()):
        raise SettingsError("a bearer token must be printable ASCII")
    return header


def _basic(username: str, password: str) -> str:
    return "Basic " + b64encode(f"{username}:{password}".encode()).decode()
