"""Runs each role in a process of its own, so that scoring never delays an acknowledgement."""

import subprocess
import sys
import threading
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path

import msgspec
import structlog

from mappers.errors import ChartriskError, SettingsError

log = structlog.get_logger()

_DRAIN_SECONDS = 60
_RESTART_SECONDS = 1


@contextmanager
def supervised(site: Path, roles: Sequence[str]) -> Iterator[dict[str, str]]:
    """Starts the roles and restarts any that ends. Gives the address of each listener once all are ready."""
    children = {role: _start(site, role) for role in roles}
    leaving = threading.Event()

    def restart_ended() -> None:
        while not leaving.wait(_RESTART_SECONDS):
            for role, child in children.items():
                if child.poll() is not None:
                    log.error("role_restarted", restarted=role, status=child.returncode)
                    _stop([child])
                    children[role] = _start(site, role)

    watcher = threading.Thread(target=restart_ended)
    try:
        addresses = {name: at for role, child in children.items() for name, at in _ready(role, child).items()}
        watcher.start()
        yield addresses
    finally:
        leaving.set()
        if watcher.is_alive():
            watcher.join()
        _stop(list(children.values()))


def _start(site: Path, role: str) -> subprocess.Popen[bytes]:
    # A child ends when its standard input closes, which also happens if this process is killed.
    command = [
        sys.executable,
        "-P",
        "-m",
        "chartrisk",
        "serve",
        "--site",
        str(site),
        "--role",
        role,
        "--supervised",
    ]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0)


def _ready(role: str, child: subprocess.Popen[bytes]) -> dict[str, str]:
    assert child.stdout
    if line := child.stdout.readline():
        return msgspec.json.decode(line, type=dict[str, str])
    raise (SettingsError if child.wait() == 2 else ChartriskError)(f"The {role} could not start.")


def _stop(children: Sequence[subprocess.Popen[bytes]]) -> None:
    for child in children:
        assert child.stdin
        child.stdin.close()
    for child in children:
        with child:
            try:
                child.wait(_DRAIN_SECONDS)
            except subprocess.TimeoutExpired:
                child.kill()
