"""Follows references to a patient, a visit or another resource. It never guesses whose a result is."""

from hashlib import sha256
from urllib.parse import unquote

from mappers.errors import UnreadableError
from mappers.facts import Identifier
from mappers.fhir.addresses import Address, address
from mappers.fhir.incoming.entries import Entry, contained, usable_id
from mappers.fhir.incoming.resources import BusinessIdentifier, Patient, Reference, Resource
from mappers.fhir.incoming.times import span
from mappers.identifiers import MAX_LENGTH, names_one_patient, resource_identifier
from mappers.messages import Context

# Identifiers that all of a patient's visits may share.
_NOT_VISIT_NUMBERS = frozenset({"AN", "MR"})


def located(entry: Entry, url: str) -> Entry | Address | None:
    """The resource if the message holds it, else its address, whose base is "" on the source itself."""
    if url.startswith("#"):
        return entry.container if url == "#" else contained(entry).get(url)
    scope = entry.scope
    found = address(url)
    # A relative reference is relative to the server of the entry that makes it.
    if url in scope.by_url and not (entry.server and found and not found.base):
        return scope.by_url[url]
    if found is None:
        return None
    server = scope.server(found.base) if found.base else entry.server
    return scope.by_address.get((server, found.type, found.id)) or Address(server, found.type, found.id)


def bounded(text: str) -> str:
    """Short enough for a database index, and as distinct as the text."""
    return text if len(text) <= MAX_LENGTH else sha256(text.encode()).hexdigest()


def visit_numbers(encounter: Resource) -> tuple[str, ...]:
    listed = sorted(encounter.identifier, key=lambda each: "VN" not in each.type.tokens())
    values = (str(each.value).strip() for each in listed if _NOT_VISIT_NUMBERS.isdisjoint(each.type.tokens()))
    return tuple(dict.fromkeys(bounded(value) for value in values if value))


def visit_name(encounter: Entry) -> str | None:
    if encounter.id:
        return _visit_at(Address(encounter.server, "Encounter", usable_id(encounter)))
    unique = bounded(encounter.url) if encounter.url.startswith("urn:") else None
    return next(iter(visit_numbers(encounter.resource)), unique)


def _visit_at(found: Address) -> str:
    return bounded(f"{found.base}/{found.relative}") if found.base else found.relative


def _identifier_in(reference: Reference, kind: str) -> BusinessIdentifier | None:
    """The identifier of a logical reference, or of a conditional one ("Patient?identifier=system|value")."""
    if reference.identifier and reference.type.rpartition("/")[2] in ("", kind):
        return reference.identifier
    query = reference.reference.removeprefix(f"{kind}?identifier=")
    if query == reference.reference or any(mark in query for mark in "&,"):
        return None
    system, _, value = unquote(query).replace("\x00", "\ufffd").rpartition("|")
    return BusinessIdentifier(system=system, value=value)


