"""`chartrisk models`: the registry."""

from typing import Annotated

import typer

from chartrisk.cli.options import JsonOption, SiteOption, actor, open_site
from chartrisk.cli.output import print_rows

commands = typer.Typer()
models = typer.Typer(help="List models, and put one live.", no_args_is_help=True)
commands.add_typer(models, name="models")


@models.command("list")
def list_models(as_json: JsonOption = False, folder: SiteOption = None) -> None:
    """List the site's models, oldest first."""
    import msgspec

    from chartrisk.database import open_database
    from db import models as registry
    from inference.bundle import Manifest

    with open_database(open_site(folder)) as database, database.engine.connect() as connection:
        found = [
            (one, msgspec.json.decode(one.manifest, type=Manifest))
            for one in registry.list_models(connection)
        ]
    rows = [
        {
            "version": model.version,
            "task": model.task,
            "mode": model.mode,
            "family": manifest.family,
            "trained_at": model.created_at,
            "examples": manifest.counts.examples,
            "synthetic": manifest.synthetic,
            "validation": manifest.validation
            if as_json
            else [f"{k} {v:.3f}" for k, v in manifest.validation.items()],
        }
        for model, manifest in found
    ]
    print_rows(rows, as_json, empty="There is no model yet. `chartrisk train TASK` makes one.")


@models.command()
def promote(
    name: Annotated[
        str, typer.Argument(metavar="VERSION|TASK", help="A version or its start, or a task's shadow model.")
    ],
    reason: Annotated[str, typer.Option(help="Why. It is logged with your name.")] = "",
    folder: SiteOption = None,
) -> None:
    """Put a model live, so that its results reach charts."""
    from chartrisk.database import open_database
    from chartrisk.promotion import promote_model

    site = open_site(folder)
    with open_database(site) as database, database.engine.begin() as connection:
        model = promote_model(connection, site, name, actor(), reason)
    print(f"Model {model.version} is live for {model.task}.")


@models.command()
def families(as_json: JsonOption = False) -> None:
    """List the model families that a task file or --family can name."""
    from inference.families import FAMILIES

    rows = [
        {"family": name, "description": family.description} | ({"options": family.options} if as_json else {})
        for name, family in FAMILIES.items()
    ]
    print_rows(rows, as_json)
