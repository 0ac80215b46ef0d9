"""Takes back a resource by its address alone, when it is deleted or its new version cannot be used."""

from datetime import datetime

from mappers.facts import ALWAYS, AnyFact, Diagnosis, Encounter, Lab, Note, Order, Patient
from mappers.fhir.incoming.filing import LAST, Filing
from mappers.identifiers import resource_identifier


def retraction(
    source: str, kind: str, resource_id: str, time: datetime | None, number: float
) -> AnyFact | None:
    """A void fact with the resource's reference, or None for a type that gives no facts.

    Whose it was is not known here, so its subject stands for the resource itself and is no patient's.
    """
    reference = f"{kind}/{resource_id}"
    key, released = f"{source}|{reference}", time or ALWAYS
    filing: Filing = {
        "subject": resource_identifier(source, resource_id if kind == "Patient" else reference),
        "visit": reference if kind == "Encounter" else None,
        "reference": reference,
        "version": (time.timestamp() if time else LAST, number),
        "released_at": released,
    }
    match kind:
        case "Observation":
            reason = "the result is retracted"
            return Lab(
                key=key, codes=(), status="entered-in-error", observed_at=released, reason=reason, **filing
            )
        case "DocumentReference" | "DiagnosticReport":
            return Note(key=key, status="entered-in-error", observed_at=released, **filing)
        case "Condition":
            return Diagnosis(key=key, codes=(), stage="working", observed_at=released, void=True, **filing)
        case "ServiceRequest":
            return Order(key=key, codes=(), status="cancelled", observed_at=released, **filing)
        case "Encounter":
            return Encounter(key=f"{key}|delete", event="delete", occurred_at=released, **filing)
        case "Patient":
            return Patient(key=key, registered=True, deleted=True, **filing)
    return None
