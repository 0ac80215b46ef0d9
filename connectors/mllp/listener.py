"""Listens for MLLP on every feed that has a port. A message is acknowledged only after it is stored."""

import asyncio
import socket
import ssl
from collections.abc import AsyncIterator, Mapping
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from functools import partial
from time import monotonic

import structlog

from connectors.mllp.commits import Committer, Store
from connectors.mllp.connection import GRACE_SECONDS, Connection
from connectors.mllp.feed import Feed
from connectors.mllp.intake import Intake
from mappers.errors import SettingsError

log = structlog.get_logger()

HANDSHAKE_SECONDS = 10
TICK_SECONDS = 0.2


@asynccontextmanager
async def listen(
    feeds: Mapping[str, Feed], store: Store, *, store_timeout: float = 20
) -> AsyncIterator[dict[str, int]]:
    """Yields each listening feed's port. On leaving, what has arrived is still stored and answered.

    `store` returns once its messages are committed. After `store_timeout` it is cancelled and not waited for.
    """
    committer = Committer(store, store_timeout)
    # Strict validation is slow and holds the interpreter, so each feed gets one thread and no more.
    threads = {name: ThreadPoolExecutor(1, f"mllp-{name}") for name in feeds}
    servers: dict[str, asyncio.Server] = {}
    live: set[Connection] = set()
    clock = asyncio.create_task(_check_times(live))
    try:
        for name, feed in feeds.items():
            if feed.port is not None:
                servers[name] = await _serve(Intake(name, feed, committer, threads[name]), feed.port, live)
        yield {name: server.sockets[0].getsockname()[1] for name, server in servers.items()}
    finally:
        for server in servers.values():
            server.close()
        try:
            await _drain(live, store_timeout + GRACE_SECONDS)
        finally:
            for connection in list(live):
                connection.abort()
            clock.cancel()
            committer.close()
            for thread in threads.values():
                thread.shutdown(wait=False, cancel_futures=True)


async def _serve(intake: Intake, port: int, live: set[Connection]) -> asyncio.Server:
    host, tls = intake.feed.host, intake.feed.tls
    try:
        context = tls.context() if tls else None
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        bound = socket.create_server((host, port), family=family, dualstack_ipv6=host == "::")
    except SettingsError as error:
        raise SettingsError(f'feed "{intake.name}": {error}') from None
    except OSError as error:
        cause = str(error.strerror).partition(" (while")[0]
        raise SettingsError(f'feed "{intake.name}" cannot listen on {host} port {port}: {cause}') from None
    if context:
        context.sslobject_class = _logging_handshakes(intake.name)
    # Accepted sockets inherit this.
    bound.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
    return await asyncio.get_running_loop().create_server(
        partial(Connection, intake, live),
        sock=bound,
        backlog=512,
        ssl=context,
        ssl_handshake_timeout=HANDSHAKE_SECONDS if context else None,
    )


def _logging_handshakes(feed: str) -> type[ssl.SSLObject]:
    """asyncio closes a connection whose handshake fails, and tells no one."""

    class Logging(ssl.SSLObject):
        def do_handshake(self) -> None:
            try:
                super().do_handshake()
            except ssl.SSLError as error:
                if error.errno == ssl.SSL_ERROR_SSL:
                    log.warning("mllp_handshake_failed", feed=feed, reason=error.reason)
                raise

    return Logging


async def _check_times(live: set[Connection]) -> None:
    # One clock for all costs less than a timer that is set again at each message.
    while True:
        await asyncio.sleep(TICK_SECONDS)
        now = monotonic()
        for connection in list(live):
            connection.check_time(now)


async def _drain(live: set[Connection], seconds: float) -> None:
    with suppress(TimeoutError):
        async with asyncio.timeout(seconds):
            while True:
                # A connection that was just accepted takes a few turns of the loop to appear.
                await asyncio.sleep(0.005)
                if not live:
                    return
                for connection in list(live):
                    connection.end()
