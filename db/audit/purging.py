"""Finding all that is stored about some charts, and deleting it under an entry in the chain."""

from collections.abc import Collection, Iterator, Sequence
from datetime import datetime
from uuid import UUID

import msgspec
import psycopg
from msgspec import Struct
from sqlalchemy import Connection, select

from db.connection import driver
from db.log.chain import Entry, append
from db.tables import cursors
from mappers.errors import ChartriskError
from mappers.facts import Identifier
from mappers.messages import Format, Skip


class BusyError(ChartriskError):
    def __init__(self) -> None:
        super().__init__(
            "The patient's data is in use or has just changed, so the purge was not done. Try again."
        )


class Stored(Struct, frozen=True):
    id: int
    source: str
    format: Format
    raw: bytes


class Remainder(Struct, frozen=True):
    """What stays of a message that is about other patients too."""

    format: Format
    raw: bytes
    skips: tuple[Skip, ...] = ()


class Holdings(Struct, frozen=True, kw_only=True):
    """Equal for as long as nothing new is heard or said about the charts."""

    charts: frozenset[int]
    identifiers: dict[int, Identifier]
    # Each with its digest, the number of its mapping and its status.
    messages: dict[int, tuple[bytes, int, str]]
    assessments: frozenset[UUID]


_NAMES = "SELECT id, authority, value FROM engine.identifiers WHERE chart = ANY (%b::bigint[])"
_MESSAGES = """
SELECT id, digest, mapping, status FROM engine.messages WHERE id = ANY (
    %b::bigint[] || ARRAY(SELECT message_id FROM engine.facts WHERE identifier_id = ANY (%b::bigint[]))
)
"""
_ASSESSMENTS = "SELECT id FROM engine.assessments WHERE identifier_id = ANY (%b::bigint[])"


def holdings(connection: Connection, charts: Collection[int], messages: Collection[int]) -> Holdings:
    """`messages` are wanted beside those that gave the charts' facts, in any mapping."""
    run = driver(connection).execute
    names = {id_: Identifier(authority, value) for id_, authority, value in run(_NAMES, [list(charts)])}
    return Holdings(
        charts=frozenset(charts),
        identifiers=names,
        messages={row[0]: row[1:] for row in run(_MESSAGES, [list(messages), list(names)])},
        assessments=frozenset(id_ for (id_,) in run(_ASSESSMENTS, [list(names)])),
    )


_LEFT_BEHIND = """
SELECT chart FROM engine.identifiers i JOIN engine.facts f ON f.identifier_id = i.id
JOIN engine.messages m ON m.id = f.message_id
WHERE chart IN (
    SELECT chart FROM engine.facts JOIN engine.identifiers ON id = identifier_id
    WHERE message_id = ANY (%(ids)b::bigint[])
) GROUP BY chart HAVING bool_and(m.id = ANY (%(ids)b::bigint[]) AND f.mapping < m.mapping)
"""


def charts_left_behind(connection: Connection, messages: Collection[int]) -> set[int]:
    """Those that only replaced mappings of these messages made, as under a wrongly set authority."""
    return {chart for (chart,) in driver(connection).execute(_LEFT_BEHIND, {"ids": list(messages)})}


_READ = "SELECT id, source, format, raw FROM engine.messages WHERE "


def read_stored(connection: Connection, ids: Collection[int]) -> Iterator[Stored]:
    return _stream(connection, _READ + "id = ANY (%b::bigint[])", list(ids))


def mentioning(connection: Connection, texts: Collection[str]) -> Iterator[Stored]:
    """Reads every stored message."""
    condition = "EXISTS (SELECT FROM unnest(%b::bytea[]) wanted WHERE position(wanted IN raw) > 0)"
    return _stream(connection, _READ + condition, [text.encode() for text in texts])


def _stream(connection: Connection, query: str, values: Sequence[object]) -> Iterator[Stored]:
    with driver(connection).cursor("stored", binary=True) as cursor:
        cursor.itersize = 20
        yield from (Stored(*row) for row in cursor.execute(query, [values]))


_SILENT = """
SELECT chart FROM engine.identifiers i
LEFT JOIN (engine.facts f JOIN engine.messages m ON m.id = f.message_id) ON f.identifier_id = i.id
WHERE %(among)b::bigint[] IS NULL OR chart = ANY (%(among)b::bigint[])
GROUP BY chart HAVING coalesce(max(m.received_at) < %(time)s, true) ORDER BY chart
"""
_UNFILED = """
SELECT id FROM engine.messages m WHERE received_at < %s AND status <> 'pending'
    AND NOT EXISTS (SELECT FROM engine.facts WHERE message_id = m.id) ORDER BY id LIMIT %s
"""


