"""What a purge will do to each message, worked out before anything is locked, and the doing of it."""

from collections.abc import Collection, Mapping, Sequence
from collections.abc import Set as AbstractSet
from hashlib import sha256
from pathlib import Path

import msgspec
from msgspec import Struct
from msgspec.structs import replace
from sqlalchemy import Connection, Engine

from chartrisk.audit.purge import files
from chartrisk.audit.purge.excision import fhir_without, hl7_without
from chartrisk.reading import read_message
from chartrisk.site.folder import Site
from connectors.ndjson import FileDestination
from db import facts
from db.audit import purging
from db.audit.purging import Grounds, Holdings, Remainder, Stored
from db.connection import Lock, clock, lock
from mappers.chart.census import census
from mappers.chart.resolve import Chart, Person, resolve
from mappers.errors import SettingsError, UnreadableError
from mappers.facts import AnyFact, Identifier
from mappers.identifiers import is_resource_identifier
from mappers.messages import Context, Instruction, Mapped


class Plan(Struct, frozen=True, kw_only=True):
    held: Holdings
    names: frozenset[Identifier]
    people: tuple[Person, ...]
    # What stays of each message that changes. None deletes it.
    fates: dict[int, Remainder | None]
    # The same for HL7 files, by the SHA-256 of a message's bytes.
    copies: dict[bytes, bytes]
    # Each (source, "Type/id") that is theirs or that their messages asked for.
    references: frozenset[tuple[str, str]]


def resolve_charts(connection: Connection, charts: Collection[int]) -> dict[int, Chart]:
    now = clock(connection)
    return {chart: resolve(own, now) for chart, own in facts.load_charts(connection, charts).items()}


def people_of(chart: Chart) -> list[Person]:
    """A deleted resource is filed under its own address, which is no patient."""
    return [
        person
        for person in chart.people
        if not all(is_resource_identifier(name) and "/" in name.value for name in person.identity.identifiers)
    ]


def still_in_care(connection: Connection, charts: Mapping[int, Chart]) -> dict[int, str]:
    """The charts that the engine is not finished with, each with why."""
    in_play = purging.charts_with_results_in_play(connection, charts)
    return dict.fromkeys(in_play, "a result is still valid, or is still to be delivered or withdrawn") | {
        number: "a stay has not ended, or ended less than two days ago"
        for number, chart in charts.items()
        if any(row.present_until and row.present_until > chart.known_at for row in census(chart))
    }


def context_of(site: Site, message: Stored) -> Context:
    try:
        return site.context(message.source, message.format)
    except SettingsError:
        # Its feed has been taken out of the settings.
        return Context(catalogue=site.catalogue, authorities=site.authorities, source=message.source)


def without(message: Stored, names: AbstractSet[Identifier], context: Context) -> bytes:
    if message.format == "operator":
        return b""
    return (hl7_without if message.format == "hl7" else fhir_without)(message.raw, names, context)


def make_plan(
    connection: Connection,
    site: Site,
    charts: Collection[int],
    *,
    names: Collection[Identifier] = (),
    naming: Collection[int] = (),
    condemned: Collection[int] = (),
) -> Plan:
    """`names` are theirs beside those of the charts. `naming` are messages with a part about them that gave
    no fact. Of `condemned` messages nothing stays but other patients' facts."""
    held = purging.holdings(connection, charts, [*naming, *condemned])
    people = [person for chart in resolve_charts(connection, charts).values() for person in people_of(chart)]
    everyone = frozenset({*names, *held.identifiers.values()})
    fates: dict[int, Remainder | None] = {}
    copies, references = {}, set()
    for message in purging.read_stored(connection, held.messages):
        context = context_of(site, message)
        read = _read(message, message.raw, context) if message.format == "fhir" else Mapped()
        rest = b"" if message.id in condemned else without(message, everyone, context)
        fate = _fate(message, rest, facts.facts_of_message(connection, message.id), everyone, context)
        if fate is None or fate.raw != message.raw:
            fates[message.id] = fate
            still_wanted = _read(message, fate.raw, context).wanted if fate and read.wanted else ()
            references |= {(message.source, one) for one in read.wanted if one not in still_wanted}
            if message.format == "hl7":
                copies[sha256(message.raw).digest()] = fate.raw if fate and fate.format == "hl7" else b""
    references |= {
        (name.authority.partition(":")[2], f"Patient/{name.value}")
        for name in everyone
        if is_resource_identifier(name)
    }
    if (
        earlier := purging.charts_left_behind(
            connection, [id_ for id_, rest in fates.items() if rest is None]
        )
        - held.charts
    ):
        more = purging.holdings(connection, earlier, ())
        held = replace(
            held,
            charts=held.charts | earlier,
            identifiers=held.identifiers | more.identifiers,
            assessments=held.assessments | more.assessments,
        )
    return Plan(
        held=held,
        names=everyone,
        people=tuple(people),
        fates=fates,
        copies=copies,
        references=frozenset(references),
    )


def _read(message: Stored, raw: bytes, context: Context) -> Mapped:
    try:
        return read_message(message.format, raw, context) if message.format != "operator" else Mapped()
    except UnreadableError:
        return Mapped()


def _fate(
    message: Stored,
    rest: bytes,
    standing: Sequence[AnyFact],
    names: AbstractSet[Identifier],
    context: Context,
) -> Remainder | None:
    """The rest is kept only if it gives the others just what the whole does, and gives these nothing."""
    others = tuple(fact for fact in standing if fact.subject not in names)
    is_unexplained = rest == message.raw and (not others or len(others) < len(standing))
    if rest and not is_unexplained:
        after = _read(message, rest, context)
        expected = [fact for fact in _read(message, message.raw, context).facts if fact.subject not in names]
        # A message that failed may be readable without their part.
        is_faithful = not others or (expected and list(after.facts) == expected)
        if is_faithful and names.isdisjoint(fact.subject for fact in after.facts):
            return Remainder(message.format, rest, after.skips)
    if not others:
        return None
    # Written down as facts, so that a replay keeps them.
    instruction = Instruction(
        actor="purge", reason="another patient was purged from this message", facts=others
    )
    return Remainder("operator", msgspec.json.encode(instruction))


def carry_out(engine: Engine, site: Site, plan: Plan, grounds: Grounds) -> int:
    """Returns the log's entry. Files go first, since until the commit a failed purge can be repeated."""
    with engine.begin() as connection:
        lock(connection, Lock.JOB, "purge")
        if purging.holdings(connection, plan.held.charts, plan.held.messages) != plan.held:
            raise purging.BusyError
        was_sending = purging.charts_with_results_in_play(connection, plan.held.charts)
        _clean_results(site, plan)
        for name, feed in site.settings.feeds.items():
            if feed.folder and plan.copies:
                files.clean_done(feed, plan.copies, plan.names, site.feed_context(name, feed))
        purging.hold(connection, plan.held)
        purging.forget_references(connection, plan.held, plan.references)
        entry = purging.purge(connection, plan.held, plan.fates, len(plan.people), grounds)
    if was_sending:
        # A sender may have written a line between the cleaning and the hold.
        _clean_results(site, plan)
    return entry


def _clean_results(site: Site, plan: Plan) -> None:
    # The default folder holds what was written before any destination was set.
    folders = {site.folder / FileDestination().folder} | {
        Path(one.folder) for one in site.settings.destinations.values() if isinstance(one, FileDestination)
    }
    for folder in folders if plan.held.assessments else ():
        files.clean_results(folder, plan.held.assessments)
