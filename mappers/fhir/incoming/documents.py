"""A DocumentReference or a DiagnosticReport as a note."""

import json
from base64 import b64decode
from collections.abc import Sequence
from typing import Any

from mappers.attachments import attachment_text
from mappers.errors import UnreadableError
from mappers.facts import VOID, Note, Status
from mappers.fhir.addresses import Address
from mappers.fhir.decoding import storable
from mappers.fhir.incoming.entries import Entry
from mappers.fhir.incoming.filing import Outcome, is_restricted, result_status
from mappers.fhir.incoming.findings import file_finding
from mappers.fhir.incoming.observations import Result, culture_named, map_culture
from mappers.fhir.incoming.parsing import resource
from mappers.fhir.incoming.references import bounded, located
from mappers.fhir.incoming.resources import Attachment, Binary, DiagnosticReport, DocumentReference

# Renditions say the same thing, and the plainer ones lose the least on the way to text.
_PREFERRED_TYPES = ("text/plain", "html", "rtf", "xml", "pdf")
_DOCUMENT_STATUSES: dict[str, Status | None] = {
    "": None,
    "current": None,
    "superseded": "cancelled",
    "entered-in-error": "entered-in-error",
}


class AttachmentPendingError(UnreadableError):
    """The text is at a URL, and will come in a later message."""


def attachment_urls(resource: dict[str, Any]) -> list[str]:
    """The URLs of the attachments that a resource does not itself hold, the best rendition first."""
    attachments = _best_first(_attachments(storable(json.dumps(resource).encode())))
    return list(dict.fromkeys(each.url for each in attachments if _is_remote(each)))


def _attachments(raw: bytes) -> Sequence[Attachment]:
    try:
        found = resource(raw)
    except UnreadableError:
        return ()
    if isinstance(found, DocumentReference):
        return [content.attachment for content in found.content]
    return found.presented_form if isinstance(found, DiagnosticReport) else ()


def map_document(entry: Entry, found: DocumentReference, outcome: Outcome) -> None:
    if (state := found.status.strip().lower()) not in _DOCUMENT_STATUSES:
        raise UnreadableError("the status is not one that FHIR defines")
    status = _DOCUMENT_STATUSES[state] or result_status(found.doc_status or "final")
    attachments = _best_first([content.attachment for content in found.content])
    subject = outcome.references.patient(entry, found.subject)
    visit = next(
        filter(None, (outcome.references.visit(entry, each) for each in found.context.encounter)), None
    )
    creation = next((each.creation for each in attachments if each.creation), "")
    service = found.context.period
    # A note is no newer than the care that it describes, however late it was filed.
    written = outcome.start(creation or found.date, "the document's date")
    ended = outcome.end(service.end, "context.period")
    observed = min(filter(None, (written, ended)), default=None) or outcome.start(
        service.start, "context.period"
    )
    clinical = outcome.end(creation or service.end or service.start, "the document's date")
    issued = outcome.end(found.date, "date")
    filing = outcome.filing(entry, subject, visit, issued=issued, clinical=clinical, status=status)
    observed = observed or outcome.updated(entry) or (filing["released_at"] if status in VOID else None)
    if observed is None:
        raise UnreadableError("the document has no date")
    related = {} if status == "entered-in-error" else _related(entry, found, outcome)
    outcome.facts.append(
        Note(
            key=outcome.key(entry),
            codes=(*found.type.codes(), *(code for each in found.category for code in each.codes())),
            title=found.type.words() or found.description or next((each.title for each in attachments), ""),
            text=None if status in VOID else _text(entry, attachments, outcome),
            status=status,
            observed_at=observed,
            restricted=is_restricted(entry.labels.union(*(each.tokens() for each in found.security_label))),
            replaces=related.get("replaces"),
            appends_to=related.get("appends"),
            **filing,
        )
    )


def _related(entry: Entry, found: DocumentReference, outcome: Outcome) -> dict[str, str]:
    """The keys of the notes that this one replaces or appends to."""
    keys = {}
    for relation in reversed(found.relates_to):
        target = located(entry, relation.target.reference)
        if isinstance(target, Entry):
            keys[relation.code] = outcome.key(target)
        elif isinstance(target, Address):
            keys[relation.code] = f"{bounded(target.base) or outcome.context.source}|{target.relative}"
    return keys


