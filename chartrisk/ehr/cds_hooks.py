"""CDS Hooks: discovery, the patient-view service and its feedback."""

import re
import time
from collections.abc import Callable
from datetime import UTC, datetime
from functools import partial
from typing import TypeVar

import msgspec
import structlog
from sqlalchemy import Connection, Engine
from starlette.concurrency import run_in_threadpool
from starlette.requests import ClientDisconnect, Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from chartrisk.console.access.sessions import bearer_token
from chartrisk.console.calls import RefusalError
from chartrisk.console.pages.clinical.results import highest_band
from chartrisk.ehr.links import card_link
from chartrisk.ehr.patients import Match, NoMatchError, Opened, match
from chartrisk.ehr.settings import CdsCaller
from chartrisk.site.folder import Site
from connectors.fhir.rest.resources import Json
from connectors.oauth.exchange import RefusedError, UnavailableError, fetch, read_patient
from connectors.oauth.tokens import LEEWAY_SECONDS, Keys, read_key_file, unverified, verified
from db.ehr.cards import add_card, record_feedback
from db.ehr.replays import spend
from db.log.events import log_access
from mappers.cards import Call, Feedbacks, card
from mappers.fhir.addresses import normal_base
from mappers.fhir.decoding import storable
from mappers.fhir.outgoing.elements import line
from mappers.prediction import Prediction

log = structlog.get_logger()
Body = TypeVar("Body")

SERVICE = {
    "id": "chartrisk",
    "hook": "patient-view",
    "title": "chartrisk",
    "description": "The current estimates of the site's live risk models for this patient",
    "prefetch": {"patient": "Patient/{{context.patientId}}"},
}
# A Patient may hold a photograph.
_MAX_BODY_BYTES = 1 << 20
# Each token's id is stored until it expires.
_LONGEST_TOKEN_SECONDS = 3600
_NOT_CACHED = {"Cache-Control": "no-store"}


