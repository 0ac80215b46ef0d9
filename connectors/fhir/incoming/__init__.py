"""Resources from a FHIR server: polled, pushed, fetched or exported."""
