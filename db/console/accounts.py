"""Accounts, their one-time links and their API tokens."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from typing import Any

from msgspec import Struct
from sqlalchemy import Connection, func, insert, select
from sqlalchemy.dialects.postgresql import insert as upsert

from db.console.tables import accounts, links, tokens


class Account(Struct, frozen=True, kw_only=True):
    name: str
    roles: list[str]
    password_hash: str | None
    disabled: bool

    @property
    def state(self) -> str:
        return "disabled" if self.disabled else "active" if self.password_hash else "no password"


class Token(Struct, frozen=True, kw_only=True):
    id: int
    account: str
    label: str
    expires_at: datetime


class Link(Struct, frozen=True):
    # None for the first administrator's.
    account: str | None


def list_accounts(connection: Connection) -> list[Account]:
    return [Account(**row._asdict()) for row in connection.execute(select(accounts).order_by("name"))]


def lock_account(connection: Connection, name: str) -> Account | None:
    """Locked, so that no session opens with roles or a password that are being changed."""
    own = select(accounts).where(accounts.c.name == name).with_for_update(key_share=True)
    row = connection.execute(own).first()
    return Account(**row._asdict()) if row else None


def insert_account(connection: Connection, name: str, roles: Sequence[str]) -> bool:
    new = upsert(accounts).values(name=name, roles=list(roles)).on_conflict_do_nothing()
    return connection.scalar(new.returning(accounts.c.name)) is not None


def update_account(connection: Connection, name: str, **changes: Any) -> None:
    connection.execute(accounts.update().where(accounts.c.name == name).values(changes))


def insert_link(connection: Connection, digest: bytes, account: str | None, life: timedelta) -> None:
    connection.execute(links.delete().where(links.c.expires_at < func.now()))
    connection.execute(insert(links).values(digest=digest, account=account, expires_at=func.now() + life))


def lock_link(connection: Connection, digest: bytes) -> Link | None:
    valid = select(links.c.account).where(links.c.digest == digest, links.c.expires_at > func.now())
    row = connection.execute(valid.with_for_update()).first()
    return Link(row.account) if row else None


def delete_links(connection: Connection, account: str | None) -> None:
    connection.execute(links.delete().where(links.c.account.is_not_distinct_from(account)))


def insert_token(connection: Connection, digest: bytes, account: str, label: str, life: timedelta) -> int:
    new = insert(tokens).values(digest=digest, account=account, label=label, expires_at=func.now() + life)
    number: int = connection.execute(new.returning(tokens.c.id)).scalar_one()
    return number


def list_tokens(connection: Connection) -> list[Token]:
    valid = select(*(tokens.c[name] for name in Token.__struct_fields__)).where(
        tokens.c.expires_at > func.now()
    )
    return [Token(**row._asdict()) for row in connection.execute(valid.order_by(tokens.c.id))]


def delete_token(connection: Connection, number: int) -> str | None:
    """Returns whose it was."""
    gone = tokens.delete().where(tokens.c.id == number)
    account: str | None = connection.scalar(gone.returning(tokens.c.account))
    return account


def account_of_token(connection: Connection, digest: bytes) -> Account | None:
    owner = select(accounts).join(tokens).where(tokens.c.digest == digest, tokens.c.expires_at > func.now())
    row = connection.execute(owner.where(~accounts.c.disabled)).first()
    return Account(**row._asdict()) if row else None
