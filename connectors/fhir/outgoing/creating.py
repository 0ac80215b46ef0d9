"""The ways to create a resource, of which the first that a server takes is the safest to repeat."""

from typing import Literal

from connectors.fhir.rest.capabilities import Support
from connectors.fhir.rest.client import FhirClient, query
from connectors.fhir.rest.replies import FhirError
from connectors.fhir.rest.resources import Json, token
from mappers.fhir.outgoing import identifier_of

Way = Literal["conditional create", "update", "conditional update", "search, then create"]


class WayRefusedError(FhirError):
    """A create was refused, perhaps only because of how it was asked."""


def ways(support: Support) -> list[Way]:
    searchable = "identifier" in support.parameters
    offered: dict[Way, bool] = {
        "conditional create": support.conditional_create and searchable,
        "update": support.update_create,
        "conditional update": support.conditional_update and searchable,
        "search, then create": "create" in support.interactions,
    }
    return [way for way, usable in offered.items() if usable]


def create(client: FhirClient, way: Way, resource: Json, own_location: str = "") -> tuple[str, bool]:
    """Where the resource is, and whether this call certainly made it.

    The caller has looked for it first in any case, since a server may ignore the condition.
    """
    kind = resource["resourceType"]
    terms = {"identifier": token(*identifier_of(resource))}
    if "subject" in resource:
        terms |= client.capabilities()[kind].of_patient(resource["subject"]["reference"])
    try:
        if way == "conditional create":
            status, location = client.write("POST", kind, resource, {"If-None-Exist": query(terms)})
        elif way == "conditional update":
            status, location = client.write("PUT", f"{kind}?{query(terms)}", resource)
        elif way == "update":
            named = resource | {"id": own_location.partition("/")[2]}
            status, location = (
                client.write("PUT", own_location, named, {"If-None-Match": "*"})[0],
                own_location,
            )
        else:
            status, location = client.write("POST", kind, resource)
    except FhirError as error:
        if error.failure == "permanent" and error.status:
            raise WayRefusedError("permanent", str(error), status=error.status) from None
        raise
    if not location:
        raise FhirError("unknown", f"the server did not say where it put the {kind}")
    return location, status == 201 or way != "conditional create"
