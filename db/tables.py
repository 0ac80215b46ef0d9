"""The tables, as queries see them. A test holds them equal to what the migrations make."""

from typing import Any

from sqlalchemy import (
    ARRAY,
    JSON,
    BigInteger,
    Boolean,
    Column,
    Computed,
    DateTime,
    ForeignKey,
    Identity,
    Index,
    Integer,
    LargeBinary,
    MetaData,
    Table,
    Text,
    UniqueConstraint,
    Uuid,
    text,
)

metadata = MetaData(schema="engine")
Time = DateTime(timezone=True)


def _serial(always: bool = True) -> Column[int]:
    return Column("id", BigInteger, Identity(always=always), primary_key=True)


def _required(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind, nullable=False) for name, kind in types.items()]


def _key(**types: Any) -> list[Column[Any]]:
    return [Column(name, kind, primary_key=True, autoincrement=False) for name, kind in types.items()]


# The inbox. `mapping` counts the times that a message was mapped; only the last mapping's facts stand.
messages = Table(
    "messages",
    metadata,
    _serial(),
    *_required(received_at=Time, source=Text, format=Text, imported=Boolean),
    *_required(control_id=Text, type=Text, digest=LargeBinary, status=Text, mapping=Integer, raw=LargeBinary),
    Column("reason", Text),
    Column("skips", JSON),
    UniqueConstraint("digest", "source", name="messages_once"),
    Index("messages_pending", "imported", "id", postgresql_where=text("status = 'pending'")),
    Index("messages_failed", "id", postgresql_where=text("status = 'failed'")),
    Index("messages_live", "source", "received_at", postgresql_where=text("NOT imported")),
    Index("messages_control_id", "control_id"),
)

# A chart is all identifiers that any message ever related, named by the lowest id among them. It is only
# the unit of loading and locking: who is who within it is decided from the facts, as of a time.
identifiers = Table(
    "identifiers",
    metadata,
    _serial(always=False),
    *_required(authority=Text, value=Text, chart=BigInteger),
    UniqueConstraint("value", "authority", name="identifiers_once"),
    Index("identifiers_chart", "chart"),
)

# All that one message said about one patient, as a JSON list. A chart is always read whole.
facts = Table(
    "facts",
    metadata,
    Column("message_id", ForeignKey(messages.c.id), primary_key=True),
    *_key(mapping=Integer, identifier_id=BigInteger),
    *_required(body=JSON),
    Index("facts_identifier", "identifier_id"),
)

# Whom each FHIR resource was first about, since a later version may name another patient.
resources = Table(
    "resources", metadata, *_key(source=Text, reference=Text), *_required(identifier_id=BigInteger)
)

fetches = Table(
    "fetches", metadata, *_key(source=Text, reference=Text), *_required(due_at=Time, attempts=Integer)
)

cursors = Table("cursors", metadata, *_key(source=Text, name=Text), *_required(state=JSON))

# Only inserted into by the mapper, so that it never waits for a chart that is being scored.
rescores = Table(
    "rescores",
    metadata,
    _serial(),
    *_required(identifier_id=BigInteger, due_at=Time, backfill=Boolean),
    Index("rescores_due", "backfill", "due_at"),
    Index("rescores_identifier", "identifier_id"),
)

# Derived from the facts whenever a chart is scored: the census, and what an operator should look at.
patients = Table(
    "patients",
    metadata,
    *_key(identifier_id=BigInteger),
    *_required(subject=JSON, problems=ARRAY(Text)),
    Column("present_since", Time),
    Column("present_until", Time),
    Index("patients_present", "present_until"),
    Index("patients_with_problems", "identifier_id", postgresql_where=text("problems <> '{}'")),
)

models = Table(
    "models",
    metadata,
    *_key(version=Text),
    *_required(task=Text, mode=Text, created_at=Time, manifest=JSON, definition=JSON),
    Index("models_in_use", "task", "mode", unique=True, postgresql_where=text("mode IN ('shadow', 'live')")),
)

model_files = Table(
    "model_files",
    metadata,
    Column("version", ForeignKey(models.c.version), primary_key=True),
    *_key(name=Text, part=Integer),
    *_required(data=LargeBinary),
)

pauses = Table("pauses", metadata, *_key(task=Text))

# Figures about groups of patients, with nothing about any one.
reports = Table(
    "reports",
    metadata,
    _serial(),
    *_required(created_at=Time, kind=Text, task=Text, body=JSON),
    Column("model_version", Text),
    Index("reports_model", "model_version", "id"),
)

assessments = Table(
    "assessments",
    metadata,
    *_key(id=Uuid),
    *_required(identifier_id=BigInteger, standing=JSON),
    Index("assessments_identifier", "identifier_id"),
)

# What is yet to be delivered. A finished row is deleted, as the log has its outcome.
outbox = Table(
    "outbox",
    metadata,
    _serial(),
    *_required(destination=Text, assessment=Uuid, prediction=BigInteger, state=Text, attempts=Integer),
    Column("due_at", Time),
    Column("reason", Text),
    Index("outbox_due", "destination", "due_at"),
    Index("outbox_assessment", "assessment"),
)

# What each destination was last given of each assessment.
placements = Table(
    "placements",
    metadata,
    *_key(assessment=Uuid, destination=Text),
    *_required(prediction=BigInteger, band=Text, sent_at=Time, state=JSON),
)

entries = Table(
    "entries",
    metadata,
    *_key(seq=BigInteger),
    *_required(logged_at=Time, kind=Text, action=Text, task=Text, model_version=Text),
    Column("assessment", Uuid),
    Column("prediction", BigInteger),
    *_required(summary=JSON, detail_hash=LargeBinary, hash=LargeBinary),
    Index("entries_time", "logged_at"),
    Index("entries_assessment", "assessment", postgresql_where=text("kind = 'prediction'")),
    Index("entries_model", "model_version", "kind"),
    Index("entries_prediction", "prediction", postgresql_where=text("prediction IS NOT NULL")),
    schema="log",
)

# All that could identify a patient lies here, beside the chain, which holds only its salted hash.
details = Table(
    "details",
    metadata,
    Column("seq", ForeignKey(entries.c.seq), primary_key=True),
    *_required(salt=LargeBinary, body=JSON),
    Column("patient_identifier", Text, Computed("body #>> '{subject,identifiers,0,1}'", persisted=True)),
    Index("details_patient", "patient_identifier", postgresql_where=text("patient_identifier IS NOT NULL")),
    schema="log",
)

access = Table(
    "access",
    metadata,
    _serial(),
    *_required(accessed_at=Time, actor=Text, action=Text, target=Text),
    schema="log",
)
