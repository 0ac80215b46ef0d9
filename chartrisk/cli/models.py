"""`chartrisk models`: the registry."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from msgspec.structs import asdict

from chartrisk.cli.options import JsonOption, SiteOption, actor, open_site
from chartrisk.cli.output import note, print_json, print_rows, printable

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from chartrisk.registry.gates import Gate
    from chartrisk.site.folder import Site
    from db.models import Change

commands = typer.Typer()
models = typer.Typer(help="Look at the site's models, and choose which reach charts.", no_args_is_help=True)
commands.add_typer(models, name="models")

Name = Annotated[
    str,
    typer.Argument(
        metavar="VERSION|TASK", help="A version or its start, or a task's shadow or else live model."
    ),
]
TaskName = Annotated[str, typer.Argument(metavar="TASK")]
Reason = Annotated[str, typer.Option(help="Why. It is logged with your name.")]


@contextmanager
def _opened(folder: Path | None) -> Iterator[tuple["Site", "Connection"]]:
    from chartrisk.database import open_database

    site = open_site(folder)
    with open_database(site) as database, database.engine.begin() as connection:
        yield site, connection


def _change(reason: str) -> "Change":
    from db.models import Change

    return Change(actor(), reason)


def _print_gates(gates: Sequence["Gate"]) -> None:
    print_rows(
        [
            {"gate": one.name, "found": "not known" if one.found is None else round(one.found, 3)}
            | {"needed": one.needed, "met": "yes" if one.met else "NO"}
            for one in gates
        ]
    )


@models.command("list")
def list_models(as_json: JsonOption = False, folder: SiteOption = None) -> None:
    """List the site's models, oldest first."""
    from chartrisk.registry.lookup import manifest_of
    from db import models as registry

    with _opened(folder) as (_, connection):
        found, paused = registry.list_models(connection), registry.paused_tasks(connection)
    rows = [
        {
            "version": model.version,
            "task": model.task,
            "mode": model.mode,
            "paused": model.mode == "live" and model.task in paused,
            "family": manifest.family,
            "trained_at": model.created_at,
            "examples": manifest.counts.examples,
            "synthetic": manifest.synthetic,
            "validation": manifest.validation
            if as_json
            else [f"{k} {v:.3f}" for k, v in manifest.validation.items()],
        }
        for model, manifest in zip(found, map(manifest_of, found), strict=True)
    ]
    print_rows(rows, as_json, empty="There is no model yet. `chartrisk train TASK` makes one.")


@models.command()
def show(name: Name, as_json: JsonOption = False, folder: SiteOption = None) -> None:
    """Show a model's card, how it stands against its gates, and its history."""
    from chartrisk.registry.gates import gates_of
    from chartrisk.registry.lookup import find_model, manifest_of
    from db import models as registry

    with _opened(folder) as (site, connection):
        model = find_model(connection, name)
        gates = gates_of(connection, site, model)
        events = [
            one for one in registry.events_of(connection, model.task) if one["model_version"] == model.version
        ]
        card = registry.load_files(connection, model.version, only="card.md").get("card.md", b"").decode()
    if as_json:
        print_json(
            [asdict(model) | {"manifest": manifest_of(model), "card": card, "gates": gates, "events": events}]
        )
        return
    print(printable(f"Model {model.version} of {model.task}: {model.mode}\n\n{card}"))
    _print_gates(gates)
    print()
    print_rows([{key: value for key, value in one.items() if key != "model_version"} for one in events])


