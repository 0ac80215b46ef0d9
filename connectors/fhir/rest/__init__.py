"""The FHIR REST client, and its way of signing in."""
