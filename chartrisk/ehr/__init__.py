"""What an EHR calls: CDS Hooks, the SMART launch, OIDC sign-in and a read-only FHIR endpoint."""
