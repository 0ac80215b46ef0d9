"""Finds what earlier deliveries of an assessment left on a server, whether or not we heard back."""

from itertools import count

from msgspec import Struct

from connectors.fhir.rest.client import FhirClient
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.resources import (
    Json,
    identifier_values,
    instant,
    part,
    parts,
    reference_to,
    target,
    text,
    token,
)
from connectors.fhir.rest.search import Search
from mappers.facts import VOID
from mappers.prediction import NAMESPACE, Prediction

ASSESSMENT = NAMESPACE + "assessment"
REVISION = NAMESPACE + "revision"


class Copy(Struct, frozen=True):
    """One resource of ours on the server."""

    resource: Json

    @property
    def location(self) -> str:
        return reference_to(self.resource)

    @property
    def patient(self) -> str:
        return target(part(self.resource, "subject"))

    @property
    def standing(self) -> bool:
        return text(self.resource, "status") not in VOID

    @property
    def revision(self) -> int:
        """0 where the server keeps no identifiers."""
        numbers = [value.rpartition(".")[2] for value in identifier_values(self.resource, REVISION)]
        return max((int(number) for number in numbers if number.isdecimal()), default=0)


class Survey:
    """The copies of one assessment. `placed` are the locations that the last delivery reported."""

    def __init__(self, client: FhirClient, kind: str, prediction: Prediction, placed: list[str]) -> None:
        self._client = client
        self._kind = kind
        self._prediction = prediction
        self._placed = [location for location in placed if location.startswith(f"{kind}/")]
        self._support = client.capabilities()[kind]
        self._found: dict[str, Copy] = {}
        # A search by our identifier was answered, and with nothing but our own.
        self.identifier_heeded = False
        # The first of our own ids that is not taken.
        self.free_location = ""

    @property
    def copies(self) -> list[Copy]:
        return list(self._found.values())

    def search_by_identifier(self) -> bool:
        """False if the server cannot do it."""
        if "identifier" not in self._support.parameters:
            return False
        terms = {"identifier": token(ASSESSMENT, str(self._prediction.assessment))}
        try:
            pages = Search(self._client, self._kind, terms).pages()
            for resource in (resource for page in pages for resource in page):
                if not self._keep(resource, None):
                    return False
        except FhirError as error:
            if error.failure != "permanent":
                raise
            return False
        self.identifier_heeded = True
        return True

    def search_by_patient(self, patient: str) -> None:
        terms = self._support.of_patient(patient)
        if self._kind == "Observation":
            terms["code"] = token(*self._code())
        for resource in Search(self._client, self._kind, terms).all():
            self._keep(resource, patient)

    def read_placed(self, patient: str | None) -> None:
        """A search index can lag behind a write."""
        for location in self._placed:
            if location not in self._found and (resource := self._client.read_if_there(location)):
                self._keep(resource, patient)

    def read_own_ids(self) -> None:
        """Where we choose the ids they are numbered, so that they can be found with no search at all."""
        for number in count(1):
            location = f"{self._kind}/{self._prediction.assessment}-{number}"
            try:
                if location not in self._found and not self._keep(self._client.read(location), None):
                    raise FhirError("permanent", f"a {self._kind} that is not ours has one of our ids")
            except FhirError as error:
                if error.status in (400, 404):
                    self.free_location = location
                    return
                if error.status != 410:
                    raise

    def _keep(self, resource: Json, patient: str | None) -> bool:
        copy = Copy(resource)
        if labels := identifier_values(resource, ASSESSMENT):
            ours = str(self._prediction.assessment) in labels
        elif labels := identifier_values(resource, REVISION):
            ours = labels[0].startswith(f"{self._prediction.assessment}.")
        else:
            ours = copy.patient == patient and self._is_flowsheet_entry(copy)
        if ours := ours and bool(copy.location):
            self._found[copy.location] = copy
        return ours

    def _is_flowsheet_entry(self, copy: Copy) -> bool:
        """A flowsheet drops identifiers. An entry is ours if it is in our row, at our place or time."""
        codings = parts(part(copy.resource, "code"), "coding")
        in_our_row = any((each.get("system"), each.get("code")) == self._code() for each in codings)
        placed = copy.location in self._placed or same_moment(copy, self._prediction)
        return self._kind == "Observation" and in_our_row and placed

    def _code(self) -> tuple[str, str]:
        code = self._prediction.code
        return (code.system, code.code) if code else (NAMESPACE + "task", self._prediction.task)


def same_moment(copy: Copy, prediction: Prediction) -> bool:
    """To the second, or to the minute where the server keeps no seconds."""
    moment = prediction.moment.replace(microsecond=0)
    effective = instant(text(copy.resource, "effectiveDateTime"))
    return effective is not None and effective.replace(microsecond=0) in (moment, moment.replace(second=0))
