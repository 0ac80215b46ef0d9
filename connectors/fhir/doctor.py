"""Tries a source or a destination without writing to it, and says what to change."""

from collections.abc import Callable, Iterator
from contextlib import closing
from datetime import UTC, datetime, timedelta

from msgspec import Struct

from connectors.fhir.incoming.hook import hook_secret
from connectors.fhir.incoming.source import Source, stamp
from connectors.fhir.incoming.subscriptions import our_subscriptions, wanted_subscriptions
from connectors.fhir.outgoing.creating import ways
from connectors.fhir.outgoing.sender import writing_scope
from connectors.fhir.rest.client import FhirClient
from connectors.fhir.rest.replies import FhirError, http_date
from connectors.fhir.rest.resources import text, token
from connectors.fhir.rest.search import Search
from connectors.fhir.settings import FhirDestination, FhirSource
from mappers.errors import ChartriskError
from mappers.prediction import NAMESPACE

_CLOCK_TOLERANCE = 60


class Finding(Struct, frozen=True):
    ok: bool
    what: str
    # What to change. A finding that is ok may have advice too.
    change: str = ""


def check_source(name: str, settings: FhirSource) -> list[Finding]:
    findings = _checked(lambda: _hook(name, settings))
    if settings.base_url is None:
        return findings

    def server() -> Iterator[Finding]:
        with closing(Source(name, settings, patience=0)) as source:
            yield from _reach(source.client)
            offered = source.offered()
            if absent := [kind for kind in settings.resources if kind not in offered]:
                yield Finding(
                    bool(offered), f"it has no search for {', '.join(absent)}", "Drop them from resources."
                )
            if settings.poll == "census":
                yield from _checked(lambda: _patient_search(source.client))
            elif (settings.poll, settings.subscribe) != ("off", "off"):
                yield from _last_updated(source, offered)
            if settings.subscribe != "off":
                yield from _subscriptions(source)

    return findings + _checked(server)


def check_destination(destination: FhirDestination) -> list[Finding]:
    def server() -> Iterator[Finding]:
        with closing(FhirClient(destination, writing_scope(destination))) as client:
            yield from _reach(client)
            yield from _checked(lambda: _patient_search(client))
            yield from _writes(client, destination.resource)

    return _checked(server)


def _checked(check: Callable[[], Iterator[Finding]]) -> list[Finding]:
    """The findings of a check, up to and with the error that ended it."""
    findings: list[Finding] = []
    try:
        findings.extend(check())
    except ChartriskError as error:
        findings.append(Finding(False, str(error), _advice(error)))
    return findings


def _advice(error: ChartriskError) -> str:
    status = error.status if isinstance(error, FhirError) else None
    if status in (401, 403) or "token" in str(error):
        return "Check auth, and the scopes that the server grants this client."
    if status is None and isinstance(error, FhirError) and error.failure == "transient":
        return "Check base_url, and the network and TLS settings."
    return "Check that base_url is the root of a FHIR R4 API." if status == 404 else "Correct this setting."


def _hook(name: str, settings: FhirSource) -> Iterator[Finding]:
    if settings.hook_secret:
        hook_secret(settings)
        yield Finding(True, f"/fhir-hook/{name} takes calls that carry the secret")
    elif settings.poll == "off":
        yield Finding(True, "it takes only imports", "For live data, set poll or hook_secret.")


def _reach(client: FhirClient) -> Iterator[Finding]:
    version = client.capabilities().version
    if version.startswith(("4.0", "4.3")):
        yield Finding(True, f"it answers, and speaks FHIR {version}")
    else:
        yield Finding(False, "it answers, but not in FHIR R4", "Set base_url to the server's R4 endpoint.")
    theirs = http_date(client.request("GET", "metadata", "a look at its clock").headers.get("Date", ""))
    if theirs and (skew := abs((datetime.now(UTC) - theirs).total_seconds())) > _CLOCK_TOLERANCE:
        yield Finding(False, f"its clock and ours differ by {skew:.0f} s", "Synchronise both clocks.")


def _patient_search(client: FhirClient) -> Iterator[Finding]:
    nobody = {"identifier": token(NAMESPACE + "doctor", "nobody")}
    try:
        ignored = any(Search(client, "Patient", nobody).pages())
    except FhirError as error:
        # Some servers refuse a system that they do not know, which shows that they read the parameter.
        if error.status not in (200, 400, 422):
            raise
        ignored = False
    if ignored:
        yield Finding(False, "it ignores identifier in a search of Patient", "Have that parameter enabled.")
    else:
        yield Finding(True, "it searches Patients by identifier")


def _last_updated(source: Source, kinds: list[str]) -> Iterator[Finding]:
    future = {"_lastUpdated": f"ge{stamp(datetime.now(UTC) + timedelta(days=366))}"}
    working = []
    for kind in kinds:
        change = f'Drop {kind} from resources, or set poll = "census".'
        try:
            if any(Search(source.client, kind, future, strict=True).pages()):
                yield Finding(False, f"it ignores _lastUpdated in a search of {kind}", change)
            else:
                working.append(kind)
        except FhirError as error:
            yield Finding(False, str(error), change if error.status in (400, 422) else _advice(error))
    if working:
        yield Finding(True, f"it searches {', '.join(working)} by _lastUpdated")


def _subscriptions(source: Source) -> Iterator[Finding]:
    wanted = wanted_subscriptions(source)
    topics = source.client.capabilities()["Subscription"].topics
    for topic in source.settings.topics:
        if topics and topic not in topics:
            yield Finding(
                False, f"it does not list the topic {topic}", f"Choose from {', '.join(sorted(topics))}."
            )
    statuses = [text(each, "status") for each in our_subscriptions(source, {})]
    what = f"{statuses.count('active')} of {len(wanted)} Subscriptions are active"
    if {"error", "off"}.intersection(statuses):
        yield Finding(False, what, "Check that the server can reach public_url.")
    else:
        yield Finding(
            True, what, "`chartrisk serve` creates the rest." if len(statuses) < len(wanted) else ""
        )


def _writes(client: FhirClient, kind: str) -> Iterator[Finding]:
    capabilities = client.capabilities()
    if kind not in capabilities.resources and _answers(client, kind):
        yield Finding(True, f"it does not list {kind} but answers for it, so writing by update will be tried")
        return
    if not (offered := ways(capabilities[kind])):
        fallback = kind == "RiskAssessment" and ways(capabilities["Observation"])
        change = 'Set resource = "Observation".' if fallback else "Send results as HL7 ORU messages instead."
        yield Finding(False, f"it takes no {kind}", change)
        return
    yield Finding(True, f"it lists {kind} as writable, by {offered[0]}")
    if "update" not in capabilities[kind].interactions:
        what = f"it lists no update of {kind}, so a wrong result could not be withdrawn"
        yield Finding(False, what, "Have update enabled, or send results as HL7 ORU messages.")
    for extra in ("Device", "Provenance"):
        if "create" not in capabilities[extra].interactions:
            yield Finding(True, f"it takes no {extra}, so results go without a separate one")


def _answers(client: FhirClient, kind: str) -> bool:
    try:
        next(Search(client, kind, {"_id": "chartrisk-doctor"}).pages(), None)
    except FhirError as error:
        if error.failure != "permanent":
            raise
        return False
    return True
