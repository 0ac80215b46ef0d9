"""Which of our patients an EHR has open. In any doubt, none."""

from collections.abc import Callable
from contextlib import suppress

from msgspec import Struct
from sqlalchemy import Connection

from chartrisk.ehr.records import Record, Result, load_record
from chartrisk.site.folder import Site
from connectors.fhir.rest.resources import Json, canonical
from db.ehr.results import charts_named, charts_of_resource
from mappers.chart.resolve import Person
from mappers.errors import ChartriskError, UnreadableError
from mappers.facts import Identifier, Merge, Patient
from mappers.fhir.addresses import is_id
from mappers.fhir.incoming import map_resource
from mappers.identifiers import resource_identifier


class NoMatchError(ChartriskError):
    """Says why, in words for a clinician."""


class Opened(Struct, frozen=True, kw_only=True):
    """What an EHR says is on the screen. The ids are those of one FHIR source."""

    source: str
    patient_id: str
    encounter_id: str | None = None
    # The Patient resource, if the EHR sent it along.
    resource: Json | None = None


class Match(Struct, frozen=True):
    record: Record
    person: Person
    # Of the open encounter if we know it, and otherwise of all the patient's stays.
    results: list[Result]


def match(connection: Connection, site: Site, opened: Opened, read_patient: Callable[[], Json]) -> Match:
    """`read_patient` is called only for an id that the source has never sent, with no resource beside it."""
    if not is_id(opened.patient_id):
        raise NoMatchError("the EHR gave no usable patient id")
    alias, resource = resource_identifier(opened.source, opened.patient_id), opened.resource
    if resource is None and not charts_named(connection, [alias]):
        resource = read_patient()
    described = _described(site, opened.source, alias, resource) if resource is not None else None
    names = {alias, *(described.identifiers if described else ())}
    charts = charts_named(connection, names)
    record = load_record(connection, charts)
    person = _the_one(record, names, alias, described)
    results = [one for one in record.results if one.stay and one.stay.person is person]
    if opened.encounter_id and is_id(opened.encounter_id):
        reference = f"Encounter/{opened.encounter_id}"
        if stay := record.stay(opened.source, reference):
            results = [one for one in results if one.stay is stay]
        filed_under = set(charts_of_resource(connection, opened.source, reference))
        if (stay and stay.person is not person) or not filed_under <= set(charts):
            raise NoMatchError("the open encounter is filed under another patient")
    return Match(record, person, results)


def _described(site: Site, source: str, alias: Identifier, resource: Json) -> Patient:
    """The resource, read as if the source had sent it. Nothing of it is stored."""
    with suppress(UnreadableError):
        facts = map_resource(canonical(resource), site.context(source, "fhir")).facts
        if resource.get("active") is False or any(
            isinstance(one, Merge) and alias in one.prior for one in facts
        ):
            raise NoMatchError("the open record is inactive or has been replaced")
        for fact in facts:
            if isinstance(fact, Patient) and fact.subject == alias and not fact.deleted:
                return fact
    raise NoMatchError("the EHR's Patient resource is unreadable, or is not that of the open record")


def _the_one(record: Record, names: set[Identifier], alias: Identifier, described: Patient | None) -> Person:
    people = [
        one for one in record.chart.people if names & {*one.identity.identifiers, *one.identity.retired}
    ]
    if not people:
        raise NoMatchError("no feed has mentioned this patient")
    if len(people) > 1:
        raise NoMatchError("the patient's identifiers belong to several records")
    person, ours = people[0], set(people[0].identity.identifiers)
    if person.identity.held:
        raise NoMatchError("the patient's identity is held for an operator")
    if alias in person.identity.retired or names.isdisjoint(ours):
        raise NoMatchError("the open record has been merged into another")
    # Twins share a birth date, and can share a lesser identifier.
    in_both = {one.authority for one in names} & {one.authority for one in ours}
    if in_both != {one.authority for one in names & ours}:
        raise NoMatchError("the EHR and the feeds differ on one of the patient's identifiers")
    born = described.birth_date if described else None
    if born != person.birth_date if born else alias not in ours:
        raise NoMatchError("the EHR does not confirm the patient's birth date")
    return person
