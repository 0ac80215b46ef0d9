"""The gate that every route of the console is behind: login, role, forgery, size and the reply's headers."""

from collections.abc import Callable, Collection
from typing import Literal
from urllib.parse import urlencode, urlsplit

import structlog
from anyio import CapacityLimiter, to_thread
from msgspec import Struct
from sqlalchemy import Engine
from starlette.convertors import IntegerConvertor, register_url_convertor
from starlette.datastructures import QueryParams
from starlette.requests import ClientDisconnect, Request
from starlette.responses import PlainTextResponse, Response
from starlette.routing import Route

from chartrisk.console.access.keys import is_same
from chartrisk.console.access.sessions import is_secure, recognise
from chartrisk.console.access.viewer import Role
from chartrisk.console.calls import REFRESHED, Call, RefusalError, go_to
from chartrisk.logs import describe
from chartrisk.site.folder import Site
from mappers.errors import ChartriskError, SettingsError

log = structlog.get_logger()

MAX_BODY_BYTES = 16 << 10
# Threads of its own, so that a busy console never keeps a FHIR notification waiting.
_AT_ONCE = 8
_POLICY = "default-src 'none'; style-src 'self'; img-src 'self'; form-action 'self'; base-uri 'none'"
_HEADERS = {
    "Cache-Control": "no-store",
    "X-Content-Type-Options": "nosniff",
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
}

Handler = Callable[..., Response]
PUBLIC = None


class _Id(IntegerConvertor):
    """No longer than a bigint holds."""

    regex = "[0-9]{1,18}"


register_url_convertor("id", _Id())


class Page(Struct, frozen=True):
    method: Literal["GET", "POST"]
    path: str
    # Any one of them lets a viewer in. PUBLIC needs no login.
    roles: Collection[Role] | None
    # Takes the Call, and the path's parameters by name.
    handler: Handler
    # The handler holds a viewer who is limited to one patient to that patient. No other admits them.
    checks_patient: bool = False


class Pages(list[Page]):
    def get(
        self, path: str, roles: Collection[Role] | None, checks_patient: bool = False
    ) -> Callable[[Handler], Handler]:
        return self._adding("GET", path, roles, checks_patient)

    def post(
        self, path: str, roles: Collection[Role] | None, checks_patient: bool = False
    ) -> Callable[[Handler], Handler]:
        return self._adding("POST", path, roles, checks_patient)

    def _adding(
        self, method: Literal["GET", "POST"], path: str, roles: Collection[Role] | None, checks_patient: bool
    ) -> Callable[[Handler], Handler]:
        def add(handler: Handler) -> Handler:
            self.append(Page(method, path, roles, handler, checks_patient))
            return handler

        return add


class Gate:
    def __init__(self, site: Site, engine: Engine, framed_by: tuple[str, ...] = ()) -> None:
        """`framed_by` may frame the answers that are given without a session."""
        self._site, self._engine, self._framed_by = site, engine, framed_by
        self._threads = CapacityLimiter(_AT_ONCE)

    def route(self, page: Page) -> Route:
        async def endpoint(request: Request) -> Response:
            try:
                text = await request.body() if page.method == "POST" else request.scope["query_string"]
            except ClientDisconnect:
                return PlainTextResponse("The form was cut off.\n", 400)
            fields = QueryParams(text.decode(errors="replace")).multi_items()
            # Postgres takes no NUL.
            typed = QueryParams([(name, value.replace("\0", "")) for name, value in fields])
            return await to_thread.run_sync(self._answer, page, request, typed, limiter=self._threads)

        return Route(page.path, endpoint, methods=[page.method], max_body_size=MAX_BODY_BYTES)

    def _answer(self, page: Page, request: Request, typed: QueryParams) -> Response:
        http = self._site.settings.http
        with self._engine.connect() as connection:
            call = Call(self._site, self._engine, connection, request, typed)
            call.session = recognise(connection, http, request, is_activity=REFRESHED not in typed)
            connection.commit()
            try:
                response = _admit(page, call) or page.handler(call, **request.path_params)
                connection.commit()
            except Exception as error:
                connection.rollback()
                response = _refusal(call, error)
        framed_by = call.session.viewer.framed_by if call.session else self._framed_by
        ancestors = " ".join(framed_by) or "'none'"
        policy = response.headers.get("Content-Security-Policy", _POLICY)
        response.headers["Content-Security-Policy"] = f"{policy}; frame-ancestors {ancestors}"
        for name, value in _HEADERS.items():
            response.headers.setdefault(name, value)
        if is_secure(http):
            response.headers["Strict-Transport-Security"] = "max-age=31536000"
        return response


def _admit(page: Page, call: Call) -> Response | None:
    """Raises or redirects, unless the request may go on."""
    if page.method == "POST" and not call.wants_json and _is_from_elsewhere(call.request):
        raise RefusalError(403, "This form was sent from another site.")
    if page.roles is PUBLIC:
        return None
    if (session := call.session) is None:
        if call.wants_json:
            raise RefusalError(401, "The token is unknown, revoked or expired.")
        back = {"then": call.request.url.path} if page.method == "GET" and page.path != "/" else {}
        return go_to(f"/login?{urlencode(back)}".rstrip("?"))
    if session.viewer.roles.isdisjoint(page.roles):
        needed = " or ".join(role.replace("_", " ") for role in page.roles)
        raise RefusalError(403, f"This needs the role of {needed}. An administrator can give it.")
    if session.viewer.patient is not None and not page.checks_patient:
        raise RefusalError(403, "This sign-in is for one patient only.")
    if page.method == "POST" and session.digest and not is_same(call.typed.get("csrf", ""), session.csrf):
        raise RefusalError(403, "This form is from an earlier sign-in. Load its page again.")
    return None


def _is_from_elsewhere(request: Request) -> bool:
    """As the browser tells it. This also guards the forms that come before a session."""
    if site := request.headers.get("sec-fetch-site"):
        return site not in ("same-origin", "none")
    origin = request.headers.get("origin")
    return origin is not None and urlsplit(origin).netloc != request.headers.get("host")


def _refusal(call: Call, error: Exception) -> Response:
    if isinstance(error, RefusalError):
        status, reason = error.status, str(error)
    elif isinstance(error, ChartriskError):
        status, reason = 400 if isinstance(error, SettingsError) else 409, str(error)
    else:
        log.error("request_failed", **describe(error))
        status, reason = 503, "This could not be done just now. The server's log says where it failed."
    response = call.page("refusal.html", {"error": reason}, status, code=status)
    if status == 401:
        response.headers["WWW-Authenticate"] = "Bearer"
    return response
