"""`chartrisk audit`: check, reproduce, export and purge the log, and let auditors in."""

import sys
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from chartrisk.cli.logins import logins
from chartrisk.cli.options import JsonOption, SiteOption, actor, open_site, parse_time
from chartrisk.cli.output import note, print_json, print_rows, printable, progress_bars
from mappers.errors import ChartriskError, SettingsError

if TYPE_CHECKING:
    from chartrisk.audit.purge.request import Request

commands = typer.Typer()
audit = typer.Typer(help="Check, reproduce, export and purge the prediction log.", no_args_is_help=True)
commands.add_typer(audit, name="audit")
audit.add_typer(logins, name="logins")

_MOST_LISTED = 20


@audit.command()
def verify(
    anchors: Annotated[
        Path | None, typer.Option(metavar="DIR", help="Your own copy of the anchors, instead of the site's.")
    ] = None,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """Check every link of the log's hash chain, and the chain against its anchors."""
    from chartrisk.audit import anchors as anchoring
    from chartrisk.database import open_database

    site = open_site(folder)
    if anchors and not (anchors / anchoring.FILE).is_file():
        raise SettingsError(f"--anchors must be a folder that holds {anchoring.FILE}.")
    with open_database(site) as database, database.engine.connect() as connection:
        checked = anchoring.verify(connection, anchors or Path(site.settings.audit.anchor_folder))
    if as_json:
        print_json([checked])
    for one in checked.breaks:
        note(printable(f"At {printable(one.anchored_at)} the chain was anchored although {one.despite}."))
    if checked.problem:
        raise ChartriskError(f"The chain is broken: {checked.problem}.")
    if not as_json:
        purged = f", {checked.purged} of them purged" if checked.purged else ""
        print(f"The chain is intact: {checked.entries} entries{purged}. Its head is {checked.head}.")
        print(
            f"It agrees with its {checked.anchors} anchors, which reach to entry {checked.anchored_to}."
            if checked.anchors
            else "There is no anchor, so a chain that was rewritten or cut short would not show."
        )


@audit.command()
def anchor(
    despite: Annotated[
        str | None,
        typer.Option(metavar="REASON", help="Go on over a contradiction. `verify` reports that ever after."),
    ] = None,
    folder: SiteOption = None,
) -> None:
    """Note the chain's head outside Postgres now. `serve` does it on a schedule."""
    from chartrisk.audit.anchors import anchor_head
    from chartrisk.database import open_database

    site = open_site(folder)
    word = f"{actor()}: {despite}" if despite and despite.strip() else None
    with open_database(site) as database, database.engine.connect() as connection:
        made = anchor_head(connection, Path(site.settings.audit.anchor_folder), word)
    print(f"Anchored entry {made.entry}: {made.hash}" if made else "Nothing is new since the last anchor.")


@audit.command()
def reproduce(
    number: Annotated[int | None, typer.Argument(metavar="[ID]", min=1, max=2**62)] = None,
    everything: Annotated[bool, typer.Option("--all", help="Every logged prediction.")] = False,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """Compute a prediction again from its logged inputs and its model."""
    from chartrisk.audit import reproduction
    from chartrisk.database import open_database

    if (number is not None) == everything:
        raise SettingsError("Give a prediction_id from audit.predictions, or --all.")
    counts: Counter[str] = Counter()
    with open_database(open_site(folder)) as database:
        for one in reproduction.reproduce(database.engine, number, actor()):
            counts[one.result] += 1
            if as_json:
                print_json([one])
            elif number or (one.result in ("differs", "failed") and counts[one.result] <= _MOST_LISTED):
                measured = (
                    one.tolerance and f"off by {one.difference:.2g}, with a tolerance of {one.tolerance:g}"
                )
                detail = one.problem or measured
                print(f"Prediction {one.prediction_id}: {one.result}" + (f" ({detail})" if detail else ""))
    if number and not counts:
        raise ChartriskError("There is no such prediction.")
    if everything and not as_json:
        print(
            ", ".join(f"{result}: {count}" for result, count in counts.items()) or "No prediction is logged."
        )
    if wrong := counts["differs"] + counts["failed"]:
        raise ChartriskError(f"Not reproduced: {wrong} of {counts.total()}.")


@audit.command()
def export(
    view: Annotated[str, typer.Argument(help="Such as predictions or prediction_inputs.")],
    out: Annotated[Path, typer.Option(metavar="FILE", help="Ending in .csv, .parquet or .ndjson.")],
    task: Annotated[str | None, typer.Option()] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME")] = None,
    until: Annotated[
        str | None, typer.Option(metavar="TIME", help="The first time that is left out.")
    ] = None,
    identifiers: Annotated[
        bool, typer.Option("--identifiers", help="Every column as it is, with record numbers and notes.")
    ] = False,
    folder: SiteOption = None,
) -> None:
    """Write a view to a file, pseudonymised unless identifiers are asked for."""
    from chartrisk.audit import export as exporting
    from chartrisk.database import open_database
    from db.audit.views import Selection

    wanted = Selection(
        view=view.lower().removeprefix("audit."),
        task=task,
        since=parse_time(since, "--since"),
        until=parse_time(until, "--until"),
    )
    site = open_site(folder)
    with open_database(site) as database:
        count = exporting.export(site, database.engine, wanted, out, identifiers, actor())
    print(
        printable(f"Wrote {count} rows to {out}, {'with identifiers' if identifiers else 'pseudonymised'}.")
    )


@audit.command()
def purge(
    numbers: Annotated[list[str], typer.Argument(metavar="[AUTHORITY|]NUMBER...")],
    reason: Annotated[
        str, typer.Option(help="Why, without naming the patient. It is logged with your name.")
    ],
    message: Annotated[
        list[int] | None, typer.Option(metavar="ID", help="A message that only mentions them, to go as well.")
    ] = None,
    force: Annotated[
        bool, typer.Option("--force", help="Although a stay or a result is not finished.")
    ] = False,
    yes: Annotated[bool, typer.Option("--yes", help="Do not ask.")] = False,
    folder: SiteOption = None,
) -> None:
    """Delete all that identifies a patient, for good. It first shows whom, and asks."""
    from chartrisk.audit.purge.plan import carry_out
    from chartrisk.audit.purge.request import SharedChartError, check_reason, prepare
    from chartrisk.database import open_database
    from chartrisk.etl.importing import map_pending
    from db.audit.purging import Grounds
    from db.log.events import log_access

    site = open_site(folder)
    with open_database(site) as database:
        with progress_bars() as progress:
            map_pending(site, database.engine, progress)
        with database.engine.begin() as connection:
            log_access(connection, actor(), "audit purge", "preview")
        try:
            with database.engine.connect().execution_options(isolation_level="REPEATABLE READ") as connection:
                request = prepare(connection, site, numbers, message or ())
        except SharedChartError as error:
            print(printable(f"Joined with: {error.others}"))
            raise
        check_reason(reason, request.plan)
        _show(request)
        if not (request.plan.fates or request.plan.held.charts):
            raise ChartriskError("Nothing is known to be theirs, so nothing was purged.")
        if request.in_care and not force:
            raise ChartriskError(
                f"Nothing was purged, since {request.in_care}. With --force, a result on their chart could "
                "not be amended or withdrawn, and later messages would be scored without the earlier ones."
            )
        if not (yes or (sys.stdin.isatty() and typer.confirm("This cannot be undone. Purge?"))):
            raise ChartriskError("Nothing was purged. Confirm at a terminal, or with --yes.")
        entry = carry_out(
            database.engine, site, request.plan, Grounds(cause="request", actor=actor(), reason=reason)
        )
    print(f"Purged, as entry {entry} of the log. Backups, models' vocabularies and the EHR are not reached.")


def _show(request: "Request") -> None:
    plan = request.plan
    rows = [
        {"to_purge": list(map(str, one.identity.identifiers)), "name": one.name, "born": one.birth_date}
        for one in plan.people
    ]
    print_rows(rows, empty="No patient is on record under that number.")
    if earlier := set(plan.held.identifiers.values()).difference(
        *(one.identity.identifiers for one in plan.people)
    ):
        print(printable(f"Also filed under: {', '.join(sorted(map(str, earlier)))}"))
    shared = sum(rest is not None for rest in plan.fates.values())
    print(
        f"Messages to delete: {len(plan.fates) - shared}. To cut them out of: {shared}. "
        f"Assessments: {len(plan.held.assessments)}."
    )
    if request.mentions:
        listed = ", ".join(map(str, request.mentions[:_MOST_LISTED]))
        more = f" and {len(request.mentions) - _MOST_LISTED} more" if request.mentions[_MOST_LISTED:] else ""
        print(
            f"Messages that will stay, though they hold the number somewhere: {listed}{more}. "
            "Read them with `chartrisk messages show`, and add --message ID for any that must go."
        )
