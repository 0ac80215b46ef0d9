"""Between patients' identifiers and the opaque ids that stand for them in addresses and in the access log."""

from collections.abc import Collection, Sequence

from sqlalchemy import Connection, select, text, tuple_

from db.facts import charts_numbered, identifier_ids
from db.tables import assessments, entries, facts, identifiers, outbox
from mappers.facts import Identifier


def patient_by_id(connection: Connection, patient: int) -> tuple[Identifier, int] | None:
    """The identifier and its chart."""
    row = connection.execute(select(identifiers).where(identifiers.c.id == patient)).first()
    return (Identifier(row.authority, row.value), row.chart) if row else None


def patients_numbered(connection: Connection, number: str) -> dict[Identifier, int]:
    """`number` is a bare record number, under any authority, or "authority|number"."""
    related = identifier_ids(connection, charts_numbered(connection, number))
    return {name: patient for name, patient in sorted(related.items()) if number in (name.value, str(name))}


def ids_of(connection: Connection, names: Collection[Identifier]) -> dict[Identifier, int]:
    named = tuple_(identifiers.c.value, identifiers.c.authority).in_(
        [(one.value, one.authority) for one in names]
    )
    rows = connection.execute(select(identifiers).where(named))
    return {Identifier(row.authority, row.value): row.id for row in rows}


def patients_in_message(connection: Connection, message_id: int) -> Sequence[int]:
    return connection.scalars(select(facts.c.identifier_id).where(facts.c.message_id == message_id)).all()


def patients_of_predictions(connection: Connection, numbers: Collection[int]) -> Sequence[int]:
    owners = select(assessments.c.identifier_id).join(entries, entries.c.assessment == assessments.c.id)
    return connection.scalars(owners.where(entries.c.seq.in_(numbers))).all()


def patients_of_letters(connection: Connection, ids: Collection[object]) -> Sequence[int]:
    owners = select(assessments.c.identifier_id).join(outbox, outbox.c.assessment == assessments.c.id)
    return connection.scalars(owners.where(outbox.c.id.in_(ids))).all()


def count_held(connection: Connection) -> int:
    """The patients that an operator should look at."""
    return int(
        connection.execute(text("SELECT count(*) FROM engine.patients WHERE problems <> '{}'")).scalar_one()
    )
