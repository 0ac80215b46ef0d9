"""Named logins that have the auditor's rights and no others."""

import re
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

import psycopg
from psycopg import errors, sql

from db.connection import CONNECTION_OPTIONS
from db.server.roles import ROLES
from mappers.errors import ChartriskError, SettingsError

# Keeps these commands away from every other role on the server.
PREFIX = "auditor_"
_NAME = re.compile(r"[a-z0-9][a-z0-9_.-]{0,49}")
_MOST_CONNECTIONS = 5
_MEMBERS = """
SELECT DISTINCT rolname FROM pg_auth_members JOIN pg_roles ON pg_roles.oid = member
WHERE roleid = to_regrole(%s) AND starts_with(rolname, %s) AND rolname <> session_user ORDER BY 1
"""
_END_SESSIONS = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE usename = %s"


def login_of(name: str) -> str:
    bare = name.strip().lower().removeprefix(PREFIX)
    if not _NAME.fullmatch(bare):
        raise SettingsError("A login's name is up to 50 letters, digits, dots, - and _.")
    return PREFIX + bare


class Logins:
    def __init__(self, connection: psycopg.Connection[Any]) -> None:
        self._connection = connection

    def names(self) -> list[str]:
        return [name for (name,) in self._connection.execute(_MEMBERS, (ROLES["auditor"], PREFIX))]

    def add(self, login: str) -> str:
        """Returns the password."""
        with self._connection.transaction():
            self._run("CREATE ROLE {login} LOGIN CONNECTION LIMIT {most} IN ROLE {auditor}", login)
            # Neither is inherited from the role. A forgotten transaction would hold up a migration.
            self._run("ALTER ROLE {login} SET default_transaction_read_only = on", login)
            self._run("ALTER ROLE {login} SET idle_in_transaction_session_timeout = '10min'", login)
            return self._set_password(login)

    def reset(self, login: str) -> str:
        self._require(login)
        password = self._set_password(login)
        self._end_sessions(login)
        return password

    def remove(self, login: str) -> None:
        self._require(login)
        self._run("ALTER ROLE {login} NOLOGIN", login)
        self._end_sessions(login)
        self._run("DROP ROLE {login}", login)

    def _require(self, login: str) -> None:
        if login not in self.names():
            raise ChartriskError(f"There is no login {login}. `chartrisk audit logins list` shows them.")

    def _set_password(self, login: str) -> str:
        password = secrets.token_hex(24)
        # Only the verifier is sent, so that no server's log can hold the password.
        verifier = self._connection.pgconn.encrypt_password(
            password.encode(), login.encode(), b"scram-sha-256"
        )
        self._run("ALTER ROLE {login} PASSWORD {verifier}", login, verifier=verifier.decode())
        return password

    def _end_sessions(self, login: str) -> None:
        # An external server's owner may lack this right. A session of a dropped role can read nothing.
        with suppress(errors.InsufficientPrivilege):
            self._connection.execute(_END_SESSIONS, (login,))

    def _run(self, statement: str, login: str, **values: str) -> None:
        roles = {"login": sql.Identifier(login), "auditor": sql.Identifier(ROLES["auditor"])}
        self._connection.execute(sql.SQL(statement).format(most=_MOST_CONNECTIONS, **roles, **values))


@contextmanager
def managing_logins(url: str) -> Iterator[Logins]:
    """`url` is that of a role which may make roles."""
    try:
        with psycopg.connect(url, autocommit=True, **CONNECTION_OPTIONS) as connection:
            yield Logins(connection)
    except errors.DuplicateObject:
        raise ChartriskError(
            "That login exists. `chartrisk audit logins reset` gives it a new password."
        ) from None
    except (errors.InsufficientPrivilege, errors.UndefinedObject):
        raise ChartriskError(
            "This database role may not manage auditors' logins. Use the owner's URL, or have the server's "
            f"administrator run: CREATE ROLE {PREFIX}NAME LOGIN PASSWORD '...' IN ROLE {ROLES['auditor']}"
        ) from None
    except errors.DependentObjectsStillExist:
        raise ChartriskError(
            "The login can no longer connect, but stays until the server's administrator drops what it owns."
        ) from None
