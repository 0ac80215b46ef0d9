"""What the log says of one model, in the shapes that monitoring needs."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, select, text

from db.tables import models
from mappers.facts import Code, Identifier


class FirstNumber(Struct, frozen=True, kw_only=True, gc=False):
    """The first number that a model gave in one assessment."""

    chart: int
    # The patient and the visit as the assessment last named them.
    patient: Identifier
    visit: str
    moment: datetime
    probabilities: dict[str, float]


_FIRST_NUMBERS = text("""
WITH first AS (
    SELECT min(e.seq) AS seq FROM log.entries e
    WHERE e.model_version = :version AND e.kind = 'prediction' AND e.action IN ('scored', 'amended')
        AND e.logged_at <= :now
        AND NOT EXISTS (
            SELECT FROM log.entries later
            WHERE later.kind = 'prediction' AND later.assessment = e.assessment AND later.seq > e.seq
                AND later.action = 'withdrawn' AND later.summary ->> 'reason' = ANY (:voiding)
        )
    GROUP BY e.assessment
)
SELECT i.chart, a.standing #>> '{prediction,subject,identifiers,0,0}' AS authority,
    a.standing #>> '{prediction,subject,identifiers,0,1}' AS number, a.standing ->> 'visit' AS visit,
    (d.body ->> 'moment')::timestamptz AS moment, risks.keys, risks.probabilities
FROM first JOIN log.entries e USING (seq) JOIN log.details d USING (seq)
JOIN engine.assessments a ON a.id = e.assessment JOIN engine.identifiers i ON i.id = a.identifier_id,
LATERAL (
    SELECT array_agg(risk ->> 'key') AS keys, array_agg((risk ->> 'probability')::float8) AS probabilities
    FROM json_array_elements(e.summary -> 'risks') risk
) risks
ORDER BY e.seq
""")


def first_numbers(
    connection: Connection, version: str, now: datetime, voiding: Sequence[str]
) -> list[FirstNumber]:
    """Oldest first. A withdrawal for one of the `voiding` reasons leaves out every number before it."""
    rows = connection.execute(_FIRST_NUMBERS, {"version": version, "now": now, "voiding": list(voiding)})
    return [
        FirstNumber(
            chart=row.chart,
            patient=Identifier(row.authority, row.number),
            visit=row.visit,
            moment=row.moment,
            probabilities=dict(zip(row.keys, row.probabilities, strict=True)),
        )
        for row in rows
    ]


def trained_at(connection: Connection, version: str) -> datetime:
    time: datetime = connection.execute(
        select(models.c.created_at).where(models.c.version == version)
    ).scalar_one()
    return time


class Assessed(Struct, frozen=True, kw_only=True, gc=False):
    """A stay that a model said anything about, in shadow or live."""

    chart: int
    visit: str
    since: datetime
    # Of the leading class, in the last number that it gave. None if it only ever abstained.
    probability: float | None


_ASSESSED = text("""
WITH own AS (
    SELECT assessment, min(seq) AS first, min(logged_at) AS since,
        max(seq) FILTER (WHERE action IN ('scored', 'amended')) AS last
    FROM log.entries WHERE model_version = :version AND kind = 'prediction' GROUP BY assessment
), stays AS (
    SELECT i.chart, a.standing ->> 'visit' AS visit,
        min(first) AS first, min(since) AS since, max(last) AS last
    FROM own JOIN engine.assessments a ON a.id = assessment
    JOIN engine.identifiers i ON i.id = a.identifier_id
    GROUP BY 1, 2
)
SELECT chart, visit, since, (e.summary #>> '{risks,0,probability}')::float8 AS probability
FROM stays LEFT JOIN log.entries e ON e.seq = last ORDER BY first DESC
""")


def assessed_stays(connection: Connection, version: str) -> list[Assessed]:
    """Newest first."""
    return [Assessed(**row._asdict()) for row in connection.execute(_ASSESSED, {"version": version})]


class Tally(Struct, frozen=True, kw_only=True):
    # "number", "abstained" or "withdrawn". None for the tally of everything.
    said: str | None
    # A number's band, or the reason that there is none.
    name: str | None
    statements: int
    patients: int
    # The patients of whom this is the last that was said.
    patients_at_last: int
    since: datetime | None


_TALLIES = text("""
WITH own AS (
    SELECT e.logged_at, CASE WHEN e.action IN ('scored', 'amended') THEN 'number' ELSE e.action END AS said,
        coalesce(e.summary #>> '{risks,0,band}', e.summary ->> 'reason') AS name, i.chart,
        e.seq = max(e.seq) OVER (PARTITION BY i.chart) AS is_last
    FROM log.entries e
    JOIN engine.assessments a ON a.id = e.assessment JOIN engine.identifiers i ON i.id = a.identifier_id
    WHERE e.model_version = :version AND e.kind = 'prediction' AND e.logged_at >= :since
)
SELECT said, name, count(*) AS statements, count(DISTINCT chart) AS patients,
    count(*) FILTER (WHERE is_last) AS patients_at_last, min(logged_at) AS since
FROM own GROUP BY GROUPING SETS ((), (said, name)) ORDER BY said NULLS FIRST, name
""")


def tallies(connection: Connection, version: str, since: datetime) -> list[Tally]:
    """The tally of everything comes first."""
    return [
        Tally(**row._asdict()) for row in connection.execute(_TALLIES, {"version": version, "since": since})
    ]


_UNMAPPED_BEFORE = text("""
SELECT DISTINCT source, skip #>> '{code,0}' AS code, skip #>> '{code,1}' AS system
FROM (
    SELECT source, skips FROM engine.messages WHERE received_at < :time AND skips IS NOT NULL
    ORDER BY id DESC LIMIT 20000
) latest, json_array_elements(skips) skip
WHERE skip -> 'code' IS NOT NULL
""")


def unmapped_before(connection: Connection, time: datetime) -> set[tuple[str, Code]]:
    """The codes, without their names, that each feed's last messages before that time already had."""
    rows = connection.execute(_UNMAPPED_BEFORE, {"time": time})
    return {(row.source, Code(row.code, row.system)) for row in rows}
