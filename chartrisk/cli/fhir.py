"""`chartrisk fhir` and `chartrisk doctor`."""

from pathlib import Path
from typing import Annotated, Literal

import typer

from chartrisk.cli.options import JsonOption, SiteOption, open_site
from chartrisk.cli.output import note, print_json, printable, progress_bars
from mappers.errors import ChartriskError

commands = typer.Typer()
fhir = typer.Typer(help="Make SMART keys, and load history by bulk export.", no_args_is_help=True)
commands.add_typer(fhir, name="fhir")


@commands.command()
def doctor(as_json: JsonOption = False, folder: SiteOption = None) -> None:
    """Try the database and each feed, source and destination, without writing to any. Says what to change."""
    from msgspec.structs import asdict

    from chartrisk.doctor import examine

    failed = False
    for part, finding in examine(open_site(folder)):
        failed |= not finding.ok
        if as_json:
            print_json([{"part": part, **asdict(finding)}])
        else:
            print(printable(f"{'ok  ' if finding.ok else 'FAIL'}  {part}: {finding.what}"), flush=True)
            if finding.change:
                print(printable(f"      {finding.change}"))
    raise typer.Exit(int(failed))


@fhir.command()
def key(
    file: Annotated[Path, typer.Argument(help="Where to write the private key.")],
    algorithm: Annotated[Literal["RS384", "ES384"], typer.Option(case_sensitive=False)] = "RS384",
) -> None:
    """Make a key for SMART Backend Services, and print the public JWK set to register with the server."""
    from connectors.fhir.rest.keys import generate_key

    print_json([{"keys": [generate_key(file, algorithm)]}])


@fhir.command()
def export(
    source: Annotated[str | None, typer.Option(help="The FHIR source, if the site has several.")] = None,
    folder: SiteOption = None,
) -> None:
    """Load a source's history by bulk $export. It resumes if interrupted, and later runs take what is new."""
    from contextlib import closing
    from functools import partial

    from chartrisk.database import open_database
    from chartrisk.etl.importing import map_pending
    from chartrisk.etl.sources import cursor, fetch_due, store
    from connectors.fhir.incoming import bulk
    from connectors.fhir.incoming.source import Source
    from db.connection import Lock, try_lock
    from db.sources import count_fetches

    site = open_site(folder)
    name = site.settings.source_named(source)
    with (
        closing(Source(name, site.settings.sources[name])) as server,
        open_database(site) as database,
        database.engine.begin() as turn,
        progress_bars() as progress,
    ):
        if not try_lock(turn, Lock.JOB, f"export {name}"):
            raise ChartriskError(f"An export of {name} is running already.")
        sizes: list[int] = []

        def count(size: int) -> None:
            sizes.append(size)
            progress("Downloading", sum(sizes), 0)

        progress("Waiting for the server", 0, 0)
        keep = partial(store, database.engine, imported=True)
        exported = bulk.export(server, keep, *cursor(database.engine, name, "export"), count)
        map_pending(site, database.engine, progress)
        # An export holds most notes only as the URLs of their attachments.
        more = True
        while more:
            more = fetch_due(server, database.engine, keep) is not None
            map_pending(site, database.engine, progress)
        unfetched = count_fetches(turn, name)
    print(f"{exported.stored} resources loaded.")
    if unfetched:
        note(f"Still to be fetched, by `chartrisk serve` or the next export: {unfetched} notes or resources.")
    for issue, times in exported.issues.items():
        note(f"The server reported {issue}, {times} times.")
    if not exported.complete:
        raise ChartriskError("The server reported errors, so the next export covers the same time again.")
