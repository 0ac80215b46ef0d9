"""`chartrisk db`."""

import os
import subprocess
from typing import Annotated, Literal

import typer

from chartrisk.cli.options import SiteOption, open_site
from chartrisk.cli.output import note
from mappers.errors import ChartriskError, SettingsError

commands = typer.Typer()
db = typer.Typer(help="Reach the site's Postgres.", no_args_is_help=True)
commands.add_typer(db, name="db")

RoleOption = Annotated[Literal["owner", "engine", "auditor"], typer.Option(help="The role to connect as.")]
_LINGER_SECONDS = 600


@db.command()
def url(role: RoleOption = "auditor", folder: SiteOption = None) -> None:
    """Print a URL that psql takes.

    If `serve` is not running, the embedded server stays up for ten minutes and while a client is connected.
    """
    from chartrisk.database import external_url, open_database
    from db.server import embedded

    site = open_site(folder)
    with open_database(site) as database:
        if external_url() is None:
            embedded.linger(site.state, _LINGER_SECONDS)
        elif role == "auditor":
            note("On an external server this role has no login. `chartrisk audit logins add NAME` makes one.")
        print(database.urls[role])


@db.command(context_settings={"ignore_unknown_options": True})
def shell(
    arguments: Annotated[list[str] | None, typer.Argument(help="Passed on to psql.")] = None,
    role: RoleOption = "auditor",
    folder: SiteOption = None,
) -> None:
    """Open psql on the site's database."""
    import signal

    from psycopg.conninfo import conninfo_to_dict, make_conninfo

    from chartrisk.database import open_database
    from db.server.programs import installed_bin

    with open_database(open_site(folder)) as database:
        # Other users can read a command line, but not an environment.
        parts = {name: str(value) for name, value in conninfo_to_dict(database.urls[role]).items()}
        secret = {"PGPASSWORD": parts.pop("password")} if "password" in parts else {}
        # Ctrl-C is psql's, for cancelling a query.
        signal.signal(signal.SIGINT, lambda *_: None)
        command = [str(installed_bin() / "psql"), "--dbname", make_conninfo(**parts), *(arguments or ())]
        status = subprocess.run(command, env=os.environ | secret, check=False).returncode
    raise typer.Exit(1 if status else 0)


@db.command()
def listen(
    port: Annotated[int, typer.Option(min=0, max=65535, help="0 takes any free port.")] = 5433,
    folder: SiteOption = None,
) -> None:
    """Open a loopback port to the embedded server until stopped, for auditors' logins."""
    import asyncio

    from chartrisk.database import external_url, open_database
    from db.server import embedded
    from db.server.relay import relay

    if external_url():
        raise SettingsError("This site uses an external server. Auditors connect to that directly.")
    site = open_site(folder)
    with open_database(site), embedded.running(site.state) as server:
        asyncio.run(relay(server.socket, port, lambda at: print(f"Listening on 127.0.0.1:{at}", flush=True)))


@db.command()
def upgrade(folder: SiteOption = None) -> None:
    """Bring the schema up to date. Needed only where the engine's own role may not."""
    from chartrisk.database import open_database
    from db.connection import REVISION

    with open_database(open_site(folder)):
        print(f"The schema is at revision {REVISION}.")


@db.command()
def stop(folder: SiteOption = None) -> None:
    """Stop an embedded server that `db url` left running."""
    from db.server import embedded

    if not embedded.stop_lingering(open_site(folder).state):
        raise ChartriskError("Postgres stays up, since `serve` or another command is using it.")
