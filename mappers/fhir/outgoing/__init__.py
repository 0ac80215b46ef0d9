"""A prediction as FHIR R4 resources, in plain dicts."""

from mappers.fhir.outgoing.authorship import device, provenance
from mappers.fhir.outgoing.elements import Placing, identifier_of
from mappers.fhir.outgoing.results import observation, risk_assessment
from mappers.fhir.outgoing.validation import validated

__all__ = ["Placing", "device", "identifier_of", "observation", "provenance", "risk_assessment", "validated"]
