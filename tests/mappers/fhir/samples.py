"""Small resources about one test child on one day. A change to None removes an element."""

from base64 import b64encode
from datetime import UTC, datetime

from mappers.identifiers import resource_identifier

BASE = "https://ehr.example.org/fhir"
MRN = "urn:oid:1.2.3"
CHILD = resource_identifier("ehr", "p")


def hour(number):
    return datetime(2024, 3, 1, number, tzinfo=UTC)


def at(number):
    return f"2024-03-01T{number:02}:00:00Z"


def meta(version, updated):
    return {"versionId": str(version), "lastUpdated": at(updated)}


def concept(code, system="http://loinc.org", display=None):
    return {"coding": [{"system": system, "code": code} | ({"display": display} if display else {})]}


def ref(reference):
    return {"reference": reference}


def quantity(value, code, **more):
    return {"value": value, "system": "http://unitsofmeasure.org", "code": code, **more}


def inline(content, content_type="text/plain"):
    data = content.encode() if isinstance(content, str) else content
    return {"contentType": content_type, "data": b64encode(data).decode()}


def _made(kind, resource_id, usual, changes):
    whole = {"resourceType": kind, "id": resource_id, **usual, **changes}
    return {name: value for name, value in whole.items() if value is not None}


_OF_VISIT = {"subject": ref("Patient/p"), "encounter": ref("Encounter/e")}
_RESULT = {**_OF_VISIT, "status": "final", "effectiveDateTime": at(9), "issued": at(10)}


def observation(**changes):
    usual = {**_RESULT, "code": concept("8867-4"), "valueQuantity": quantity(120, "/min")}
    return _made("Observation", "o", usual, changes)


def valued(code, **changes):
    return observation(code=concept(code) if isinstance(code, str) else code, valueQuantity=None) | changes


def pressure(**changes):
    parts = [
        {"code": concept("8480-6"), "valueQuantity": quantity(95, "mm[Hg]")},
        {"code": concept("8462-4"), "valueQuantity": quantity(60, "mm[Hg]")},
    ]
    return valued("85354-9", component=parts) | changes


def report(**changes):
    return _made("DiagnosticReport", "r", {**_RESULT, "code": concept("36643-5")}, changes)


def document(*attachments, **changes):
    usual = {
        "status": "current",
        "type": concept("34111-5", display="Emergency department note"),
        "subject": ref("Patient/p"),
        "date": at(10),
        "content": [{"attachment": each} for each in attachments or [inline("Cough for two days.")]],
        "context": {"encounter": [ref("Encounter/e")]},
    }
    return _made("DocumentReference", "d", usual, changes)


def patient(**changes):
    usual = {
        "identifier": [{"system": MRN, "value": "1001"}],
        "name": [{"family": "TEST", "given": ["CHILD"]}],
        "gender": "female",
        "birthDate": "2020-05-06",
    }
    return _made("Patient", "p", usual, changes)


def encounter(**changes):
    usual = {
        "status": "in-progress",
        "class": {"code": "EMER"},
        "subject": ref("Patient/p"),
        "period": {"start": at(8)},
    }
    return _made("Encounter", "e", usual, changes)


def condition(**changes):
    usual = {**_OF_VISIT, "code": concept("J18.9", "http://hl7.org/fhir/sid/icd-10"), "recordedDate": at(12)}
    return _made("Condition", "c", usual, changes)


def request(**changes):
    usual = {
        **_OF_VISIT,
        "status": "active",
        "intent": "order",
        "code": concept("600-7"),
        "authoredOn": at(9),
    }
    return _made("ServiceRequest", "s", usual, changes)


def bundle(*entries, kind="collection", **changes):
    """Takes resources, whole entries, or pairs of a fullUrl and a resource."""

    def entry(given):
        if isinstance(given, tuple):
            return {"fullUrl": given[0], "resource": given[1]}
        return {"resource": given} if "resourceType" in given else given

    return {"resourceType": "Bundle", "type": kind, "entry": [entry(each) for each in entries], **changes}


def reasons(mapped):
    return " / ".join(skip.reason for skip in mapped.skips)
