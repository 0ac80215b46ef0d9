"""The routes that an EHR calls. All but the FHIR endpoint exist only once the site configures them."""

from sqlalchemy import Engine
from starlette.routing import Route

from chartrisk.console.routing import Gate
from chartrisk.ehr.cds_hooks import CdsService
from chartrisk.ehr.fhir import fhir_routes
from chartrisk.ehr.oidc import OidcSignIn
from chartrisk.ehr.smart import SmartLaunch
from chartrisk.site.folder import Site


def ehr_routes(site: Site, engine: Engine) -> list[Route]:
    ehr, routes = site.settings.ehr, fhir_routes(site, engine)
    if ehr.cds_hooks:
        routes += CdsService(site, engine).routes()
    # Each gate has threads of its own, so a slow provider holds up nothing else.
    if ehr.smart:
        origins = tuple(dict.fromkeys(origin for app in ehr.smart.values() for origin in app.frame_origins))
        routes += map(Gate(site, engine, origins).route, SmartLaunch(ehr).pages())
    if ehr.oidc:
        routes += map(Gate(site, engine).route, OidcSignIn(ehr.oidc, ehr.public_url).pages())
    return routes
