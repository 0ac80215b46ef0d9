"""A Condition as a diagnosis, and a ServiceRequest as an order."""

from typing import Literal

from mappers.errors import UnreadableError
from mappers.facts import Diagnosis, Order
from mappers.fhir.incoming.entries import Entry
from mappers.fhir.incoming.filing import Outcome
from mappers.fhir.incoming.resources import Condition, ServiceRequest

_UNCONFIRMED = frozenset({"UNCONFIRMED", "PROVISIONAL", "DIFFERENTIAL"})
_STANDING_PROBLEMS = frozenset({"PROBLEM-LIST-ITEM", "HEALTH-CONCERN"})
_ORDER_STATUSES: dict[str, Literal["active", "completed", "cancelled"]] = {
    "": "active",
    "unknown": "active",
    "active": "active",
    "on-hold": "active",
    "completed": "completed",
    "revoked": "cancelled",
    "entered-in-error": "cancelled",
}


def map_condition(entry: Entry, found: Condition, outcome: Outcome) -> None:
    verification = found.verification_status.tokens()
    void = not verification.isdisjoint(("REFUTED", "ENTERED-IN-ERROR"))
    if not (codes := found.code.codes()) and not void:
        raise UnreadableError("the Condition has no code")
    onset = found.onset_date_time or found.onset_period.start
    filing = outcome.filing(
        entry,
        outcome.references.patient(entry, found.subject),
        outcome.references.visit(entry, found.encounter),
        issued=outcome.end(found.recorded_date, "recordedDate"),
        clinical=outcome.end(onset, "onset[x]"),
        status="entered-in-error" if void else "final",
    )
    categories = {token for category in found.category for token in category.tokens()}
    # A problem list says what the patient has, not what this visit was for, so it is no outcome.
    of_visit = "ENCOUNTER-DIAGNOSIS" in categories or categories.isdisjoint(_STANDING_PROBLEMS)
    observed = outcome.start(found.recorded_date or onset, "recordedDate")
    outcome.facts.append(
        Diagnosis(
            key=outcome.key(entry),
            codes=codes,
            stage="final" if of_visit and verification.isdisjoint(_UNCONFIRMED) else "working",
            observed_at=observed or filing["released_at"],
            void=void,
            **filing,
        )
    )


def map_request(entry: Entry, found: ServiceRequest, outcome: Outcome) -> None:
    stated = found.status.strip().lower()
    if stated == "draft" or found.intent in ("proposal", "plan", "option"):
        raise UnreadableError("the request is a draft, proposal or plan, and not yet an order")
    if found.do_not_perform:
        raise UnreadableError("the request is that something not be done")
    if (status := _ORDER_STATUSES.get(stated)) is None:
        raise UnreadableError("the status is not one that FHIR defines")
    if not (codes := found.code.codes()) and status != "cancelled":
        raise UnreadableError("the request has no code")
    occurrence = found.occurrence_date_time or found.occurrence_period.start
    filing = outcome.filing(
        entry,
        outcome.references.patient(entry, found.subject),
        outcome.references.visit(entry, found.encounter),
        issued=outcome.end(found.authored_on, "authoredOn"),
        clinical=outcome.end(occurrence, "occurrence[x]"),
        status="entered-in-error" if status == "cancelled" else "final",
    )
    observed = outcome.start(found.authored_on or occurrence, "authoredOn")
    if observed is None and status != "cancelled":
        raise UnreadableError("the request has neither authoredOn nor a time of occurrence")
    procedure = outcome.context.catalogue.procedure(codes, outcome.context.source)
    outcome.facts.append(
        Order(
            key=outcome.key(entry),
            codes=codes,
            status=status,
            observed_at=observed or filing["released_at"],
            item=procedure.key if procedure else None,
            **filing,
        )
    )