class References:
    """Resolves the references of one message, and notes what they name that it does not hold."""

    def __init__(self, context: Context) -> None:
        self._context = context
        self.wanted: dict[str, None] = {}
        # Each record number that a reference gives, with the id of a Patient who cannot be fetched.
        self.links: dict[tuple[Identifier, Identifier], None] = {}
        # The results of a Bundle mostly repeat the same few references.
        self._patients: dict[tuple[int, str, str], Identifier] = {}
        self._visits: dict[tuple[int, str, str], str | None] = {}
        self._numbers: dict[int, tuple[Identifier, ...]] = {}

    def want(self, found: Address) -> None:
        if not found.base:
            self.wanted[found.relative] = None

    def patient(self, entry: Entry, reference: Reference | None) -> Identifier:
        if reference is None:
            raise UnreadableError("the resource has no subject")
        if reference.identifier or reference.reference.startswith("#"):
            return self._patient(entry, reference)
        name = (id(entry.scope), entry.server, reference.reference)
        if name not in self._patients:
            self._patients[name] = self._patient(entry, reference)
        return self._patients[name]

    def _patient(self, entry: Entry, reference: Reference) -> Identifier:
        found = located(entry, reference.reference)
        if isinstance(found, Entry) and found.kind == "Patient":
            return self.identity(found)
        if isinstance(found, Address) and found.type == "Patient":
            self.want(found)
            subject = resource_identifier(bounded(found.base) or self._context.source, found.id)
            if reference.identifier and (found.base or not self._context.base_url):
                number = self._named(reference.identifier, None)
                if number and number.authority in self._context.authorities:
                    self.links[number, subject] = None
            return subject
        if found is not None or reference.type.rpartition("/")[2] not in ("", "Patient"):
            raise UnreadableError("the subject is not a Patient")
        identifier = _identifier_in(reference, "Patient")
        if identifier is None:
            if reference.reference:
                raise UnreadableError(
                    "the subject's reference is not an address or a resource in the message"
                )
            raise UnreadableError("the subject has neither a reference nor an identifier")
        if named := self._named(identifier, self._context.default_authority):
            return named
        raise UnreadableError("the subject's identifier has no system, or does not name one patient")

    def identity(self, patient: Entry) -> Identifier:
        """A contained Patient's id is local to its container, so only a record number can name it."""
        if patient.id:
            return resource_identifier(bounded(patient.server) or self._context.source, usable_id(patient))
        if numbers := self.record_numbers(patient):
            return numbers[0]
        if patient.url.startswith("urn:"):
            return resource_identifier(self._context.source, bounded(patient.url))
        raise UnreadableError("the Patient has no id on a server and no identifier that names one patient")

    def record_numbers(self, patient: Entry) -> tuple[Identifier, ...]:
        """A Patient's current identifiers: the site's own authorities first, then other record numbers."""
        resource = patient.resource
        if id(resource) not in self._numbers:
            listed = self._current(resource) if isinstance(resource, Patient) else []
            listed.sort(key=lambda each: "MR" not in each.type.tokens())
            named = (self._named(each, None) for each in listed)
            numbers = dict.fromkeys(filter(None, named))
            known = self._context.authorities
            self._numbers[id(resource)] = tuple(sorted(numbers, key=lambda each: each.authority not in known))
        return self._numbers[id(resource)]

    def _current(self, patient: Patient) -> list[BusinessIdentifier]:
        zone = self._context.zone
        updated, _ = span(patient.meta.last_updated, zone, "meta.lastUpdated")
        listed = [each for each in patient.identifier if each.use != "old"]
        open_systems = {each.system for each in listed if not each.period.end}

        def ended(identifier: BusinessIdentifier) -> bool:
            _, end = span(identifier.period.end, zone, "identifier.period.end")
            # With no clock to go by, a number has ended if another has taken its place.
            return end is not None and (end <= updated if updated else identifier.system in open_systems)

        return [each for each in listed if not ended(each)]

    def _named(self, identifier: BusinessIdentifier, default_authority: str | None) -> Identifier | None:
        system = identifier.system.strip()
        authority = self._context.authorities.named(system) if system else default_authority or ""
        named = Identifier(authority, str(identifier.value).strip())
        types = identifier.type.tokens() or {""}
        return named if all(names_one_patient(named, code) for code in types) else None

    def visit(self, entry: Entry, reference: Reference | None) -> str | None:
        """None leaves the visit to be found by the patient and the time."""
        if reference is None:
            return None
        if reference.identifier or reference.reference.startswith("#"):
            return self._visit(entry, reference)
        name = (id(entry.scope), entry.server, reference.reference)
        if name not in self._visits:
            self._visits[name] = self._visit(entry, reference)
        return self._visits[name]

    def _visit(self, entry: Entry, reference: Reference) -> str | None:
        found = located(entry, reference.reference)
        if isinstance(found, Entry):
            return visit_name(found) if found.kind == "Encounter" else None
        if isinstance(found, Address):
            if found.type != "Encounter":
                return None
            self.want(found)
            return _visit_at(found)
        identifier = _identifier_in(reference, "Encounter")
        return (bounded(str(identifier.value).strip()) or None) if identifier else None
