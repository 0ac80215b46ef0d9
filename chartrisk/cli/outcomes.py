"""`chartrisk outcomes`."""

from pathlib import Path
from typing import Annotated

import typer

from chartrisk.cli.model_options import EncodingOption
from chartrisk.cli.options import SiteOption, actor, open_site
from chartrisk.cli.output import progress_bars

commands = typer.Typer()


@commands.command()
def outcomes(
    task: Annotated[str, typer.Argument(metavar="TASK")],
    file: Annotated[
        Path, typer.Argument(help="Columns: patient, outcome, and if needed authority, visit or date.")
    ],
    encoding: EncodingOption = None,
    folder: SiteOption = None,
) -> None:
    """Add outcomes that the feeds lack, from a table. They outrank the task's rules."""
    from chartrisk.database import open_database
    from chartrisk.etl.importing import map_pending
    from chartrisk.outcomes import add_outcomes

    site = open_site(folder)
    chosen = site.definition(task).task
    with open_database(site) as database, progress_bars() as progress:
        with database.engine.begin() as connection:
            added, empty = add_outcomes(connection, chosen, file, encoding, actor())
        map_pending(site, database.engine, progress)
    print(f"Added the outcomes of {added} stays." + (f" {empty} rows had none." if empty else ""))
