"""Passwords, and the limits on trying them.

A browser that has signed in before holds a device cookie and has an allowance of its own, so guessing at a
name from elsewhere cannot lock its holder out.
"""

import unicodedata
from collections.abc import Mapping

from argon2 import PasswordHasher
from argon2.exceptions import VerifyMismatchError
from sqlalchemy import Connection, Engine

from chartrisk.console.access.accounts import account_name, find_account
from chartrisk.console.access.keys import digest, is_same, new_secret, signature
from db.console import accounts, sessions
from db.console.accounts import Account
from db.log.events import log_access
from mappers.errors import ChartriskError, SettingsError

SHORTEST_PASSWORD = 12
_LONGEST_PASSWORD = 256
TRIES_PER_NAME = 10
TRIES_PER_ADDRESS = 100

_hasher = PasswordHasher()


class TooManyTriesError(ChartriskError):
    pass


def _normal(password: str) -> str:
    """Keyboards differ in how they spell an accented letter."""
    return unicodedata.normalize("NFKC", password)


def set_password(connection: Connection, name: str, password: str) -> Account:
    """Also ends the account's sessions and links."""
    if not SHORTEST_PASSWORD <= len(password) <= _LONGEST_PASSWORD:
        raise SettingsError(f"A password has {SHORTEST_PASSWORD} to {_LONGEST_PASSWORD} characters.")
    if len(set(password.lower().replace(name, ""))) < 5:
        raise SettingsError("That password is too easy to guess. A few unrelated words make a good one.")
    accounts.update_account(connection, name, password_hash=_hasher.hash(_normal(password)))
    accounts.delete_links(connection, name)
    sessions.delete_sessions_of(connection, name)
    log_access(connection, name, "set password", f"account {name}")
    return find_account(connection, name)


def device_cookie_name(name: str) -> str:
    """One for each account, since a ward shares its workstations."""
    return f"chartrisk_device_{digest(name).hex()[:8]}"


def new_device_cookie(account: Account) -> str:
    """Signed with the password's hash, so that a new password ends the trust."""
    assert account.password_hash
    device = new_secret()
    return f"{device}.{signature(account.password_hash, device)}"


def check_password(
    engine: Engine, connection: Connection, name: str, password: str, address: str, cookies: Mapping[str, str]
) -> Account | None:
    """The account, if the password is its own. The try is counted first, and whatever `connection` does."""
    name = account_name(name)
    account = accounts.lock_account(connection, name)
    known = account.password_hash if account and not account.disabled else None
    device, _, signed = cookies.get(device_cookie_name(name), "").partition(".")
    if known and is_same(signed, signature(known, device)):
        limits = {digest(f"device {device}"): TRIES_PER_NAME}
    else:
        limits = {digest(f"name {name}"): TRIES_PER_NAME, digest(f"address {address}"): TRIES_PER_ADDRESS}
    with engine.begin() as counting:
        counted = sessions.count_attempt(counting, limits)
    if not counted:
        minutes = sessions.ATTEMPT_WINDOW.seconds // 60
        raise TooManyTriesError(
            f"Too many tries. Wait {minutes} minutes, or ask an administrator for a password link."
        )
    is_right = _matches(known, _normal(password))
    with engine.begin() as counting:
        if is_right:
            sessions.forget_attempt(counting, counted)
        else:
            # An unknown name is not logged, as it may be a password typed in the wrong box.
            log_access(counting, name if account else "unknown", "wrong password", f"from {address}")
    return account if is_right else None


def _matches(known: str | None, password: str) -> bool:
    if known is None:
        # Takes as long, so that the time does not tell which names exist.
        _hasher.hash(password)
        return False
    try:
        return _hasher.verify(known, password)
    except VerifyMismatchError:
        return False
