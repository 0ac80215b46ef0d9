"""The console's tables. They hold digests of secrets, and nothing about a patient but an opaque id."""

from sqlalchemy import (
    ARRAY,
    JSON,
    BigInteger,
    Boolean,
    Column,
    ForeignKey,
    Identity,
    Index,
    LargeBinary,
    Table,
    Text,
    UniqueConstraint,
    text,
)

from db.tables import Time, assessments, metadata

# Never deleted, so that a name in the log always means one person.
accounts = Table(
    "accounts",
    metadata,
    Column("name", Text, primary_key=True),
    Column("roles", ARRAY(Text), nullable=False),
    Column("password_hash", Text),
    Column("disabled", Boolean, nullable=False),
    schema="console",
)

# One-time links that set a password. One with no account makes the first administrator.
links = Table(
    "links",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("account", ForeignKey(accounts.c.name)),
    Column("expires_at", Time, nullable=False),
    schema="console",
)

tokens = Table(
    "tokens",
    metadata,
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    Column("digest", LargeBinary, nullable=False),
    Column("account", ForeignKey(accounts.c.name), nullable=False),
    Column("label", Text, nullable=False),
    Column("expires_at", Time, nullable=False),
    UniqueConstraint("digest", name="tokens_digest"),
    schema="console",
)

sessions = Table(
    "sessions",
    metadata,
    Column("digest", LargeBinary, primary_key=True),
    Column("name", Text, nullable=False),
    Column("viewer", JSON, nullable=False),
    Column("opened_at", Time, nullable=False),
    Column("active_at", Time, nullable=False),
    # What the next page says about the last action.
    Column("notice", Text),
    schema="console",
)

# Recent tries of a password that have not succeeded.
attempts = Table(
    "attempts",
    metadata,
    Column("id", BigInteger, Identity(always=True), primary_key=True),
    Column("key", LargeBinary, nullable=False),
    Column("made_at", Time, nullable=False),
    Index("attempts_key", "key"),
    schema="console",
)

# For the ward list.
assessments.append_constraint(
    Index(
        "assessments_live",
        text("(standing #>> '{prediction,task}'::text[])"),
        text("(standing #>> '{prediction,expires_at}'::text[])"),
        postgresql_where=text("standing #>> '{prediction,mode}' = 'live'"),
    )
)
