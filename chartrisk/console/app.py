"""The console's route table."""

from sqlalchemy import Engine
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from chartrisk.console.pages import accounts, models, signing_in
from chartrisk.console.pages.auditing import chain, logs
from chartrisk.console.pages.clinical import encounter, ward
from chartrisk.console.pages.operations import codes, identities, messages, status
from chartrisk.console.rendering import STATIC
from chartrisk.console.routing import Gate
from chartrisk.site.folder import Site

_PARTS = (signing_in, accounts, ward, encounter, status, messages, codes, identities, models, logs, chain)
PAGES = [page for module in _PARTS for page in module.pages]


def console_routes(site: Site, engine: Engine) -> list[BaseRoute]:
    return [*map(Gate(site, engine).route, PAGES), Mount("/static", StaticFiles(directory=STATIC))]
