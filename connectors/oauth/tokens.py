"""Checks a JWT against the keys that the site configured. Nothing in a token says where keys come from."""

import threading
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, cast

from joserfc import jws, jwt
from joserfc.errors import ExpiredTokenError, JoseError
from joserfc.jwk import Key, KeySet, KeySetSerialization

from connectors.fhir.rest.resources import Json, parse, parts
from connectors.oauth.exchange import RefusedError, UnavailableError
from mappers.errors import UnreadableError

# For an issuer whose clock differs from ours.
LEEWAY_SECONDS = 30
_ALGORITHMS = [f"{family}{bits}" for family in ("RS", "PS", "ES") for bits in (256, 384, 512)]
# RFC 7515 has unknown header parameters ignored, unless they are marked critical.
_REGISTRY = jws.JWSRegistry(algorithms=_ALGORITHMS, strict_check_header=False)
_KEYS_LAST_SECONDS = 300
_SECONDS_BETWEEN_FETCHES = 5
_MALFORMED = (JoseError, ValueError, TypeError, KeyError, AttributeError, RecursionError, UnreadableError)


class Keys:
    """An issuer's public keys, read again when they are old or a token names one that they lack."""

    def __init__(self, load: Callable[[], Json], clock: Callable[[], float] = time.monotonic) -> None:
        self._load, self._clock = load, clock
        self._lock = threading.Lock()
        self._keys: list[Key] = []
        self._loaded_at = self._tried_at = float("-inf")

    def named(self, key_id: object) -> Key:
        if key := self._fresh(key_id):
            return key
        with self._lock:
            # Anyone can send a made-up key id, which must not turn into a flood at the issuer.
            if self._clock() - self._tried_at >= _SECONDS_BETWEEN_FETCHES:
                try:
                    self._keys, self._loaded_at = _signing_keys(self._load()), self._clock()
                finally:
                    self._tried_at = self._clock()
        if self._are_old():
            raise UnavailableError("the issuer's keys could not be read")
        if key := self._fresh(key_id):
            return key
        raise RefusedError("the token is not signed with a key of its issuer")

    def _are_old(self) -> bool:
        return self._clock() - self._loaded_at > _KEYS_LAST_SECONDS

    def _fresh(self, key_id: object) -> Key | None:
        found = [key for key in self._keys if key_id in (None, key.kid)]
        return found[0] if len(found) == 1 and not self._are_old() else None


def _signing_keys(document: Json) -> list[Key]:
    usable = [
        key for key in parts(document, "keys") if key.get("kty") in ("RSA", "EC") and key.get("use") != "enc"
    ]
    try:
        return KeySet.import_key_set(cast(KeySetSerialization, {"keys": usable})).keys
    except _MALFORMED:
        raise UnavailableError("the issuer's keys are not a JWK set of RSA or EC keys") from None


def read_key_file(path: str) -> Json:
    try:
        return parse(Path(path).read_bytes())
    except (OSError, UnreadableError):
        raise UnavailableError(f"jwks_file: {path} cannot be read as JSON") from None


def unverified(token: str) -> Json:
    """What a token claims, only for choosing whose keys to check it with."""
    try:
        return parse(jws.extract_compact(token.encode(), registry=_REGISTRY).payload)
    except _MALFORMED:
        raise RefusedError("the token is not a JWT") from None


def verified(token: str, keys: Keys, *also_required: str, **expected: str) -> dict[str, Any]:
    """The claims of a token that is signed, in date, and has each expected value."""
    options: dict[str, Any] = {name: {"essential": True} for name in ("exp", "iat", *also_required)}
    options |= {name: {"essential": True, "value": value} for name, value in expected.items()}
    try:
        claims = jwt.decode(
            token, lambda signed: keys.named(signed.headers().get("kid")), registry=_REGISTRY
        ).claims
    except _MALFORMED:
        raise RefusedError("the token has no valid signature by an allowed algorithm") from None
    try:
        jwt.JWTClaimsRegistry(leeway=LEEWAY_SECONDS, **options).validate(claims)
    except ExpiredTokenError:
        raise RefusedError("the token has expired") from None
    except _MALFORMED as error:
        raise RefusedError(f"the token's {getattr(error, 'claim', 'content')} is missing or wrong") from None
    return claims
