"""Finds charts by the names that an EHR uses, and reads what live models have said in them."""

from collections.abc import Collection, Sequence
from uuid import UUID

import msgspec
from msgspec import Struct
from sqlalchemy import Connection, select, text, tuple_

from db.tables import assessments, identifiers, resources
from mappers.facts import Identifier
from mappers.prediction import Prediction


class Statement(Struct, frozen=True, kw_only=True):
    """The last number or withdrawal of one live assessment."""

    seq: int
    # The assessment's first entry in the log, which orders assessments for good.
    first_seq: int
    # An id in engine.identifiers.
    patient: int
    prediction: Prediction
    visit: str
    # What has become of its model: live, retired or recalled.
    model_mode: str | None
    paused: bool


def charts_named(connection: Connection, names: Collection[Identifier]) -> Sequence[int]:
    wanted = tuple_(identifiers.c.value, identifiers.c.authority).in_(
        [(one.value, one.authority) for one in names]
    )
    return connection.scalars(select(identifiers.c.chart).distinct().where(wanted)).all()


def charts_of_resource(connection: Connection, source: str, reference: str) -> Sequence[int]:
    query = select(identifiers.c.chart).join(resources, resources.c.identifier_id == identifiers.c.id)
    return connection.scalars(
        query.where(resources.c.source == source, resources.c.reference == reference)
    ).all()


def charts_of_assessment(connection: Connection, assessment: UUID) -> Sequence[int]:
    query = select(identifiers.c.chart).join(assessments, assessments.c.identifier_id == identifiers.c.id)
    return connection.scalars(query.where(assessments.c.id == assessment)).all()


# The inner aggregate keeps the planner on the index of assessments, and off a walk back through the log.
_STATEMENTS = text("""
SELECT said.seq, said.first_seq, i.id AS patient, d.body, a.standing ->> 'visit' AS visit,
    m.mode AS model_mode, EXISTS (SELECT FROM engine.pauses WHERE task = e.task) AS paused
FROM engine.identifiers i
JOIN engine.assessments a ON a.identifier_id = i.id
CROSS JOIN LATERAL (
    SELECT max(seq) FILTER (WHERE action <> 'abstained') AS seq, min(seq) AS first_seq
    FROM log.entries WHERE kind = 'prediction' AND assessment = a.id
) said
JOIN log.entries e ON e.seq = said.seq
JOIN log.details d ON d.seq = said.seq
LEFT JOIN engine.models m ON m.version = e.model_version
WHERE i.chart = ANY (:charts) AND e.summary ->> 'mode' = 'live'
ORDER BY said.first_seq DESC
""")


def live_statements(connection: Connection, charts: Collection[int]) -> list[Statement]:
    """The newest assessment first."""
    return [
        Statement(
            seq=row.seq,
            first_seq=row.first_seq,
            patient=row.patient,
            prediction=msgspec.json.decode(row.body, type=Prediction),
            visit=row.visit,
            model_mode=row.model_mode,
            paused=row.paused,
        )
        for row in connection.execute(_STATEMENTS, {"charts": list(charts)})
    ]
