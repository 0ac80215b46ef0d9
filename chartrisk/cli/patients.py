"""`chartrisk patients` and `chartrisk deliveries`: what waits for an operator, and the ways to settle it."""

from typing import Annotated, Literal

import typer

from chartrisk.cli.options import JsonOption, LimitOption, SiteOption, actor, open_site
from chartrisk.cli.output import note, print_rows, printable, progress_bars
from mappers.errors import ChartriskError, SettingsError

commands = typer.Typer()
patients = typer.Typer(help="Review identities, and undo a wrong merge.", no_args_is_help=True)
deliveries = typer.Typer(
    help="List and retry results that have not reached a destination.", no_args_is_help=True
)
commands.add_typer(patients, name="patients")
commands.add_typer(deliveries, name="deliveries")

Number = Annotated[str, typer.Argument(metavar="[AUTHORITY|]NUMBER")]


@patients.command()
def held(as_json: JsonOption = False, folder: SiteOption = None) -> None:
    """List the patients about whom the feeds contradict each other."""
    from chartrisk.database import open_database
    from db.log.events import log_access
    from db.scoring import list_patients

    with open_database(open_site(folder)) as database, database.engine.begin() as connection:
        found = list_patients(connection, with_problems=True)
        log_access(connection, actor(), "patients held", "list")
    rows = [
        {"identifiers": list(map(str, one.subject.identifiers)), "problems": one.problems} for one in found
    ]
    print_rows(rows, as_json, empty="No patient is held.")


@patients.command()
def merges(number: Number, as_json: JsonOption = False, folder: SiteOption = None) -> None:
    """List the merges and moves that stand for a patient."""
    from chartrisk.database import open_database
    from chartrisk.merges import standing_merges
    from db.log.events import log_access

    with open_database(open_site(folder)) as database, database.engine.begin() as connection:
        found = standing_merges(connection, number)
        log_access(
            connection, actor(), "patients merges", " ".join(f"message {one.message_id}" for one in found)
        )
    rows = [
        {
            "message": merge.message_id,
            "at": merge.released_at,
            "scope": merge.scope,
            "from": [*map(str, merge.prior), *filter(None, [merge.prior_visit or merge.prior_account])],
            "into": [
                str(merge.subject),
                *filter(None, [merge.scope != "patient" and (merge.visit or merge.account)]),
            ],
        }
        for merge in found
    ]
    print_rows(rows, as_json, empty="No merge stands.")


@patients.command()
def unmerge(
    number: Number,
    reason: Annotated[str, typer.Option(help="Why the merge was wrong. It is stored with your name.")],
    message: Annotated[
        int | None, typer.Option(help="Which merge, if `patients merges` lists several.")
    ] = None,
    folder: SiteOption = None,
) -> None:
    """Undo the merge that retired this record number. Both charts are scored again."""
    from chartrisk.database import open_database
    from chartrisk.etl.importing import map_pending
    from chartrisk.merges import undo_merge

    site = open_site(folder)
    with open_database(site) as database, progress_bars() as progress:
        with database.engine.begin() as connection:
            undone = undo_merge(connection, number, message, actor(), reason)
        map_pending(site, database.engine, progress)
    print(printable(f"The merge of message {undone.message_id} is undone."))
    if undone.scope == "patient":
        print(
            printable(
                f"What was sent under {undone.subject} since then stays there. Correct it at its source."
            )
        )


@deliveries.command("list")
def list_deliveries(
    state: Annotated[Literal["pending", "held", "dead"] | None, typer.Option()] = None,
    limit: LimitOption = 100,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """List what is not delivered yet, oldest first. `audit.deliveries` has the rest."""
    from chartrisk.database import open_database
    from db.log.events import log_access
    from db.outbox import list_letters

    with open_database(open_site(folder)) as database, database.engine.begin() as connection:
        rows = list_letters(connection, state, limit + 1)
        log_access(connection, actor(), "deliveries list", "list")
    print_rows(rows[:limit], as_json, empty="Nothing waits.")
    if len(rows) > limit:
        note(f"These are the oldest {limit}. --limit shows more.")


@deliveries.command()
def retry(
    ids: Annotated[list[int] | None, typer.Argument(metavar="[ID]...", min=1, max=2**62)] = None,
    everything: Annotated[bool, typer.Option("--all", help="All that have failed.")] = False,
    folder: SiteOption = None,
) -> None:
    """Try dead or held deliveries again, after fixing the cause. `serve` sends them."""
    from chartrisk.database import open_database
    from db import outbox

    if bool(ids) == everything:
        raise SettingsError("Give the ids from `chartrisk deliveries list`, or --all.")
    with open_database(open_site(folder)) as database, database.engine.begin() as connection:
        count = outbox.retry(connection, ids or None)
    if ids and not count:
        raise ChartriskError("There is no such delivery.")
    print(f"{count} deliveries are queued again.")
