"""What the log says of one model, in the shapes that monitoring needs."""

from collections.abc import Sequence
from datetime import datetime

from msgspec import Struct
from sqlalchemy import Connection, select, text

from db.tables import models
from mappers.facts import Identifier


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
