"""Changes to accounts, for the console and `chartrisk users`. Each is logged with who made it."""

import re
from collections.abc import Collection
from datetime import timedelta

from sqlalchemy import Connection

from chartrisk.console.access.keys import digest, new_secret
from chartrisk.console.access.viewer import ROLES, Viewer
from db.connection import Lock, lock
from db.console import accounts, sessions
from db.console.accounts import Account
from db.log.events import log_access
from mappers.errors import ChartriskError, SettingsError

LINK_HOURS = 24
LONGEST_TOKEN_DAYS = 730
_NAME = re.compile(r"[a-z0-9][a-z0-9._@-]{0,63}")


def account_name(typed: str) -> str:
    return typed.strip().lower()


def viewer_of(account: Account) -> Viewer:
    return Viewer(name=account.name, roles=frozenset(role for role in ROLES if role in account.roles))


def find_account(connection: Connection, name: str) -> Account:
    if account := accounts.lock_account(connection, account_name(name)):
        return account
    raise ChartriskError("There is no account of that name.")


def _known_roles(typed: Collection[str]) -> list[str]:
    wanted = {re.sub(r"[ -]", "_", one.strip().lower()) for text in typed for one in text.split(",")} - {""}
    if not wanted or wanted - set(ROLES):
        raise SettingsError(f"Give one or more of these roles: {', '.join(ROLES)}.")
    return [role for role in ROLES if role in wanted]


def add_account(connection: Connection, name: str, roles: Collection[str], actor: str) -> Account:
    name, roles = account_name(name), _known_roles(roles)
    if not _NAME.fullmatch(name):
        raise SettingsError(
            "A name has up to 64 letters a to z, digits and . _ @ -, and starts with no sign."
        )
    if not accounts.insert_account(connection, name, roles):
        raise ChartriskError(f"There is already an account named {name}.")
    if "administrator" in roles:
        accounts.delete_links(connection, None)
    log_access(connection, actor, "users add", f"account {name}: {', '.join(roles)}")
    return find_account(connection, name)


def set_roles(connection: Connection, name: str, roles: Collection[str], actor: str) -> None:
    roles = _known_roles(roles)
    name = _change(connection, name, roles=roles)
    log_access(connection, actor, "users roles", f"account {name}: {', '.join(roles)}")


def set_disabled(connection: Connection, name: str, disabled: bool, actor: str) -> None:
    name = _change(connection, name, disabled=disabled)
    accounts.delete_links(connection, name)
    log_access(connection, actor, "users disable" if disabled else "users enable", f"account {name}")


def _change(connection: Connection, name: str, **changes: object) -> str:
    lock(connection, Lock.JOB, "accounts")
    name, had_one = find_account(connection, name).name, has_administrator(connection)
    accounts.update_account(connection, name, **changes)
    if has_administrator(connection):
        accounts.delete_links(connection, None)
    elif had_one:
        raise ChartriskError("That would leave no administrator. Give another account the role first.")
    sessions.delete_sessions_of(connection, name)
    return name


def has_administrator(connection: Connection) -> bool:
    return any(
        "administrator" in one.roles and not one.disabled for one in accounts.list_accounts(connection)
    )


def first_link(connection: Connection) -> str | None:
    """The path at which the first administrator is made, while there is none."""
    return None if has_administrator(connection) else _link(connection, None)


def password_link(connection: Connection, name: str, actor: str) -> str:
    """The path at which the account's holder sets a password. It replaces any earlier link."""
    account = find_account(connection, name)
    if account.disabled:
        raise ChartriskError(f"{account.name} is disabled. Enable it first.")
    accounts.delete_links(connection, account.name)
    log_access(connection, actor, "users link", f"account {account.name}")
    return _link(connection, account.name)


def _link(connection: Connection, name: str | None) -> str:
    secret = new_secret()
    accounts.insert_link(connection, digest(secret), name, timedelta(hours=LINK_HOURS))
    return f"/welcome/{secret}"


def add_token(connection: Connection, name: str, label: str, days: int, actor: str) -> str:
    if not 1 <= days <= LONGEST_TOKEN_DAYS:
        raise SettingsError(f"A token lasts from 1 to {LONGEST_TOKEN_DAYS} days.")
    name, secret = find_account(connection, name).name, f"chartrisk_{new_secret()}"
    number = accounts.insert_token(connection, digest(secret), name, label.strip(), timedelta(days=days))
    log_access(connection, actor, "users token", f"account {name}: token {number}")
    return secret


def revoke_token(connection: Connection, number: int, actor: str) -> None:
    if (name := accounts.delete_token(connection, number)) is None:
        raise ChartriskError(f"There is no token {number}.")
    log_access(connection, actor, "users revoke", f"account {name}: token {number}")
