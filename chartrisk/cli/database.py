"""`chartrisk db` and `chartrisk audit`."""

import os
import subprocess
from typing import Annotated, Literal

import typer

from chartrisk.cli.options import JsonOption, SiteOption, open_site
from chartrisk.cli.output import note, print_json
from mappers.errors import ChartriskError

commands = typer.Typer()
db = typer.Typer(help="Reach the site's Postgres.", no_args_is_help=True)
audit = typer.Typer(help="Check the prediction log.", no_args_is_help=True)
commands.add_typer(db, name="db")
commands.add_typer(audit, name="audit")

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
            note("On an external server, its administrator gives this role a login and a password.")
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


@audit.command()
def verify(as_json: JsonOption = False, folder: SiteOption = None) -> None:
    """Check every link of the log's hash chain."""
    from chartrisk.database import open_database
    from db.log import chain

    with open_database(open_site(folder)) as database, database.engine.connect() as connection:
        checked = chain.verify(connection)
    if as_json:
        print_json([checked])
    if checked.problem:
        raise ChartriskError(f"The chain is broken: {checked.problem}.")
    if not as_json:
        purged = f", {checked.purged} of them without their details" if checked.purged else ""
        print(f"The chain is intact: {checked.entries} entries{purged}. Its head is {checked.head}.")
