"""Signing in and out with a local account, and setting its password."""

import re

from starlette.responses import Response

from chartrisk.console.access import passwords
from chartrisk.console.access.accounts import account_name, add_account, viewer_of
from chartrisk.console.access.keys import digest
from chartrisk.console.access.sessions import close_session, is_secure, open_session
from chartrisk.console.access.viewer import ROLES
from chartrisk.console.calls import Call, RefusalError, go_to
from chartrisk.console.rendering import SECTIONS
from chartrisk.console.routing import PUBLIC, Pages
from db.console import accounts
from db.console.accounts import Account, Link
from mappers.errors import ChartriskError, SettingsError

pages = Pages()

_OWN_PATH = re.compile(r"(/[A-Za-z0-9_-]+)+")
_DEVICE_SECONDS = 180 * 24 * 3600


@pages.get("/", ROLES)
def home(call: Call) -> Response:
    if call.wants_json:
        return call.page("", {"name": call.viewer.name, "roles": sorted(call.viewer.roles)})
    return go_to(next(parts[0][0] for role, parts in SECTIONS.items() if role in call.viewer.roles))


@pages.get("/login", PUBLIC)
def login_form(call: Call, error: str | None = None, status: int = 200) -> Response:
    oidc = call.site.settings.ehr.oidc is not None
    return call.page("accounts/login.html", {"error": error}, status, session=None, oidc=oidc)


@pages.post("/login", PUBLIC)
def login(call: Call) -> Response:
    try:
        account = _checked(call, call.typed.get("name", ""), call.typed.get("password", ""))
    except passwords.TooManyTriesError as error:
        return login_form(call, str(error), 429)
    if account is None:
        return login_form(call, "The name or the password is wrong.", 403)
    then = call.typed.get("then", "")
    return _signed_in(call, account, then if _OWN_PATH.fullmatch(then) else "/", "password")


def _checked(call: Call, name: str, password: str) -> Account | None:
    address = call.request.client.host if call.request.client else ""
    return passwords.check_password(
        call.engine, call.connection, name, password, address, call.request.cookies
    )


def _signed_in(call: Call, account: Account, then: str, way: str) -> Response:
    http, response = call.site.settings.http, go_to(then)
    if call.session and call.session.digest:
        close_session(call.connection, http, call.session, Response())
    open_session(call.connection, http, viewer_of(account), response, way)
    response.set_cookie(
        passwords.device_cookie_name(account.name),
        passwords.new_device_cookie(account),
        max_age=_DEVICE_SECONDS,
        path="/login",
        secure=is_secure(http),
        httponly=True,
        samesite="strict",
    )
    return response


@pages.post("/logout", ROLES, checks_patient=True)
def logout(call: Call) -> Response:
    assert call.session
    response = go_to("/login")
    close_session(call.connection, call.site.settings.http, call.session, response)
    return response


def _link(call: Call, secret: str) -> Link:
    if link := accounts.lock_link(call.connection, digest(secret)):
        return link
    raise RefusalError(404, "This link has been used or has expired. An administrator can make another.")


@pages.get("/welcome/{secret}", PUBLIC)
def welcome_form(call: Call, secret: str, error: str | None = None) -> Response:
    suggested = ROLES if call.site.settings.kind == "demo" else ()
    return call.page(
        "accounts/welcome.html",
        {"account": _link(call, secret).account, "error": error},
        400 if error else 200,
        session=None,
        chosen=call.typed.getlist("roles") if error else suggested,
        shortest=passwords.SHORTEST_PASSWORD,
    )


@pages.post("/welcome/{secret}", PUBLIC)
def welcome(call: Call, secret: str) -> Response:
    name = _link(call, secret).account
    try:
        if name is None:
            name, roles = account_name(call.typed.get("name", "")), call.typed.getlist("roles")
            add_account(call.connection, name, [*roles, "administrator"], actor=name)
        account = passwords.set_password(call.connection, name, _new_password(call))
    except ChartriskError as error:
        call.connection.rollback()
        return welcome_form(call, secret, str(error))
    return _signed_in(call, account, "/", "link")


def _new_password(call: Call) -> str:
    if (password := call.typed.get("password", "")) != call.typed.get("again"):
        raise SettingsError("The two passwords differ.")
    return password


# Under /login, so that the browser sends its device cookie.
@pages.get("/login/password", ROLES)
def password_form(call: Call, error: str | None = None) -> Response:
    status = 400 if error else 200
    return call.page("accounts/password.html", {"error": error}, status, shortest=passwords.SHORTEST_PASSWORD)


@pages.post("/login/password", ROLES)
def change_password(call: Call) -> Response:
    try:
        password = _new_password(call)
        if _checked(call, call.viewer.name, call.typed.get("current", "")) is None:
            raise SettingsError("The current password is wrong.")
        account = passwords.set_password(call.connection, call.viewer.name, password)
    except ChartriskError as error:
        return password_form(call, str(error))
    return _signed_in(call, account, "/", "new password")
