"""`chartrisk init`, `serve` and `demo`."""

import os
import signal
import sys
import threading
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from chartrisk.cli.options import SiteOption, open_site
from chartrisk.cli.output import print_json

if TYPE_CHECKING:
    from chartrisk.database import Database
    from chartrisk.site.folder import Site

commands = typer.Typer()

Role = Literal["listener", "web", "poller", "mapper", "scorer", "sender", "steward"]


@commands.command()
def demo(
    folder: Annotated[
        Path, typer.Argument(metavar="[DIR]", help="An earlier demo there is replaced.")
    ] = Path("demo-site"),
    seed: Annotated[int, typer.Option(min=0, help="Of the synthetic cohort and the training.")] = 0,
) -> None:
    """Build a demo site, train on a synthetic cohort, replay a feed over MLLP and show the results."""
    # Its models are so small that more threads would only wait for each other.
    os.environ.setdefault("OMP_NUM_THREADS", "1")
    from chartrisk.demo.tour import run_demo

    signal.signal(signal.SIGTERM, signal.default_int_handler)
    run_demo(folder, seed)


@commands.command()
def init(
    folder: Annotated[Path, typer.Argument(metavar="DIR", help="A new or empty folder.")],
    test: Annotated[
        bool, typer.Option("--test", help="Also map messages marked as training or debugging.")
    ] = False,
) -> None:
    """Make a site folder that `serve` runs as it is."""
    import shlex

    from chartrisk.site.folder import create_site

    kind: Literal["test", "production"] = "test" if test else "production"
    create_site(folder, kind)
    print(f"Made a {kind} site. Its settings are in {folder / 'etc' / 'settings.toml'}.")
    print(f"Start it with: chartrisk serve --site {shlex.quote(str(folder))}")


@commands.command()
def serve(
    role: Annotated[Role | None, typer.Option(help="Run only this part.")] = None,
    folder: SiteOption = None,
    is_child: Annotated[bool, typer.Option("--supervised", hidden=True)] = False,
) -> None:
    """Take messages, score them and deliver the results, until stopped."""
    from chartrisk import logs
    from chartrisk.database import open_database
    from chartrisk.serving.roles import ROLES, roles_needed
    from chartrisk.serving.supervisor import supervised

    site, stop = open_site(folder), threading.Event()
    logs.configure(role)
    for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(number) != signal.SIG_IGN or number != signal.SIGHUP:
            signal.signal(number, lambda *_: stop.set())
    if is_child:
        threading.Thread(target=_stop_with_parent, args=[stop], daemon=True).start()
    else:
        # A mistake in any file of etc/ is reported now, and not at the first message.
        _ = site.tasks
    with open_database(site) as database:
        announce = partial(_announce, site, database)
        if role:
            ROLES[role](site, database, stop, _tell_parent if is_child else announce)
            return
        with supervised(site.folder, roles_needed(site)) as addresses:
            announce(addresses)
            stop.wait()


def _stop_with_parent(stop: threading.Event) -> None:
    os.read(sys.stdin.fileno(), 1)
    stop.set()


def _tell_parent(addresses: dict[str, str]) -> None:
    print_json([addresses])
    sys.stdout.flush()


def _announce(site: "Site", database: "Database", addresses: dict[str, str]) -> None:
    from chartrisk.console.access.accounts import LINK_HOURS, first_link
    from chartrisk.console.address import console_url

    lines = [f"Listening: {name} on {address}" for name, address in addresses.items()]
    lines.append("Ready. Ctrl-C stops it.")
    if "http" in addresses:
        url = console_url(site.settings.http, int(addresses["http"].rpartition(":")[2]))
        with database.engine.begin() as connection:
            link = first_link(connection)
        lines.append(f"Console: {url}{link or ''}")
        if link:
            lines.append(f"That link makes the first administrator. It works once, for {LINK_HOURS} hours.")
    print("\n".join(lines), flush=True)
