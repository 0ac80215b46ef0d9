"""FHIR R4 in both directions: resources to facts, and predictions to resources."""