def charts_silent_since(connection: Connection, time: datetime, among: list[int] | None = None) -> list[int]:
    return [chart for (chart,) in driver(connection).execute(_SILENT, {"time": time, "among": among})]


def unfiled_before(connection: Connection, time: datetime, limit: int) -> list[int]:
    """Messages that gave no facts, and so belong to no chart."""
    return [id_ for (id_,) in driver(connection).execute(_UNFILED, [time, limit])]


_WAITING = """
SELECT chart FROM engine.identifiers i JOIN engine.assessments a ON a.identifier_id = i.id
WHERE chart = ANY (%b::bigint[]) AND (
    EXISTS (SELECT FROM engine.outbox WHERE assessment = a.id)
    OR a.standing #>> '{prediction,mode}' = 'live' AND a.standing #> '{prediction,risks,0}' IS NOT NULL AND (
        (a.standing #>> '{prediction,expires_at}')::timestamptz > now()
        OR EXISTS (
            SELECT FROM engine.rescores r JOIN engine.identifiers own ON own.id = r.identifier_id
            WHERE own.chart = i.chart AND r.due_at < now() + interval '1 hour'
        )
    )
)
"""


def charts_with_results_in_play(connection: Connection, charts: Collection[int]) -> set[int]:
    """A result of theirs waits to be delivered, has not expired, or is about to be looked at again."""
    return {chart for (chart,) in driver(connection).execute(_WAITING, [list(charts)])}


def hold(connection: Connection, held: Holdings) -> None:
    """Keeps mappers, scorers and senders off until the commit. Intake goes on.

    A row that is locked is not waited for, since its holder may be waiting for us.
    """
    run = driver(connection).execute
    try:
        run("SELECT log.hold_charts()")
        run(
            "SELECT FROM engine.messages WHERE id = ANY (%b::bigint[]) FOR UPDATE NOWAIT",
            [list(held.messages)],
        )
        run(
            "SELECT FROM engine.outbox WHERE assessment = ANY (%b::uuid[]) FOR UPDATE NOWAIT",
            [list(held.assessments)],
        )
    except psycopg.errors.LockNotAvailable:
        raise BusyError from None
    if holdings(connection, held.charts, held.messages) != held:
        raise BusyError


_FORGET_FETCHES = """
DELETE FROM engine.fetches WHERE (source, reference) IN (
    SELECT * FROM unnest(%b::text[], %b::text[])
    UNION SELECT source, reference FROM engine.resources WHERE identifier_id = ANY (%b::bigint[])
)
"""


def forget_references(
    connection: Connection, held: Holdings, references: Collection[tuple[str, str]]
) -> None:
    """Takes each (source, "Type/id"), and the charts' own resources, out of the sources' state."""
    columns = [source for source, _ in references], [reference for _, reference in references]
    driver(connection).execute(_FORGET_FETCHES, [*columns, list(held.identifiers)])
    for source, _, body in connection.execute(
        select(cursors).where(cursors.c.name == "census").with_for_update()
    ):
        state = msgspec.json.decode(body)
        seen = {
            patient: own
            for patient, own in state.get("seen", {}).items()
            if (source, patient) not in references
        }
        own = cursors.c.source == source, cursors.c.name == "census"
        connection.execute(cursors.update().where(*own).values(state=state | {"seen": seen}))


class Grounds(Struct, frozen=True, kw_only=True):
    # "retention" or "request".
    cause: str
    actor: str
    reason: str


def purge(
    connection: Connection,
    held: Holdings,
    fates: dict[int, Remainder | None],
    patients: int,
    grounds: Grounds,
) -> int:
    """Deletes the charts, and each message whose fate is None. Returns the number of the log's entry."""
    shared = {id_: rest for id_, rest in fates.items() if rest}
    summary = {
        "actor": grounds.actor,
        "patients": patients,
        "identifiers": sorted(held.identifiers),
        "messages": sorted(fates.keys() - shared.keys()),
        "shared_messages": sorted(shared),
        "assessments": sorted(held.assessments),
    }
    entry = Entry(
        kind="purge",
        action=grounds.cause,
        task="",
        model_version="",
        summary=summary,
        detail={"reason": grounds.reason},
    )
    (seq,) = append(connection, [entry])
    rests = shared.values()
    driver(connection).execute(
        "SELECT log.purge(%b::bigint, %b::bigint[], %b::text[], %b::bytea[], %b::text[])",
        [
            seq,
            list(shared),
            [rest.format for rest in rests],
            [rest.raw for rest in rests],
            [msgspec.json.encode(rest.skips).decode() if rest.skips else None for rest in rests],
        ],
    )
    return seq
