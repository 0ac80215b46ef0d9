"""One FHIR body to facts: each resource in it is mapped, or skipped with the reason."""

from collections.abc import Callable
from contextlib import suppress
from operator import attrgetter
from typing import Any

from msgspec.structs import replace

from mappers.errors import UnreadableError
from mappers.facts import ALWAYS, Patient
from mappers.fhir.addresses import is_id
from mappers.fhir.decoding import storable
from mappers.fhir.incoming import resources
from mappers.fhir.incoming.care import map_condition, map_request
from mappers.fhir.incoming.documents import AttachmentPendingError, map_document, map_report
from mappers.fhir.incoming.encounters import map_encounter
from mappers.fhir.incoming.entries import Contents, Deletion, Entry
from mappers.fhir.incoming.filing import LAST, REVISED, Outcome, version_number
from mappers.fhir.incoming.findings import adopt_members
from mappers.fhir.incoming.observations import map_observation
from mappers.fhir.incoming.parsing import Unread, head
from mappers.fhir.incoming.patients import map_patient
from mappers.fhir.incoming.references import bounded, located
from mappers.fhir.incoming.retractions import retraction
from mappers.messages import Context, Mapped
from mappers.prediction import APPLICATION, NAMESPACE

_MAPPERS: dict[type, Callable[[Entry, Any, Outcome], None]] = {
    resources.Observation: map_observation,
    resources.DiagnosticReport: map_report,
    resources.DocumentReference: map_document,
    resources.Patient: map_patient,
    resources.Encounter: map_encounter,
    resources.Condition: map_condition,
    resources.ServiceRequest: map_request,
}
_NOT_DATA = {
    "Binary": "a Binary is read only as the attachment of a document or report",
    "OperationOutcome": "an OperationOutcome is a server's remark and holds no result",
    "Parameters": "Parameters, such as the status of a notification, hold no result",
    "SubscriptionStatus": "the status of a notification holds no result",
}
_OUR_SYSTEMS = (NAMESPACE, APPLICATION)
_MODIFIERS = attrgetter("modifier_extension")
_VOID = ("cancelled", "entered-in-error", "superseded", "revoked")


def describe(raw: bytes) -> tuple[str, str]:
    """The resource type and id, which is "" if there is none. Raises UnreadableError."""
    found = head(storable(raw))
    return found.resource_type, bounded(str(found.id))


def map_resource(raw: bytes, context: Context) -> Mapped:
    """Reads one resource or a Bundle of any type. Raises UnreadableError only if nothing can be read."""
    contents = Contents(storable(raw), context.base_url)
    outcome = Outcome(context)
    outcome.skips += contents.skips
    admitted = []
    for entry in contents.entries:
        if _admit(entry, outcome):
            found = entry.resource
            listing = isinstance(found, resources.Finding) and (found.result or found.has_member)
            inner = adopt_members(entry, outcome) if listing else []
            if found.contained:
                inner += _contained_subject(entry)
            admitted.append((entry, [each for each in inner if _admit(each, outcome)] if inner else inner))
    for entry, inner in admitted:
        _map(entry, inner, outcome)
    for deletion in contents.deletions:
        _delete(deletion, outcome)
    # Filed under the number, so that one id with two numbers holds the patient and moves no result.
    for number, alias in outcome.references.links:
        key = f"{context.source}|{alias}|link"
        outcome.facts.append(Patient(key=key, subject=number, identifiers=(alias,), released_at=ALWAYS))
    wanted = outcome.references.wanted
    return Mapped(facts=tuple(outcome.facts), skips=tuple(outcome.skips), wanted=tuple(wanted))


def _admit(entry: Entry, outcome: Outcome) -> bool:
    """Whether a resource is of a kind to map. If not, it is skipped."""
    found = entry.resource
    unusable = False
    if "HTEST" in entry.labels and not outcome.context.accept_test_data:
        reason = "the resource is marked as test data (HTEST)"
    elif _is_ours(found):
        reason = "the resource is one of our own results"
    elif isinstance(found, Unread) and found.fault:
        reason, unusable = found.fault, True
    elif type(found) not in _MAPPERS:
        reason = _NOT_DATA.get(entry.kind) or f"{entry.kind} resources are not read"
    elif found.modifier_extension or any(map(_MODIFIERS, found.backbones())):
        reason, unusable = "the resource has a modifierExtension whose meaning is unknown", True
    elif found.implicit_rules:
        reason, unusable = "the resource was written under implicitRules, which are unknown", True
    else:
        return True
    outcome.skip(entry.where, reason)
    if unusable:
        _retract_earlier(entry, outcome)
    return False


def _is_ours(found: resources.Resource) -> bool:
    """An EHR may keep only our identifier or only our code, and gives an ORU of ours its v2 system."""
    for coding in found.code.coding if isinstance(found, resources.Finding) else ():
        if coding.system.startswith(_OUR_SYSTEMS):
            return True
    return bool(found.identifier) and any(each.system.startswith(_OUR_SYSTEMS) for each in found.identifier)


def _contained_subject(entry: Entry) -> list[Entry]:
    subject = entry.resource.subject if isinstance(entry.resource, resources.Clinical) else None
    found = located(entry, subject.reference) if subject else None
    return [found] if isinstance(found, Entry) and found.container and found.kind == "Patient" else []


def _map(entry: Entry, inner: list[Entry], outcome: Outcome) -> None:
    before = len(outcome.facts)
    pending = False
    for each in (entry, *inner):
        try:
            _MAPPERS[type(each.resource)](each, each.resource, outcome)
        except UnreadableError as error:
            outcome.skip(each.where, str(error))
            pending = pending or isinstance(error, AttachmentPendingError)
    for fact in outcome.facts[before:]:
        if fact.reference:
            return
    if not pending:
        _retract_earlier(entry, outcome)


def _retract_earlier(entry: Entry, outcome: Outcome) -> None:
    """A newer version that gives no fact must not leave the older one standing."""
    found = entry.resource
    status = found.status if isinstance(found, resources.Clinical) else ""
    number = version_number(found.meta)
    # A patient or a visit is not taken back for want of a usable update.
    revised = (number > 1 or status in REVISED) and entry.kind not in ("Patient", "Encounter")
    if entry.server or not is_id(entry.id) or not (revised or status in _VOID):
        return
    updated = None
    with suppress(UnreadableError):
        updated = outcome.updated(entry)
    if fact := retraction(outcome.context.source, entry.kind, entry.id, updated, number):
        if updated is None and status not in _VOID:
            # Unlike a retraction, this version may be followed by a usable one.
            fact = replace(fact, version=(_issued(found, outcome), number))
        outcome.facts.append(fact)


def _issued(found: resources.Resource, outcome: Outcome) -> float:
    with suppress(UnreadableError):
        if isinstance(found, resources.Finding) and (issued := outcome.end(found.issued, "issued")):
            return issued.timestamp()
    return 0.0


def _delete(deletion: Deletion, outcome: Outcome) -> None:
    time = None
    with suppress(UnreadableError):
        time = outcome.end(deletion.time, "lastModified")
    target = deletion.target
    # A deletion has no version number, and follows any version of the same instant.
    if fact := retraction(outcome.context.source, target.type, target.id, time, LAST):
        outcome.facts.append(fact)
    else:
        outcome.skip(deletion.where, f"{target.type} resources are not read")
