"""Searches for RiskAssessments. What is not understood is refused, as ignoring it widens the answer."""

import re
from collections.abc import Sequence
from uuid import UUID

from msgspec import Struct
from sqlalchemy import Connection

from chartrisk.ehr.records import Record, Result, load_record
from chartrisk.site.folder import Site
from db.ehr.results import charts_named, charts_of_assessment, charts_of_resource
from mappers.errors import UnreadableError
from mappers.facts import Identifier
from mappers.fhir.addresses import address, is_id, normal_base
from mappers.identifiers import resource_identifier

_USUAL_COUNT, _MOST_COUNT = 20, 100
_SPELLINGS = {
    "subject": "patient",
    "subject:Patient": "patient",
    "patient:Patient": "patient",
    "subject:identifier": "patient:identifier",
    "subject.identifier": "patient:identifier",
    "patient.identifier": "patient:identifier",
    "encounter:Encounter": "encounter",
    "encounter.identifier": "encounter:identifier",
}
_FILTERS = ("_id", "patient", "patient:identifier", "encounter", "encounter:identifier")
# The answer is always JSON, and always has its total.
_WITHOUT_EFFECT = ("_format", "_pretty", "_total", "_totalMethod")
# A token, in which a backslash makes a separator plain text.
_TOKEN = re.compile(r"(?:((?:[^\\|,]|\\.)*)\|)?((?:[^\\|,]|\\.)+)")
_PAGE = re.compile(r"(patient|stay)\.(.+)")


class Found(Struct, frozen=True):
    results: list[Result]
    total: int
    # The query of the next page. It names only a result, since a URL ends up in logs.
    following: dict[str, str] | None


def read(connection: Connection, name: str) -> Result | None:
    return _record_of(connection, name)[1]


def search(connection: Connection, site: Site, parameters: Sequence[tuple[str, str]]) -> Found:
    terms = _terms(parameters)
    if not re.fullmatch("[0-9]{1,9}", asked := terms.pop("_count", str(_USUAL_COUNT))):
        raise UnreadableError("_count must be a whole number")
    count = min(int(asked), _MOST_COUNT)
    if "_page" in terms:
        scope, matches, rest = _continued(connection, terms)
    else:
        scope = "stay" if terms.keys() & {"encounter", "encounter:identifier"} else "patient"
        matches = rest = _matches(connection, site, terms)
    page, following = rest[:count], None
    if page and len(rest) > count:
        following = {"_page": f"{scope}.{page[-1].id}", "_count": str(count)}
    return Found(page, len(matches), following)


def _terms(parameters: Sequence[tuple[str, str]]) -> dict[str, str]:
    terms: dict[str, str] = {}
    for spelt, value in parameters:
        name = _SPELLINGS.get(spelt, spelt)
        if name not in (*_FILTERS, *_WITHOUT_EFFECT, "_count", "_page"):
            raise UnreadableError(f"the only search parameters are {', '.join(_FILTERS)} and _count")
        if name in terms or not value.isprintable():
            raise UnreadableError(f"{name} takes one value, on one line")
        if name not in _WITHOUT_EFFECT:
            terms[name] = value.strip()
    return terms


def _record_of(connection: Connection, name: str) -> tuple[Record, Result | None]:
    try:
        charts = charts_of_assessment(connection, UUID(name))
    except ValueError:
        charts = []
    record = load_record(connection, charts)
    return record, next((one for one in record.results if one.id == name), None)


def _matches(connection: Connection, site: Site, terms: dict[str, str]) -> list[Result]:
    """Each term finds its own results, and those that all of them find are the answer."""
    found: list[list[Result]] = []
    if "_id" in terms:
        found.append([one] if (one := read(connection, terms["_id"])) else [])
    for name in _patient_names(site, terms):
        found.append(load_record(connection, charts_named(connection, [name])).results_under(name))
    if "encounter" in terms:
        source, own_id = _located(site, "Encounter", terms["encounter"])
        found.append(_of_encounter(connection, source, f"Encounter/{own_id}"))
    if not found:
        raise UnreadableError("a search needs _id, patient, patient:identifier or encounter")
    in_all = set.intersection(*({one.id for one in own} for own in found))
    matches = [one for one in found[0] if one.id in in_all]
    if "encounter:identifier" in terms:
        # The feeds give a visit number with no system.
        _, number = _token("encounter:identifier", terms["encounter:identifier"])
        return [one for one in matches if number in _visit_names(one)]
    return matches


def _visit_names(result: Result) -> tuple[str, ...]:
    return result.stay.visit.names if result.stay else result.statement.prediction.subject.visits


def _of_encounter(connection: Connection, source: str, reference: str) -> list[Result]:
    record = load_record(connection, charts_of_resource(connection, source, reference))
    return [
        one
        for one in record.results
        if reference in _visit_names(one)
        and source == (one.stay.visit.source if one.stay else one.statement.prediction.subject.visit_source)
    ]


def _patient_names(site: Site, terms: dict[str, str]) -> list[Identifier]:
    names = []
    if "patient" in terms:
        names.append(resource_identifier(*_located(site, "Patient", terms["patient"])))
    if "patient:identifier" in terms:
        system, value = _token("patient:identifier", terms["patient:identifier"])
        if not system:
            raise UnreadableError("a record number needs its system, as in patient:identifier=system|value")
        names.append(Identifier(site.authorities.named(system), value))
    return names


def _token(name: str, text: str) -> tuple[str, str]:
    if not (parts := _TOKEN.fullmatch(text)):
        raise UnreadableError(f"{name} takes one system|value")
    system, value = (re.sub(r"\\(.)", r"\1", part) for part in parts.groups(""))
    return system, value


def _located(site: Site, kind: str, reference: str) -> tuple[str, str]:
    """The source that a reference is to, and the id there. An id means nothing without its server."""
    found = address(f"{kind}/{reference}" if is_id(reference) else reference)
    if found is None or found.type != kind:
        raise UnreadableError(f"a reference must be to one {kind}")
    sources = [
        name
        for name, one in site.settings.sources.items()
        if found.base in ("", normal_base(one.base_url or ""))
    ]
    if len(sources) != 1:
        raise UnreadableError(
            f"give the {kind}'s whole URL, under the base_url of one of the site's FHIR sources"
        )
    return sources[0], found.id


def _continued(connection: Connection, terms: dict[str, str]) -> tuple[str, list[Result], list[Result]]:
    """A later page is of the same patient, or the same stay, as the last result of the page before it."""
    page = _PAGE.fullmatch(terms["_page"])
    record, last = _record_of(connection, page[2] if page else "")
    if not (page and last) or len(terms) > 1:
        raise UnreadableError("_page is not from a next link, or its result is gone; search again")
    matches = record.results_under(last.statement.prediction.subject.identifiers[0])
    if page[1] == "stay":
        matches = [one for one in matches if one is last or set(_visit_names(one)) & set(_visit_names(last))]
    return page[1], matches, [one for one in matches if one.statement.first_seq < last.statement.first_seq]
