"""The site's own Postgres, shared by any number of processes and stopped when the last one leaves."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from pathlib import Path

from db.server import keeper, locks, postmaster, programs
from db.server.cluster import SOCKET, Cluster
from db.server.roles import ROLES, SUPERUSER, Role
from mappers.errors import ChartriskError


class Server:
    def __init__(self, cluster: Cluster) -> None:
        self._cluster = cluster

    def url(self, role: Role) -> str:
        """A libpq URL, with the role's password."""
        return self._cluster.url(ROLES[role])

    @property
    def superuser_url(self) -> str:
        return self._cluster.url(SUPERUSER)

    @property
    def socket(self) -> Path:
        return self._cluster.socket_dir / SOCKET

    @property
    def bin_dir(self) -> Path:
        """Where psql, pg_dump and pg_restore are."""
        return programs.installed_bin()


@contextmanager
def running(folder: Path) -> Iterator[Server]:
    """Joins the server of the site whose state is in `folder`, first making or starting it if need be."""
    cluster = Cluster(folder)
    with ExitStack() as membership:
        with _turn(cluster):
            membership.callback(_release, cluster)
            membership.enter_context(locks.holding(cluster.users_lock, shared=True))
            # The keeper comes first, so that Postgres never runs unwatched.
            keeper.ensure(cluster)
            postmaster.start(cluster)
        yield Server(cluster)


def linger(folder: Path, seconds: float) -> Server:
    """Keeps the server up for `seconds` from now, and after that for as long as a client is connected."""
    with running(folder) as server:
        keeper.linger(Cluster(folder), seconds)
        return server


def stop_lingering(folder: Path) -> bool:
    """Ends any lingering. Returns False if the server stays up because a chartrisk process is using it."""
    cluster = Cluster(folder)
    with _turn(cluster):
        cluster.linger.unlink(missing_ok=True)
        keeper.release(cluster)
        return not locks.is_held(cluster.server_lock)


def _release(cluster: Cluster) -> None:
    if cluster.home.exists():
        with _turn(cluster):
            keeper.release(cluster)


@contextmanager
def _turn(cluster: Cluster) -> Iterator[None]:
    try:
        cluster.claim()
        with locks.holding(cluster.turn_lock):
            yield
    except OSError as error:
        raise ChartriskError(f"cannot run Postgres in {cluster.home}: {error}") from error
