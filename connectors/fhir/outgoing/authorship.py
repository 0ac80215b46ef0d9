"""The model's Device and each result's Provenance. A result never waits on, or fails for, either."""

import threading
import time
from collections.abc import Callable

import structlog

from connectors.fhir.outgoing.creating import WayRefusedError, create, ways
from connectors.fhir.rest.client import FhirClient
from connectors.fhir.rest.resources import Json, identifier_values, part, parts, reference_to, target, token
from connectors.fhir.rest.search import Search
from mappers.errors import ChartriskError
from mappers.fhir.outgoing import device, identifier_of, provenance, validated
from mappers.prediction import Prediction

log = structlog.get_logger()

# How long a type is left alone after it failed, so that each result does not pay for it.
_REST_SECONDS = 300


class Authorship:
    def __init__(self, client: FhirClient) -> None:
        self._client = client
        self._lock = threading.Lock()
        self._devices: dict[tuple[str, str], str] = {}
        self._resting_until: dict[str, float] = {}

    def device(self, prediction: Prediction) -> str | None:
        """The model's Device on the server. Without one, the result contains it."""
        resource = device(prediction)
        key = identifier_of(resource)
        with self._lock:
            if key not in self._devices and (
                location := self._attempt("Device", "identifier", lambda: self._ensure_device(resource))
            ):
                self._devices[key] = location
            return self._devices.get(key)

    def forget_devices(self) -> None:
        with self._lock:
            self._devices.clear()

    def attest(self, prediction: Prediction, location: str, model: str | None, *, new: bool) -> bool:
        """Whether the result now has its one Provenance for this model. A `new` one can have none yet."""

        def ensure() -> str:
            found = [] if new else Search(self._client, "Provenance", {"target": location}).all()
            key = identifier_of(device(prediction))
            if not any(_attests(each, location, model, key) for each in found):
                self._client.write("POST", "Provenance", validated(provenance(prediction, location, model)))
            return location

        return self._attempt("Provenance", "target", ensure) is not None

    def _attempt(self, kind: str, parameter: str, work: Callable[[], str]) -> str | None:
        try:
            support = self._client.capabilities()[kind]
            # What cannot be found again would be doubled.
            offered = "create" in support.interactions and parameter in support.parameters
            return work() if offered and time.monotonic() >= self._resting_until.get(kind, 0) else None
        except ChartriskError as error:
            self._resting_until[kind] = time.monotonic() + _REST_SECONDS
            log.warning("fhir_authorship_not_written", resource=kind, reason=str(error))
            return None

    def _ensure_device(self, resource: Json) -> str:
        system, value = identifier_of(resource)
        found = Search(self._client, "Device", {"identifier": token(system, value)}).all()
        if ours := [reference_to(each) for each in found if value in identifier_values(each, system)]:
            return min(ours)
        if not found and "conditional create" in ways(self._client.capabilities()["Device"]):
            try:
                return create(self._client, "conditional create", validated(resource))[0]
            except WayRefusedError:
                pass
        return create(self._client, "search, then create", validated(resource))[0]


def _attests(resource: Json, location: str, model: str | None, key: tuple[str, str]) -> bool:
    by_reference = any(target(part(agent, "who")) == model for agent in parts(resource, "agent"))
    contained = any(key[1] in identifier_values(each, key[0]) for each in parts(resource, "contained"))
    return location in map(target, parts(resource, "target")) and (by_reference or contained)
