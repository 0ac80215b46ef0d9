"""Where a site's cluster lies, how clients reach it, and how it is first made."""

import hashlib
import json
import os
import secrets
import shutil
import stat
import subprocess
from pathlib import Path
from urllib.parse import quote

from db.server import programs
from db.server.roles import DATABASE, ROLES, SUPERUSER
from mappers.errors import ChartriskError, SettingsError

PORT = 5432
SOCKET = f".s.PGSQL.{PORT}"
# The size of sun_path on macOS, less its terminator. Linux allows four more.
MAX_SOCKET_PATH = 103

# The C locale sorts alike on every machine, so a copied site keeps valid indexes.
INITDB = (f"--username={SUPERUSER}", "--encoding=UTF8", "--locale=C", "--auth=reject", "--data-checksums")
SCRIPTED = ("--exit_on_error=on", "--log_min_error_statement=panic", "postgres")
# Written to postgresql.conf once, where a site may change them.
TUNING = {
    "max_connections": "100",
    "shared_buffers": "256MB",
    "work_mem": "16MB",
    "maintenance_work_mem": "128MB",
    "max_wal_size": "2GB",
    "checkpoint_timeout": "15min",
    "random_page_cost": "1.1",
    "log_checkpoints": "off",
}


class Cluster:
    def __init__(self, folder: Path) -> None:
        self.folder = folder.resolve()
        # Outside `home`, so that the loss of all of `home` is noticed too.
        self.created = self.folder / "postgres.created"
        self.home = self.folder / "postgres"
        self.passwords = self.home / "passwords.json"
        self.log = self.home / "postgres.log"
        self.linger = self.home / "linger"
        # Held by whoever is joining, leaving, starting or stopping, so that these never overlap.
        self.turn_lock = self.home / "turn.lock"
        # Shared by the processes that use the server.
        self.users_lock = self.home / "users.lock"
        self.keeper_lock = self.home / "keeper.lock"
        # Inherited by every Postgres process, so it is free only when the last one has gone.
        self.server_lock = self.home / "server.lock"
        # All that Postgres's account can reach: the socket and the data.
        self.server = self.home / "server"
        self.data = self.server / "data"
        self.pid_file = self.data / "postmaster.pid"
        self.socket_dir = self._short_name(self.server)

    def claim(self) -> None:
        """Makes our folder, or checks that it is ours and private."""
        self.folder.mkdir(mode=0o700, parents=True, exist_ok=True)
        _private_folder(self.home)

    def url(self, user: str) -> str:
        password = json.loads(self.passwords.read_bytes())[user]
        host = quote(os.fsencode(self.socket_dir))
        return f"postgresql://{user}:{password}@/{DATABASE}?host={host}&port={PORT}"

    def link_socket(self) -> None:
        if self.socket_dir != self.server:
            _private_folder(self.socket_dir.parent)
            if not self.socket_dir.is_symlink():
                self.socket_dir.symlink_to(self.server)

    def unlink_socket(self) -> None:
        if self.socket_dir != self.server:
            self.socket_dir.unlink(missing_ok=True)

    def ensure_created(self, server_lock: int) -> None:
        if not self.data.exists() and not self.created.exists():
            self._create(server_lock)
        for needed in (self.data / "PG_VERSION", self.passwords):
            if not needed.exists():
                raise ChartriskError(
                    f"this site's database is incomplete: {needed} is missing. Restore it, or delete "
                    f"{self.home} and {self.created} to start again with an empty database"
                )
        if not self.created.exists():
            _write(self.created, "This site has a database. It is never replaced by an empty one.\n")

    def _create(self, server_lock: int) -> None:
        """Builds the cluster under another name, so that `data` is either whole or absent."""
        passwords = {user: secrets.token_hex(24) for user in (SUPERUSER, *ROLES.values())}
        _write(self.passwords, json.dumps(passwords))
        if self.server.exists():
            shutil.rmtree(self.server)
        self.server.mkdir(mode=0o700)
        account = programs.setup_account()
        programs.hand_over(self.server, account)
        bin_dir = programs.reachable_bin(account)
        with programs.entering(self.server, account, server_lock) as (server, options):

            def run(program: str, *arguments: str, script: str = "") -> None:
                command = [str(bin_dir / program), *arguments]
                done = subprocess.run(command, input=script, capture_output=True, text=True, **options)
                if done.returncode:
                    raise ChartriskError(f"could not make a database in {self.home}: {done.stderr.strip()}")

            tuning = (f"--set={name}={value}" for name, value in TUNING.items())
            run("initdb", "-D", f"{server}/draft", *INITDB, *tuning)
            run("postgres", "--single", "-D", f"{server}/draft", *SCRIPTED, script=_roles_script(passwords))
        programs.hand_over(self.server, programs.server_account())
        draft = self.server / "draft"
        _write(draft / "pg_hba.conf", "local all all scram-sha-256\n")
        draft.rename(self.data)
        _sync(self.server)

    @staticmethod
    def _short_name(folder: Path) -> Path:
        # libpq reads a comma as the end of one host in a list.
        if len(os.fsencode(folder / SOCKET)) <= MAX_SOCKET_PATH and "," not in str(folder):
            return folder
        # Not TMPDIR, which may be long itself and differs between the site's processes.
        return Path(f"/tmp/chartrisk-{os.geteuid()}", hashlib.sha256(os.fsencode(folder)).hexdigest()[:24])


def _roles_script(passwords: dict[str, str]) -> str:
    owner, engine, auditor = ROLES["owner"], ROLES["engine"], ROLES["auditor"]
    statements = [
        *(f"CREATE ROLE {user} LOGIN" for user in ROLES.values()),
        *(f"ALTER ROLE {user} PASSWORD '{password}'" for user, password in passwords.items()),
        f"ALTER ROLE {auditor} SET default_transaction_read_only = on",
        f"CREATE DATABASE {DATABASE} OWNER {owner} STRATEGY file_copy",
        f"REVOKE ALL ON DATABASE {DATABASE}, postgres, template1 FROM PUBLIC",
        f"GRANT CONNECT ON DATABASE {DATABASE} TO {engine}, {auditor}",
    ]
    return "".join(f"{statement};\n" for statement in statements)


def _private_folder(path: Path) -> None:
    path.mkdir(mode=0o700, exist_ok=True)
    if {path.lstat().st_uid, path.stat().st_uid} != {os.geteuid()}:
        raise SettingsError(f"{path} belongs to another user: run chartrisk as the user who owns it")
    if stat.S_IMODE(path.stat().st_mode) != 0o700:
        path.chmod(0o700)


def _write(path: Path, text: str) -> None:
    path.touch(mode=0o600)
    path.write_text(text)
    _sync(path)
    _sync(path.parent)


def _sync(path: Path) -> None:
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)
