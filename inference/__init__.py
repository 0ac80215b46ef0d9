"""Models, training and bundles. Sees streams, never HL7, FHIR or SQL."""
