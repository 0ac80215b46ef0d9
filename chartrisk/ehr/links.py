"""Where a card leads."""

from chartrisk.ehr.settings import Ehr
from connectors.fhir.rest.resources import Json

LAUNCH = "/smart/launch"


def result_path(assessment: str) -> str:
    return f"/ward/result/{assessment}"


def card_link(ehr: Ehr, source: str, assessment: str) -> Json:
    """A launch if that EHR can make one, which spares the clinician a sign-in."""
    if source in ehr.smart:
        return {"type": "smart", "url": ehr.public_url + LAUNCH, "appContext": assessment}
    return {"type": "absolute", "url": ehr.public_url + result_path(assessment)}
