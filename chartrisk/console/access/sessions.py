"""Opens sessions, and recognises a request's cookie or token."""

import msgspec
from msgspec import Struct
from sqlalchemy import Connection
from starlette.requests import Request
from starlette.responses import Response

from chartrisk.console.access.accounts import viewer_of
from chartrisk.console.access.keys import digest, new_secret, signature
from chartrisk.console.access.viewer import Viewer
from chartrisk.site.settings import Http
from db.console import accounts, sessions
from db.log.events import log_access

# A launch from the EHR has its own paths and cookie, so it neither uses nor replaces a console session.
LAUNCHED = "/launched/"
_LAUNCH_COOKIE = "__Secure-chartrisk-launch"


class Session(Struct, frozen=True, kw_only=True):
    viewer: Viewer
    # Of the cookie. A token has none, and needs no guard against forgery since no browser sends it.
    digest: bytes | None = None
    csrf: str = ""
    notice: str | None = None


def is_secure(http: Http) -> bool:
    return bool(http.tls or http.behind_proxy)


def _cookie_name(http: Http) -> str:
    return "__Host-chartrisk" if is_secure(http) else "chartrisk"


def open_session(
    connection: Connection, http: Http, viewer: Viewer, response: Response, way: str, launch_path: str = ""
) -> None:
    """The one way in, for a caller that has proved who this is. `way` says how, for the log."""
    secret = new_secret()
    sessions.insert_session(connection, digest(secret), viewer.name, viewer)
    log_access(connection, viewer.name, "sign in", way)
    if launch_path:
        # Inside another site's page, browsers keep only a partitioned cookie.
        name, scope = _LAUNCH_COOKIE, f"Path={launch_path}; Secure; SameSite=None; Partitioned"
    else:
        name, scope = _cookie_name(http), f"Path=/; {'Secure; ' if is_secure(http) else ''}SameSite=Lax"
    response.headers.append("Set-Cookie", f"{name}={secret}; HttpOnly; {scope}")


def close_session(connection: Connection, http: Http, session: Session, response: Response) -> None:
    if session.digest:
        sessions.delete_session(connection, session.digest)
        log_access(connection, session.viewer.name, "sign out", "")
    response.delete_cookie(_cookie_name(http), secure=is_secure(http), httponly=True)


def recognise(connection: Connection, http: Http, request: Request, is_activity: bool) -> Session | None:
    if token := bearer_token(request):
        account = accounts.account_of_token(connection, digest(token))
        return Session(viewer=viewer_of(account)) if account else None
    is_launched = request.url.path.startswith(LAUNCHED)
    secret = request.cookies.get(_LAUNCH_COOKIE if is_launched else _cookie_name(http))
    if not secret or not (found := sessions.resume_session(connection, digest(secret), is_activity)):
        return None
    viewer = msgspec.json.decode(found[0], type=Viewer)
    return Session(viewer=viewer, digest=digest(secret), csrf=signature(secret, "csrf"), notice=found[1])


def bearer_token(request: Request) -> str:
    scheme, _, token = request.headers.get("authorization", "").partition(" ")
    return token.strip() if scheme.lower() == "bearer" else ""
