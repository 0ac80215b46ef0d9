"""`chartrisk audit logins`."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import typer

from chartrisk.cli.options import JsonOption, SiteOption, actor, open_site
from chartrisk.cli.output import note, print_rows

if TYPE_CHECKING:
    from db.audit.logins import Logins

logins = typer.Typer(help="Give each auditor a read-only login of their own.", no_args_is_help=True)


@contextmanager
def _managing(folder: Path | None, action: str = "", login: str = "") -> Iterator["Logins"]:
    from chartrisk.database import external_url, open_database
    from db.audit.logins import managing_logins
    from db.log.events import log_access
    from db.server import embedded

    site = open_site(folder)
    with ExitStack() as stack:
        database = stack.enter_context(open_database(site))
        url = external_url() or stack.enter_context(embedded.running(site.state)).superuser_url
        if action:
            # Committed only if the change is made.
            log_access(stack.enter_context(database.engine.begin()), actor(), f"audit logins {action}", login)
        yield stack.enter_context(managing_logins(url))


def _print_login(login: str, password: str) -> None:
    from chartrisk.database import external_url
    from db.server.roles import DATABASE

    print(f"Login: {login}\nPassword: {password}")
    note("The password is shown only now.")
    if not external_url():
        note(f"While `chartrisk db listen` runs: psql -h 127.0.0.1 -p 5433 -U {login} {DATABASE}")


@logins.command("list")
def list_logins(as_json: JsonOption = False, folder: SiteOption = None) -> None:
    """List the auditors' logins."""
    with _managing(folder) as managed:
        print_rows([{"login": name} for name in managed.names()], as_json, empty="There is no login yet.")


@logins.command()
def add(name: str, folder: SiteOption = None) -> None:
    """Make the login auditor_NAME, and print its password."""
    from db.audit.logins import login_of

    with _managing(folder, "add", login := login_of(name)) as managed:
        _print_login(login, managed.add(login))


@logins.command()
def reset(name: str, folder: SiteOption = None) -> None:
    """Give a login a new password."""
    from db.audit.logins import login_of

    with _managing(folder, "reset", login := login_of(name)) as managed:
        _print_login(login, managed.reset(login))


@logins.command()
def remove(name: str, folder: SiteOption = None) -> None:
    """Remove a login."""
    from db.audit.logins import login_of

    with _managing(folder, "remove", login := login_of(name)) as managed:
        managed.remove(login)
    print(f"{login} is removed.")
