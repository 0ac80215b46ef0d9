"""A small detached process that restarts Postgres if it dies, and stops it if its last user was killed."""

import fcntl
import os
import sys
import time
from contextlib import suppress
from pathlib import Path

from db.server import locks, postmaster, programs
from db.server.cluster import Cluster
from db.server.roles import SUPERUSER
from mappers.errors import ChartriskError

TICK_SECONDS = 0.05
RETRY_SECONDS = 5
# How often a lingering server is asked whether it still has a client.
RECHECK_SECONDS = 1
OTHER_CLIENTS = (
    "SELECT 1 FROM pg_stat_activity WHERE backend_type = 'client backend' AND pid <> pg_backend_pid()"
)


def ensure(cluster: Cluster) -> None:
    with locks.opened(cluster.keeper_lock) as lock:
        if locks.take(lock):
            packages = str(Path(__file__).parents[2])
            programs.detach(
                [sys.executable, "-P", "-m", "db.server.keeper", cluster.folder, str(lock)],
                cluster.log,
                pass_fds=(lock,),
                cwd="/",
                env={**os.environ, "PYTHONPATH": packages},
            )


def release(cluster: Cluster) -> None:
    """Stops Postgres and the keeper, and waits for both, unless they are still wanted."""
    if _is_wanted(cluster):
        ensure(cluster)
        return
    postmaster.stop(cluster)
    with locks.opened(cluster.keeper_lock) as lock:
        cluster.keeper_lock.unlink()
        fcntl.flock(lock, fcntl.LOCK_EX)


def linger(cluster: Cluster, seconds: float) -> None:
    until = max(time.time() + seconds, cluster.linger.stat().st_mtime if cluster.linger.exists() else 0)
    cluster.linger.touch()
    os.utime(cluster.linger, (until, until))


def _is_wanted(cluster: Cluster) -> bool:
    if locks.is_held(cluster.users_lock):
        return True
    if cluster.linger.exists() and locks.is_held(cluster.server_lock):
        if time.time() < cluster.linger.stat().st_mtime:
            return True
        if _has_clients(cluster):
            linger(cluster, RECHECK_SECONDS)
            return True
    cluster.linger.unlink(missing_ok=True)
    return False


def _has_clients(cluster: Cluster) -> bool:
    import psycopg

    try:
        with psycopg.connect(cluster.url(SUPERUSER), connect_timeout=5) as connection:
            return connection.execute(OTHER_CLIENTS).fetchone() is not None
    except psycopg.OperationalError:
        return False


def _keep(cluster: Cluster, own_lock: int) -> None:
    # The lock file is removed to dismiss us, or along with the site.
    while os.fstat(own_lock).st_nlink:
        try:
            with locks.opened(cluster.turn_lock) as turn:
                if locks.take(turn):
                    if not _is_wanted(cluster):
                        postmaster.stop(cluster)
                        # Before the turn ends, so that whoever joins next starts a new keeper.
                        os.close(own_lock)
                        return
                    # Cleaners of /tmp remove old links.
                    cluster.link_socket()
                    if not locks.is_held(cluster.server_lock):
                        postmaster.start(cluster)
        except (ChartriskError, OSError) as error:
            if not cluster.home.exists():
                return
            with suppress(OSError):  # The disk may be full.
                print(f"keeper: {str(error).splitlines()[0]}", flush=True)
            time.sleep(RETRY_SECONDS)
        time.sleep(TICK_SECONDS)


if __name__ == "__main__":
    _keep(Cluster(Path(sys.argv[1])), int(sys.argv[2]))
