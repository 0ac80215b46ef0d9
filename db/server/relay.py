"""A loopback port that leads to the embedded server's socket, for those who cannot enter the site's folder.

Postgres still asks each client for its password, and every password is a long random one.
"""

import asyncio
import signal
from collections.abc import Callable
from contextlib import closing, suppress
from pathlib import Path

from mappers.errors import ChartriskError

# Leaves most of the server's connections to the engine.
_MOST_CLIENTS = 10
_CHUNK_BYTES = 1 << 16


async def relay(socket: Path, port: int, ready: Callable[[int], None]) -> None:
    """Until SIGINT or SIGTERM."""
    clients: set[asyncio.StreamWriter] = set()

    async def serve(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        with closing(writer), suppress(OSError, asyncio.CancelledError):
            if len(clients) < _MOST_CLIENTS:
                clients.add(writer)
                try:
                    replies, requests = await asyncio.open_unix_connection(socket)
                    await asyncio.gather(_copy(reader, requests), _copy(replies, writer))
                finally:
                    clients.remove(writer)

    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    try:
        server = await asyncio.start_server(serve, "127.0.0.1", port)
    except OSError:
        raise ChartriskError(f"Cannot listen on port {port}. Choose another with --port.") from None
    with closing(server):
        ready(server.sockets[0].getsockname()[1])
        await stop.wait()


async def _copy(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
    with closing(writer), suppress(OSError):
        while chunk := await reader.read(_CHUNK_BYTES):
            writer.write(chunk)
            await writer.drain()