@models.command()
def compare(
    name: Name,
    other: Annotated[
        str | None, typer.Argument(metavar="[VERSION]", help="By default, the task's live model.")
    ] = None,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """Compare two models on the stays that both have scored, and whose outcomes are known."""
    from chartrisk.registry.comparison import compare_models

    with _opened(folder) as (_, connection):
        compared = compare_models(connection, name, other)
    if as_json:
        print_json([compared])
        return
    print(f"On {compared.stays} stays that both scored:")
    print_rows(
        [
            {
                "metric": row.metric,
                compared.first: round(row.first, 3),
                compared.second: round(row.second, 3),
                "difference": f"{row.first - row.second:+.3f}",
                "95% interval": "" if row.low is None else f"{row.low:+.3f} to {row.high:+.3f}",
            }
            for row in compared.rows
        ]
    )


@models.command()
def promote(
    name: Name,
    reason: Reason = "",
    override: Annotated[
        bool, typer.Option("--override", help="Although a gate is not met. Needs a reason.")
    ] = False,
    folder: SiteOption = None,
) -> None:
    """Show the evidence for a model and, if it meets the task's gates, put it live."""
    from chartrisk.registry import changes
    from chartrisk.registry.gates import gates_of
    from chartrisk.registry.lookup import find_model
    from db.models import paused_tasks

    with _opened(folder) as (site, connection):
        model = find_model(connection, name)
        if model.mode == "live":
            print(f"Model {model.version} is live for {model.task} already.")
            return
        changes.check_promotable(connection, site, model)
        gates = gates_of(connection, site, model)
        _print_gates(gates)
        changes.promote(connection, site, model.version, gates, _change(reason), override)
        paused = model.task in paused_tasks(connection)
    print(f"Model {model.version} is live for {model.task}{', which is paused' if paused else ''}.")


@models.command()
def rollback(task: TaskName, reason: Reason = "", folder: SiteOption = None) -> None:
    """Take back a task's last promotion. The model that was live before it is live again."""
    from chartrisk.registry.changes import roll_back

    with _opened(folder) as (_, connection):
        version = roll_back(connection, task, _change(reason))
    if version:
        print(f"Model {version} is live for {task} again.")
    else:
        print(f"{task} has no live model now, and the results of its open windows will be withdrawn.")


@models.command()
def pause(task: TaskName, reason: Reason = "", folder: SiteOption = None) -> None:
    """Give no more results for a task, and withdraw those of its open windows. Shadow scoring goes on."""
    from chartrisk.registry.changes import set_paused

    with _opened(folder) as (site, connection):
        set_paused(connection, site, task, True, _change(reason))
    print(f"{task} is paused. `chartrisk models resume {task}` ends that.")


@models.command()
def resume(task: TaskName, reason: Reason = "", folder: SiteOption = None) -> None:
    """End a task's pause."""
    from chartrisk.registry.changes import set_paused

    with _opened(folder) as (site, connection):
        set_paused(connection, site, task, False, _change(reason))
    print(f"{task} is not paused.")


@models.command()
def recall(
    version: Annotated[str, typer.Argument(metavar="VERSION")], reason: Reason, folder: SiteOption = None
) -> None:
    """Withdraw every result of a model from the charts. It can never go live again."""
    from chartrisk.registry import changes

    with _opened(folder) as (_, connection):
        model = changes.recall(connection, version, _change(reason))
    print(f"Model {model.version} is recalled. `serve` withdraws its results.")
    if model.mode == "live":
        print(
            f"{model.task} has no live model now. `chartrisk models rollback {model.task}` restores the last."
        )


@models.command()
def export(name: Name, out: Annotated[Path, typer.Option(metavar="FILE")], folder: SiteOption = None) -> None:
    """Write a model, with its stream definition, to one file."""
    from chartrisk.registry.lookup import find_model
    from chartrisk.registry.transfer import export_model

    with _opened(folder) as (_, connection):
        model = find_model(connection, name)
        export_model(connection, model.version, out, actor())
    print(printable(f"Wrote model {model.version} to {out}."))
    note("A model's vocabulary can hold words from notes, even names. Treat the file as patient data.")


@models.command("import")
def import_model(file: Path, folder: SiteOption = None) -> None:
    """Register an exported model. It starts in shadow, like any other."""
    from chartrisk.registry import transfer
    from chartrisk.registry.lookup import find_model

    with _opened(folder) as (site, connection):
        model = find_model(connection, transfer.import_model(connection, site, file, actor()))
    print(printable(f"Model {model.version} of {model.task} is registered: {model.mode}."))


@models.command()
def families(as_json: JsonOption = False) -> None:
    """List the model families that a task file or --family can name."""
    from inference.families import FAMILIES

    rows = [
        {"family": name, "description": family.description} | ({"options": family.options} if as_json else {})
        for name, family in FAMILIES.items()
    ]
    print_rows(rows, as_json)
