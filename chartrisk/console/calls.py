"""One request as a page's function sees it, and the answers that it can give."""

from collections.abc import Iterable, Mapping
from datetime import datetime
from functools import cached_property
from typing import Any, TypeVar, get_origin

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, Engine
from starlette.datastructures import QueryParams
from starlette.requests import Request
from starlette.responses import HTMLResponse, RedirectResponse, Response

from chartrisk.console.access.sessions import Session, bearer_token
from chartrisk.console.access.viewer import Viewer
from chartrisk.console.rendering import render
from chartrisk.site.folder import Site
from db.connection import clock
from db.console.sessions import leave_notice
from db.log.events import log_access
from mappers.errors import ChartriskError, SettingsError

Fields = TypeVar("Fields", bound=Struct)
Found = TypeVar("Found")

# In the query of a page's own reloading, which does not keep a session from going idle.
REFRESHED = "refreshed"


class RefusalError(ChartriskError):
    def __init__(self, status: int, reason: str) -> None:
        super().__init__(reason)
        self.status = status


def found(thing: Found | None, what: str) -> Found:
    if thing is None:
        raise RefusalError(404, f"There is no such {what}.")
    return thing


class Call:
    """`connection` is committed before the answer is sent, and rolled back if the function raises."""

    def __init__(
        self, site: Site, engine: Engine, connection: Connection, request: Request, typed: QueryParams
    ) -> None:
        self.site, self.engine, self.connection, self.request = site, engine, connection, request
        # The query of a GET, or the form of a POST.
        self.typed = typed
        self.session: Session | None = None

    @property
    def viewer(self) -> Viewer:
        assert self.session
        return self.session.viewer

    @property
    def wants_json(self) -> bool:
        return bool(bearer_token(self.request))

    @cached_property
    def now(self) -> datetime:
        return clock(self.connection)

    def fields(self, shape: type[Fields]) -> Fields:
        """An empty field counts as not given."""
        given: dict[str, object] = {}
        for field in msgspec.structs.fields(shape):
            if values := [one for one in self.typed.getlist(field.name) if one.strip()]:
                given[field.name] = values if get_origin(field.type) is list else values[-1]
            elif field.required:
                raise SettingsError(f"Fill in the {field.name.replace('_', ' ')}.")
        try:
            return msgspec.convert(given, shape, strict=False)
        except msgspec.ValidationError as error:
            # The library's text can quote the value.
            name = str(error).rpartition("`$.")[2].rstrip("`").replace("_", " ")
            raise SettingsError(f"The field “{name}” cannot be read.") from None

    def saw(self, action: str, *targets: str, patients: Iterable[int] = ()) -> None:
        """Logs a view of patient data, or an act on it. The log outlives a purge, so give only opaque ids."""
        named = [*targets, *(f"patient {number}" for number in sorted(set(patients)))]
        log_access(self.connection, self.viewer.name, f"console {action}", ", ".join(named))

    def page(self, template: str, data: Mapping[str, object], status: int = 200, **display: Any) -> Response:
        """A token gets `data` as JSON. `display` is for the template alone."""
        if self.wants_json:
            return Response(msgspec.json.encode(data), status, media_type="application/json")
        frame = {
            "session": self.session,
            "kind": self.site.settings.kind,
            "path": self.request.url.path,
            "typed": self.typed,
            "now": self.now,
        }
        return HTMLResponse(render(template, {**frame, **data, **display}), status)

    def done(self, path: str, notice: str) -> Response:
        """Ends an action. The notice is stored, so it must hold no patient data."""
        if not (self.session and self.session.digest):
            return self.page("", {"notice": notice})
        leave_notice(self.connection, self.session.digest, notice)
        return go_to(path)


def go_to(path: str) -> Response:
    return RedirectResponse(path, 303)


def refreshing(call: Call, response: Response, seconds: float) -> Response:
    """Has the browser load the page again, so that one left open does not show the past as the present."""
    url = call.request.url.include_query_params(**{REFRESHED: 1})
    response.headers["Refresh"] = f"{max(1, round(seconds))}; url={url.path}?{url.query}"
    return response
