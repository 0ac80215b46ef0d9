"""The authorization code flow with PKCE and an ID token, as OpenID Connect and SMART App Launch share it."""

import secrets
import time
from base64 import b64encode, urlsafe_b64encode
from collections.abc import Mapping
from hashlib import sha256
from typing import Any
from urllib.parse import quote_plus

import httpx
from msgspec import Struct, field

from connectors.fhir.rest.keys import assertion
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.resources import Json, text
from connectors.fhir.rest.transport import origin, resolved
from connectors.oauth.exchange import RefusedError, UnavailableError, fetch
from connectors.oauth.settings import Provider
from connectors.oauth.tokens import Keys, verified

_DISCOVERY_SECONDS = 3600
_ENDPOINTS = ("authorization_endpoint", "token_endpoint", "jwks_uri")


def _random() -> str:
    return secrets.token_urlsafe(32)


class Attempt(Struct, frozen=True):
    """The secrets of one sign-in, which only the browser that began it holds."""

    state: str = field(default_factory=_random)
    nonce: str = field(default_factory=_random)
    verifier: str = field(default_factory=_random)


class Grant(Struct, frozen=True):
    # Of the ID token.
    claims: dict[str, Any]
    # The token endpoint's whole answer, where SMART puts the patient.
    answer: Json


class CodeFlow:
    """With a `fhir_url`, the endpoints are those of that server's SMART configuration."""

    def __init__(self, provider: Provider, redirect_uri: str, fhir_url: str | None = None) -> None:
        self._provider, self._redirect_uri, self._fhir_url = provider, redirect_uri, fhir_url
        # Each provider has its own redirect URI, so an attempt that names it cannot end at another.
        self.name = sha256(redirect_uri.encode()).hexdigest()[:16]
        self._discovered: Json = {}
        self._discover_at = float("-inf")
        self._keys = Keys(lambda: fetch(provider.reach, self._endpoint("jwks_uri"), "the request for keys"))

    def authorization_url(self, attempt: Attempt, **extra: str) -> str:
        challenge = urlsafe_b64encode(sha256(attempt.verifier.encode()).digest()).rstrip(b"=").decode()
        query = {
            "response_type": "code",
            "client_id": self._provider.client_id,
            "redirect_uri": self._redirect_uri,
            "scope": self._provider.scope,
            "state": attempt.state,
            "nonce": attempt.nonce,
            "code_challenge": challenge,
            "code_challenge_method": "S256",
        }
        return str(httpx.URL(self._endpoint("authorization_endpoint")).copy_merge_params(query | extra))

    def redeem(self, attempt: Attempt, callback: Mapping[str, str]) -> Grant:
        provider = self._provider
        # RFC 9207: a code from another provider must not be sent to this one.
        if callback.get("iss", provider.issuer) != provider.issuer:
            raise RefusedError("the answer came from another provider")
        if not callback.get("code"):
            raise RefusedError("the provider did not allow the sign-in")
        answer = self._ask_for_tokens(callback["code"], attempt.verifier)
        expected = {"iss": provider.issuer, "aud": provider.client_id, "nonce": attempt.nonce}
        claims = verified(text(answer, "id_token"), self._keys, "sub", **expected)
        if claims.get("azp", provider.client_id) != provider.client_id:
            raise RefusedError("the ID token was issued to another client")
        return Grant(claims, answer)

    def user_info(self, grant: Grant) -> Json:
        """The claims that some providers leave out of the ID token."""
        token = text(grant.answer, "access_token")
        if not (text(self._document(), "userinfo_endpoint") and token.isascii() and token.isprintable()):
            return {}
        headers = {"Authorization": f"Bearer {token}"}
        found = fetch(
            self._provider.reach, self._endpoint("userinfo_endpoint"), "the UserInfo request", headers
        )
        if found.get("sub") != grant.claims["sub"]:
            raise RefusedError("the provider's UserInfo is about another user")
        return found

    def _ask_for_tokens(self, code: str, verifier: str) -> Json:
        provider, url = self._provider, self._endpoint("token_endpoint")
        form = {
            "grant_type": "authorization_code",
            "code": code,
            "redirect_uri": self._redirect_uri,
            "code_verifier": verifier,
        }
        headers = {}
        if provider.secret:
            # RFC 6749, 2.3.1: both are form-encoded first.
            pair = f"{quote_plus(provider.client_id)}:{quote_plus(provider.secret.read())}"
            headers["Authorization"] = f"Basic {b64encode(pair.encode()).decode()}"
        elif provider.signing:
            form["client_assertion_type"] = "urn:ietf:params:oauth:client-assertion-type:jwt-bearer"
            form["client_assertion"] = assertion(provider.signing, url)
        else:
            form["client_id"] = provider.client_id
        return fetch(provider.reach, url, "the request for tokens", headers, form)

    def _endpoint(self, name: str) -> str:
        provider, link = self._provider, text(self._document(), name)
        if not link:
            raise UnavailableError(f"the provider's discovery document has no {name}")
        try:
            url = resolved(httpx.URL(f"{self._fhir_url or provider.issuer}/"), link, name)
        except FhirError as error:
            raise UnavailableError(str(error)) from None
        trusted = filter(None, (provider.issuer, self._fhir_url, *provider.other_hosts))
        if origin(url) not in {origin(httpx.URL(one)) for one in trusted}:
            raise UnavailableError(
                f"the provider's {name} is on {url.host}; to trust it, list it in other_hosts"
            )
        # An assertion's audience must be spelt as the server spells it.
        return link if httpx.URL(link).is_absolute_url else str(url)

    def _document(self) -> Json:
        if time.monotonic() < self._discover_at:
            return self._discovered
        document = self._well_known(self._fhir_url, "smart-configuration") if self._fhir_url else {}
        # Before version 2, SMART named its keys only in OpenID's document.
        if not all(text(document, name) for name in _ENDPOINTS):
            document = self._well_known(self._provider.issuer, "openid-configuration") | document
        if document.get("issuer", self._provider.issuer) != self._provider.issuer:
            raise UnavailableError("the provider's discovery document names another issuer than the settings")
        self._discovered, self._discover_at = document, time.monotonic() + _DISCOVERY_SECONDS
        return document

    def _well_known(self, base: str, name: str) -> Json:
        return fetch(
            self._provider.reach, f"{base.rstrip('/')}/.well-known/{name}", f"the request for {name}"
        )
