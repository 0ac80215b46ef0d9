"""The key pair of SMART Backend Services: we sign with one half, and the EHR is given the other."""

import os
import secrets
import time
from collections.abc import Iterable
from functools import lru_cache
from pathlib import Path
from typing import Any, Literal

from cryptography.exceptions import UnsupportedAlgorithm
from cryptography.hazmat.primitives.asymmetric import ec, rsa
from cryptography.hazmat.primitives.serialization import load_pem_private_key
from joserfc import jwt
from joserfc.jwk import ECKey, RSAKey

from connectors.fhir.settings import Server, Smart
from mappers.errors import SettingsError

Algorithm = Literal["RS384", "ES384"]

# SMART allows five minutes. The fifth is left for a server whose clock is behind ours.
_ASSERTION_SECONDS = 240


def generate_key(path: Path, algorithm: Algorithm = "RS384") -> dict[str, Any]:
    """Writes a new private key that only its owner can read, and returns the public JWK."""
    key = RSAKey.generate_key(3072) if algorithm == "RS384" else ECKey.generate_key("P-384")
    try:
        path.parent.mkdir(mode=0o700, parents=True, exist_ok=True)
        descriptor = os.open(path, os.O_WRONLY | os.O_CREAT | os.O_EXCL, 0o600)
    except OSError as error:
        raise SettingsError(f"no key was written to {path}: {error.strerror}") from None
    with os.fdopen(descriptor, "wb") as file:
        file.write(key.as_pem(private=True))
    return _public(key, algorithm, None)


def jwks(servers: Iterable[Server]) -> dict[str, Any]:
    """The public keys of those sources and destinations that sign in with SMART."""
    used = {(each.auth.key_file, each.auth.key_id): None for each in servers if isinstance(each.auth, Smart)}
    return {"keys": [_public(*_load(file), key_id) for file, key_id in used]}


def assertion(auth: Smart, token_url: str) -> str:
    key, algorithm = _load(auth.key_file)
    header = {"alg": algorithm, "kid": auth.key_id or key.thumbprint(), "typ": "JWT"}
    claims = {
        "iss": auth.client_id,
        "sub": auth.client_id,
        "aud": token_url,
        "exp": int(time.time()) + _ASSERTION_SECONDS,
        "jti": secrets.token_urlsafe(24),
    }
    return jwt.encode(header, claims, key, algorithms=[algorithm])


def _load(file: str) -> tuple[RSAKey | ECKey, Algorithm]:
    try:
        key = _private_key(Path(file).read_bytes())
    except (OSError, ValueError, TypeError, UnsupportedAlgorithm):
        raise SettingsError(f"key_file: {file} cannot be read as an unencrypted PEM private key") from None
    if isinstance(key, rsa.RSAPrivateKey) and key.key_size >= 2048:
        return RSAKey.import_key(key), "RS384"
    if isinstance(key, ec.EllipticCurvePrivateKey) and isinstance(key.curve, ec.SECP384R1):
        return ECKey.import_key(key), "ES384"
    raise SettingsError(f"key_file: {file} must hold an RSA key of at least 2048 bits, or a P-384 key")


# Checking an RSA key takes a tenth of a second, and anyone may ask for the JWK set.
@lru_cache(maxsize=16)
def _private_key(pem: bytes) -> object:
    return load_pem_private_key(pem, None)


def _public(key: RSAKey | ECKey, algorithm: Algorithm, key_id: str | None) -> dict[str, Any]:
    return {**key.as_dict(private=False), "kid": key_id or key.thumbprint(), "alg": algorithm, "use": "sig"}
