"""The administrator's page: accounts, their roles and their tokens."""

from typing import Annotated

from msgspec import Meta, Struct
from starlette.responses import Response

from chartrisk.console.access import accounts
from chartrisk.console.access.viewer import Role
from chartrisk.console.address import public_url
from chartrisk.console.calls import Call
from chartrisk.console.routing import Pages
from db.console.accounts import list_accounts, list_tokens

pages = Pages()
ADMINISTRATOR: list[Role] = ["administrator"]


class Named(Struct):
    name: str
    roles: list[str] = []


class NewToken(Struct):
    name: str
    label: Annotated[str, Meta(max_length=100)] = ""
    days: int = 90


@pages.get("/accounts", ADMINISTRATOR)
def listing(call: Call) -> Response:
    rows = [
        {"name": one.name, "roles": one.roles, "state": one.state} for one in list_accounts(call.connection)
    ]
    return call.page("accounts/list.html", {"accounts": rows, "tokens": list_tokens(call.connection)})


@pages.post("/accounts/add", ADMINISTRATOR)
def add(call: Call) -> Response:
    wanted = call.fields(Named)
    accounts.add_account(call.connection, wanted.name, wanted.roles, call.viewer.name)
    return link(call)


@pages.post("/accounts/link", ADMINISTRATOR)
def link(call: Call) -> Response:
    name = accounts.account_name(call.fields(Named).name)
    path = accounts.password_link(call.connection, name, call.viewer.name)
    origin = call.request.headers.get("origin") or public_url(call.site.settings, call.request.url.netloc)
    return call.page("accounts/secret.html", {"name": name, "link": origin + path}, hours=accounts.LINK_HOURS)


@pages.post("/accounts/roles", ADMINISTRATOR)
def roles(call: Call) -> Response:
    wanted = call.fields(Named)
    accounts.set_roles(call.connection, wanted.name, wanted.roles, call.viewer.name)
    return call.done("/accounts", f"The roles of {wanted.name} are changed, and its sessions are ended.")


@pages.post("/accounts/disable", ADMINISTRATOR)
def disable(call: Call) -> Response:
    name = call.fields(Named).name
    accounts.set_disabled(call.connection, name, True, call.viewer.name)
    return call.done("/accounts", f"{name} is disabled, and so are its tokens.")


@pages.post("/accounts/enable", ADMINISTRATOR)
def enable(call: Call) -> Response:
    name = call.fields(Named).name
    accounts.set_disabled(call.connection, name, False, call.viewer.name)
    return call.done("/accounts", f"{name} is enabled.")


@pages.post("/accounts/tokens", ADMINISTRATOR)
def add_token(call: Call) -> Response:
    wanted = call.fields(NewToken)
    token = accounts.add_token(call.connection, wanted.name, wanted.label, wanted.days, call.viewer.name)
    return call.page("accounts/secret.html", {"name": wanted.name, "token": token})


@pages.post("/accounts/tokens/{number:id}/revoke", ADMINISTRATOR)
def revoke_token(call: Call, number: int) -> Response:
    accounts.revoke_token(call.connection, number, call.viewer.name)
    return call.done("/accounts", f"Token {number} is revoked.")
