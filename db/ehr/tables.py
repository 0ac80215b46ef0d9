"""The tables behind CDS Hooks."""

from sqlalchemy import BigInteger, Column, ForeignKey, Index, LargeBinary, Table, Text, Uuid

from db.tables import Time, assessments, metadata

spent_tokens = Table(
    "spent_tokens",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("expires_at", Time, nullable=False),
    Index("spent_tokens_expiry", "expires_at"),
)

# Each time that an EHR is given a result, it is a new card.
cards = Table(
    "cards",
    metadata,
    Column("id", Uuid, primary_key=True),
    Column("assessment", ForeignKey(assessments.c.id, ondelete="CASCADE"), nullable=False),
    Column("prediction", BigInteger, nullable=False),
    Column("model_version", Text, nullable=False),
    Column("source", Text, nullable=False),
    Column("given_at", Time, nullable=False),
    Column("outcome", Text),
    Column("answered_at", Time),
    Column("reason", Text),
    Column("comment", Text),
    Index("cards_assessment", "assessment"),
    Index("cards_model", "model_version", "given_at"),
)
