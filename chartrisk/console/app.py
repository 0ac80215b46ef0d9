"""The console's route table."""

from sqlalchemy import Engine
from starlette.routing import BaseRoute, Mount
from starlette.staticfiles import StaticFiles

from chartrisk.console.pages import accounts, signing_in
from chartrisk.console.rendering import STATIC
from chartrisk.console.routing import Gate
from chartrisk.site import Site

PAGES = [page for module in (signing_in, accounts) for page in module.pages]


def console_routes(site: Site, engine: Engine) -> list[BaseRoute]:
    return [*map(Gate(site, engine).route, PAGES), Mount("/static", StaticFiles(directory=STATIC))]
