"""The resources that the FHIR endpoint answers with."""

from collections.abc import Mapping, Sequence
from datetime import UTC, datetime
from importlib.metadata import version

from msgspec.structs import replace

from chartrisk.ehr.records import Result
from chartrisk.site.folder import Site
from connectors.fhir.rest.resources import Json
from mappers.chart.resolve import Stay
from mappers.chart.visits import RESOURCE
from mappers.fhir.addresses import is_id, normal_base
from mappers.fhir.outgoing import Placing, risk_assessment
from mappers.fhir.outgoing.elements import line, present
from mappers.identifiers import resource_identifier
from mappers.prediction import Subject

_ISSUE_TYPES = {400: "invalid", 401: "login", 403: "forbidden", 404: "not-found", 405: "not-supported"}
_PARAMETERS = {
    "_id": ("token", "The id of one RiskAssessment"),
    "patient": ("reference", "A Patient of the EHR, or with :identifier a record number as system|value"),
    "subject": ("reference", "The same as patient"),
    "encounter": ("reference", "An Encounter of the EHR, or with :identifier and a patient a visit number"),
}


def assessment(site: Site, result: Result) -> Json:
    prediction = result.statement.prediction
    if prediction.risks and result.objection:
        prediction = replace(prediction, action="withdrawn", risks=(), reason=result.objection)
    resource = risk_assessment(prediction, Placing(patient=""))
    resource["id"] = result.id
    resource["meta"]["lastUpdated"] = prediction.known_at.isoformat()
    patient, encounter = _addresses(site, result.stay)
    resource["subject"] = present(
        {"reference": patient, "type": "Patient", "identifier": _number(site, prediction.subject)}
    )
    number = next(({"value": line(name)} for name in prediction.subject.visits if RESOURCE not in name), None)
    if encounter or number:
        resource["encounter"] = present({"reference": encounter, "type": "Encounter", "identifier": number})
    return resource


def _number(site: Site, subject: Subject) -> Json:
    name = subject.identifiers[0]
    system = site.authorities.system(name.authority)
    issuer = {"system": system} if system else {"assigner": {"display": line(name.authority)}}
    return {**issuer, "value": line(name.value)}


def _addresses(site: Site, stay: Stay | None) -> tuple[str | None, str | None]:
    """The Patient and the Encounter on the EHR. They are absolute, since we serve neither."""
    if stay is None or stay.person.identity.held:
        return None, None
    sources = site.settings.sources
    for source in sorted(sources, key=lambda name: name != stay.visit.source):
        own = [
            one.value
            for one in stay.person.identity.identifiers
            if one == resource_identifier(source, one.value)
        ]
        if (url := sources[source].base_url) and len(own) == 1 and is_id(own[0]):
            base = normal_base(url)
            visits = [
                name for name in stay.visit.names if name.startswith(RESOURCE) and stay.visit.source == source
            ]
            return f"{base}/Patient/{own[0]}", f"{base}/{visits[0]}" if visits else None
    return None, None


def search_set(base: str, resources: Sequence[Json], total: int, links: Mapping[str, str]) -> Json:
    entries = [
        {"fullUrl": f"{base}/RiskAssessment/{one['id']}", "resource": one, "search": {"mode": "match"}}
        for one in resources
    ]
    listed = [{"relation": relation, "url": url} for relation, url in links.items()]
    return present(
        {"resourceType": "Bundle", "type": "searchset", "total": total, "link": listed, "entry": entries}
    )


def outcome(status: int, reason: str) -> Json:
    return {
        "resourceType": "OperationOutcome",
        "issue": [{"severity": "error", "code": _ISSUE_TYPES[status], "diagnostics": reason}],
    }


def capabilities(base: str) -> Json:
    served = {
        "type": "RiskAssessment",
        "interaction": [{"code": "read"}, {"code": "search-type"}],
        "versioning": "no-version",
        "searchParam": [
            {"name": name, "type": kind, "documentation": meaning}
            for name, (kind, meaning) in _PARAMETERS.items()
        ],
    }
    security = {"description": "The API token of a console account that is a clinician, as a bearer token"}
    return {
        "resourceType": "CapabilityStatement",
        "status": "active",
        "date": f"{datetime.now(UTC):%Y-%m-%d}",
        "kind": "instance",
        "software": {"name": "chartrisk", "version": version("chartrisk")},
        "implementation": {"description": "The results of the site's live risk models", "url": base},
        "fhirVersion": "4.0.1",
        "format": ["json"],
        "rest": [{"mode": "server", "security": security, "resource": [served]}],
    }
