"""The HTTP port: health, metrics, the FHIR rest-hook, our public keys and the console."""

import gc
import socket
import threading
from collections.abc import Awaitable, Callable, Mapping

import structlog
import uvicorn
from fastapi import FastAPI, Request, Response
from fastapi.concurrency import run_in_threadpool
from fastapi.responses import JSONResponse, PlainTextResponse
from prometheus_client import CONTENT_TYPE_LATEST, generate_latest
from sqlalchemy import Engine
from starlette.requests import ClientDisconnect

from chartrisk.console.app import console_routes
from chartrisk.ehr.app import ehr_routes
from chartrisk.logs import describe
from chartrisk.serving.metrics import SiteMetrics
from chartrisk.site.folder import Site
from connectors.fhir.incoming.hook import Notice, receive
from connectors.fhir.rest.keys import jwks
from connectors.fhir.settings import FhirDestination, FhirSource
from db import inbox, sources
from db.connection import Lock, clock, lock
from mappers.errors import SettingsError

log = structlog.get_logger()

_ISSUE_TYPES = {400: "invalid", 401: "login", 404: "not-found", 413: "too-long", 503: "transient"}


def make_app(site: Site, engine: Engine) -> FastAPI:
    app = FastAPI(openapi_url=None, redirect_slashes=False)
    settings = site.settings
    destinations = [one for one in settings.destinations.values() if isinstance(one, FhirDestination)]

    @app.middleware("http")
    async def unavailable_on_error(
        request: Request, call_next: Callable[[Request], Awaitable[Response]]
    ) -> Response:
        # The server would log the error's text, which can quote a message.
        try:
            return await call_next(request)
        except Exception as error:
            log.error("request_failed", **describe(error))
            return _outcome(
                503, "the request could not be served just now; send it again", {"Retry-After": "5"}
            )

    @app.get("/healthz")
    async def healthz() -> Response:
        return PlainTextResponse("ok\n")

    @app.get("/readyz")
    def readyz() -> Response:
        with engine.connect() as connection:
            clock(connection)
        return PlainTextResponse("ready\n")

    @app.get("/metrics")
    def metrics() -> Response:
        return Response(generate_latest(SiteMetrics(site, engine)), media_type=CONTENT_TYPE_LATEST)

    @app.get("/.well-known/jwks.json")
    def public_keys() -> Response:
        return JSONResponse(jwks([*settings.sources.values(), *destinations]))

    @app.api_route("/fhir-hook/{name}", methods=["POST", "PUT"])
    @app.api_route("/fhir-hook/{name}/{path:path}", methods=["POST", "PUT", "DELETE"])
    async def hook(name: str, request: Request) -> Response:
        if (source := settings.sources.get(name)) is None:
            return _outcome(404, "the site has no FHIR source of that name")
        if {"authorization", "x-signature"}.isdisjoint(request.headers):
            return _outcome(401, "the secret is missing")
        body = bytearray()
        try:
            async for chunk in request.stream():
                body += chunk
                if len(body) > source.max_bytes:
                    break
        except ClientDisconnect:
            return _outcome(400, "the body was cut off")
        path = request.path_params.get("path", "")
        notice = await run_in_threadpool(
            _take, engine, name, source, request.headers, bytes(body), path, request.method
        )
        return Response() if notice.status == 200 else _outcome(notice.status, notice.reason)

    app.router.routes.extend(console_routes(site, engine))
    app.router.routes.extend(ehr_routes(site, engine))
    return app


def _take(
    engine: Engine,
    name: str,
    source: FhirSource,
    headers: Mapping[str, str],
    body: bytes,
    path: str,
    method: str,
) -> Notice:
    """Commits all that a notification brings or asks for, before it is answered."""
    notice = receive(name, source, headers, body, {}, path, method)
    if notice.status != 200 and not notice.store:
        return notice
    with engine.begin() as connection:
        if notice.heard is not None:
            # Event numbers are compared with the last heard, one notification at a time.
            lock(connection, Lock.JOB, f"hook {name}")
            notice = receive(
                name, source, headers, body, sources.load_cursor(connection, name, "hook"), path, method
            )
            sources.save_cursor(connection, name, "hook", notice.heard or {})
        inbox.store(connection, notice.store)
        if source.base_url:
            sources.want(connection, {(name, reference) for reference in notice.fetch}, again=True)
            if notice.catch_up:
                sources.ask_for_catch_up(connection, name)
        elif notice.fetch or notice.catch_up:
            log.warning("notification_needs_base_url", source=name)
    return notice


def _outcome(status: int, reason: str, headers: Mapping[str, str] | None = None) -> Response:
    issue = {"severity": "error", "code": _ISSUE_TYPES[status], "diagnostics": reason}
    return JSONResponse(
        {"resourceType": "OperationOutcome", "issue": [issue]}, status, headers, "application/fhir+json"
    )


def serve_http(site: Site, engine: Engine, stop: threading.Event, ready: Callable[[str], None]) -> None:
    http = site.settings.http
    # No access log, since a hook's URL holds a resource's id.
    config = uvicorn.Config(
        make_app(site, engine),
        access_log=False,
        log_level="warning",
        server_header=False,
        # Or a caller on this host could name any address, and so escape the limit on wrong passwords.
        proxy_headers=http.behind_proxy,
        timeout_graceful_shutdown=20,
    )
    config.load()
    # Or a full collection would walk every imported module in the middle of a request.
    gc.freeze()
    config.ssl = http.tls.context() if http.tls else None
    try:
        bound = socket.create_server(
            (http.host, http.port), family=socket.AF_INET6 if ":" in http.host else socket.AF_INET
        )
    except OSError as error:
        raise SettingsError(
            f"[http] cannot listen on {http.host} port {http.port}: {error.strerror}"
        ) from None
    # Connections inherit it. Without it, a reply on a kept connection waits 40 ms for a delayed ACK.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    server = uvicorn.Server(config)
    thread = threading.Thread(target=server.run, args=[[bound]])
    with bound:
        thread.start()
        ready(f"{http.host}:{bound.getsockname()[1]}")
        while thread.is_alive() and not stop.wait(1):
            pass
        server.should_exit = True
        thread.join()
