"""A purge that an operator asks for: whom the numbers mean, and which messages name them."""

import re
from collections.abc import Collection, Sequence

from msgspec import Struct
from sqlalchemy import Connection

from chartrisk.audit.purge.plan import (
    Plan,
    context_of,
    make_plan,
    people_of,
    resolve_charts,
    still_in_care,
    without,
)
from chartrisk.site.folder import Site
from db import facts
from db.audit import purging
from mappers.chart.resolve import Person
from mappers.errors import ChartriskError, SettingsError
from mappers.facts import Identifier

_SHORTEST_NAME = 3


class Request(Struct, frozen=True, kw_only=True):
    plan: Plan
    # Why the engine is not finished with them, if it is not.
    in_care: str | None
    # Messages that will still hold one of their numbers, in a place that does not say whose it is.
    mentions: tuple[int, ...]


def prepare(
    connection: Connection, site: Site, numbers: Sequence[str], also: Collection[int] = ()
) -> Request:
    """`also` are those of the mentions that the operator has found to be theirs."""
    named = {_identifier(connection, number.strip()) for number in numbers}
    found = {chart for name in named for chart in facts.charts_numbered(connection, str(name))}
    charts = resolve_charts(connection, found)
    for chart in charts.values():
        if unnamed := [person for person in people_of(chart) if named.isdisjoint(_names_of(person))]:
            listed = " ".join(f"'{person.identity.identifiers[0]}'" for person in unnamed)
            raise SharedChartError(listed)

    names = {*named, *facts.identifier_ids(connection, charts)}
    values = {name.value for name in names}
    token = re.compile(
        b"(?<![0-9A-Za-z])(?:%b)(?![0-9A-Za-z])" % b"|".join(re.escape(v.encode()) for v in values)
    )
    naming, mentions = [], set()
    for message in purging.mentioning(connection, values):
        if token.search(message.raw):
            is_theirs = (
                message.format != "operator"
                and without(message, names, context_of(site, message)) != message.raw
            )
            naming += [message.id] if is_theirs else []
            mentions.add(message.id)
    if strange := set(also) - mentions:
        raise SettingsError(f"Message {min(strange)} holds none of the patient's numbers.")
    plan = make_plan(connection, site, charts, names=named, naming=naming, condemned=also)
    if not (plan.fates or charts or mentions):
        raise ChartriskError("Nothing is stored under that record number.")
    mentions -= {id_ for id_, rest in plan.fates.items() if rest is None or not token.search(rest.raw)}
    in_care = next(iter(still_in_care(connection, charts).values()), None)
    return Request(plan=plan, in_care=in_care, mentions=tuple(sorted(mentions)))


class SharedChartError(ChartriskError):
    def __init__(self, others: str) -> None:
        super().__init__(
            "These records were once joined with another patient's, by a merge that was undone, a moved "
            "visit or a corrected number. Results and predictions of that time may hold data of either, so "
            "they can be purged only together, by naming each."
        )
        # Kept out of the text, which may be logged.
        self.others = others


def _names_of(person: Person) -> set[Identifier]:
    return {*person.identity.identifiers, *person.identity.retired}


def _identifier(connection: Connection, number: str) -> Identifier:
    known = facts.identifier_ids(connection, facts.charts_numbered(connection, number))
    fitting = sorted(name for name in known if number in (name.value, str(name)))
    if len(fitting) > 1:
        authorities = ", ".join(name.authority for name in fitting)
        raise SettingsError(
            f"Several authorities have that number: {authorities}. Give it as 'AUTHORITY|NUMBER'."
        )
    authority, _, value = number.rpartition("|")
    if not (fitting or (authority and value)):
        raise ChartriskError(
            "No mapped message has named that record number. "
            "Give it as 'AUTHORITY|NUMBER' to look in failed and skipped messages."
        )
    return fitting[0] if fitting else Identifier(authority, value)


def check_reason(reason: str, plan: Plan) -> None:
    """It stays in the log for good."""
    if not reason.strip():
        raise SettingsError("--reason must say why.")
    telling = {name.value for name in plan.names}
    for person in plan.people:
        words = re.findall(r"\w+", person.name or "")
        telling |= {
            word
            for word in (*words, "".join(words))
            if len(word) >= _SHORTEST_NAME or (word and not word.isascii())
        }
        telling |= {f"{person.birth_date:%Y%m%d}", str(person.birth_date)} if person.birth_date else set()
    pattern = f"(?<![0-9a-z])(?:{'|'.join(map(re.escape, telling))})(?![0-9a-z])"
    if re.search(pattern, reason, re.IGNORECASE):
        raise SettingsError(
            "--reason stays in the log, so it must not hold the patient's number, name or birth date."
        )
