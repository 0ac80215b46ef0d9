"""Reads single resources that a message named but did not hold, with their attachments."""

import json
from base64 import b64encode
from collections.abc import Iterable
from contextlib import suppress

from msgspec import Struct
from msgspec.structs import replace

from connectors.fhir.incoming.source import Source, Store, deletion, inbound
from connectors.fhir.rest.client import FHIR_JSON, FhirClient
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.resources import Json, canonical, parse, text
from mappers.errors import UnreadableError
from mappers.fhir.addresses import address
from mappers.fhir.incoming import attachment_urls

# They are renditions of one document, the best first.
_MOST_ATTACHMENTS = 8
_WHAT = "a read of an attachment"


class Fetched(Struct, kw_only=True):
    """Each reference is in exactly one of `done`, `gone`, `refused` and `retry`."""

    done: list[str] = []
    gone: list[str] = []
    # Asking again will not help.
    refused: list[str] = []
    retry: list[str] = []
    retry_after: float | None = None
    # Why, for each that was not found, was refused, is to be retried, or was stored without an attachment.
    reasons: dict[str, str] = {}


def fetch(source: Source, references: Iterable[str], store: Store) -> Fetched:
    fetched = Fetched()
    away: FhirError | None = None
    for reference in dict.fromkeys(references):
        error = away or _fetch_one(source, reference, store, fetched)
        if error:
            fetched.reasons[reference] = str(error)
            (fetched.refused if error.failure == "permanent" else fetched.retry).append(reference)
            if error.failure != "permanent" and error.status != 500:
                away, fetched.retry_after = error, error.retry_after
    return fetched


def _fetch_one(source: Source, reference: str, store: Store, fetched: Fetched) -> FhirError | None:
    found = address(reference)
    if found is None or found.base not in ("", source.client.base_url):
        return FhirError("permanent", "the reference is not to a resource on this source")
    try:
        resource = source.client.read(found.relative)
    except FhirError as error:
        if error.status not in (404, 410):
            return error
        # Only 410 says that it was deleted. A 404 may be about this client's rights.
        if error.status == 410:
            store([deletion(source.name, found)])
        else:
            fetched.reasons[reference] = str(error)
        fetched.gone.append(reference)
        return None
    # Through plain JSON, since the mapper takes no Decimals.
    if urls := attachment_urls(json.loads(canonical(resource))):
        entries = [{"fullUrl": f"{source.client.base_url}/{found.relative}", "resource": resource}]
        for url in urls[:_MOST_ATTACHMENTS]:
            try:
                entries.append({"fullUrl": url, "resource": _attachment(source.client, url)})
            except FhirError as error:
                if error.failure != "permanent":
                    return error
                fetched.reasons[reference] = str(error)
        resource = {"resourceType": "Bundle", "type": "collection", "entry": entries}
    store([replace(inbound(source.name, resource), control_id=found.id, type=found.type)])
    fetched.done.append(reference)
    return None


def _attachment(client: FhirClient, url: str) -> Json:
    """A Binary, whether the server answers with one or with the document itself."""
    # Whoever writes a document chooses this URL.
    if not client.holds(url):
        raise FhirError("permanent", "an attachment's URL is not under base_url")
    reply = client.request("GET", url, _WHAT, {"Accept": f"{FHIR_JSON}, */*;q=0.8"})
    content_type = reply.headers.get("Content-Type", "application/octet-stream")
    answer = {}
    if "json" in content_type.lower():
        with suppress(UnreadableError):
            answer = parse(reply.body)
    if answer.get("resourceType") == "Binary":
        content_type, data = text(answer, "contentType"), text(answer, "data")
    elif "resourceType" in answer:
        raise FhirError("permanent", f"the reply to {_WHAT} is a resource other than a Binary")
    else:
        data = b64encode(reply.body).decode()
    return {"resourceType": "Binary", "contentType": content_type, "data": data}
