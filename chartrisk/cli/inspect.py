"""`chartrisk inspect`: what the mappers make of files, with no database."""

import os
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from chartrisk.cli.options import JsonOption, SiteOption, open_site, parse_time
from chartrisk.cli.output import print_json, print_rows, printable
from mappers.errors import UnreadableError

if TYPE_CHECKING:
    from chartrisk.site.folder import Etc
    from mappers.messages import Mapped

commands = typer.Typer()


@commands.command()
def inspect(
    files: Annotated[
        list[Path], typer.Argument(metavar="FILE...", help="HL7 or FHIR files, or folders of them.")
    ],
    as_json: JsonOption = False,
    task: Annotated[
        str | None, typer.Option(help="Show the streams that this task's model would get.")
    ] = None,
    at: Annotated[
        str | None, typer.Option(help="With --task: the moment. By default, the window's end.")
    ] = None,
    timezone: Annotated[str | None, typer.Option(help="The zone of times that have no offset.")] = None,
    charset: Annotated[str | None, typer.Option(help="For messages with no MSH-18.")] = None,
    decimal_mark: Annotated[Literal[".", ","] | None, typer.Option(help="The sender's decimal mark.")] = None,
    strict: Annotated[bool, typer.Option("--strict", help="Validate HL7 against the standard.")] = False,
    feed: Annotated[str | None, typer.Option(help="Read as this feed of the site does.")] = None,
    folder: SiteOption = None,
) -> None:
    """Show what the mappers make of HL7 or FHIR files. Needs no site or database."""
    from chartrisk.inspection import fact_rows, summary
    from chartrisk.site.folder import SHIPPED_ETC, Etc, is_site
    from connectors.files import list_files

    etc = open_site(folder) if folder or is_site(Path.cwd()) else Etc(SHIPPED_ETC.parent)
    given = {"timezone": timezone, "charset": charset, "decimal_mark": decimal_mark, "strict": strict}
    read = _read(etc, list_files(files), feed, {name: value for name, value in given.items() if value})
    if task:
        raise typer.Exit(_print_streams(etc, task, list(read), parse_time(at, "--at"), as_json))
    failed = False
    for path, number, mapped in read:
        failed |= isinstance(mapped, str)
        rows = (
            [{"kind": "error", "reason": mapped}]
            if isinstance(mapped, str)
            else fact_rows(mapped.facts, mapped.skips)
        )
        if as_json:
            print_json({"source": _name(path), "message": number, **row} for row in rows)
        else:
            print(printable(f"{_name(path)}, message {number}"))
            for row in rows:
                print(printable(f"  {row['kind']:<10}{summary(row)}"))
    raise typer.Exit(int(failed))


def _name(path: Path) -> str:
    return os.fsencode(path).decode(errors="replace")


def _read(
    etc: "Etc", paths: Sequence[Path], feed_name: str | None, overrides: dict[str, Any]
) -> Iterator[tuple[Path, int, "Mapped | str"]]:
    from msgspec import to_builtins
    from msgspec.structs import replace

    from chartrisk.reading import read_message
    from chartrisk.site.toml_files import convert
    from connectors.files import MessageFile
    from connectors.mllp.admission import to_inbound
    from connectors.mllp.feed import Feed

    settings = etc.settings
    name = settings.feed_named(feed_name) if feed_name else next(iter(settings.feeds), "")
    feed = convert({**to_builtins(settings.feeds.get(name, Feed())), **overrides}, Feed, "inspect")
    hl7 = replace(etc.feed_context(name, feed), accept_test_data=True)
    fhir = etc.context(next(iter(settings.sources)), "fhir") if settings.sources else hl7
    fhir = replace(fhir, accept_test_data=True, zone=feed.zone if "timezone" in overrides else fhir.zone)
    for path in paths:
        number = 0
        try:
            for number, (format, raw) in enumerate(MessageFile(path, feed.max_message_bytes), 1):
                try:
                    refusal = to_inbound(name, feed, raw).refusal if format == "hl7" else None
                    yield path, number, refusal or read_message(format, raw, hl7 if format == "hl7" else fhir)
                except UnreadableError as error:
                    yield path, number, str(error)
            if number == 0:
                yield path, 1, "the file holds no message"
        except UnreadableError as error:
            yield path, number + 1, str(error)


def _print_streams(
    etc: "Etc",
    task: str,
    read: Sequence[tuple[Path, int, "Mapped | str"]],
    at: datetime | None,
    as_json: bool,
) -> int:
    from msgspec.structs import replace

    from chartrisk.inspection import stream_rows
    from mappers.episodes.builder import StreamBuilder

    facts = [
        replace(fact, source=f"{_name(path)}#{number}", message_id=index)
        for index, (path, number, mapped) in enumerate(read, 1)
        for fact in (() if isinstance(mapped, str) else mapped.facts)
    ]
    errors = [
        {"kind": "error", "source": _name(path), "reason": why}
        for path, _, why in read
        if isinstance(why, str)
    ]
    rows = [*errors, *stream_rows(StreamBuilder(etc.definition(task)), facts, at, datetime.now(UTC))]
    if as_json:
        print_json(rows)
    else:
        for row in rows:
            _print_stream(row)
    return int(bool(errors))


def _print_stream(row: dict[str, Any]) -> None:
    heading = [row.get(name) for name in ("source", "patient", "visit", "moment")]
    print(printable("  ".join(filter(None, heading))))
    if row["reason"]:
        print(printable(f"No number: {row['reason']}."))
    if row["kind"] == "streams":
        labs = [
            {
                "item": key,
                "value": f"{lab['comparator'] or ''}{lab['value']:.6g}",
                "unit": lab["unit"],
                "kind": lab["kind"] + (", clipped" if lab["clipped"] else ""),
                "observed": lab["origin"] and lab["origin"]["observed_at"],
                "from": lab["origin"] and lab["origin"]["source"],
            }
            for key, lab in row["labs"].items()
        ]
        print_rows(labs, empty="No labs.")
        print(f"{len(row['missing'])} inputs are missing.")
        for passage in row["passages"]:
            print(printable(f"[{passage['section']}, from {passage['origin']['source']}]\n{passage['text']}"))
        if row["omitted_characters"]:
            print(f"{row['omitted_characters']} characters were left out by the task's limit.")
    print()
