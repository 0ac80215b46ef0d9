"""The parts of a literal FHIR reference."""

import re
from functools import lru_cache

from msgspec import Struct

# FHIR limits an id to 64 characters, but Epic's are longer. No id is all dots or holds a character that
# would change the meaning of a URL built from it.
_ID = r"(?!\.+(?:/|\Z))[A-Za-z0-9._~:+=@-]{1,256}"
_VALID_ID = re.compile(_ID)
_LITERAL = re.compile(rf"(?:((?i:https?)://[^?#]+?)/|/)?([A-Z][A-Za-z]{{1,63}})/({_ID})(?:/_history/[^/]+)?")
_ORIGIN = re.compile(r"(https?)://([^/]*?)(:80|:443)?(/.*)?", re.IGNORECASE)
_DEFAULT_PORTS = {"http": ":80", "https": ":443"}
_LONGEST_URL = 2048


class Address(Struct, frozen=True, gc=False):
    # The server's base, or "" in a relative reference.
    base: str
    type: str
    id: str

    @property
    def relative(self) -> str:
        return f"{self.type}/{self.id}"


def is_id(text: str) -> bool:
    return _VALID_ID.fullmatch(text) is not None


def address(url: str) -> Address | None:
    """Reads "Type/id", with or without a base and a version."""
    found = _LITERAL.fullmatch(url) if len(url) <= _LONGEST_URL else None
    return Address(normal_base(found[1]) if found[1] else "", found[2], found[3]) if found else None


def base_of(full_url: str) -> str:
    """The server of a Bundle's entry, or "" if its fullUrl names none."""
    parts = full_url.partition("/_history/")[0].rsplit("/", 2)
    return normal_base(parts[0]) if "://" in parts[0] and len(full_url) <= _LONGEST_URL else ""


@lru_cache(maxsize=64)
def normal_base(url: str) -> str:
    """One spelling of a server's address: no final slash, no default port, the host in lower case."""
    found = _ORIGIN.fullmatch(url.rstrip("/"))
    if not found:
        return url.rstrip("/")
    scheme, host, port, path = found.groups("")
    scheme = scheme.lower()
    return f"{scheme}://{host.lower()}{'' if port == _DEFAULT_PORTS[scheme] else port}{path}"
