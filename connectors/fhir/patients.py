"""Finds a patient and a visit on a server, or says that it cannot be sure."""

from collections.abc import Sequence
from datetime import date

from connectors.fhir.rest.client import FhirClient
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.resources import (
    Json,
    escaped,
    identifier_values,
    part,
    parts,
    reference_to,
    target,
    text,
    token,
)
from connectors.fhir.rest.search import Search
from mappers.facts import Identifier
from mappers.fhir.addresses import address
from mappers.identifiers import Authorities
from mappers.prediction import Subject


def find_patient(
    client: FhirClient, authorities: Authorities, identifiers: Sequence[Identifier], birth_date: date | None
) -> Json:
    """The one current Patient that carries the identifier and has the birth date, or a "held" error.

    The first identifier that the server knows decides.
    """
    known = [(system, each.value) for each in identifiers if (system := authorities.system(each.authority))]
    if not known:
        raise _held("none of the patient's assigning authorities has a FHIR system in the site's settings")
    if birth_date is None:
        raise _held("the patient's birth date is not known, so no match can be confirmed")
    for position, (system, value) in enumerate(known):
        search = Search(client, "Patient", {"identifier": token(system, value)})
        try:
            carriers = [each for each in search.all() if value in identifier_values(each, system)]
        except FhirError as error:
            # Some servers refuse a system that they do not know.
            if error.status not in (400, 422):
                raise
            raise _held(f"{error} by the system {system}") from None
        if search.withheld:
            raise _held("the server withholds some Patients from this client")
        if carriers:
            return _confirmed(carriers, birth_date, known, known[:position])
    raise _held("no Patient on the server carries the patient's identifier")


def _confirmed(
    carriers: list[Json], birth_date: date, known: list[tuple[str, str]], unmatched: list[tuple[str, str]]
) -> Json:
    current = [each for each in carriers if not _retired(each)]
    if not current:
        raise _held("the Patient with this identifier is inactive or has been replaced")
    if len(current) > 1:
        raise _held("several Patients on the server carry the patient's identifier")
    patient = current[0]
    if not text(patient, "birthDate"):
        raise _held("the Patient with this identifier has no birth date")
    if patient["birthDate"] != birth_date.isoformat():
        raise _held("the Patient with this identifier has another birth date")
    # Twins share a birth date, and can share a lesser identifier.
    for system, _ in unmatched:
        theirs = {(system, value) for value in identifier_values(patient, system)}
        if theirs and theirs.isdisjoint(known):
            raise _held("the Patient that carries one of the patient's identifiers differs in another")
    return patient


def _retired(patient: Json) -> bool:
    replaced = any(link.get("type") == "replaced-by" for link in parts(patient, "link"))
    return replaced or patient.get("active") is False


def _held(reason: str) -> FhirError:
    return FhirError("held", reason)


def find_encounter(client: FhirClient, subject: Subject, patient: str, source: str | None) -> str | None:
    """The visit's Encounter, if exactly one of this patient's fits. `source` names this server."""
    same_server = source is not None and subject.visit_source == source
    references = [name for name in subject.visits if (found := address(name)) and found.type == "Encounter"]
    numbers = [name for name in subject.visits if name not in references]
    for name in [*(references if same_server else ()), *numbers]:
        try:
            candidates = _numbered(client, patient, name) if name in numbers else [client.read(name)]
        except FhirError as error:
            # A result without its Encounter is still right.
            if error.failure != "permanent":
                raise
            continue
        fitting = [
            each
            for each in candidates
            if target(part(each, "subject"), client.base_url) == patient
            and each.get("status") not in ("cancelled", "entered-in-error")
        ]
        if len(fitting) == 1:
            return reference_to(fitting[0])
    return None


def _numbered(client: FhirClient, patient: str, number: str) -> list[Json]:
    support = client.capabilities()["Encounter"]
    if "search-type" not in support.interactions:
        return []
    terms = support.of_patient(patient)
    try:
        found = Search(client, "Encounter", terms | {"identifier": escaped(number)}).all()
    except FhirError as error:
        # Some servers want the identifier's system, which a visit number does not give.
        if error.status not in (400, 422):
            raise
        found = Search(client, "Encounter", terms).all()
    return [each for each in found if number in (text(one, "value") for one in parts(each, "identifier"))]
