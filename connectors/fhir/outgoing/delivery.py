"""One delivery: look at what the chart holds of an assessment, then make it say what is now true."""

from msgspec.structs import replace

from connectors.fhir.outgoing.copies import ASSESSMENT, Copy, Survey, same_moment
from connectors.fhir.outgoing.creating import Way, create
from connectors.fhir.rest.client import FhirClient
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.resources import Json, canonical, identifier_values, parse, part, parts
from connectors.fhir.settings import FhirDestination
from mappers.errors import ChartriskError
from mappers.fhir.outgoing import Placing, identifier_of, observation, risk_assessment, validated
from mappers.prediction import Prediction

# What a withdrawal leaves as it found it: whose the resource is, and where and when it is filed.
_KEPT = ("subject", "encounter", "effectiveDateTime")


class Delivery:
    """Call `look`, then `write` or `withdraw_all`. The attributes then say what came of it."""

    def __init__(
        self,
        client: FhirClient,
        destination: FhirDestination,
        prediction: Prediction,
        placement: dict[str, str],
        way: Way,
    ) -> None:
        self._client = client
        self._destination = destination
        self._prediction = prediction
        self._placed_patient = placement.get("patient")
        self._way = way
        self._accumulates = destination.resource == "Observation"
        self._survey = Survey(
            client, destination.resource, prediction, placement.get("locations", "").split()
        )
        self._withdrawn: set[str] = set()
        # Why a wrong number could not be taken down.
        self.obstacle: FhirError | None = None
        self.location = ""
        self.payload = ""
        self.created = False

    def look(self, patient: str | None) -> bool:
        """Finds the earlier copies. False if the server finds them only by patient."""
        survey = self._survey
        searched = survey.search_by_identifier() or self._way == "update"
        if not searched:
            for each in dict.fromkeys(filter(None, (patient, self._placed_patient))):
                survey.search_by_patient(each)
        survey.read_placed(self._placed_patient)
        if self._way == "update":
            survey.read_own_ids()
        return searched

    @property
    def outdated(self) -> bool:
        return any(copy.revision > self._prediction.revision for copy in self._survey.copies)

    @property
    def standing(self) -> list[str]:
        """The locations that the next delivery should know of."""
        kept = [copy.location for copy in self._survey.copies if copy.standing]
        return [
            each for each in dict.fromkeys([*kept, self.location]) if each and each not in self._withdrawn
        ]

    def withdraw_all(self, reason: str | None = None) -> None:
        copies = self._survey.copies
        for copy in copies:
            if copy.standing:
                self._withdraw(copy, reason)
        # The attempt whose reply was lost may have done it already.
        done = [copy for copy in copies if not copy.standing and copy.revision == self._prediction.revision]
        if done and not self.location:
            self._report(done[0].location, done[0].resource)
            self._withdrawn.add(self.location)

    def write(self, placing: Placing) -> None:
        resource = self._rendered(self._prediction, placing)
        copies = sorted(self._survey.copies, key=lambda copy: (not copy.standing, -copy.revision))
        here = [copy for copy in copies if copy.patient == placing.patient]
        current = next((copy for copy in here if not self._accumulates or self._says(copy, resource)), None)
        revisions = {current.revision} if current else set()
        for copy in copies:
            if copy is current or not copy.standing:
                continue
            if copy.patient != placing.patient:
                self._withdraw(copy, "the patient's record was merged or corrected")
            elif not self._accumulates or (copy.revision and copy.revision in revisions):
                self._withdraw(copy, "it is a duplicate")
            elif self._prediction.action == "amended":
                # Any earlier number may rest on the input that was corrected.
                self._withdraw(copy, "an input was corrected, and an amended result replaces it")
            revisions.add(copy.revision)
        if current is None:
            self._report(self._create(resource), resource)
            return
        if not self._says(current, resource):
            self._client.replace(current.resource, resource | {"subject": current.resource["subject"]})
        self._report(current.location, resource)

    def _says(self, copy: Copy, resource: Json) -> bool:
        """Whether the copy is this very revision, left by an attempt whose reply was lost."""
        if copy.revision or not self._accumulates:
            return copy.standing and copy.revision == self._prediction.revision
        same_numbers = _numbers(copy.resource) == _numbers(parse(canonical(resource)))
        return copy.standing and same_moment(copy, self._prediction) and same_numbers

    def _create(self, resource: Json) -> str:
        system, value = identifier_of(resource)
        way = self._way
        taken = any(value in identifier_values(copy.resource, system) for copy in self._survey.copies)
        if way.startswith("conditional") and (taken or not self._survey.identifier_heeded):
            # The condition could match another patient's resource.
            way = "search, then create"
        location, self.created = create(self._client, way, resource, self._survey.free_location)
        if not self.created:
            # The condition may have matched an earlier attempt that the search did not yet show.
            stored = Copy(self._client.read(location))
            if (
                value not in identifier_values(stored.resource, system)
                or stored.patient != Copy(resource).patient
            ):
                raise FhirError(
                    "transient", "a conditional create matched a resource that is not this result"
                )
            if stored.revision <= self._prediction.revision and not self._says(stored, resource):
                self._client.replace(stored.resource, resource)
        return location

    def _withdraw(self, copy: Copy, reason: str | None) -> None:
        notice = self._prediction
        if reason:
            notice = replace(notice, action="withdrawn", risks=(), reason=reason)
        resource = self._rendered(notice, Placing(patient="Patient/kept", zone=self._destination.zone))
        del resource["subject"]
        resource |= {name: copy.resource[name] for name in _KEPT if name in copy.resource}
        if self._accumulates:
            # It keeps its own identifier, and gains that of a withdrawal so that nothing older follows it.
            gained = [] if reason else resource["identifier"][:1]
            resource["identifier"] = [*parts(copy.resource, "identifier"), *gained] or resource["identifier"]
        try:
            self._client.replace(copy.resource, resource)
        except FhirError as error:
            if error.failure != "permanent":
                raise
            self.obstacle = error
        else:
            self._withdrawn.add(copy.location)
            self._report(copy.location, resource)

    def _rendered(self, prediction: Prediction, placing: Placing) -> Json:
        resource = (observation if self._accumulates else risk_assessment)(prediction, placing)
        if self._accumulates:
            # One search must find all of an assessment's Observations.
            resource["identifier"].append({"system": ASSESSMENT, "value": str(prediction.assessment)})
        try:
            return validated(resource)
        except ChartriskError as error:
            raise FhirError("permanent", str(error)) from None

    def _report(self, location: str, resource: Json) -> None:
        self.location, self.payload = location, canonical(resource).decode()


def _numbers(resource: Json) -> list[object]:
    return [part(each, "valueQuantity").get("value") for each in (resource, *parts(resource, "component"))]
