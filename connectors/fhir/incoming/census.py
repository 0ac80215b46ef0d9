"""Polls patient by patient, for the servers that have neither Subscriptions nor _lastUpdated."""

from collections.abc import Iterator, Sequence
from datetime import date, datetime, timedelta

from msgspec import Struct

from connectors.fhir.incoming.fetching import fetch
from connectors.fhir.incoming.polling import Polled
from connectors.fhir.incoming.source import Save, Source, State, Store, inbound, stamp
from connectors.fhir.patients import find_patient
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.resources import Json, escaped, instant, part, reference_to, target, text
from connectors.fhir.rest.search import Search
from mappers.facts import Identifier
from mappers.identifiers import Authorities

# The types whose `date` is when they happened. An order or a diagnosis can be older than the stay.
_DATED = ("Encounter", "Observation", "DocumentReference", "DiagnosticReport")


class CensusPatient(Struct, frozen=True, kw_only=True):
    # The record number first.
    identifiers: tuple[Identifier, ...]
    birth_date: date | None
    # When the stay began.
    since: datetime


def poll_census(
    source: Source,
    patients: Sequence[CensusPatient],
    authorities: Authorities,
    store: Store,
    state: State,
    save: Save,
) -> Polled:
    """Reads each stay whole, since nothing else shows a correction.

    The state holds what each Patient's searches last returned, and where an interrupted round stopped.
    """
    # Of two stays of one patient, the earlier covers both.
    by_start = sorted(patients, key=lambda each: each.since, reverse=True)
    patients = sorted(
        {each.identifiers: each for each in by_start}.values(), key=lambda each: each.identifiers
    )
    census = _Round(source, store, state.get("seen", {}))
    first = state.get("resume", 0) % max(len(patients), 1)
    for position in (*range(first, len(patients)), *range(first)):
        try:
            census.visit(patients[position], authorities)
        except FhirError as error:
            if error.failure == "held":
                census.polled.unmatched[str(error)] = census.polled.unmatched.get(str(error), 0) + 1
            elif not census.polled.note(error):
                # The next round starts after this patient, so that no one patient can starve the rest.
                save({"seen": census.earlier | census.seen, "resume": position + 1})
                return census.polled
    seen = census.earlier | census.seen if census.polled.problems else census.seen
    if {"seen": seen} != state:
        save({"seen": seen})
    return census.polled


class _Round:
    def __init__(self, source: Source, store: Store, earlier: dict[str, list[str]]) -> None:
        self._source = source
        self._store = store
        self.earlier = earlier
        self.seen: dict[str, list[str]] = {}
        self.polled = Polled()

    def visit(self, patient: CensusPatient, authorities: Authorities) -> None:
        found = find_patient(self._source.client, authorities, patient.identifiers, patient.birth_date)
        reference = reference_to(found)
        self._keep([found])
        since = patient.since - timedelta(hours=self._source.settings.lookback_hours)
        present, whole = set(self.seen.get(reference, ())), True
        for kind, terms in self._searches(reference, since):
            search = Search(self._source.client, kind, terms)
            try:
                for page in search.pages():
                    theirs = [each for each in page if self._matches(each, reference, since)]
                    self.polled.strays += len(page) - len(theirs)
                    self._keep(theirs)
                    present.update(filter(None, map(reference_to, theirs)))
            except FhirError as error:
                if not self.polled.note(error):
                    raise
                whole = False
            if search.withheld:
                self.polled.withheld.add(kind)
        # A search hides what was deleted, and on some servers what was entered in error. A read shows it.
        vanished = sorted(set(self.earlier.get(reference, ())) - present)
        unsettled = fetch(self._source, vanished, self._store).retry if whole else vanished
        self.seen[reference] = sorted(present.union(unsettled))

    def _searches(self, patient: str, since: datetime) -> Iterator[tuple[str, dict[str, str]]]:
        for kind in self._source.offered():
            support = self._source.client.capabilities()[kind]
            terms = support.of_patient(patient)
            if kind in _DATED and "date" in support.parameters:
                terms["date"] = f"ge{stamp(since)}"
            if kind == "Observation":
                for category in self._source.settings.categories:
                    yield kind, terms | {"category": "|".join(map(escaped, category.split("|", 1)))}
            elif kind != "Patient":
                yield kind, terms

    def _matches(self, resource: Json, patient: str, since: datetime) -> bool:
        when = instant(text(resource, "effectiveDateTime") or text(resource, "date"))
        recent = when is None or when >= since.replace(microsecond=0)
        return recent and target(part(resource, "subject"), self._source.client.base_url) == patient

    def _keep(self, resources: list[Json]) -> None:
        if resources:
            self._store([inbound(self._source.name, resource) for resource in resources])
            self.polled.stored += len(resources)
