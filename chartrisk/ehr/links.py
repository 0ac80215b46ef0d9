"""Where a card leads."""

from uuid import UUID

from chartrisk.ehr.settings import Ehr
from connectors.fhir.rest.resources import Json

LAUNCH = "/smart/launch"


def card_link(ehr: Ehr, source: str, assessment: UUID) -> Json:
    """A launch if that EHR can make one, which spares the clinician a sign-in."""
    if source in ehr.smart:
        return {"type": "smart", "url": ehr.public_url + LAUNCH, "appContext": str(assessment)}
    return {"type": "absolute", "url": f"{ehr.public_url}/ward/{assessment}"}
