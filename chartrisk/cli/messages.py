"""`chartrisk messages` and `chartrisk codes`: what came in, what came of it, and replay."""

from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from chartrisk.cli.options import (
    JsonOption,
    LimitOption,
    SiteOption,
    actor,
    choose_site,
    open_site,
    parse_time,
)
from chartrisk.cli.output import note, print_json, print_rows, printable, progress_bars
from mappers.errors import ChartriskError, SettingsError

if TYPE_CHECKING:
    from sqlalchemy import Connection

    from db.messages import Filter

commands = typer.Typer()
messages = typer.Typer()
codes = typer.Typer(help="Find the codes and units that the catalogue lacks.", no_args_is_help=True)
commands.add_typer(messages, name="messages")
commands.add_typer(codes, name="codes")

Patient = Annotated[str | None, typer.Option(metavar="[AUTHORITY|]NUMBER", help="Also finds merged records.")]
ControlId = Annotated[str | None, typer.Option(help="MSH-10, or a FHIR resource's id.")]
Type = Annotated[str | None, typer.Option("--type", help="Such as ORU, ADT^A01 or Observation.")]
Status = Annotated[
    Literal["pending", "mapped", "skipped", "failed"] | None, typer.Option(case_sensitive=False)
]
Source = Annotated[str | None, typer.Option("--source", "--feed", help="A feed or FHIR source.")]
Since = Annotated[
    str | None, typer.Option(help="Received at or after this time (UTC unless it has an offset).")
]
Until = Annotated[str | None, typer.Option(help="Received before this time.")]


def _filter(
    connection: "Connection", patient: str | None, since: str | None, until: str | None, **rest: Any
) -> "Filter":
    from db.facts import charts_numbered
    from db.messages import Filter

    charts = None if patient is None else charts_numbered(connection, patient)
    return Filter(
        charts=charts, since=parse_time(since, "--since"), until=parse_time(until, "--until"), **rest
    )


