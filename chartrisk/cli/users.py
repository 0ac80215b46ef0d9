"""`chartrisk users`: the console's accounts and API tokens."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import asdict

from chartrisk.cli.options import JsonOption, SiteOption, actor, open_site
from chartrisk.cli.output import note, print_rows

if TYPE_CHECKING:
    from sqlalchemy import Connection

commands = typer.Typer()
users = typer.Typer(help="Manage the console's accounts and API tokens.", no_args_is_help=True)
commands.add_typer(users, name="users")

Name = Annotated[str, typer.Argument(metavar="NAME")]
Roles = Annotated[
    list[str],
    typer.Option(
        "--role", help="clinician, operator, model_owner, auditor or administrator. Repeat for more."
    ),
]


@contextmanager
def _opened(folder: Path | None) -> Iterator["Connection"]:
    from chartrisk.database import open_database

    with open_database(open_site(folder)) as database, database.engine.begin() as connection:
        yield connection


@users.command("list")
def list_users(as_json: JsonOption = False, folder: SiteOption = None) -> None:
    """List the accounts."""
    from db.console.accounts import list_accounts

    with _opened(folder) as connection:
        rows = [
            {"name": one.name, "roles": one.roles, "state": one.state} for one in list_accounts(connection)
        ]
    print_rows(rows, as_json, empty="There is no account. `chartrisk users add` makes one.")


@users.command()
def add(name: Name, roles: Roles, folder: SiteOption = None) -> None:
    """Add an account, and print the link at which its holder sets a password."""
    from chartrisk.console.access.accounts import add_account

    with _opened(folder) as connection:
        add_account(connection, name, roles, actor())
        link = _password_link(connection, name, folder)
    print(link)


@users.command()
def link(name: Name, folder: SiteOption = None) -> None:
    """Print a link that sets a password. It is the way back in after a lost password or too many tries."""
    with _opened(folder) as connection:
        link = _password_link(connection, name, folder)
    print(link)


def _password_link(connection: "Connection", name: str, folder: Path | None) -> str:
    from chartrisk.console.access.accounts import LINK_HOURS, password_link
    from chartrisk.console.address import console_url

    path = password_link(connection, name, actor())
    note(f"This link sets the account's password. It works once, for {LINK_HOURS} hours.")
    return console_url(open_site(folder).settings.http) + path


@users.command("roles")
def set_roles(name: Name, roles: Roles, folder: SiteOption = None) -> None:
    """Replace an account's roles. Its sessions end."""
    from chartrisk.console.access import accounts

    with _opened(folder) as connection:
        accounts.set_roles(connection, name, roles, actor())
    print("The roles are changed.")


@users.command()
def disable(name: Name, folder: SiteOption = None) -> None:
    """End an account's sessions, and refuse its password and its tokens."""
    from chartrisk.console.access.accounts import set_disabled

    with _opened(folder) as connection:
        set_disabled(connection, name, True, actor())
    print("The account is disabled.")


@users.command()
def enable(name: Name, folder: SiteOption = None) -> None:
    """Let a disabled account in again."""
    from chartrisk.console.access.accounts import set_disabled

    with _opened(folder) as connection:
        set_disabled(connection, name, False, actor())
    print("The account is enabled.")


@users.command()
def token(
    name: Name,
    label: Annotated[str, typer.Option(help="What it is for.")] = "",
    days: Annotated[int, typer.Option(help="Until it expires.")] = 90,
    folder: SiteOption = None,
) -> None:
    """Print a new API token, which has the account's roles."""
    from chartrisk.console.access.accounts import add_token

    with _opened(folder) as connection:
        secret = add_token(connection, name, label, days, actor())
    print(secret)


@users.command()
def tokens(as_json: JsonOption = False, folder: SiteOption = None) -> None:
    """List the tokens that have not expired."""
    from db.console.accounts import list_tokens

    with _opened(folder) as connection:
        rows = [asdict(one) for one in list_tokens(connection)]
    print_rows(rows, as_json, empty="There is no token.")


@users.command()
def revoke(
    number: Annotated[int, typer.Argument(metavar="ID", min=1, max=2**62)], folder: SiteOption = None
) -> None:
    """Revoke a token, by its id in `users tokens`."""
    from chartrisk.console.access.accounts import revoke_token

    with _opened(folder) as connection:
        revoke_token(connection, number, actor())
    print(f"Token {number} is revoked.")
