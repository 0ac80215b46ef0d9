"""Where a result is to be filed, and the small FHIR elements that our resources are made of."""

import re
from collections.abc import Iterable
from datetime import UTC, tzinfo
from typing import Any, Literal

from msgspec import Struct

from mappers.errors import ChartriskError
from mappers.prediction import NAMESPACE
from mappers.task import Coding

Json = dict[str, Any]

# Neither a FHIR string nor XHTML may hold these.
_CONTROLS = re.compile("[\x00-\x1f\x7f-\x9f\ud800-\udfff\ufffe\uffff]")


class Placing(Struct, frozen=True, kw_only=True):
    """What one destination knows of the things that a result refers to."""

    # "Patient/7" and "Encounter/9" on the destination.
    patient: str
    encounter: str | None = None
    # Our Device on the destination. Without one, each result contains it.
    device: str | None = None
    # The FHIR source that is this same server. Only its inputs can be cited by reference.
    basis_source: str | None = None
    scale: Literal["percent", "fraction"] = "percent"
    # The zone in which the narrative gives times.
    zone: tzinfo = UTC


def line(text: str) -> str:
    """Text that is valid as a FHIR string, as a code and inside XHTML."""
    return " ".join(_CONTROLS.sub(" ", text).split())


def present(element: Json) -> Json:
    """FHIR has no empty strings, lists or objects, and no nulls."""
    return {name: value for name, value in element.items() if value not in (None, "", [], {})}


def our_identifier(kind: str, value: str) -> Json:
    return {"system": NAMESPACE + kind, "value": line(value)}


def our_concept(kind: str, key: str, name: str, codings: Iterable[Coding] = ()) -> Json:
    """The site's codings come first, since many EHRs read only one."""
    ours = Coding(system=NAMESPACE + kind, code=key, display=name)
    listed = [
        present({"system": line(each.system), "code": line(each.code), "display": line(each.display)})
        for each in (*codings, ours)
    ]
    return present({"coding": listed, "text": line(name)})


def ai_asserted() -> Json:
    return {
        "system": "http://terminology.hl7.org/CodeSystem/v3-ObservationValue",
        "code": "AIAST",
        "display": "Artificial Intelligence asserted",
    }


def identifier_of(resource: Json) -> tuple[str, str]:
    """The system and value by which one of our resources is found again."""
    for identifier in resource.get("identifier", ()):
        if identifier.get("system", "").startswith(NAMESPACE):
            return identifier["system"], identifier["value"]
    raise ChartriskError(f"the {resource.get('resourceType')} has no chartrisk identifier")
