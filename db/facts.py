"""Filing facts under identifiers, and loading them a chart at a time."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping, Sequence

import msgspec
from msgspec.structs import force_setattr
from sqlalchemy import Connection, select, text

from db.connection import Lock, driver, lock
from db.inbox import Pending
from db.tables import facts, identifiers, messages
from mappers.chart.groups import Groups
from mappers.facts import AnyFact, Identifier, Merge, Patient

_decode = msgspec.json.Decoder(list[AnyFact]).decode


def file_facts(
    connection: Connection, mapped: Sequence[tuple[Pending, Sequence[AnyFact]]]
) -> dict[int, bool]:
    """Stores each message's new mapping. Returns the identifiers touched, and if only by imports."""
    related: Groups[Identifier] = Groups()
    filed: dict[tuple[Pending, Identifier], list[AnyFact]] = defaultdict(list)
    subjects: dict[tuple[str, str], Identifier] = {}
    for message, own in mapped:
        for fact in own:
            filed[message, fact.subject].append(fact)
            if isinstance(fact, Patient | Merge):
                for other in fact.identifiers if isinstance(fact, Patient) else fact.prior:
                    related.join(other, fact.subject)
            if fact.reference:
                first = subjects.setdefault((message.source, fact.reference), fact.subject)
                if first != fact.subject:
                    related.join(first, fact.subject)
    for _, subject in filed:
        related.root(subject)
    if subjects:
        lock(connection, Lock.IDENTITY)
        for resource, first in _first_subjects(connection, subjects).items():
            related.join(first, subjects.pop(resource))
    ids = _identify(connection, related)

    cursor = driver(connection).cursor()
    with cursor.copy("COPY engine.facts FROM STDIN (FORMAT BINARY)") as copy:
        # The binary form of json is its text, so the encoded bytes go as they are.
        copy.set_types(["int8", "int4", "int8", "bytea"])
        for (message, subject), own in filed.items():
            copy.write_row((message.id, message.mapping + 1, ids[subject], msgspec.json.encode(own)))
    if subjects:
        with cursor.copy("COPY engine.resources FROM STDIN") as copy:
            for (source, reference), subject in subjects.items():
                copy.write_row((source, reference, ids[subject]))

    # A replay may take facts away from a patient as well as give them.
    replayed = [message.id for message, _ in mapped if message.mapping]
    earlier = select(facts.c.identifier_id).where(facts.c.message_id.in_(replayed))
    touched = dict.fromkeys(connection.scalars(earlier) if replayed else (), True)
    for message, subject in filed:
        touched[ids[subject]] = touched.get(ids[subject], True) and message.imported
    return touched


_FIRST_SUBJECTS = """
SELECT source, reference, authority, value
FROM unnest(%b::text[], %b::text[]) AS wanted (source, reference)
JOIN engine.resources USING (source, reference) JOIN engine.identifiers ON id = identifier_id
"""


def _first_subjects(
    connection: Connection, resources: Collection[tuple[str, str]]
) -> dict[tuple[str, str], Identifier]:
    rows = driver(connection).execute(_FIRST_SUBJECTS, [*map(list, zip(*resources, strict=True))])
    return {(source, reference): Identifier(authority, value) for source, reference, authority, value in rows}


_FIND = """
SELECT authority, value, id, chart
FROM unnest(%b::text[], %b::text[]) AS wanted (authority, value)
JOIN engine.identifiers USING (authority, value)
"""


def _find(connection: Connection, names: Collection[Identifier]) -> dict[Identifier, tuple[int, int]]:
    wanted = [name.authority for name in names], [name.value for name in names]
    rows = driver(connection).execute(_FIND, wanted)
    return {Identifier(authority, value): (id_, chart) for authority, value, id_, chart in rows}


