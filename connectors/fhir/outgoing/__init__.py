"""Results onto a FHIR server."""
