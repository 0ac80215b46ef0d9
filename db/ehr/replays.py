"""Remembers each caller's token until it has expired, so that no process accepts it twice."""

from datetime import datetime, timedelta
from hashlib import sha256

import msgspec
from sqlalchemy import Connection, func, select
from sqlalchemy.dialects.postgresql import insert

from db.ehr.tables import spent_tokens

# Expiry is judged by a web host's clock, which may be behind the database's.
_KEPT_AFTER_EXPIRY = timedelta(hours=1)
_FORGOTTEN_AT_ONCE = 16

_STALE = (
    select(spent_tokens.c.digest)
    .where(spent_tokens.c.expires_at < func.now() - _KEPT_AFTER_EXPIRY)
    .order_by(spent_tokens.c.expires_at)
    .limit(_FORGOTTEN_AT_ONCE)
    .with_for_update(skip_locked=True)
)


def spend(connection: Connection, issuer: str, token_id: str, expires_at: datetime) -> bool:
    """False if the token was used before."""
    connection.execute(spent_tokens.delete().where(spent_tokens.c.digest.in_(_STALE)))
    digest = sha256(msgspec.json.encode([issuer, ascii(token_id)])).digest()
    first_use = insert(spent_tokens).values(digest=digest, expires_at=expires_at).on_conflict_do_nothing()
    return connection.scalar(first_use.returning(spent_tokens.c.digest)) is not None