@messages.callback(invoke_without_command=True)
@messages.command()
def search(
    context: typer.Context,
    patient: Patient = None,
    control_id: ControlId = None,
    kind: Type = None,
    status: Status = None,
    source: Source = None,
    since: Since = None,
    until: Until = None,
    limit: LimitOption = 50,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """Search the stored messages, newest first."""
    from chartrisk.database import open_database
    from db import messages as stored

    if context.invoked_subcommand:
        choose_site(folder)
        if any((patient, control_id, kind, status, source, since, until, as_json)):
            raise SettingsError(f"Give the options after `{context.invoked_subcommand}`.")
        return
    with open_database(open_site(folder)) as database, database.engine.connect() as connection:
        wanted = _filter(
            connection, patient, since, until, control_id=control_id, type=kind, status=status, source=source
        )
        rows = stored.search(connection, wanted, limit + 1)
    print_rows(rows[:limit], as_json)
    if len(rows) > limit:
        note(f"These are the newest {limit}. --limit shows more.")


@messages.command()
def show(
    message_id: Annotated[int, typer.Argument(metavar="ID", min=1, max=2**62)],
    raw: Annotated[bool, typer.Option("--raw", help="Write only the bytes, exactly as they came.")] = False,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """Show a message beside its facts and what was skipped."""
    import sys

    import msgspec

    from chartrisk.database import open_database
    from chartrisk.inspection import fact_rows, summary
    from db.facts import facts_of_message
    from db.log.events import log_access
    from db.messages import read_message
    from mappers.messages import Skip

    with open_database(open_site(folder)) as database, database.engine.begin() as connection:
        message = read_message(connection, message_id)
        if message is None:
            raise ChartriskError(f"There is no message {message_id}.")
        facts = facts_of_message(connection, message_id)
        log_access(connection, actor(), "messages show", f"message {message_id}")
    data, skips = message.pop("raw"), msgspec.json.decode(message.pop("skips") or b"[]", type=list[Skip])
    text, rows = data.decode(errors="backslashreplace"), list(fact_rows(facts, skips))
    if raw:
        sys.stdout.buffer.write(data)
    elif as_json:
        print_json([{**message, "raw": text, "facts": rows}])
    else:
        print_rows([message])
        print("\n" + printable(text.replace("\r\n", "\n").replace("\r", "\n").rstrip()) + "\n")
        for row in rows:
            print(printable(f"{row['kind']:<10}{summary(row)}"))


@messages.command()
def replay(
    ids: Annotated[list[str] | None, typer.Argument(metavar="[ID | FIRST-LAST]...")] = None,
    failed: Annotated[bool, typer.Option("--failed", help="All that failed.")] = False,
    unmapped: Annotated[bool, typer.Option("--unmapped", help="All with an unmapped code or unit.")] = False,
    patient: Patient = None,
    control_id: ControlId = None,
    kind: Type = None,
    status: Status = None,
    source: Source = None,
    since: Since = None,
    until: Until = None,
    folder: SiteOption = None,
) -> None:
    """Map messages again, with the settings and code maps as they are now."""
    from chartrisk.database import open_database
    from chartrisk.etl.importing import map_pending
    from db import messages as stored

    if not any((ids, failed, unmapped, patient, control_id, kind, status, source, since, until)):
        raise SettingsError("Say what to replay: ids, a range, --failed, --unmapped or a search option.")
    site, ranges = open_site(folder), [_range(text) for text in ids or ()]
    # A mistake in a code map must stop the replay before it starts.
    _ = site.catalogue
    with open_database(site) as database, progress_bars() as progress:
        with database.engine.begin() as connection:
            rest = {
                "control_id": control_id,
                "type": kind,
                "status": "failed" if failed else status,
                "source": source,
            }
            replayed = stored.replay(
                connection, _filter(connection, patient, since, until, ids=ranges, unmapped=unmapped, **rest)
            )
        map_pending(site, database.engine, progress)
        with database.engine.connect() as connection:
            statuses = stored.count_statuses(connection, replayed)
    if ranges and not replayed:
        raise ChartriskError("There is no such message.")
    outcomes = ", ".join(f"{statuses.get(one, 0)} {one}" for one in ("mapped", "skipped", "failed"))
    print(f"{len(replayed)} messages replayed: {outcomes}.")
    raise typer.Exit(int("failed" in statuses))


def _range(text: str) -> tuple[int, int]:
    import re

    if match := re.fullmatch(r"([0-9]{1,18})(?:(?:-|\.\.)([0-9]{1,18}))?", text):
        return int(match[1]), int(match[2] or match[1])
    raise SettingsError(f"{text!r} is neither a message id nor a range such as 10-20.")


@codes.command("unmapped")
def list_unmapped(
    write: Annotated[
        bool, typer.Option("--write", help="Add them, unconfirmed, to etc/code-maps/site.csv.")
    ] = False,
    as_json: JsonOption = False,
    folder: SiteOption = None,
) -> None:
    """List unmapped codes and units, the most frequent first, each with a suggested item."""
    from chartrisk.database import open_database
    from chartrisk.site.code_maps import write_draft
    from db.messages import count_unmapped
    from mappers.labs.suggest import suggest

    site = open_site(folder)
    with open_database(site) as database, database.engine.connect() as connection:
        found = count_unmapped(connection)
    rows = [
        {
            "count": one.count,
            "source": one.source,
            "system": one.code.system,
            "code": one.code.code,
            "name": one.code.display,
            "unit": one.unit,
            "suggestion": suggest(one, site.catalogue).key or None,
        }
        for one in found
    ]
    print_rows(rows, as_json, empty="Every code and unit is mapped.")
    if write and found:
        path = site.etc / "code-maps" / "site.csv"
        draft = write_draft(path, found, site.catalogue)
        note(
            f"Added {draft.added} rows to {path}, {draft.suggested} of them with a suggestion.\n"
            "Check each and write yes under `confirmed`. Then run `chartrisk messages replay --unmapped`."
        )