def _identify(connection: Connection, related: Groups[Identifier]) -> dict[Identifier, int]:
    """The id of each identifier, having put related ones into one chart."""
    groups = list(related.members().values())
    names = [name for group in groups for name in group]
    known = _find(connection, names)
    if len(known) == len(names) and all(len({known[name][1] for name in group}) == 1 for group in groups):
        return {name: id_ for name, (id_, _) in known.items()}

    lock(connection, Lock.IDENTITY)
    known = _find(connection, names)
    new = [name for name in names if name not in known]
    numbers = text("SELECT nextval('engine.identifiers_id_seq') FROM generate_series(1, :count)")
    for name, id_ in zip(new, connection.scalars(numbers, {"count": len(new)}), strict=True):
        known[name] = id_, id_
    charts: Groups[int] = Groups()
    for group in groups:
        for name in group:
            charts.join(known[name][1], known[group[0]][1])
    new_charts = {known[name][0] for name in new}
    lowest = {chart: min(joined) for joined in charts.members().values() for chart in joined}
    for chart, into in lowest.items():
        if chart != into and chart not in new_charts:
            # This waits for a scorer that holds the chart, whose results are then scored again with the rest.
            connection.execute(identifiers.update().where(identifiers.c.chart == chart).values(chart=into))
    with driver(connection).cursor().copy("COPY engine.identifiers FROM STDIN") as copy:
        for name in new:
            copy.write_row((known[name][0], name.authority, name.value, lowest[known[name][0]]))
    return {name: id_ for name, (id_, _) in known.items()}


_STANDING = (
    select(identifiers.c.chart, facts.c.body, messages.c.id, messages.c.source, messages.c.received_at)
    .join_from(identifiers, facts, facts.c.identifier_id == identifiers.c.id)
    .join(messages, (messages.c.id == facts.c.message_id) & (messages.c.mapping == facts.c.mapping))
)


def load_charts(connection: Connection, charts: Iterable[int]) -> Mapping[int, list[AnyFact]]:
    loaded: dict[int, list[AnyFact]] = {chart: [] for chart in charts}
    for chart, body, message_id, source, received_at in connection.execute(
        _STANDING.where(identifiers.c.chart.in_(loaded))
    ):
        for fact in _decode(body):
            force_setattr(fact, "message_id", message_id)
            force_setattr(fact, "source", source)
            force_setattr(fact, "received_at", received_at)
            loaded[chart].append(fact)
    return loaded


def facts_of_message(connection: Connection, message_id: int) -> list[AnyFact]:
    return [
        fact
        for row in connection.execute(_STANDING.where(messages.c.id == message_id))
        for fact in _decode(row.body)
    ]


def all_charts(connection: Connection) -> Sequence[int]:
    roots = select(identifiers.c.id).where(identifiers.c.id == identifiers.c.chart).order_by(identifiers.c.id)
    return connection.scalars(roots).all()


def charts_numbered(connection: Connection, number: str) -> Sequence[int]:
    """`number` is a bare record number, under any authority, or "authority|number"."""
    authority, _, value = number.rpartition("|")
    in_full = (identifiers.c.authority == authority) & (identifiers.c.value == value)
    return connection.scalars(
        select(identifiers.c.chart).distinct().where(in_full | (identifiers.c.value == number))
    ).all()


def identifier_ids(connection: Connection, charts: Iterable[int]) -> dict[Identifier, int]:
    rows = connection.execute(select(identifiers).where(identifiers.c.chart.in_(charts)))
    return {Identifier(row.authority, row.value): row.id for row in rows}


_UNREGISTERED = text("""
SELECT authority FROM (SELECT id, format, type FROM engine.messages ORDER BY id DESC LIMIT 10000) recent
JOIN engine.facts ON message_id = recent.id JOIN engine.identifiers i ON i.id = identifier_id
WHERE format = 'hl7'
    AND NOT EXISTS (SELECT FROM engine.identifiers linked WHERE linked.chart = i.chart AND linked.id <> i.id)
GROUP BY authority HAVING NOT bool_or(type LIKE 'ADT%') ORDER BY authority
""")


def authorities_without_adt(connection: Connection) -> Sequence[str]:
    """Of the last 10,000 messages' authorities, those that no ADT uses and that are linked to no other."""
    return connection.scalars(_UNREGISTERED).all()


def authorities_seen(connection: Connection) -> Sequence[str]:
    return connection.scalars(
        select(identifiers.c.authority).distinct().order_by(identifiers.c.authority)
    ).all()
