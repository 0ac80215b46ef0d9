"""The routes that an EHR calls. All but the FHIR endpoint exist only once the site configures them."""

from sqlalchemy import Engine
from starlette.routing import Route

from chartrisk.console.routing import Gate
from chartrisk.ehr.cds_hooks import CdsService
from chartrisk.ehr.fhir import fhir_routes
from chartrisk.ehr.oidc import OidcSignIn
from chartrisk.site import Site


def ehr_routes(site: Site, engine: Engine) -> list[Route]:
    ehr, routes = site.settings.ehr, fhir_routes(site, engine)
    # Threads apart from the console's, since these can wait for a provider.
    gate = Gate(site, engine)
    if ehr.cds_hooks:
        routes += CdsService(site, engine).routes()
    if ehr.oidc:
        routes += map(gate.route, OidcSignIn(ehr.oidc, ehr.public_url).pages())
    return routes