def map_report(entry: Entry, found: DiagnosticReport, outcome: Outcome) -> None:
    """Its results are mapped as Observations. Here are its text and a culture's coded conclusions."""
    codes = found.code.codes()
    culture = culture_named(codes, outcome)
    cultured = found.conclusion_code if culture else ()
    if not (
        found.presented_form or found.conclusion.strip() or cultured or result_status(found.status) in VOID
    ):
        raise UnreadableError("the report has no text of its own: any results are separate Observations")
    filing, status, observed = file_finding(entry, found, outcome)
    key = outcome.key(entry)
    for index, conclusion in enumerate(cultured):
        result = Result(entry.where, f"{key}|{index}", codes, status, observed, filing)
        map_culture(culture or "", conclusion.codes(), result, outcome)
    text = "" if status in VOID else _report_text(entry, found, outcome)
    if text or status in VOID:
        outcome.facts.append(
            Note(
                key=key,
                codes=(*codes, *(code for each in found.category for code in each.codes())),
                title=found.code.words(),
                text=text or None,
                status=status,
                observed_at=observed,
                restricted=is_restricted(entry.labels),
                **filing,
            )
        )


def _report_text(entry: Entry, found: DiagnosticReport, outcome: Outcome) -> str:
    conclusion, form = found.conclusion.strip(), ""
    try:
        form = _text(entry, _best_first(found.presented_form), outcome) if found.presented_form else ""
    except UnreadableError as error:
        if not conclusion:
            raise
        outcome.skip(entry.where, str(error))
    repeated = " ".join(conclusion.split()) in " ".join(form.split())
    return form if repeated else f"{form}\n{conclusion}".strip()


def _text(entry: Entry, renditions: Sequence[Attachment], outcome: Outcome) -> str:
    """The text of the first rendition that has any."""
    faults = []
    absent = False
    for attachment in renditions:
        held = located(entry, attachment.url) if attachment.url and not attachment.data else None
        binary = held.resource if isinstance(held, Entry) and isinstance(held.resource, Binary) else None
        if binary is None and _is_remote(attachment):
            absent = True
            continue
        try:
            return _read(binary.data if binary else attachment.data, _content_type(attachment, binary))
        except UnreadableError as error:
            faults.append(str(error))
    if absent and entry.id and not entry.server and not entry.scope.fetched:
        if not outcome.context.base_url:
            raise UnreadableError("the attachment is only a URL, and the source has no base_url to ask")
        outcome.references.want(Address("", entry.kind, entry.id))
        raise AttachmentPendingError("the attachment is only a URL, and is yet to be fetched")
    if absent:
        faults.append("the attachment is only a URL, and could not be fetched")
    raise UnreadableError(faults[0] if faults else "the document has no attachment")


def _content_type(attachment: Attachment, binary: Binary | None) -> str:
    """What was fetched knows best, unless its server named no real type or left out the character set."""
    declared, served = attachment.content_type, binary.content_type if binary else ""
    if served in ("", "application/octet-stream") or declared.startswith(served):
        return declared or "text/plain"
    return served


def _read(data: str, content_type: str) -> str:
    if not data:
        raise UnreadableError("the attachment has no content")
    try:
        # Senders wrap the lines and drop the padding.
        bare = "".join(data.split()).rstrip("=")
        content = b64decode(bare + "=" * (-len(bare) % 4), validate=True)
    except ValueError:
        raise UnreadableError("the attachment's data is not base64") from None
    if text := attachment_text(content, content_type).strip():
        return text
    raise UnreadableError("the attachment holds no text")


def _is_remote(attachment: Attachment) -> bool:
    return bool(attachment.url) and not attachment.data and not attachment.url.startswith(("#", "urn:"))


def _best_first(attachments: Sequence[Attachment]) -> list[Attachment]:
    def rank(attachment: Attachment) -> int:
        kind = attachment.content_type.lower()
        return next(
            (index for index, name in enumerate(_PREFERRED_TYPES) if name in kind), len(_PREFERRED_TYPES)
        )

    return sorted(attachments, key=rank)
