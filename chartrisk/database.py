"""Opens a site's database: the embedded server, or the one that CHARTRISK_DATABASE_URL names."""

import os
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from urllib.parse import parse_qsl, urlencode, urlsplit

import psycopg
from msgspec import Struct
from sqlalchemy import Engine, exc

from chartrisk.site.folder import Site
from db.connection import connect
from db.server import embedded
from db.server.roles import ROLES, Role
from mappers.errors import ChartriskError, SettingsError


class Database(Struct, frozen=True):
    engine: Engine
    urls: dict[Role, str]


def external_url() -> str | None:
    url = os.environ.get("CHARTRISK_DATABASE_URL", "").strip()
    # SQLAlchemy's spelling names a driver, which libpq does not know.
    url = re.sub(r"^postgres(ql)?(\+\w+)?://", "postgresql://", url)
    if url and not url.startswith("postgresql://"):
        raise SettingsError("CHARTRISK_DATABASE_URL must be like postgresql://user:password@host/database.")
    return url or None


@contextmanager
def open_database(site: Site) -> Iterator[Database]:
    with ExitStack() as stack:
        urls: dict[Role, str]
        if url := external_url():
            urls = {"owner": url, "engine": url, "auditor": _as_auditor(url)}
        else:
            server = stack.enter_context(embedded.running(site.state))
            urls = {role: server.url(role) for role in ROLES}
        try:
            engine = stack.enter_context(connect(urls["engine"], urls["owner"]))
        except psycopg.ProgrammingError as error:
            # libpq quotes a URL that it cannot read, password and all.
            cause = error.diag.message_primary or "CHARTRISK_DATABASE_URL cannot be read"
            raise SettingsError(f"Cannot use the database: {cause}.") from None
        except (psycopg.Error, exc.DBAPIError) as error:
            raise ChartriskError(f"Cannot use the database: {_first_line(error)}") from None
        try:
            yield Database(engine, urls)
        except (psycopg.OperationalError, exc.OperationalError) as error:
            raise ChartriskError(f"The database failed: {_first_line(error)}") from None


def _as_auditor(url: str) -> str:
    """The same server with none of the engine's credentials."""
    parts = urlsplit(url)
    query = urlencode([pair for pair in parse_qsl(parts.query) if pair[0] not in ("user", "password")])
    database = parts.path.strip("/") or parts.username or ""
    return f"postgresql://{ROLES['auditor']}@{parts.netloc.rpartition('@')[2]}/{database}?{query}".rstrip("?")


def _first_line(error: Exception) -> str:
    return str(getattr(error, "orig", error)).partition("\n")[0]
