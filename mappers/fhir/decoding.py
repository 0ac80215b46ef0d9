"""JSON bytes to typed records, forgiving what real servers and editors add."""

import re
from codecs import BOM_UTF8
from typing import Any, TypeVar

import msgspec

from mappers.errors import UnreadableError

T = TypeVar("T")

# Postgres can store neither NUL nor half a surrogate pair, as left by a server that cut a note inside an
# emoji. Escaped backslashes and whole pairs are matched only to be stepped over.
_ESCAPES = re.compile(
    rb"\\\\|\\ud[89ab][0-9a-f]{2}\\ud[c-f][0-9a-f]{2}|(\\u0000|\\ud[89a-f][0-9a-f]{2})", re.IGNORECASE
)


def storable(raw: bytes) -> bytes:
    """The body without a byte order mark, and with the characters that Postgres refuses replaced."""
    raw = raw.removeprefix(BOM_UTF8)
    if b"\\" not in raw:
        return raw
    return _ESCAPES.sub(lambda found: rb"\ufffd" if found[1] else found[0], raw)


def decoded(raw: bytes | msgspec.Raw, decoder: msgspec.json.Decoder[T]) -> T:
    """Raises UnreadableError, whose text names a place and never a value."""
    try:
        try:
            return decoder.decode(raw)
        except msgspec.ValidationError:
            # FHIR forbids null, but many serialisers write it for an absent element.
            return decoder.decode(msgspec.json.encode(_without_nulls(msgspec.json.decode(raw))))
    except msgspec.ValidationError as error:
        fault = str(error).replace("`", "")
        raise UnreadableError(f"not the shape of a FHIR resource: {fault}") from None
    except msgspec.DecodeError as error:
        cause = "XML is not read, so ask for JSON" if bytes(raw).lstrip().startswith(b"<") else error
        raise UnreadableError(f"not FHIR JSON: {cause}") from None
    except UnicodeDecodeError:
        raise UnreadableError("not FHIR JSON: a string is not UTF-8") from None
    except RecursionError:
        raise UnreadableError("the JSON is nested too deeply") from None


def _without_nulls(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _without_nulls(each) for name, each in value.items() if each is not None}
    if isinstance(value, list):
        return [_without_nulls(each) for each in value if each is not None]
    return value