class CdsService:
    def __init__(self, site: Site, engine: Engine) -> None:
        self._site, self._engine = site, engine
        self._callers = site.settings.ehr.cds_hooks
        self._keys = {source: Keys(partial(_key_set, caller)) for source, caller in self._callers.items()}
        # Read now, and not while the first clinician waits.
        self._highest = {name: highest_band(task.result.bands) for name, task in site.tasks.items()}

    def routes(self) -> list[Route]:
        async def discovery(_: Request) -> Response:
            return JSONResponse({"services": [SERVICE]})

        path = f"/cds-services/{SERVICE['id']}"
        return [
            Route("/cds-services", discovery),
            self._route(path, Call, self._cards),
            self._route(f"{path}/feedback", Feedbacks, self._feedback),
        ]

    def _route(self, path: str, shape: type[Body], answer: Callable[[Connection, str, Body], Json]) -> Route:
        def serve(token: str, body: bytes) -> Json:
            source = self._caller(token, self._site.settings.ehr.public_url + path)
            sent = _read(body, shape)
            with self._engine.begin() as connection:
                return answer(connection, source, sent)

        async def endpoint(request: Request) -> Response:
            try:
                reply = await run_in_threadpool(serve, bearer_token(request), await request.body())
            except ClientDisconnect:
                return _refusal(400, "the body was cut off")
            except RefusedError as error:
                return _refusal(401, str(error))
            except UnavailableError as error:
                return _refusal(503, str(error))
            except RefusalError as error:
                return _refusal(error.status, str(error))
            return JSONResponse(reply, headers=_NOT_CACHED)

        return Route(path, endpoint, methods=["POST"], max_body_size=_MAX_BODY_BYTES)

    def _caller(self, token: str, audience: str) -> str:
        """The source whose EHR signed this token, which is then spent."""
        claimed = unverified(token)
        for source, caller in self._callers.items():
            if caller.issuer == claimed.get("iss") and caller.tenant in (None, claimed.get("tenant")):
                claims = verified(token, self._keys[source], "jti", iss=caller.issuer, aud=audience)
                if claims["exp"] > time.time() + _LONGEST_TOKEN_SECONDS + LEEWAY_SECONDS:
                    raise RefusedError("the token lasts more than an hour")
                with self._engine.begin() as connection:
                    if spend(
                        connection, caller.issuer, claims["jti"], datetime.fromtimestamp(claims["exp"], UTC)
                    ):
                        return source
                raise RefusedError("the token has been used before")
        raise RefusedError("the token's issuer or tenant is not in the site's settings")

    def _cards(self, connection: Connection, source: str, call: Call) -> Json:
        if call.context.is_from_portal:
            return {"cards": []}
        try:
            found = self._match(connection, source, call)
        except NoMatchError as error:
            log.info("patient_not_matched", source=source, reason=str(error))
            return {"cards": []}
        now, zone, cards = found.record.chart.known_at, self._site.settings.sources[source].zone, []
        for result in found.results:
            if result.is_current(now):
                seq, prediction = result.statement.seq, result.statement.prediction
                log_access(connection, f"{source}:{line(call.context.user_id)}", "cds card", result.target)
                link = card_link(self._site.settings.ehr, source, result.id)
                card_id = add_card(connection, source, seq, prediction)
                cards.append(card(prediction, card_id, link, now, zone, alert=self._is_alert(prediction)))
        return {"cards": sorted(cards, key=lambda one: one["indicator"] == "info")}

    def _match(self, connection: Connection, source: str, call: Call) -> Match:
        caller, prefetch = self._callers[source], call.prefetch or {}
        if call.fhir_server and caller.fhir_url and normal_base(call.fhir_server) != caller.fhir_url:
            raise RefusalError(400, "fhirServer is not the server that the site has for this issuer")
        # Null says that the EHR has no such Patient, and an OperationOutcome that it could not read it.
        if (resource := prefetch.get("patient", {})) is None:
            raise NoMatchError("the EHR has no such Patient")

        def read() -> Json:
            if not (caller.fhir_url and call.fhir_server and call.fhir_authorization):
                raise RefusalError(412, "send the Patient as prefetch, or fhirServer and fhirAuthorization")
            try:
                return read_patient(
                    caller.reach,
                    caller.fhir_url,
                    call.context.patient_id,
                    call.fhir_authorization.access_token,
                )
            except UnavailableError as error:
                raise RefusalError(412, str(error)) from None

        opened = Opened(
            source=source,
            patient_id=call.context.patient_id.removeprefix("Patient/"),
            encounter_id=(call.context.encounter_id or "").removeprefix("Encounter/"),
            resource=resource if resource.get("resourceType") == "Patient" else None,
        )
        return match(connection, self._site, opened, read)

    def _is_alert(self, prediction: Prediction) -> bool:
        """In the highest of several bands. A ranking of causes is no alarm, however sure its first is."""
        band = prediction.risks[0].band
        return prediction.shape == "binary" and bool(band) and band == self._highest.get(prediction.task)

    def _feedback(self, connection: Connection, source: str, sent: Feedbacks) -> Json:
        # In one order, so that two requests about the same cards cannot deadlock.
        for feedback in sorted(sent.feedback, key=lambda one: one.card):
            record_feedback(connection, source, feedback)
        return {}


def _key_set(caller: CdsCaller) -> Json:
    if caller.jwks_url:
        return fetch(caller.reach, caller.jwks_url, "the request for keys")
    return read_key_file(caller.jwks_file or "")


def _read(body: bytes, shape: type[Body]) -> Body:
    try:
        return msgspec.json.decode(storable(body), type=shape)
    except msgspec.ValidationError as error:
        # The library's text can quote the value.
        fault = re.sub(r"""['"].*['"] ?""", "", str(error))
        raise RefusalError(400, f"the body is not as CDS Hooks defines it: {fault}") from None
    except (msgspec.DecodeError, UnicodeDecodeError, RecursionError):
        raise RefusalError(400, "the body is not JSON in UTF-8, or is nested too deeply") from None


def _refusal(status: int, reason: str) -> Response:
    log.warning("cds_call_refused", status=status, reason=reason)
    return JSONResponse({"error": reason}, status, {"WWW-Authenticate": "Bearer"} if status == 401 else None)
