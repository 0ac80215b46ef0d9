"""Starts and stops Postgres. The caller holds the cluster's turn lock."""

import os
import signal
import socket
import time
from contextlib import suppress

from db.server import locks, programs
from db.server.cluster import PORT, SOCKET, Cluster
from mappers.errors import ChartriskError

POLL_SECONDS = 0.005
# Long enough to replay a full write-ahead log on a slow disk.
PATIENCE_SECONDS = 600

# Given on the command line, where they override the cluster's own files.
SETTINGS = {
    "listen_addresses": "",
    "port": str(PORT),
    # Relative to the data folder, so that no path is too long for it.
    "unix_socket_directories": "..",
    "unix_socket_permissions": "0700",
    "fsync": "on",
    "synchronous_commit": "on",
    "full_page_writes": "on",
    "timezone": "UTC",
    "log_timezone": "UTC",
    # An error's own text can quote a value, so only the levels LOG, FATAL and PANIC are kept.
    "log_min_messages": "log",
    "log_min_error_statement": "panic",
    "log_error_verbosity": "terse",
}


def start(cluster: Cluster) -> None:
    """Returns once Postgres takes connections, whether it was running, starting, stopping or absent."""
    cluster.link_socket()
    deadline = time.monotonic() + PATIENCE_SECONDS
    launched = False
    while not _is_ready(cluster):
        with locks.opened(cluster.server_lock) as lock:
            if locks.take(lock):
                if launched:
                    raise ChartriskError(f"Postgres did not start. {_end_of_log(cluster)}")
                _launch(cluster, lock)
                launched = True
        _wait(cluster, deadline, "start")


def stop(cluster: Cluster) -> None:
    deadline = time.monotonic() + PATIENCE_SECONDS
    while locks.is_held(cluster.server_lock):
        # The first line is the pid, negative in single-user mode. SIGINT asks for a fast, clean shutdown.
        lines = _pid_lines(cluster)
        if lines and lines[0].isdigit() and lines[-1] != b"stopping":
            with suppress(ProcessLookupError):
                os.kill(int(lines[0]), signal.SIGINT)
        _wait(cluster, deadline, "stop")
    cluster.unlink_socket()


def _launch(cluster: Cluster, lock: int) -> None:
    cluster.ensure_created(lock)
    # We hold the lock, so these are left from a crash or a copy, and may name another live process.
    for stale in (cluster.pid_file, cluster.server / f"{SOCKET}.lock", cluster.server / SOCKET):
        stale.unlink(missing_ok=True)
    cluster.data.chmod(0o700)
    account = programs.server_account()
    programs.hand_over(cluster.server, account)
    postgres = programs.reachable_bin(account) / "postgres"
    settings = (f"--{name}={value}" for name, value in SETTINGS.items())
    with programs.entering(cluster.server, account, lock) as (server, options):
        programs.detach([postgres, "-D", f"{server}/data", *settings], cluster.log, **options)


def _is_ready(cluster: Cluster) -> bool:
    # The socket shows that it lives, and the pid file that it has finished recovering.
    if _pid_lines(cluster)[-1:] != [b"ready"]:
        return False
    with socket.socket(socket.AF_UNIX) as probe:
        return probe.connect_ex(str(cluster.socket_dir / SOCKET)) == 0


def _pid_lines(cluster: Cluster) -> list[bytes]:
    try:
        return [line.strip() for line in cluster.pid_file.read_bytes().splitlines()]
    except FileNotFoundError:
        return []


def _wait(cluster: Cluster, deadline: float, verb: str) -> None:
    if time.monotonic() > deadline:
        raise ChartriskError(f"Postgres did not {verb} in {PATIENCE_SECONDS} s. {_end_of_log(cluster)}")
    time.sleep(POLL_SECONDS)


def _end_of_log(cluster: Cluster) -> str:
    lines = cluster.log.read_text(errors="replace").splitlines()
    return "\n".join([f"{cluster.log} ends:", *lines[-5:]])
