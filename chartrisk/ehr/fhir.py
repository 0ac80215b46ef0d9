"""The read-only FHIR endpoint."""

from collections.abc import Sequence
from urllib.parse import urlencode

import msgspec
from sqlalchemy import Connection, Engine
from starlette.concurrency import run_in_threadpool
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request
from starlette.responses import Response
from starlette.routing import Route

from chartrisk.console.access.sessions import bearer_token, recognise
from chartrisk.console.address import public_url
from chartrisk.console.calls import RefusalError
from chartrisk.console.routing import MAX_BODY_BYTES
from chartrisk.ehr import resources, search
from chartrisk.ehr.records import Result
from chartrisk.site.folder import Site
from connectors.fhir.rest.resources import Json
from db.log.events import log_access
from mappers.errors import UnreadableError

_METHODS = ["GET", "POST", "PUT", "PATCH", "DELETE"]
_SEARCHES = {("GET", "RiskAssessment"), ("GET", "RiskAssessment/_search"), ("POST", "RiskAssessment/_search")}


def fhir_routes(site: Site, engine: Engine) -> list[Route]:
    def serve(request: Request, form: bytes) -> Json:
        with engine.begin() as connection:
            return _answer(site, connection, request, form)

    async def metadata(request: Request) -> Response:
        return _reply(resources.capabilities(_base(site, request)))

    async def endpoint(request: Request) -> Response:
        try:
            return _reply(await run_in_threadpool(serve, request, await request.body()))
        except ClientDisconnect:
            status, reason = 400, "the body was cut off"
        except UnreadableError as error:
            status, reason = 400, str(error)
        except RefusalError as error:
            status, reason = error.status, str(error)
        return _reply(resources.outcome(status, reason), status)

    return [
        Route("/fhir/metadata", metadata),
        Route("/fhir/{path:path}", endpoint, methods=_METHODS, max_body_size=MAX_BODY_BYTES),
    ]


def _answer(site: Site, connection: Connection, request: Request, form: bytes) -> Json:
    actor = _actor(site, connection, request)
    method, path = request.method.replace("HEAD", "GET"), request.path_params["path"].rstrip("/")

    def shown(action: str, results: Sequence[Result]) -> list[Json]:
        for result in results:
            log_access(connection, actor, action, result.target)
        return [resources.assessment(site, result) for result in results]

    if (method, path) in _SEARCHES:
        parameters = [*request.query_params.multi_items(), *QueryParams(form).multi_items()]
        found = search.search(connection, site, parameters)
        if not found.results:
            # A count, or no match, also says something of a patient.
            log_access(connection, actor, "fhir search", f"{found.total} matches")
        base, queries = _base(site, request), {"self": parameters, "next": found.following}
        links = {
            name: f"{base}/RiskAssessment?{urlencode(query)}" for name, query in queries.items() if query
        }
        return resources.search_set(base, shown("fhir search", found.results), found.total, links)
    if method != "GET":
        raise RefusalError(405, "this endpoint only reads and searches")
    kind, _, name = path.partition("/")
    if kind != "RiskAssessment":
        raise RefusalError(404, "this endpoint serves only RiskAssessment")
    if (result := search.read(connection, name)) is None:
        raise RefusalError(404, "there is no such RiskAssessment")
    return shown("fhir read", [result])[0]


def _actor(site: Site, connection: Connection, request: Request) -> str:
    """Only a token counts, and never a browser's session."""
    session = recognise(connection, site.settings.http, request, False) if bearer_token(request) else None
    if session is None:
        raise RefusalError(401, "send a current API token as a bearer token")
    if "clinician" not in session.viewer.roles:
        raise RefusalError(403, "the token's account needs the role of clinician")
    return session.viewer.name


def _base(site: Site, request: Request) -> str:
    return f"{public_url(site.settings, request.url.netloc)}/fhir"


def _reply(resource: Json, status: int = 200) -> Response:
    needed = {401: {"WWW-Authenticate": "Bearer"}, 405: {"Allow": "GET, HEAD"}}.get(status, {})
    headers = {"Cache-Control": "no-store", "X-Content-Type-Options": "nosniff", **needed}
    return Response(msgspec.json.encode(resource), status, headers, "application/fhir+json")
