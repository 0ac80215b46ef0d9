"""The last check before a resource leaves."""

from typing import get_args

from mappers.errors import ChartriskError
from mappers.facts import Status
from mappers.fhir.outgoing.elements import Json

_RESULT_STATUSES = (*get_args(Status), "unknown")
_STATUSES = {
    "RiskAssessment": _RESULT_STATUSES,
    "Observation": _RESULT_STATUSES,
    "Device": ("active", "inactive", "entered-in-error", "unknown"),
    "Provenance": (None,),
}


def validated(resource: Json) -> Json:
    """The resource, if it is valid. fhir.resources checks neither status codes nor ranges, so we do."""
    from fhir.resources.R4B import get_fhir_model_class
    from pydantic import ValidationError

    kind = resource.get("resourceType")
    if kind not in _STATUSES:
        raise ChartriskError(f"chartrisk writes only {', '.join(_STATUSES)} resources")
    try:
        get_fhir_model_class(kind).model_validate(resource)
    except ValidationError as error:
        # Pydantic's own text quotes the values, which are patient data.
        faults = (f"{'.'.join(map(str, fault['loc'])) or kind} ({fault['type']})" for fault in error.errors())
        raise ChartriskError(f"the {kind} is not valid FHIR at {', '.join(faults)}") from None
    if resource.get("status") not in _STATUSES[kind]:
        raise ChartriskError(f"the {kind} has a status that FHIR does not define")
    if not all(0 <= float(number) <= most for number, most in _probabilities(resource)):
        raise ChartriskError(f"the {kind} has a probability outside its range")
    return resource


def _probabilities(resource: Json) -> list[tuple[float, int]]:
    """Each probability, with the greatest value that it may have."""
    found = [(outcome.get("probabilityDecimal", 0), 100) for outcome in resource.get("prediction", ())]
    for part in (resource, *resource.get("component", ())):
        if quantity := part.get("valueQuantity"):
            found.append((quantity.get("value", 0), 100 if quantity.get("code") == "%" else 1))
    return found
