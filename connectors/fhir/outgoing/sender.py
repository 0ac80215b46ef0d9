"""Puts results on the right patient's chart on a FHIR server, once."""

from connectors.delivery import Receipt
from connectors.fhir.outgoing.authorship import Authorship
from connectors.fhir.outgoing.creating import Way, WayRefusedError, ways
from connectors.fhir.outgoing.delivery import Delivery
from connectors.fhir.patients import find_encounter, find_patient
from connectors.fhir.rest.client import FhirClient
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.resources import reference_to
from connectors.fhir.settings import FhirDestination
from mappers.fhir.outgoing import Placing
from mappers.identifiers import Authorities
from mappers.prediction import Prediction


def writing_scope(destination: FhirDestination) -> str:
    """In SMART 1's spelling, which SMART 2 servers still take."""
    written = (destination.resource, "Device", "Provenance")
    scopes = [f"system/{kind}.read" for kind in ("Patient", "Encounter", *written)]
    return " ".join(scopes + [f"system/{kind}.write" for kind in written])


class FhirSender:
    """Threads may share it, as long as only one at a time sends for an assessment."""

    def __init__(self, destination: FhirDestination, authorities: Authorities) -> None:
        self._destination = destination
        self._authorities = authorities
        self._client = FhirClient(destination, writing_scope(destination))
        self._authorship = Authorship(self._client)
        # Ways of creating that the server lists but has refused, where it then took another.
        self._broken: set[Way] = set()

    def send(self, prediction: Prediction, placement: dict[str, str]) -> Receipt:
        if prediction.mode != "live":
            raise FhirError("permanent", "a shadow result never goes to a chart")
        if prediction.revision < int(placement.get("revision", 0)):
            return self._nothing(placement)
        if prediction.action in ("abstained", "withdrawn"):
            return self._withdraw(prediction, placement)
        try:
            placing = self._placing(prediction)
            delivery = self._write(prediction, placement, placing)
        except FhirError as error:
            if error.failure in ("held", "permanent"):
                raise self._give_up(prediction, placement, error) from None
            raise
        if delivery.outdated:
            return self._nothing(placement)
        attested = f"{delivery.location} {prediction.model_version}"
        if placement.get("attested") != attested and not self._authorship.attest(
            prediction, delivery.location, placing.device, new=delivery.created
        ):
            attested = ""
        return self._receipt(prediction, delivery, {"patient": placing.patient, "attested": attested})

    def close(self) -> None:
        self._client.close()

    def _placing(self, prediction: Prediction) -> Placing:
        # Asked first, so that a wrong base_url is not blamed on this result.
        self._client.capabilities()
        patient = self._patient(prediction)
        return Placing(
            patient=patient,
            encounter=find_encounter(self._client, prediction.subject, patient, self._destination.source),
            device=self._authorship.device(prediction),
            basis_source=self._destination.source,
            scale=self._destination.scale,
            zone=self._destination.zone,
        )

    def _write(self, prediction: Prediction, placement: dict[str, str], placing: Placing) -> Delivery:
        usable = self._ways()
        for position, way in enumerate(usable):
            delivery = Delivery(self._client, self._destination, prediction, placement, way)
            delivery.look(placing.patient)
            if delivery.outdated:
                break
            try:
                delivery.write(placing)
            except WayRefusedError:
                if way == usable[-1]:
                    raise
            else:
                self._broken.update(usable[:position])
                break
        return delivery

    def _give_up(self, prediction: Prediction, placement: dict[str, str], error: FhirError) -> FhirError:
        """An earlier number that may be on the wrong chart, or is known to be wrong, cannot wait."""
        reasons = [str(error)]
        held = error.failure == "held"
        if not held:
            # The cause may be a Device that was deleted.
            self._authorship.forget_devices()
            if not self._listed_ways():
                reasons.append(
                    "it does not list that type as writable, so set another `resource` or send HL7"
                )
        if held or prediction.action == "amended":
            why = "the patient's identity could not be confirmed" if held else "an input was corrected"
            try:
                if self._withdraw(prediction, placement, why).written:
                    reasons.append("the earlier result was withdrawn")
            except FhirError as further:
                if further.failure not in ("held", "permanent"):
                    return further
                reasons.append(str(further))
        return FhirError(error.failure, "; ".join(dict.fromkeys(reasons)), status=error.status)

    def _withdraw(
        self, prediction: Prediction, placement: dict[str, str], reason: str | None = None
    ) -> Receipt:
        delivery = Delivery(self._client, self._destination, prediction, placement, self._ways()[0])
        if not delivery.look(None):
            try:
                patient = self._patient(prediction)
            except FhirError as error:
                # With no placement either, nobody can tell whether an earlier attempt arrived.
                if error.failure != "held" or (prediction.revision > 1 and "patient" not in placement):
                    raise
            else:
                if patient != placement.get("patient"):
                    delivery.look(patient)
        if delivery.outdated:
            return self._nothing(placement)
        delivery.withdraw_all(reason)
        return self._receipt(prediction, delivery, placement)

    def _patient(self, prediction: Prediction) -> str:
        subject = prediction.subject
        return reference_to(
            find_patient(self._client, self._authorities, subject.identifiers, subject.birth_date)
        )

    def _ways(self) -> list[Way]:
        # Some servers take more than they list, and an id of our own can be tried with no risk of a double.
        offered = self._listed_ways() or ["update"]
        return [way for way in offered if way not in self._broken] or offered

    def _listed_ways(self) -> list[Way]:
        return ways(self._client.capabilities()[self._destination.resource])

    def _receipt(self, prediction: Prediction, delivery: Delivery, placement: dict[str, str]) -> Receipt:
        if delivery.obstacle:
            reason = f"an earlier result still stands and must be removed by hand: {delivery.obstacle}"
            raise FhirError("permanent", reason)
        return Receipt(
            written=bool(delivery.location),
            location=delivery.location,
            payload=delivery.payload,
            scale=self._destination.scale,
            placement=placement
            | {"revision": str(prediction.revision), "locations": " ".join(delivery.standing)},
        )

    def _nothing(self, placement: dict[str, str]) -> Receipt:
        return Receipt(written=False, scale=self._destination.scale, placement=placement)
